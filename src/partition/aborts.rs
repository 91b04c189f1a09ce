//! The aborted transactions whose records a partition may still hold.

use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;

use crate::ids::{Offset, ProducerId};
use crate::record::Batch;
use crate::replica::to_cbor;

pub(super) const TAG: u8 = 3;
/// They are copied, stored and dropped this many at a time.
const CHUNK: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Abort {
    #[n(0)]
    pub producer: ProducerId,
    #[n(1)]
    pub first: Offset,
    #[n(2)]
    pub(super) marker: Offset,
    /// No transaction that was aborted later begins before this.
    #[n(3)]
    pub(super) stable: Offset,
}

/// In order of marker, and cheap to clone. A chunk is never empty, and is known by its first marker.
#[derive(Clone, Debug, Default)]
pub(super) struct Aborts(Arc<Vec<Arc<Vec<Abort>>>>);

impl Aborts {
    /// Rounded up to whole chunks.
    pub fn count(&self) -> usize {
        self.0.len() * CHUNK
    }

    /// Returns the chunk that has changed.
    pub fn push(&mut self, abort: Abort) -> Offset {
        let chunks = Arc::make_mut(&mut self.0);
        if let Some(last) = chunks.last_mut().filter(|last| last.len() < CHUNK) {
            Arc::make_mut(last).push(abort);
            return last[0].marker;
        }
        chunks.push(Arc::new(vec![abort]));
        abort.marker
    }

    /// Drops the chunks that end below an offset, and returns them.
    pub fn prune(&mut self, below: Offset) -> Vec<Offset> {
        let passed = self.passed(below);
        let gone = Arc::make_mut(&mut self.0).drain(..passed);
        gone.map(|chunk| chunk[0].marker).collect()
    }

    fn passed(&self, offset: Offset) -> usize {
        (self.0).partition_point(|chunk| chunk[chunk.len() - 1].marker < offset)
    }

    /// Those with records or a marker that may lie in `from..to`.
    pub fn between(&self, from: Offset, to: Offset) -> Aborted {
        let mut found = FxHashMap::<_, Vec<_>>::default();
        let later = self.0[self.passed(from)..].iter().flat_map(|it| it.iter());
        for abort in later.skip_while(|abort| abort.marker < from) {
            if abort.first < to {
                found.entry(abort.producer).or_default().push(*abort);
            }
            if abort.stable >= to {
                break;
            }
        }
        Aborted(found)
    }

    pub fn key(chunk: Offset) -> Bytes {
        [&[TAG][..], &chunk.0.to_be_bytes()].concat().into()
    }

    pub fn value(&self, chunk: Offset) -> Option<Bytes> {
        let place = self.0.binary_search_by_key(&chunk, |it| it[0].marker);
        Some(to_cbor(&*self.0[place.ok()?]))
    }

    pub fn dump(&self) -> impl Iterator<Item = (Bytes, Bytes)> {
        let chunks = self.0.iter();
        chunks.map(|chunk| (Self::key(chunk[0].marker), to_cbor(&**chunk)))
    }

    /// Takes those of a checkpoint's keys that begin with [`TAG`].
    pub fn restore(keys: Vec<&(Bytes, Bytes)>) -> Result<Self, String> {
        let mut chunks = Vec::new();
        for (_, value) in keys {
            let chunk: Vec<Abort> = minicbor::decode(value)
                .map_err(|error| format!("aborted transactions cannot be read: {error}"))?;
            chunks.extend((!chunk.is_empty()).then(|| Arc::new(chunk)));
        }
        chunks.sort_by_key(|chunk| chunk[0].marker);
        Ok(Self(Arc::new(chunks)))
    }
}

/// The aborted transactions of a stretch of the log, by producer.
#[derive(Debug, Default)]
pub struct Aborted(FxHashMap<ProducerId, Vec<Abort>>);

impl Aborted {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one that a batch is in, or is the marker of.
    pub fn of(&self, batch: &Batch) -> Option<Abort> {
        let header = batch.header();
        let own = self.0.get(&header.sequence?.producer)?;
        let next = own.get(own.partition_point(|abort| abort.marker < header.base_offset))?;
        (next.first <= header.base_offset).then_some(*next)
    }
}
