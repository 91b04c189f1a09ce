//! What replicas say to each other.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};

use super::leaders::Claim;
use crate::ids::{GroupId, LogIndex, Offset, ReplicaId, Term};
use crate::peer::Lane;
use crate::storage::Entry;

/// Anything that one node's replicas send to another node.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Envelope(Envelope),
    Claim(Claim),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub group: GroupId,
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Raft(Box<eraftpb::Message>),
    /// The sender has no leader, and is not standing for election.
    Seeking,
    /// Someone wants the sender's vote. Does the receiver still lead?
    StillLeading,
    /// The sender does not lead, and will not in this term or an earlier one.
    NotLeading(Term),
    /// There is no such replica on this node, or there soon will not be.
    Absent,
    /// A snapshot: the leader's checkpoint. The follower pulls the records that go with it.
    Offer {
        term: Term,
        applied: LogIndex,
        keys: Vec<(Bytes, Bytes)>,
    },
    /// Asks for the next committed rows in `after < index <= through`.
    Pull {
        after: LogIndex,
        through: LogIndex,
    },
    /// Answers a pull. With no entries, there are no more.
    Chunk {
        after: LogIndex,
        through: LogIndex,
        entries: Vec<Entry>,
    },
    /// The sender's copy of this committed entry is damaged.
    Want(LogIndex),
    /// The sender's copy, with an empty payload if it has dropped the entry.
    Mend {
        /// How far the sender had compacted when it read it.
        cleaned: Offset,
        entry: Entry,
    },
    /// A committed entry, which the receiver may lack, has dropped the rows up to here.
    Dropped(LogIndex),
}

impl Envelope {
    pub fn lane(&self) -> Lane {
        match &self.body {
            Body::Raft(message) if message.msg_type == MessageType::MsgAppend => Lane::Data,
            Body::Offer { .. } | Body::Chunk { .. } | Body::Mend { .. } => Lane::Data,
            _ => Lane::Control,
        }
    }

    /// For a message that its sender must be told did not fit its lane, the index to go on from.
    pub fn resumes_after(&self) -> Option<LogIndex> {
        match &self.body {
            Body::Raft(message) if message.msg_type == MessageType::MsgAppend => {
                Some(LogIndex(message.index))
            }
            Body::Offer { applied: index, .. } | Body::Chunk { through: index, .. } => Some(*index),
            _ => None,
        }
    }

    /// What a node answers when it has no such replica.
    pub fn bounce(&self) -> Option<Self> {
        (self.body != Body::Absent).then_some(Self {
            group: self.group,
            from: self.to,
            to: self.from,
            body: Body::Absent,
        })
    }
}
