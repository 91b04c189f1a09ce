//! Finds rows, and reads them.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Shared;
use super::fetch::Wanted;
use super::schema::{Head, Keys, Row, head_key, numbers, row_key};
use crate::ids::{GroupId, LogIndex, Offset};
use crate::storage::disk::{Caching, Cursor, Index};
use crate::storage::error::Result;
use crate::storage::{Entry, Read, ReadError, Seek};

/// Sees what has been indexed. Any number may run at once.
#[derive(Clone)]
pub struct Reader {
    pub(super) shared: Arc<Shared>,
}

/// What a read found: good entries, and the bad one that it ended before, if any.
#[derive(Debug, Default)]
pub struct Reading {
    pub entries: Vec<Entry>,
    pub damaged: Option<Damage>,
}

/// A row with a bad payload, which held the offsets `from..to`.
#[derive(Clone, Copy, Debug)]
pub struct Damage {
    pub index: LogIndex,
    pub from: Offset,
    pub to: Offset,
}

impl Reading {
    pub fn into_result(self) -> Result<Vec<Entry>, ReadError> {
        match self.damaged {
            Some(Damage { index, from, to }) if self.entries.is_empty() => {
                Err(ReadError::Damaged { index, from, to })
            }
            _ => Ok(self.entries),
        }
    }
}

impl Reader {
    /// An error is the index's or the disk's. A bad payload is part of the answer.
    pub fn read(&self, read: &Read) -> Result<Reading> {
        let mut reading = Reading::default();
        let _pin = self.shared.pins.read();
        let mut wanted = Wanted::default();
        self.select(read, &mut wanted)?;
        for (entry, intact) in wanted.load(&self.shared, Caching::Allowed)? {
            if !intact {
                reading.damaged = Some(Damage {
                    index: entry.index,
                    from: self.offset_before(read.group, entry.index)?,
                    to: entry.span.end_offset,
                });
                break;
            }
            reading.entries.push(entry);
        }
        Ok(reading)
    }

    /// Reads only as far as the group's checkpoint. Those rows are committed, so frames that have
    /// yet to be indexed can drop or compact them, but never replace them.
    pub fn read_checkpointed(&self, read: &Read) -> Result<Reading> {
        let applied = head(&*self.shared.index, read.group)?.applied;
        let within = *read.within.start()..=applied.min(*read.within.end());
        self.read(&Read { within, ..*read })
    }

    /// What a read would find, without the payloads.
    pub fn read_bare(&self, read: &Read) -> Result<Reading> {
        let mut wanted = Wanted::default();
        self.select(read, &mut wanted)?;
        Ok(Reading {
            entries: wanted.into_bare(),
            damaged: None,
        })
    }

    /// Adds the rows that a read takes to `wanted`.
    pub(super) fn select(&self, read: &Read, wanted: &mut Wanted) -> Result<()> {
        if read.within.is_empty() {
            return Ok(());
        }
        let index = &*self.shared.index;
        let mut rows = Rows {
            cursor: Keys::rows(read.group, &read.within).cursor(index, Caching::Allowed),
            group: read.group,
        };
        // Starting at the head's lowest row saves a walk through deleted ones. It is read after
        // the cursor is made, so it hides only rows that have since been dropped.
        let lowest = head(index, read.group)?.lowest;
        if lowest > *read.within.end() || !rows.find(lowest.max(*read.within.start()), read.seek)? {
            return Ok(());
        }
        rows.settle(read.seek)?;
        let mut allows = read.allowance();
        while let Some((index, row)) = rows.here()?
            && allows(row.payload_bytes())
        {
            wanted.push(index, &row);
            rows.cursor.advance();
        }
        Ok(())
    }

    /// Where the row before this one ended.
    fn offset_before(&self, group: GroupId, row: LogIndex) -> Result<Offset> {
        let index = &*self.shared.index;
        let (from, to) = (row_key(group, LogIndex(0)), row_key(group, row));
        let mut cursor = index.cursor(&from, &to, Caching::Allowed);
        cursor.seek_last();
        match cursor.get()? {
            Some((_, value)) => Ok(Row::decode(value)?.span.end_offset),
            None => Ok(head(index, group)?.trimmed_offset),
        }
    }
}

/// A group's head, which is blank if there is no such group.
pub fn head(index: &dyn Index, group: GroupId) -> Result<Head> {
    let value = index.get(&head_key(group))?;
    value.map_or(Ok(Head::default()), |value| Head::decode(&value))
}

/// A cursor over some rows of one group.
struct Rows<'a> {
    cursor: Box<dyn Cursor + 'a>,
    group: GroupId,
}

impl Rows<'_> {
    fn here(&self) -> Result<Option<(LogIndex, Row<'_>)>> {
        let Some((key, value)) = self.cursor.get()? else {
            return Ok(None);
        };
        let [_, index] = numbers(key)?;
        Ok(Some((LogIndex(index), Row::decode(value)?)))
    }

    /// The index of the row here, and how far it falls short.
    fn measure(&self, seek: Seek) -> Result<Option<(u64, i128)>> {
        let here = self.here()?;
        Ok(here.map(|(index, row)| (index.0, seek.shortfall(&row.span))))
    }

    fn seek(&mut self, index: u64) {
        self.cursor.seek(&row_key(self.group, LogIndex(index)));
    }

    /// Moves on from the row that `find` found, for what no search can find.
    fn settle(&mut self, seek: Seek) -> Result<()> {
        let mut latest = None;
        while let Some((index, Row { span, .. })) = self.here()?
            && (seek == Seek::LatestTime || seek.passes_over(&span))
        {
            latest = latest.max(Some((span.max_timestamp, Reverse(index))));
            self.cursor.advance();
        }
        if let (Seek::LatestTime, Some((_, Reverse(index)))) = (seek, latest) {
            self.seek(index.0);
        }
        Ok(())
    }

    /// Moves to the first row from `start` on that reaches `seek`, and says whether there is one.
    fn find(&mut self, start: LogIndex, seek: Seek) -> Result<bool> {
        self.seek(start.0);
        let (mut low, mut low_short) = match self.measure(seek)? {
            Some(first @ (_, 1..)) => first,
            first => return Ok(first.is_some()),
        };
        self.cursor.seek_last();
        let Some((mut high, mut high_short @ ..=0)) = self.measure(seek)? else {
            return Ok(false);
        };
        // The row at `low` falls short, and the first one from `high` on does not. Interpolation
        // is quick on an even log, and every third step halves the range whatever the log is like.
        let mut steps = 0;
        while high - low > 1 {
            steps += 1;
            let share = match steps % 3 {
                0 => 0.5,
                _ => low_short as f64 / (low_short - high_short) as f64,
            };
            let stride = ((high - low) as f64 * share).ceil() as u64;
            let probe = low + stride.clamp(1, high - low - 1);
            self.seek(probe);
            match self.measure(seek)? {
                Some((index, short @ 1..)) if index < high => (low, low_short) = (index, short),
                found => (high, high_short) = (probe, found.map_or(0, |(_, short)| short.min(0))),
            }
        }
        self.seek(high);
        Ok(true)
    }
}
