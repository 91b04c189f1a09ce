//! Who leads each group in the cluster, as the leaders themselves announce it. Failover thus
//! never waits for the controller, which may have died on the same node.

use parking_lot::{RwLock, RwLockReadGuard};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::ids::{GroupId, NodeId, ReplicaId, Serial, Term};

/// A replica's word that it leads a term, or no longer does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub group: GroupId,
    pub term: Term,
    /// Orders the claims of one term.
    pub version: u64,
    /// The members that have caught up and taken their role, the leader first. Empty once
    /// the sender has resigned.
    pub in_sync: Vec<ReplicaId>,
    /// The last epoch of the controller's wishes whose members the group has reached for good.
    pub sealed: Serial,
}

impl Claim {
    pub(super) fn resignation(group: GroupId, term: Term) -> Self {
        Self {
            group,
            term,
            version: u64::MAX,
            in_sync: Vec::new(),
            sealed: Serial(0),
        }
    }

    pub fn leads(&self) -> bool {
        !self.in_sync.is_empty()
    }
}

/// The latest claim for a group, and who made it.
#[derive(Clone, Debug)]
pub struct Reign {
    pub node: NodeId,
    pub claim: Claim,
}

#[derive(Debug, Default)]
pub struct Leaders {
    reigns: FxHashMap<GroupId, Reign>,
}

impl Leaders {
    /// The highest term wins, in whatever order claims arrive.
    pub fn hear(&mut self, node: NodeId, claim: Claim) {
        let newer = self.reigns.get(&claim.group).is_none_or(|known| {
            if known.claim.term != claim.term {
                known.claim.term < claim.term
            } else if known.node == node {
                known.claim.version < claim.version
            } else {
                // A restarted candidate resigns without knowing whether it had won.
                claim.leads()
            }
        });
        if newer {
            self.reigns.insert(claim.group, Reign { node, claim });
        }
    }

    pub fn get(&self, group: GroupId) -> Option<&Reign> {
        self.reigns.get(&group)
    }

    /// What a node must say again when a session begins.
    pub fn claims_of(&self, node: NodeId) -> impl Iterator<Item = &Claim> {
        let own = self.reigns.values().filter(move |reign| reign.node == node);
        own.map(|reign| &reign.claim)
    }

    /// Resigns for the leaders whose data directories are gone, and never will.
    pub fn depose(&mut self, is_gone: impl Fn(ReplicaId) -> bool) {
        for Reign { claim, .. } in self.reigns.values_mut() {
            if claim.in_sync.first().is_some_and(|&leader| is_gone(leader)) {
                *claim = Claim::resignation(claim.group, claim.term);
            }
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(GroupId) -> bool) {
        self.reigns.retain(|&group, _| keep(group));
    }
}

/// The node's table of leaders, shared between threads.
#[derive(Debug, Default)]
pub struct LeaderBoard {
    leaders: RwLock<Leaders>,
    changed: Notify,
}

impl LeaderBoard {
    pub fn read(&self) -> RwLockReadGuard<'_, Leaders> {
        self.leaders.read()
    }

    pub fn change(&self, change: impl FnOnce(&mut Leaders)) {
        change(&mut self.leaders.write());
        self.changed.notify_waiters();
    }

    /// Resolves at the first change after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_or_mistaken_claim_never_hides_the_leader() {
        let group = GroupId(2);
        let leads = |term, version| Claim {
            group,
            term: Term(term),
            version,
            in_sync: vec![ReplicaId(1)],
            sealed: Serial(0),
        };
        let mut leaders = Leaders::default();
        leaders.hear(NodeId(3), Claim::resignation(group, Term(5)));
        leaders.hear(NodeId(1), leads(5, 2));
        leaders.hear(NodeId(1), leads(5, 1));
        leaders.hear(NodeId(2), leads(4, 9));
        leaders.hear(NodeId(3), Claim::resignation(group, Term(5)));
        let reign = leaders.get(group).unwrap();
        assert_eq!((reign.node, &reign.claim), (NodeId(1), &leads(5, 2)));

        leaders.hear(NodeId(1), Claim::resignation(group, Term(5)));
        leaders.hear(NodeId(1), leads(5, 3));
        assert!(!leaders.get(group).unwrap().claim.leads());
    }
}
