//! Reads from stored batches which offsets hold a queue's records, and when each is due.

use minicbor::{Decode, Encode};

use super::Stretch;
use crate::ids::{Offset, Timestamp};
use crate::record::{Batch, BatchError, Glimpse};

/// Epoch milliseconds, or RFC 3339.
pub const DELIVER_AT: &str = "plait-deliver-at";
/// From the record's timestamp.
pub const DELAY: &str = "plait-delay-ms";
/// On a redriven record, the [`mark_of`] the only queue that is to have it.
pub const REDRIVEN_FOR: &str = "plait-redriven-for";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Due {
    #[n(0)]
    Now,
    #[n(1)]
    At(#[n(0)] Timestamp),
    /// The header is there, and names no time.
    #[n(2)]
    Unreadable,
}

/// Records that are next to each other, and due alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mark {
    #[n(0)]
    pub offsets: Stretch,
    #[n(1)]
    pub due: Due,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Survey {
    /// What was looked at. An offset there that no mark has is not a record for the queue.
    #[n(0)]
    pub covered: Stretch,
    /// Retention has removed the offsets below this, which may have held jobs.
    #[n(1)]
    pub log_start: Offset,
    #[n(2)]
    pub marks: Vec<Mark>,
    /// On average, as stored. It is 0 if there was no record.
    #[n(3)]
    pub record_bytes: u32,
}

/// Stands for a queue in a header, and is short whatever its name.
pub fn mark_of(queue: &str) -> String {
    match queue.len() <= Glimpse::SHORT_BYTES {
        true => queue.to_owned(),
        false => format!("{:032x}", twox_hash::XxHash3_128::oneshot(queue.as_bytes())),
    }
}

impl Survey {
    /// Of nothing yet, in a log that begins at `log_start`.
    pub fn new(from: Offset, log_start: Offset) -> Self {
        Self {
            covered: Stretch::new(from, from.max(log_start)),
            log_start,
            marks: Vec::new(),
            record_bytes: 0,
        }
    }

    /// Leaves out its first job and all that follows. Says whether there was one.
    pub fn stop_short(&mut self) -> bool {
        let first = self.marks.drain(..).next().map(|mark| mark.offsets.first);
        self.covered.end = first.unwrap_or(self.covered.end);
        first.is_some()
    }

    /// Goes on through the batches that follow, as far as `end` or `most_marks`. Slow if they are
    /// compressed.
    pub fn extend(
        &mut self,
        queue: &str,
        batches: &[Batch],
        end: Offset,
        most_marks: usize,
    ) -> Result<(), BatchError> {
        let own_mark = mark_of(queue);
        let (mut bytes, mut count) = (0, 0);
        for batch in batches {
            bytes += batch.bytes().len() as u64;
            count += batch.header().offset_count.max(1) as u64;
            self.record_bytes = bytes.div_ceil(count) as u32;
            for record in batch.glimpses() {
                let record = record?;
                if record.offset < self.covered.end {
                    continue;
                }
                if record.offset >= end || self.marks.len() >= most_marks {
                    self.covered.end = record.offset.min(end);
                    return Ok(());
                }
                let Some(due) = due(&record, &own_mark) else {
                    continue;
                };
                let offsets = Stretch::of(record.offset);
                match self.marks.last_mut() {
                    Some(last) if last.due == due && last.offsets.end == offsets.first => {
                        last.offsets.end = offsets.end;
                    }
                    _ => self.marks.push(Mark { offsets, due }),
                }
            }
            self.covered.end = self.covered.end.max(batch.header().end_offset().min(end));
        }
        Ok(())
    }
}

/// `None` if the record is for another queue. Of several times, the latest counts.
fn due(record: &Glimpse, own_mark: &str) -> Option<Due> {
    let (mut latest, mut is_unreadable) = (None, false);
    for (name, value) in &record.headers {
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
        let text = || Some(str::from_utf8(value.as_ref()?).ok()?.trim());
        let number = || text()?.parse().ok().filter(|&number: &i64| number >= 0);
        let time = if is(DELIVER_AT) {
            let spelled = || Some(text()?.parse::<jiff::Timestamp>().ok()?.as_millisecond());
            number().or_else(spelled)
        } else if is(DELAY) {
            number().map(|delay| record.timestamp.0.saturating_add(delay))
        } else if is(REDRIVEN_FOR) && value.as_deref() != Some(own_mark.as_bytes()) {
            return None;
        } else {
            continue;
        };
        is_unreadable |= time.is_none();
        latest = latest.max(time);
    }
    Some(match latest {
        _ if is_unreadable => Due::Unreadable,
        Some(time) => Due::At(Timestamp(time)),
        None => Due::Now,
    })
}
