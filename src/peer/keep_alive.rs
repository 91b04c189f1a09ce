//! Notices a connection that was dropped without a word.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::ids::Moment;

const INTERVAL_MS: u64 = 250;
/// Silence is counted in ticks, so a node that was itself paused does not blame its peer.
const SILENT_TICKS: u32 = 5;

/// How long one end of a connection has heard nothing.
#[derive(Default)]
pub struct Silence {
    ticks: AtomicU32,
    excused: AtomicBool,
}

impl Silence {
    /// Takes the result of a read, of which zero means the end.
    pub fn note_read(&self, count: usize) -> io::Result<()> {
        if count == 0 {
            let closed = "the other end closed the connection";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, closed));
        }
        self.ticks.store(0, Relaxed);
        Ok(())
    }

    /// Awaits something that keeps this end from reading, and so from hearing.
    pub async fn excuse(&self, wait: impl Future<Output = ()>) {
        self.excused.store(true, Relaxed);
        wait.await;
        self.excused.store(false, Relaxed);
    }

    /// Calls `keep_alive` at each tick, and fails when the other end has been silent too long.
    pub async fn watch(&self, keep_alive: impl Fn()) -> io::Result<()> {
        loop {
            // All connections tick together, so that an idle thread wakes once for them all.
            let intervals = Moment::now().0.as_millis() as u64 / INTERVAL_MS;
            let next = Moment(Duration::from_millis((intervals + 1) * INTERVAL_MS));
            tokio::time::sleep_until(next.instant().into()).await;
            if self.excused.load(Relaxed) {
                self.ticks.store(0, Relaxed);
            } else if self.ticks.fetch_add(1, Relaxed) >= SILENT_TICKS {
                let silent = "the connection fell silent";
                return Err(io::Error::new(io::ErrorKind::TimedOut, silent));
            }
            keep_alive();
        }
    }
}
