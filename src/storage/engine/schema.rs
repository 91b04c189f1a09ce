//! The index's keys and values. Numbers are big-endian, so keys sort as their numbers do.
//!
//! | Key                        | Value                                        |
//! |----------------------------|----------------------------------------------|
//! | `h` group                  | [`Head`]                                     |
//! | `k` group key              | A value of the group's checkpoint            |
//! | `m` segment group index/32 | Nothing: rows here may point to this segment |
//! | `p`                        | [`Position`]                                 |
//! | `r` group index            | [`Row`]                                      |
//! | `u` segment                | [`Usage`]                                    |

use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};

use crate::ids::{GroupId, LogIndex, Offset, ReplicaId, Term, Timestamp};
use crate::storage::disk::{Caching, Cursor, Index, SegmentId};
use crate::storage::error::{DiskError, Result};
use crate::storage::{EntryKind, HardState, Span, note};

pub const HEADS: u8 = b'h';
pub const CHECKPOINTS: u8 = b'k';
pub const MARKS: u8 = b'm';
pub const POSITION: &[u8] = b"p";
pub const ROWS: u8 = b'r';
pub const USAGES: u8 = b'u';

/// How many consecutive indexes share a mark.
pub const MARK_ROWS: u64 = 32;

fn key<const LEN: usize>(table: u8, numbers: &[u64]) -> [u8; LEN] {
    let mut key = [table; LEN];
    let mut rest = &mut key[1..];
    numbers.iter().for_each(|&number| rest.put_u64(number));
    key
}

pub fn head_key(group: GroupId) -> [u8; 9] {
    key(HEADS, &[group.0])
}

pub fn checkpoint_prefix(group: GroupId) -> [u8; 9] {
    key(CHECKPOINTS, &[group.0])
}

pub fn mark_prefix(segment: SegmentId) -> [u8; 9] {
    key(MARKS, &[segment.0])
}

pub fn mark_key(segment: SegmentId, group: GroupId, index: LogIndex) -> [u8; 25] {
    key(MARKS, &[segment.0, group.0, index.0 / MARK_ROWS])
}

pub fn row_key(group: GroupId, index: LogIndex) -> [u8; 17] {
    key(ROWS, &[group.0, index.0])
}

pub fn usage_key(segment: SegmentId) -> [u8; 9] {
    key(USAGES, &[segment.0])
}

/// The numbers that a key is made of.
pub fn numbers<const N: usize>(mut key: &[u8]) -> Result<[u64; N]> {
    key.try_get_u8()?;
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = key.try_get_u64()?;
    }
    Ok(numbers)
}

/// The keys in `from..to`.
pub struct Keys {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}

impl Keys {
    pub fn all_from(from: &[u8]) -> Self {
        let (from, to) = (from.to_vec(), vec![u8::MAX]);
        Self { from, to }
    }

    pub fn under(prefix: &[u8]) -> Self {
        Self::between(prefix, prefix)
    }

    /// The range must not be empty.
    pub fn rows(group: GroupId, within: &RangeInclusive<LogIndex>) -> Self {
        Self::between(
            &row_key(group, *within.start()),
            &row_key(group, *within.end()),
        )
    }

    fn between(from: &[u8], last_prefix: &[u8]) -> Self {
        let mut to = last_prefix.to_vec();
        while to.pop_if(|byte| *byte == u8::MAX).is_some() {}
        if let Some(byte) = to.last_mut() {
            *byte += 1;
        }
        let from = from.to_vec();
        Self { from, to }
    }

    pub fn cursor<'a>(&self, index: &'a dyn Index, caching: Caching) -> Box<dyn Cursor + 'a> {
        index.cursor(&self.from, &self.to, caching)
    }

    /// Visits each key and its value.
    pub fn scan(
        &self,
        index: &dyn Index,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.cursor(index, Caching::Bypassed);
        cursor.seek(&self.from);
        while let Some((key, value)) = cursor.get()? {
            visit(key, value)?;
            cursor.advance();
        }
        Ok(())
    }
}

/// Every tag is under a checksum, so one that is unknown was written so, and is not damage.
pub fn unknown_tag(of: &str, tag: u8) -> DiskError {
    note::too_new(&format!("a stored {of}"), tag)
}

/// An index, an id or a position in a file. None comes near this limit, which keeps their sums
/// from overflowing.
pub fn get_bounded(from: &mut &[u8]) -> Result<u64> {
    match from.try_get_u64()? {
        number if number < 1 << 56 => Ok(number),
        number => Err(DiskError::Damaged(format!(
            "a stored record has the impossible number {number}"
        ))),
    }
}

pub fn put_slice(out: &mut Vec<u8>, slice: &[u8]) {
    out.put_u32(length(slice));
    out.put_slice(slice);
}

pub fn get_slice<'a>(from: &mut &'a [u8]) -> Result<&'a [u8]> {
    let requested = from.try_get_u32()? as usize;
    let available = from.len();
    Ok(from.split_off(..requested).ok_or(bytes::TryGetError {
        requested,
        available,
    })?)
}

pub fn length(slice: &[u8]) -> u32 {
    u32::try_from(slice.len()).expect("requests are limited to far less than 4 GiB")
}

/// How much of the journal the index reflects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The last frame that is wholly indexed.
    pub frame: u64,
    /// Where the next frame begins, unless it is at the start of a later segment.
    pub segment: SegmentId,
    pub offset: u64,
    /// How many operations of that next frame are indexed too.
    pub ops: u64,
}

impl Position {
    pub fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.frame, self.segment.0, self.offset, self.ops] {
            out.put_u64(number);
        }
    }

    pub fn decode(mut from: &[u8]) -> Result<Self> {
        Ok(Self {
            frame: from.try_get_u64()?,
            segment: SegmentId(from.try_get_u64()?),
            offset: from.try_get_u64()?,
            ops: from.try_get_u64()?,
        })
    }
}

/// How much of a segment rows point to. A segment without any has no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Exact, unless `stale`. Never too low.
    pub live_bytes: u64,
    pub stale: bool,
}

impl Usage {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.live_bytes);
        out.put_u8(self.stale.into());
    }

    pub fn decode(mut from: &[u8]) -> Result<Self> {
        Ok(Self {
            live_bytes: from.try_get_u64()?,
            stale: from.try_get_u8()? != 0,
        })
    }
}

/// All that is known of a group without reading its rows or its checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub hard_state: HardState,
    pub applied: LogIndex,
    pub last: LogIndex,
    /// No row lies outside `lowest..=highest`. Above `last`, `highest` is exact.
    pub lowest: LogIndex,
    pub highest: LogIndex,
    /// Where the last trimmed row ended.
    pub trimmed_offset: Offset,
}

impl Default for Head {
    fn default() -> Self {
        Self {
            hard_state: HardState::default(),
            applied: LogIndex(0),
            last: LogIndex(0),
            lowest: LogIndex(u64::MAX),
            highest: LogIndex(0),
            trimmed_offset: Offset(0),
        }
    }
}

impl Head {
    /// The part of a range that may hold rows.
    pub fn rows_in(&self, range: &RangeInclusive<LogIndex>) -> Option<RangeInclusive<LogIndex>> {
        let rows = self.lowest.max(*range.start())..=self.highest.min(*range.end());
        (!rows.is_empty()).then_some(rows)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        put_hard_state(out, &self.hard_state);
        for index in [self.applied, self.last, self.lowest, self.highest] {
            out.put_u64(index.0);
        }
        out.put_i64(self.trimmed_offset.0);
    }

    pub fn decode(mut from: &[u8]) -> Result<Self> {
        Ok(Self {
            hard_state: get_hard_state(&mut from)?,
            applied: LogIndex(from.try_get_u64()?),
            last: LogIndex(from.try_get_u64()?),
            lowest: LogIndex(from.try_get_u64()?),
            highest: LogIndex(from.try_get_u64()?),
            trimmed_offset: Offset(from.try_get_i64()?),
        })
    }
}

pub fn put_hard_state(out: &mut Vec<u8>, state: &HardState) {
    for number in [state.term.0, state.vote.0, state.commit.0] {
        out.put_u64(number);
    }
}

pub fn get_hard_state(from: &mut &[u8]) -> Result<HardState> {
    Ok(HardState {
        term: Term(from.try_get_u64()?),
        vote: ReplicaId(from.try_get_u64()?),
        commit: LogIndex(from.try_get_u64()?),
    })
}

/// Where in the journal a payload lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u64,
    pub len: u32,
}

impl Place {
    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.len)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.segment.0);
        out.put_u64(self.offset);
        out.put_u32(self.len);
    }

    pub fn decode(from: &mut &[u8]) -> Result<Self> {
        Ok(Self {
            segment: SegmentId(get_bounded(from)?),
            offset: get_bounded(from)?,
            len: from.try_get_u32()?,
        })
    }
}

/// An entry, without its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub term: Term,
    pub kind: EntryKind,
    pub span: Span,
    /// CRC-32C of the payload.
    pub crc: u32,
    pub payload: Payload<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    Inline(&'a [u8]),
    Placed(Place),
}

impl<'a> Row<'a> {
    pub fn place(&self) -> Option<Place> {
        match self.payload {
            Payload::Inline(_) => None,
            Payload::Placed(place) => Some(place),
        }
    }

    pub fn payload_bytes(&self) -> usize {
        match self.payload {
            Payload::Inline(bytes) => bytes.len(),
            Payload::Placed(place) => place.len as usize,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(match self.kind {
            EntryKind::Records => 1,
            EntryKind::Command => 2,
            EntryKind::Membership => 3,
        });
        out.put_u64(self.term.0);
        out.put_i64(self.span.end_offset.0);
        out.put_u64(self.span.end_bytes);
        out.put_i64(self.span.high_timestamp.0);
        out.put_i64(self.span.max_timestamp.0);
        out.put_i64(self.span.written_at.0);
        out.put_u32(self.crc);
        match self.payload {
            Payload::Inline(bytes) => {
                out.put_u8(1);
                put_slice(out, bytes);
            }
            Payload::Placed(place) => {
                out.put_u8(2);
                place.encode(out);
            }
        }
    }

    pub fn decode(mut value: &'a [u8]) -> Result<Self> {
        Self::take(&mut value)
    }

    /// Decodes a row that something else follows.
    pub fn take(from: &mut &'a [u8]) -> Result<Self> {
        Ok(Self {
            kind: match from.try_get_u8()? {
                1 => EntryKind::Records,
                2 => EntryKind::Command,
                3 => EntryKind::Membership,
                tag => return Err(unknown_tag("entry", tag)),
            },
            term: Term(from.try_get_u64()?),
            span: Span {
                end_offset: Offset(from.try_get_i64()?),
                end_bytes: from.try_get_u64()?,
                high_timestamp: Timestamp(from.try_get_i64()?),
                max_timestamp: Timestamp(from.try_get_i64()?),
                written_at: Timestamp(from.try_get_i64()?),
            },
            crc: from.try_get_u32()?,
            payload: match from.try_get_u8()? {
                1 => Payload::Inline(get_slice(from)?),
                2 => Payload::Placed(Place::decode(from)?),
                tag => return Err(unknown_tag("payload", tag)),
            },
        })
    }
}
