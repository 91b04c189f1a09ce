//! The documents of the group routes, and a member that polls and commits.

use std::time::Duration;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::connection::{Request, to_json};
use super::records::decode_records;
use super::{Client, Error, JsonRecord, MAX_BATCH_RECORDS, Page, Start};
use crate::broker::OffsetMove;
use crate::ids::{NodeId, Offset, PartitionIndex, Timestamp};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Poll {
    #[schema(example = "events")]
    pub topic: String,
    /// Without a name, the caller is a member only while it holds a lease.
    pub member: Option<String>,
    /// Where to begin in a partition that the group has no offset for.
    pub from: Option<String>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub limit: Option<std::num::NonZeroU64>,
    pub wait_ms: Option<u32>,
    pub lease_ms: Option<u32>,
}

/// Partitions that a poll cannot read, because the group's offsets there are outside the log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stuck {
    pub partitions: Vec<PartitionIndex>,
    pub message: String,
    pub hint: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitLease {
    pub lease: String,
    /// The next offset to read in some of the lease's partitions. The others are given back.
    pub offsets: Option<Vec<PartitionOffset>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionOffset {
    pub partition: PartitionIndex,
    pub offset: Offset,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CommittedOffsets {
    pub offsets: Vec<PartitionOffset>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SeekGroup {
    /// As `from` in a read.
    #[schema(example = "start")]
    pub to: String,
    /// By default, every topic that the group has offsets in.
    pub topic: Option<String>,
    pub partition: Option<i32>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Sought {
    pub group: String,
    pub dry_run: bool,
    pub partitions: Vec<OffsetMove>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupList {
    pub groups: Vec<GroupInfo<usize, usize>>,
}

/// A list gives the numbers of members and partitions, and a description gives each.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupInfo<Members = usize, Partitions = usize> {
    pub name: String,
    pub protocol: String,
    pub state: String,
    pub generation: i32,
    pub coordinator: Option<NodeId>,
    /// In records. Null while one of its partitions has no leader.
    pub lag: Option<u64>,
    pub members: Members,
    pub partitions: Partitions,
}

pub type GroupDescription = GroupInfo<Vec<MemberInfo>, Vec<ProgressInfo>>;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct MemberInfo {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProgressInfo {
    pub topic: String,
    pub partition: PartitionIndex,
    pub committed_offset: Option<Offset>,
    pub committed_at: Option<Timestamp>,
    pub end_offset: Option<Offset>,
    pub lag: Option<u64>,
    pub member: Option<String>,
}

/// A named member of a group. Any node can serve each of its requests.
pub struct GroupMember<'a> {
    pub client: &'a Client,
    pub group: &'a str,
    pub topic: &'a str,
    pub name: String,
    pub start: Start,
    pub lease: Duration,
}

#[derive(Deserialize)]
struct Polled<'a> {
    #[serde(borrow)]
    records: Vec<JsonRecord<'a>>,
    lease: Option<String>,
    caught_up: bool,
    stuck: Option<Stuck>,
}

impl GroupMember<'_> {
    /// A page from the group's offsets, with the lease to commit if it has one.
    pub async fn poll(
        &self,
        limit: u64,
        wait: Duration,
    ) -> Result<(Page, Option<String>, Option<Stuck>), Error> {
        let poll = Poll {
            topic: self.topic.into(),
            member: Some(self.name.clone()),
            from: Some(self.start.to_string()),
            limit: limit.min(MAX_BATCH_RECORDS as u64).try_into().ok(),
            wait_ms: wait.as_millis().try_into().ok(),
            lease_ms: self.lease.as_millis().try_into().ok(),
        };
        let request = Request {
            method: Method::POST,
            path: &["v1", "groups", self.group, "poll"],
            query: &[],
            body: to_json(&poll),
        };
        let reply = self.client.send(&request).await?;
        let text = str::from_utf8(&reply).map_err(Error::garbled)?;
        let polled: Polled = serde_json::from_str(text).map_err(Error::garbled)?;
        let page = Page {
            records: decode_records(polled.records, &reply)?,
            caught_up: polled.caught_up,
        };
        Ok((page, polled.lease, polled.stuck))
    }

    pub async fn commit(&self, lease: String) -> Result<CommittedOffsets, Error> {
        let body = CommitLease {
            lease,
            offsets: None,
        };
        let path = ["v1", "groups", self.group, "commit"];
        self.client.post_json(&path, &body).await
    }

    /// Gives back what it has leased, so that nobody waits for its time to be up.
    pub async fn leave(&self) -> Result<serde_json::Value, Error> {
        self.client
            .delete(&["v1", "groups", self.group, "members", &self.name])
            .await
    }
}
