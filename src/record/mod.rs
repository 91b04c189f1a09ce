//! Kafka's record batches, which are also what Plait stores. Uses only `ids`.

use bytes::{Bytes, BytesMut};

use crate::ids::{Offset, ProducerId, Term, Timestamp};

/// One record, with its bytes borrowed from its batch where that was not compressed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Who wrote an idempotent batch, and its place among their batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer: ProducerId,
    pub epoch: i16,
    pub first: i32,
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

/// One whole batch that is known to be sound.
#[derive(Clone, Debug)]
pub struct Batch {}

#[allow(unused_variables)]
impl Batch {
    /// Checks everything about the one batch that a client sent. Slow if it is compressed.
    pub fn validate(bytes: Bytes, limits: Limits) -> Result<Self, BatchError> {
        todo!()
    }

    /// Builds an uncompressed batch of at least one record. Their offsets are ignored.
    pub fn build(records: &[Record], sequence: Option<Sequence>) -> Self {
        todo!()
    }

    /// Splits batches that were validated before they were stored. Checks only their framing.
    pub fn split(stored: Bytes) -> impl Iterator<Item = Result<Self, BatchError>> {
        std::iter::empty()
    }

    pub fn header(&self) -> &Header {
        todo!()
    }

    pub fn bytes(&self) -> &Bytes {
        todo!()
    }

    pub fn is_compressed(&self) -> bool {
        todo!()
    }

    /// Appends a copy to `out`, with its offset and leader epoch filled in.
    pub fn stamp_into(&self, out: &mut BytesMut, base_offset: Offset, term: Term) {
        todo!()
    }

    /// The records, one at a time. A compressed batch is decompressed as a stream.
    pub fn records(&self) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
        std::iter::empty()
    }
}
