//! The operations that a frame lists, and that the index is built from.

use bytes::{Buf, BufMut};

use super::schema::{
    Place, Row, get_bounded, get_hard_state, get_slice, put_hard_state, put_slice, unknown_tag,
};
use crate::ids::{GroupId, LogIndex};
use crate::storage::HardState;
use crate::storage::disk::SegmentId;
use crate::storage::error::{DiskError, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    Group(GroupId, GroupOp<'a>),
    Chore(Chore),
}

/// In a frame, a row's place is counted from the frame's start, and its segment is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupOp<'a> {
    HardState(HardState),
    Append(LogIndex, Row<'a>),
    Stage(LogIndex, Row<'a>),
    Repair(LogIndex, Row<'a>),
    Rewrite(LogIndex, Row<'a>),
    Truncate { after: LogIndex },
    Trim { through: LogIndex },
    Applied(LogIndex),
    PutKey(&'a [u8], &'a [u8]),
    DeleteKey(&'a [u8]),
    ClearKeys,
    Destroy,
}

/// What reclaim asks of the index. It goes through the journal, to be ordered with the writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chore {
    Relocate(Vec<Move>),
    Recount(SegmentId),
}

/// Points a row at a copy of its payload, if it still points at the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub group: GroupId,
    pub index: LogIndex,
    pub from: Place,
    pub to: Place,
}

const HARD_STATE: u8 = 1;
const APPEND: u8 = 2;
const STAGE: u8 = 3;
const REPAIR: u8 = 4;
const TRUNCATE: u8 = 5;
const TRIM: u8 = 6;
const APPLIED: u8 = 7;
const PUT_KEY: u8 = 8;
const DELETE_KEY: u8 = 9;
const CLEAR_KEYS: u8 = 10;
const DESTROY: u8 = 11;
const RELOCATE: u8 = 12;
const RECOUNT: u8 = 13;
const REWRITE: u8 = 14;

impl GroupOp<'_> {
    pub fn encode(&self, group: GroupId, out: &mut Vec<u8>) {
        out.put_u8(match self {
            Self::HardState(_) => HARD_STATE,
            Self::Append(..) => APPEND,
            Self::Stage(..) => STAGE,
            Self::Repair(..) => REPAIR,
            Self::Rewrite(..) => REWRITE,
            Self::Truncate { .. } => TRUNCATE,
            Self::Trim { .. } => TRIM,
            Self::Applied(_) => APPLIED,
            Self::PutKey(..) => PUT_KEY,
            Self::DeleteKey(_) => DELETE_KEY,
            Self::ClearKeys => CLEAR_KEYS,
            Self::Destroy => DESTROY,
        });
        out.put_u64(group.0);
        match self {
            Self::HardState(state) => put_hard_state(out, state),
            Self::Append(index, row)
            | Self::Stage(index, row)
            | Self::Repair(index, row)
            | Self::Rewrite(index, row) => {
                out.put_u64(index.0);
                row.encode(out);
            }
            Self::Truncate { after: index }
            | Self::Trim { through: index }
            | Self::Applied(index) => out.put_u64(index.0),
            Self::PutKey(key, value) => {
                put_slice(out, key);
                put_slice(out, value);
            }
            Self::DeleteKey(key) => put_slice(out, key),
            Self::ClearKeys | Self::Destroy => {}
        }
    }
}

impl Chore {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Relocate(moves) => {
                out.put_u8(RELOCATE);
                out.put_u64(moves.len() as u64);
                for moved in moves {
                    out.put_u64(moved.group.0);
                    out.put_u64(moved.index.0);
                    moved.from.encode(out);
                    moved.to.encode(out);
                }
            }
            Self::Recount(segment) => {
                out.put_u8(RECOUNT);
                out.put_u64(segment.0);
            }
        }
    }
}

impl<'a> Op<'a> {
    /// Decodes the first operation, and leaves the rest.
    pub fn take(from: &mut &'a [u8]) -> Result<Self> {
        let (tag, number) = (from.try_get_u8()?, from.try_get_u64()?);
        let index = |from: &mut &[u8]| get_bounded(from).map(LogIndex);
        let op = match tag {
            HARD_STATE => GroupOp::HardState(get_hard_state(from)?),
            APPEND => GroupOp::Append(index(from)?, Row::take(from)?),
            STAGE => GroupOp::Stage(index(from)?, Row::take(from)?),
            REPAIR => GroupOp::Repair(index(from)?, Row::take(from)?),
            REWRITE => GroupOp::Rewrite(index(from)?, Row::take(from)?),
            TRUNCATE => GroupOp::Truncate {
                after: LogIndex(from.try_get_u64()?),
            },
            TRIM => GroupOp::Trim {
                through: LogIndex(from.try_get_u64()?),
            },
            APPLIED => GroupOp::Applied(index(from)?),
            PUT_KEY => GroupOp::PutKey(get_slice(from)?, get_slice(from)?),
            DELETE_KEY => GroupOp::DeleteKey(get_slice(from)?),
            CLEAR_KEYS => GroupOp::ClearKeys,
            DESTROY => GroupOp::Destroy,
            RELOCATE => {
                let moves = (0..number).map(|_| {
                    let moved = Move {
                        group: GroupId(from.try_get_u64()?),
                        index: index(from)?,
                        from: Place::decode(from)?,
                        to: Place::decode(from)?,
                    };
                    match moved.from.len == moved.to.len {
                        true => Ok(moved),
                        false => Err(DiskError::Damaged("a move changes a length".into())),
                    }
                });
                return Ok(Self::Chore(Chore::Relocate(moves.collect::<Result<_>>()?)));
            }
            RECOUNT => return Ok(Self::Chore(Chore::Recount(SegmentId(number)))),
            _ => return Err(unknown_tag("operation", tag)),
        };
        Ok(Self::Group(GroupId(number), op))
    }
}
