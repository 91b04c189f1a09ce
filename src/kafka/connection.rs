//! One client's requests, from its inbox to its outbox.
//!
//! Kafka handles a connection's requests one at a time. Here produces overlap, since they are
//! queued in order, and any other request runs alone. A client cannot tell the difference.

#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, FuturesOrdered, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

use super::api::{Start, Work};
use super::call::{Call, Shared};
use super::inbox::{Frame, Inbox};
use super::outbox::Outbox;
use super::run::Run;
use super::spare::Spare;
use super::turned_away::TurnedAway;
use super::{Closed, produce};
use crate::auth::Principal;
use crate::broker::Admission;
use crate::config::Settings;

const MAX_PIPELINED: usize = 512;
/// For a connection that must end. A user may be revoked by their own request, yet to be answered.
const LAST_REPLIES: Duration = Duration::from_secs(1);

enum Request {
    /// A produce whose batches are queued already, and the pause that its reply will begin.
    Queued(Work, Duration),
    /// Any other request. It has not begun.
    Solitary(Work),
}

/// All that a connection asks of its node, so that its loop can be tested without one.
trait Node {
    fn settings(&self) -> &Settings;
    fn admission(&self) -> &Admission;
    fn spare(&self) -> &Spare;
    fn closing(&self) -> impl Future<Output = ()>;
    fn revoked(&self) -> impl Future<Output = ()>;
    /// As [`produce::queue`].
    fn queue(&self, frame: Frame) -> impl Future<Output = Result<(Work, Duration), Closed>>;
    fn call(&self, frame: Frame) -> Call;
}

/// The node, as one client has it.
struct Serving {
    shared: Arc<Shared>,
    who: Principal,
    host: IpAddr,
    turned_away: Mutex<TurnedAway>,
}

impl Node for Serving {
    fn settings(&self) -> &Settings {
        self.shared.broker.settings()
    }

    fn admission(&self) -> &Admission {
        self.shared.broker.admission()
    }

    fn spare(&self) -> &Spare {
        &self.shared.spare
    }

    fn closing(&self) -> impl Future<Output = ()> {
        self.shared.closing()
    }

    fn revoked(&self) -> impl Future<Output = ()> {
        self.shared.broker.revoked(&self.who)
    }

    fn queue(&self, frame: Frame) -> impl Future<Output = Result<(Work, Duration), Closed>> {
        produce::queue(self.call(frame), &self.turned_away)
    }

    fn call(&self, frame: Frame) -> Call {
        Call::new(&self.shared, &self.who, self.host, frame)
    }
}

/// Serves a client until it leaves, breaks a rule, or the node stops. `ahead` has been read from it.
pub fn serve(
    reader: impl AsyncRead + Unpin + Send,
    writer: impl AsyncWrite + Unpin + Send + 'static,
    (who, ahead): (Principal, Bytes),
    host: IpAddr,
    shared: &Arc<Shared>,
) -> impl Future<Output = Result<(), Closed>> {
    let node = Serving {
        shared: shared.clone(),
        who,
        host,
        turned_away: Mutex::default(),
    };
    converse(reader, writer, ahead, node)
}

async fn converse(
    reader: impl AsyncRead + Unpin + Send,
    writer: impl AsyncWrite + Unpin + Send + 'static,
    ahead: Bytes,
    node: impl Node,
) -> Result<(), Closed> {
    let mut inbox = Inbox::new(reader).after(ahead);
    let outbox = Outbox::new(writer);
    let mut pipeline = Pipeline::default();
    match exchange(&mut inbox, outbox, &mut pipeline, &node).await {
        Ok(mut outbox) => {
            // Closing a socket with unread requests in it would discard the last replies.
            let parting = async {
                outbox.shut_down().await?;
                inbox.discard_the_rest().await
            };
            let parted = timeout(node.settings().max_idle, parting).await;
            parted.unwrap_or(Err(Closed::Idle))
        }
        Err(why) => {
            // Queued batches take memory until they are written, so their leases must last as long.
            while !pipeline.solitary && pipeline.running.next().await.is_some() {}
            Err(why)
        }
    }
}

/// Gives the outbox back, empty, if the connection is to end in good order.
async fn exchange<W: AsyncWrite + Unpin + Send + 'static>(
    inbox: &mut Inbox<impl AsyncRead + Unpin + Send>,
    mut outbox: Outbox<W>,
    pipeline: &mut Pipeline,
    node: &impl Node,
) -> Result<Outbox<W>, Closed> {
    // The run lives in this stream, so it cannot outlast the loop, however that is left.
    let reader = (inbox, Run::default());
    let mut requests = pin!(stream::unfold(reader, |(inbox, mut run)| async move {
        let request = next_request(inbox, &mut run, node).await;
        // Only after such a produce is the next frame sure to be taken at once.
        run.keep_if(|_| matches!(&request, Ok(Some(Request::Queued(_, pause))) if pause.is_zero()));
        Some(((request, run.is_on()), (inbox, run)))
    }));
    let mut closing = pin!(node.closing());
    let (mut revoked, mut is_revoked) = (pin!(node.revoked()), false);
    // A read that has begun may hold a lease, so it is never paused.
    let mut reading = false;
    // Once set, nothing more is read, and what was read is answered.
    let mut ended = None;
    // One timer ends a pause, a revocation's wait and idleness. A busy connection sets it once in `max_idle`.
    let max_idle = node.settings().max_idle;
    let mut alarm = pin!(sleep(max_idle));
    let (mut is_paused, mut answered_at) = (false, Instant::now());
    // From then on, a gap may be of this node's making. A real one is reported on a later connection.
    let mut asked_for_retry = false;
    loop {
        pipeline.advance();
        if let Some(ended) = ended.take_if(|_| pipeline.running.is_empty() && outbox.is_empty()) {
            return Result::map(ended, |()| outbox);
        }
        reading |= pipeline.has_room() && outbox.is_empty() && !is_paused;
        // In this order, all the replies that are ready leave in one write.
        tokio::select! {
            biased;
            Some(reply) = pipeline.running.next() => {
                let reply = reply?;
                if reply.reports_gap && asked_for_retry {
                    Box::pin(hang_up(outbox, node.admission())).await;
                    return Err(Closed::Overtaken);
                }
                asked_for_retry |= reply.asks_for_retry;
                if reply.is_last {
                    ended.get_or_insert(Ok(()));
                }
                answered_at = Instant::now();
                if !reply.pause.is_zero() {
                    is_paused = true;
                    alarm.as_mut().reset(answered_at + reply.pause);
                }
                let can_wait = reply.can_wait;
                outbox.push(reply);
                if can_wait {
                    outbox = Box::pin(outbox.begin_in_spare_time(node.spare())).await;
                }
            }
            flushed = outbox.flush(node.admission()), if !outbox.is_empty() => flushed?,
            () = &mut revoked, if !is_revoked => {
                (is_revoked, ended) = (true, Some(Err(Closed::Revoked)));
                alarm.as_mut().reset(Instant::now() + LAST_REPLIES);
            }
            () = &mut closing, if ended.is_none() => ended = Some(Ok(())),
            Some((request, is_mid_run)) = requests.next(), if reading && ended.is_none() => {
                reading = is_mid_run;
                match request {
                    Ok(Some(request)) => pipeline.push(request),
                    Ok(None) => ended = Some(Ok(())),
                    Err(why) => ended = Some(Err(why)),
                }
            }
            () = &mut alarm => {
                if is_revoked {
                    return Err(Closed::Revoked);
                } else if std::mem::take(&mut is_paused) || !pipeline.running.is_empty() {
                    answered_at = Instant::now();
                } else if answered_at.elapsed() >= max_idle {
                    return Err(Closed::Idle);
                }
                alarm.as_mut().reset(answered_at + max_idle);
            }
        }
    }
}

/// Sends the replies that are ready, and the end, so that the client does not wait for the rest.
async fn hang_up(
    mut outbox: Outbox<impl AsyncWrite + Unpin + Send + 'static>,
    admission: &Admission,
) {
    let parting = async {
        outbox.flush(admission).await?;
        outbox.shut_down().await.map_err(Closed::from)
    };
    let _ = timeout(LAST_REPLIES, parting).await;
}

async fn next_request(
    inbox: &mut Inbox<impl AsyncRead + Unpin>,
    run: &mut Run,
    node: &impl Node,
) -> Result<Option<Request>, Closed> {
    let Some(frame) = inbox.next(run, node.settings(), node.admission()).await? else {
        return Ok(None);
    };
    Ok(Some(match frame.api.start {
        Start::Produce => {
            // Boxed, so that an idle connection does not carry room for it.
            let (work, pause) = run.wait_for(Box::pin(node.queue(frame))).await?;
            Request::Queued(work, pause)
        }
        Start::Solitary(answer) => Request::Solitary(answer(node.call(frame))),
    }))
}

/// The requests that have been read and not answered.
#[derive(Default)]
struct Pipeline {
    running: FuturesOrdered<Work>,
    /// What is running is one solitary request.
    solitary: bool,
    /// A solitary request that waits for the produces before it.
    next: Option<Work>,
}

impl Pipeline {
    fn has_room(&self) -> bool {
        !self.solitary && self.next.is_none() && self.running.len() < MAX_PIPELINED
    }

    fn push(&mut self, request: Request) {
        match request {
            Request::Queued(work, _) => self.running.push_back(work),
            Request::Solitary(work) => self.next = Some(work),
        }
    }

    fn advance(&mut self) {
        if self.running.is_empty() {
            self.solitary = self.next.is_some();
            self.running.extend(self.next.take());
        }
    }
}
