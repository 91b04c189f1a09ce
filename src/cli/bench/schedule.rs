//! When each record is to be written. At a fixed rate that does not depend on how the cluster is
//! doing, so a stall is charged to every record that it held up. Times count from the start.

use std::time::Duration;

/// How long past the end records that were due before it are still sent.
const GRACE: Duration = Duration::from_secs(10);
const NANOS_PER_SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Plan {
    pub duration: Duration,
    pub rate: Option<u64>,
    pub value_bytes: u64,
    pub batch: u64,
    pub connections: usize,
    pub max_records: u64,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Send this many more records.
    Send(u64),
    Wait(Duration),
    End,
}

impl Plan {
    /// What to do at `now`, when `sent` records have gone.
    pub fn step(&self, sent: u64, now: Duration) -> Step {
        let (ready, deadline) = match self.rate {
            Some(rate) => (due_by(rate, now), self.duration + GRACE),
            None => (u64::MAX, self.duration),
        };
        if sent >= self.total() || now >= deadline {
            return Step::End;
        }
        match self.due_at(sent) {
            Some(due) if due > now => Step::Wait(due - now),
            _ => Step::Send((ready.min(self.total()) - sent).min(self.batch)),
        }
    }

    pub fn due_at(&self, record: u64) -> Option<Duration> {
        let nanos = (u128::from(record) * NANOS_PER_SECOND).div_ceil(self.rate?.into());
        Some(Duration::from_nanos(nanos as u64))
    }

    /// How many records are to be written, if time allows.
    pub fn total(&self) -> u64 {
        let last_moment = self.duration - Duration::from_nanos(1);
        let due = self.rate.map(|rate| due_by(rate, last_moment));
        due.unwrap_or(u64::MAX).min(self.max_records)
    }
}

fn due_by(rate: u64, now: Duration) -> u64 {
    (now.as_nanos() * u128::from(rate) / NANOS_PER_SECOND) as u64 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn plan(rate: Option<u64>) -> Plan {
        Plan {
            duration: 1000 * MS,
            rate,
            value_bytes: 1,
            batch: 30,
            connections: 1,
            max_records: 500,
        }
    }

    #[test]
    fn records_that_a_stall_held_up_keep_their_times_and_are_all_sent() {
        let plan = plan(Some(100));
        assert_eq!(plan.step(0, Duration::ZERO), Step::Send(1));
        assert_eq!(plan.step(1, 4 * MS), Step::Wait(6 * MS));
        // The first request took until after the end.
        assert_eq!(plan.step(1, 3000 * MS), Step::Send(30));
        assert_eq!(plan.due_at(1), Some(10 * MS));
        assert_eq!(plan.step(91, 3000 * MS), Step::Send(9));
        assert_eq!(plan.step(100, 3000 * MS), Step::End);
        assert_eq!(plan.step(1, plan.duration + GRACE), Step::End);
    }

    #[test]
    fn a_record_is_ready_the_moment_that_it_is_due() {
        let plan = plan(Some(7));
        for record in 0..7 {
            let due = plan.due_at(record).unwrap();
            assert_eq!(plan.step(record, due), Step::Send(1));
        }
    }

    #[test]
    fn without_a_rate_it_ends_at_the_time_or_the_limit() {
        let plan = plan(None);
        assert_eq!(plan.step(490, MS), Step::Send(10));
        assert_eq!(plan.step(500, MS), Step::End);
        assert_eq!(plan.step(0, plan.duration), Step::End);
    }
}
