//! The store's metrics. Handles are taken once, so the recorder must be installed before then.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram};

use crate::storage::Entry;
use crate::storage::engine::{Chore, Footprint, Frame, Reclaimed};

macro_rules! meters {
    ($($visibility:vis $field:ident: $kind:ident = $name:literal, $help:literal;)*) => {
        pub struct Meters {
            $($visibility $field: $kind,)*
        }

        impl Meters {
            pub fn register() -> Self {
                Self { $($field: meters!(@$kind $name, $help),)* }
            }
        }
    };
    (@Counter $name:literal, $help:literal) => {{
        metrics::describe_counter!($name, $help);
        metrics::counter!($name)
    }};
    (@Gauge $name:literal, $help:literal) => {{
        metrics::describe_gauge!($name, $help);
        metrics::gauge!($name)
    }};
    (@Histogram $name:literal, $help:literal) => {{
        metrics::describe_histogram!($name, $help);
        metrics::histogram!($name)
    }};
}

meters! {
    frames: Counter = "plait_journal_frames_total", "Frames written, each with one sync.";
    writes: Counter = "plait_journal_writes_total", "Writes that those frames carried.";
    written_bytes: Counter = "plait_journal_written_bytes_total", "Bytes of those frames.";
    sync_seconds: Histogram = "plait_journal_sync_seconds", "Time to write and sync a frame.";
    pub backlog_bytes: Gauge = "plait_journal_backlog_bytes", "Bytes queued or not yet indexed.";
    segments: Gauge = "plait_journal_segments", "Segment files.";
    segment_bytes: Gauge = "plait_journal_size_bytes", "Size of all segment files.";
    live_bytes: Gauge = "plait_journal_live_bytes", "Bytes in segments that rows point to.";
    index_bytes: Gauge = "plait_storage_index_bytes", "Size of RocksDB's tables.";
    index_memory_bytes: Gauge = "plait_storage_index_memory_bytes",
        "RocksDB's memtables and block cache.";
    index_debt_bytes: Gauge = "plait_storage_index_compaction_debt_bytes",
        "What RocksDB has yet to compact.";
    index_throttled: Gauge = "plait_storage_index_throttled", "1 while RocksDB holds writes back.";
    pub capacity_bytes: Gauge = "plait_storage_capacity_bytes", "Size of the data disk.";
    pub reserve_bytes: Gauge = "plait_storage_reserve_bytes", "The setting disk_reserve.";
    pub free_bytes: Gauge = "plait_storage_free_bytes", "Free space on the data disk.";
    pub has_space: Gauge = "plait_storage_has_space", "1 while there is room for more records.";
    read_bytes: Counter = "plait_storage_read_bytes_total", "Payload bytes read from disk.";
    read_seconds: Histogram = "plait_storage_read_seconds", "Time to serve a read from disk.";
    reclaimed_bytes: Counter = "plait_storage_reclaimed_bytes_total", "Bytes of deleted segments.";
    relocated_bytes: Counter = "plait_storage_relocated_bytes_total", "Bytes that reclaim copied.";
    pub scrubbed_bytes: Counter = "plait_storage_scrubbed_bytes_total", "Bytes the scrub checked.";
    pub scrub_passes: Counter = "plait_storage_scrub_passes_total", "Whole passes of the scrub.";
    pub damaged_payloads: Counter = "plait_storage_damaged_payloads_total",
        "Times that a payload failed its checksum.";
}

impl Meters {
    pub fn count_frame(&self, frame: &Frame, writes: usize, took: Duration) {
        self.frames.increment(1);
        self.writes.increment(writes as u64);
        self.written_bytes.increment(frame.bytes);
        self.sync_seconds.record(took);
    }

    pub fn count_read(&self, entries: &[Entry], took: Duration) {
        let sizes = entries.iter().map(|entry| entry.payload.len() as u64);
        self.read_bytes.increment(sizes.sum());
        self.read_seconds.record(took);
    }

    pub fn count_reclaim(&self, done: &Reclaimed, footprint: Footprint) {
        match done {
            Reclaimed::Deleted { bytes } => self.reclaimed_bytes.increment(*bytes),
            Reclaimed::Chore(Chore::Relocate(moves)) => {
                let sizes = moves.iter().map(|moved| u64::from(moved.to.len));
                self.relocated_bytes.increment(sizes.sum());
            }
            Reclaimed::Chore(Chore::Recount(_)) | Reclaimed::Nothing => {}
        }
        self.segments.set(footprint.segments as f64);
        self.segment_bytes.set(footprint.segment_bytes as f64);
        self.live_bytes.set(footprint.live_bytes as f64);
        self.index_bytes.set(footprint.index_bytes as f64);
        let strain = footprint.index_strain;
        self.index_memory_bytes.set(strain.memory_bytes as f64);
        self.index_debt_bytes
            .set(strain.compaction_debt_bytes as f64);
        self.index_throttled.set(f64::from(strain.is_throttled));
    }
}
