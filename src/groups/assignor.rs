//! The two ways that a coordinator shares partitions out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use minicbor::{Decode, Encode};

use super::subscription::Subscriptions;
use super::{Denial, Slot};
use crate::ids::{PartitionIndex, TopicId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Assignor {
    /// As even as the subscriptions allow, and moving as few partitions as that takes.
    #[n(0)]
    Uniform,
    /// Each topic in consecutive runs, so that like topics' partitions go to the same members.
    #[n(1)]
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub(super) fn named(name: &str) -> Result<Self, Denial> {
        let mut all = [Self::Uniform, Self::Range].into_iter();
        all.find(|known| known.name() == name)
            .ok_or(Denial::UnknownAssignor)
    }

    pub(super) fn elect(votes: impl Iterator<Item = Self>) -> Self {
        let lead: i32 = votes
            .map(|vote| if vote == Self::Range { 1 } else { -1 })
            .sum();
        if lead > 0 { Self::Range } else { Self::Uniform }
    }

    /// Each member's partitions, given those that it had.
    pub(super) fn assign(
        self,
        wanted: &Subscriptions,
        previous: &[&BTreeSet<Slot>],
    ) -> Vec<BTreeSet<Slot>> {
        match self {
            Self::Uniform => uniform(wanted, previous),
            Self::Range => range(wanted),
        }
    }
}

fn slots(topic: TopicId, count: i32) -> impl Iterator<Item = Slot> {
    (0..count)
        .map(PartitionIndex)
        .map(move |partition| Slot { topic, partition })
}

fn range(wanted: &Subscriptions) -> Vec<BTreeSet<Slot>> {
    let mut targets = vec![BTreeSet::new(); wanted.members.len()];
    for (&topic, &count) in &wanted.partitions {
        let wants = Vec::from_iter(wanted.kinds.iter().map(|kind| kind.contains(&topic)));
        let readers =
            Vec::from_iter((0..targets.len()).filter(|&member| wants[wanted.members[member]]));
        let (each, extra) = (
            count as usize / readers.len(),
            count as usize % readers.len(),
        );
        let mut left = slots(topic, count);
        for (place, member) in readers.into_iter().enumerate() {
            targets[member].extend(left.by_ref().take(each + usize::from(place < extra)));
        }
    }
    targets
}

fn uniform(wanted: &Subscriptions, previous: &[&BTreeSet<Slot>]) -> Vec<BTreeSet<Slot>> {
    let mut shares = Shares {
        wanted,
        held: vec![BTreeSet::new(); previous.len()],
        loads: vec![BTreeSet::new(); wanted.kinds.len()],
    };
    let mut kept = BTreeSet::new();
    for (member, &kind) in wanted.members.iter().enumerate() {
        shares.loads[kind].insert((0, member));
        for &slot in previous[member] {
            let stands = wanted.kinds[kind].contains(&slot.topic)
                && slot.partition.0 < wanted.partitions[&slot.topic];
            if stands && kept.insert(slot) {
                shares.set(member, slot, true);
            }
        }
    }

    let mut readers = BTreeMap::<TopicId, Vec<usize>>::new();
    for (kind, topics) in wanted.kinds.iter().enumerate() {
        topics
            .iter()
            .for_each(|&topic| readers.entry(topic).or_default().push(kind));
    }
    // Topics that few want go first, while those few still have room.
    let mut readers = Vec::from_iter(readers);
    readers.sort_by_key(|(_, kinds)| kinds.len());
    for (topic, kinds) in readers {
        for slot in slots(topic, wanted.partitions[&topic]).filter(|slot| !kept.contains(slot)) {
            if let Some(&(_, member)) = kinds
                .iter()
                .filter_map(|&kind| shares.loads[kind].first())
                .min()
            {
                shares.set(member, slot, true);
            }
        }
    }

    while shares.level() {}
    let slot = |(partition, topic)| Slot { topic, partition };
    shares
        .held
        .into_iter()
        .map(|held| held.into_iter().map(slot).collect())
        .collect()
}

struct Shares<'a> {
    wanted: &'a Subscriptions,
    /// By partition first, so that a member gives up some of each topic and not all of one.
    held: Vec<BTreeSet<(PartitionIndex, TopicId)>>,
    /// For each kind of subscription, its members by how much they hold.
    loads: Vec<BTreeSet<(usize, usize)>>,
}

impl Shares<'_> {
    fn set(&mut self, member: usize, slot: Slot, holds: bool) {
        let (held, loads) = (
            &mut self.held[member],
            &mut self.loads[self.wanted.members[member]],
        );
        loads.remove(&(held.len(), member));
        match holds {
            true => held.insert((slot.partition, slot.topic)),
            false => held.remove(&(slot.partition, slot.topic)),
        };
        loads.insert((held.len(), member));
    }

    /// Has the fullest members give, one partition at a time. Says whether any did.
    fn level(&mut self) -> bool {
        let loads = self.held.iter().map(BTreeSet::len);
        let mut givers = BinaryHeap::from_iter(loads.zip((0..).map(Reverse)));
        let mut moved = false;
        while let Some((_, Reverse(giver))) = givers.pop() {
            if let Some((_, taker, slot)) = self.best_move(giver) {
                self.set(giver, slot, false);
                self.set(taker, slot, true);
                givers.push((self.held[giver].len(), Reverse(giver)));
                moved = true;
            }
        }
        moved
    }

    /// The emptiest member that holds at least two fewer and can take one: its load, it, and what.
    fn best_move(&self, giver: usize) -> Option<(usize, usize, Slot)> {
        let held = &self.held[giver];
        let moves = self
            .loads
            .iter()
            .zip(&self.wanted.kinds)
            .filter_map(|(loads, topics)| {
                let &(load, taker) = loads.first().filter(|(load, _)| load + 2 <= held.len())?;
                let &(partition, topic) = held
                    .iter()
                    .rev()
                    .find(|(_, topic)| topics.contains(topic))?;
                Some((load, taker, Slot { topic, partition }))
            });
        moves.min()
    }
}
