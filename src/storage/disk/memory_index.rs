//! The index of a disk in memory.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use rand::seq::IteratorRandom;

use super::memory::State;
use super::{Batch, Caching, Cursor, Edit, Index};
use crate::storage::error::{DiskError, Result};

type Map = BTreeMap<Bytes, Bytes>;

/// The keys that a batch changed, in order, with what they held before.
type Undo = Vec<(Bytes, Option<Bytes>)>;

#[derive(Clone, Default)]
pub(super) struct Table {
    map: Arc<Map>,
    unflushed: Vec<Undo>,
    last_flushed: Vec<Undo>,
    spoiled_key: Option<Bytes>,
}

impl Table {
    pub(super) fn crash(&mut self, rng: &mut impl Rng) {
        // RocksDB also flushes by itself, so some unflushed batches may survive.
        let kept = match rng.random() {
            true => rng.random_range(0..=self.unflushed.len()),
            false => 0,
        };
        let lost = self.unflushed.split_off(kept);
        self.undo(lost);
        self.flush();
    }

    pub(super) fn spoil_key(&mut self, rng: &mut impl Rng) {
        self.spoiled_key = self.map.keys().choose(rng).cloned();
    }

    pub(super) fn forget_flush(&mut self) {
        let mut lost = std::mem::take(&mut self.last_flushed);
        lost.append(&mut self.unflushed);
        self.undo(lost);
    }

    fn flush(&mut self) {
        if !self.unflushed.is_empty() {
            self.last_flushed = std::mem::take(&mut self.unflushed);
        }
    }

    fn undo(&mut self, batches: Vec<Undo>) {
        let map = Arc::make_mut(&mut self.map);
        for (key, value) in batches.into_iter().flatten().rev() {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
    }

    fn write(&mut self, batch: &Batch) {
        let map = Arc::make_mut(&mut self.map);
        let mut undo = Undo::with_capacity(batch.edits().len());
        for edit in batch.edits() {
            let mut remove = |map: &mut Map, key: &[u8]| {
                undo.extend(map.remove_entry(key).map(|(key, old)| (key, Some(old))));
            };
            match edit {
                Edit::Put { key, value } => {
                    let key = Bytes::copy_from_slice(key);
                    let old = map.insert(key.clone(), Bytes::copy_from_slice(value));
                    undo.push((key, old));
                }
                Edit::Delete { key } => remove(map, key),
                Edit::DeleteRange { from, to } => {
                    let range = map.range::<[u8], _>((Included(from), Excluded(to)));
                    let keys: Vec<Bytes> = range.map(|(key, _)| key.clone()).collect();
                    keys.iter().for_each(|key| remove(map, key));
                }
            }
        }
        self.unflushed.push(undo);
    }
}

pub(super) struct MemoryIndex {
    state: Arc<Mutex<State>>,
}

impl MemoryIndex {
    pub(super) fn open(state: Arc<Mutex<State>>) -> Result<Self> {
        let index = Self { state };
        index.with_table(|_| ())?;
        Ok(index)
    }

    fn with_table<T>(&self, work: impl FnOnce(&mut Table) -> T) -> Result<T> {
        let missing = || DiskError::Damaged("the index is missing".into());
        self.state
            .lock()
            .index
            .as_mut()
            .map(work)
            .ok_or_else(missing)
    }
}

fn check(spoiled_key: &Option<Bytes>, key: &[u8]) -> Result<()> {
    match spoiled_key.as_deref() == Some(key) {
        true => Err(DiskError::Damaged("the index fails a checksum".into())),
        false => Ok(()),
    }
}

impl Index for MemoryIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with_table(|table| {
            check(&table.spoiled_key, key)?;
            Ok(table.map.get(key).map(|value| value.to_vec()))
        })?
    }

    fn cursor(&self, from: &[u8], to: &[u8], _: Caching) -> Box<dyn Cursor + '_> {
        Box::new(MemoryCursor {
            view: self.with_table(|table| (table.map.clone(), table.spoiled_key.clone())),
            from: from.to_vec(),
            to: to.to_vec(),
            here: None,
        })
    }

    fn write(&self, batch: &Batch) -> Result<()> {
        self.state.lock().burn_fuse()?;
        self.with_table(|table| table.write(batch))
    }

    fn flush(&self) -> Result<()> {
        self.state.lock().burn_fuse()?;
        self.with_table(Table::flush)
    }

    fn size_bytes(&self) -> u64 {
        let size = |(key, value): (&Bytes, &Bytes)| (key.len() + value.len()) as u64;
        let total = self.with_table(|table| table.map.iter().map(size).sum());
        total.unwrap_or(0)
    }
}

struct MemoryCursor {
    view: Result<(Arc<Map>, Option<Bytes>)>,
    from: Vec<u8>,
    to: Vec<u8>,
    here: Option<(Bytes, Bytes)>,
}

impl MemoryCursor {
    fn find(&self, start: Bound<&[u8]>, last: bool) -> Option<(Bytes, Bytes)> {
        let (map, _) = self.view.as_ref().ok()?;
        let mut range = map.range::<[u8], _>((start, Excluded(&self.to[..])));
        let (key, value) = if last {
            range.next_back()
        } else {
            range.next()
        }?;
        Some((key.clone(), value.clone()))
    }
}

impl Cursor for MemoryCursor {
    fn seek(&mut self, key: &[u8]) {
        self.here = self.find(Included(key.clamp(&self.from, &self.to)), false);
    }

    fn seek_last(&mut self) {
        self.here = self.find(Included(&self.from), true);
    }

    fn advance(&mut self) {
        let here = self.here.take();
        self.here = here.and_then(|(key, _)| self.find(Excluded(&key), false));
    }

    fn get(&self) -> Result<Option<(&[u8], &[u8])>> {
        let (_, spoiled_key) = self.view.as_ref().map_err(Clone::clone)?;
        let Some((key, value)) = &self.here else {
            return Ok(None);
        };
        check(spoiled_key, key)?;
        Ok(Some((key, value)))
    }
}
