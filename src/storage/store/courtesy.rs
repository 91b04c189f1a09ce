//! While the journal is being written, reads of a backlog go one at a time, so that a sync queues
//! behind one at most. A node that only reads is not held back.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::MutexGuard;

/// The journal counts as in use for this long after a frame.
const WRITES_LINGER: Duration = Duration::from_millis(100);
/// Each byte written lets one be read out of turn, or readers could fall behind for ever.
const MOST_CREDIT_BYTES: i64 = 16 << 20;

#[derive(Default)]
pub struct Courtesy {
    writes: Mutex<Writes>,
    line: tokio::sync::Mutex<()>,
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

    /// To be held through the read.
    pub async fn turn(&self, bytes: usize) -> Option<MutexGuard<'_, ()>> {
        match self.waves_through(bytes) {
            true => None,
            false => Some(self.line.lock().await),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_take_turns_only_while_they_outrun_the_writes() {
        let courtesy = Courtesy::default();
        assert!(courtesy.waves_through(1 << 20), "nothing is being written");

        courtesy.wrote(3 << 19);
        courtesy.writes.lock().last_at = Some(Instant::now() + Duration::from_secs(3600));
        let passed = (0..5).filter(|_| courtesy.waves_through(1 << 20));
        assert_eq!(passed.count(), 2);
    }
}
