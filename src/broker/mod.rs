//! The operations that every front end calls.
#![allow(unused_variables)]

mod admission;
mod error;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use admission::{Admission, ConnectionSlot, Lease};
pub use error::{Error, Leader};

use crate::auth::Principal;
use crate::cluster::Member;
use crate::config::Settings;
use crate::ids::*;
use crate::record::Batch;

#[derive(Clone)]
pub struct Broker {}

/// Whether an operation may be passed to the leader's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Fail with `NotLeader`: Kafka clients find the leader themselves.
    Here,
    /// Find the leader, waiting out an election, and forward.
    Anywhere,
}

#[derive(Clone, Copy, Debug)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(TopicId),
}

/// A topic. Only these fields and `partition_count()` are for front ends.
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    pub replicas: u16,
    pub config: std::collections::BTreeMap<String, String>,
}

impl Topic {
    pub fn partition_count(&self) -> i32 {
        todo!()
    }
}

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    /// The nodes of each partition, in place of the two counts.
    pub assignment: Vec<Vec<NodeId>>,
    pub config: Vec<(String, String)>,
    pub validate_only: bool,
}

pub struct ClusterView {
    pub id: ClusterId,
    pub controller: Option<NodeId>,
    /// The nodes that clients should connect to.
    pub live_nodes: Vec<Member>,
}

pub struct PartitionView {
    pub index: PartitionIndex,
    pub leader: Option<NodeId>,
    pub term: Term,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub offline: Vec<NodeId>,
}

pub struct Appended {
    pub base_offset: Offset,
    pub start_offset: Offset,
}

/// One partition of a fetch.
#[derive(Clone)]
pub struct FetchPartition {
    pub topic: Arc<Topic>,
    pub partition: PartitionIndex,
    pub offset: Offset,
    pub max_bytes: usize,
    /// The term that the caller believes current, to be checked.
    pub term: Option<Term>,
    /// The term of the last record that the caller read, to be checked.
    pub last_fetched_term: Option<Term>,
}

pub struct Fetched {
    /// Runs of whole batches. The first batch holds the offset asked for, and may begin before it.
    pub records: Vec<Bytes>,
    pub start_offset: Offset,
    pub high_watermark: Offset,
    /// Set, with no records, if the caller has read what this log does not hold.
    pub diverged: Option<TermEnd>,
}

pub struct TermEnd {
    pub term: Term,
    pub end_offset: Offset,
}

#[derive(Clone, Copy, Debug)]
pub enum Landmark {
    Start,
    End,
    /// The first record at or after a time.
    Time(Timestamp),
    /// The first record with the latest time.
    LatestTime,
}

pub struct Located {
    pub offset: Offset,
    /// `Timestamp::NONE` for the start and the end.
    pub timestamp: Timestamp,
    pub term: Term,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Health {
    pub healthy: bool,
    pub cluster_id: String,
    pub controller: Option<NodeId>,
    pub nodes: Vec<NodeHealth>,
    pub partitions: usize,
    pub leaderless_partitions: usize,
    pub under_replicated_partitions: usize,
    /// Each in a sentence for an operator.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct NodeHealth {
    pub id: NodeId,
    pub up: bool,
    pub kafka_address: String,
    pub http_address: String,
    pub rack: Option<String>,
    pub replicas: usize,
    pub leaders: usize,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    HangDisk,
    StallArbiter,
    PanicActor,
}

impl Broker {
    pub fn settings(&self) -> &Settings {
        todo!()
    }
    pub fn admission(&self) -> &Admission {
        todo!()
    }
    /// The node has recovered, follows a controller, and is not stopping.
    pub fn is_ready(&self) -> bool {
        todo!()
    }
    /// Resolves on a planned stop, once leadership has been handed over. Front ends then finish
    /// what they hold, and close.
    pub async fn stopping(&self) {
        todo!()
    }
    pub fn health(&self, who: &Principal) -> Health {
        todo!()
    }
    /// Refused unless drills are allowed.
    pub fn inject(&self, who: &Principal, fault: Fault, duration: Duration) -> Result<(), Error> {
        todo!()
    }

    pub fn cluster(&self, who: &Principal) -> ClusterView {
        todo!()
    }
    pub fn topic(&self, who: &Principal, topic: TopicRef<'_>) -> Result<Arc<Topic>, Error> {
        todo!()
    }
    pub fn topics(&self, who: &Principal) -> Vec<Arc<Topic>> {
        todo!()
    }
    /// Waits, for up to a second, while any of these topics is in the middle of an election.
    pub async fn await_leaders(&self, topics: &[Arc<Topic>]) {
        todo!()
    }
    pub fn partitions(&self, topic: &Topic) -> Vec<PartitionView> {
        todo!()
    }
    pub async fn create_topic(
        &self,
        who: &Principal,
        topic: NewTopic,
    ) -> Result<Arc<Topic>, Error> {
        todo!()
    }
    pub async fn delete_topic(
        &self,
        who: &Principal,
        topic: TopicRef<'_>,
    ) -> Result<Arc<Topic>, Error> {
        todo!()
    }
    pub async fn new_producer_id(&self, who: &Principal) -> Result<ProducerId, Error> {
        todo!()
    }

    /// Checks a client's batch against the limits, away from the arbiter if it is compressed.
    pub async fn validate(&self, bytes: Bytes) -> Result<Batch, Error> {
        todo!()
    }
    /// Appends a batch. With `Reach::Here` it is queued before this returns, so calls append in
    /// the order they are made, and dropping the future does not undo it. With
    /// `Reach::Anywhere`, await one before making the next if their order matters.
    pub fn produce(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        batch: Batch,
        timeout: Duration,
        reach: Reach,
    ) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        async { todo!() }
    }

    /// Waits until the partitions have `min_bytes` between them, or one would give an error, or
    /// `max_wait` is over. Returns about how many bytes a fetch would bring, at most the sum of
    /// their `max_bytes`.
    pub async fn await_records(
        &self,
        who: &Principal,
        partitions: &[FetchPartition],
        min_bytes: usize,
        max_wait: Duration,
        reach: Reach,
    ) -> usize {
        todo!()
    }
    /// Reads what is there now, with one result for each partition. The first batch comes
    /// whole, whatever the limits.
    pub async fn fetch(
        &self,
        who: &Principal,
        partitions: &[FetchPartition],
        max_bytes: usize,
        reach: Reach,
    ) -> Vec<Result<Fetched, Error>> {
        todo!()
    }
    /// `None` if no record is that late.
    pub async fn locate(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        landmark: Landmark,
        term: Option<Term>,
        reach: Reach,
    ) -> Result<Option<Located>, Error> {
        todo!()
    }
    /// Where a term ended, as Kafka's OffsetForLeaderEpoch defines it. `None` for a future term.
    pub async fn term_end(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        asked: Term,
        term: Option<Term>,
    ) -> Result<Option<TermEnd>, Error> {
        todo!()
    }
}
