//! The body of a read. The fields of a large record are decompressed only as they are sent, so
//! what it holds does not grow with the record.

use std::collections::VecDeque;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};

use crate::client::{Fields, escape, escaped_bytes, escapes_badly, write_fields, write_stored};
use crate::ids::PartitionIndex;
use crate::record::{BatchError, Extent, Outline, Unfolding, Unpacked};

/// About the most that a connection copies at a time, and so holds without a lease.
pub const CHUNK_BYTES: usize = 64 << 10;
/// Of a large field. Base64 needs a multiple of three.
const PIECE_BYTES: usize = 48 << 10;

#[derive(Default)]
pub struct Body {
    parts: VecDeque<Part>,
    source: Option<Box<Unfolding>>,
    total_bytes: usize,
}

enum Part {
    Bytes(Bytes),
    Field(Extent, Spelling),
}

#[derive(Clone, Copy)]
enum Spelling {
    Raw,
    Escaped,
    Base64,
}

impl FromIterator<Bytes> for Body {
    fn from_iter<T: IntoIterator<Item = Bytes>>(pieces: T) -> Self {
        let mut body = Self::default();
        pieces.into_iter().for_each(|piece| body.push(piece));
        body
    }
}

impl Body {
    /// One field of a large record, byte for byte.
    pub fn of_field(outline: &Outline, field: Extent) -> Result<Self, BatchError> {
        Ok(Self {
            source: Some(Box::new(outline.unfold_to(field.start)?)),
            total_bytes: field.len(),
            parts: [Part::Field(field, Spelling::Raw)].into(),
        })
    }

    fn push(&mut self, bytes: Bytes) {
        self.total_bytes += bytes.len();
        self.parts.push_back(Part::Bytes(bytes));
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// About how much memory it keeps.
    pub fn held_bytes(&self) -> usize {
        let parts = self.parts.iter().map(|part| match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Field(..) => 4 * size_of::<Part>(),
        });
        parts.sum::<usize>() + self.source.as_deref().map_or(0, Unfolding::held_bytes)
    }

    /// Empty at the end. A long part comes in slices of up to `slice_bytes`, which keep all of it
    /// alive. The rest is copied together.
    pub fn next_chunk(&mut self, slice_bytes: usize) -> Result<Bytes, BatchError> {
        if let Some(Part::Bytes(bytes)) = self.parts.front_mut()
            && bytes.len() >= PIECE_BYTES
        {
            let slice = bytes.split_to(bytes.len().min(slice_bytes));
            if bytes.is_empty() {
                self.parts.pop_front();
            }
            return Ok(slice);
        }
        let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(self.total_bytes));
        while chunk.len() < PIECE_BYTES
            && let Some(part) = self.parts.front_mut()
        {
            let is_sent = match (part, &mut self.source) {
                (Part::Bytes(bytes), _) => {
                    let length = bytes.len().min(CHUNK_BYTES - chunk.len());
                    chunk.extend_from_slice(&bytes[..length]);
                    bytes.advance(length);
                    bytes.is_empty()
                }
                (Part::Field(extent, spelling), Some(source)) => {
                    let mut piece = Vec::new();
                    source.read(extent, PIECE_BYTES, &mut piece)?;
                    match spelling {
                        Spelling::Raw => chunk.extend_from_slice(&piece),
                        Spelling::Escaped => escape(&mut chunk, &piece),
                        Spelling::Base64 => chunk.extend(STANDARD.encode(piece).into_bytes()),
                    }
                    extent.start == extent.end
                }
                (Part::Field(..), None) => unreachable!("a field comes with its source"),
            };
            if is_sent {
                self.parts.pop_front();
            }
        }
        Ok(chunk.into())
    }
}

/// A body of JSON, as it is being written.
pub struct Page {
    /// What comes before `text`.
    body: Body,
    pub text: Vec<u8>,
}

impl Page {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            body: Body::default(),
            text: Vec::with_capacity(bytes),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.body.total_bytes == 0
    }

    /// A page takes at most one large record.
    pub fn add(&mut self, partition: PartitionIndex, record: &Unpacked) -> Result<(), BatchError> {
        match record {
            Unpacked::Whole(record) => write_stored(&mut self.text, partition, record),
            Unpacked::Large(outline) => self.add_large(partition, outline)?,
        }
        Ok(())
    }

    fn add_large(&mut self, partition: PartitionIndex, large: &Outline) -> Result<(), BatchError> {
        let fields = Fields {
            offset: large.offset,
            timestamp: large.timestamp,
            key: large.key.as_ref(),
            value: large.value.as_ref(),
            headers: &large.headers,
        };
        let (mut source, mut outcome) = (large.unfold_to(large.extent.start)?, Ok(()));
        write_fields(&mut self.text, partition, fields, |text, extent| {
            let surveyed = outcome.clone().and_then(|()| survey(&mut source, extent));
            outcome = surveyed.map(|(spelling, spelled_bytes)| {
                text.extend_from_slice(match spelling {
                    Spelling::Base64 => b"_base64\":\"",
                    _ => b"\":\"",
                });
                self.body.push(Bytes::copy_from_slice(text));
                self.body
                    .parts
                    .push_back(Part::Field(extent.clone(), spelling));
                self.body.total_bytes += spelled_bytes;
                text.clear();
                text.push(b'"');
            });
        });
        drop(source);
        outcome?;
        self.body.source = Some(Box::new(large.unfold_to(large.extent.start)?));
        Ok(())
    }

    pub fn finish(mut self) -> Body {
        self.text.shrink_to_fit();
        self.body.push(self.text.into());
        self.body
    }
}

/// How JSON will spell a field, and in how many bytes.
fn survey(source: &mut Unfolding, field: &Extent) -> Result<(Spelling, usize), BatchError> {
    let base64 = (Spelling::Base64, field.len().div_ceil(3) * 4);
    let (mut unread, mut piece, mut spelled_bytes) = (field.clone(), Vec::new(), 0);
    while !unread.is_empty() {
        source.read(&mut unread, PIECE_BYTES, &mut piece)?;
        let whole_bytes = match str::from_utf8(&piece) {
            Ok(text) => text.len(),
            // The rest of a character may be in the next piece.
            Err(cut) if cut.error_len().is_none() && !unread.is_empty() => cut.valid_up_to(),
            Err(_) => return Ok(base64),
        };
        spelled_bytes += escaped_bytes(&piece[..whole_bytes]);
        piece.drain(..whole_bytes);
        if escapes_badly(field.len(), spelled_bytes) {
            return Ok(base64);
        }
    }
    Ok((Spelling::Escaped, spelled_bytes))
}
