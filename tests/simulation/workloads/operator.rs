//! Moves replicas, changes their number, and drains and removes nodes, without waiting for one
//! change to end before the next.

use plait::cluster::{Change, Controller, Request, Role};
use rand::Rng;
use rand::seq::{IteratorRandom, index};

use super::{Me, Workload, reply_of};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome, node_id};
use crate::counts::Count;
use crate::plan::pick;

const OTHER: u64 = 0;
const MOVE: u64 = 1;
const DRAIN: u64 = 2;
/// Decided after all that was asked before it, so what that did is known once it is answered.
const LAST: u64 = 3;

pub struct Operator {
    pause: Time,
    is_impatient: bool,
    unanswered: usize,
    has_asked_last: bool,
}

impl Operator {
    pub fn draw(cluster: &mut Cluster) -> Self {
        Self {
            pause: pick(&mut cluster.rng, &[60, 400, 1500]) * MS,
            is_impatient: cluster.rng.random_ratio(1, 3),
            unanswered: 0,
            has_asked_last: false,
        }
    }

    fn ask(&mut self, cluster: &mut Cluster, me: Me, tag: u64, request: Request) {
        trace!(cluster, "the operator asks for {request:?}");
        self.unanswered += 1;
        cluster.ask_controller(request, me.ticket(tag));
    }
}

fn any_change(cluster: &mut Cluster) -> Option<(u64, Change)> {
    let (state, node) = (cluster.state.clone(), node_id(cluster.any_node()));
    let (fewest, size) = (cluster.plan.fewest_replicas, cluster.plan.nodes);
    let rng = &mut cluster.rng;
    let copies = rng
        .random_range(fewest..=size)
        .min(rng.random_range(fewest.max(3)..=5));
    let partitions = state.slots().filter(|(slot, _)| slot.topic.is_some());
    let (slot, placement) = partitions.choose(rng)?;
    // The coordinators shrink with the cluster, and need three nodes if one may lose its data.
    let can_shrink = fewest == 1 || size > 3 && state.staying().count() == size;
    Some(match (rng.random_range(0..10), &placement.movement) {
        (0, Some(movement)) => (MOVE, Change::Move(vec![(slot, movement.before.clone())])),
        (0..=3, _) => {
            let nodes = index::sample(rng, size, copies).into_iter().map(node_id);
            (MOVE, Change::Move(vec![(slot, nodes.collect())]))
        }
        (4, _) => (OTHER, Change::Resize(slot.topic?, copies as i32)),
        (5, _) => (DRAIN, Change::Role(node, Some(Role::Drained))),
        (6..=8, _) if can_shrink && state.resting().next().is_none() => {
            // Only one node ever leaves, so that requests which cross do not take out two.
            (OTHER, Change::Role(node_id(0), Some(Role::Leaving)))
        }
        _ => (OTHER, Change::Role(state.resting().choose(rng)?, None)),
    })
}

impl Workload for Operator {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        let is_formed = cluster
            .nodes
            .iter()
            .all(|node| node.directory.serial.is_some());
        cluster.is_impatient =
            !winding_down && self.is_impatient && (is_formed || cluster.is_impatient);
        if !winding_down {
            if let Some((tag, change)) = any_change(cluster).filter(|_| is_formed) {
                self.ask(cluster, me, tag, Request::Membership(change));
            }
            return Some(cluster.up_to(self.pause));
        }
        if self.unanswered == 0 && !self.has_asked_last {
            self.ask(cluster, me, LAST, Request::ReserveProducerIds(1));
        } else if self.unanswered == 0 {
            // A removal is left to finish, unless a topic has since been given every node.
            let state = cluster.state.clone();
            let is_crowded =
                (state.placements()).any(|it| it.wanted_copies() > state.staying().count());
            let stuck = |id: &_| is_crowded || !state.nodes[id].is_leaving();
            match state.resting().find(stuck) {
                Some(node) => self.ask(
                    cluster,
                    me,
                    OTHER,
                    Request::Membership(Change::Role(node, None)),
                ),
                None => state.resting().next().map(drop)?,
            }
        }
        Some(50 * MS)
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        self.unanswered -= 1;
        match (tag, reply_of::<Controller>(outcome)) {
            (MOVE, Ok(Ok(_))) => cluster.counts.note(Count::MovesAskedFor),
            (DRAIN, Ok(Ok(_))) => cluster.counts.note(Count::Drains),
            (LAST, Ok(_)) => self.has_asked_last = true,
            _ => {}
        }
    }
}
