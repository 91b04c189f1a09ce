//! Replaces a payload that is damaged on disk with a good copy, while the replica goes on voting.

use std::collections::BTreeSet;
use std::time::Duration;

use super::core::{Core, Effect, Purpose};
use super::machine::Machine;
use super::message::Body;
use crate::ids::{LogIndex, Moment, ReplicaId};
use crate::storage::{Change, Entry, Read, Seek};

const RETRY: Duration = Duration::from_secs(1);
/// Damage beyond this many entries waits until a read or the scrub finds it again.
const MOST_WANTED: usize = 4096;
const ASKED_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Repairs {
    wanted: BTreeSet<LogIndex>,
    /// Where the next round of asking begins, so that an entry nobody has blocks no other.
    resume_at: LogIndex,
    pub due_at: Option<Moment>,
}

impl<M: Machine, T> Core<M, T> {
    pub(super) fn damaged(&mut self, index: LogIndex) {
        if let Some(entry) = self.log().unapplied(index).cloned() {
            self.write(vec![Change::Repair(entry)], None);
        } else if index <= self.log().applied
            && self.repairs.wanted.len() < MOST_WANTED
            && self.repairs.wanted.insert(index)
        {
            self.repairs.due_at = Some(self.now + RETRY);
            self.ask_for(index);
        }
    }

    fn ask_for(&mut self, index: LogIndex) {
        for fellow in self.trusted_fellows() {
            self.send(fellow, Body::Want(index));
        }
    }

    pub(super) fn ask_for_repairs(&mut self) {
        if self.repairs.due_at.is_none_or(|at| self.now < at) {
            return;
        }
        if !M::HOLDS_RECORDS {
            let floor = self.log().floor;
            self.repairs.wanted.retain(|&index| index > floor);
        }
        let (wanted, resume_at) = (&self.repairs.wanted, self.repairs.resume_at);
        let round = wanted.range(resume_at..).chain(wanted.range(..resume_at));
        let round: Vec<_> = round.take(ASKED_AT_ONCE).copied().collect();
        self.repairs.due_at = round.last().map(|_| self.now + RETRY);
        for index in round {
            self.repairs.resume_at = index.next();
            self.ask_for(index);
        }
    }

    pub(super) fn receive_want(&mut self, from: ReplicaId, index: LogIndex) {
        if let Some(entry) = self.log().unapplied(index).cloned() {
            // The asker checks the term, which tells whether this is the committed entry.
            self.send(from, Body::Mend(entry));
        } else if index <= self.log().applied && !self.repairs.wanted.contains(&index) {
            let read = Read {
                group: self.group(),
                within: index..=index,
                seek: Seek::First,
                max_bytes: 0,
            };
            self.effects.push(Effect::Read(read, Purpose::Mend(from)));
        }
    }

    pub(super) fn send_mend(&mut self, to: ReplicaId, entries: Option<Vec<Entry>>) {
        for entry in entries.into_iter().flatten() {
            self.send(to, Body::Mend(entry));
        }
    }

    pub(super) fn receive_mend(&mut self, entry: Entry) {
        let is_ours = self.log().terms.at_index(entry.index) == entry.term;
        if is_ours && self.repairs.wanted.remove(&entry.index) {
            self.write(vec![Change::Repair(entry)], None);
        }
    }
}
