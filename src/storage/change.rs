//! What replicas ask the store to keep, and what they get back after a restart.

use bytes::Bytes;

use crate::ids::{GroupId, LogIndex, Offset, ReplicaId, Term, Timestamp};

/// One entry of a group's Raft log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: LogIndex,
    pub term: Term,
    pub kind: EntryKind,
    pub span: Span,
    pub payload: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// Kafka record batches, end to end, as consumers receive them.
    Records,
    /// An order to the group's state machine. An empty one orders nothing.
    Command,
    /// A change to the group's members.
    Membership,
}

/// Where an entry leaves its partition. No field but `max_timestamp` ever falls as the index
/// grows, so a log can be searched by any of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset after the last record in or before this entry.
    pub end_offset: Offset,
    /// The bytes of records in and before this entry.
    pub end_bytes: u64,
    /// The latest time of a record in or before this entry.
    pub high_timestamp: Timestamp,
    /// The latest time of a record in this entry.
    pub max_timestamp: Timestamp,
    /// When, by their leader's clock, the last records in or before this entry were written.
    pub written_at: Timestamp,
}

impl Span {
    /// The span of a log that has never held a record.
    pub const START: Self = Self {
        end_offset: Offset(0),
        end_bytes: 0,
        high_timestamp: Timestamp::NONE,
        max_timestamp: Timestamp::NONE,
        written_at: Timestamp::NONE,
    };
}

/// What Raft must not forget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    pub term: Term,
    /// Zero where there is no vote.
    pub vote: ReplicaId,
    pub commit: LogIndex,
}

/// A key of a group's checkpoint and its new value, or `None` to delete it.
pub type KeyChange = (Bytes, Option<Bytes>);

/// One change to a group. A group exists from its first change until `Destroy`.
///
/// A group's rows up to its *last index* are its log, where holes may lie below the floor.
/// Rows above the last index are staged: parts of a snapshot that is not yet installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    HardState(HardState),
    /// Consecutive entries. They replace every row from the first of them on, staged ones too,
    /// and the last of them becomes the last index.
    Append(Vec<Entry>),
    /// Drops every row above `after`, staged ones too, and makes `after` the last index.
    Truncate {
        after: LogIndex,
    },
    /// Ascending rows above the last index and above those already staged, holes allowed.
    Stage(Vec<Entry>),
    /// Changes some keys of the checkpoint. `applied` is the last entry that they reflect.
    Checkpoint {
        applied: LogIndex,
        keys: Vec<KeyChange>,
    },
    /// Replaces the whole checkpoint. `applied` becomes the last index, so the rows staged up
    /// to it join the log. Rows above it are dropped.
    Install {
        applied: LogIndex,
        keys: Vec<(Bytes, Bytes)>,
    },
    /// Drops every row up to and including `through`.
    Trim {
        through: LogIndex,
    },
    /// Gives a damaged row a good payload, if it is still there with that term and checksum.
    Repair(Entry),
    /// Ascending rows. Each takes the place of the row of its index and term, if that is still
    /// there. One with an empty payload drops it.
    Rewrite(Vec<Entry>),
    Destroy,
}

/// Changes to one group that survive a crash together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub group: GroupId,
    pub changes: Vec<Change>,
}

/// A group as the store found it at start-up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecoveredGroup {
    pub group: GroupId,
    pub hard_state: HardState,
    pub applied: LogIndex,
    /// The checkpoint, in key order.
    pub keys: Vec<(Bytes, Bytes)>,
    /// Every entry above `applied`, up to the last index.
    pub entries: Vec<Entry>,
    /// The highest staged row, if there is any.
    pub staged_through: Option<LogIndex>,
}
