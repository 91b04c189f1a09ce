//! Gives disk space back: deletes dead segments, and empties mostly dead ones.

use std::sync::Arc;

use bytes::Bytes;

use super::Shared;
use super::fetch::fetch;
use super::ledger::survivors;
use super::op::{Chore, Move};
use super::schema::{Keys, Place, Usage, mark_prefix};
use super::segments::{Kind, Segment};
use crate::ids::{GroupId, LogIndex};
use crate::storage::disk::{Aligned, Batch, Caching, SegmentId, Strain};
use crate::storage::error::{DiskError, Result};

/// There is one for a store.
pub struct Reclaimer {
    pub(super) shared: Arc<Shared>,
    /// The segments of frames below this have been sorted, or did not need it.
    pub(super) sorted_below: SegmentId,
}

#[derive(Debug)]
pub enum Reclaimed {
    Nothing,
    Deleted {
        bytes: u64,
    },
    /// Must be added to the journal. Reclaim does no more until it has been indexed.
    Chore(Chore),
}

/// How the journal's disk space is used.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub segments: usize,
    pub segment_bytes: u64,
    pub live_bytes: u64,
    pub index_bytes: u64,
    pub index_strain: Strain,
}

impl Reclaimer {
    /// Does one bounded piece of work. When `pressed` for space, it copies more to free less.
    pub fn step(&mut self, pressed: bool) -> Result<Reclaimed> {
        self.between_chores(|this| this.free(pressed))
    }

    /// Does `work` unless a chore is on its way to the index: until that arrives, the ledger knows
    /// nothing of what it moved. Only this sets the flag, so it stays clear throughout the work.
    pub(super) fn between_chores(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Reclaimed>,
    ) -> Result<Reclaimed> {
        if self.shared.ledger.lock().chore_pending {
            return Ok(Reclaimed::Nothing);
        }
        let done = work(self)?;
        if let Reclaimed::Chore(_) = done {
            self.shared.ledger.lock().chore_pending = true;
        }
        Ok(done)
    }

    fn free(&mut self, pressed: bool) -> Result<Reclaimed> {
        let mut sealed = Vec::new();
        let listed = self.shared.segments.list();
        let indexed_frame = {
            let ledger = self.shared.ledger.lock();
            // No row will ever again be pointed at these, so their counts only fall.
            for segment in listed {
                if segment.kind == Kind::Cold || segment.id < ledger.position.segment {
                    let usage = ledger.usage.get(&segment.id).copied();
                    sealed.push((segment, usage.unwrap_or_default()));
                }
            }
            ledger.position.frame
        };

        let dead = sealed.iter().filter(|(_, usage)| usage.live_bytes == 0);
        let dead: Vec<Segment> = dead.map(|&(segment, _)| segment).collect();
        let done = if !dead.is_empty() {
            self.delete(&dead, indexed_frame)
        } else if let Some((segment, _)) = sealed.iter().find(|(_, usage)| usage.stale) {
            Ok(Reclaimed::Chore(Chore::Recount(segment.id)))
        } else {
            self.relocate(&self.choose(sealed, pressed)?)
        };
        match done {
            Err(DiskError::Full(_)) => Ok(Reclaimed::Nothing),
            done => done,
        }
    }

    pub fn footprint(&self) -> Footprint {
        let listed = self.shared.segments.list();
        let index_bytes = self.shared.index.size_bytes();
        let index_strain = self.shared.index.strain();
        let ledger = self.shared.ledger.lock();
        Footprint {
            segments: listed.len(),
            segment_bytes: listed.iter().map(|segment| segment.bytes).sum(),
            live_bytes: ledger.usage.values().map(|usage| usage.live_bytes).sum(),
            index_bytes,
            index_strain,
        }
    }

    fn delete(&self, dead: &[Segment], indexed_frame: u64) -> Result<Reclaimed> {
        let mut batch = Batch::default();
        for segment in dead {
            let marks = Keys::under(&mark_prefix(segment.id));
            batch.delete_range(&marks.from, &marks.to);
        }
        self.shared.index.write(&batch)?;
        self.shared.index.flush()?;
        // Waits out the readers that began while rows still pointed there.
        drop(self.shared.pins.write());
        self.shared.segments.retire(indexed_frame, dead)?;
        let bytes = dead.iter().map(|segment| segment.bytes).sum();
        Ok(Reclaimed::Deleted { bytes })
    }

    /// Picks the segments to empty next.
    fn choose(&self, mut sealed: Vec<(Segment, Usage)>, pressed: bool) -> Result<Vec<Segment>> {
        let tuning = &self.shared.tuning;
        let waste = |(segment, usage): &(Segment, Usage)| {
            (segment.bytes).saturating_sub(tuning.whole_blocks(usage.live_bytes))
        };
        let worth_it =
            |one: &(Segment, Usage)| waste(one) * if pressed { 8 } else { 2 } > one.0.bytes;
        sealed.sort_by_key(|(segment, usage)| (usage.live_bytes, segment.id));
        let (wasteful, full): (Vec<_>, Vec<_>) = sealed.into_iter().partition(worth_it);

        // Under retention most segments die by themselves, so a little waste is left to do so.
        if !pressed && wasteful.iter().map(waste).sum::<u64>() <= 2 * tuning.segment_bytes {
            return Ok(Vec::new());
        }
        let free_bytes = self.shared.disk.free_bytes()?;
        let room_bytes = free_bytes.saturating_sub(tuning.segment_bytes / 16);
        let mut chosen = Vec::new();
        let mut total = 0;
        let mut take = |(segment, usage): (Segment, Usage), total: &mut u64| {
            let sum = *total + usage.live_bytes;
            if sum <= room_bytes && (*total == 0 || sum <= tuning.segment_bytes / 2) {
                chosen.push(segment);
                *total = sum;
            }
        };
        wasteful.into_iter().for_each(|one| take(one, &mut total));
        // A small segment joins one at least half its size. So small files do not pile up, and a
        // byte is copied for this reason only a few times.
        for one in full {
            if one.1.live_bytes <= 2 * total {
                take(one, &mut total);
            }
        }
        Ok(chosen)
    }

    /// Moves the survivors into a cold segment, sorted by group.
    fn relocate(&self, chosen: &[Segment]) -> Result<Reclaimed> {
        let mut rows = Vec::new();
        for segment in chosen {
            let mut found = survivors(&*self.shared.index, segment.id)?;
            // Its rows went since it was chosen, or its count is too high. A recount settles both.
            if found.is_empty() {
                return Ok(Reclaimed::Chore(Chore::Recount(segment.id)));
            }
            rows.append(&mut found);
        }
        if rows.is_empty() {
            return Ok(Reclaimed::Nothing);
        }
        rows.sort_unstable();
        let (moves, _) = self.copy(&rows)?;
        Ok(Reclaimed::Chore(Chore::Relocate(moves)))
    }

    /// Copies payloads, in this order, into a new cold segment. A damaged one is copied as it is,
    /// and its row keeps the checksum that shows it. Also returns the places that could not be read.
    pub(super) fn copy(
        &self,
        rows: &[(GroupId, LogIndex, Place)],
    ) -> Result<(Vec<Move>, Vec<Place>)> {
        let (shared, tuning) = (&*self.shared, &self.shared.tuning);
        let bytes = rows.iter().map(|(.., place)| u64::from(place.len)).sum();
        let segment = shared.segments.create_cold(tuning.whole_blocks(bytes))?.id;

        let mut offset = 0;
        let mut moves = Vec::with_capacity(rows.len());
        for &(group, index, from) in rows {
            let len = from.len;
            let to = Place {
                segment,
                offset,
                len,
            };
            offset = to.end();
            moves.push(Move {
                group,
                index,
                from,
                to,
            });
        }

        let mut file = shared.disk.open_segment(segment)?;
        let mut buffer = Aligned::default();
        let (mut written, mut unread) = (0, Vec::new());
        let piece = |moved: &Move| moved.to.offset * 4 / tuning.frame_bytes as u64;
        for moves in moves.chunk_by(|a, b| piece(a) == piece(b)) {
            let mut payloads = vec![Bytes::new(); moves.len()];
            let places = moves.iter().map(|moved| moved.from).enumerate().collect();
            unread.extend(fetch(shared, places, Caching::Allowed, |slot, payload| {
                payloads[slot] = payload;
            })?);
            payloads.iter().for_each(|payload| buffer.extend(payload));
            if written + buffer.len() as u64 == bytes {
                buffer.resize(buffer.len().next_multiple_of(tuning.block_bytes), 0);
            }
            let rest = buffer.len() % tuning.block_bytes;
            let whole = buffer.len() - rest;
            file.write(written, &buffer[..whole])?;
            written += whole as u64;
            buffer.copy_within(whole.., 0);
            buffer.resize(rest, 0);
        }
        file.sync()?;
        Ok((moves, unread))
    }
}
