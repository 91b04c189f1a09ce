//! Faults that can be thrown on a running node. Each ends by itself.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::ids::Moment;

/// How soon what is held up notices that its fault was ended early.
const RECHECK: Duration = Duration::from_millis(10);

/// The switches of one node's disk. Each link to a peer has its own.
#[derive(Debug, Default)]
pub struct Switches {
    /// Holds the journal's writer before its next sync.
    pub hang_disk: Switch,
    /// The same place, for a drill, whose end must not end the other.
    pub slow_disk: Switch,
}

/// A fault that lasts until a deadline. It stops what passes, or delays it.
#[derive(Debug, Default)]
pub struct Switch {
    /// Zero while it is off.
    until_micros: AtomicU64,
    delay_micros: AtomicU64,
    held_up: AtomicU64,
}

impl Switch {
    /// Lets nothing pass for this long.
    pub fn throw(&self, duration: Duration) {
        self.set(Moment::now() + duration, None);
    }

    /// Delays each thing that passes before `until`. With no delay, lets nothing pass.
    pub fn set(&self, until: Moment, delay: Option<Duration>) {
        let delay_micros = delay.map_or(u64::MAX, |delay| delay.as_micros() as u64);
        self.delay_micros.store(delay_micros, Relaxed);
        self.until_micros.store(until.0.as_micros() as u64, Relaxed);
    }

    pub fn reset(&self) {
        self.until_micros.store(0, Relaxed);
    }

    /// How many things it has held up, ever.
    pub fn held_up(&self) -> u64 {
        self.held_up.load(Relaxed)
    }

    /// Whether it lets nothing pass.
    pub fn is_shut(&self) -> bool {
        self.delay_micros.load(Relaxed) == u64::MAX && !self.left().is_zero()
    }

    /// Blocks the calling thread for as long as the fault holds it up.
    pub fn hold(&self) {
        self.waits().for_each(std::thread::sleep);
    }

    /// The same for a task.
    pub async fn pass(&self) {
        for wait in self.waits() {
            tokio::time::sleep(wait).await;
        }
    }

    fn left(&self) -> Duration {
        match self.until_micros.load(Relaxed) {
            0 => Duration::ZERO,
            until => Moment(Duration::from_micros(until)) - Moment::now(),
        }
    }

    fn waits(&self) -> impl Iterator<Item = Duration> {
        let mut arrival = None;
        std::iter::from_fn(move || {
            let left = Some(self.left()).filter(|left| !left.is_zero())?;
            let arrived_at = *arrival.get_or_insert_with(|| {
                self.held_up.fetch_add(1, Relaxed);
                Moment::now()
            });
            let delay = Duration::from_micros(self.delay_micros.load(Relaxed));
            let owed = (arrived_at + delay) - Moment::now();
            Some(left.min(owed).min(RECHECK)).filter(|wait| !wait.is_zero())
        })
    }
}
