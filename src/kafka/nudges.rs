//! Wakes librdkafka's transactional producers after a node has been away.
//!
//! From 2.10 on, librdkafka discards a node that Metadata no longer lists, but may still take it
//! for a group's coordinator. `send_offsets_to_transaction` then waits, past any timeout, until
//! some other connection changes state. So each producer that may have missed a node has its
//! connection closed once, just after the reply that sends it to the coordinator. Other clients
//! simply reconnect.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::ids::NodeId;
use crate::peer::SessionId;

/// Past this they are all forgotten, and nudged again.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Nudges {
    sessions: BTreeMap<NodeId, SessionId>,
    /// Since those began: the ids whose producers started, and the ids and groups that were nudged.
    spared: HashSet<u64>,
    salt: RandomState,
}

impl Nudges {
    /// A producer that has just started knows no coordinator.
    pub fn started(&mut self, sessions: &BTreeMap<NodeId, SessionId>, id: &str) {
        self.catch_up(sessions);
        self.spared.insert(self.salt.hash_one(id));
    }

    pub fn is_due(
        &mut self,
        sessions: &BTreeMap<NodeId, SessionId>,
        id: &str,
        group: &str,
    ) -> bool {
        self.catch_up(sessions);
        !self.spared.contains(&self.salt.hash_one(id))
            && self.spared.insert(self.salt.hash_one((id, group)))
    }

    fn catch_up(&mut self, sessions: &BTreeMap<NodeId, SessionId>) {
        if *sessions != self.sessions || self.spared.len() >= MOST_REMEMBERED {
            (self.sessions, self.spared) = (sessions.clone(), HashSet::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_producer_is_nudged_once_after_a_node_has_been_away_and_otherwise_never() {
        let mut nudges = Nudges::default();
        let [before, after] = [1, 2].map(|it| BTreeMap::from([(NodeId(2), SessionId(it))]));
        nudges.started(&before, "a");
        assert!(!nudges.is_due(&before, "a", "g"));
        assert!(nudges.is_due(&after, "a", "g") && nudges.is_due(&after, "a", "h"));
        assert!(!nudges.is_due(&after, "a", "g"));
    }
}
