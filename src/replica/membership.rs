//! Who is in a group, and how its leader brings that to what the controller wants: one change at
//! a time, through learners, and never with fewer copies than before.

use minicbor::{Decode, Encode};
use protobuf::Message;
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};

use super::core::Core;
use super::machine::Machine;
use crate::ids::{ReplicaId, Serial};
use crate::storage::Entry;

/// The members that Raft counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(super) struct Members {
    #[n(0)]
    pub voters: Vec<ReplicaId>,
    #[n(1)]
    pub learners: Vec<ReplicaId>,
}

impl Members {
    pub fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn to_raft(&self) -> ConfState {
        let ids = |members: &[ReplicaId]| members.iter().map(|id| id.0).collect::<Vec<_>>();
        ConfState::from((ids(&self.voters), ids(&self.learners)))
    }

    fn from_raft(state: ConfState) -> Self {
        let ids = |mut members: Vec<u64>| {
            members.sort_unstable();
            members.into_iter().map(ReplicaId).collect()
        };
        Self {
            voters: ids(state.voters),
            learners: ids(state.learners),
        }
    }
}

/// The members that the controller wants, as far as this node has heard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Desired {
    /// In the order that they stand for election.
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    /// Whether leadership returns to the first voter.
    pub prefers_first: bool,
}

impl Desired {
    pub(super) fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub(super) fn preferred(&self) -> Option<ReplicaId> {
        self.voters.first().copied().filter(|_| self.prefers_first)
    }

    /// The next step from `members` towards these.
    fn next_step(
        &self,
        members: &Members,
        caught_up: impl Fn(ReplicaId) -> bool,
    ) -> Option<(ConfChangeType, ReplicaId)> {
        // Serials only grow, so a member newer than all of these shows that they are out of date.
        let newest = |ids: &mut dyn Iterator<Item = ReplicaId>| -> Option<Serial> {
            ids.map(ReplicaId::serial).max()
        };
        if newest(&mut members.all()) > newest(&mut self.all()) {
            return None;
        }
        let unwanted = |id: &&ReplicaId| self.all().all(|wanted| wanted != **id);
        // One whose node has a later replica is gone for good. Were it kept until that one votes,
        // a second loss of the same node would leave two voters of four.
        let is_gone = |id: &ReplicaId| {
            self.all()
                .any(|heir| heir.node() == id.node() && heir > *id)
        };
        let has_surplus = members.voters.len() > self.voters.len();
        let spare_voter = members
            .voters
            .iter()
            .filter(unwanted)
            .find(|id| has_surplus || is_gone(id));
        if let Some(&spare) = spare_voter.or(members.learners.iter().find(unwanted)) {
            return Some((ConfChangeType::RemoveNode, spare));
        }
        let mut learners = members.learners.iter().copied();
        if let Some(ready) = learners.find(|&id| self.voters.contains(&id) && caught_up(id)) {
            return Some((ConfChangeType::AddNode, ready));
        }
        let missing = self.all().find(|&id| members.all().all(|has| has != id))?;
        Some((ConfChangeType::AddLearnerNode, missing))
    }
}

impl<M: Machine, T> Core<M, T> {
    pub(super) fn change_members(&mut self) {
        let raft = &self.raw.raft;
        let busy = raft.has_pending_conf() || raft.lead_transferee.is_some();
        let Some(leading) = &self.leading else { return };
        if busy || !self.is_serving() || !self.desired.voters.contains(&self.id) {
            return;
        }
        let members = &self.log().members;
        if let Some((change_type, id)) =
            self.desired.next_step(members, |id| leading.is_in_sync(id))
        {
            let change = ConfChange {
                change_type,
                node_id: id.0,
                ..Default::default()
            };
            // A change that Raft drops is worked out afresh at the next flush.
            let _ = self.raw.propose_conf_change(Vec::new(), change);
        }
    }

    /// A change that cannot be made is skipped, by every replica alike.
    pub(super) fn apply_membership(&mut self, entry: &Entry) {
        if let Ok(change) = ConfChange::parse_from_bytes(&entry.payload)
            && let Ok(state) = self.raw.apply_conf_change(&change)
        {
            let members = Members::from_raft(state);
            self.machine.set_members(&members.voters, &members.learners);
            self.log_mut().members = members;
            self.note_members();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::NodeId;

    fn id(node: u32, serial: u32) -> ReplicaId {
        ReplicaId::new(NodeId(node), Serial(serial))
    }

    #[test]
    fn a_voter_is_removed_once_its_successor_votes_or_at_once_if_it_was_wiped() {
        let (a, old, new, c) = (id(1, 2), id(4, 2), id(2, 5), id(3, 2));
        let desired = Desired {
            voters: vec![a, new, c],
            ..Default::default()
        };
        let step = |voters: &[ReplicaId], learners: &[ReplicaId], caught_up| {
            let members = Members {
                voters: voters.to_vec(),
                learners: learners.to_vec(),
            };
            desired.next_step(&members, |_| caught_up)
        };
        use ConfChangeType::*;
        assert_eq!(step(&[a, old, c], &[], false), Some((AddLearnerNode, new)));
        assert_eq!(step(&[a, old, c], &[new], false), None);
        assert_eq!(step(&[a, old, c], &[new], true), Some((AddNode, new)));
        assert_eq!(step(&[a, old, new, c], &[], true), Some((RemoveNode, old)));
        assert_eq!(step(&[a, new, c], &[], true), None);

        let wiped = id(2, 2);
        assert_eq!(step(&[a, wiped, c], &[], false), Some((RemoveNode, wiped)));
        assert_eq!(step(&[a, c], &[], false), Some((AddLearnerNode, new)));

        let newer = id(2, 9);
        assert_eq!(step(&[a, newer, c], &[], true), None, "stale wishes wait");
    }
}
