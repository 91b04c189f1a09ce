//! Loads payloads from segments, neighbours in one read, and checks them.

use bytes::Bytes;

use super::Shared;
use super::schema::{Payload, Place, Row};
use crate::ids::LogIndex;
use crate::storage::Entry;
use crate::storage::disk::Caching;
use crate::storage::error::{DiskError, Result};

/// Reading this much that nobody wants is cheaper than another read.
const MAX_GAP_BYTES: u64 = 16 << 10;
const MAX_READ_BYTES: u64 = 4 << 20;

/// Larger reads skip the page cache, which would cost a copy and save little.
const MAX_CACHED_BYTES: u64 = 128 << 10;

/// What a direct read may keep alive beyond its length.
const ALIGNMENT_BYTES: u64 = 12 << 10;

/// Rows on their way to being entries.
#[derive(Default)]
pub struct Wanted {
    /// Each with its checksum.
    entries: Vec<(Entry, u32)>,
    /// The entries whose payloads are in segments.
    placed: Vec<(usize, Place)>,
    payload_bytes: usize,
}

impl Wanted {
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    pub fn push(&mut self, index: LogIndex, row: &Row) {
        self.payload_bytes += row.payload_bytes();
        let payload = match row.payload {
            Payload::Inline(bytes) => Bytes::copy_from_slice(bytes),
            Payload::Placed(place) => {
                self.placed.push((self.entries.len(), place));
                Bytes::new()
            }
        };
        let entry = Entry {
            index,
            term: row.term,
            kind: row.kind,
            span: row.span,
            payload,
        };
        self.entries.push((entry, row.crc));
    }

    /// The entries as far as the index has them, with no payloads.
    pub fn into_bare(self) -> Vec<Entry> {
        let bare = |(entry, _)| Entry {
            payload: Bytes::new(),
            ..entry
        };
        self.entries.into_iter().map(bare).collect()
    }

    /// Returns each entry, and whether its payload is intact. The caller has held a pin since
    /// before it read the rows.
    pub fn load(
        mut self,
        shared: &Shared,
        caching: Caching,
    ) -> Result<impl Iterator<Item = (Entry, bool)> + use<>> {
        fetch(shared, self.placed, caching, |slot, payload| {
            self.entries[slot].0.payload = payload;
        })?;
        Ok(self.entries.into_iter().map(|(entry, crc)| {
            let intact = crc_fast::crc32_iscsi(&entry.payload) == crc;
            (entry, intact)
        }))
    }
}

/// Hands over the bytes at each place, with its number, in any order. What the disk has lost
/// reads as zeros, and is left to the payload's checksum. Those places are returned.
pub fn fetch(
    shared: &Shared,
    mut places: Vec<(usize, Place)>,
    caching: Caching,
    mut each: impl FnMut(usize, Bytes),
) -> Result<Vec<Place>> {
    places.sort_unstable_by_key(|&(_, place)| place);
    let open_segment = shared.ledger.lock().position.segment;
    let plan = |run: &[(usize, Place)]| {
        let (first, last) = (run[0].1, run[run.len() - 1].1);
        let len = last.end() - first.offset;
        // The cache reads ahead, and could keep zeros that a direct write is about to replace.
        match first.segment < open_segment && len <= MAX_CACHED_BYTES {
            true => (first, len, caching),
            false => (first, len, Caching::Bypassed),
        }
    };
    // The disk then has all the small reads at once, and is waited for only once.
    for (first, len, caching) in runs(&places).map(plan) {
        if caching == Caching::Allowed {
            (shared.disk).expect(first.segment, first.offset..first.offset + len);
        }
    }
    let mut read = |run: &[(usize, Place)]| {
        let (first, len, caching) = plan(run);
        let bytes = (shared.disk).read(first.segment, first.offset, len as usize, caching)?;
        let wanted: u64 = run.iter().map(|(_, place)| u64::from(place.len)).sum();
        let kept_bytes = match caching {
            Caching::Allowed => len,
            Caching::Bypassed => len + ALIGNMENT_BYTES,
        };
        let share = wanted * 4 >= kept_bytes * 3;
        for &(slot, place) in run {
            let payload = &bytes[(place.offset - first.offset) as usize..][..place.len as usize];
            match share {
                true => each(slot, bytes.slice_ref(payload)),
                false => each(slot, Bytes::copy_from_slice(payload)),
            }
        }
        Ok(())
    };

    let mut lost = Vec::new();
    for run in runs(&places) {
        if !survives(read(run))? {
            for one in run {
                if run.len() == 1 || !survives(read(&[*one]))? {
                    lost.push(*one);
                }
            }
        }
    }
    for &(slot, place) in &lost {
        each(slot, vec![0; place.len as usize].into());
    }
    Ok(lost.into_iter().map(|(_, place)| place).collect())
}

fn survives(read: Result<()>) -> Result<bool> {
    match read {
        Err(DiskError::Damaged(_)) => Ok(false),
        read => read.map(|()| true),
    }
}

fn runs(mut places: &[(usize, Place)]) -> impl Iterator<Item = &[(usize, Place)]> {
    std::iter::from_fn(move || {
        places.first()?;
        places.split_off(..neighbours(places))
    })
}

/// How many of the first places one read should cover.
fn neighbours(places: &[(usize, Place)]) -> usize {
    let start = places[0].1.offset;
    let near = places.windows(2).take_while(|pair| {
        let (before, place) = (pair[0].1, pair[1].1);
        place.segment == before.segment
            && (before.end()..=before.end() + MAX_GAP_BYTES).contains(&place.offset)
            && place.end() - start <= MAX_READ_BYTES
    });
    1 + near.count()
}
