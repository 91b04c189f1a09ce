//! Reads a record that is too large to hold, a piece at a time. Only a compressed batch has one.

use std::ops::Range;

use super::batch::RECORDS;
use super::source::{Decompressed, Kept, Source};
use super::{Batch, BatchError, Record, wire};
use crate::ids::{Offset, Timestamp};

/// Where a field lies among its batch's decompressed bytes.
pub type Extent = Range<usize>;

pub enum Unpacked {
    Whole(Record),
    Large(Box<Outline>),
}

impl Unpacked {
    pub fn offset(&self) -> Offset {
        match self {
            Self::Whole(record) => record.offset,
            Self::Large(outline) => outline.offset,
        }
    }
}

/// A record without its bytes. Its fields lie in the order that they are listed here.
pub struct Outline {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Extent>,
    pub value: Option<Extent>,
    pub headers: Vec<(Extent, Option<Extent>)>,
    /// The whole record.
    pub extent: Extent,
    batch: Batch,
}

impl Batch {
    /// As [`Self::records`], but only outlines one that decompresses to over `most_bytes`.
    pub fn unpack(
        &self,
        most_bytes: usize,
    ) -> impl Iterator<Item = Result<Unpacked, BatchError>> + use<> {
        let (batch, origin) = (self.clone(), self.origin());
        self.walk(move |source, length| match source {
            Kept::Decompressed(source) if length > most_bytes => {
                let (start, mut headers) = (source.position(), Vec::new());
                let note = |key, value| headers.push((key, value));
                let fields = wire::read_body(&mut Measuring(source), length, note)?;
                let (offset, timestamp) = origin.place(&fields);
                Ok(Unpacked::Large(Box::new(Outline {
                    offset,
                    timestamp,
                    key: fields.key,
                    value: fields.value,
                    headers,
                    extent: start..start + length,
                    batch: batch.clone(),
                })))
            }
            source => origin.record(source, length).map(Unpacked::Whole),
        })
    }
}

impl Outline {
    /// Decompresses its batch as far as `position`, which may take long.
    pub fn unfold_to(&self, position: usize) -> Result<Unfolding, BatchError> {
        let compressed = self.batch.bytes().slice(RECORDS..);
        let compressed_bytes = compressed.len();
        let mut source = Decompressed::new(self.batch.codec(), compressed, usize::MAX)?;
        source.field(position)?;
        Ok(Unfolding {
            source,
            compressed_bytes,
        })
    }
}

/// A batch's decompressed bytes, which can be read only forwards.
pub struct Unfolding {
    source: Decompressed,
    compressed_bytes: usize,
}

impl Unfolding {
    /// About how much memory it keeps: the batch, and the codec's window.
    pub fn held_bytes(&self) -> usize {
        self.compressed_bytes + (1 << super::codec::WINDOW_LOG)
    }

    /// Appends up to `most_bytes` from the front of `extent`, and takes them off it.
    pub fn read(
        &mut self,
        extent: &mut Extent,
        most_bytes: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), BatchError> {
        let length = extent.len().min(most_bytes);
        self.source.field(extent.start - self.source.position())?;
        extent.start += length;
        out.reserve(length);
        self.source.pass(length, |run| out.extend_from_slice(run))
    }
}

struct Measuring<'a>(&'a mut Decompressed);

impl Source for Measuring<'_> {
    type Field = Extent;

    fn byte(&mut self) -> Result<u8, BatchError> {
        self.0.byte()
    }

    fn field(&mut self, length: usize) -> Result<Extent, BatchError> {
        let start = self.0.position();
        self.0.field(length).map(|()| start..start + length)
    }

    fn position(&self) -> usize {
        self.0.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.0.at_end()
    }
}
