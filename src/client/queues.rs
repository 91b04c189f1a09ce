//! The documents of the queue routes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{NodeId, Offset, PartitionIndex};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveJobs {
    #[schema(example = "events")]
    pub topic: String,
    /// By default, one. No more than 10,000 come at once.
    #[schema(value_type = Option<u32>, format = "uint32", minimum = 1)]
    pub limit: Option<std::num::NonZeroU32>,
    /// By default, the queue's setting.
    #[schema(format = "uint32")]
    pub lease_ms: Option<u32>,
    #[schema(format = "uint32")]
    pub wait_ms: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckJobs {
    pub receipts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseJobs {
    pub receipts: Vec<String>,
    /// By default, the queue's back-off.
    #[schema(format = "uint32")]
    pub delay_ms: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectJobs {
    pub receipts: Vec<String>,
    /// Goes into each dead letter. At most 256 bytes.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendJobs {
    pub receipts: Vec<String>,
    /// From now. By default, the queue's setting.
    #[schema(format = "uint32")]
    pub lease_ms: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SettledJobs {
    /// How many different receipts there were.
    pub settled: usize,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Redrive {
    /// At most this many letters. One request takes a few hundred at most.
    #[schema(value_type = Option<u64>, format = "uint64", minimum = 1)]
    pub limit: Option<std::num::NonZeroU64>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RedriveStep {
    pub redriven: u64,
    /// Letters with no record in them, or whose topic the queue no longer consumes.
    pub skipped: u64,
    /// The records of the dead-letter topic that were gone through, other queues' too.
    pub read: u64,
    /// Those that are still to come. Ask again while there are any.
    pub remaining: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SeekQueue {
    #[schema(example = "events")]
    pub topic: String,
    /// As `from` in a read.
    #[schema(example = "start")]
    pub to: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueList {
    pub queues: Vec<QueueInfo>,
}

/// Of records.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct QueueFigures {
    /// All that are unfinished. Null while a partition has no leader.
    pub depth: Option<u64>,
    /// Of the oldest unfinished record that its producer does not delay. Null as `depth` is.
    pub oldest_age_ms: Option<u64>,
    pub ready: u64,
    pub in_flight: u64,
    /// Waiting out a back-off.
    pub retrying: u64,
    /// By their producers. One counts as ready until a receive has come to it.
    pub delayed: u64,
    /// Dead, and not yet in the dead-letter topic.
    pub dying: u64,
    /// This and the rest count from the queue's beginning.
    pub acknowledged: u64,
    /// Deliveries other than a record's first.
    pub retries: u64,
    pub dead_letters: u64,
    /// Removed by retention or compaction before they were finished.
    pub expired: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueInfo {
    pub name: String,
    pub topics: Vec<String>,
    pub coordinator: Option<NodeId>,
    pub dead_letter_topic: String,
    /// How many dead letters have been redriven.
    pub redriven: u64,
    /// What holds the queue up, if anything does.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub figures: QueueFigures,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueDescription {
    #[serde(flatten)]
    pub queue: QueueInfo,
    /// Kafka's share consumers. A worker over HTTP is no member.
    pub members: Vec<QueueMember>,
    pub partitions: Vec<QueuePartition>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueMember {
    pub id: String,
    pub client_id: String,
    pub host: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuePartition {
    pub topic: String,
    pub partition: PartitionIndex,
    /// Everything below this is finished.
    pub start_offset: Offset,
    pub end_offset: Option<Offset>,
    #[serde(flatten)]
    pub figures: QueueFigures,
}
