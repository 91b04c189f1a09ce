//! Paces the records that a node sends to replicas that are being moved, across all its groups.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::storage::{Entry, ReadError};

pub struct Throttle {
    bytes_per_second: u64,
    /// When the next read may begin. Groups take turns at it.
    free_at: Mutex<Instant>,
    moved_bytes: metrics::Counter,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Self {
            bytes_per_second: bytes_per_second.max(1),
            free_at: Mutex::new(Instant::now()),
            moved_bytes: metrics::counter!("plait_moved_bytes_total"),
        }
    }

    /// Reads once the reads before this one have been paid for in time.
    pub(super) async fn pace(
        &self,
        read: impl Future<Output = Result<Vec<Entry>, ReadError>>,
    ) -> Result<Vec<Entry>, ReadError> {
        let mut free_at = self.free_at.lock().await;
        let began = Instant::now().max(*free_at);
        if began == *free_at {
            sleep_until(began).await;
        }
        let entries = read.await?;
        let bytes: u64 = entries.iter().map(|it| it.payload.len() as u64).sum();
        *free_at = began + Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        self.moved_bytes.increment(bytes);
        Ok(entries)
    }
}
