//! Turns the body of a request into record batches, all before any is written.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Failure;
use super::caller::existing_partition;
use crate::broker::{Broker, Error};
use crate::client::{Bundle, JsonRecord, MAX_BATCH_RECORDS};
use crate::ids::{PartitionIndex, Timestamp};
use crate::record::{Batch, Record, partition_for_key};

/// In all of a request's records. Each is a few bytes of JSON, and 64 once read.
const MAX_BATCH_HEADERS: usize = 500_000;

/// Where the records of a request go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub partitions: i32,
    pub max_batch_bytes: usize,
    /// Takes every record, whatever they say.
    pub partition: Option<PartitionIndex>,
    /// Takes the records that have no key. Keeping them together keeps their order.
    pub keyless_partition: PartitionIndex,
    pub now: Timestamp,
}

impl Destination {
    pub fn partition_of(&self, record: &Record) -> PartitionIndex {
        let by_key = || {
            record
                .key
                .as_ref()
                .map(|key| partition_for_key(key, self.partitions))
        };
        self.partition
            .or_else(by_key)
            .unwrap_or(self.keyless_partition)
    }

    pub fn batch_of_one(&self, record: &Record) -> Result<Batch, Failure> {
        let batch = Batch::build(std::slice::from_ref(record), None);
        match batch.bytes().len() {
            bytes if bytes > self.max_batch_bytes => Err(Failure::too_large(format!(
                "the record takes {bytes} bytes as a batch, and the limit is {}",
                self.max_batch_bytes
            ))),
            _ => Ok(batch),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    /// The partition of each record, in the order of the request.
    pub placed: Vec<PartitionIndex>,
    /// The batches of each partition, in the order that they must be written.
    pub batches: Vec<(PartitionIndex, Vec<Batch>)>,
}

#[derive(Default)]
struct Filling {
    full: Vec<Batch>,
    records: Vec<Record>,
    most_bytes: usize,
}

impl Filling {
    fn add(&mut self, record: Record, to: &Destination) -> Result<(), Failure> {
        let most_bytes = record.most_batched_bytes();
        let room_bytes = to.max_batch_bytes.saturating_sub(Batch::HEADER_BYTES);
        if self.most_bytes + most_bytes > room_bytes {
            self.seal();
        }
        if most_bytes > room_bytes {
            // The estimate is generous, so only building it can tell.
            self.full.push(to.batch_of_one(&record)?);
        } else {
            self.records.push(record);
            self.most_bytes += most_bytes;
        }
        Ok(())
    }

    fn seal(&mut self) {
        if !self.records.is_empty() {
            self.full.push(Batch::build(&self.records, None));
        }
        self.records.clear();
        self.most_bytes = 0;
    }
}

pub fn plan(body: &Bytes, to: &Destination) -> Result<Plan, Failure> {
    let mut placed = Vec::new();
    let mut fillings = BTreeMap::<_, Filling>::new();
    let mut headers = 0;
    let mut add = |line| {
        let Some(json) = JsonRecord::parse_line(line).map_err(Error::InvalidBatch)? else {
            return Ok(());
        };
        let named = json
            .partition
            .map(|index| existing_partition(index.0, to.partitions));
        let record = json.decode(body, to.now).map_err(Error::InvalidBatch)?;
        headers += record.headers.len();
        if placed.len() == MAX_BATCH_RECORDS || headers > MAX_BATCH_HEADERS {
            return Err(too_many());
        }
        let partition = match named {
            Some(named) if to.partition.is_none() => named?,
            _ => to.partition_of(&record),
        };
        placed.push(partition);
        fillings.entry(partition).or_default().add(record, to)
    };
    let mut start = 0;
    for (number, end) in (1..).zip(memchr::memchr_iter(b'\n', body).chain([body.len()])) {
        add(&body[start..end]).map_err(|failure| failure.at_line(number))?;
        start = end + 1;
    }
    let batches = fillings.into_iter().map(|(partition, mut filling)| {
        filling.seal();
        (partition, filling.full)
    });
    Ok(Plan {
        placed,
        batches: batches.collect(),
    })
}

/// For Kafka's batches, which are stored as they came.
pub async fn plan_bundle(broker: &Broker, body: Bytes, to: &Destination) -> Result<Plan, Failure> {
    let mut placed = Vec::new();
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    for (run, batches) in Bundle::parse(body)
        .map_err(Error::InvalidBatch)?
        .into_runs()
    {
        let named = || existing_partition(run.partition.0, to.partitions);
        let partition = to.partition.map_or_else(named, Ok)?;
        let refused = |error| Failure::from(error).in_partition(partition);
        for batch in Batch::split(batches) {
            let bytes = batch
                .map_err(|error| refused(error.into()))?
                .bytes()
                .clone();
            let batch = broker.validate(bytes).await.map_err(refused)?;
            let count = placed.len() + batch.header().offset_count as usize;
            if count > MAX_BATCH_RECORDS {
                return Err(too_many());
            }
            placed.resize(count, partition);
            shares.entry(partition).or_default().push(batch);
            tokio::task::coop::consume_budget().await;
        }
    }
    let batches = shares.into_iter().collect();
    Ok(Plan { placed, batches })
}

fn too_many() -> Failure {
    let limit = format!("{MAX_BATCH_RECORDS} records and {MAX_BATCH_HEADERS} headers");
    Failure::too_large(format!("a request takes at most {limit}"))
        .hint("Split it, or use `plait produce --json`, which takes any amount.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_for(body: &str, max_batch_bytes: usize) -> Result<Plan, Failure> {
        let to = Destination {
            partitions: 4,
            max_batch_bytes,
            partition: None,
            keyless_partition: PartitionIndex(3),
            now: Timestamp(1),
        };
        plan(&Bytes::copy_from_slice(body.as_bytes()), &to)
    }

    #[test]
    fn a_record_goes_where_it_says_or_else_by_its_key() {
        let body = "{\"key\":\"k\",\"partition\":1}\r\n\n{\"key\":\"k\"}\n{\"value\":\"v\"}";
        let expected = [
            PartitionIndex(1),
            partition_for_key(b"k", 4),
            PartitionIndex(3),
        ];
        assert_eq!(plan_for(body, 1000).unwrap().placed, expected);
    }

    #[test]
    fn a_request_larger_than_a_batch_is_split_in_order() {
        let values = Vec::from_iter((0..230).map(|length| "x".repeat(length)));
        let lines = values
            .iter()
            .map(|value| format!("{{\"value\":\"{value}\"}}\n"));
        let plan = plan_for(&String::from_iter(lines), 300).unwrap();
        let batches = &plan.batches[0].1;
        assert!(batches.iter().all(|batch| batch.bytes().len() <= 300));
        let stored = batches.iter().flat_map(Batch::records);
        assert_eq!(
            Vec::from_iter(stored.map(|record| record.unwrap().value.unwrap())),
            values
        );
    }

    #[test]
    fn one_bad_line_refuses_the_request_and_is_named() {
        let large = format!("{{\"value\":\"{}\"}}", "x".repeat(300));
        for (line, code) in [
            ("nonsense", "invalid_record"),
            ("{\"partition\":4}", "unknown_partition"),
            (&large, "too_large"),
        ] {
            let problem = plan_for(&format!("{{}}\n\n{line}\n"), 300)
                .err()
                .unwrap()
                .problem;
            assert_eq!((problem.code.as_str(), problem.line), (code, Some(3)));
        }
    }

    #[test]
    fn a_flood_of_tiny_records_is_refused() {
        let failure = plan_for(&"{}\n".repeat(MAX_BATCH_RECORDS + 1), 1 << 20)
            .err()
            .unwrap();
        assert_eq!(failure.problem.line, Some(MAX_BATCH_RECORDS + 1));
    }
}
