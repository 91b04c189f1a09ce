//! Notices where small reads crowd together, so that the whole stretch can be read at once.
//!
//! With many partitions, each one's entries are small and far apart, and lie among the others'.
//! One partition is best read entry by entry. When many are read, by one consumer or by several,
//! each read's neighbours will soon be wanted too.

use std::cmp::Ordering;
use std::ops::Range;

use parking_lot::Mutex;

use super::SegmentId;

const STRETCH_BYTES: u64 = 512 << 10;
/// A stretch costs about as much to read as this many small pieces of it.
const CROWD: u8 = 4;
/// The stretch may have left the system's cache since, so it is asked for again this often.
const AGAIN_AFTER: u8 = 64;
/// Reads are remembered across 4 GiB of journal.
const SLOTS: u64 = 8192;
const SLOTS_PER_SEGMENT: u64 = 128;

/// For each slot, its stretch and that stretch's reads.
#[derive(Default)]
pub(super) struct Crowds(Mutex<Vec<(u32, u8)>>);

impl Crowds {
    /// Counts a read, and says what to ask the disk for: that piece, the stretch round it, or
    /// nothing if the stretch has been asked for.
    pub fn note(&self, segment: SegmentId, piece: Range<u64>) -> Option<Range<u64>> {
        let within = piece.start / STRETCH_BYTES;
        let stretch = (segment.0.wrapping_mul(SLOTS_PER_SEGMENT)).wrapping_add(within);
        let mut slots = self.0.lock();
        slots.resize(SLOTS as usize, (0, 0));
        let (holder, reads) = &mut slots[(stretch % SLOTS) as usize];
        if std::mem::replace(holder, stretch as u32) != stretch as u32 {
            *reads = 0;
        }
        *reads = *reads % AGAIN_AFTER + 1;
        match (*reads).cmp(&CROWD) {
            Ordering::Less => Some(piece),
            Ordering::Equal => Some(within * STRETCH_BYTES..(within + 1) * STRETCH_BYTES),
            Ordering::Greater => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_is_read_whole_only_once_several_reads_have_fallen_in_it() {
        let crowds = Crowds::default();
        for piece in (0..100).map(|at| at * STRETCH_BYTES..at * STRETCH_BYTES + 9000) {
            assert_eq!(crowds.note(SegmentId(7), piece.clone()), Some(piece));
        }

        let piece = |at: u64| STRETCH_BYTES + at * 10_000..STRETCH_BYTES + at * 10_000 + 9000;
        let close = (1..50).map(|at| crowds.note(SegmentId(8), piece(at)));
        let asked = Vec::from_iter(close.enumerate().filter_map(|(at, it)| Some((at, it?))));
        let whole = STRETCH_BYTES..2 * STRETCH_BYTES;
        assert_eq!(
            asked,
            [(0, piece(1)), (1, piece(2)), (2, piece(3)), (3, whole)]
        );
    }
}
