//! Dead letters: a record with its origin and its reason in headers, named as Kafka names them.

use bytes::Bytes;

use super::Death;
use super::survey::{DELAY, DELIVER_AT, REDRIVEN_FOR, mark_of};
use crate::ids::{Offset, PartitionIndex, Timestamp};
use crate::record::Record;

const PREFIX: &str = "__dlq.errors.";

/// Where a dead record was, and what became of it.
pub struct Obituary<'a> {
    pub queue: &'a str,
    pub topic: &'a str,
    pub partition: PartitionIndex,
    pub offset: Offset,
    pub deliveries: u16,
    pub death: &'a Death,
}

fn header(name: &str, value: impl ToString) -> (Bytes, Option<Bytes>) {
    (name.to_owned().into(), Some(value.to_string().into()))
}

/// Takes off what would mislead a queue that reads the record in its new place.
fn strip(record: &mut Record) {
    record.headers.retain(|(name, _)| {
        let is = |own: &&str| name.eq_ignore_ascii_case(own.as_bytes());
        !name.starts_with(PREFIX.as_bytes()) && ![DELIVER_AT, DELAY, REDRIVEN_FOR].iter().any(is)
    });
}

impl Obituary<'_> {
    /// Without a record, which was too large to copy, the letter says only where it is.
    pub fn letter(&self, record: Option<Record>) -> Record {
        let is_omitted = record.is_none();
        let mut letter = record.unwrap_or_default();
        strip(&mut letter);
        let facts: [(&str, &dyn ToString); 6] = [
            ("topic", &self.topic),
            ("partition", &self.partition),
            ("offset", &self.offset),
            ("group", &self.queue),
            ("delivery.count", &self.deliveries),
            ("message", &self.death.reason),
        ];
        let last: (&str, &dyn ToString) = match is_omitted {
            true => ("omitted", &true),
            false => ("timestamp", &letter.timestamp),
        };
        let facts = facts.into_iter().chain([last]);
        let facts =
            facts.map(|(name, value)| header(&format!("{PREFIX}{name}"), value.to_string()));
        let facts = Vec::from_iter(facts);
        letter.headers.extend(facts);
        letter.timestamp = self.death.at;
        letter
    }
}

pub enum Reading {
    /// It is not a letter of this queue's.
    Foreign,
    /// It has no record in it.
    Hollow,
    /// The record to write again, and where it came from.
    Revived(String, PartitionIndex, Record),
}

/// What a record of the dead-letter topic is to a queue.
pub fn read(queue: &str, mut letter: Record, now: Timestamp) -> Reading {
    let fact = |wanted: &str| {
        let is_it = |name: &Bytes| name.strip_prefix(PREFIX.as_bytes()) == Some(wanted.as_bytes());
        let (_, value) = letter.headers.iter().rfind(|(name, _)| is_it(name))?;
        str::from_utf8(value.as_ref()?).ok()
    };
    if fact("group") != Some(queue) {
        return Reading::Foreign;
    }
    let partition = fact("partition").and_then(|text| text.parse().ok());
    let (Some(topic), Some(partition), None) = (fact("topic"), partition, fact("omitted")) else {
        return Reading::Hollow;
    };
    let topic = topic.to_owned();
    strip(&mut letter);
    letter.headers.push(header(REDRIVEN_FOR, mark_of(queue)));
    letter.timestamp = now;
    Reading::Revived(topic, PartitionIndex(partition), letter)
}
