//! The real disk: a `journal` folder of segments and an `index` folder for RocksDB.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::aligned::{ALIGN_BYTES, Slabs, read_to_heap};
use super::crowds::Crowds;
use super::kept_open::KeptOpen;
use super::rocks::Rocks;
use super::{Caching, Disk, Index, SegmentFile, SegmentId};
use crate::storage::error::{DiskError, Result};
use crate::storage::note;

const JOURNAL: &str = "journal";
const INDEX: &str = "index";
const SET_ASIDE: &str = "set-aside";
const MANIFEST: &str = "MANIFEST";
const DRAFT: &str = "MANIFEST.new";
const CONDEMNED: &str = "DAMAGED";
const RESERVE: &str = "RESERVE";
const FREED_AT_ONCE_BYTES: u64 = 2 << 20;

#[cfg(target_os = "linux")]
const O_DIRECT: i32 = rustix::fs::OFlags::DIRECT.bits() as i32;
#[cfg(not(target_os = "linux"))]
const O_DIRECT: i32 = 0;

pub struct FileDisk {
    journal: PathBuf,
    index: PathBuf,
    index_memory_bytes: usize,
    /// Cleared when the file system first refuses direct I/O.
    direct: AtomicBool,
    slabs: Slabs,
    crowds: Crowds,
    cached: KeptOpen,
}

impl FileDisk {
    pub fn open(data_dir: &Path, index_memory_bytes: usize) -> Result<Self> {
        let journal = data_dir.join(JOURNAL);
        // A killed process may have left a manifest that is renamed but not yet synced.
        fs::create_dir_all(&journal)
            .and_then(|()| note::sync_parent(&journal))
            .and_then(|()| note::sync_parent(&journal.join(MANIFEST)))
            .map_err(|error| DiskError::writing(&journal, error))?;
        Ok(Self {
            journal,
            index: data_dir.join(INDEX),
            index_memory_bytes,
            direct: AtomicBool::new(true),
            slabs: Slabs::new(),
            crowds: Crowds::default(),
            cached: KeptOpen::new(),
        })
    }

    /// Whether there is any file of a store here.
    pub fn exists(data_dir: &Path) -> bool {
        // A folder that cannot be listed counts, so that opening it reports the cause.
        let occupied = |name| is_occupied(&data_dir.join(name)).unwrap_or(true);
        occupied(JOURNAL) || occupied(INDEX)
    }

    pub fn has_manifest(data_dir: &Path) -> bool {
        Self::manifest_path(data_dir).exists()
    }

    pub fn manifest_path(data_dir: &Path) -> PathBuf {
        data_dir.join(JOURNAL).join(MANIFEST)
    }

    pub fn set_aside(data_dir: &Path) -> io::Result<PathBuf> {
        let parent = data_dir.join(SET_ASIDE);
        let mut number = 1;
        while parent.join(number.to_string()).try_exists()? {
            number += 1;
        }
        let folder = parent.join(number.to_string());
        fs::create_dir_all(&folder)?;
        note::sync_parent(&folder)?;
        if_present(fs::remove_file(data_dir.join(JOURNAL).join(RESERVE)))?;
        // Either folder without the other is damage, so a crash here leads back here.
        for name in [INDEX, JOURNAL] {
            if_present(fs::rename(data_dir.join(name), folder.join(name)))?;
        }
        note::sync_parent(&folder.join(JOURNAL))?;
        note::sync_parent(&parent)?;
        Ok(folder)
    }

    pub fn discard_set_aside(data_dir: &Path) -> io::Result<()> {
        if_present(fs::remove_dir_all(data_dir.join(SET_ASIDE)))
    }

    /// Holds `bytes` of disk in a file while there is plenty, and lets them go when less than
    /// that is free, so that reclaim has room whoever filled the disk. Says whether they are held.
    pub fn tend_reserve(&self, bytes: u64) -> Result<bool> {
        let path = self.journal.join(RESERVE);
        let held = fs::metadata(&path).is_ok_and(|file| file.len() == bytes);
        let free_bytes = self.free_bytes()?;
        if held && free_bytes < bytes {
            fs::remove_file(&path).map_err(|error| DiskError::writing(&path, error))?;
            return Ok(false);
        }
        Ok(held || (free_bytes >= 2 * bytes + bytes / 4 && preallocate(&path, bytes).is_ok()))
    }

    fn path(&self, id: SegmentId) -> PathBuf {
        self.journal.join(id.to_string())
    }

    fn open_direct(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        if self.direct.load(Ordering::Relaxed) {
            match options.clone().custom_flags(O_DIRECT).open(path) {
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    tracing::info!("the file system refuses direct I/O; using its cache");
                    self.direct.store(false, Ordering::Relaxed);
                }
                result => return result,
            }
        }
        options.open(path)
    }

    fn open_cached(&self, id: SegmentId) -> io::Result<Arc<File>> {
        self.cached.get(id, || File::open(self.path(id)))
    }

    fn read_cached(&self, id: SegmentId, offset: u64, len: usize) -> io::Result<Bytes> {
        read_to_heap(&*self.open_cached(id)?, offset, len, 1)
    }

    fn read_direct(&self, id: SegmentId, offset: u64, len: usize) -> io::Result<Bytes> {
        let file = self.open_direct(&self.path(id), File::options().read(true))?;
        let skip = (offset % ALIGN_BYTES as u64) as usize;
        let padded_len = (skip + len).next_multiple_of(ALIGN_BYTES);
        match self.slabs.read_at(&file, offset - skip as u64, padded_len) {
            Ok(buffer) => Ok(buffer.slice(skip..skip + len)),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                self.read_cached(id, offset, len)
            }
            Err(error) => Err(error),
        }
    }
}

impl Disk for FileDisk {
    fn read_manifest(&self) -> Result<Option<Vec<u8>>> {
        note::read_if_present(&self.journal.join(MANIFEST))
    }

    fn write_manifest(&self, bytes: &[u8]) -> Result<()> {
        let path = self.journal.join(MANIFEST);
        note::replace(&path, bytes).map_err(|error| full_or_failed(&path, error))
    }

    fn list_segments(&self) -> Result<Vec<SegmentId>> {
        let failed = |error| DiskError::reading(&self.journal, error);
        let mut ids = Vec::new();
        for file in fs::read_dir(&self.journal).map_err(failed)? {
            let name = file.map_err(failed)?.file_name();
            let name = name.to_string_lossy();
            let number = name.split('.').next().and_then(|stem| stem.parse().ok());
            ids.extend(number.map(SegmentId).filter(|id| id.to_string() == name));
        }
        Ok(ids)
    }

    fn segment_bytes(&self, id: SegmentId) -> Result<u64> {
        let path = self.path(id);
        let file = fs::metadata(&path).map_err(|error| DiskError::reading(&path, error))?;
        Ok(file.len())
    }

    fn create_segment(&self, id: SegmentId, bytes: u64) -> Result<()> {
        let path = self.path(id);
        preallocate(&path, bytes)
            .and_then(|file| file.sync_all())
            .and_then(|()| note::sync_parent(&path))
            .map_err(|error| full_or_failed(&path, error))
    }

    fn open_segment(&self, id: SegmentId) -> Result<Box<dyn SegmentFile>> {
        let path = self.path(id);
        match self.open_direct(&path, File::options().write(true)) {
            Ok(file) => Ok(Box::new(OpenSegment { file, path })),
            Err(error) => Err(DiskError::writing(&path, error)),
        }
    }

    fn read(&self, id: SegmentId, offset: u64, len: usize, caching: Caching) -> Result<Bytes> {
        match caching {
            Caching::Allowed => self.read_cached(id, offset, len),
            Caching::Bypassed => self.read_direct(id, offset, len),
        }
        .map_err(|error| DiskError::reading(&self.path(id), error))
    }

    fn expect(&self, id: SegmentId, bytes: Range<u64>) {
        // The read itself will report what is wrong with the file.
        if let Some(worth_reading) = self.crowds.note(id, bytes)
            && let Ok(file) = self.open_cached(id)
        {
            read_ahead(&file, worth_reading);
        }
    }

    fn remove_segment(&self, id: SegmentId) -> Result<()> {
        self.cached.close(id);
        let path = self.path(id);
        if_present(remove_gently(&path)).map_err(|error| DiskError::writing(&path, error))
    }

    fn free_bytes(&self) -> Result<u64> {
        let stats = rustix::fs::statvfs(&self.journal)
            .map_err(|error| DiskError::reading(&self.journal, error.into()))?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn has_index(&self) -> Result<bool> {
        is_occupied(&self.index).map_err(|error| DiskError::reading(&self.index, error))
    }

    fn create_index(&self) -> Result<Arc<dyn Index>> {
        if_present(fs::remove_dir_all(&self.index))
            .and_then(|()| fs::create_dir(&self.index))
            .and_then(|()| note::sync_parent(&self.index))
            .map_err(|error| DiskError::writing(&self.index, error))?;
        let index = Rocks::open(&self.index, self.index_memory_bytes, true)?;
        Ok(Arc::new(index))
    }

    fn open_index(&self) -> Result<Arc<dyn Index>> {
        let index = Rocks::open(&self.index, self.index_memory_bytes, false)?;
        Ok(Arc::new(index))
    }

    fn condemn(&self, reason: &str) -> Result<()> {
        // The file's existence is the mark, so even a write that fails half way leaves it.
        let path = self.journal.join(CONDEMNED);
        fs::write(&path, reason)
            .and_then(|()| File::open(&path)?.sync_all())
            .and_then(|()| note::sync_parent(&path))
            .map_err(|error| DiskError::writing(&path, error))
    }

    fn condemned(&self) -> Result<Option<String>> {
        let reason = note::read_if_present(&self.journal.join(CONDEMNED))?;
        Ok(reason.map(|reason| String::from_utf8_lossy(&reason).into_owned()))
    }
}

struct OpenSegment {
    file: File,
    path: PathBuf,
}

impl SegmentFile for OpenSegment {
    fn write(&mut self, offset: u64, blocks: &[u8]) -> Result<()> {
        match self.file.write_all_at(blocks, offset) {
            // Some file systems accept the flag for direct I/O, and refuse only the write.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                let reopened = File::options().write(true).open(&self.path);
                reopened.and_then(|file| {
                    self.file = file;
                    self.file.write_all_at(blocks, offset)
                })
            }
            result => result,
        }
        .map_err(|error| DiskError::writing(&self.path, error))
    }

    fn sync(&mut self) -> Result<()> {
        self.file.sync_data().map_err(|error| {
            DiskError::Failed(format!("cannot sync {}: {error}", self.path.display()))
        })
    }
}

/// Has the system begin to read a range into its cache.
#[cfg(target_os = "linux")]
fn read_ahead(file: &File, range: Range<u64>) {
    let len = std::num::NonZero::new(range.end - range.start);
    // It is only advice.
    let _ = rustix::fs::fadvise(file, range.start, len, rustix::fs::Advice::WillNeed);
}

#[cfg(not(target_os = "linux"))]
fn read_ahead(_: &File, _: Range<u64>) {}

fn preallocate(path: &Path, bytes: u64) -> io::Result<File> {
    let file = File::create(path)?;
    let result = match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => file.set_len(bytes),
        result => result.map_err(io::Error::from),
    };
    if result.is_err() {
        // A failed allocation keeps what it got, which may be all the space that was left.
        fs::remove_file(path)?;
    }
    result.map(|()| file)
}

/// Frees a file's space in steps. Where the file system discards what is freed, all of it at once
/// would hold every sync up for milliseconds.
fn remove_gently(path: &Path) -> io::Result<()> {
    let file = File::options().write(true).open(path);
    fs::remove_file(path)?;
    // Closing it frees whatever is left. One with another name is somebody's copy.
    if let Ok(file) = file
        && let Some(facts) = file.metadata().ok().filter(|facts| facts.nlink() == 0)
    {
        let mut steps = (0..facts.len() / FREED_AT_ONCE_BYTES).rev();
        let _ = steps.try_for_each(|step| file.set_len(step * FREED_AT_ONCE_BYTES));
    }
    Ok(())
}

fn full_or_failed(path: &Path, error: io::Error) -> DiskError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            DiskError::Full(format!("no room for {}: {error}", path.display()))
        }
        _ => DiskError::writing(path, error),
    }
}

/// The reserve and a draft manifest say nothing of what was stored, so they do not count.
fn is_occupied(folder: &Path) -> io::Result<bool> {
    match fs::read_dir(folder) {
        Ok(mut files) => Ok(files.any(|file| {
            !file.is_ok_and(|file| file.file_name() == RESERVE || file.file_name() == DRAFT)
        })),
        Err(error) => if_present(Err(error)).map(|()| false),
    }
}

fn if_present(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_that_was_read_is_not_kept_open_once_it_is_removed_or_mistaken_for_another() {
        let folder = tempfile::tempdir().unwrap();
        let disk = FileDisk::open(folder.path(), 1 << 20).unwrap();
        let read = |id| disk.read(SegmentId(id), 0, 1, Caching::Allowed).ok();
        for id in [1, 65] {
            fs::write(disk.path(SegmentId(id)), [id as u8]).unwrap();
        }
        assert_eq!([1, 65, 1].map(|id| read(id).unwrap()[0]), [1, 65, 1]);
        fs::hard_link(disk.path(SegmentId(1)), folder.path().join("copy")).unwrap();
        disk.remove_segment(SegmentId(1)).unwrap();
        assert_eq!(read(1), None);
    }

    #[test]
    fn removing_a_segment_leaves_a_hard_linked_copy_whole() {
        let folder = tempfile::tempdir().unwrap();
        let [segment, copy] = ["segment", "copy"].map(|name| folder.path().join(name));
        preallocate(&segment, 2 * FREED_AT_ONCE_BYTES).unwrap();
        fs::hard_link(&segment, &copy).unwrap();
        remove_gently(&segment).unwrap();
        assert_eq!(fs::metadata(&copy).unwrap().len(), 2 * FREED_AT_ONCE_BYTES);
        remove_gently(&copy).unwrap();
        assert!(!is_occupied(folder.path()).unwrap());
    }
}
