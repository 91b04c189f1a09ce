//! What all of a node's peers may hold together, for control messages and for calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Bytes that are held, by whoever has a clone.
#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicUsize>);

impl Tally {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    pub fn remove(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

/// The two are apart from each other, and from heartbeats and data, so none waits for another.
#[derive(Default)]
pub struct Budget {
    /// What waits in the control lanes.
    pub control: Tally,
    /// What waits in the call lanes, the requests being answered, and replies that wait for room.
    pub calls: Tally,
    call_limit_bytes: usize,
    peer_count: AtomicUsize,
}

impl Budget {
    pub fn new(call_limit_bytes: usize) -> Self {
        Self {
            call_limit_bytes,
            ..Self::default()
        }
    }

    pub fn set_peer_count(&self, count: usize) {
        self.peer_count.store(count, Relaxed);
    }

    /// A peer that has this much held for it is refused, so that one alone never uses up the limit.
    pub fn most_for_requests(&self) -> usize {
        self.call_limit_bytes / 5 * 2
    }

    /// Higher, since a reply that is dropped wastes work, and leaves its caller in doubt.
    pub fn most_for_replies(&self) -> usize {
        self.call_limit_bytes / 5 * 3
    }

    /// Whether a peer whose calls hold `own_bytes` may have `more_bytes`. Below the limit a message
    /// of any size passes. Above it, each peer has an equal part of a reserve that is never lent.
    pub fn has_room_for_call(&self, own_bytes: usize, more_bytes: usize) -> bool {
        let reserve_bytes = self.call_limit_bytes / 5;
        self.calls.bytes() < self.call_limit_bytes
            || own_bytes + more_bytes <= reserve_bytes / self.peer_count.load(Relaxed).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ninety_nine_greedy_peers_hold_the_limit_one_message_and_the_reserve() {
        const LIMIT: usize = 160 << 20;
        for message in [4 << 10, 300 << 10, 32 << 20] {
            let budget = Budget::new(LIMIT);
            budget.set_peer_count(99);
            for _ in 0..99 {
                let mut own = 0;
                while own < budget.most_for_requests() && budget.has_room_for_call(own, message) {
                    own += message;
                    budget.calls.add(message);
                }
                assert!(own > 0 || budget.has_room_for_call(0, 300 << 10));
            }
            assert!((LIMIT..LIMIT + message + LIMIT / 5).contains(&budget.calls.bytes()));
        }
    }
}
