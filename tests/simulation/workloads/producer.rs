//! Writes batches to a partition, several at a time, and retries them as a Kafka client does.
//!
//! Each attempt carries its own number, so the log shows which attempt it was that got there.

use bytes::Bytes;
use plait::ids::{GroupId, Offset, ProducerId, Timestamp};
use plait::partition::{Partition, Rejection, Request};
use plait::record::{Batch, Record, Sequence};
use plait::replica::{Ask, Refusal};
use plait::storage::{Entry, EntryKind};
use rand::Rng;

use super::{Me, Workload, any_partition, reply_of};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome};
use crate::counts::Count;
use crate::plan::pick;

const IN_FLIGHT: usize = 5;
const TIMEOUT: Time = 400 * MS;

pub struct Producer {
    id: i64,
    /// Without a sequence, a batch is sent only once.
    is_idempotent: bool,
    pace: Time,
    stream: Option<Stream>,
    batches: Vec<Sent>,
    attempts: Vec<Attempt>,
}

/// The batches for one partition, which are the last of all.
struct Stream {
    group: GroupId,
    first: usize,
    /// The oldest that is not done with.
    oldest: usize,
    next_sequence: i32,
}

struct Sent {
    group: GroupId,
    follows: Option<usize>,
    sequence: Option<Sequence>,
    records: i32,
    send_at: Time,
    is_done: bool,
    committed_at: Option<Offset>,
}

#[derive(Debug)]
struct Attempt {
    batch: usize,
    is_in_log: bool,
    is_refused: bool,
}

impl Producer {
    pub fn draw(cluster: &mut Cluster) -> Self {
        Self {
            id: cluster.rng.random_range(1..1 << 40) << 16,
            is_idempotent: cluster.rng.random_ratio(3, 4),
            pace: pick(&mut cluster.rng, &[100, 250, 600]) * MS,
            stream: None,
            batches: Vec::new(),
            attempts: Vec::new(),
        }
    }

    fn add_batch(&mut self, cluster: &mut Cluster) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        // A partition lets a producer that it does not know start anywhere.
        let is_known = stream.oldest > stream.first;
        if self.batches.len() - stream.oldest >= if is_known { IN_FLIGHT } else { 1 } {
            return;
        }
        let records = cluster.rng.random_range(1..=3);
        let sequence = self.is_idempotent.then_some(Sequence {
            producer: ProducerId(self.id + stream.first as i64),
            epoch: 0,
            first: stream.next_sequence,
        });
        stream.next_sequence += records;
        self.batches.push(Sent {
            group: stream.group,
            follows: (is_known && self.is_idempotent).then(|| self.batches.len() - 1),
            sequence,
            records,
            send_at: 0,
            is_done: false,
            committed_at: None,
        });
    }

    fn send(&mut self, cluster: &mut Cluster, me: Me, node: usize, batch: usize) {
        let tag = self.attempts.len() as u64;
        self.attempts.push(Attempt {
            batch,
            is_in_log: false,
            is_refused: false,
        });
        let sent = &mut self.batches[batch];
        (sent.send_at, sent.is_done) = (cluster.now() + TIMEOUT, !self.is_idempotent);
        let record = Record {
            timestamp: Timestamp(cluster.up_to(1000) as i64),
            value: Some(Bytes::copy_from_slice(
                &(self.id + tag as i64).to_be_bytes(),
            )),
            ..Default::default()
        };
        let batch = Batch::build(&vec![record; sent.records as usize], sent.sequence);
        let append = Request::Append(batch, cluster.wall_clock(node));
        cluster.ask::<Partition>(node, sent.group, Ask::Change(append), me.ticket(tag));
    }

    fn found_in_log(&mut self, group: GroupId, batch: &Batch, tag: usize) {
        let attempt = &mut self.attempts[tag];
        attempt.is_in_log = true;
        assert!(
            !attempt.is_refused,
            "refusals: g{group} holds a refused write"
        );
        let number = attempt.batch;
        let follows = self.batches[number].follows;
        assert!(
            follows.is_none_or(|earlier| self.batches[earlier].committed_at.is_some()),
            "order: g{group} holds a batch without the one before it"
        );
        let sent = &mut self.batches[number];
        let header = batch.header();
        assert_eq!((group, header.offset_count), (sent.group, sent.records));
        let first_time = sent.committed_at.replace(header.base_offset);
        assert_eq!(
            first_time, None,
            "exactly once: g{group} holds a batch twice"
        );
    }
}

impl Workload for Producer {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        let count = self.batches.len();
        if let Some(stream) = &mut self.stream {
            let done = self.batches[stream.oldest..].iter();
            stream.oldest += done.take_while(|sent| sent.is_done).count();
            let is_deleted = cluster
                .state
                .placements()
                .all(|it| it.group != stream.group);
            let moves_on = winding_down || cluster.rng.random_ratio(1, 20);
            if is_deleted || stream.oldest == count && moves_on {
                self.stream = None;
            }
        }
        if !winding_down {
            if self.stream.is_none() {
                self.stream = any_partition(cluster).map(|group| Stream {
                    group,
                    first: count,
                    oldest: count,
                    next_sequence: 0,
                });
            }
            for _ in 0..pick(&mut cluster.rng, &[1, 1, 2, 4]) {
                self.add_batch(cluster);
            }
        }
        let Some(&Stream { group, oldest, .. }) = self.stream.as_ref() else {
            return (!winding_down).then_some(20 * MS);
        };
        let node = cluster.route(group);
        for batch in oldest..self.batches.len() {
            if !self.batches[batch].is_done && self.batches[batch].send_at <= cluster.now() {
                self.send(cluster, me, node, batch);
            }
        }
        let is_burst = cluster.rng.random_ratio(1, 3);
        Some(cluster.up_to(if is_burst {
            cluster.plan.latency
        } else {
            self.pace
        }))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let attempt = &mut self.attempts[tag as usize];
        let sent = &mut self.batches[attempt.batch];
        let group = sent.group;
        sent.send_at = 0;
        match reply_of::<Partition>(outcome) {
            Ok(Ok(offset)) => {
                assert_eq!(
                    sent.committed_at,
                    Some(offset),
                    "acknowledgements: g{group} does not hold the batch there"
                );
                cluster.counts.note(match attempt.is_in_log {
                    true => Count::Acknowledged,
                    false => Count::Deduplicated,
                });
                // Some replies are lost on the way.
                sent.is_done |= cluster.rng.random_ratio(9, 10);
            }
            Ok(Err(Rejection::StaleEpoch)) => panic!("order: g{group} fences the only epoch"),
            Ok(Err(_)) | Err(Refusal::NotLeader | Refusal::Stalled) => {
                assert!(
                    !attempt.is_in_log,
                    "refusals: g{group} holds a refused write"
                );
                attempt.is_refused = true;
                cluster.counts.note(Count::NotWritten);
            }
            Err(Refusal::Unknown) => cluster.counts.note(Count::UnknownOutcomes),
        }
    }

    fn committed(&mut self, group: GroupId, entry: &Entry) {
        if entry.kind != EntryKind::Records {
            return;
        }
        for batch in Batch::split(entry.payload.clone()) {
            let batch = batch.expect("an entry holds whole batches");
            let value = batch.records().flatten().next().and_then(|it| it.value);
            let number = value.and_then(|it| it.first_chunk().copied().map(i64::from_be_bytes));
            if let Some(tag @ 0..0x1_0000) = number.map(|number| number - self.id) {
                self.found_in_log(group, &batch, tag as usize);
            }
        }
    }
}
