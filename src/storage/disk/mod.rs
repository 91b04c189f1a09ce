//! What the engine needs of a disk, with a real one and one in memory. Uses nothing of the engine.

mod aligned;
mod batch;
mod crowds;
mod files;
mod kept_open;
mod memory;
mod memory_index;
mod rocks;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub use aligned::Aligned;
pub use batch::{Batch, Edit};
pub use files::FileDisk;
pub use memory::{MemoryDisk, MemoryFile};

use super::error::Result;

/// The unit that a crash writes whole or not at all.
pub const SECTOR_BYTES: usize = 512;

/// A file of the journal. Ids rise, and are never reused once listed in the manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u64);

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012}.seg", self.0)
    }
}

/// Whether a read may use a cache, and leave what it read there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Allowed,
    Bypassed,
}

/// Everything that one store keeps.
pub trait Disk: Send + Sync {
    fn read_manifest(&self) -> Result<Option<Vec<u8>>>;

    /// Replaces the manifest, durably and all at once.
    fn write_manifest(&self, bytes: &[u8]) -> Result<()>;

    /// The segment files that exist, in any order.
    fn list_segments(&self) -> Result<Vec<SegmentId>>;

    /// A file's length. Its absence is damage.
    fn segment_bytes(&self, id: SegmentId) -> Result<u64>;

    /// Durably makes a file of zeros.
    fn create_segment(&self, id: SegmentId, bytes: u64) -> Result<()>;

    fn open_segment(&self, id: SegmentId) -> Result<Box<dyn SegmentFile>>;

    /// Reads exactly `len` bytes. One that bypasses the cache may keep up to three blocks more
    /// alive, or one of a few large buffers.
    fn read(&self, id: SegmentId, offset: u64, len: usize, caching: Caching) -> Result<Bytes>;

    /// Says that these bytes are about to be read through the cache. It does not wait for them.
    fn expect(&self, _id: SegmentId, _bytes: Range<u64>) {}

    fn remove_segment(&self, id: SegmentId) -> Result<()>;

    fn free_bytes(&self) -> Result<u64>;

    fn has_index(&self) -> Result<bool>;

    /// Makes an empty index, in place of any other.
    fn create_index(&self) -> Result<Arc<dyn Index>>;

    fn open_index(&self) -> Result<Arc<dyn Index>>;

    /// Leaves word for the next start that this store cannot be trusted.
    fn condemn(&self, reason: &str) -> Result<()>;

    /// The reason given to `condemn`, if it was ever called.
    fn condemned(&self) -> Result<Option<String>>;
}

/// A segment that is open for writing. Only zeros are ever written over.
pub trait SegmentFile: Send {
    /// Writes whole blocks, from the start of an [`Aligned`] buffer.
    fn write(&mut self, offset: u64, blocks: &[u8]) -> Result<()>;

    fn sync(&mut self) -> Result<()>;
}

/// An ordered map. A crash takes it back to the end of some batch, no earlier than the last flush.
pub trait Index: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// A view of the keys in `from..to` as they are now. It begins nowhere, so seek first.
    fn cursor(&self, from: &[u8], to: &[u8], caching: Caching) -> Box<dyn Cursor + '_>;

    fn write(&self, batch: &Batch) -> Result<()>;

    /// Makes every batch so far durable.
    fn flush(&self) -> Result<()>;

    /// Begins a flush, and waits only if earlier ones have fallen behind.
    fn start_flush(&self) -> Result<()> {
        self.flush()
    }

    fn size_bytes(&self) -> u64;

    fn strain(&self) -> Strain {
        Strain::default()
    }

    /// Gives back the space of deleted keys. May take long.
    fn compact(&self) {}

    /// Ends background work, `compact` too. Nothing can be flushed afterwards.
    fn stop(&self) {}
}

/// How hard an index is pressed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strain {
    pub memory_bytes: u64,
    pub compaction_debt_bytes: u64,
    /// It has slowed or stopped its writes, to catch up.
    pub is_throttled: bool,
}

pub trait Cursor {
    /// Moves to the first key at or after this one.
    fn seek(&mut self, key: &[u8]);

    fn seek_last(&mut self);

    /// Moves on from a key.
    fn advance(&mut self);

    /// The key and value here, or `None` past the end.
    fn get(&self) -> Result<Option<(&[u8], &[u8])>>;
}
