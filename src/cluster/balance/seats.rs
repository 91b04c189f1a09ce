//! What each node holds while a plan is made, and so where one replica is best put.

use std::collections::BTreeMap;

use super::Survey;
use crate::cluster::{ClusterState, DEFAULT_REPLICAS, Placement, Role};
use crate::ids::NodeId;

/// Replicas that may be filling on one node at once.
pub(super) const MOST_ARRIVALS: usize = 32;

#[derive(Default)]
struct Seat<'a> {
    rack: Option<&'a str>,
    is_live: bool,
    is_leaving: bool,
    /// It may be given replicas.
    is_open: bool,
    must_empty: bool,
    replicas: i64,
    leaders: i64,
    /// The replicas, or the leaders, of the family in hand.
    own: i64,
    arrivals: usize,
}

pub(super) struct Seats<'a> {
    seats: BTreeMap<NodeId, Seat<'a>>,
    max_replicas: i64,
    counts_leaders: bool,
}

impl<'a> Seats<'a> {
    pub fn new<'p>(
        state: &'a ClusterState,
        survey: &Survey,
        placements: impl IntoIterator<Item = &'p Placement>,
    ) -> Self {
        let seats = state.nodes.iter().map(|(id, node)| {
            let is_live = survey.live.contains(id);
            let is_dead = survey.dead.contains(id) && node.role != Some(Role::Drained);
            let seat = Seat {
                rack: node.member.rack.as_deref(),
                is_live,
                is_leaving: node.is_leaving(),
                is_open: is_live && node.role.is_none() && !survey.full.contains(id),
                must_empty: is_dead || node.is_leaving(),
                ..Seat::default()
            };
            (*id, seat)
        });
        let mut seats = Self {
            seats: seats.collect(),
            max_replicas: survey.max_replicas.try_into().unwrap_or(i64::MAX),
            counts_leaders: false,
        };
        for placement in placements {
            for (place, replica) in placement.replicas.iter().enumerate() {
                let seat = seats.seat(replica.node());
                seat.replicas += 1;
                seat.leaders += i64::from(place == 0);
            }
        }
        seats
    }

    fn seat(&mut self, node: NodeId) -> &mut Seat<'a> {
        self.seats.entry(node).or_default()
    }

    pub fn must_empty(&self, node: NodeId) -> bool {
        self.seats[&node].must_empty
    }

    pub fn note_arrival(&mut self, node: NodeId) {
        self.seat(node).arrivals += 1;
    }

    /// Takes a family in hand.
    pub fn turn_to<'p>(&mut self, family: impl Iterator<Item = &'p Placement>, leaders: bool) {
        self.counts_leaders = leaders;
        self.seats.values_mut().for_each(|seat| seat.own = 0);
        let counted = if leaders { 1 } else { usize::MAX };
        for replica in family.flat_map(|it| it.replicas.iter().take(counted)) {
            self.seat(replica.node()).own += 1;
        }
    }

    /// Counts a move, unless one of its new nodes is taking as many as it should.
    pub fn take(&mut self, from: &[NodeId], to: &[NodeId]) -> bool {
        let new = to.iter().filter(|node| !from.contains(node));
        if (new.clone()).any(|node| self.seats[node].arrivals >= MOST_ARRIVALS) {
            return false;
        }
        new.for_each(|&node| self.note_arrival(node));
        for (nodes, change) in [(from, -1), (to, 1)] {
            for (place, &node) in nodes.iter().enumerate() {
                let is_counted = place == 0 || !self.counts_leaders;
                let seat = self.seat(node);
                seat.replicas += change;
                seat.leaders += change * i64::from(place == 0);
                seat.own += change * i64::from(is_counted);
            }
        }
        true
    }

    /// How many of `nodes`, but for `without`, are in this node's rack.
    fn crowd(&self, node: NodeId, nodes: &[NodeId], without: NodeId) -> i64 {
        let rack = self.seats[&node].rack;
        let others = nodes.iter().filter(|&&other| other != without);
        others
            .filter(|other| rack.is_some() && self.seats[other].rack == rack)
            .count() as i64
    }

    fn outsiders(&self, nodes: &[NodeId]) -> impl Iterator<Item = (NodeId, &Seat<'a>)> {
        let seats = self.seats.iter().map(|(&id, seat)| (id, seat));
        seats.filter(move |(id, seat)| {
            seat.is_open && seat.replicas < self.max_replicas && !nodes.contains(id)
        })
    }

    /// The best node to join `nodes`, in the place of `instead_of` if there is one.
    fn newcomer(
        &self,
        nodes: &[NodeId],
        instead_of: Option<NodeId>,
        holders: &[NodeId],
    ) -> Option<NodeId> {
        let best = self.outsiders(nodes).min_by_key(|&(id, seat)| {
            let crowd = self.crowd(id, nodes, instead_of.unwrap_or(id));
            (crowd, !holders.contains(&id), seat.own, seat.replicas)
        });
        best.map(|(id, _)| id)
    }

    /// `nodes` with as many as are `wanted`, and none that must be emptied, as far as that can be.
    /// `holders` have a copy already. A group that `shrinks` does so with the cluster.
    pub fn repaired(
        &self,
        nodes: &[NodeId],
        wanted: usize,
        shrinks: bool,
        holders: &[NodeId],
    ) -> Option<Vec<NodeId>> {
        let staying = self.seats.values().filter(|it| !it.is_leaving).count();
        let most = if shrinks { wanted.min(staying) } else { wanted };
        let mut next = nodes.to_vec();
        while next.len() > most.max(1) {
            let worst = next.iter().enumerate().max_by_key(|&(place, &id)| {
                let (seat, crowd) = (&self.seats[&id], self.crowd(id, &next, id));
                let is_going = (seat.is_leaving, seat.must_empty, !seat.is_live);
                (is_going, crowd, place > 0, seat.own, seat.replicas)
            });
            next.remove(worst?.0);
        }
        for place in 0..next.len() {
            if self.must_empty(next[place])
                && let Some(heir) = self.newcomer(&next, Some(next[place]), holders)
            {
                next[place] = heir;
            }
        }
        let kept = next.len();
        while next.len() < wanted
            && let Some(more) = self.newcomer(&next, None, holders)
        {
            next.push(more);
        }
        // Two survive no more failures than one, so what is to have three waits until it can.
        if next.len() < wanted.min(DEFAULT_REPLICAS) {
            next.truncate(kept);
        }
        (next != nodes).then_some(next)
    }

    /// `nodes` with one replaced, if that spreads them over more racks, or over as many and evens
    /// out the nodes.
    pub fn evened(&self, nodes: &[NodeId], topic_gain: i64) -> Option<Vec<NodeId>> {
        let swaps = nodes.iter().enumerate().flat_map(|(place, &old)| {
            let (from, crowd) = (&self.seats[&old], self.crowd(old, nodes, old));
            self.outsiders(nodes).map(move |(new, to)| {
                let racks = crowd - self.crowd(new, nodes, old);
                let gains = (racks, from.replicas - to.replicas, from.own - to.own);
                (gains, place, new)
            })
        });
        let helps = |&((racks, replicas, own), ..): &((i64, i64, i64), usize, NodeId)| {
            racks > 0 || (racks == 0 && replicas >= 2 && own >= topic_gain)
        };
        let (_, place, new) = swaps.filter(helps).max()?;
        let mut next = nodes.to_vec();
        next[place] = new;
        Some(next)
    }

    /// `nodes` with another first, if that evens out the leaders.
    pub fn better_led(&self, nodes: &[NodeId], topic_gain: i64) -> Option<Vec<NodeId>> {
        let first = &self.seats[nodes.first()?];
        let gains = nodes.iter().enumerate().map(|(place, node)| {
            let seat = &self.seats[node];
            (first.leaders - seat.leaders, first.own - seat.own, place)
        });
        let helps = |&(leaders, own, _): &(i64, i64, usize)| leaders >= 2 && own >= topic_gain;
        let (.., place) = gains.filter(helps).max()?;
        let mut next = nodes.to_vec();
        next[..=place].rotate_right(1);
        Some(next)
    }
}
