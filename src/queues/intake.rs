//! Taking records in: from the front of a partition, and from shelves whose time has come.

use super::ledger::{Front, Kind, Stage};
use super::record::Record;
use super::state::PIECE_BYTES;
use super::survey::{DELAY, DELIVER_AT};
use super::{Death, Due, Edit, Mark, Shelf, Source, Stretch, Survey, limits};
use crate::ids::Timestamp;

/// A shelf is read whole, so it spans no more than these.
const SHELF_OFFSETS: u64 = 4096;
const SHELF_BYTES: u64 = 1 << 20;
/// A smaller one is cheap to read, and goes on growing after that.
const SMALL_SHELF_OFFSETS: u64 = 128;
/// So many delayed records of a partition each get a run, before shelves are used.
const FEW_DELAYED: u64 = 256;
/// While a queue is lighter than this, records leave their shelves early, to save reading again.
const LIGHT_BYTES: usize = limits::QUEUE_BYTES / 3;
const MOST_EARLY: usize = 512;

/// What was found in a partition's log.
#[derive(Clone, Debug)]
pub enum Finding {
    AtFront(Source, Survey),
    /// The survey covers the whole shelf.
    OnShelf(Source, Shelf, Survey),
}

impl Edit<'_> {
    /// A finding that has been overtaken changes nothing.
    pub fn take_in(&mut self, finding: Finding) {
        match finding {
            Finding::AtFront(source, survey) => self.admit(source, &survey),
            Finding::OnShelf(source, shelf, survey) => self.unshelve(source, shelf, &survey),
        }
    }

    fn admit(&mut self, source: Source, survey: &Survey) {
        let Some(ledger) = self.ledgers.get(&source) else {
            return;
        };
        let mut front = ledger.front;
        let fits = survey.marks.is_empty() || self.room(ledger, self.others_bytes).0;
        if !survey.covered.contains(front.next) || !fits {
            return;
        }
        let new = Stretch::new(front.next, survey.covered.end);
        front.tally.expired += Stretch::new(front.next, survey.log_start).count();
        front.next = new.end;
        if survey.record_bytes > 0 {
            front.record_bytes = survey.record_bytes;
        }
        // The open shelf changes with each record, and is emitted once.
        let mut open =
            (front.open_shelf).and_then(|(first, _)| ledger.shelves.get(&first).copied());
        let (found, mut ready) = (open, Vec::new());
        for mark in &survey.marks {
            let offsets = mark.offsets.within(new);
            match mark.due {
                _ if offsets.count() == 0 => {}
                Due::Now => offsets.join(&mut ready),
                Due::At(time) if time <= self.now => {
                    offsets.join(&mut ready);
                    pass_by(&mut front, time);
                }
                Due::At(time) => self.delay(source, offsets, time, &mut front, &mut open),
                Due::Unreadable => {
                    let reason = format!("its {DELIVER_AT} or {DELAY} header cannot be read");
                    let at = self.now;
                    self.add_run(source, offsets, 0, Stage::Dead(Death { at, reason }));
                }
            }
        }
        self.put_shelf(source, open.filter(|_| open != found));
        for offsets in ready {
            self.add_run(source, offsets, 0, Stage::Ready);
        }
        self.emit(Record::Front(source, Some(front)));
    }

    fn delay(
        &mut self,
        source: Source,
        offsets: Stretch,
        time: Timestamp,
        front: &mut Front,
        open: &mut Option<Shelf>,
    ) {
        let most = SHELF_OFFSETS.min(SHELF_BYTES / u64::from(front.record_bytes.max(1)));
        if let (Some(shelf), Some((_, passed))) = (&mut *open, front.open_shelf) {
            let grown = Stretch::new(shelf.offsets.first, offsets.end);
            if grown.count() <= most && passed < shelf.earliest.min(time) {
                (shelf.offsets, shelf.earliest) = (grown, shelf.earliest.min(time));
                shelf.count += offsets.count();
                return;
            }
        }
        self.put_shelf(source, open.take());
        front.open_shelf = None;
        let ledger = &self.ledgers[&source];
        let are_few = ledger.shelves.is_empty()
            && ledger.count(Kind::Waiting) < FEW_DELAYED
            && self.weight_bytes < LIGHT_BYTES;
        if are_few || offsets.count() >= most {
            return self.add_run(source, offsets, 0, Stage::Waiting(time));
        }
        front.open_shelf = Some((offsets.first, Timestamp(i64::MIN)));
        *open = Some(Shelf {
            offsets,
            earliest: time,
            count: offsets.count(),
        });
    }

    fn put_shelf(&mut self, source: Source, shelf: Option<Shelf>) {
        if let Some(shelf) = shelf {
            self.emit(Record::Shelf(source, shelf.offsets.first, Some(shelf)));
        }
    }

    fn unshelve(&mut self, source: Source, shelf: Shelf, survey: &Survey) {
        let first = shelf.offsets.first;
        let ledger = self.ledgers.get(&source);
        let Some(ledger) = ledger.filter(|ledger| ledger.shelves.get(&first) == Some(&shelf))
        else {
            return;
        };
        if survey.covered.within(shelf.offsets) != shelf.offsets {
            return;
        }
        let is_open = (ledger.front.open_shelf).is_some_and(|(open, _)| open == first);
        let held = |mark: &Mark| match mark.due {
            Due::At(time) if time >= shelf.earliest => {
                Some((time, mark.offsets.within(shelf.offsets))).filter(|it| it.1.count() > 0)
            }
            _ => None,
        };
        let mut held = Vec::from_iter(survey.marks.iter().filter_map(held));
        held.sort_unstable();
        let count = |some: &[(Timestamp, Stretch)]| some.iter().map(|it| it.1.count()).sum::<u64>();
        let expired = shelf.count.saturating_sub(count(&held));

        // A record that leaves early would keep sooner ones from joining the shelf.
        let stays_open = is_open && shelf.offsets.count() < SMALL_SHELF_OFFSETS;
        let spare = LIGHT_BYTES.saturating_sub(self.weight_bytes) / PIECE_BYTES;
        let early = if stays_open {
            0
        } else {
            MOST_EARLY.min(spare / 8)
        };
        let due = held.partition_point(|&(time, _)| time <= self.now);
        let last = held[..held.len().min(due + early)].last();
        let cut = last.map_or(Timestamp(i64::MIN), |&(time, _)| time);
        let staying = held.split_off(held.partition_point(|&(time, _)| time <= cut));

        held.sort_unstable_by_key(|&(_, offsets)| offsets);
        let mut ready = Vec::new();
        for (time, offsets) in held {
            match time <= self.now {
                true => offsets.join(&mut ready),
                false => self.add_run(source, offsets, 0, Stage::Waiting(time)),
            }
        }
        for offsets in ready {
            self.add_run(source, offsets, 0, Stage::Ready);
        }
        let rest = staying.first().map(|&(earliest, _)| Shelf {
            earliest,
            count: count(&staying),
            ..shelf
        });
        self.emit(Record::Shelf(source, first, rest));
        self.change_front(source, |front| {
            front.tally.expired += expired;
            if is_open {
                pass_by(front, cut);
                front.open_shelf.take_if(|_| rest.is_none() || !stays_open);
            }
        });
    }
}

/// Notes a record that has a time, and is not on the open shelf.
fn pass_by(front: &mut Front, time: Timestamp) {
    if let Some((_, passed)) = &mut front.open_shelf {
        *passed = time.max(*passed);
    }
}
