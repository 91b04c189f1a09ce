//! Faults that can be thrown on a running node. Each ends by itself.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::ids::Moment;

/// Every switch of one node.
#[derive(Debug, Default)]
pub struct Switches {
    /// Holds the journal's writer before its next sync.
    pub hang_disk: Switch,
}

/// A fault that lasts until a deadline.
#[derive(Debug, Default)]
pub struct Switch {
    until_micros: AtomicU64,
}

impl Switch {
    pub fn throw(&self, duration: Duration) {
        let until = Moment::now() + duration;
        self.until_micros
            .store(until.0.as_micros() as u64, Ordering::Relaxed);
    }

    /// Blocks the calling thread for as long as the fault lasts.
    pub fn hold(&self) {
        let until = Moment(Duration::from_micros(
            self.until_micros.load(Ordering::Relaxed),
        ));
        std::thread::sleep(until - Moment::now());
    }
}
