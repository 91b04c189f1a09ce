//! The index in RocksDB. Its own log is off, and it has one column family, so every flush ends
//! between two batches.

use std::path::Path;

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRawIterator, ErrorKind,
    FlushOptions, LogLevel, Options, ReadOptions, WriteBatch, properties,
};

use super::{Batch, Caching, Cursor, Edit, Index, Strain};
use crate::storage::error::{DiskError, Result};

/// One being filled, and two on their way to disk.
const MEMTABLES: usize = 3;

pub(super) struct Rocks {
    db: DB,
}

impl Rocks {
    pub(super) fn open(folder: &Path, memory_bytes: usize, create: bool) -> Result<Self> {
        let db = DB::open(&options(memory_bytes, create), folder).map_err(classify)?;
        // RocksDB opens most of its tables only when they are first read.
        for table in db.live_files().map_err(classify)? {
            let path = folder.join(table.name.trim_start_matches('/'));
            let file = path.metadata();
            let found = file
                .map_err(|error| DiskError::reading(&path, error))?
                .len();
            if found != table.size as u64 {
                let (path, size) = (path.display(), table.size);
                let text = format!("{path} has {found} bytes, and should have {size}");
                return Err(DiskError::Damaged(text));
            }
        }
        Ok(Self { db })
    }

    fn flush_and(&self, wait: bool) -> Result<()> {
        let mut options = FlushOptions::new();
        options.set_wait(wait);
        self.db.flush_opt(&options).map_err(classify)
    }
}

fn options(memory_bytes: usize, create: bool) -> Options {
    let memtable_bytes = (memory_bytes / (MEMTABLES + 1)).clamp(1 << 20, 32 << 20);
    let cache_bytes = memory_bytes.saturating_sub(MEMTABLES * memtable_bytes);

    // Partitioned indexes live in the cache, so memory does not grow with the data.
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(&Cache::new_lru_cache(cache_bytes.max(1 << 20)));
    tables.set_block_size(8 << 10);
    tables.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    tables.set_cache_index_and_filter_blocks(true);
    tables.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.create_if_missing(create);
    options.set_block_based_table_factory(&tables);
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(memtable_bytes);
    options.set_max_write_buffer_number(MEMTABLES as i32);
    options.set_allow_concurrent_memtable_write(false);
    options.set_max_background_jobs(2);
    options.set_max_open_files(128);
    options.set_max_file_opening_threads(1);
    options.set_bytes_per_sync(1 << 20);
    options.set_max_manifest_file_size(16 << 20);
    options.set_manifest_preallocation_size(64 << 10);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}

fn classify(error: rocksdb::Error) -> DiskError {
    let text = format!("the index reports: {error}");
    let lost = text.contains("No such file") || text.contains("Input/output error");
    match error.kind() {
        // A missing CURRENT file is an invalid argument, and a flipped version is not supported.
        ErrorKind::Corruption
        | ErrorKind::NotFound
        | ErrorKind::InvalidArgument
        | ErrorKind::NotSupported => DiskError::Damaged(text),
        ErrorKind::IOError if lost && (text.contains("read") || text.contains("open")) => {
            DiskError::Damaged(text)
        }
        _ => DiskError::Failed(text),
    }
}

impl Index for Rocks {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key).map_err(classify)
    }

    fn cursor(&self, from: &[u8], to: &[u8], caching: Caching) -> Box<dyn Cursor + '_> {
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(from);
        options.set_iterate_upper_bound(to);
        options.fill_cache(caching == Caching::Allowed);
        Box::new(self.db.raw_iterator_opt(options))
    }

    fn write(&self, batch: &Batch) -> Result<()> {
        // A memtable looks for each key's place from that of the key before.
        let edits = batch.sorted_edits();
        let mut out = WriteBatch::with_capacity_bytes(batch.size_bytes() + 8 * edits.len() + 16);
        for edit in edits {
            match edit {
                Edit::Put { key, value } => out.put(key, value),
                Edit::Delete { key } => out.delete(key),
                Edit::DeleteRange { from, to } => out.delete_range(from, to),
            }
        }
        self.db.write_without_wal(out).map_err(classify)
    }

    fn flush(&self) -> Result<()> {
        self.flush_and(true)
    }

    fn start_flush(&self) -> Result<()> {
        self.flush_and(false)
    }

    fn size_bytes(&self) -> u64 {
        let size = self.db.property_int_value(properties::LIVE_SST_FILES_SIZE);
        size.ok().flatten().unwrap_or(0)
    }

    fn strain(&self) -> Strain {
        let read = |name| self.db.property_int_value(name).ok().flatten().unwrap_or(0);
        Strain {
            memory_bytes: read(properties::SIZE_ALL_MEM_TABLES)
                + read(properties::BLOCK_CACHE_USAGE),
            compaction_debt_bytes: read(properties::ESTIMATE_PENDING_COMPACTION_BYTES),
            is_throttled: read(properties::IS_WRITE_STOPPED) > 0
                || read(properties::ACTUAL_DELAYED_WRITE_RATE) > 0,
        }
    }

    fn compact(&self) {
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
    }

    fn stop(&self) {
        self.db.cancel_all_background_work(false);
    }
}

impl Cursor for DBRawIterator<'_> {
    fn seek(&mut self, key: &[u8]) {
        DBRawIterator::seek(self, key);
    }

    fn seek_last(&mut self) {
        self.seek_to_last();
    }

    fn advance(&mut self) {
        self.next();
    }

    fn get(&self) -> Result<Option<(&[u8], &[u8])>> {
        match self.item() {
            None => self.status().map(|()| None).map_err(classify),
            item => Ok(item),
        }
    }
}
