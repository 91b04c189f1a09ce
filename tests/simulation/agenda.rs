//! Virtual time: what happens next, and each node's own idea of when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use plait::ids::Moment;

/// Microseconds, since the simulation began or from now.
pub type Time = u64;

pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;

/// Events in order of time, and then of scheduling.
pub struct Agenda<E> {
    now: Time,
    scheduled: u32,
    /// The heap moves only small keys, each with its event's slot.
    order: BinaryHeap<Reverse<(Time, u32, u32)>>,
    slots: Vec<Option<E>>,
    free: Vec<u32>,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self {
            now: 0,
            scheduled: 0,
            order: BinaryHeap::new(),
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn after(&mut self, delay: Time, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = Some(event);
        self.scheduled += 1;
        let key = (self.now + delay, self.scheduled, slot);
        self.order.push(Reverse(key));
    }

    /// Moves on to the next event, or to `limit` if that comes first.
    pub fn next(&mut self, limit: Time) -> Option<E> {
        match self.order.peek() {
            Some(&Reverse((at, _, slot))) if at <= limit => {
                self.order.pop();
                self.now = at;
                self.free.push(slot);
                self.slots[slot as usize].take()
            }
            _ => {
                self.now = self.now.max(limit);
                None
            }
        }
    }
}

/// A process's clock, which starts with it and runs fast or slow.
#[derive(Clone, Copy)]
pub struct Clock {
    pub started: Time,
    pub nanos_per_micro: u64,
}

impl Clock {
    pub fn read(self, now: Time) -> Moment {
        let nanos = (now - self.started) * self.nanos_per_micro;
        Moment(Duration::from_nanos(nanos))
    }

    pub fn until(self, moment: Moment, now: Time) -> Time {
        ((moment - self.read(now)).as_nanos() as u64).div_ceil(self.nanos_per_micro)
    }
}
