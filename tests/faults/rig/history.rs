//! What clients sent, were told and read, and the check of all that against the final log.

mod tests;

use std::collections::{HashMap, HashSet};

/// A client's name.
pub type Client = &'static str;

/// The values of each partition, by offset.
pub type Log = Vec<Vec<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged {
        offset: usize,
    },
    /// librdkafka learnt from a later acknowledgement that this record was written too.
    Implied,
    NotWritten,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub client: Client,
    pub partition: usize,
    /// No two writes have the same.
    pub value: String,
    pub outcome: Outcome,
    /// How many writes had begun when the outcome came.
    begun_by_end: usize,
}

#[derive(Clone, Debug)]
struct Read {
    client: Client,
    partition: usize,
    offset: usize,
    value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An acknowledged record is not at its offset.
    Lost,
    Doubled,
    /// A record lies after a later one of its client, or one sent after it was acknowledged.
    Reordered,
    /// A reader saw what the log does not hold.
    Vanished,
    /// A reader missed an offset, or went back.
    Skipped,
    /// A write that was refused as not written is in the log.
    Appeared,
    /// The log holds what nobody sent to that partition.
    Invented,
    /// A client met an error that it cannot retry.
    GaveUp,
}

pub type Anomaly = (Kind, String);

#[derive(Clone, Default)]
pub struct History {
    /// In the order that they began.
    writes: Vec<Write>,
    reads: Vec<Read>,
    failures: Vec<String>,
}

impl History {
    /// Notes a write before it is sent, and returns its number.
    pub fn begin(&mut self, client: Client, partition: usize, bytes: usize) -> usize {
        let number = self.writes.len();
        let mut value = format!("{client}-{number}-");
        value += &"x".repeat(bytes.saturating_sub(value.len()));
        self.writes.push(Write {
            client,
            partition,
            value,
            outcome: Outcome::Unknown,
            begun_by_end: usize::MAX,
        });
        number
    }

    pub fn end(&mut self, number: usize, outcome: Outcome) {
        self.writes[number].begun_by_end = self.writes.len();
        self.writes[number].outcome = outcome;
    }

    /// Notes a record of a reader that follows a partition from its start.
    pub fn read(&mut self, client: Client, partition: usize, offset: usize, value: String) {
        self.reads.push(Read {
            client,
            partition,
            offset,
            value,
        });
    }

    pub fn gave_up(&mut self, client: Client, why: impl std::fmt::Display) {
        self.failures.push(format!("{client}: {why}"));
    }

    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    pub fn has_read(&self, client: Client, partition: usize, offset: usize) -> bool {
        let mut latest_first = self.reads.iter().rev();
        let last = latest_first.find(|read| (read.client, read.partition) == (client, partition));
        last.is_some_and(|read| read.offset >= offset)
    }

    pub fn check(&self, log: &Log) -> Vec<Anomaly> {
        let failures = self.failures.iter().map(|why| (Kind::GaveUp, why.clone()));
        let mut found = Vec::from_iter(failures);
        let mut note = |kind, partition: usize, offset: usize, value: &str| {
            found.push((kind, format!("{value:.24} at {partition}/{offset}")));
        };
        for write in &self.writes {
            let values = &log[write.partition];
            let offset = match write.outcome {
                Outcome::Acknowledged { offset } => offset,
                Outcome::Implied => values.iter().take_while(|it| **it != write.value).count(),
                Outcome::NotWritten | Outcome::Unknown => continue,
            };
            if values.get(offset) != Some(&write.value) {
                note(Kind::Lost, write.partition, offset, &write.value);
            }
        }
        for (partition, values) in log.iter().enumerate() {
            for (kind, offset) in self.check_partition(partition, values) {
                note(kind, partition, offset, &values[offset]);
            }
        }
        let mut positions = HashMap::new();
        for read in &self.reads {
            let (partition, offset) = (read.partition, read.offset);
            if log[partition].get(offset) != Some(&read.value) {
                note(Kind::Vanished, partition, offset, &read.value);
            }
            let expected = positions.insert((read.client, partition), offset + 1);
            if expected.unwrap_or(0) != offset {
                note(Kind::Skipped, partition, offset, &read.value);
            }
        }
        found
    }

    fn check_partition(&self, partition: usize, values: &[String]) -> Vec<(Kind, usize)> {
        let own = (0..).zip(&self.writes);
        let own = own.filter(|(_, write)| write.partition == partition);
        let numbers: HashMap<_, usize> = own.map(|(n, write)| (&write.value, n)).collect();
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        // The latest write that lies before the offset in hand, of all and of each client.
        let (mut latest, mut latest_of) = (0, HashMap::new());
        for (offset, value) in values.iter().enumerate() {
            let Some(&number) = numbers.get(value) else {
                found.push((Kind::Invented, offset));
                continue;
            };
            let write = &self.writes[number];
            let own_latest = latest_of.entry(write.client).or_insert(0);
            let is_late = *own_latest > number || latest >= write.begun_by_end;
            (latest, *own_latest) = (latest.max(number), number.max(*own_latest));
            let kind = match write.outcome {
                _ if !seen.insert(number) => Kind::Doubled,
                Outcome::NotWritten => Kind::Appeared,
                Outcome::Acknowledged { .. } | Outcome::Implied if is_late => Kind::Reordered,
                _ => continue,
            };
            found.push((kind, offset));
        }
        found
    }
}
