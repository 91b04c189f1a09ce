//! A disk in memory that crashes, fills up and rots on request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;

use super::memory_index::{MemoryIndex, Table};
use super::{Caching, Disk, Index, SECTOR_BYTES, SegmentFile, SegmentId};
use crate::storage::error::{DiskError, Result};

/// Drop the engine that runs on it before a crash, and open a new one afterwards.
#[derive(Default)]
pub struct MemoryDisk {
    state: Arc<Mutex<State>>,
}

/// Something on a [`MemoryDisk`] that can be damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryFile {
    Manifest,
    Segment(SegmentId),
    Index,
}

#[derive(Clone, Default)]
pub(super) struct State {
    manifest: Option<Vec<u8>>,
    segments: BTreeMap<SegmentId, Segment>,
    pub(super) index: Option<Table>,
    condemned: Option<String>,
    capacity_bytes: Option<u64>,
    /// How many more changes succeed.
    fuse: Option<u32>,
}

#[derive(Clone)]
struct Segment {
    bytes: Vec<u8>,
    written_bytes: usize,
    unsynced: Vec<Range<usize>>,
}

impl MemoryDisk {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// A separate disk with the same content.
    pub fn backup(&self) -> Arc<Self> {
        let state = Arc::new(Mutex::new(self.state.lock().clone()));
        Arc::new(Self { state })
    }

    /// Cuts the power. Each unsynced write is kept, lost or torn, and the index goes back to
    /// somewhere between its last flush and now. Ends `fail_after`.
    pub fn crash(&self, rng: &mut impl Rng) {
        let mut state = self.state.lock();
        state.fuse = None;
        for segment in state.segments.values_mut() {
            for range in segment.unsynced.drain(..) {
                let loss = [0.0, 0.1, 0.5, 1.0][rng.random_range(0..4)];
                let written = segment.bytes.get_mut(range).unwrap_or_default();
                for sector in written.chunks_mut(SECTOR_BYTES) {
                    if rng.random_bool(loss) {
                        sector.fill(0);
                    }
                }
            }
        }
        if let Some(index) = &mut state.index {
            index.crash(rng);
        }
    }

    /// Lets this many more writes, syncs, flushes and the like succeed, and fails the rest. With
    /// `crash`, that cuts the power in the middle of any step.
    pub fn fail_after(&self, changes: u32) {
        self.state.lock().fuse = Some(changes);
    }

    /// Limits the total size of the segments.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity_bytes = Some(bytes);
    }

    /// The total size of the segments.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes()
    }

    pub fn files(&self) -> Vec<MemoryFile> {
        let state = self.state.lock();
        let manifest = state.manifest.as_ref().map(|_| MemoryFile::Manifest);
        let index = state.index.as_ref().map(|_| MemoryFile::Index);
        let segments = state.segments.keys().map(|&id| MemoryFile::Segment(id));
        segments.chain(manifest).chain(index).collect()
    }

    /// Flips a bit in the written part of a file. In the index, one key becomes unreadable.
    pub fn flip_bit(&self, file: MemoryFile, rng: &mut impl Rng) {
        let mut state = self.state.lock();
        if let Some((bytes, written)) = state.content(file) {
            bytes[rng.random_range(0..written)] ^= 1 << rng.random_range(0..8);
        } else if let (MemoryFile::Index, Some(index)) = (file, &mut state.index) {
            index.spoil_key(rng);
        }
    }

    /// Cuts a file within its written part. The index goes back to an earlier flush, as RocksDB
    /// does when its own manifest is cut.
    pub fn truncate(&self, file: MemoryFile, rng: &mut impl Rng) {
        let mut state = self.state.lock();
        if let Some((bytes, written)) = state.content(file) {
            bytes.truncate(rng.random_range(0..written));
        } else if let (MemoryFile::Index, Some(index)) = (file, &mut state.index) {
            index.forget_flush();
        }
    }

    pub fn delete(&self, file: MemoryFile) {
        let mut state = self.state.lock();
        match file {
            MemoryFile::Manifest => state.manifest = None,
            MemoryFile::Segment(id) => drop(state.segments.remove(&id)),
            MemoryFile::Index => state.index = None,
        }
    }
}

impl State {
    /// Comes before every change.
    pub(super) fn burn_fuse(&mut self) -> Result<()> {
        if let Some(left) = &mut self.fuse {
            let failed = || DiskError::Failed("the disk has stopped working".into());
            *left = left.checked_sub(1).ok_or_else(failed)?;
        }
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let sizes = self.segments.values().map(|segment| segment.bytes.len());
        sizes.sum::<usize>() as u64
    }

    fn free_bytes(&self) -> u64 {
        let capacity = self.capacity_bytes.unwrap_or(u64::MAX);
        capacity.saturating_sub(self.used_bytes())
    }

    fn segment(&mut self, id: SegmentId) -> Result<&mut Segment> {
        let missing = || DiskError::Damaged(format!("{id} is missing"));
        self.segments.get_mut(&id).ok_or_else(missing)
    }

    /// A file that is not empty, and the length of its written part, which is at least one.
    fn content(&mut self, file: MemoryFile) -> Option<(&mut Vec<u8>, usize)> {
        let (bytes, written) = match file {
            MemoryFile::Manifest => (self.manifest.as_mut()?, usize::MAX),
            MemoryFile::Segment(id) => {
                let segment = self.segments.get_mut(&id)?;
                (&mut segment.bytes, segment.written_bytes.max(1))
            }
            MemoryFile::Index => return None,
        };
        let written = written.min(bytes.len());
        (written > 0).then_some((bytes, written))
    }
}

impl Disk for MemoryDisk {
    fn read_manifest(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.state.lock().manifest.clone())
    }

    fn write_manifest(&self, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        state.burn_fuse()?;
        state.manifest = Some(bytes.to_vec());
        Ok(())
    }

    fn list_segments(&self) -> Result<Vec<SegmentId>> {
        Ok(self.state.lock().segments.keys().copied().collect())
    }

    fn segment_bytes(&self, id: SegmentId) -> Result<u64> {
        Ok(self.state.lock().segment(id)?.bytes.len() as u64)
    }

    fn create_segment(&self, id: SegmentId, bytes: u64) -> Result<()> {
        let mut state = self.state.lock();
        state.burn_fuse()?;
        if bytes > state.free_bytes() {
            return Err(DiskError::Full(format!("no room for {id}")));
        }
        let segment = Segment {
            bytes: vec![0; bytes as usize],
            written_bytes: 0,
            unsynced: Vec::new(),
        };
        state.segments.insert(id, segment);
        Ok(())
    }

    fn open_segment(&self, id: SegmentId) -> Result<Box<dyn SegmentFile>> {
        self.state.lock().segment(id)?;
        let state = self.state.clone();
        Ok(Box::new(OpenSegment { state, id }))
    }

    fn read(&self, id: SegmentId, offset: u64, len: usize, _: Caching) -> Result<Bytes> {
        let mut state = self.state.lock();
        let start = offset as usize;
        match state.segment(id)?.bytes.get(start..start + len) {
            Some(bytes) => Ok(Bytes::copy_from_slice(bytes)),
            None => Err(DiskError::Damaged(format!("{id} is cut short"))),
        }
    }

    fn remove_segment(&self, id: SegmentId) -> Result<()> {
        let mut state = self.state.lock();
        state.burn_fuse()?;
        state.segments.remove(&id);
        Ok(())
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.state.lock().free_bytes())
    }

    fn has_index(&self) -> Result<bool> {
        Ok(self.state.lock().index.is_some())
    }

    fn create_index(&self) -> Result<Arc<dyn Index>> {
        self.state.lock().burn_fuse()?;
        self.state.lock().index = Some(Table::default());
        self.open_index()
    }

    fn open_index(&self) -> Result<Arc<dyn Index>> {
        Ok(Arc::new(MemoryIndex::open(self.state.clone())?))
    }

    fn condemn(&self, reason: &str) -> Result<()> {
        self.state.lock().condemned = Some(reason.into());
        Ok(())
    }

    fn condemned(&self) -> Result<Option<String>> {
        Ok(self.state.lock().condemned.clone())
    }
}

struct OpenSegment {
    state: Arc<Mutex<State>>,
    id: SegmentId,
}

impl SegmentFile for OpenSegment {
    fn write(&mut self, offset: u64, blocks: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        state.burn_fuse()?;
        let segment = state.segment(self.id)?;
        let range = offset as usize..offset as usize + blocks.len();
        let Some(target) = segment.bytes.get_mut(range.clone()) else {
            return Err(DiskError::Damaged(format!("{} is cut short", self.id)));
        };
        target.copy_from_slice(blocks);
        segment.written_bytes = segment.written_bytes.max(range.end);
        segment.unsynced.push(range);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let mut state = self.state.lock();
        state.burn_fuse()?;
        state.segment(self.id)?.unsynced.clear();
        Ok(())
    }
}
