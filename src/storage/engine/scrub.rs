//! Reads everything, a little at a time, to find damage while other copies are still good.

use std::sync::Arc;

use super::Shared;
use super::fetch::Wanted;
use super::schema::{Keys, ROWS, Row, numbers};
use crate::ids::{GroupId, LogIndex};
use crate::storage::disk::Caching;
use crate::storage::error::Result;

/// A small read costs the disk about as much as one of this size.
const MIN_READ_BYTES: usize = 8 << 10;

/// The index is not compacted for less garbage than this.
const MIN_GARBAGE_BYTES: u64 = 32 << 20;

pub struct Scrubber {
    pub(super) shared: Arc<Shared>,
    /// Where in the index the next step begins. Empty between passes.
    pub(super) next_key: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub damaged: Vec<(GroupId, LogIndex)>,
    /// The work done, as bytes read.
    pub bytes: usize,
    pub ends_pass: bool,
}

impl Scrubber {
    /// Checks about `max_bytes` of the index and of the payloads that it points to.
    pub fn step(&mut self, max_bytes: usize) -> Result<Scrubbed> {
        let shared = &*self.shared;
        if self.next_key.is_empty() {
            shared.segments.mend_manifest()?;
        }
        let mut done = Scrubbed::default();
        let (mut wanted, mut groups) = (Wanted::default(), Vec::new());
        let _pin = shared.pins.read();
        let mut cursor = Keys::all_from(&self.next_key).cursor(&*shared.index, Caching::Bypassed);
        cursor.seek(&self.next_key);
        while done.bytes < max_bytes
            && let Some((key, value)) = cursor.get()?
        {
            done.bytes += key.len() + value.len();
            if key.first() == Some(&ROWS) {
                let ([group, index], row) = (numbers(key)?, Row::decode(value)?);
                if row.place().is_some() {
                    done.bytes += row.payload_bytes().max(MIN_READ_BYTES);
                }
                wanted.push(LogIndex(index), &row);
                groups.push(GroupId(group));
            }
            cursor.advance();
        }
        let next_key = cursor.get()?.map_or(Vec::new(), |(key, _)| key.to_vec());
        for ((entry, intact), group) in wanted.load(shared, Caching::Bypassed)?.zip(groups) {
            if !intact {
                done.damaged.push((group, entry.index));
            }
        }
        done.ends_pass = next_key.is_empty();
        self.next_key = next_key;
        Ok(done)
    }

    /// Checks that the file being written is still there. Writes to a deleted one would succeed.
    pub fn check_open_segment(&self) -> Result<()> {
        let _pin = self.shared.pins.read();
        let open = self.shared.ledger.lock().position.segment;
        let listed = self.shared.segments.list();
        let segment = listed.iter().find(|segment| segment.id == open);
        segment.map_or(Ok(()), |segment| segment.check(&*self.shared.disk))
    }

    /// Compacts the index if about half of it is deleted. RocksDB would wait for more writes.
    pub fn compact_index(&self) -> Result<()> {
        let index = &self.shared.index;
        let dropped_bytes = self.shared.ledger.lock().dropped_bytes;
        if dropped_bytes >= MIN_GARBAGE_BYTES {
            let size_bytes = index.size_bytes();
            if dropped_bytes >= size_bytes / 2 && self.shared.disk.free_bytes()? > size_bytes / 2 {
                self.shared.ledger.lock().dropped_bytes -= dropped_bytes;
                index.compact();
            }
        }
        Ok(())
    }
}
