//! Paces the records that a node sends from its disk to other replicas, across all its groups.

use std::time::Duration;

use metrics::{Counter, counter};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::storage::{Entry, ReadError};

/// By so much a follower may gain on the writes.
const CATCH_UP_BYTES_PER_SECOND: u64 = 384 << 20;

pub struct Throttle {
    bytes_per_second: u64,
    /// When the next read may begin. Groups take turns at it.
    free_at: Mutex<Instant>,
    sent_bytes: Counter,
}

impl Throttle {
    /// For replicas that are being moved.
    pub fn new(bytes_per_second: u64) -> Self {
        Self::counted(bytes_per_second, counter!("plait_moved_bytes_total"))
    }

    /// For followers that are catching up while producers write.
    pub(super) fn for_catching_up() -> Self {
        Self::counted(CATCH_UP_BYTES_PER_SECOND, Counter::noop())
    }

    fn counted(bytes_per_second: u64, sent_bytes: Counter) -> Self {
        Self {
            bytes_per_second: bytes_per_second.max(1),
            free_at: Mutex::new(Instant::now()),
            sent_bytes,
        }
    }

    /// Reads once the reads before this one have been paid for in time, and the link has `room`.
    pub(super) async fn pace<Room: Future<Output = ()>>(
        &self,
        room: impl Fn() -> Room,
        read: impl Future<Output = Result<Vec<Entry>, ReadError>>,
    ) -> Result<Vec<Entry>, ReadError> {
        // Waiting here holds up no other follower.
        room().await;
        let mut free_at = self.free_at.lock().await;
        let began = Instant::now().max(*free_at);
        if began == *free_at {
            sleep_until(began).await;
        }
        // The groups that were ahead in the queue may have filled the link since.
        room().await;
        let entries = read.await?;
        let bytes: u64 = entries.iter().map(|it| it.payload.len() as u64).sum();
        *free_at = began + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        self.sent_bytes.increment(bytes);
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::sync::watch;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_read_waits_for_a_link_that_filled_while_it_waited_for_its_turn() {
        let (throttle, is_full) = (Throttle::new(1), watch::Sender::new(false));
        let room = || async { drop(is_full.subscribe().wait_for(|is_full| !is_full).await) };
        let ahead = throttle.free_at.lock().await;
        let mut read = pin!(throttle.pace(room, async { Ok(Vec::new()) }));
        assert!(read.as_mut().now_or_never().is_none());

        is_full.send_replace(true);
        drop(ahead);
        let early = timeout(Duration::from_millis(20), read.as_mut()).await;
        assert!(early.is_err(), "it read for a full link");
        is_full.send_replace(false);
        assert!(read.await.is_ok());
    }
}
