//! The JSON documents of the API, and the limits that both ends know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{NodeId, Offset, PartitionIndex, Term};

/// A record is a few bytes of JSON and a hundred once read, so their number has a limit too.
pub const MAX_BATCH_RECORDS: usize = 100_000;
/// The most partitions in one read. A cursor for more would not fit in a URL.
pub const MAX_READ_PARTITIONS: i32 = 4096;

/// The body of every error.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub code: String,
    pub message: String,
    pub hint: String,
    /// Whether the same request may succeed later. `outcome` says whether it could write twice.
    pub retriable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The line of a batch that was refused, from 1. The message then begins with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// The offset that the next record will get, if it is not the one that was expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_offset: Option<Offset>,
    /// What became of each record, if a batch failed after it had been accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<RecordOutcome>,
    /// Those of a queue's receipts whose leases are over. Any others were settled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Written,
    NotWritten,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecordOutcome {
    pub outcome: Outcome,
    pub partition: PartitionIndex,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Offset>,
}

/// The reply to one record.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Written {
    pub partition: PartitionIndex,
    pub offset: Offset,
}

/// The reply to a batch that was all written.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BatchWritten {
    pub written: usize,
    pub ranges: Vec<OffsetRange>,
}

/// `count` records, from `offset` on.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OffsetRange {
    pub partition: PartitionIndex,
    pub offset: Offset,
    pub count: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    pub config: Option<BTreeMap<String, serde_json::Value>>,
}

/// A topic. `partitions` is their number, or in a description, a list of them.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicInfo<Partitions = i32> {
    pub name: String,
    pub id: String,
    pub replicas: u16,
    pub config: BTreeMap<String, String>,
    /// The lower of the topic's limit and the node's.
    pub max_batch_bytes: usize,
    pub partitions: Partitions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

pub type TopicDescription = TopicInfo<Vec<PartitionInfo>>;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TopicList {
    pub topics: Vec<TopicInfo<i32>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionInfo {
    pub partition: PartitionIndex,
    pub leader: Option<NodeId>,
    pub term: Term,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub offline: Vec<NodeId>,
    pub start_offset: Option<Offset>,
    /// The offset that the next record will get.
    pub end_offset: Option<Offset>,
    /// Why the offsets are missing, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AlterConfig {
    /// Null returns a setting to its default.
    pub config: BTreeMap<String, serde_json::Value>,
}

/// Every setting of a topic, or the default of each.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConfigInfo {
    pub settings: Vec<SettingInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SettingInfo {
    pub name: String,
    pub value: String,
    /// `topic`, `queue`, `cluster` or `built_in`.
    pub source: String,
    pub help: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AddPartitions {
    /// How many the topic is to have, so that a repeated request adds no more.
    pub total: i32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TransferLeader {
    /// Without one, the preferred leader.
    pub node: Option<NodeId>,
}

/// Who was seen to lead, before and after.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LeaderTransfer {
    pub topic: String,
    pub partition: PartitionIndex,
    pub previous_leader: NodeId,
    pub leader: NodeId,
    pub term: Term,
}
