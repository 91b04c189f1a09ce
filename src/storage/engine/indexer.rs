//! The second stage of a write: turn synced frames into rows. Recovery takes the same path.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Shared;
use super::frame::Frame;
use super::ledger::Tally;
use super::op::{Chore, GroupOp, Move, Op};
use super::schema::{
    HEADS, Head, Keys, MARK_ROWS, Payload, Position, Row, checkpoint_prefix, head_key, mark_key,
    numbers, row_key,
};
use crate::ids::{GroupId, LogIndex};
use crate::storage::disk::{Batch, Caching, SegmentId};
use crate::storage::error::Result;

const MAX_BATCH_BYTES: usize = 1 << 20;

/// Up to this many keys are deleted one by one, since each deleted range slows every read.
const MAX_POINT_DELETES: usize = 256;

/// Replaying this much of a batch takes about as long as replaying eight times as much payload.
const BATCH_WEIGHT: u64 = 8;

const NO_ROW: LogIndex = LogIndex(0);
const MAX_ROW: LogIndex = LogIndex(u64::MAX);

#[derive(Clone, Copy, Default)]
struct Group {
    head: Head,
    /// The mark that was written last, which the next row most likely shares.
    mark: (SegmentId, u64),
}

/// After any error, it must not be used again.
pub struct Indexer {
    shared: Arc<Shared>,
    groups: FxHashMap<GroupId, Group>,
    position: Position,
    batch: Batch,
    tally: Tally,
    /// The groups that the batch changes, and whether it changes more than their heads.
    touched: FxHashMap<GroupId, bool>,
    /// The row that the last operation rewrote. The batch holds no later row of its group.
    rewritten: Option<(GroupId, LogIndex)>,
    /// How many more dropped rows the current frame may visit.
    scan_rows: u64,
    /// The work that a restart would have to redo, in bytes of journal.
    replay_bytes: u64,
}

impl Indexer {
    pub(super) fn load(shared: Arc<Shared>) -> Result<Self> {
        let mut groups = FxHashMap::<GroupId, Group>::default();
        Keys::under(&[HEADS]).scan(&*shared.index, |key, value| {
            let [group] = numbers(key)?;
            groups.entry(GroupId(group)).or_default().head = Head::decode(value)?;
            Ok(())
        })?;
        let position = shared.ledger.lock().position;
        Ok(Self {
            shared,
            groups,
            position,
            batch: Batch::default(),
            tally: Tally::default(),
            touched: FxHashMap::default(),
            rewritten: None,
            scan_rows: 0,
            replay_bytes: 0,
        })
    }

    /// Indexes synced frames, which must follow the last without a gap.
    pub fn index<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) -> Result<()> {
        frames.into_iter().try_for_each(|frame| self.add(frame))?;
        self.commit()?;
        if self.replay_bytes >= self.shared.tuning.replay_bytes {
            self.start_flush()?;
        }
        Ok(())
    }

    /// Sets what is indexed on its way to disk, if anything is not there yet.
    pub fn start_flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.replay_bytes) {
            0 => Ok(()),
            _ => self.shared.index.start_flush(),
        }
    }

    /// Makes what is indexed durable, so that a restart need not replay it.
    pub fn flush(&mut self) -> Result<()> {
        self.replay_bytes = 0;
        self.shared.index.flush()
    }

    /// Flushes for the last time.
    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        self.shared.index.stop();
        self.shared.segments.retire(self.position.frame, &[])
    }

    /// Ends recovery. Durably moves past whatever a crash left between here and that place.
    pub(super) fn resume_at(&mut self, segment: SegmentId, offset: u64) -> Result<Position> {
        (self.position.segment, self.position.offset) = (segment, offset);
        self.commit()?;
        self.flush()?;
        Ok(self.position)
    }

    /// Every group, in order.
    pub(super) fn heads(&self) -> impl Iterator<Item = (GroupId, Head)> {
        let mut groups: Vec<GroupId> = self.groups.keys().copied().collect();
        groups.sort_unstable();
        groups.into_iter().map(|id| (id, self.groups[&id].head))
    }

    /// Adds a frame to the batch. The batch may be written part way through, because the position
    /// counts operations, and a restart goes on from there.
    pub(super) fn add(&mut self, frame: &Frame) -> Result<()> {
        assert_eq!(
            frame.number,
            self.position.frame + 1,
            "frames come in order"
        );
        (self.position.segment, self.position.offset) = (frame.segment, frame.offset);
        self.scan_rows = self.shared.tuning.scan_rows;
        let mut ops = &frame.ops[..];
        for _ in 0..self.position.ops {
            Op::take(&mut ops)?;
        }
        while !ops.is_empty() {
            match Op::take(&mut ops)? {
                Op::Group(id, op) => self.apply(id, op, frame)?,
                Op::Chore(chore) => self.do_chore(&chore)?,
            }
            self.position.ops += 1;
            if self.batch.size_bytes() >= MAX_BATCH_BYTES {
                self.commit()?;
            }
        }
        self.replay_bytes += frame.bytes;
        self.position = Position {
            frame: frame.number,
            segment: frame.segment,
            offset: frame.offset + frame.bytes,
            ops: 0,
        };
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.position == self.shared.ledger.lock().position {
            return Ok(());
        }
        for (id, _) in self.touched.drain() {
            match self.groups.get(&id) {
                Some(group) => self.batch.put(&head_key(id), |out| group.head.encode(out)),
                None => self.batch.delete(&head_key(id)),
            }
        }
        self.touched.shrink_to(1024);
        std::mem::take(&mut self.tally).commit(&self.shared, &mut self.batch, self.position)?;
        self.replay_bytes += BATCH_WEIGHT * self.batch.size_bytes() as u64;
        self.batch.clear();
        Ok(())
    }

    fn apply(&mut self, id: GroupId, op: GroupOp, frame: &Frame) -> Result<()> {
        use GroupOp::*;
        let mut group = self.groups.get(&id).copied().unwrap_or_default();
        let dropped = match op {
            Append(index, _) | Stage(index, _) => Some(index..=MAX_ROW),
            Truncate { after } => (after < MAX_ROW).then(|| after.next()..=MAX_ROW),
            Trim { through } => Some(NO_ROW..=through),
            Destroy => Some(NO_ROW..=MAX_ROW),
            _ => None,
        };
        let dropped = dropped.and_then(|range| group.head.rows_in(&range));

        // The index cannot be read through the batch.
        let reads =
            dropped.is_some() || matches!(op, Repair(..) | Rewrite(..) | ClearKeys | Destroy);
        let follows = matches!((self.rewritten.take(), op),
            (Some((last_id, last)), Rewrite(index, _)) if last_id == id && last < index);
        if reads && !follows && self.touched.get(&id) == Some(&true) {
            self.commit()?;
        }
        let writes = reads || matches!(op, Append(..) | Stage(..) | PutKey(..) | DeleteKey(_));
        *self.touched.entry(id).or_default() |= writes;

        if let Some(rows) = dropped {
            self.drop_rows(id, &mut group.head, rows, matches!(op, Trim { .. }))?;
        }
        let checkpoint_key = |key: &[u8]| [&checkpoint_prefix(id)[..], key].concat();
        match op {
            HardState(state) => group.head.hard_state = state,
            Append(index, row) | Stage(index, row) => {
                self.put_row(id, &mut group, index, placed_in(frame, row));
                group.head.lowest = group.head.lowest.min(index);
                group.head.highest = index;
                if matches!(op, Append(..)) {
                    group.head.last = index;
                }
            }
            Repair(index, row) => {
                let repaired = self.replace_row(id, &mut group, index, |old| {
                    let is_same = (old.term, old.crc) == (row.term, row.crc);
                    is_same.then_some((placed_in(frame, row).payload, row.crc))
                })?;
                // A repair that comes too late must not bring a destroyed group back.
                if !repaired {
                    return Ok(());
                }
            }
            Rewrite(index, row) => {
                self.rewritten = Some((id, index));
                if !self.rewrite(id, &mut group, index, placed_in(frame, row))? {
                    return Ok(());
                }
            }
            Truncate { after } => group.head.last = after,
            Trim { .. } => {}
            Applied(index) => group.head.applied = index,
            PutKey(key, value) => self
                .batch
                .put(&checkpoint_key(key), |out| out.extend(value)),
            DeleteKey(key) => self.batch.delete(&checkpoint_key(key)),
            ClearKeys | Destroy => {
                self.delete(&Keys::under(&checkpoint_prefix(id)), |_, _, _| Ok(()))?;
            }
        }
        match op {
            Destroy => self.groups.remove(&id),
            _ => self.groups.insert(id, group),
        };
        Ok(())
    }

    fn do_chore(&mut self, chore: &Chore) -> Result<()> {
        self.commit()?;
        self.rewritten = None;
        match chore {
            Chore::Recount(segment) => self.tally.recount(&self.shared, *segment)?,
            Chore::Relocate(moves) => moves.iter().try_for_each(|moved| self.relocate(moved))?,
        }
        self.tally.ends_chore = true;
        Ok(())
    }

    fn relocate(&mut self, moved: &Move) -> Result<()> {
        let Some(mut group) = self.groups.get(&moved.group).copied() else {
            return Ok(());
        };
        self.replace_row(moved.group, &mut group, moved.index, |old| {
            (old.place() == Some(moved.from)).then_some((Payload::Placed(moved.to), old.crc))
        })?;
        self.groups.insert(moved.group, group);
        self.touched.insert(moved.group, true);
        Ok(())
    }

    fn put_row(&mut self, id: GroupId, group: &mut Group, index: LogIndex, row: Row) {
        self.batch.put(&row_key(id, index), |out| row.encode(out));
        if let Some(place) = row.place() {
            self.tally.gain(&self.shared, place);
            let mark = (place.segment, index.0 / MARK_ROWS);
            if std::mem::replace(&mut group.mark, mark) != mark {
                self.batch.put(&mark_key(place.segment, id, index), |_| {});
            }
        }
    }

    /// Gives a row the payload and checksum that `change` returns, if it returns any.
    fn replace_row<'a>(
        &mut self,
        id: GroupId,
        group: &mut Group,
        index: LogIndex,
        change: impl FnOnce(&Row) -> Option<(Payload<'a>, u32)>,
    ) -> Result<bool> {
        let Some(value) = self.shared.index.get(&row_key(id, index))? else {
            return Ok(false);
        };
        let mut row = Row::decode(&value)?;
        let Some(new) = change(&row) else {
            return Ok(false);
        };
        if let Some(place) = row.place() {
            self.tally.lose(&self.shared, place);
        }
        (row.payload, row.crc) = new;
        self.put_row(id, group, index, row);
        Ok(true)
    }

    /// Says whether there was such a row.
    fn rewrite(
        &mut self,
        id: GroupId,
        group: &mut Group,
        index: LogIndex,
        row: Row,
    ) -> Result<bool> {
        let key = row_key(id, index);
        let Some(value) = self.shared.index.get(&key)? else {
            return Ok(false);
        };
        let old = Row::decode(&value)?;
        if old.term != row.term {
            return Ok(false);
        }
        if let Some(place) = old.place() {
            self.tally.lose(&self.shared, place);
        }
        let bytes = (key.len() + value.len()) as u64;
        self.tally.dropped_bytes = self.tally.dropped_bytes.saturating_add(bytes);
        self.replay_bytes += bytes;
        match row.payload_bytes() {
            0 => self.batch.delete(&key),
            _ => self.put_row(id, group, index, row),
        }
        Ok(true)
    }

    /// Drops rows at either end of a group's range, or all of them.
    fn drop_rows(
        &mut self,
        id: GroupId,
        head: &mut Head,
        rows: RangeInclusive<LogIndex>,
        trims: bool,
    ) -> Result<()> {
        let (first, last) = (*rows.start(), *rows.end());
        let keys = Keys::rows(id, &rows);
        let count = (last.0 - first.0).saturating_add(1);
        let mut end_offset = head.trimmed_offset;
        if count <= self.scan_rows {
            self.scan_rows -= count;
            self.delete(&keys, |shared, tally, value| {
                let row = Row::decode(value)?;
                if let Some(place) = row.place() {
                    tally.lose(shared, place);
                }
                end_offset = row.span.end_offset;
                Ok(())
            })?;
        } else {
            let mut cursor = keys.cursor(&*self.shared.index, Caching::Bypassed);
            cursor.seek_last();
            if let Some((key, value)) = cursor.get()? {
                end_offset = Row::decode(value)?.span.end_offset;
                let bytes = count.saturating_mul((key.len() + value.len()) as u64);
                self.tally.dropped_bytes = self.tally.dropped_bytes.saturating_add(bytes);
                self.tally.lose_unseen(id, &rows);
                self.batch.delete_range(&keys.from, &keys.to);
            }
        }
        if trims {
            head.trimmed_offset = end_offset;
        }
        match (first == head.lowest, last == head.highest) {
            (true, true) => (head.lowest, head.highest) = (MAX_ROW, NO_ROW),
            (true, false) => head.lowest = last.next(),
            (false, _) => head.highest = LogIndex(first.0 - 1),
        }
        Ok(())
    }

    /// Deletes keys, and shows each value to `visit`.
    fn delete(
        &mut self,
        keys: &Keys,
        mut visit: impl FnMut(&Shared, &mut Tally, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut count, mut bytes) = (0, 0);
        keys.scan(&*self.shared.index, |key, value| {
            count += 1;
            bytes += (key.len() + value.len()) as u64;
            if count <= MAX_POINT_DELETES {
                self.batch.delete(key);
            } else if count == MAX_POINT_DELETES + 1 {
                self.batch.delete_range(key, &keys.to);
            }
            visit(&self.shared, &mut self.tally, value)
        })?;
        self.tally.dropped_bytes = self.tally.dropped_bytes.saturating_add(bytes);
        self.replay_bytes += bytes;
        Ok(())
    }
}

/// Turns a place within a frame into a place in the journal.
fn placed_in<'a>(frame: &Frame, mut row: Row<'a>) -> Row<'a> {
    if let Payload::Placed(place) = &mut row.payload {
        place.segment = frame.segment;
        place.offset += frame.offset;
    }
    row
}
