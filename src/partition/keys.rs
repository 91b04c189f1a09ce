//! The idempotency keys that a partition remembers, so that a retry is recognised.
//!
//! A key is in a command just before the entry with its records, and counts only once that entry
//! is applied. A log can be cut between the two, and the next entry is then of a later term.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::Rejection;
use crate::ids::{Offset, Term, Timestamp};
use crate::replica::to_cbor;
use crate::storage::{Entry, KeyChange};

pub const KEY_LIFETIME: Duration = Duration::from_secs(600);
/// About what one takes in a replica's memory.
pub const KEY_BYTES: usize = 150;
/// Past this, the oldest key makes room for each new one.
const MOST_KEYS: usize = 100_000;
/// No key makes room sooner than this, which is longer than a node retries a write by itself.
pub(super) const LEAST_LIFETIME_MS: u64 = 10_000;
/// Alone, the checkpoint's key for the [`Head`]. Before a serial number, for one [`Remembered`].
pub(super) const TAG: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Key {
    #[cbor(n(0), with = "minicbor::bytes")]
    pub digest: [u8; 16],
    /// Of the request that the key came with.
    #[n(1)]
    pub fingerprint: u64,
    #[n(2)]
    pub layout: Layout,
}

/// What decides how a request's records are split into batches. A retry must split them alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Layout {
    #[n(0)]
    pub partitions: i32,
    #[n(1)]
    pub max_batch_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Remembered {
    #[n(0)]
    pub key: Key,
    /// Of its first record. Without records, the end of the log at the time.
    #[n(1)]
    pub offset: Offset,
    #[n(2)]
    pub at: Timestamp,
    #[n(3)]
    pub has_records: bool,
}

#[derive(Debug, Default, Encode, Decode)]
struct Head {
    /// The serial number of the oldest key.
    #[n(0)]
    first: u64,
    /// Keys whose records are in the next entry, if that is of this term.
    #[n(1)]
    announced: Vec<Remembered>,
    #[n(2)]
    announced_in: Term,
}

#[derive(Debug, Default)]
pub(super) struct Keys {
    head: Head,
    /// Oldest first.
    applied: VecDeque<Remembered>,
    serials: HashMap<[u8; 16], u64>,
    /// On the leader, the keys that are not yet applied.
    drafted: HashMap<[u8; 16], Remembered>,
    /// The serial numbers in the last checkpoint.
    saved: Range<u64>,
    has_changed: bool,
}

impl Keys {
    /// The offset that a key was written at, or `None` if it is new and there is room for it.
    pub fn judge(&self, key: &Key, now: Timestamp) -> Result<Option<Offset>, Rejection> {
        let applied = || {
            let serial = self.serials.get(&key.digest)?;
            self.applied.get((serial - self.head.first) as usize)
        };
        match self.drafted.get(&key.digest).or_else(applied) {
            Some(known) if known.key.fingerprint != key.fingerprint => Err(Rejection::KeyReused),
            Some(known) if known.key != *key => Err(Rejection::OtherLayout(known.key.layout)),
            Some(known) => Ok(Some(known.offset)),
            None if self.has_room(now) => Ok(None),
            None => Err(Rejection::TooManyKeys),
        }
    }

    fn has_room(&self, now: Timestamp) -> bool {
        let displaced = (self.applied.len() + self.drafted.len()).checked_sub(MOST_KEYS);
        displaced.is_none_or(|place| {
            let known = self.applied.get(place);
            known.is_some_and(|known| known.at.0.abs_diff(now.0) >= LEAST_LIFETIME_MS)
        })
    }

    pub fn draft(&mut self, new: Remembered) {
        self.drafted.insert(new.key.digest, new);
    }

    pub fn forget_drafts(&mut self) {
        self.drafted = HashMap::new();
    }

    /// Comes first for every entry that is applied.
    pub fn settle(&mut self, entry: &Entry) {
        let announced = std::mem::take(&mut self.head.announced);
        self.has_changed |= !announced.is_empty();
        if entry.term == self.head.announced_in {
            announced.into_iter().for_each(|new| self.remember(new));
        }
    }

    pub fn announce(&mut self, new: Remembered, term: Term) {
        self.has_changed = true;
        if new.has_records {
            self.head.announced.push(new);
            self.head.announced_in = term;
        } else {
            self.remember(new);
        }
    }

    fn remember(&mut self, new: Remembered) {
        if self.applied.len() >= MOST_KEYS {
            self.forget_oldest();
        }
        self.drafted.remove(&new.key.digest);
        self.serials.insert(new.key.digest, self.serial_range().end);
        self.applied.push_back(new);
    }

    fn forget_oldest(&mut self) {
        if let Some(oldest) = self.applied.pop_front() {
            self.serials.remove(&oldest.key.digest);
            self.head.first += 1;
            self.has_changed = true;
        }
    }

    pub fn oldest(&self) -> Option<Timestamp> {
        self.applied.front().map(|oldest| oldest.at)
    }

    pub fn count(&self) -> usize {
        self.applied.len()
    }

    /// Forgets keys from up to this time, but leaves `keep`.
    pub fn expire(&mut self, through: Timestamp, keep: usize) {
        while self.count() > keep && self.oldest().is_some_and(|at| at <= through) {
            self.forget_oldest();
        }
        let room = self.applied.len() * 2;
        self.applied.shrink_to(room);
        self.serials.shrink_to(room);
        self.drafted.shrink_to_fit();
    }

    fn serial_range(&self) -> Range<u64> {
        self.head.first..self.head.first + self.applied.len() as u64
    }

    /// Takes those of a checkpoint's keys that begin with [`TAG`].
    pub fn restore(mut rows: Vec<&(Bytes, Bytes)>) -> Result<Self, String> {
        rows.sort_unstable_by_key(|(name, _)| name);
        let unreadable = |error| format!("an idempotency key cannot be read: {error}");
        let mut keys = Self::default();
        for (name, value) in rows {
            match name.len() {
                1 => keys.head = minicbor::decode(value).map_err(unreadable)?,
                _ => keys.remember(minicbor::decode(value).map_err(unreadable)?),
            }
        }
        keys.saved = keys.serial_range();
        Ok(keys)
    }

    pub fn dump(&self) -> Vec<(Bytes, Bytes)> {
        let is_unused = self.serial_range().end == 0 && self.head.announced_in == Term(0);
        let head = (!is_unused).then(|| self.head_row());
        let rows = self.rows_from(self.head.first);
        head.into_iter().chain(rows).collect()
    }

    pub fn take_changes(&mut self) -> Vec<KeyChange> {
        if !std::mem::take(&mut self.has_changed) {
            return Vec::new();
        }
        let now = self.serial_range();
        let before = std::mem::replace(&mut self.saved, now.clone());
        let gone = (before.start..before.end.min(now.start)).map(|serial| (name(serial), None));
        let new = self.rows_from(before.end.max(now.start));
        let new = new.chain([self.head_row()]);
        gone.chain(new.map(|(name, value)| (name, Some(value))))
            .collect()
    }

    fn head_row(&self) -> (Bytes, Bytes) {
        (Bytes::from_static(&[TAG]), to_cbor(&self.head))
    }

    fn rows_from(&self, first: u64) -> impl Iterator<Item = (Bytes, Bytes)> {
        let known = self.applied.range((first - self.head.first) as usize..);
        known
            .zip(first..)
            .map(|(known, serial)| (name(serial), to_cbor(known)))
    }
}

fn name(serial: u64) -> Bytes {
    [&[TAG][..], &serial.to_be_bytes()].concat().into()
}

#[cfg(test)]
mod tests;
