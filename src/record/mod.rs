//! Kafka's record batches, which are also what Plait stores. Uses only `ids`.

mod batch;
mod codec;
mod glimpse;
mod large;
mod marker;
mod partitioner;
mod rewrite;
mod snappy;
mod source;
mod wire;

use bytes::Bytes;

pub use batch::{Batch, Census};
pub use codec::Codec;
pub use glimpse::Glimpse;
pub use large::{Extent, Outline, Unfolding, Unpacked};
pub use marker::{Marker, Permit};
pub use partitioner::partition_for_key;
pub use wire::MAX_HEADERS;

use crate::ids::{Offset, ProducerId, Timestamp};

/// One record, with its bytes borrowed from its batch where that was not compressed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Record {
    /// The bytes in its key, value and headers.
    pub fn payload_bytes(&self) -> usize {
        let length = |field: &Option<Bytes>| field.as_ref().map_or(0, Bytes::len);
        let headers = self
            .headers
            .iter()
            .map(|(key, value)| key.len() + length(value));
        length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }

    /// No fewer bytes than it takes in a batch, whatever its offset and time.
    pub fn most_batched_bytes(&self) -> usize {
        wire::most_bytes(self)
    }
}

/// Who wrote an idempotent batch, and its place among their batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: ProducerId,
    pub epoch: i16,
    pub first: i32,
}

impl Sequence {
    /// The next batch's, after one of this many records.
    pub fn after(self, count: i32) -> Self {
        let first = self.first.wrapping_add(count) & i32::MAX;
        Self { first, ..self }
    }
}

/// The fixed fields at the front of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: Offset,
    /// The offsets that the batch spans.
    pub offset_count: i32,
    pub max_timestamp: Timestamp,
    pub sequence: Option<Sequence>,
}

impl Header {
    /// The offset after the last that the batch spans.
    pub fn end_offset(&self) -> Offset {
        Offset(self.base_offset.0 + i64::from(self.offset_count))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub batch_bytes: usize,
    pub decompressed_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes are damaged: a bad checksum, or a length that does not fit.
    #[error("{0}")]
    Corrupt(String),
    /// The bytes are whole, but break a rule.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
}

#[cfg(test)]
mod tests;
