//! The disk: one journal that all groups share, indexed in RocksDB. Uses `ids` and `fault`.

mod change;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use change::{Change, Entry, EntryKind, HardState, KeyChange, RecoveredGroup, Span, Write};

use crate::fault::{Switches, Vitals};
use crate::ids::{GroupId, LogIndex, Offset, Timestamp};

pub struct Options {
    pub data_dir: PathBuf,
    /// For RocksDB's memtables and block cache.
    pub index_memory_bytes: usize,
    /// `Store::room` waits while more than this is queued or not yet indexed.
    pub queue_bytes: usize,
    /// `Store::has_space` is false once the disk has less than this free.
    pub disk_reserve_bytes: u64,
    pub vitals: Arc<Vitals>,
    pub switches: Arc<Switches>,
    /// Hears of every damaged payload that a read or the scrub meets.
    pub on_damage: Box<dyn Fn(GroupId, LogIndex) + Send + Sync>,
    /// Hears of a failed write or sync, after which nothing more is reported as synced.
    pub on_failure: Box<dyn Fn(String) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Votes or acknowledged entries may be missing.
    #[error("{0}")]
    Damaged(String),
    /// Not damage: permissions, no space, a format newer than this release knows.
    #[error("{0}")]
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The first row that was asked for has a bad payload. It held the offsets `from..to`.
    #[error("entry {index}, with offsets {from} up to {to}, is damaged on disk")]
    Damaged {
        index: LogIndex,
        from: Offset,
        to: Offset,
    },
    #[error("{0}")]
    Failed(String),
}

/// Where in a log a read begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// At the first row.
    First,
    /// At the first row whose `end_offset` is above this.
    Offset(Offset),
    /// At the first row whose `high_timestamp` is at least this.
    Time(Timestamp),
}

/// A read of the rows `within` a range. It returns rows in order, from `seek`: the first whole,
/// whatever its size, then more while payloads stay under `max_bytes`, ending before a bad one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub group: GroupId,
    pub within: RangeInclusive<LogIndex>,
    pub seek: Seek,
    pub max_bytes: usize,
}

/// Told, on the writer's thread and in the order of the writes, that a write is on disk.
pub trait Synced: Send + Sync {
    fn synced(&self, token: u64);
}

/// A handle to the running store.
#[derive(Clone)]
pub struct Store {}

#[allow(unused_variables)]
impl Store {
    /// Recovers, hands over each group in order of id, one at a time, and starts the threads.
    pub fn open(options: Options, each: &mut dyn FnMut(RecoveredGroup)) -> Result<Self, OpenError> {
        todo!()
    }

    /// Moves the journal and the index into a new folder under `data_dir`, and returns it.
    pub fn set_aside(data_dir: &Path) -> std::io::Result<PathBuf> {
        todo!()
    }

    /// Deletes what `set_aside` kept.
    pub fn discard_set_aside(data_dir: &Path) -> std::io::Result<()> {
        todo!()
    }

    /// Queues a write. Never blocks: callers are held back at the edges, by `room`.
    pub fn write(&self, write: Write, notify: Option<(Arc<dyn Synced>, u64)>) {
        todo!()
    }

    /// Waits until everything queued so far is synced.
    pub async fn barrier(&self) {
        todo!()
    }

    /// Waits until the queue is under its limit.
    pub async fn room(&self) {
        todo!()
    }

    /// Reads on the reader pool. Sees every write that was synced before the call.
    pub async fn read(&self, read: Read) -> Result<Vec<Entry>, ReadError> {
        todo!()
    }

    /// The number of the last synced frame. It never falls, across restarts too.
    pub fn synced_frame(&self) -> u64 {
        todo!()
    }

    /// Whether the disk has room for more records. Cheap.
    pub fn has_space(&self) -> bool {
        todo!()
    }

    /// Syncs what is queued, flushes the index and stops the threads. Later writes are dropped.
    pub fn close(&self) {
        todo!()
    }
}

/// The node's recent entries, under one limit. The oldest go first, whatever their group.
pub struct TailCache {}

/// One group's part of the cache: consecutive committed entries. Costs nothing while empty.
#[derive(Clone)]
pub struct Tail {}

#[allow(unused_variables)]
impl TailCache {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        todo!()
    }

    pub fn tail(self: &Arc<Self>) -> Tail {
        todo!()
    }
}

#[allow(unused_variables)]
impl Tail {
    /// Adds an entry, whose predecessor ended at `base_offset`. If it does not follow the last
    /// one, the others are dropped first.
    pub fn push(&self, entry: Entry, base_offset: Offset) {
        todo!()
    }

    /// Answers as `Store::read` would, or `None` if the row to begin at may lie before the
    /// cached ones, or the cache is empty. Ignores `read.group`.
    pub fn read(&self, read: &Read) -> Option<Vec<Entry>> {
        todo!()
    }

    /// The payload bytes of the entries with records at or after `offset`, if all are cached.
    pub fn bytes_from(&self, offset: Offset) -> Option<u64> {
        todo!()
    }

    pub fn clear(&self) {
        todo!()
    }
}

/// A small file that is replaced whole, with a version and a checksum.
pub mod note {
    use std::path::Path;

    use super::OpenError;

    /// Replaces the file, and syncs it and its folder.
    pub fn write(_path: &Path, _content: &[u8]) -> std::io::Result<()> {
        todo!()
    }

    /// `None` if there is no such file.
    pub fn read(_path: &Path) -> Result<Option<Vec<u8>>, OpenError> {
        todo!()
    }
}
