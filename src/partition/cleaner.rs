//! One replica's pass over its own rows. It learns the latest offset of each key written since
//! the last pass, as many as fit its memory, and then rewrites the rows without what those
//! supersede. It goes from old to new, so a crash never leaves a value without its tombstone.

use bytes::BytesMut;

use super::View;
use super::aborts::Aborted;
use super::compaction::Point;
use super::latest::Latest;
use crate::ids::{GroupId, LogIndex, Offset, Timestamp};
use crate::record::{Batch, BatchError, Record};
use crate::replica::{Cleaned, Rewrite, Rows};
use crate::storage::{Entry, EntryKind, Read, Seek};

#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub memory_bytes: usize,
    /// How much one step reads.
    pub step_bytes: usize,
}

pub struct Pass {
    group: GroupId,
    edition: u32,
    step_bytes: usize,
    first_row: LogIndex,
    start_bytes: u64,
    goal: Point,
    /// Where the last pass ended.
    dirty: Offset,
    latest: Latest,
    aborted: Aborted,
    stage: Stage,
    next_row: LogIndex,
    kept_bytes: u64,
    /// What will hold once the pass is over.
    cleaned: Cleaned,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Learning,
    Sifting,
    Over,
}

impl View {
    pub fn is_clean(&self, rows: Rows) -> bool {
        let compaction = &self.upkeep.compaction;
        rows.cleaned.end >= compaction.goal.offset && rows.cleaned.purged >= compaction.purged
    }

    /// Whether a pass is due, and the floor allows it.
    pub fn needs_cleaning(&self, rows: Rows) -> bool {
        !self.is_clean(rows) && rows.floor >= self.upkeep.compaction.goal.index
    }
}

impl Pass {
    /// Before its first read, the replica must take [`Pass::opening`], and sync all its writes.
    pub fn new(group: GroupId, view: &View, rows: Rows, effort: Effort) -> Self {
        let (start, compaction) = (view.upkeep.start, &view.upkeep.compaction);
        let goal = compaction.goal;
        let dirty = rows.cleaned.end.max(start.offset.min(goal.offset));
        Self {
            group,
            edition: rows.edition,
            step_bytes: effort.step_bytes,
            first_row: start.dropped.next(),
            start_bytes: start.bytes,
            goal,
            dirty,
            latest: Latest::new(dirty, goal.offset, effort.memory_bytes),
            aborted: view.aborted(start.offset, goal.offset),
            stage: Stage::Learning,
            next_row: start.dropped.next(),
            kept_bytes: 0,
            cleaned: Cleaned {
                end: goal.offset,
                purged: compaction.purged,
                ..Default::default()
            },
        }
    }

    /// A step that changes nothing. Once it is answered, the replica has queued its earlier writes.
    pub fn opening(&self) -> Rewrite {
        Rewrite {
            edition: self.edition,
            ..Default::default()
        }
    }

    /// What to read next, unless the pass is over.
    pub fn read(&self) -> Option<Read> {
        let seek = match self.stage {
            Stage::Learning => Seek::Offset(self.dirty),
            Stage::Sifting => Seek::First,
            Stage::Over => return None,
        };
        Some(Read {
            group: self.group,
            within: self.next_row..=self.goal.index,
            seek,
            max_bytes: self.step_bytes,
        })
    }

    /// Takes what that read found. The replica must take the result before the next step's.
    pub fn step(&mut self, rows: Vec<Entry>) -> Result<Rewrite, BatchError> {
        let mut rewrite = self.opening();
        if let Some(last) = rows.last() {
            self.next_row = last.index.next();
        }
        if self.stage == Stage::Learning {
            if rows.is_empty() || !self.learn(&rows)? {
                (self.stage, self.next_row) = (Stage::Sifting, self.first_row);
            }
            return Ok(rewrite);
        }

        let mut end_bytes = rows.is_empty().then_some(self.goal.bytes);
        for row in rows {
            let span = row.span;
            rewrite.rows.extend(self.sift(row)?);
            if span.end_offset > self.cleaned.end {
                end_bytes = Some(span.end_bytes);
                break;
            }
        }
        if let Some(end_bytes) = end_bytes {
            self.cleaned.removed_bytes =
                end_bytes.saturating_sub(self.start_bytes + self.kept_bytes);
            (self.stage, rewrite.cleaned) = (Stage::Over, Some(self.cleaned));
        }
        Ok(rewrite)
    }

    /// False once memory is full, which leaves the rest of the goal to the next pass.
    fn learn(&mut self, rows: &[Entry]) -> Result<bool, BatchError> {
        let rows = rows.iter().filter(|row| row.kind == EntryKind::Records);
        for batch in rows.flat_map(|row| Batch::split(row.payload.clone())) {
            let batch = batch?;
            if batch.is_marker() || self.aborted.of(&batch).is_some() {
                continue;
            }
            for record in batch.records() {
                let Record { key, offset, .. } = record?;
                if let Some(key) = key.filter(|_| offset >= self.dirty)
                    && !self.latest.insert(&key, offset)
                {
                    self.cleaned.end = offset;
                    self.cleaned.purged = self.cleaned.purged.min(offset);
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The row as it should be, if that differs. Rows without records have done their work.
    fn sift(&mut self, mut row: Entry) -> Result<Option<Entry>, BatchError> {
        let (mut kept, mut is_whole) = (Vec::new(), row.kind == EntryKind::Records);
        if is_whole {
            for batch in Batch::split(row.payload.clone()) {
                let batch = batch?;
                if let Some(stays) = self.stays_whole(&batch) {
                    is_whole &= stays;
                    kept.extend(stays.then_some(batch));
                    continue;
                }
                let mut drops = false;
                kept.extend(batch.retain(|record| {
                    let stays = self.stays(record);
                    drops |= !stays;
                    stays
                })?);
                is_whole &= !drops;
            }
        }
        let size_bytes = kept.iter().map(|batch| batch.bytes().len()).sum();
        self.kept_bytes += size_bytes as u64;
        if is_whole {
            return Ok(None);
        }
        let mut payload = BytesMut::with_capacity(size_bytes);
        kept.iter()
            .for_each(|batch| payload.extend_from_slice(batch.bytes()));
        let times = kept.iter().map(|batch| batch.header().max_timestamp);
        row.span.max_timestamp = times.fold(Timestamp::NONE, Timestamp::max);
        row.payload = payload.freeze();
        Ok(Some(row))
    }

    /// The verdict on a marker or an aborted batch, whose keys count for nothing. An abort's marker
    /// is the tombstone of its records: a client that has met one of them waits for it.
    fn stays_whole(&mut self, batch: &Batch) -> Option<bool> {
        let offset = batch.header().base_offset;
        match batch.marker() {
            None => self.aborted.of(batch).map(|_| false),
            Some(_) if offset >= self.cleaned.end => Some(true),
            Some(marker) if marker.commits || offset < self.cleaned.purged => Some(false),
            Some(_) => {
                self.cleaned.tombstones_end = Offset(offset.0 + 1);
                Some(true)
            }
        }
    }

    /// A record without a key was written before the topic was compacted, and nothing replaces it.
    fn stays(&mut self, record: &Record) -> bool {
        let offset = record.offset;
        let Some(key) = record.key.as_ref().filter(|_| offset < self.cleaned.end) else {
            return true;
        };
        let is_tombstone = record.value.is_none();
        if self.latest.supersedes(key, offset) || (is_tombstone && offset < self.cleaned.purged) {
            return false;
        }
        if is_tombstone {
            self.cleaned.tombstones_end = Offset(offset.0 + 1);
        }
        true
    }
}
