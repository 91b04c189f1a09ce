//! Reads the lines that `produce` is given, and encodes them for the batch endpoint.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;

use super::output::note;
use crate::client::{JsonRecord, NewRecord};
use crate::ids::{PartitionIndex, Timestamp};

/// A chunk ends with the record that takes it past this size.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The most that JSON's escapes make of a byte.
const JSON_GROWTH: usize = 6;

/// Some records, ready to send.
#[derive(Default)]
pub struct Chunk {
    pub body: Vec<u8>,
    /// The line of the input that each came from.
    pub lines: Vec<u64>,
}

pub struct Encoder {
    pub is_json: bool,
    /// For records that have none of their own.
    pub key: Option<Vec<u8>>,
    /// For all records, whatever they say.
    pub partition: Option<PartitionIndex>,
    pub partitions: i32,
    pub max_batch_bytes: usize,
    pub has_folded: bool,
}

impl Encoder {
    /// Hands over a chunk when it is full, and before any read that might have to wait. Stops
    /// early if `emit` returns false. The lines before a bad one are all handed over.
    pub fn read(
        &mut self,
        input: impl Read,
        mut emit: impl FnMut(Chunk) -> bool,
    ) -> anyhow::Result<()> {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
        let mut chunk = Chunk::default();
        let mut line = Vec::new();
        let mut number = 0;
        loop {
            number += 1;
            let added = self.add_line(&mut input, &mut line, number, &mut chunk);
            let is_last = !matches!(added, Ok(true));
            let may_wait = memchr::memchr(b'\n', input.buffer()).is_none();
            let is_due = is_last || may_wait || chunk.body.len() >= CHUNK_BYTES;
            let is_wanted = !is_due || chunk.lines.is_empty() || emit(std::mem::take(&mut chunk));
            if is_last || !is_wanted {
                return added.map(drop).with_context(|| format!("line {number}"));
            }
        }
    }

    /// `false` at the end of the input.
    fn add_line(
        &mut self,
        input: &mut impl BufRead,
        line: &mut Vec<u8>,
        number: u64,
        chunk: &mut Chunk,
    ) -> anyhow::Result<bool> {
        let most_bytes = self.max_batch_bytes * if self.is_json { JSON_GROWTH } else { 1 };
        line.clear();
        if input.take(most_bytes as u64 + 2).read_until(b'\n', line)? == 0 {
            return Ok(false);
        }
        let text = match line.strip_suffix(b"\n") {
            Some(text) => text.strip_suffix(b"\r").unwrap_or(text),
            None => line,
        };
        if text.len() > most_bytes {
            bail!(
                "it is too long: the topic takes batches of {} bytes",
                self.max_batch_bytes
            );
        }
        if number == 1
            && [b"\xff\xfe", b"\xfe\xff"]
                .iter()
                .any(|mark| text.starts_with(*mark))
        {
            note("warning: the input looks like UTF-16, which is not converted; save it as UTF-8");
        }
        let length = chunk.body.len();
        if self.is_json {
            self.add_json(text, &mut chunk.body)
                .map_err(|why| anyhow!(why))?;
        } else {
            let (partition, key) = (self.partition, self.key.as_deref());
            let record = NewRecord {
                partition,
                key,
                value: Some(text),
                ..NewRecord::default()
            };
            record.write_line(&mut chunk.body);
        }
        if chunk.body.len() > length {
            chunk.lines.push(number);
        }
        Ok(true)
    }

    fn add_json(&mut self, line: &[u8], body: &mut Vec<u8>) -> Result<(), String> {
        let line = Bytes::copy_from_slice(line);
        let Some(json) = JsonRecord::parse_line(&line)? else {
            return Ok(());
        };
        let partition = self.partition.or_else(|| Some(self.fold(json.partition?)));
        let record = json.decode(&line, Timestamp::now())?;
        let record = NewRecord {
            partition,
            timestamp: Some(record.timestamp),
            key: record.key.as_deref().or(self.key.as_deref()),
            value: record.value.as_deref(),
            headers: &record.headers,
        };
        record.write_line(body);
        Ok(())
    }

    /// Lets a topic be copied into one with fewer partitions, and each keep its order.
    fn fold(&mut self, partition: PartitionIndex) -> PartitionIndex {
        if partition.0 < self.partitions {
            return partition;
        }
        if !std::mem::replace(&mut self.has_folded, true) {
            let partitions = self.partitions;
            note(format_args!(
                "warning: the topic has no partition {partition}, so each partition P of the \
                 input goes to P modulo {partitions}"
            ));
        }
        PartitionIndex(partition.0 % self.partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(is_json: bool, input: impl Read) -> (Vec<String>, Result<(), String>) {
        let mut encoder = Encoder {
            is_json,
            key: None,
            partition: None,
            partitions: 2,
            max_batch_bytes: 100,
            has_folded: false,
        };
        let mut chunks = Vec::new();
        let result = encoder.read(input, |chunk| {
            chunks.push(String::from_utf8(chunk.body).unwrap());
            true
        });
        (chunks, result.map_err(|error| format!("{error:#}")))
    }

    #[test]
    fn every_line_is_a_record_without_its_ending() {
        let (chunks, result) = encode(false, &b"a\r\n\n\xff\nb\r"[..]);
        let expected = [
            r#"{"value":"a"}"#,
            r#"{"value":""}"#,
            r#"{"value_base64":"/w=="}"#,
            r#"{"value":"b\r"}"#,
        ];
        assert_eq!(
            (chunks.concat(), result),
            (expected.join("\n") + "\n", Ok(()))
        );
    }

    #[test]
    fn whole_lines_are_handed_over_before_waiting_for_the_rest_of_one() {
        let (chunks, _) = encode(false, b"a\nb\nhal".chain(&b"f\n"[..]));
        assert_eq!(
            chunks,
            [
                "{\"value\":\"a\"}\n{\"value\":\"b\"}\n",
                "{\"value\":\"half\"}\n"
            ]
        );
    }

    #[test]
    fn an_endless_line_is_refused_without_reading_all_of_it() {
        let (chunks, result) = encode(false, b"a\n".chain(std::io::repeat(b'x')));
        assert_eq!(chunks.len(), 1);
        assert!(result.unwrap_err().starts_with("line 2: it is too long"));
    }

    #[test]
    fn a_bad_json_line_is_named_after_the_good_ones_are_handed_over() {
        let input = "{\"value\":\"a\",\"partition\":5,\"timestamp\":7}\n\n{oops}\n{}\n";
        let (chunks, result) = encode(true, input.as_bytes());
        assert_eq!(
            chunks,
            ["{\"value\":\"a\",\"partition\":1,\"timestamp\":7}\n"]
        );
        assert!(result.unwrap_err().starts_with("line 3: "));
    }
}
