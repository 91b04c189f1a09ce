//! While the journal is being written, reads of a backlog go one at a time, so that a sync queues
//! behind one at most, and in small replies, since copying a large one keeps a core from producers
//! for milliseconds. A node that only reads is not held back.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::MutexGuard;

/// The journal counts as in use for this long after a frame.
const WRITES_LINGER: Duration = Duration::from_millis(100);
/// Each byte written lets one be read out of turn, or readers could fall behind for ever.
const MOST_CREDIT_BYTES: i64 = 16 << 20;
const LEAST_PORTION_BYTES: usize = 1 << 20;
/// A portion grows at this rate while nobody reads, or a distant consumer would crawl.
const PORTION_BYTES_PER_SECOND: f64 = (256 << 20) as f64;
/// After so long with no read, portions begin small again.
const READS_LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Courtesy {
    writes: Mutex<Writes>,
    line: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Writes {
    last_at: Option<Instant>,
    credit_bytes: i64,
    last_read_at: Option<Instant>,
    bytes_since_portion: usize,
}

impl Writes {
    fn are_going_on(&self, now: Instant) -> bool {
        self.last_at.is_some_and(|at| now - at <= WRITES_LINGER)
    }

    fn portion_bytes(&mut self, now: Instant) -> Option<usize> {
        let written_bytes = std::mem::take(&mut self.bytes_since_portion);
        let idle = self.last_read_at.map(|at| now - at);
        self.are_going_on(now).then(|| match idle {
            Some(idle) if idle <= READS_LINGER => {
                let saved_bytes = (idle.as_secs_f64() * PORTION_BYTES_PER_SECOND) as usize;
                saved_bytes
                    .max(LEAST_PORTION_BYTES)
                    .saturating_add(written_bytes)
            }
            _ => LEAST_PORTION_BYTES,
        })
    }
}

impl Courtesy {
    pub fn wrote(&self, bytes: usize) {
        let mut writes = self.writes.lock();
        writes.last_at = Some(Instant::now());
        writes.credit_bytes = (writes.credit_bytes + bytes as i64).min(MOST_CREDIT_BYTES);
        writes.bytes_since_portion = writes.bytes_since_portion.saturating_add(bytes);
    }

    /// How much of a backlog the next reply should hold, if there is a limit.
    pub fn portion_bytes(&self) -> Option<usize> {
        self.writes.lock().portion_bytes(Instant::now())
    }

    pub fn has_read(&self) {
        self.writes.lock().last_read_at = Some(Instant::now());
    }

    /// Whether a read of about this size may go at once.
    fn waves_through(&self, bytes: usize) -> bool {
        let mut writes = self.writes.lock();
        if !writes.are_going_on(Instant::now()) {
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

    #[test]
    fn a_portion_is_small_unless_its_reader_is_distant_or_would_fall_behind() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let portion_mib = |quiet_ms, idle_ms, written_mib: usize| {
            let now = start + ms(10_000);
            let mut writes = Writes {
                last_at: Some(now - ms(quiet_ms)),
                last_read_at: Some(now - ms(idle_ms)),
                bytes_since_portion: written_mib << 20,
                ..Writes::default()
            };
            writes.portion_bytes(now).map(|bytes| bytes >> 20)
        };
        assert_eq!(portion_mib(1, 2, 0), Some(1));
        assert_eq!(portion_mib(1, 2, 3), Some(4));
        assert_eq!(portion_mib(1, 125, 0), Some(32));
        assert_eq!(portion_mib(1, 5000, 900), Some(1));
        assert_eq!(portion_mib(500, 2, 0), None);
    }
}
