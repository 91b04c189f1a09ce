//! How nodes come and go, and the commands that carry out a change of membership.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::balance::Plan;
use super::member::Member;
use super::moves::Slot;
use super::state::{ClusterState, Node, Part};
use super::topic::Placement;
use crate::ids::{NodeId, ReplicaId, Serial, TopicId};

/// A recovered controller may have forgotten ids that it handed out, so it skips this many.
const SKIPPED_SERIALS: u32 = 1 << 16;
const SKIPPED_GROUPS: u64 = 1 << 32;
const SKIPPED_PRODUCERS: i64 = 1 << 40;

/// What an operator has asked of a node. Either way it leads only what no other node can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Role {
    /// It keeps its replicas, however long it is down.
    #[n(0)]
    Drained,
    /// Its replicas are moving away, and then it is removed.
    #[n(1)]
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Roster {
    /// When the controller last wanted other members.
    #[n(0)]
    pub epoch: Serial,
    /// When a new node last joined. What users placed before then may be rebalanced.
    #[n(1)]
    pub grown_at: Serial,
    /// There are moves to make, besides any that are under way.
    #[n(2)]
    pub is_rebalancing: bool,
    /// The data directories that must never be taken back, by the serial that they joined with.
    #[n(3)]
    pub removed: BTreeMap<NodeId, Serial>,
    #[n(4)]
    pub(super) last_recovery: u64,
}

/// An operator's word that some replicas will never return.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Recovery {
    /// Drawn at random, so that a repeat is known as one.
    #[n(0)]
    pub id: u64,
    /// Each with its serial, since a blank node may take its id at any moment.
    #[n(1)]
    pub lost: Vec<(NodeId, Serial)>,
    /// Groups of which no copy is left.
    #[n(2)]
    pub emptied: Vec<Slot>,
    /// Replicas that are still placed, though their groups have gone on without them. Their rows
    /// are stale, so blank ones take their places.
    #[cbor(n(3), default)]
    pub outcasts: Vec<(Slot, ReplicaId)>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub(super) enum Edit {
    #[n(0)]
    Role(#[n(0)] NodeId, #[n(1)] Option<Role>),
    #[n(1)]
    Move(#[n(0)] Vec<(Slot, Vec<NodeId>)>),
    #[n(2)]
    Resize(#[n(0)] TopicId, #[n(1)] u16),
    #[n(3)]
    Follow(#[n(0)] Plan),
    /// With the live nodes, on which emptied groups begin again.
    #[n(4)]
    Recover(#[n(0)] Recovery, #[n(1)] Vec<NodeId>),
}

impl ClusterState {
    /// The nodes that are drained or leaving.
    pub fn resting(&self) -> impl Iterator<Item = NodeId> {
        let resting = self.nodes.iter().filter(|(_, node)| node.role.is_some());
        resting.map(|(&id, _)| id)
    }

    /// The nodes that are not leaving.
    pub fn staying(&self) -> impl Iterator<Item = NodeId> {
        let staying = self.nodes.iter().filter(|(_, node)| !node.is_leaving());
        staying.map(|(&id, _)| id)
    }

    /// The nodes that vote in the controller group.
    pub fn voters(&self) -> Vec<NodeId> {
        let voters = self.nodes.iter().filter(|(_, node)| node.votes);
        voters.map(|(&id, _)| id).collect()
    }

    pub(super) fn register(&mut self, member: Member, changed: &mut Vec<Part>) {
        let id = member.node;
        changed.push(Part::Node(id));
        if let Some(known) = self.nodes.get_mut(&id)
            && known.member.incarnation == member.incarnation
        {
            known.member = member;
            return;
        }

        let serial = self.next_serial();
        let known = self.nodes.get(&id).map(|known| (known.votes, known.role));
        let (votes, role) = known.unwrap_or_default();
        let node = Node {
            member,
            serial,
            votes,
            role,
        };
        self.nodes.insert(id, node);
        self.roster.epoch = serial;
        changed.push(Part::Roster);
        if known.is_none() {
            (self.roster.grown_at, self.roster.is_rebalancing) = (serial, true);
            return;
        }

        // The replicas of its last incarnation are gone, and new ones join in their place.
        let hosted = self.slots().filter(|(_, placed)| placed.on(id).is_some());
        let hosted = Vec::from_iter(hosted.map(|(slot, _)| (slot, ReplicaId::new(id, serial))));
        self.edit_slots(hosted, Placement::replace, changed);
    }

    pub(super) fn edit_membership(&mut self, edit: Edit, changed: &mut Vec<Part>) {
        let serial = self.next_serial();
        changed.push(Part::Roster);
        match edit {
            Edit::Role(id, role) => {
                if let Some(node) = self.nodes.get_mut(&id) {
                    // A removal that is called off leaves the node short of replicas.
                    self.roster.is_rebalancing |= node.is_leaving() || role == Some(Role::Leaving);
                    node.role = role;
                    changed.push(Part::Node(id));
                }
            }
            Edit::Move(moves) => {
                let by_hand = |placement: &mut Placement, nodes: Vec<NodeId>| {
                    if nodes.len() != placement.replicas.len() {
                        placement.want_copies(nodes.len());
                    }
                    placement.move_to(&nodes, serial);
                    placement.pinned_at = Some(serial);
                };
                self.edit_slots(moves, by_hand, changed);
            }
            Edit::Resize(id, copies) => {
                let own = self.slots().filter(|(slot, _)| slot.topic == Some(id));
                let own = Vec::from_iter(own.map(|(slot, _)| (slot, usize::from(copies))));
                self.edit_slots(own, Placement::want_copies, changed);
                self.roster.is_rebalancing = true;
            }
            Edit::Follow(plan) => self.follow(plan, serial, changed),
            Edit::Recover(recovery, live) => self.recover(recovery, &live, changed),
        }
    }

    fn follow(&mut self, plan: Plan, serial: Serial, changed: &mut Vec<Part>) {
        let finished = plan.finished.into_iter().map(|slot| (slot, None));
        let placed = plan.placed.into_iter().map(|(slot, to)| (slot, Some(to)));
        let edit = |placement: &mut Placement, to: Option<Vec<NodeId>>| match to {
            Some(nodes) => placement.move_to(&nodes, serial),
            None => placement.movement = None,
        };
        self.edit_slots(finished.chain(placed), edit, changed);
        if let Some(voters) = plan.voters {
            self.set_voters(&voters, changed);
        }
        for id in plan.removed {
            self.remove(id, changed);
        }
        self.roster.is_rebalancing = plan.is_rebalancing;
    }

    fn set_voters(&mut self, voters: &[NodeId], changed: &mut Vec<Part>) {
        for (&id, node) in &mut self.nodes {
            node.votes = voters.contains(&id);
            changed.push(Part::Node(id));
        }
        self.roster.epoch = self.counters.serial;
    }

    fn remove(&mut self, id: NodeId, changed: &mut Vec<Part>) {
        if let Some(node) = self.nodes.remove(&id) {
            self.roster.removed.insert(id, node.serial);
            self.roster.epoch = self.counters.serial;
            changed.push(Part::Node(id));
        }
    }

    fn recover(&mut self, recovery: Recovery, live: &[NodeId], changed: &mut Vec<Part>) {
        self.counters.serial.0 += SKIPPED_SERIALS;
        self.counters.group.0 += SKIPPED_GROUPS;
        self.counters.producer.0 += SKIPPED_PRODUCERS;
        let serial = self.counters.serial;
        (self.roster.epoch, self.roster.last_recovery) = (serial, recovery.id);
        self.roster.is_rebalancing = true;

        let mut lost = Vec::new();
        for (id, known) in recovery.lost {
            if self.nodes.get(&id).is_some_and(|node| node.serial <= known) {
                self.remove(id, changed);
                lost.push(id);
            }
        }
        if self.voters().is_empty() {
            self.set_voters(&live[..1], changed);
        }

        let renew = |placement: &mut Placement, outcast: ReplicaId| {
            if placement.on(outcast.node()) == Some(outcast) {
                placement.replace(ReplicaId::new(outcast.node(), serial));
            }
        };
        self.edit_slots(recovery.outcasts, renew, changed);

        // Every group gets the new epoch, since a lost leader may have told it of a later one.
        let mut emptied = recovery.emptied;
        emptied.sort_unstable();
        let all = self.slots().map(|(slot, _)| slot);
        let all = Vec::from_iter(all.map(|slot| (slot, emptied.binary_search(&slot).is_ok())));
        let mut turn = 0;
        let edit = |placement: &mut Placement, is_emptied: bool| {
            placement.abandon(&lost, serial);
            if is_emptied || placement.replicas.is_empty() {
                placement.refound(ReplicaId::new(live[turn % live.len()], serial));
                turn += 1;
            }
        };
        self.edit_slots(all, edit, changed);
    }
}
