//! Paces the reads of a backlog while the journal is being written, so that producers hardly
//! notice them. A node that only reads is not held back.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// The journal counts as in use for this long after a frame.
const WRITES_LINGER: Duration = Duration::from_millis(100);
/// Paced reads go one at a time, and each then leaves the disk alone for as long as it took, up
/// to this.
const LONGEST_REST: Duration = Duration::from_millis(20);
/// Timers are no finer than this, so shorter rests are saved up.
const SHORTEST_REST: Duration = Duration::from_millis(1);
/// Each byte written lets one be read unpaced, or readers could fall behind for ever.
const MOST_CREDIT_BYTES: i64 = 16 << 20;

#[derive(Default)]
pub struct Courtesy {
    writes: Mutex<Writes>,
    /// Held through a paced read and the rest before it.
    owed_rest: tokio::sync::Mutex<Duration>,
}

#[derive(Default)]
struct Writes {
    last_at: Option<Instant>,
    credit_bytes: i64,
}

impl Courtesy {
    pub fn wrote(&self, bytes: usize) {
        let mut writes = self.writes.lock();
        writes.last_at = Some(Instant::now());
        writes.credit_bytes = (writes.credit_bytes + bytes as i64).min(MOST_CREDIT_BYTES);
    }

    /// Whether a read of about this size may go at once.
    fn waves_through(&self, bytes: usize) -> bool {
        let mut writes = self.writes.lock();
        if writes.last_at.is_none_or(|at| at.elapsed() > WRITES_LINGER) {
            return true;
        }
        let has_credit = writes.credit_bytes > 0;
        if has_credit {
            writes.credit_bytes -= bytes.min(MOST_CREDIT_BYTES as usize) as i64;
        }
        has_credit
    }

    pub async fn pace<R>(&self, bytes: usize, read: impl Future<Output = R>) -> R {
        if self.waves_through(bytes) {
            return read.await;
        }
        let mut owed_rest = self.owed_rest.lock().await;
        if *owed_rest >= SHORTEST_REST {
            sleep_until(Instant::now() + *owed_rest - SHORTEST_REST / 2).await;
            *owed_rest = Duration::ZERO;
        }
        let began = Instant::now();
        let outcome = read.await;
        *owed_rest += began.elapsed().min(LONGEST_REST);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_paced_only_while_they_outrun_the_writes() {
        let courtesy = Courtesy::default();
        assert!(courtesy.waves_through(1 << 20), "nothing is being written");

        courtesy.wrote(3 << 19);
        courtesy.writes.lock().last_at = Some(Instant::now() + Duration::from_secs(3600));
        let passed = (0..5).filter(|_| courtesy.waves_through(1 << 20));
        assert_eq!(passed.count(), 2);
    }
}
