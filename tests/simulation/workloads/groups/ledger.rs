//! The group as its committed entries make it, and the promises that are checked against that.

use std::collections::{BTreeMap, BTreeSet};

use plait::groups::{Coordinator, Group, Phase, Slot};
use plait::ids::{Offset, Term};
use plait::replica::Machine;
use plait::storage::{Entry, EntryKind};

use super::GROUP;
use super::member::Member;
use crate::cluster::Cluster;
use crate::counts::Count;

#[derive(Default)]
pub struct Ledger {
    machine: Coordinator,
    pub group: Group,
    pub acknowledged: BTreeMap<Slot, Offset>,
    /// The generation, from when every member has reached it until one chooses to come or go.
    pub settled_in: Option<i32>,
    /// Who was given each partition in each classic generation.
    given: BTreeMap<(i32, Slot), String>,
    term: Term,
    has_failed_over: bool,
}

impl Ledger {
    pub fn committed(&mut self, entry: &Entry) {
        let is_new_term = std::mem::replace(&mut self.term, entry.term) != entry.term;
        self.has_failed_over |= is_new_term && self.settled_in.is_some();
        if entry.kind != EntryKind::Command {
            return;
        }
        self.machine.apply(entry);
        let group = self.machine.view().read().group(GROUP).clone();
        for &slot in self.group.offsets.keys() {
            let (before, after) = (self.group.offset(slot), group.offset(slot));
            assert!(
                after >= before,
                "group offsets: {before:?} went back to {after:?}"
            );
        }
        if let Some(settled_in) = self.settled_in {
            let now = (group.phase(), group.head.epoch);
            assert_eq!(
                now,
                (Phase::Stable, settled_in),
                "group stability: a rebalance without a cause"
            );
        }
        self.group = group;
    }

    pub fn acknowledge(&mut self, slot: Slot, offset: Offset) {
        let stored = self.group.offset(slot);
        assert!(
            stored >= Some(offset),
            "group offsets: {offset} was acknowledged, and the log has {stored:?}"
        );
        let highest = self.acknowledged.entry(slot).or_default();
        *highest = offset.max(*highest);
    }

    pub fn give(&mut self, generation: i32, slot: Slot, member: &str) {
        let owner = self
            .given
            .entry((generation, slot))
            .or_insert_with(|| member.into());
        assert_eq!(
            owner, member,
            "group ownership: generation {generation} gave {slot:?} twice"
        );
    }

    pub fn check(&mut self, cluster: &mut Cluster, members: &[Member]) {
        let mut owned = BTreeSet::new();
        for slot in members.iter().flat_map(|member| member.owned.keys()) {
            assert!(
                owned.insert(slot),
                "group ownership: two members consume {slot:?}"
            );
        }
        let epoch = self.group.head.epoch;
        if self.group.phase() == Phase::Stable
            && members.iter().all(|member| member.rests_in(epoch))
        {
            self.settled_in = Some(epoch);
        }
        if std::mem::take(&mut self.has_failed_over) {
            cluster.counts.note(Count::QuietFailovers);
        }
    }
}
