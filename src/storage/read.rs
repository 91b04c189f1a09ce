//! What a reader asks for. The store and the cache of recent entries follow the same rules.

use std::ops::RangeInclusive;

use super::Span;
use crate::ids::{GroupId, LogIndex, Offset, Timestamp};

/// Where in a log a read begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    /// At the first row.
    First,
    /// At the first row whose `end_offset` is above this.
    Offset(Offset),
    /// At the first row whose `max_timestamp` is at least this.
    Time(Timestamp),
    /// At the first row with the highest `max_timestamp`. This visits every row.
    LatestTime,
    /// At the first row that is above both of these.
    Beyond {
        written_at: Timestamp,
        end_bytes: u64,
    },
}

/// A read of the rows `within` a range. It returns rows in order, from `seek`: the first whole,
/// whatever its size, then more while payloads stay under `max_bytes`, ending before a bad one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub group: GroupId,
    pub within: RangeInclusive<LogIndex>,
    pub seek: Seek,
    pub max_bytes: usize,
}

impl Seek {
    /// How far a row falls short of the first that may be the one sought. It is zero or less
    /// from that row on.
    pub(super) fn shortfall(self, span: &Span) -> i128 {
        match self {
            Self::First | Self::LatestTime => 0,
            Self::Beyond {
                written_at,
                end_bytes,
            } => {
                let time = i128::from(written_at.0) - i128::from(span.written_at.0);
                1 + time.max(i128::from(end_bytes) - i128::from(span.end_bytes))
            }
            Self::Offset(offset) => i128::from(offset.0) + 1 - i128::from(span.end_offset.0),
            Self::Time(time) => i128::from(time.0) - i128::from(span.high_timestamp.0),
        }
    }

    /// A row may owe its `high_timestamp` to a record that has since been dropped.
    pub(super) fn passes_over(self, span: &Span) -> bool {
        matches!(self, Self::Time(time) if span.max_timestamp < time)
    }

    pub fn is_reached_by(self, span: &Span) -> bool {
        self.shortfall(span) <= 0
    }
}

impl Read {
    /// Returns a test that is given each payload's size in turn, and says whether it is taken.
    pub(super) fn allowance(&self) -> impl FnMut(usize) -> bool + use<> {
        let max_bytes = self.max_bytes;
        let mut taken_bytes: Option<usize> = None;
        move |bytes| {
            let first = taken_bytes.is_none();
            let total = taken_bytes.unwrap_or(0).saturating_add(bytes);
            taken_bytes = Some(total);
            first || total <= max_bytes
        }
    }
}
