//! Follows a topic, as JSON lines or server-sent events. The next page is read only when the
//! client has taken the last, so a slow one costs one page.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::caller::Caller;
use super::page::{Format, Reading};
use super::transfer::Outgoing;
use super::{Failure, Reply};
use crate::broker::{Topic, TopicRef};
use crate::client::OVER_QUOTA;

pub const EVENTS: &str = "text/event-stream";
pub const LINES: &str = "application/x-ndjson";
/// Where the stream begins, for a client that is cut off before its first record.
const CURSOR_HEADER: &str = "plait-cursor";

/// Only a write shows that a client has gone, and proxies close a connection that is silent.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// The server drops what it has buffered when a body fails, so a last line needs time to leave.
const LAST_WORDS: Duration = Duration::from_millis(100);

struct Follower {
    caller: Caller,
    topic: Arc<Topic>,
    reading: Reading,
    /// How long to go without a record before ending. `None` is for ever.
    patience: Option<Duration>,
    /// The time without a record, up to the last heartbeat.
    idle: Duration,
    sending: Option<Outgoing>,
    has_failed: bool,
}

pub async fn follow(
    caller: Caller,
    topic: Arc<Topic>,
    mut reading: Reading,
    patience: Option<Duration>,
) -> Reply {
    let (content_type, greeting) = match reading.format {
        Format::Events => (EVENTS, Some(Ok(heartbeat(&reading)))),
        _ => (LINES, None),
    };
    let first_place = reading.cursor.to_string();
    // Read before the status is sent, so that a read which cannot begin gets a plain error.
    let (page, lease) = reading.next_page(&caller, &topic, Duration::ZERO).await?;
    let sending = Some(Outgoing::new(page, lease));
    let follower = Follower {
        caller,
        topic,
        reading,
        patience,
        idle: Duration::ZERO,
        sending,
        has_failed: false,
    };
    let chunks = stream::unfold(follower, async |mut follower| {
        Some((follower.next_chunk().await?, follower))
    });
    let body = stream::iter(greeting).chain(chunks);
    Ok(HttpResponse::Ok()
        .content_type(content_type)
        .insert_header((CURSOR_HEADER, first_place))
        .streaming(body))
}

/// Something that readers skip. An event's id alone gives a place to resume from.
fn heartbeat(reading: &Reading) -> Bytes {
    match reading.format {
        Format::Events => format!("id: {}\n\n", reading.cursor).into(),
        _ => Bytes::from_static(b" "),
    }
}

impl Follower {
    async fn next_chunk(&mut self) -> Option<io::Result<Bytes>> {
        if let Some(chunk) = self.sending.as_mut().and_then(Iterator::next) {
            return Some(chunk);
        }
        self.sending = None;
        if self.has_failed {
            // A clean end would look like the end of the log.
            tokio::time::sleep(LAST_WORDS).await;
            return Some(Err(io::Error::other("the read failed")));
        }
        self.next_page().await.unwrap_or_else(|failure| {
            Some(Ok(match &*failure.problem.code {
                OVER_QUOTA => heartbeat(&self.reading),
                _ => self.fail(&failure),
            }))
        })
    }

    /// The first chunk of the next page, or a heartbeat, or `None` at the end that was asked for.
    async fn next_page(&mut self) -> Result<Option<io::Result<Bytes>>, Failure> {
        if self.reading.left == 0 {
            return Ok(None);
        }
        // A client that keeps up with a long backlog would otherwise keep the thread to itself.
        tokio::task::yield_now().await;
        let began = Instant::now();
        loop {
            let Caller { broker, who } = &self.caller;
            self.topic = broker.topic(who, TopicRef::Id(self.topic.id))?;
            self.reading.cursor.fit(&self.topic)?;
            let wait = self.patience.map_or(HEARTBEAT, |patience| {
                patience
                    .saturating_sub(self.idle + began.elapsed())
                    .min(HEARTBEAT)
            });
            let (page, lease) = self
                .reading
                .next_page(&self.caller, &self.topic, wait)
                .await?;
            if page.total_bytes() > 0 {
                self.idle = Duration::ZERO;
                return Ok(self.sending.insert(Outgoing::new(page, lease)).next());
            }
            let waited = began.elapsed();
            if self
                .patience
                .is_some_and(|patience| self.idle + waited >= patience)
            {
                return Ok(None);
            }
            if waited >= HEARTBEAT {
                self.idle += waited;
                return Ok(Some(Ok(heartbeat(&self.reading))));
            }
        }
    }

    fn fail(&mut self, failure: &Failure) -> Bytes {
        self.has_failed = true;
        match self.reading.format {
            Format::Events => format!("event: error\ndata: {}\n\n", json!(failure.problem)),
            _ => {
                let cursor = self.reading.cursor.to_string();
                format!("{}\n", json!({"error": failure.problem, "cursor": cursor}))
            }
        }
        .into()
    }
}
