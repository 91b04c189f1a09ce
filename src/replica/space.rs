//! What a leader does about full disks. It sends no records to a follower that has no room, which
//! stays up, votes, and takes every other entry that it has reached.

use raft::eraftpb::{self, MessageType};

use super::core::Core;
use super::machine::Machine;
use super::wire::span_from_bytes;
use crate::ids::ReplicaId;

/// A full follower that a majority needs is still sent this much of what has committed.
const NEEDED_LAG_BYTES: u64 = 8 << 20;

impl<M: Machine, T> Core<M, T> {
    pub(super) fn is_full(&self, replica: ReplicaId) -> bool {
        M::HOLDS_RECORDS && self.sessions.full.contains(&replica.node())
    }

    /// The other voters that could take records.
    fn roomy_voters(&self) -> usize {
        let voters = self.log().members.voters.iter();
        let roomy = voters.filter(|&&id| id != self.id && self.trusts(id) && !self.is_full(id));
        roomy.count()
    }

    /// Whether the group could take records under another leader.
    pub(super) fn alone_lacks_room(&self) -> bool {
        self.is_full(self.id) && self.roomy_voters() > self.log().members.voters.len() / 2
    }

    /// Whether a message must not be sent, because it would bring records to a full disk.
    pub(super) fn withholds(&mut self, message: &eraftpb::Message) -> bool {
        let to = ReplicaId(message.to);
        let Some(leading) = self.leading.as_ref().filter(|_| self.is_full(to)) else {
            return false;
        };
        let is_starved = leading.starved.contains(&to);
        match message.msg_type {
            MessageType::MsgSnapshot => {}
            MessageType::MsgAppend if !self.must_take(to, &message.entries) => {
                if let Some(progress) = self.raw.raft.mut_prs().get_mut(to.0) {
                    progress.become_probe();
                    progress.pause();
                }
            }
            MessageType::MsgHeartbeat if is_starved => {
                self.tell_of_drop(to);
                return false;
            }
            _ => return false,
        }
        if let Some(leading) = self.leading.as_mut().filter(|_| !is_starved) {
            leading.starved.push(to);
        }
        true
    }

    /// Without a majority that has room, no more records are admitted. Those that already were
    /// must commit, or the entries that would free space could not.
    fn must_take(&self, follower: ReplicaId, entries: &[eraftpb::Entry]) -> bool {
        let Some(span) = entries.iter().find_map(|entry| entry.context.first_chunk()) else {
            return true;
        };
        let (log, end_bytes) = (self.log(), span_from_bytes(span).end_bytes);
        let voters = &log.members.voters;
        let is_needed = voters.contains(&follower) && self.roomy_voters() < voters.len() / 2;
        is_needed && log.applied_span.end_bytes <= end_bytes + NEEDED_LAG_BYTES
    }

    /// A starved follower may have room now, or be needed.
    pub(super) fn reconsider_the_starved(&mut self) {
        let starved = self
            .leading
            .as_mut()
            .map(|it| std::mem::take(&mut it.starved));
        for follower in starved.into_iter().flatten() {
            self.follower_session_changed(follower);
        }
    }
}
