//! Brings each group's payloads together, where many groups have shared the journal. Reading one
//! of them then takes a few large reads, in place of one for each entry.

use super::ledger::survivors;
use super::op::{Chore, Move};
use super::reclaim::{Reclaimed, Reclaimer};
use super::schema::{Keys, mark_prefix, numbers};
use super::segments::Kind;
use crate::storage::disk::SegmentId;
use crate::storage::error::Result;

/// So many segments are sorted together, unless they have more rows than a chore should move.
const SEGMENTS_AT_ONCE: usize = 4;
const ROWS_AT_ONCE: usize = 1 << 16;

impl Reclaimer {
    /// Sorts the oldest segments that need it, if they would fit in `room_bytes`. It stops early
    /// once the disk is no longer idle.
    pub fn sort(&mut self, room_bytes: u64, is_idle: impl Fn() -> bool) -> Result<Reclaimed> {
        self.between_chores(|this| this.sort_oldest(room_bytes, is_idle))
    }

    fn sort_oldest(&mut self, room_bytes: u64, is_idle: impl Fn() -> bool) -> Result<Reclaimed> {
        let (shared, tuning) = (&*self.shared, &self.shared.tuning);
        if room_bytes / tuning.segment_bytes < SEGMENTS_AT_ONCE as u64 {
            return Ok(Reclaimed::Nothing);
        }
        let open_segment = shared.ledger.lock().position.segment;
        let listed = shared.segments.list().into_iter();
        let ids = listed.filter(|it| it.kind == Kind::Frames).map(|it| it.id);
        let unsorted = self.sorted_below..open_segment;
        let (mut rows, mut chosen, mut below) = (Vec::new(), 0, self.sorted_below);
        for id in ids.filter(|id| unsorted.contains(id)) {
            if chosen == SEGMENTS_AT_ONCE || rows.len() >= ROWS_AT_ONCE || !is_idle() {
                break;
            }
            if self.count_groups(id)? >= tuning.scattered_groups {
                rows.append(&mut survivors(&*shared.index, id)?);
                chosen += 1;
            }
            below = SegmentId(id.0 + 1);
        }

        // None is larger than usual, or a nearly full disk would have no room to empty it.
        rows.sort_unstable();
        let (mut rest, mut moves) = (&rows[..], Vec::new());
        while !rest.is_empty() && is_idle() {
            let mut total = 0;
            let fitting = rest.iter().take_while(|(.., place)| {
                total += u64::from(place.len);
                total <= tuning.segment_bytes
            });
            let (some, others) = rest.split_at(fitting.count().max(1));
            let (copied, mut unread) = match self.copy(some) {
                // What was copied is kept. The next step meets the failure, and reports it.
                Err(_) if !moves.is_empty() => break,
                outcome => outcome?,
            };
            // A later read may succeed, so those stay where they are.
            unread.sort_unstable();
            let was_read = |moved: &Move| unread.binary_search(&moved.from).is_err();
            moves.extend(copied.into_iter().filter(was_read));
            rest = others;
        }
        if rest.is_empty() {
            self.sorted_below = below;
        }
        if moves.is_empty() {
            return Ok(Reclaimed::Nothing);
        }
        Ok(Reclaimed::Chore(Chore::Relocate(moves)))
    }

    /// How many groups have had payloads in a segment.
    fn count_groups(&self, segment: SegmentId) -> Result<usize> {
        let (mut count, mut last) = (0, None);
        Keys::under(&mark_prefix(segment)).scan(&*self.shared.index, |key, _| {
            let [_, group, _] = numbers(key)?;
            count += usize::from(last.replace(group) != Some(group));
            Ok(())
        })?;
        Ok(count)
    }
}
