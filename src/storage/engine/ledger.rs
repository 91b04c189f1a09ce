//! Counts the bytes that rows point to in each segment, which is what reclaim goes by.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Shared;
use super::schema::{
    Keys, MARK_ROWS, MARKS, POSITION, Place, Position, ROWS, Row, USAGES, Usage, mark_key,
    mark_prefix, numbers, row_key, usage_key,
};
use crate::ids::{GroupId, LogIndex};
use crate::storage::disk::{Batch, Caching, Index, SegmentId};
use crate::storage::error::{DiskError, Result};

/// What the index holds, as of its last batch.
pub struct Ledger {
    pub position: Position,
    pub usage: BTreeMap<SegmentId, Usage>,
    /// Whether a chore is on its way to the index.
    pub chore_pending: bool,
    /// About how much has been deleted from the index since it was last compacted.
    pub dropped_bytes: u64,
}

impl Ledger {
    pub fn load(index: &dyn Index) -> Result<Self> {
        let Some(position) = index.get(POSITION)? else {
            return Err(DiskError::Damaged("the index is empty".into()));
        };
        let mut usage = BTreeMap::new();
        Keys::under(&[USAGES]).scan(index, |key, value| {
            let [segment] = numbers(key)?;
            usage.insert(SegmentId(segment), Usage::decode(value)?);
            Ok(())
        })?;
        Ok(Self {
            position: Position::decode(&position)?,
            usage,
            chore_pending: false,
            dropped_bytes: 0,
        })
    }
}

/// What the batch being built changes in the ledger.
#[derive(Default)]
pub struct Tally {
    usage: BTreeMap<SegmentId, Usage>,
    /// The first and last of the rows that were dropped unseen.
    unseen: Option<[(GroupId, LogIndex); 2]>,
    pub dropped_bytes: u64,
    pub ends_chore: bool,
}

impl Tally {
    pub fn gain(&mut self, shared: &Shared, place: Place) {
        self.usage(shared, place.segment).live_bytes += u64::from(place.len);
    }

    pub fn lose(&mut self, shared: &Shared, place: Place) {
        let usage = self.usage(shared, place.segment);
        usage.live_bytes = usage.live_bytes.saturating_sub(place.len.into());
    }

    /// Notes rows that are dropped without a look at where they point.
    pub fn lose_unseen(&mut self, group: GroupId, rows: &RangeInclusive<LogIndex>) {
        let (first, last) = ((group, *rows.start()), (group, *rows.end()));
        let [low, high] = self.unseen.unwrap_or([first, last]);
        self.unseen = Some([low.min(first), high.max(last)]);
    }

    pub fn recount(&mut self, shared: &Shared, segment: SegmentId) -> Result<()> {
        let rows = survivors(&*shared.index, segment)?;
        let usage = Usage {
            live_bytes: rows.iter().map(|(.., place)| u64::from(place.len)).sum(),
            stale: false,
        };
        self.usage.insert(segment, usage);
        Ok(())
    }

    /// Adds the counts to the batch, writes it, and only then lets reclaim see them.
    pub fn commit(mut self, shared: &Shared, batch: &mut Batch, position: Position) -> Result<()> {
        if let Some([first, last]) = self.unseen {
            self.doubt(shared, first, last)?;
        }
        for (&segment, usage) in &self.usage {
            match usage.live_bytes {
                0 => batch.delete(&usage_key(segment)),
                _ => batch.put(&usage_key(segment), |out| usage.encode(out)),
            }
        }
        batch.put(POSITION, |out| position.encode(out));
        shared.index.write(batch)?;

        let mut ledger = shared.ledger.lock();
        ledger.position = position;
        ledger.dropped_bytes = ledger.dropped_bytes.saturating_add(self.dropped_bytes);
        ledger.chore_pending &= !self.ends_chore;
        for (segment, usage) in self.usage {
            match usage.live_bytes {
                0 => ledger.usage.remove(&segment),
                _ => ledger.usage.insert(segment, usage),
            };
        }
        Ok(())
    }

    /// Makes stale the count of every segment that these rows may have pointed to.
    fn doubt(
        &mut self,
        shared: &Shared,
        first: (GroupId, LogIndex),
        last: (GroupId, LogIndex),
    ) -> Result<()> {
        let mut usage = shared.ledger.lock().usage.clone();
        usage.extend(&self.usage);
        let mut marks = Keys::under(&[MARKS]).cursor(&*shared.index, Caching::Bypassed);
        for (segment, _) in usage.into_iter().filter(|(_, usage)| !usage.stale) {
            marks.seek(&mark_key(segment, first.0, first.1));
            let end = mark_key(segment, last.0, last.1);
            if marks.get()?.is_some_and(|(key, _)| key <= &end[..]) {
                self.usage(shared, segment).stale = true;
            }
        }
        Ok(())
    }

    fn usage(&mut self, shared: &Shared, segment: SegmentId) -> &mut Usage {
        self.usage.entry(segment).or_insert_with(|| {
            let known = shared.ledger.lock().usage.get(&segment).copied();
            known.unwrap_or_default()
        })
    }
}

/// The rows that point to a segment, in order.
pub fn survivors(index: &dyn Index, segment: SegmentId) -> Result<Vec<(GroupId, LogIndex, Place)>> {
    let mut found = Vec::new();
    let mut rows = Keys::under(&[ROWS]).cursor(index, Caching::Bypassed);
    let mut head = None;
    Keys::under(&mark_prefix(segment)).scan(index, |key, _| {
        let [_, group, run] = numbers(key)?;
        let (group, start) = (GroupId(group), run * MARK_ROWS);
        // A seek among deleted rows would walk through all of them, for each mark anew.
        if head.is_none_or(|(of, _)| of != group) {
            head = Some((group, super::reader::head(index, group)?));
        }
        let marked = LogIndex(start)..=LogIndex(start + (MARK_ROWS - 1));
        let Some(marked) = head.and_then(|(_, head)| head.rows_in(&marked)) else {
            return Ok(());
        };
        let last = row_key(group, *marked.end());
        rows.seek(&row_key(group, *marked.start()));
        while let Some((key, value)) = rows.get()?.filter(|(key, _)| *key <= &last[..]) {
            if let Some(place) = Row::decode(value)?.place()
                && place.segment == segment
            {
                let [_, index] = numbers(key)?;
                found.push((group, LogIndex(index), place));
            }
            if key == last {
                break;
            }
            rows.advance();
        }
        Ok(())
    })?;
    Ok(found)
}
