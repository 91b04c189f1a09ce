//! What a replica holds, and how an operator revives a group whose majority is lost for good.
//!
//! The chosen survivor takes one entry as if from a leader of a fresh term. That entry commits all
//! before it, and makes the survivor the only member. The rest is ordinary Raft: it elects itself,
//! and the others join as learners. Whatever only the lost replicas held is gone.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use protobuf::Message;
use raft::eraftpb::{self, ConfChange, ConfChangeType, ConfState, EntryType, MessageType};

use super::core::Core;
use super::machine::Machine;
use crate::ids::{GroupId, LogIndex, Offset, ReplicaId, Serial, Term, Timestamp};
use crate::storage::EntryKind;

/// Marks the change of members that leaves only the replica that it names.
pub(super) const ALONE: &[u8] = b"alone";

/// How far one replica's log reaches, committed or not.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Extent {
    #[n(0)]
    pub group: GroupId,
    #[n(1)]
    pub replica: ReplicaId,
    #[n(2)]
    pub term: Term,
    /// Of its last entry. The greater of two holds all that either knows to be committed.
    #[n(3)]
    pub last: (Term, LogIndex),
    #[n(4)]
    pub end_offset: Offset,
    /// With the part of a snapshot that it has pulled.
    #[n(5)]
    pub end_bytes: u64,
    #[n(6)]
    pub written_at: Timestamp,
    /// Empty in a replica that has yet to be filled.
    #[n(7)]
    pub voters: Vec<ReplicaId>,
    #[cbor(n(8), default)]
    pub learners: Vec<ReplicaId>,
    /// The last epoch whose members the group has reached.
    #[n(9)]
    pub sealed: Option<Serial>,
}

impl Extent {
    /// Whether a replica that the controller places, as of `epoch`, has left in a move whose end
    /// the controller may have forgotten. Nothing has waited for it since that end, so it may hold
    /// values whose tombstones are gone, and must not return with its rows.
    pub fn has_cast_out(&self, replica: ReplicaId, epoch: Serial) -> bool {
        let mut kept = [&self.replica]
            .into_iter()
            .chain(&self.voters)
            .chain(&self.learners);
        self.sealed >= Some(epoch) && !kept.any(|&id| id == replica)
    }
}

impl<M: Machine, T> Core<M, T> {
    pub fn extent(&self) -> Extent {
        let (log, span) = (self.log(), self.log().last_span());
        Extent {
            group: log.group,
            replica: self.id,
            term: self.term(),
            last: (log.terms.at_index(log.last()), log.last()),
            end_offset: span.end_offset,
            end_bytes: span.end_bytes.max(self.staged_bytes),
            written_at: span.written_at,
            voters: log.members.voters.clone(),
            learners: log.members.learners.clone(),
            sealed: log.members.sealed,
        }
    }

    /// The machine's keys as they would be once revived here, with the whole log applied.
    pub(super) fn foresee(&self) -> Result<Vec<(Bytes, Bytes)>, String> {
        let mut machine = M::restore(&self.machine.dump())?;
        let entries = self.log().all_unapplied();
        let commands = entries.filter(|it| it.kind != EntryKind::Membership);
        for entry in commands.filter(|it| !it.payload.is_empty()) {
            machine.apply(entry);
        }
        Ok(machine.dump())
    }

    pub(super) fn revive(&mut self, term: Term) {
        self.drain_readies();
        if term <= self.term() || self.log().members.voters.is_empty() {
            return;
        }
        let last = self.log().last();
        if self.staged_through.is_some()
            && let Some(change) = self.rewrite_unapplied()
        {
            self.write(vec![change], None);
        }
        let change = ConfChange {
            change_type: ConfChangeType::AddNode,
            node_id: self.id.0,
            context: ALONE.into(),
            ..Default::default()
        };
        let entry = eraftpb::Entry {
            entry_type: EntryType::EntryConfChange,
            term: term.0,
            index: last.next().0,
            data: change.write_to_bytes().expect("it is whole").into(),
            ..Default::default()
        };
        let append = eraftpb::Message {
            index: last.0,
            log_term: self.log().terms.at_index(last).0,
            commit: entry.index,
            entries: vec![entry].into(),
            ..self.word_from(self.id, term, MessageType::MsgAppend)
        };
        self.step_raft(append);
        self.raw.raft.leader_id = raft::INVALID_ID;
        self.note_role();
        self.give_up_on_writes();
        self.election.start_over();
    }

    pub(super) fn dismiss_all_but(&mut self, survivor: u64, mut state: ConfState) -> ConfState {
        let members = [&state.voters[..], &state.learners].concat();
        for node_id in members.into_iter().filter(|&id| id != survivor) {
            let removal = ConfChange {
                change_type: ConfChangeType::RemoveNode,
                node_id,
                ..Default::default()
            };
            state = self.raw.apply_conf_change(&removal).unwrap_or(state);
        }
        state
    }
}
