//! How a placement changes. A move names the new replicas at once, and keeps the old ones until
//! the group's leader says that it has reached the new.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::placement::DEFAULT_REPLICAS;
use super::state::{ClusterState, Part};
use super::topic::Placement;
use crate::ids::{NodeId, ReplicaId, Serial, TopicId};
use crate::replica::Desired;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Movement {
    /// Where the replicas were, and go back to if the move is cancelled.
    #[n(0)]
    pub before: Vec<NodeId>,
    /// Replicas that are no longer wanted, and may still be needed.
    #[n(1)]
    pub leaving: Vec<ReplicaId>,
}

/// Where a placement is kept: among a topic's partitions, or else among the shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Slot {
    #[n(0)]
    pub topic: Option<TopicId>,
    #[n(1)]
    pub index: usize,
}

impl Placement {
    pub fn epoch(&self) -> Serial {
        self.epoch.unwrap_or_default()
    }

    /// How many replicas it is to have, once there are nodes for them.
    pub fn wanted_copies(&self) -> usize {
        match self.group.service() {
            Some(_) => DEFAULT_REPLICAS,
            None => self.copies.map_or(self.replicas.len(), usize::from),
        }
    }

    pub(super) fn want_copies(&mut self, copies: usize) {
        self.copies = (copies != self.replicas.len()).then_some(copies as u16);
    }

    fn keep_founders(&mut self) {
        self.founders.get_or_insert_with(|| self.replicas.clone());
    }

    /// Makes the replica on a node the preferred leader. The others keep their order.
    pub(super) fn prefer(&mut self, node: NodeId) {
        self.keep_founders();
        self.replicas.sort_by_key(|id| id.node() != node);
    }

    /// Wants replicas on these nodes. Those that it has there stay, and new ones get `serial`.
    pub(super) fn move_to(&mut self, nodes: &[NodeId], serial: Serial) {
        self.keep_founders();
        let copies = self.wanted_copies();
        let on = |&node: &NodeId| self.on(node).unwrap_or(ReplicaId::new(node, serial));
        let replicas = Vec::from_iter(nodes.iter().map(on));
        let is_reordering = replicas.len() == self.replicas.len()
            && replicas.iter().all(|id| self.replicas.contains(id));
        if !is_reordering {
            let leaving = self.all().filter(|id| !replicas.contains(id)).collect();
            let earlier = self.movement.take();
            let before = earlier.map_or_else(|| self.nodes(), |earlier| earlier.before);
            self.movement = Some(Box::new(Movement { before, leaving }));
            self.epoch = Some(serial);
        }
        self.replicas = replicas;
        self.want_copies(copies);
    }

    /// Puts `successor` in the place of the replica on its node, which is gone.
    pub(super) fn replace(&mut self, successor: ReplicaId) {
        self.keep_founders();
        let same_node = |id: &ReplicaId| id.node() == successor.node();
        if let Some(place) = self.replicas.iter().position(same_node) {
            self.replicas[place] = successor;
        }
        if let Some(movement) = &mut self.movement {
            movement.leaving.retain(|id| !same_node(id));
        }
        self.epoch = Some(successor.serial());
    }

    /// Goes on without the replicas on these nodes, and owes as many new ones. May leave none.
    pub(super) fn abandon(&mut self, lost: &[NodeId], serial: Serial) {
        self.keep_founders();
        let copies = self.wanted_copies();
        self.replicas.retain(|id| !lost.contains(&id.node()));
        if let Some(movement) = &mut self.movement {
            movement.before.retain(|node| !lost.contains(node));
            movement.leaving.retain(|id| !lost.contains(&id.node()));
            if self.replicas.is_empty() {
                self.replicas = std::mem::take(&mut movement.leaving);
            }
        }
        self.epoch = Some(serial);
        self.want_copies(copies);
    }

    /// Begins the group again, empty, with one founder.
    pub(super) fn refound(&mut self, founder: ReplicaId) {
        let copies = self.wanted_copies();
        *self = Self::new(self.group, vec![founder]);
        self.want_copies(copies);
    }
}

impl ClusterState {
    /// The members that a partition or shard should have.
    pub fn desired(&self, placement: &Placement) -> Desired {
        Desired {
            voters: placement.replicas.clone(),
            learners: Vec::new(),
            prefers_first: true,
            epoch: placement.epoch(),
            resting: self.resting().collect(),
            is_moving: placement.movement.is_some(),
        }
    }

    pub fn placement(&self, slot: Slot) -> Option<&Placement> {
        match slot.topic {
            Some(id) => self.topic(id)?.partitions.get(slot.index),
            None => self.shards.get(slot.index),
        }
    }

    /// Every shard, and then every partition.
    pub fn slots(&self) -> impl Iterator<Item = (Slot, &Placement)> {
        let topics = self.topics().map(|it| (Some(it.id), &it.partitions));
        let lists = [(None, &self.shards)].into_iter().chain(topics);
        lists.flat_map(|(topic, placements)| {
            let each = placements.iter().enumerate();
            each.map(move |(index, placement)| (Slot { topic, index }, placement))
        })
    }

    /// As an operator would call it.
    pub fn name_of(&self, slot: Slot) -> String {
        let service = self.placement(slot).and_then(|it| it.group.service());
        match (slot.topic.and_then(|id| self.topic(id)), service) {
            (Some(topic), _) => format!("partition {}/{}", topic.name, slot.index),
            (None, Some(service)) => {
                format!("{service} {}", slot.index % crate::ids::Service::SHARDS)
            }
            (None, None) => "a deleted partition".into(),
        }
    }

    /// Edits some placements, each with what comes with it. A topic is copied only once.
    pub(super) fn edit_slots<T>(
        &mut self,
        edits: impl IntoIterator<Item = (Slot, T)>,
        mut edit: impl FnMut(&mut Placement, T),
        changed: &mut Vec<Part>,
    ) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (Slot { topic, index }, with) in edits {
            by_topic.entry(topic).or_default().push((index, with));
        }
        for (topic, edits) in by_topic {
            let edit_all = |placements: &mut [Placement]| {
                for (index, with) in edits {
                    if let Some(placement) = placements.get_mut(index) {
                        edit(placement, with);
                    }
                }
            };
            let Some(id) = topic else {
                edit_all(&mut self.shards);
                changed.push(Part::Shards);
                continue;
            };
            changed.extend(self.edit_topic(id, |topic| {
                edit_all(&mut topic.partitions);
                topic.replicas = topic.partitions[0].replicas.len() as u16;
            }));
        }
    }
}
