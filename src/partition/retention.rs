//! Where a partition starts, and when that moves. A record's age counts from when its leader wrote
//! it, because its own timestamp may be anything.

use std::time::Duration;

use minicbor::{Decode, Encode};

use super::Command;
use crate::config::TopicSettings;
use crate::ids::{LogIndex, Offset, Timestamp};
use crate::record::Batch;
use crate::storage::{Entry, EntryKind, Seek, Span};

/// A cut waits until a limit is passed by a twentieth, up to these, so that it drops many rows.
const SLACK_DIVISOR: u32 = 20;
const MOST_SLACK: Duration = Duration::from_secs(10);
const MOST_SLACK_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Start {
    #[n(0)]
    pub(super) offset: Offset,
    /// The rows up to here hold nothing from `offset` on.
    #[n(1)]
    pub(super) dropped: LogIndex,
    /// The `end_bytes` of those rows.
    #[n(2)]
    pub(super) bytes: u64,
    /// At most the first row that is left, if any is. It shows that nothing is due without a read.
    #[n(3)]
    pub(super) first: Option<First>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct First {
    #[n(0)]
    written_at: Timestamp,
    #[n(1)]
    end_bytes: u64,
}

impl From<Span> for First {
    fn from(span: Span) -> Self {
        Self {
            written_at: span.written_at,
            end_bytes: span.end_bytes,
        }
    }
}

/// Which records to drop. It takes a read of the first row that stays to turn it into a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Those below an offset, which is at most the end of the log.
    Before(Offset),
    /// The rows that are not above both of these.
    Through {
        written_at: Timestamp,
        end_bytes: u64,
    },
}

impl Start {
    /// Takes the start that an entry with this span names.
    pub(super) fn advance(&mut self, to: Self, span: Span) {
        // Two cuts may cross, and either may be the further in either respect.
        let first = if to.dropped >= self.dropped {
            to.first
        } else {
            self.first
        };
        self.offset = self.offset.max(to.offset);
        self.dropped = self.dropped.max(to.dropped);
        self.bytes = self.bytes.max(to.bytes);
        self.first = first.filter(|_| self.offset < span.end_offset);
    }

    /// The cut that is due. It leaves at least `retention.bytes`, as Kafka does.
    pub(super) fn cut(
        &self,
        span: Span,
        removed_bytes: u64,
        settings: &TopicSettings,
        now: Timestamp,
    ) -> Option<Cut> {
        let first = self.first?;
        let (mut written_at, mut end_bytes, mut is_due) = (Timestamp(i64::MIN), 0, false);
        if let Some(limit) = settings.retention {
            written_at = now.minus(limit);
            is_due = first.written_at <= written_at.minus(MOST_SLACK.min(limit / SLACK_DIVISOR));
        }
        if let Some(limit) = settings.retention_bytes {
            end_bytes = span
                .end_bytes
                .saturating_sub(limit.saturating_add(removed_bytes));
            let slack_bytes = MOST_SLACK_BYTES.min(limit / u64::from(SLACK_DIVISOR));
            is_due |= first.end_bytes + slack_bytes <= end_bytes;
        }
        is_due.then_some(Cut::Through {
            written_at,
            end_bytes,
        })
    }
}

impl Cut {
    /// Finds the first row that stays.
    pub fn seek(self) -> Seek {
        match self {
            Self::Before(offset) => Seek::Offset(offset),
            Self::Through {
                written_at,
                end_bytes,
            } => Seek::Beyond {
                written_at,
                end_bytes,
            },
        }
    }

    /// The command for a log that had applied this much, where a read found `stays`. `None` if
    /// the read came too soon to find it.
    pub fn command(self, applied: LogIndex, span: Span, stays: Option<&Entry>) -> Option<Command> {
        let start = match stays {
            Some(row) => {
                let records = (row.kind == EntryKind::Records).then_some(&row.payload);
                let batch = records.and_then(|it| Batch::split(it.clone()).next()?.ok());
                let size_bytes = records.map_or(0, |records| records.len() as u64);
                Start {
                    offset: match self {
                        Self::Before(offset) => offset,
                        _ => batch.map_or(row.span.end_offset, |it| it.header().base_offset),
                    },
                    dropped: LogIndex(row.index.0 - 1),
                    bytes: row.span.end_bytes.saturating_sub(size_bytes),
                    first: Some(row.span.into()),
                }
            }
            None if self.seek().is_reached_by(&span) => return None,
            None => Start {
                offset: span.end_offset,
                dropped: applied,
                bytes: span.end_bytes,
                first: Some(span.into()),
            },
        };
        Some(Command::MoveStart(start))
    }
}
