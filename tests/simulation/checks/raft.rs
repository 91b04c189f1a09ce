//! Raft's five properties, checked after every flush against all that any replica has ever done.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use plait::ids::{GroupId, LogIndex, ReplicaId, Term};
use plait::replica::{Body, Envelope};
use plait::storage::{Change, Entry, EntryKind, RecoveredGroup, Span};
use protobuf::Message;
use raft::eraftpb::{ConfChange, ConfChangeType, MessageType};
use rustc_hash::FxHashMap;

use super::retained::is_left_of;
use crate::cluster::replica::{Output, Seen};
use crate::counts::{Count, Counts};
use crate::trace::Named;

#[derive(Default)]
pub struct Raft {
    groups: BTreeMap<GroupId, Group>,
}

struct Group {
    id: GroupId,
    /// Every entry ever written, with the term of the one before it.
    written: FxHashMap<(LogIndex, Term), (Entry, Term)>,
    /// By index, from zero. A group is founded at index one.
    committed: Vec<Committed>,
    reigns: BTreeMap<Term, Reign>,
    replicas: BTreeMap<ReplicaId, Shadow>,
}

struct Committed {
    entry: Entry,
    /// The term of the first replica to apply it.
    by_term: Term,
    digest: Option<u64>,
}

struct Reign {
    leader: ReplicaId,
    /// Others may know of it. Until then, a sole voter may crash and lead the same term again.
    is_public: bool,
}

#[derive(Default)]
struct Shadow {
    /// The term of each entry in its log, from index zero.
    log: Vec<Term>,
    applied: LogIndex,
    leads: Option<Term>,
    /// Its last vote and acknowledgement that have left the node.
    voted: (Term, ReplicaId),
    acknowledged: (Term, LogIndex),
}

impl Raft {
    fn group(&mut self, id: GroupId) -> &mut Group {
        self.groups.entry(id).or_insert_with(|| Group::new(id))
    }

    pub fn committed_through(&self, group: GroupId) -> LogIndex {
        let count = self.groups.get(&group).map_or(2, |it| it.committed.len());
        LogIndex(count as u64 - 1)
    }

    pub fn committed(&self, group: GroupId, index: LogIndex) -> Option<&Entry> {
        let committed = self.groups.get(&group)?.committed.get(index.0 as usize)?;
        Some(&committed.entry)
    }

    /// Whether the group counts this replica, by its committed changes and how it began.
    pub fn is_member(&self, group: GroupId, id: ReplicaId, is_founder: bool) -> bool {
        let entries = self.groups[&group].committed.iter().map(|it| &it.entry);
        let changes = entries.filter(|entry| entry.kind == EntryKind::Membership);
        let mut changes = changes.flat_map(|entry| ConfChange::parse_from_bytes(&entry.payload));
        let last = changes.rfind(|change| change.node_id == id.0);
        last.map_or(is_founder, |it| {
            it.change_type != ConfChangeType::RemoveNode
        })
    }

    /// The replicas that have ever voted or acknowledged an entry.
    pub fn participants(&self, group: GroupId) -> impl Iterator<Item = ReplicaId> {
        let replicas = self.groups[&group].replicas.iter();
        let active = replicas.filter(|(_, it)| it.voted.0.max(it.acknowledged.0) > Term(0));
        active.map(|(&id, _)| id)
    }

    /// A replica is recovered from what was `stored`, or else created.
    pub fn opened(
        &mut self,
        group: GroupId,
        id: ReplicaId,
        stored: Option<&RecoveredGroup>,
        status: &Seen,
        counts: &mut Counts,
    ) {
        let (group, name) = (self.group(group), Named(id));
        let mut shadow = group.replicas.remove(&id).unwrap_or_default();
        group.forget_private_reigns(id, status.term);
        (shadow.leads, shadow.applied) = (None, status.applied);
        shadow.log = group.committed_terms(status.applied);
        let mut vote = ReplicaId::default();
        if let Some(stored) = stored {
            group.append(&mut shadow, &stored.entries);
            vote = stored.hard_state.vote;
            if stored.staged_through.is_some() {
                counts.note(Count::ResumedSnapshots);
            }
        }
        let (term, last) = (status.term, LogIndex(shadow.log.len() as u64 - 1));
        assert!(
            term > shadow.voted.0 || (term, vote) == shadow.voted,
            "durable votes: g{} {name} forgot {:?}",
            group.id,
            shadow.voted
        );
        assert!(
            (term, last) >= shadow.acknowledged,
            "durability: g{} {name} acknowledged {:?}, and has {last} in term {term}",
            group.id,
            shadow.acknowledged
        );
        group.compare_state(id, status);
        group.replicas.insert(id, shadow);
    }

    pub fn flushed(
        &mut self,
        group: GroupId,
        id: ReplicaId,
        outputs: &[Output],
        status: &Seen,
        counts: &mut Counts,
    ) {
        let group = self.group(group);
        let shadow = group.replicas.get_mut(&id).expect("it was opened");
        let mut shadow = std::mem::take(shadow);
        let leads = (status.leader == Some(id)).then_some(status.term);
        let keeps_leading = leads.is_some() && leads == shadow.leads;
        for output in outputs {
            match output {
                Output::Write(write, _) => {
                    for change in &write.changes {
                        group.change(&mut shadow, change, keeps_leading, status, counts);
                    }
                }
                Output::Send(envelope) => group.sent(&mut shadow, envelope, counts),
                Output::Announce(claim) if claim.leads() => group.reigns(id, claim.term, true),
                _ => {}
            }
        }
        if let Some(term) = leads {
            group.reigns(id, term, status.serving);
            if !keeps_leading {
                counts.note(Count::Elections);
                group.check_completeness(id, term, &shadow);
            }
        }
        shadow.leads = leads;
        group.apply(&mut shadow, status.applied, status.term, counts);
        group.compare_state(id, status);
        group.replicas.insert(id, shadow);
    }
}

impl Group {
    fn new(id: GroupId) -> Self {
        let founding = [0, 1].map(|index| Committed {
            entry: Entry {
                index: LogIndex(index),
                term: Term(index),
                kind: EntryKind::Command,
                span: Span::START,
                payload: Default::default(),
            },
            by_term: Term(index),
            digest: None,
        });
        Self {
            id,
            written: FxHashMap::default(),
            committed: founding.into(),
            reigns: BTreeMap::new(),
            replicas: BTreeMap::new(),
        }
    }

    fn committed_terms(&self, through: LogIndex) -> Vec<Term> {
        let Some(committed) = self.committed.get(..=through.0 as usize) else {
            panic!(
                "state-machine safety: g{} never committed {through}",
                self.id
            );
        };
        committed.iter().map(|it| it.entry.term).collect()
    }

    fn forget_private_reigns(&mut self, id: ReplicaId, recovered: Term) {
        self.reigns.retain(|&term, reign| {
            let is_lost = reign.leader == id && !reign.is_public && term > recovered;
            if is_lost {
                self.written.retain(|&(_, of), _| of != term);
            }
            !is_lost
        });
    }

    fn reigns(&mut self, leader: ReplicaId, term: Term, is_public: bool) {
        let reign = self.reigns.entry(term);
        let reign = reign.or_insert(Reign { leader, is_public });
        reign.is_public |= is_public;
        assert_eq!(
            reign.leader, leader,
            "election safety: g{} has two leaders in term {term}",
            self.id
        );
    }

    fn sent(&mut self, shadow: &mut Shadow, envelope: &Envelope, counts: &mut Counts) {
        let Body::Raft(message) = &envelope.body else {
            return;
        };
        let term = Term(message.term);
        let candidate = match message.msg_type {
            MessageType::MsgRequestVote => envelope.from,
            MessageType::MsgRequestVoteResponse if !message.reject => envelope.to,
            MessageType::MsgAppend | MessageType::MsgHeartbeat => {
                self.reigns(envelope.from, term, true);
                // A sole voter asks for no votes, so this is the first word of its own.
                envelope.from
            }
            MessageType::MsgAppendResponse if !message.reject => {
                shadow.acknowledged = shadow.acknowledged.max((term, LogIndex(message.index)));
                return;
            }
            MessageType::MsgTimeoutNow => return counts.note(Count::HandOvers),
            _ => return,
        };
        assert!(
            term > shadow.voted.0 || (term, candidate) == shadow.voted,
            "election safety: g{} {} votes twice in term {term}",
            self.id,
            Named(envelope.from)
        );
        shadow.voted = (term, candidate);
    }

    fn change(
        &mut self,
        shadow: &mut Shadow,
        change: &Change,
        keeps_leading: bool,
        status: &Seen,
        counts: &mut Counts,
    ) {
        let (id, length) = (self.id, shadow.log.len() as u64);
        match change {
            Change::Append(entries) => {
                if entries[0].index.0 < length {
                    assert!(!keeps_leading, "leader append-only: g{id} {}", status.term);
                    counts.note(Count::Truncations);
                }
                self.append(shadow, entries);
            }
            Change::Install { applied, .. } => {
                assert!(!keeps_leading, "leader append-only: g{id} {}", status.term);
                counts.note(Count::Snapshots);
                (shadow.log, shadow.applied) = (self.committed_terms(*applied), *applied);
            }
            Change::Truncate { after } => {
                if after.0 + 1 < length {
                    counts.note(Count::DivergedSnapshots);
                }
                let dropped = shadow.log.iter().zip(&self.committed);
                let mut dropped = dropped.skip(after.0 as usize + 1);
                assert!(
                    dropped.all(|(term, committed)| *term != committed.entry.term),
                    "durability: g{id} drops committed entries after {after}"
                );
            }
            Change::Stage(entries) => {
                counts.note(Count::StagedChunks);
                entries.iter().for_each(|it| self.check_is_committed(it));
            }
            Change::Repair(entry) => {
                counts.note(Count::Repairs);
                let written = self.written.get(&(entry.index, entry.term));
                let is_written = written.is_some_and(|it| is_left_of(entry, &it.0));
                assert!(is_written, "log matching: g{id} {entry:?}");
            }
            Change::Rewrite(rows) => {
                counts.note(Count::Rewrites);
                rows.iter().for_each(|it| self.check_is_committed(it));
            }
            Change::Trim { .. } => counts.note(Count::Trims),
            _ => {}
        }
    }

    /// By induction, logs that share an entry share all before it.
    fn append(&mut self, shadow: &mut Shadow, entries: &[Entry]) {
        for entry in entries {
            let (id, index) = (self.id, entry.index);
            assert!(
                shadow.applied < index && index.0 <= shadow.log.len() as u64,
                "log matching: g{id} writes {index} out of place"
            );
            shadow.log.truncate(index.0 as usize);
            let before = shadow.log[shadow.log.len() - 1];
            shadow.log.push(entry.term);
            match self.written.entry((index, entry.term)) {
                Occupied(first) => {
                    let (first, first_before) = first.get();
                    assert_eq!(
                        (first, *first_before),
                        (entry, before),
                        "log matching: g{id}"
                    );
                }
                Vacant(slot) => drop(slot.insert((entry.clone(), before))),
            }
        }
    }

    fn check_is_committed(&self, entry: &Entry) {
        let committed = self.committed.get(entry.index.0 as usize);
        let is_committed = committed.is_some_and(|it| is_left_of(entry, &it.entry));
        assert!(is_committed, "state-machine safety: g{} {entry:?}", self.id);
    }

    fn check_completeness(&self, leader: ReplicaId, term: Term, shadow: &Shadow) {
        if let Some(latest) = self.committed.iter().rfind(|it| it.by_term < term) {
            let index = latest.entry.index;
            assert!(
                shadow.log.get(index.0 as usize) == Some(&latest.entry.term),
                "leader completeness: g{} {} leads term {term} without entry {index}",
                self.id,
                Named(leader)
            );
        }
    }

    fn apply(
        &mut self,
        shadow: &mut Shadow,
        through: LogIndex,
        by_term: Term,
        counts: &mut Counts,
    ) {
        let id = self.id;
        assert!(
            shadow.applied <= through,
            "state-machine safety: g{id} goes back"
        );
        while shadow.applied < through {
            shadow.applied = shadow.applied.next();
            let (index, term) = (shadow.applied, shadow.log[shadow.applied.0 as usize]);
            if let Some(first) = self.committed.get(index.0 as usize) {
                let first = first.entry.term;
                assert_eq!(first, term, "state-machine safety: g{id} at {index}");
                continue;
            }
            let entry = self.written[&(index, term)].0.clone();
            counts.note(Count::Commits);
            if entry.kind == EntryKind::Membership {
                counts.note(Count::MemberChanges);
            }
            self.committed.push(Committed {
                entry,
                by_term,
                digest: None,
            });
        }
    }

    /// However replicas came by an index, they hold the same state there.
    fn compare_state(&mut self, replica: ReplicaId, status: &Seen) {
        let committed = &mut self.committed[status.applied.0 as usize];
        let (entry, digest) = (
            &committed.entry,
            committed.digest.get_or_insert(status.view),
        );
        assert_eq!(
            (*digest, entry.span, entry.term),
            (status.view, status.span, status.terms.at_index(entry.index)),
            "state-machine safety: g{} {} differs at {}",
            self.id,
            Named(replica),
            status.applied
        );
    }
}
