//! Plans the next moves, from the controller's state and what its leader's node can see.
//!
//! In order: moves that are done are finished; groups leave nodes that are leaving or dead, and
//! grow or shrink to the copies that they are to have; and, while all nodes are in service,
//! replicas and then leaders are evened out. A plan takes a few passes over the placements, off the
//! controller's arbiter, and holds only as many moves as the nodes should take at once.

mod seats;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use self::seats::Seats;
use super::moves::Slot;
use super::placement::DEFAULT_REPLICAS;
use super::state::ClusterState;
use super::topic::Placement;
use crate::ids::{GroupId, NodeId, Serial, Service};
use crate::replica::Claim;

/// Bounds a plan's entry, and the elections that it causes at once.
const MOST_PLACED: usize = 256;
/// A step is first sought that evens out its topic too, then one that leaves it as even, then any.
const TOPIC_GAINS: [i64; 3] = [2, 1, i64::MIN];

/// What the controller's leader knows of the nodes, and the state does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub live: Vec<NodeId>,
    /// Down for so long that their replicas are to be rebuilt elsewhere.
    pub dead: Vec<NodeId>,
    /// Their disks have no room.
    pub full: Vec<NodeId>,
    pub max_replicas: usize,
    /// Whether to even out at all.
    pub evens_out: bool,
    /// Nothing has happened for a while, so it may do that without a change of membership.
    pub is_calm: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Plan {
    /// The serial of the state that it was made from.
    #[n(0)]
    pub seen: Serial,
    #[n(1)]
    pub finished: Vec<Slot>,
    #[n(2)]
    pub placed: Vec<(Slot, Vec<NodeId>)>,
    /// The controller's, if they are to change.
    #[n(3)]
    pub voters: Option<Vec<NodeId>>,
    #[n(4)]
    pub removed: Vec<NodeId>,
    #[n(5)]
    pub is_rebalancing: bool,
}

/// Placements that are evened out among themselves: a topic's, or a service's.
type Family<'a> = Vec<(Slot, &'a Placement)>;

struct Planner<'a> {
    state: &'a ClusterState,
    survey: &'a Survey,
    claim: &'a dyn Fn(GroupId) -> Option<Claim>,
    plan: Plan,
    /// Those in `plan.placed`.
    touched: BTreeSet<Slot>,
    /// Something is left for a later plan.
    has_more: bool,
}

impl Plan {
    /// `claim` gives the word of a group's leader, if that is alive. `None` is nothing to do.
    pub fn make(
        state: &ClusterState,
        survey: &Survey,
        claim: &dyn Fn(GroupId) -> Option<Claim>,
    ) -> Option<Self> {
        let idle = Self {
            seen: state.counters.serial,
            is_rebalancing: state.roster.is_rebalancing,
            ..Self::default()
        };
        let mut planner = Planner {
            state,
            survey,
            claim,
            plan: idle.clone(),
            touched: BTreeSet::new(),
            has_more: false,
        };
        let slots = Vec::from_iter(state.slots());
        let (shards, partitions) = slots.split_at(state.shards.len());
        planner.arrange_controller();
        planner.arrange(shards.chunks(Service::SHARDS).map(Vec::from).collect());
        let topics = partitions.chunk_by(|(one, _), (other, _)| one.topic == other.topic);
        planner.arrange(topics.map(Vec::from).collect());

        let is_awaited = |id: &NodeId| !survey.live.contains(id) && !survey.dead.contains(id);
        let mut nodes = state.nodes.iter();
        let waits = nodes.any(|(id, it)| it.is_leaving() || (it.role.is_none() && is_awaited(id)));
        let mut plan = planner.plan;
        plan.is_rebalancing &= planner.has_more || waits;
        plan.is_rebalancing |= !plan.placed.is_empty() || plan.voters.is_some();
        (plan != idle).then_some(plan)
    }
}

impl Planner<'_> {
    /// Whether the nodes are all as they are going to be.
    fn may_even_out(&self) -> bool {
        let Survey { live, dead, .. } = self.survey;
        let mut nodes = self.state.nodes.iter();
        self.survey.evens_out
            && (self.state.roster.is_rebalancing || self.survey.is_calm)
            && nodes.all(|(id, it)| it.role.is_none() && (live.contains(id) || dead.contains(id)))
    }

    fn arrange_controller(&mut self) {
        let (state, voters) = (self.state, self.state.voters());
        let seats = Seats::new(state, self.survey, []);
        let wanted = voters.len().max(DEFAULT_REPLICAS);
        let mut next = seats.repaired(&voters, wanted, true, &[]);
        if next.is_none() && self.may_even_out() {
            next = seats.evened(&voters, i64::MAX);
        }
        let claim = (self.claim)(GroupId::CONTROLLER);
        let is_sealed = claim.is_some_and(|claim| claim.sealed >= state.roster.epoch);
        self.has_more |= !is_sealed;
        if next.is_none() && is_sealed {
            let leaving = state.nodes.iter();
            let leaving = leaving.filter(|(_, node)| node.is_leaving() && !node.votes);
            let is_empty = |&id: &NodeId| state.all_placements().all(|it| it.on(id).is_none());
            self.plan.removed = leaving.map(|(&id, _)| id).filter(is_empty).collect();
        }
        self.plan.voters = next;
    }

    fn arrange(&mut self, families: Vec<Family>) {
        let all = || families.iter().flatten();
        let mut seats = Seats::new(self.state, self.survey, all().map(|(_, it)| *it));
        let had_more = std::mem::take(&mut self.has_more);
        for &(slot, placement) in all() {
            self.finish(slot, placement, &mut seats);
        }
        let is_moving = self.has_more;
        self.has_more |= had_more;
        let mut is_busy = self.repair(&families, &mut seats);
        if self.may_even_out() {
            let mut gains = TOPIC_GAINS.into_iter();
            is_busy = is_busy || gains.any(|gain| self.even_replicas(&families, &mut seats, gain));
            if !is_busy && !is_moving {
                let mut gains = TOPIC_GAINS.into_iter();
                is_busy = gains.any(|gain| self.even_leaders(&families, &mut seats, gain));
            }
        }
        self.has_more |= is_busy;
    }

    fn finish(&mut self, slot: Slot, placement: &Placement, seats: &mut Seats) {
        let Some(movement) = &placement.movement else {
            return;
        };
        self.has_more = true;
        match (self.claim)(placement.group) {
            Some(claim) if claim.sealed == placement.epoch() => self.plan.finished.push(slot),
            Some(claim) => {
                let filling = placement.replicas.iter().filter(|id| {
                    !claim.in_sync.contains(id) && !movement.before.contains(&id.node())
                });
                filling.for_each(|id| seats.note_arrival(id.node()));
            }
            None => {}
        }
    }

    /// Each of these three says whether it found anything to do, now or later.
    fn repair(&mut self, families: &[Family], seats: &mut Seats) -> bool {
        let mut found = false;
        for family in families {
            seats.turn_to(family.iter().map(|(_, it)| *it), false);
            for &(slot, placement) in family {
                let wanted = placement.wanted_copies();
                let mut nodes = placement.replicas.iter().map(|id| id.node());
                if wanted == nodes.len() && !nodes.any(|node| seats.must_empty(node)) {
                    continue;
                }
                let holders = Vec::from_iter(placement.all().map(|id| id.node()));
                let is_shard = slot.topic.is_none();
                if let Some(nodes) = seats.repaired(&placement.nodes(), wanted, is_shard, &holders)
                    && (self.claim)(placement.group).is_some()
                {
                    found = true;
                    self.place(slot, placement, nodes, seats);
                }
            }
        }
        found
    }

    fn even_replicas(&mut self, families: &[Family], seats: &mut Seats, topic_gain: i64) -> bool {
        let mut found = false;
        for family in families {
            seats.turn_to(family.iter().map(|(_, it)| *it), false);
            for &(slot, placement) in family {
                // One that waits to grow would only be copied twice.
                if placement.wanted_copies() == placement.replicas.len()
                    && self.is_free(slot, placement)
                    && let Some(nodes) = seats.evened(&placement.nodes(), topic_gain)
                    && self.is_whole(placement)
                {
                    found = true;
                    self.place(slot, placement, nodes, seats);
                }
            }
        }
        found
    }

    fn even_leaders(&mut self, families: &[Family], seats: &mut Seats, topic_gain: i64) -> bool {
        let mut found = false;
        for family in families {
            seats.turn_to(family.iter().map(|(_, it)| *it), true);
            for &(slot, placement) in family {
                if self.is_free(slot, placement)
                    && let Some(nodes) = seats.better_led(&placement.nodes(), topic_gain)
                    && self.is_whole(placement)
                {
                    found = true;
                    self.place(slot, placement, nodes, seats);
                }
            }
        }
        found
    }

    fn is_free(&self, slot: Slot, placement: &Placement) -> bool {
        let is_pinned = placement.pinned_at > Some(self.state.roster.grown_at);
        !is_pinned && placement.movement.is_none() && !self.touched.contains(&slot)
    }

    /// One whose nodes are all up will soon be, and is waited for.
    fn is_whole(&mut self, placement: &Placement) -> bool {
        let replicas = &placement.replicas;
        if !(replicas.iter()).all(|id| self.survey.live.contains(&id.node())) {
            return false;
        }
        let claim = (self.claim)(placement.group);
        let is_whole = claim.is_some_and(|it| replicas.iter().all(|id| it.in_sync.contains(id)));
        self.has_more |= !is_whole;
        is_whole
    }

    fn place(&mut self, slot: Slot, placement: &Placement, nodes: Vec<NodeId>, seats: &mut Seats) {
        if self.plan.placed.len() < MOST_PLACED && seats.take(&placement.nodes(), &nodes) {
            self.touched.insert(slot);
            self.plan.placed.push((slot, nodes));
        }
    }
}
