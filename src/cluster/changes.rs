//! The changes of membership that may be asked for, and why one is refused.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::balance::Plan;
use super::controller::{Circumstances, Denial};
use super::moves::Slot;
use super::roster::{Edit, Recovery, Role};
use super::settings::check_together;
use super::state::{ClusterState, Node};
use super::topic::Placement;
use crate::ids::{NodeId, TopicId};

/// Each may be repeated to the same effect.
#[derive(Clone, Debug, Encode, Decode)]
pub enum Change {
    /// `None` returns a node to service.
    #[n(0)]
    Role(#[n(0)] NodeId, #[n(1)] Option<Role>),
    /// The nodes of each, the preferred leader first. All are made, or none.
    #[n(1)]
    Move(#[n(0)] Vec<(Slot, Vec<NodeId>)>),
    /// How many replicas each partition of a topic is to have.
    #[n(2)]
    Resize(#[n(0)] TopicId, #[n(1)] i32),
    /// Ignored if the state has changed since it was made.
    #[n(3)]
    Follow(#[n(0)] Plan),
    #[n(4)]
    Recover(#[n(0)] Recovery),
}

fn is_majority(nodes: &[NodeId], counts: impl Fn(&NodeId) -> bool) -> bool {
    nodes.iter().filter(|node| counts(node)).count() > nodes.len() / 2
}

impl Change {
    /// What to order, if anything.
    pub(super) fn decide(
        self,
        state: &ClusterState,
        circumstances: &Circumstances,
    ) -> Result<Option<Edit>, Denial> {
        let live = &circumstances.live[..];
        Ok(Some(match self {
            Self::Role(id, role) => {
                let is_removed = state.roster.removed.contains_key(&id);
                if is_removed && role == Some(Role::Leaving) && !state.nodes.contains_key(&id) {
                    return Ok(None);
                }
                let node = state.node(id)?;
                match role {
                    _ if node.role == role => return Ok(None),
                    Some(Role::Drained) => state.check_drain(node, live)?,
                    Some(Role::Leaving) => state.check_removal(id, live)?,
                    None => {}
                }
                Edit::Role(id, role)
            }
            Self::Move(moves) => {
                for (slot, nodes) in &moves {
                    state.check_move(*slot, nodes, live)?;
                }
                state.check_room(&moves, circumstances.max_replicas)?;
                Edit::Move(moves)
            }
            Self::Resize(id, copies) => Edit::Resize(id, state.check_resize(id, copies, live)?),
            Self::Follow(plan) if plan.seen == state.counters.serial => Edit::Follow(plan),
            Self::Recover(recovery) if recovery.id != state.roster.last_recovery => {
                let is_lost = |id: &NodeId| recovery.lost.iter().any(|(lost, _)| lost == id);
                let left = Vec::from_iter(live.iter().copied().filter(|id| !is_lost(id)));
                if left.is_empty() {
                    return Err(Denial::Request("no node would be left".into()));
                }
                Edit::Recover(recovery, left)
            }
            Self::Follow(_) | Self::Recover(_) => return Ok(None),
        }))
    }
}

impl ClusterState {
    pub fn node(&self, id: NodeId) -> Result<&Node, Denial> {
        self.nodes.get(&id).ok_or(Denial::UnknownNode(id))
    }

    /// The nodes of each group that has a replica on this one. The controller's has no slot.
    fn groups_on(&self, id: NodeId) -> impl Iterator<Item = (Option<Slot>, Vec<NodeId>)> {
        let placed = self.slots().filter(move |(_, it)| it.on(id).is_some());
        let placed = placed.map(|(slot, placement)| (Some(slot), placement.nodes()));
        let controller = Some((None, self.voters())).filter(|(_, voters)| voters.contains(&id));
        controller.into_iter().chain(placed)
    }

    fn name_group(&self, slot: Option<Slot>) -> String {
        slot.map_or("the controller".into(), |slot| self.name_of(slot))
    }

    /// A drained node is one that may be stopped. Groups of one or two replicas cannot help that.
    fn check_drain(&self, node: &Node, live: &[NodeId]) -> Result<(), Denial> {
        let id = node.member.node;
        let serves = |other: &NodeId| {
            let role = self.nodes.get(other).and_then(|other| other.role);
            *other != id && live.contains(other) && role != Some(Role::Drained)
        };
        let mut groups = self.groups_on(id);
        Err(Denial::Unsafe(if node.is_leaving() {
            format!("node {id} is being removed; resume it first")
        } else if !live.contains(&id) {
            format!("node {id} is down, so it has nothing to hand over; start it, or remove it")
        } else if !self.nodes.keys().any(serves) {
            format!("no other node is in service to take over from node {id}")
        } else if let Some((slot, _)) =
            groups.find(|(_, nodes)| nodes.len() > 2 && !is_majority(nodes, serves))
        {
            format!(
                "{} would have no majority without node {id}; first start or resume the nodes \
                 that are down or drained",
                self.name_group(slot)
            )
        } else {
            return Ok(());
        }))
    }

    fn check_removal(&self, id: NodeId, live: &[NodeId]) -> Result<(), Denial> {
        let left = Vec::from_iter(self.staying().filter(|&other| other != id));
        if left.is_empty() {
            return Err(Denial::Unsafe(format!("node {id} is the last one")));
        }
        if let Some((slot, placement)) = self.slots().find(|(slot, placement)| {
            let copies = placement.wanted_copies().min(placement.replicas.len());
            slot.topic.is_some() && copies > left.len()
        }) {
            return Err(Denial::Unsafe(format!(
                "{} has {} replicas, and only {} of the nodes would be left; first add a node, \
                 or give the topic fewer replicas",
                self.name_of(slot),
                placement.replicas.len(),
                left.len()
            )));
        }
        let is_open = |node: &NodeId| live.contains(node) && self.nodes[node].role.is_none();
        for (slot, nodes) in self.groups_on(id) {
            let mut outsiders = left.iter().filter(|node| !nodes.contains(node)).peekable();
            let must_shrink = outsiders.peek().is_none();
            let why = if !is_majority(&nodes, |node| live.contains(node)) {
                "has no majority up, so it cannot move; start its nodes, or if they are lost for \
                 good, use `plait cluster recover`"
            } else if must_shrink && !is_majority(&left, |node| live.contains(node)) {
                "would have no majority up; first start the nodes that are down"
            } else if !must_shrink && nodes.contains(&id) && !outsiders.any(is_open) {
                "has nowhere to go; first start or resume the nodes that are down or drained"
            } else {
                continue;
            };
            return Err(Denial::Unsafe(format!("{} {why}", self.name_group(slot))));
        }
        Ok(())
    }

    /// Whether a partition may be moved to these nodes.
    pub fn check_move(&self, slot: Slot, nodes: &[NodeId], live: &[NodeId]) -> Result<(), Denial> {
        let name = self.name_of(slot);
        let wrong = |why: String| Err(Denial::Assignment(format!("{name} {why}")));
        let Some(placement) = self.placement(slot) else {
            return wrong("cannot move".into());
        };
        for (place, node) in nodes.iter().enumerate() {
            let is_new = placement.on(*node).is_none();
            let why = match self.nodes.get(node) {
                None => "which is not in the cluster",
                Some(_) if nodes[..place].contains(node) => "which is named twice",
                Some(known) if known.is_leaving() => "which is being removed",
                Some(_) if is_new && !live.contains(node) => "which is down",
                Some(_) => continue,
            };
            return wrong(format!("cannot move to node {node}, {why}"));
        }
        if nodes.is_empty() {
            return wrong("needs at least one node".into());
        }
        let is_up = |node: &NodeId| live.contains(node);
        if !is_majority(nodes, is_up) {
            let why = format!("{name} would have no majority up on those nodes");
            return Err(Denial::Unsafe(why));
        }
        self.check_can_change(slot, placement, live)?;
        match slot.topic.and_then(|id| self.topic(id)) {
            Some(topic) if nodes.len() < placement.replicas.len() => {
                check_together(&topic.config, self.defaults(), nodes.len() as u16)
                    .map_err(Denial::Replicas)
            }
            _ => Ok(()),
        }
    }

    fn check_can_change(
        &self,
        slot: Slot,
        placement: &Placement,
        live: &[NodeId],
    ) -> Result<(), Denial> {
        // One that is moving may always be sent elsewhere: only its leader knows who votes.
        if placement.movement.is_some() || is_majority(&placement.nodes(), |it| live.contains(it)) {
            return Ok(());
        }
        Err(Denial::Unsafe(format!(
            "{} has no majority up, so its replicas cannot change",
            self.name_of(slot)
        )))
    }

    fn check_room(&self, moves: &[(Slot, Vec<NodeId>)], limit: u64) -> Result<(), Denial> {
        let mut counts = BTreeMap::<NodeId, u64>::new();
        for (slot, nodes) in moves {
            let is_new = |node: &&NodeId| {
                self.placement(*slot)
                    .is_some_and(|it| it.on(**node).is_none())
            };
            for node in nodes.iter().filter(is_new) {
                *counts.entry(*node).or_default() += 1;
            }
        }
        for replica in self.placements().flat_map(Placement::all) {
            counts.entry(replica.node()).and_modify(|count| *count += 1);
        }
        match counts.into_iter().find(|&(_, count)| count > limit) {
            Some((node, _)) => Err(Denial::Assignment(format!(
                "that would put more than {limit} replicas on node {node}; see max_replicas"
            ))),
            None => Ok(()),
        }
    }

    fn check_resize(&self, id: TopicId, copies: i32, live: &[NodeId]) -> Result<u16, Denial> {
        let topic = self.topic(id);
        let topic = topic.ok_or_else(|| Denial::Request("the topic has been deleted".into()))?;
        let size = self.staying().count();
        let copies = match u16::try_from(copies) {
            Ok(copies @ 1..) if usize::from(copies) <= size => copies,
            _ if copies < 1 => {
                return Err(Denial::Replicas(
                    "a topic needs at least one replica".into(),
                ));
            }
            _ => {
                return Err(Denial::Replicas(format!(
                    "{copies} replicas need {copies} nodes, and the cluster has {size}"
                )));
            }
        };
        check_together(&topic.config, self.defaults(), copies).map_err(Denial::Replicas)?;
        let is_open = |node: &&NodeId| self.nodes.get(node).is_some_and(|it| it.role.is_none());
        let open = Vec::from_iter(live.iter().filter(is_open));
        for (index, placement) in topic.partitions.iter().enumerate() {
            let topic = Some(id);
            self.check_can_change(Slot { topic, index }, placement, live)?;
            let nodes = placement.nodes();
            let room = open.iter().filter(|node| !nodes.contains(node)).count();
            if nodes.len() + room < usize::from(copies) {
                return Err(Denial::Unsafe(format!(
                    "{copies} replicas need more nodes in service; first start or resume those \
                     that are down or drained"
                )));
            }
        }
        Ok(copies)
    }
}
