//! Looks through a batch without keeping its payloads, and cuts one down to some of its records.

use bytes::{BufMut, Bytes, BytesMut};

use super::batch::{RECORD_COUNT, RECORDS, seal};
use super::source::{Kept, Plain, Source};
use super::{Batch, BatchError, wire};
use crate::ids::{Offset, Timestamp};

/// A record's place and time, and those of its headers that have short names.
pub struct Glimpse {
    pub offset: Offset,
    pub timestamp: Timestamp,
    /// A value that is not short is `None`.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Glimpse {
    pub const SHORT_BYTES: usize = 64;
}

/// Passes over each field that is not short.
struct Glancing<'a>(&'a mut Kept);

impl Source for Glancing<'_> {
    type Field = Option<Bytes>;

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.0.byte()
    }

    fn field(&mut self, length: usize) -> Result<Option<Bytes>, BatchError> {
        match self.0 {
            _ if length <= Glimpse::SHORT_BYTES => self.0.field(length).map(Some),
            Kept::Plain(source) => source.field(length).map(|()| None),
            Kept::Decompressed(source) => source.field(length).map(|()| None),
        }
    }

    fn position(&self) -> usize {
        self.0.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.0.at_end()
    }
}

impl Batch {
    /// Slow if the batch is compressed.
    pub fn glimpses(&self) -> impl Iterator<Item = Result<Glimpse, BatchError>> + use<> {
        let origin = self.origin();
        self.walk(move |source, length| {
            let mut headers = Vec::new();
            let keep = |name: Option<Bytes>, value: Option<Option<Bytes>>| {
                headers.extend(name.map(|name| (name, value.flatten())));
            };
            let fields = wire::read_body(&mut Glancing(source), length, keep)?;
            let (offset, timestamp) = origin.place(&fields);
            Ok(Glimpse {
                offset,
                timestamp,
                headers,
            })
        })
    }

    /// Whether every offset that it spans has a record.
    pub fn is_dense(&self) -> bool {
        self.record_count() == self.header().offset_count
    }

    /// A copy with only the records below `end` that `keep` chooses, which spans the same offsets,
    /// as after compaction. A compressed batch stays whole.
    pub fn excerpt(&self, end: Offset, keep: impl Fn(Offset) -> bool) -> Result<Self, BatchError> {
        if self.is_compressed() {
            return Ok(self.clone());
        }
        let (head, body) = self.bytes().split_at(RECORDS);
        let (mut source, origin) = (Plain::new(body), self.origin());
        let (mut kept, mut count) = (Vec::<std::ops::Range<usize>>::new(), 0);
        for _ in 0..self.record_count() {
            let start = source.position();
            let (offset, _) = origin.place(&wire::read(&mut source, |(), _| {})?);
            if offset >= end {
                break;
            }
            if keep(offset) {
                count += 1;
                match kept.last_mut() {
                    Some(last) if last.end == start => last.end = source.position(),
                    _ => kept.push(start..source.position()),
                }
            }
        }
        let size_bytes: usize = kept.iter().map(|extent| extent.len()).sum();
        let mut out = BytesMut::with_capacity(RECORDS + size_bytes);
        out.put_slice(&head[..RECORD_COUNT]);
        out.put_i32(count);
        for extent in kept {
            out.put_slice(&body[extent]);
        }
        Self::split_first(&mut seal(out))
    }
}
