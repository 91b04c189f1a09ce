//! What a replicated state machine must do, and how its leader drafts entries.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::ids::{LogIndex, ReplicaId, Term, Timestamp};
use crate::storage::{Entry, EntryKind, KeyChange, Span};

/// Requests that arrive together share an entry up to this size.
const SHARED_ENTRY_BYTES: usize = 256 << 10;

/// The state that a group replicates.
pub trait Machine: Sized + Send + Unpin + 'static {
    type Request: Send + Unpin;
    type Reply: Send + Unpin;
    /// What readers see of the applied state. It must be cheap to make and to clone.
    type View: Clone + Send + Sync + Unpin;

    /// Whether entries are records, which outlive the Raft floor. If not, the checkpoint is the
    /// whole state.
    const HOLDS_RECORDS: bool;
    /// Whether followers act on what is committed, and so must hear of each commit at once.
    const FOLLOWERS_ACT: bool = !Self::HOLDS_RECORDS;
    /// While requests overlap, proposals are this far apart, so that many share each entry.
    const GATHER: Duration = Duration::ZERO;

    /// Builds the state from a checkpoint. No keys give the empty state.
    fn restore(keys: &[(Bytes, Bytes)]) -> Result<Self, String>;

    /// Every key of the applied state.
    fn dump(&self) -> Vec<(Bytes, Bytes)>;

    /// The keys that have changed since the last call.
    fn take_changes(&mut self) -> Vec<KeyChange>;

    /// The only way that applied state changes, in live traffic and recovery alike.
    fn apply(&mut self, entry: &Entry);

    /// Decides a request on the leader, against the applied state plus what it has drafted and
    /// not yet applied. The reply is held until everything drafted so far has committed.
    fn decide(&mut self, request: Self::Request, draft: &mut Draft) -> Self::Reply;

    /// Hears of a request that was refused undecided, and that others may be pipelined behind.
    fn turned_away(&mut self, _request: &Self::Request) {}

    /// The leader's term is over, so what it drafted may never be applied.
    fn forget_drafts(&mut self);

    fn view(&self) -> Self::View;

    /// Which rows, of a machine that holds records, need not stay as they were written.
    fn released(&self) -> Released {
        Released::default()
    }

    /// Hears who the members are as of the applied entry: after a restore, and at each change.
    fn set_members(&mut self, _voters: &[ReplicaId], _learners: &[ReplicaId]) {}
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Released {
    /// Rows up to here are to be dropped.
    pub dropped: LogIndex,
    /// Rows up to here may be rewritten.
    pub compacted: LogIndex,
}

/// Encodes a command, or a value of a checkpoint.
pub fn to_cbor(value: &impl minicbor::Encode<()>) -> Bytes {
    let encoded = minicbor::to_vec(value);
    encoded.expect("a vector takes any write").into()
}

/// The entries that a leader is about to propose.
pub struct Draft {
    term: Term,
    /// Where the log will stand once these entries are in it.
    span: Span,
    entries: Vec<(EntryKind, Span, BytesMut)>,
    /// The place in `entries` of the last preface.
    preface: Option<usize>,
}

impl Draft {
    pub fn new(term: Term, span: Span) -> Self {
        Self {
            term,
            span,
            entries: Vec::new(),
            preface: None,
        }
    }

    pub fn term(&self) -> Term {
        self.term
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// Adds an entry that holds one command.
    pub fn command(&mut self, command: &[u8]) {
        self.entries
            .push((EntryKind::Command, self.span, command.into()));
    }

    /// Adds a command to the last entry, for a machine whose entries are runs of commands.
    pub fn shared_command(&mut self, command: &[u8]) {
        match self.entries.last_mut() {
            Some((EntryKind::Command, _, payload))
                if payload.len() + command.len() <= SHARED_ENTRY_BYTES =>
            {
                payload.extend_from_slice(command);
            }
            _ => self.command(command),
        }
    }

    /// Adds a command to the entry just before the one that the next `size_bytes` of records will
    /// be in. Records with a preface thus share entries as others do.
    pub fn preface(&mut self, command: &[u8], size_bytes: usize) {
        let fits = |payload: &[u8], more_bytes| payload.len() + more_bytes <= SHARED_ENTRY_BYTES;
        let open = match &mut self.entries[self.preface.unwrap_or(0)..] {
            _ if self.preface.is_none() => None,
            [(.., preface)] => Some(preface),
            [(.., preface), (EntryKind::Records, _, next)] if fits(next, size_bytes) => {
                Some(preface)
            }
            _ => None,
        };
        match open.filter(|preface| fits(preface, command.len())) {
            Some(preface) => preface.extend_from_slice(command),
            None => {
                self.preface = Some(self.entries.len());
                self.command(command);
            }
        }
    }

    /// Says when the records that follow are written. The log's time never goes back.
    pub fn set_time(&mut self, now: Timestamp) {
        self.span.written_at = self.span.written_at.max(now);
    }

    /// Accounts for some records, and returns the buffer to append their `size_bytes` to.
    pub fn records(&mut self, size_bytes: usize, count: i32, latest: Timestamp) -> &mut BytesMut {
        let shares = self.entries.last().is_some_and(|(kind, _, payload)| {
            *kind == EntryKind::Records && payload.len() + size_bytes <= SHARED_ENTRY_BYTES
        });
        if !shares {
            self.span.max_timestamp = Timestamp::NONE;
            let payload = BytesMut::with_capacity(size_bytes);
            self.entries.push((EntryKind::Records, self.span, payload));
        }
        self.span.end_offset.0 += i64::from(count);
        self.span.end_bytes += size_bytes as u64;
        self.span.max_timestamp = self.span.max_timestamp.max(latest);
        self.span.high_timestamp = self.span.high_timestamp.max(latest);

        let last = self.entries.len() - 1;
        let (_, span, payload) = &mut self.entries[last];
        *span = self.span;
        payload
    }

    pub(super) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn into_entries(self) -> impl Iterator<Item = (EntryKind, Span, Bytes)> {
        self.entries.into_iter().map(|(kind, span, payload)| {
            // The cache charges a payload by its length, so it must not keep much more alive.
            if payload.capacity() > payload.len() + payload.len() / 8 {
                (kind, span, Bytes::copy_from_slice(&payload))
            } else {
                (kind, span, payload.freeze())
            }
        })
    }
}
