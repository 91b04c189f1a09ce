//! The records that make up a queue, and the keys that a checkpoint keeps them under.
//!
//! A key is the queue's name after its length in one byte, then a tag, then a member's id, or a
//! topic's id, a partition and perhaps an offset. Its value is the last record for it.

use bytes::{BufMut, Bytes};
use minicbor::{Decode, Encode};

use super::ledger::{Front, Run};
use super::state::Head;
use super::{Member, Shelf, Source};
use crate::ids::Offset;

/// Sets one part of a queue or, with `None`, removes it. The head goes last, and a front after
/// its runs and shelves.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum Record {
    #[n(0)]
    Head(#[n(0)] Option<Head>),
    #[n(1)]
    Member(#[n(0)] String, #[n(1)] Option<Member>),
    #[n(2)]
    Front(#[n(0)] Source, #[n(1)] Option<Front>),
    #[n(3)]
    Run(#[n(0)] Source, #[n(1)] Offset, #[n(2)] Option<Run>),
    #[n(4)]
    Shelf(#[n(0)] Source, #[n(1)] Offset, #[n(2)] Option<Shelf>),
    /// How far a partition of the dead-letter topic has been redriven.
    #[n(5)]
    Redriven(#[n(0)] Source, #[n(1)] Option<Offset>),
}

impl Record {
    pub fn is_removal(&self) -> bool {
        matches!(
            self,
            Self::Head(None)
                | Self::Member(_, None)
                | Self::Front(_, None)
                | Self::Run(_, _, None)
                | Self::Shelf(_, _, None)
                | Self::Redriven(_, None)
        )
    }

    pub fn key(&self, queue: &str) -> Bytes {
        let (tag, id, source, offset) = match self {
            Self::Head(_) => (0, "", None, None),
            Self::Member(id, _) => (1, id.as_str(), None, None),
            Self::Front(source, _) => (2, "", Some(source), None),
            Self::Run(source, first, _) => (3, "", Some(source), Some(first)),
            Self::Shelf(source, first, _) => (4, "", Some(source), Some(first)),
            Self::Redriven(source, _) => (5, "", Some(source), None),
        };
        let mut key = Vec::with_capacity(queue.len() + id.len() + 30);
        key.put_u8(queue.len() as u8);
        key.put_slice(queue.as_bytes());
        key.put_u8(tag);
        key.put_slice(id.as_bytes());
        if let Some(source) = source {
            key.put_slice(&source.topic.0);
            key.put_i32(source.partition.0);
        }
        if let Some(offset) = offset {
            key.put_i64(offset.0);
        }
        key.into()
    }
}

pub(super) fn queue_of(key: &[u8]) -> Option<&str> {
    let (length, rest) = key.split_first()?;
    str::from_utf8(rest.get(..usize::from(*length))?).ok()
}
