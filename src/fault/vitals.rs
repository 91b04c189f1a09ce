//! The watchdog behind a heartbeat, which vouches for the whole node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::ids::Moment;

const AT_REST: u64 = u64::MAX;

/// The parts of a node that must keep moving for it to be trusted.
#[derive(Debug, Default)]
pub struct Vitals {
    organs: Mutex<Vec<Arc<Organ>>>,
}

/// One such part: the journal's writer, or an arbiter.
#[derive(Debug)]
pub struct Organ {
    name: String,
    busy_since_micros: AtomicU64,
}

impl Vitals {
    /// Starts watching a part, which begins at rest.
    pub fn watch(&self, name: impl Into<String>) -> Arc<Organ> {
        let organ = Arc::new(Organ {
            name: name.into(),
            busy_since_micros: AtomicU64::new(AT_REST),
        });
        self.organs.lock().push(organ.clone());
        organ
    }

    /// Names a part that has not moved for `limit`, if there is one.
    pub fn stalled(&self, now: Moment, limit: Duration) -> Option<String> {
        let organs = self.organs.lock();
        let stalled = organs.iter().find(|organ| {
            let since = organ.busy_since_micros.load(Ordering::Relaxed);
            since != AT_REST && now - Moment(Duration::from_micros(since)) > limit
        });
        stalled.map(|organ| organ.name.clone())
    }
}

impl Organ {
    /// The part has moved, and must move again or come to rest soon.
    pub fn pulse(&self) {
        let now = Moment::now().0.as_micros() as u64;
        self.busy_since_micros.store(now, Ordering::Relaxed);
    }

    /// The part has nothing to do, so its silence means nothing.
    pub fn rest(&self) {
        self.busy_since_micros.store(AT_REST, Ordering::Relaxed);
    }
}
