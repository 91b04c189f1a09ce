//! The table of the APIs that are served, and ApiVersions, which tells it to clients.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request, VersionRange};

use super::Closed;
use super::call::Call;
use super::decode::decode;
use super::outbox::Reply;

/// Each feature has one level, which never changes.
const FEATURES: &[(&str, i16)] = &[("share.version", 2), ("transaction.version", 2)];

/// What remains to be done for a request.
pub type Work = BoxFuture<'static, Result<Reply, Closed>>;

/// A request that can be served.
pub trait Answer: Request + Send + 'static {
    fn answer(self, call: &Call) -> impl Future<Output = Result<Reply, Closed>> + Send;
}

pub struct Api {
    pub key: i16,
    pub name: &'static str,
    pub versions: VersionRange,
    pub start: Start,
    /// Decodes a frame, and does nothing with it.
    pub parse: fn(Bytes, i16) -> Result<(), Closed>,
}

#[derive(Clone, Copy)]
pub enum Start {
    /// Its batches are queued as soon as it is read, and the next request is read meanwhile.
    Produce,
    /// It runs after the requests before it, and before the next is read.
    Solitary(fn(Call) -> Work),
}

pub static APIS: [Api; 57] = [
    Api::new::<ProduceRequest>("Produce", Start::Produce),
    Api::solitary::<FetchRequest>("Fetch"),
    Api::solitary::<ListOffsetsRequest>("ListOffsets"),
    Api::solitary::<MetadataRequest>("Metadata"),
    Api::solitary::<FindCoordinatorRequest>("FindCoordinator"),
    Api::solitary::<OffsetCommitRequest>("OffsetCommit"),
    Api::solitary::<OffsetFetchRequest>("OffsetFetch"),
    Api::solitary::<JoinGroupRequest>("JoinGroup"),
    Api::solitary::<HeartbeatRequest>("Heartbeat"),
    Api::solitary::<LeaveGroupRequest>("LeaveGroup"),
    Api::solitary::<SyncGroupRequest>("SyncGroup"),
    Api::solitary::<DescribeGroupsRequest>("DescribeGroups"),
    Api::solitary::<ListGroupsRequest>("ListGroups"),
    Api::solitary::<DeleteGroupsRequest>("DeleteGroups"),
    Api::solitary::<OffsetDeleteRequest>("OffsetDelete"),
    Api::solitary::<ConsumerGroupHeartbeatRequest>("ConsumerGroupHeartbeat"),
    Api::solitary::<ConsumerGroupDescribeRequest>("ConsumerGroupDescribe"),
    Api::solitary::<ShareGroupHeartbeatRequest>("ShareGroupHeartbeat"),
    Api::solitary::<ShareGroupDescribeRequest>("ShareGroupDescribe"),
    Api::solitary::<ShareFetchRequest>("ShareFetch"),
    Api::solitary::<ShareAcknowledgeRequest>("ShareAcknowledge"),
    Api::solitary::<DescribeShareGroupOffsetsRequest>("DescribeShareGroupOffsets"),
    Api::solitary::<AlterShareGroupOffsetsRequest>("AlterShareGroupOffsets"),
    Api::solitary::<DeleteShareGroupOffsetsRequest>("DeleteShareGroupOffsets"),
    Api::new::<ApiVersionsRequest>("ApiVersions", Start::Solitary(negotiate)),
    Api::solitary::<SaslHandshakeRequest>("SaslHandshake"),
    Api::solitary::<SaslAuthenticateRequest>("SaslAuthenticate"),
    Api::solitary::<DescribeAclsRequest>("DescribeAcls"),
    Api::solitary::<CreateAclsRequest>("CreateAcls"),
    Api::solitary::<DeleteAclsRequest>("DeleteAcls"),
    Api::solitary::<DescribeUserScramCredentialsRequest>("DescribeUserScramCredentials"),
    Api::solitary::<AlterUserScramCredentialsRequest>("AlterUserScramCredentials"),
    Api::solitary::<DescribeClientQuotasRequest>("DescribeClientQuotas"),
    Api::solitary::<AlterClientQuotasRequest>("AlterClientQuotas"),
    Api::solitary::<CreateTopicsRequest>("CreateTopics"),
    Api::solitary::<DeleteTopicsRequest>("DeleteTopics"),
    Api::solitary::<DeleteRecordsRequest>("DeleteRecords"),
    Api::solitary::<DescribeConfigsRequest>("DescribeConfigs"),
    Api::solitary::<AlterConfigsRequest>("AlterConfigs"),
    Api::solitary::<IncrementalAlterConfigsRequest>("IncrementalAlterConfigs"),
    Api::solitary::<ListConfigResourcesRequest>("ListConfigResources"),
    Api::solitary::<CreatePartitionsRequest>("CreatePartitions"),
    Api::solitary::<DescribeTopicPartitionsRequest>("DescribeTopicPartitions"),
    Api::solitary::<DescribeLogDirsRequest>("DescribeLogDirs"),
    Api::solitary::<ElectLeadersRequest>("ElectLeaders"),
    Api::solitary::<AlterPartitionReassignmentsRequest>("AlterPartitionReassignments"),
    Api::solitary::<ListPartitionReassignmentsRequest>("ListPartitionReassignments"),
    Api::solitary::<InitProducerIdRequest>("InitProducerId"),
    // Later versions are what Kafka's brokers send to each other.
    Api::solitary::<AddPartitionsToTxnRequest>("AddPartitionsToTxn").up_to(3),
    Api::solitary::<AddOffsetsToTxnRequest>("AddOffsetsToTxn"),
    Api::solitary::<TxnOffsetCommitRequest>("TxnOffsetCommit"),
    Api::solitary::<EndTxnRequest>("EndTxn"),
    Api::solitary::<ListTransactionsRequest>("ListTransactions"),
    Api::solitary::<DescribeTransactionsRequest>("DescribeTransactions"),
    Api::solitary::<DescribeProducersRequest>("DescribeProducers"),
    Api::solitary::<OffsetForLeaderEpochRequest>("OffsetForLeaderEpoch"),
    Api::solitary::<DescribeClusterRequest>("DescribeCluster"),
];

impl Api {
    const fn new<R: Request>(name: &'static str, start: Start) -> Self {
        Self {
            key: R::KEY,
            name,
            versions: R::VERSIONS,
            start,
            parse: |frame, version| decode::<R>(frame, version).map(drop),
        }
    }

    const fn solitary<R: Answer>(name: &'static str) -> Self {
        Self::new::<R>(name, Start::Solitary(answer::<R>))
    }

    const fn up_to(mut self, version: i16) -> Self {
        self.versions.max = version;
        self
    }

    /// Kafka too closes the connection of a client that ignores the advertised versions.
    pub fn find(key: i16, version: i16) -> Result<&'static Self, Closed> {
        let api = (APIS.iter().find(|api| api.key == key)).ok_or_else(|| {
            Closed::BadRequest(format!("it asked for API {key}, which is not served"))
        })?;
        if !serves(api.versions, version) && key != ApiVersionsRequest::KEY {
            return Err(Closed::BadRequest(format!(
                "it asked for version {version} of {}, and {} to {} are served",
                api.name, api.versions.min, api.versions.max
            )));
        }
        Ok(api)
    }

    fn advertised(&self) -> ApiVersion {
        // Older librdkafka stops compressing, silently, unless Produce is advertised from 0.
        let min = if self.key == ProduceRequest::KEY {
            0
        } else {
            self.versions.min
        };
        ApiVersion::default()
            .with_api_key(self.key)
            .with_min_version(min)
            .with_max_version(self.versions.max)
    }
}

fn serves(versions: VersionRange, version: i16) -> bool {
    (versions.min..=versions.max).contains(&version)
}

fn answer<R: Answer>(mut call: Call) -> Work {
    Box::pin(async move { call.decode::<R>().await?.answer(&call).await })
}

fn negotiate(mut call: Call) -> Work {
    if serves(ApiVersionsRequest::VERSIONS, call.version) {
        return answer::<ApiVersionsRequest>(call);
    }
    // Every client can read the first layout, and finds in it which version to try.
    call.version = 0;
    let response = table().with_error_code(call.refuse(ResponseError::UnsupportedVersion));
    Box::pin(async move { call.reply(&response) })
}

fn table() -> ApiVersionsResponse {
    let supported = FEATURES.iter().map(|&(name, level)| {
        let feature = SupportedFeatureKey::default().with_name(name.into());
        feature.with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(name.into());
        (feature.with_min_version_level(level)).with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(Api::advertised).collect())
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        .with_finalized_features_epoch(0)
}

impl Answer for ApiVersionsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        // A client may say whom it means to reach, in case the address has passed to another.
        let refusal = match (self.cluster_id, self.node_id) {
            (None, -1) => None,
            (None, _) | (Some(_), -1) => Some(ResponseError::InvalidRequest),
            (Some(cluster), node) => {
                let broker = call.broker();
                let here = *cluster == broker.cluster(&call.who).id.to_string()
                    && node == broker.settings().node_id.0 as i32;
                (!here).then_some(ResponseError::RebootstrapRequired)
            }
        };
        call.reply(&table().with_error_code(refusal.map_or(0, |error| call.refuse(error))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_api_with_its_versions() {
        let manual = include_str!("../../docs/kafka-compatibility.md");
        for Api { name, versions, .. } in &APIS {
            let row = format!("| {name} | {}–{} |", versions.min, versions.max);
            assert!(manual.contains(&row), "{row} is missing");
        }
    }
}
