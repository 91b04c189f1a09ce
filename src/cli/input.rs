//! Reads the lines that `produce` is given, and packs them as records.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use bytes::{Bytes, BytesMut};

use super::output::note;
use crate::client::{JsonRecord, Load, Packer};
use crate::ids::{PartitionIndex, Timestamp};
use crate::record::{Record, partition_for_key};

const BLOCK_BYTES: usize = 256 << 10;
/// The most that JSON's escapes make of a byte.
const JSON_GROWTH: usize = 6;
/// How long a record waits for its load to fill, while input keeps trickling in.
const LONGEST_GATHER: Duration = Duration::from_millis(20);

pub trait Input: Read {
    /// Whether a read would have to wait.
    fn is_dry(&self) -> bool;
}

impl Input for io::StdinLock<'_> {
    fn is_dry(&self) -> bool {
        let mut stdin = libc::pollfd {
            fd: libc::STDIN_FILENO,
            events: libc::POLLIN,
            revents: 0,
        };
        // A millisecond lets a busy writer fill its pipe again.
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        unsafe { libc::poll(&mut stdin, 1, 1) <= 0 }
    }
}

/// Hands out the input in runs of whole lines, without copying them.
#[derive(Default)]
struct Lines {
    /// Holds the beginning of a line, and then room to read into.
    block: BytesMut,
    filled: usize,
    has_ended: bool,
}

impl Lines {
    /// Reads once. Returns the lines that are now whole, each with its ending if it has one.
    fn read(&mut self, input: &mut impl Read) -> io::Result<Bytes> {
        if self.block.len() - self.filled < BLOCK_BYTES / 8 {
            let mut larger = BytesMut::zeroed(BLOCK_BYTES + self.filled * 2);
            larger[..self.filled].copy_from_slice(&self.block[..self.filled]);
            self.block = larger;
        }
        let count = match input.read(&mut self.block[self.filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(Bytes::new()),
            count => count?,
        };
        self.has_ended = count == 0;
        let whole = match memchr::memrchr(b'\n', &self.block[self.filled..][..count]) {
            Some(last) => self.filled + last + 1,
            None if self.has_ended => self.filled,
            None => 0,
        };
        self.filled = self.filled + count - whole;
        Ok(self.block.split_to(whole).freeze())
    }
}

pub struct Encoder {
    pub is_json: bool,
    /// For records that have none of their own.
    pub key: Option<Bytes>,
    /// For all records, whatever they say.
    pub partition: Option<PartitionIndex>,
    pub partitions: i32,
    pub max_batch_bytes: usize,
}

impl Encoder {
    /// Hands over a load when it is full, and before a read that would have to wait. Stops early
    /// if `emit` returns false. The lines before a bad one are all handed over.
    pub fn read(self, input: impl Input, emit: impl FnMut(Load) -> bool) -> anyhow::Result<()> {
        let mut run = Run {
            packer: Packer::new(self.max_batch_bytes),
            keyless_partition: rand::random_range(0..self.partitions),
            encoder: self,
            emit,
            is_wanted: true,
            emitted_at: Instant::now(),
            number: 1,
            has_folded: false,
        };
        let result = run.read(input);
        run.flush();
        result.with_context(|| format!("line {}", run.number))
    }
}

struct Run<F> {
    encoder: Encoder,
    packer: Packer,
    emit: F,
    is_wanted: bool,
    emitted_at: Instant,
    /// Of the line in hand.
    number: u64,
    /// Takes the open load's records that have no key.
    keyless_partition: i32,
    has_folded: bool,
}

impl<F: FnMut(Load) -> bool> Run<F> {
    fn read(&mut self, mut input: impl Input) -> anyhow::Result<()> {
        let mut lines = Lines::default();
        while self.is_wanted && !lines.has_ended {
            let is_due = || self.emitted_at.elapsed() > LONGEST_GATHER || input.is_dry();
            if !self.packer.is_empty() && is_due() {
                self.flush();
            }
            let run = lines.read(&mut input)?;
            let (mut rest, now) = (&run[..], Timestamp::now());
            while !rest.is_empty() {
                let (line, after) = match memchr::memchr(b'\n', rest) {
                    Some(end) if rest[..end].ends_with(b"\r") => (&rest[..end - 1], end + 1),
                    Some(end) => (&rest[..end], end + 1),
                    None => (rest, rest.len()),
                };
                self.add(run.slice_ref(line), now)?;
                (rest, self.number) = (&rest[after..], self.number + 1);
            }
            self.check_length(lines.filled)?;
        }
        Ok(())
    }

    fn check_length(&self, line_bytes: usize) -> anyhow::Result<()> {
        let limit = self.encoder.max_batch_bytes;
        if line_bytes > limit * if self.encoder.is_json { JSON_GROWTH } else { 1 } {
            bail!("it is too long: the topic takes batches of {limit} bytes");
        }
        Ok(())
    }

    fn add(&mut self, line: Bytes, now: Timestamp) -> anyhow::Result<()> {
        self.check_length(line.len())?;
        if self.number == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            note("warning: the input looks like UTF-16, which is not converted; save it as UTF-8");
        }
        let (mut named, mut record) = (self.encoder.partition, Record::default());
        if !self.encoder.is_json {
            (record.timestamp, record.value) = (now, Some(line));
        } else if let Some(json) = JsonRecord::parse_line(&line).map_err(|why| anyhow!(why))? {
            named = named.or_else(|| Some(self.fold(json.partition?)));
            record = json.decode(&line, now).map_err(|why| anyhow!(why))?;
        } else {
            return Ok(());
        }
        if named.is_some_and(|partition| partition.0 < 0) {
            bail!("a partition cannot be negative");
        }
        record.key = record.key.or_else(|| self.encoder.key.clone());
        let by_key = |key: &Bytes| partition_for_key(key, self.encoder.partitions);
        let named = named.or_else(|| record.key.as_ref().map(by_key));
        let place = |run: &Self| named.unwrap_or(PartitionIndex(run.keyless_partition));
        if !self.packer.has_room(place(self), &record) {
            self.flush();
        }
        let partition = place(self);
        let added = self.packer.add(partition, record, self.number);
        added.map_err(|why| anyhow!(why))
    }

    fn flush(&mut self) {
        if let Some(load) = self.packer.seal() {
            self.is_wanted = self.is_wanted && (self.emit)(load);
            self.emitted_at = Instant::now();
            self.keyless_partition = (self.keyless_partition + 1) % self.encoder.partitions;
        }
    }

    /// Lets a topic be copied into one with fewer partitions, and each keep its order.
    fn fold(&mut self, partition: PartitionIndex) -> PartitionIndex {
        let partitions = self.encoder.partitions;
        if partition.0 < partitions {
            return partition;
        }
        if !std::mem::replace(&mut self.has_folded, true) {
            note(format_args!(
                "warning: the topic has no partition {partition}, so each partition P of the \
                 input goes to P modulo {partitions}"
            ));
        }
        PartitionIndex(partition.0 % partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs dry after each piece.
    impl<A: Read, B: Read> Input for io::Chain<A, B> {
        fn is_dry(&self) -> bool {
            true
        }
    }

    /// The values of each load, which must all be for partition 1.
    fn encode(is_json: bool, input: impl Input) -> (Vec<Vec<Bytes>>, Result<(), String>) {
        let encoder = Encoder {
            is_json,
            key: None,
            partition: (!is_json).then_some(PartitionIndex(1)),
            partitions: 2,
            max_batch_bytes: 300,
        };
        let mut loads = Vec::new();
        let result = encoder.read(input, |load| {
            let [(PartitionIndex(1), batch)] = &load.batches[..] else {
                panic!("a record went astray");
            };
            assert!(batch.bytes().len() <= 300);
            let values = batch.records().map(|it| it.unwrap().value.unwrap());
            loads.push(values.collect());
            true
        });
        (loads, result.map_err(|error| format!("{error:#}")))
    }

    #[test]
    fn every_line_is_a_record_without_its_ending() {
        let (loads, result) = encode(false, b"a\r\n\n\xff\nb\r".chain(io::empty()));
        assert_eq!(loads.concat(), [&b"a"[..], b"", b"\xff", b"b\r"]);
        assert_eq!(result, Ok(()));
    }

    #[test]
    fn whole_lines_are_handed_over_before_waiting_for_the_rest_of_one() {
        let (loads, _) = encode(false, b"a\nb\nhal".chain(&b"f\n"[..]));
        assert_eq!(loads, [vec!["a", "b"], vec!["half"]]);
    }

    #[test]
    fn lines_that_straddle_blocks_and_batches_stay_whole_and_in_order() {
        let lines = Vec::from_iter((0..5000).map(|length| "x".repeat(length % 230)));
        let (loads, result) = encode(false, lines.join("\n").as_bytes().chain(io::empty()));
        assert!(loads.concat() == lines && result.is_ok());
    }

    #[test]
    fn an_endless_line_is_refused_without_reading_all_of_it() {
        let (loads, result) = encode(false, b"a\n".chain(io::repeat(b'x')));
        assert_eq!(loads, [["a"]]);
        assert!(result.unwrap_err().starts_with("line 2: it is too long"));
    }

    #[test]
    fn a_bad_json_line_is_named_after_the_good_ones_are_handed_over() {
        let input = "{\"value\":\"a\",\"partition\":5}\n\n{oops}\n{}\n";
        let (loads, result) = encode(true, input.as_bytes().chain(io::empty()));
        assert_eq!(loads, [["a"]]);
        assert!(result.unwrap_err().starts_with("line 3: "));
    }
}
