//! The segments that should exist, as the manifest lists them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::frame::is_zero;
use super::schema::{get_bounded, unknown_tag};
use crate::storage::disk::{Caching, Disk, SECTOR_BYTES, SegmentId};
use crate::storage::error::{DiskError, Result};
use crate::storage::{Tuning, note};

/// The format of the whole store: manifest, frames, index, and the checkpoints and commands in them.
const VERSION: u8 = 1;
const NAME: &str = "the journal's manifest";
pub const FIRST_SEGMENT: SegmentId = SegmentId(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: SegmentId,
    pub bytes: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Frames, which are written and replayed in order of segment id.
    Frames,
    /// Payloads that reclaim moved, end to end. Never replayed.
    Cold,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub salt: u64,
    pub next_id: SegmentId,
    /// The index was once durable up to this frame, so one that is behind it has lost data.
    pub flushed_frame: u64,
    pub segments: BTreeMap<SegmentId, Segment>,
}

impl Manifest {
    /// Reads the manifest and removes files that it lacks, or writes a first one on a blank disk.
    pub fn load(disk: &dyn Disk, salt: u64) -> Result<Self> {
        let files = disk.list_segments()?;
        let Some(sealed) = disk.read_manifest()? else {
            if !files.is_empty() || disk.has_index()? {
                return Err(DiskError::Damaged(format!("{NAME} is missing")));
            }
            let manifest = Self {
                salt,
                next_id: FIRST_SEGMENT,
                flushed_frame: 0,
                segments: BTreeMap::new(),
            };
            disk.write_manifest(&manifest.encode())?;
            return Ok(manifest);
        };
        let manifest = Self::decode(&sealed)?;
        for id in files {
            // A crash leaves a segment that is made but not listed, or struck off but not removed.
            if id >= manifest.next_id && is_used(disk, id)? {
                let text = format!("{id} is in use, and newer than {NAME}");
                return Err(DiskError::Damaged(text));
            }
            if !manifest.segments.contains_key(&id) {
                disk.remove_segment(id)?;
            }
        }
        Ok(manifest)
    }

    /// Whether the store's creation is still under way, so that it can hold nothing.
    pub fn is_unborn(&self) -> bool {
        self.next_id == FIRST_SEGMENT
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        for number in [self.salt, self.next_id.0, self.flushed_frame] {
            out.put_u64(number);
        }
        for segment in self.segments.values() {
            out.put_u64(segment.id.0);
            out.put_u64(segment.bytes);
            out.put_u8(match segment.kind {
                Kind::Frames => 1,
                Kind::Cold => 2,
            });
        }
        note::seal(&out)
    }

    pub fn decode(sealed: &[u8]) -> Result<Self> {
        let mut from = note::unseal(NAME, sealed)?;
        match from.try_get_u8()? {
            VERSION => {}
            version => return Err(note::too_new(NAME, version)),
        }
        let mut manifest = Self {
            salt: from.try_get_u64()?,
            next_id: SegmentId(get_bounded(&mut from)?),
            flushed_frame: from.try_get_u64()?,
            segments: BTreeMap::new(),
        };
        while !from.is_empty() {
            let (id, bytes) = (SegmentId(from.try_get_u64()?), get_bounded(&mut from)?);
            if id >= manifest.next_id {
                let text = format!("{NAME} lists {id}, which was never made");
                return Err(DiskError::Damaged(text));
            }
            let kind = match from.try_get_u8()? {
                1 => Kind::Frames,
                2 => Kind::Cold,
                tag => return Err(unknown_tag("segment", tag)),
            };
            manifest.segments.insert(id, Segment { id, bytes, kind });
        }
        Ok(manifest)
    }
}

fn is_used(disk: &dyn Disk, id: SegmentId) -> Result<bool> {
    Ok(disk.segment_bytes(id)? >= SECTOR_BYTES as u64
        && !is_zero(&disk.read(id, 0, SECTOR_BYTES, Caching::Bypassed)?))
}

impl Segment {
    /// Checks that the file is there, at its full length.
    pub fn check(&self, disk: &dyn Disk) -> Result<()> {
        let Self { id, bytes, .. } = *self;
        match disk.segment_bytes(id)? {
            found if found == bytes => Ok(()),
            found => Err(DiskError::Damaged(format!(
                "{id} has {found} bytes, and should have {bytes}"
            ))),
        }
    }
}

pub struct Segments {
    disk: Arc<dyn Disk>,
    tuning: Tuning,
    pub salt: u64,
    /// Held across syncs, so the writer takes it only when there is no spare.
    manifest: Mutex<Manifest>,
    /// An empty, listed segment for the writer to go on in.
    spare: Mutex<Option<Segment>>,
}

impl Segments {
    pub fn new(disk: Arc<dyn Disk>, tuning: Tuning, manifest: Manifest) -> Self {
        Self {
            disk,
            tuning,
            salt: manifest.salt,
            manifest: Mutex::new(manifest),
            spare: Mutex::new(None),
        }
    }

    pub fn list(&self) -> Vec<Segment> {
        self.manifest.lock().segments.values().copied().collect()
    }

    pub fn keep_spare(&self, segment: Segment) {
        *self.spare.lock() = Some(segment);
    }

    /// Makes a spare, unless there is one or the disk is nearly full.
    pub fn prepare_spare(&self) -> Result<()> {
        let mut manifest = self.manifest.lock();
        if self.spare.lock().is_none() && self.is_roomy()? {
            match self.create(&mut manifest, Kind::Frames, self.tuning.segment_bytes) {
                Ok(segment) => self.keep_spare(segment),
                Err(DiskError::Full(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// An empty segment for a frame of this size, with a higher id than any given before.
    pub fn next_for(&self, frame_bytes: u64) -> Result<Segment> {
        // A spare that is too small is passed over for good, and reclaim deletes it.
        let spare = || self.spare.lock().take().filter(|s| s.bytes >= frame_bytes);
        if let Some(segment) = spare() {
            return Ok(segment);
        }
        let mut manifest = self.manifest.lock();
        if let Some(segment) = spare() {
            return Ok(segment);
        }
        // Votes and deletions must go on when the disk is nearly full, and leave room for reclaim.
        let usual = match self.is_roomy()? {
            true => self.tuning.segment_bytes,
            false => self.tuning.whole_blocks(self.tuning.segment_bytes / 16),
        };
        self.create(&mut manifest, Kind::Frames, usual.max(frame_bytes))
    }

    pub fn create_cold(&self, bytes: u64) -> Result<Segment> {
        self.create(&mut self.manifest.lock(), Kind::Cold, bytes)
    }

    /// Notes that the index is durable up to a frame, and deletes segments that it has no use for.
    pub fn retire(&self, flushed_frame: u64, dead: &[Segment]) -> Result<()> {
        self.amend(&mut self.manifest.lock(), |manifest| {
            manifest.flushed_frame = manifest.flushed_frame.max(flushed_frame);
            for segment in dead {
                manifest.segments.remove(&segment.id);
            }
        })?;
        dead.iter()
            .try_for_each(|segment| self.disk.remove_segment(segment.id))
    }

    /// Writes the manifest again if the one on disk is not the one in memory.
    pub fn mend_manifest(&self) -> Result<()> {
        let manifest = self.manifest.lock();
        let sealed = manifest.encode();
        if self.disk.read_manifest().ok().flatten().as_ref() != Some(&sealed) {
            tracing::warn!("{NAME} is damaged on disk; writing it again");
            self.disk.write_manifest(&sealed)?;
        }
        Ok(())
    }

    fn is_roomy(&self) -> Result<bool> {
        Ok(self.disk.free_bytes()? >= 2 * self.tuning.segment_bytes)
    }

    fn create(&self, manifest: &mut Manifest, kind: Kind, bytes: u64) -> Result<Segment> {
        let id = manifest.next_id;
        let segment = Segment { id, bytes, kind };
        self.disk.create_segment(id, bytes)?;
        self.amend(manifest, |manifest| {
            manifest.next_id = SegmentId(id.0 + 1);
            manifest.segments.insert(id, segment);
        })?;
        Ok(segment)
    }

    fn amend(&self, manifest: &mut Manifest, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut amended = manifest.clone();
        change(&mut amended);
        self.disk.write_manifest(&amended.encode())?;
        *manifest = amended;
        Ok(())
    }
}
