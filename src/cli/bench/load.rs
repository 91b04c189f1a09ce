//! Writes the records and reads them back, as JSON, the way that any HTTP client would.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use rand::distr::{Alphanumeric, SampleString};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Mutex;

use super::report::{Latency, Report, Throughput};
use super::schedule::{Plan, Step};
use crate::cli::Usage;
use crate::cli::progress::Progress;
use crate::client::{BatchWritten, Client, MAX_BATCH_RECORDS, TopicInfo};

const READS_AT_ONCE: usize = 8;

pub struct Load<'a> {
    client: &'a Client,
    topic: &'a TopicInfo,
    plan: Plan,
    /// A whole batch, in lines of one length.
    lines: Bytes,
    is_stopping: Cell<bool>,
}

/// What the connections share while they write.
struct Writing {
    began: Instant,
    /// Whoever holds this sends the next records.
    sent: Mutex<u64>,
    latencies_us: RefCell<Histogram<u64>>,
}

#[derive(Deserialize)]
struct Page {
    records: Vec<IgnoredAny>,
    cursor: String,
    caught_up: bool,
}

impl<'a> Load<'a> {
    pub fn new(client: &'a Client, topic: &'a TopicInfo, plan: Plan) -> Self {
        let lines = (0..plan.batch).flat_map(|_| line(plan.value_bytes, None));
        Self {
            client,
            topic,
            plan,
            lines: lines.collect(),
            is_stopping: Cell::new(false),
        }
    }

    /// Begins no more requests.
    pub fn stop(&self) {
        self.is_stopping.set(true);
    }

    pub async fn measure(&self) -> anyhow::Result<Report> {
        let most = ByteSize(self.topic.max_batch_bytes as u64);
        ensure!(
            self.plan.value_bytes < most.as_u64(),
            Usage(format!(
                "--size must be under this cluster's limit of {most}"
            ))
        );
        let warm_up = self.warm_up().await?;
        let progress = Progress::timed("Writing", self.plan.duration);
        let writing = Writing {
            began: Instant::now(),
            sent: Mutex::new(0),
            latencies_us: RefCell::new(Histogram::new(3)?),
        };
        let writers = (0..self.plan.connections).map(|_| self.write(&writing));
        Result::<(), _>::from_iter(join_all(writers).await)?;
        let written = writing.sent.into_inner();
        // The last record has its share of the schedule, as the others do.
        let scheduled = self.plan.due_at(written).unwrap_or_default();
        let write_time = writing.began.elapsed().max(scheduled);
        drop(progress);

        let read_time = self.read_back(warm_up + written).await?;
        let plan = &self.plan;
        Ok(Report {
            partitions: self.topic.partitions,
            replicas: self.topic.replicas,
            value_bytes: plan.value_bytes,
            batch: plan.batch,
            connections: plan.connections,
            rate: plan.rate,
            unsent: plan.rate.map_or(0, |_| plan.total() - written),
            reached_limit: written == plan.max_records,
            write: Throughput::new(written, plan.value_bytes, write_time),
            read: Throughput::new(written, plan.value_bytes, read_time),
            latency_ms: Latency::new(&writing.latencies_us.into_inner()),
        })
    }

    /// Writes a record to each partition and on each connection, so that neither an election nor a
    /// handshake is measured. Returns how many.
    async fn warm_up(&self) -> anyhow::Result<u64> {
        let partitions = self.topic.partitions;
        let count = partitions.max(self.plan.connections as i32);
        let writes = stream::iter(0..count)
            .map(|number| self.send(line(self.plan.value_bytes, Some(number % partitions)).into()));
        let results = writes.buffer_unordered(self.plan.connections);
        Result::<(), _>::from_iter(results.collect::<Vec<_>>().await)?;
        Ok(count as u64)
    }

    async fn write(&self, writing: &Writing) -> anyhow::Result<()> {
        let line_bytes = self.lines.len() / self.plan.batch as usize;
        while let Some(records) = self.take_turn(writing).await? {
            let count = (records.end - records.start) as usize;
            let sent_at = writing.began.elapsed();
            self.send(self.lines.slice(..count * line_bytes)).await?;
            let now = writing.began.elapsed();
            let mut latencies = writing.latencies_us.borrow_mut();
            for record in records {
                let waited = now.saturating_sub(self.plan.due_at(record).unwrap_or(sent_at));
                latencies.record(waited.as_micros() as u64)?;
            }
        }
        Ok(())
    }

    async fn take_turn(&self, writing: &Writing) -> anyhow::Result<Option<Range<u64>>> {
        let mut sent = writing.sent.lock().await;
        while !self.is_stopping.get() {
            match self.plan.step(*sent, writing.began.elapsed()) {
                Step::Send(count) => {
                    *sent += count;
                    return Ok(Some(*sent - count..*sent));
                }
                // The runtime's timers round up to a millisecond, which would count as latency.
                Step::Wait(time) => {
                    tokio::task::spawn_blocking(move || std::thread::sleep(time)).await?;
                }
                Step::End => break,
            }
        }
        Ok(None)
    }

    /// A failure stops the other connections too.
    async fn send(&self, lines: Bytes) -> anyhow::Result<()> {
        if !self.is_stopping.get() {
            let path = ["v1", "topics", &self.topic.name, "records", "batch"];
            let sent = self.client.post::<BatchWritten>(&path, lines).await;
            sent.inspect_err(|_| self.stop())?;
        }
        Ok(())
    }

    async fn read_back(&self, stored: u64) -> anyhow::Result<Duration> {
        let progress = Progress::records("Reading", Some(stored));
        let began = Instant::now();
        let counts: Vec<u64> = stream::iter(0..self.topic.partitions)
            .map(|partition| self.read(partition, &progress))
            .buffer_unordered(READS_AT_ONCE)
            .try_collect()
            .await?;
        let read: u64 = counts.iter().sum();
        ensure!(
            read == stored,
            "{stored} records were acknowledged, but {read} were read back"
        );
        Ok(began.elapsed())
    }

    async fn read(&self, partition: i32, progress: &Progress) -> anyhow::Result<u64> {
        let path = ["v1", "topics", &self.topic.name, "records"];
        let mut position = ("partition", partition.to_string());
        let (mut count, mut is_done) = (0, false);
        while !is_done && !self.is_stopping.get() {
            let query = [position, ("limit", MAX_BATCH_RECORDS.to_string())];
            let page: Page = self.client.get(&path, &query).await?;
            position = ("cursor", page.cursor);
            progress.add(page.records.len() as u64);
            count += page.records.len() as u64;
            is_done = page.caught_up;
        }
        Ok(count)
    }
}

fn line(value_bytes: u64, partition: Option<i32>) -> Vec<u8> {
    let value = Alphanumeric.sample_string(&mut rand::rng(), value_bytes as usize);
    format!("{}\n", json!({"partition": partition, "value": value})).into()
}
