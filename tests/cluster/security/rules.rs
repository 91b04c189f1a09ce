//! What each HTTP route and Kafka API takes. A new one needs a line here.
//!
//! A rule is the operations that it takes, each on a type of resource, with commas between. Or it
//! is `public`, `signed in`, or `lists TYPE` for a listing that leaves out what the caller may not
//! describe. The request must get as far as the check, and need not succeed.
//!
//! In a path or a body, `{topic}`, `{group}` and `{queue}` exist, `{partition}` and `{offset}` are 0, and
//! `{lease}` is from a poll. Any other parameter of a path is 99.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::walk::{Api, GROUP, api};
use crate::kafka::wire::{self, TOPIC};

/// The route, its rule, and a body.
#[rustfmt::skip]
pub const ROUTES: &[(&str, &str, &str)] = &[
    ("GET /health/live", "public", ""),
    ("HEAD /health/live", "public", ""),
    ("GET /health/ready", "public", ""),
    ("HEAD /health/ready", "public", ""),
    ("GET /openapi.json", "public", ""),
    ("GET /", "public", ""),
    ("HEAD /", "public", ""),
    ("GET /metrics", "describe cluster", ""),
    ("GET /metrics/cluster", "describe cluster", ""),
    ("GET /v1/health", "describe cluster", ""),
    ("POST /v1/faults", "alter cluster", r#"{"fault": "hang_disk", "duration_ms": 1}"#),

    ("GET /v1/topics", "lists topic", ""),
    ("GET /v1/partitions", "lists topic", ""),
    ("POST /v1/topics", "create topic", r#"{"name": "{topic}"}"#),
    ("GET /v1/topics/{topic}", "describe topic", ""),
    ("DELETE /v1/topics/{topic}", "delete topic", ""),
    ("GET /v1/topics/{topic}/config", "describe_configs topic", ""),
    ("POST /v1/topics/{topic}/config", "alter_configs topic", r#"{"config": {}}"#),
    ("POST /v1/topics/{topic}/partitions", "alter topic", r#"{"total": 1}"#),
    ("GET /v1/defaults", "describe_configs cluster", ""),
    ("POST /v1/defaults", "alter_configs cluster", r#"{"config": {}}"#),
    ("POST /v1/topics/{topic}/records", "write topic", "value"),
    ("POST /v1/topics/{topic}/records/batch", "write topic", r#"{"value": "v"}"#),
    ("GET /v1/topics/{topic}/records?from=start", "read topic", ""),
    ("GET /v1/topics/{topic}/partitions/{partition}/records/{offset}", "read topic", ""),
    ("DELETE /v1/topics/{topic}/partitions/{partition}/records?before=0", "delete topic", ""),

    ("GET /v1/groups", "lists group", ""),
    ("GET /v1/groups/{group}", "describe group", ""),
    ("DELETE /v1/groups/{group}", "delete group", ""),
    ("DELETE /v1/groups/{group}/members/{member}", "read group", ""),
    ("POST /v1/groups/{group}/seek", "read group, read topic", r#"{"topic": "{topic}", "to": "end"}"#),
    ("POST /v1/groups/{group}/poll", "read group, read topic", r#"{"topic": "{topic}"}"#),
    ("POST /v1/groups/{group}/commit", "read group, read topic", r#"{"lease": "{lease}"}"#),

    ("GET /v1/queues", "lists group", ""),
    ("GET /v1/queues/{queue}", "describe group", ""),
    ("DELETE /v1/queues/{queue}", "delete group", ""),
    ("GET /v1/queues/{queue}/config", "describe_configs group", ""),
    ("POST /v1/queues/{queue}/config", "alter_configs group, write topic", r#"{"config": {"errors.deadletterqueue.topic.name": "dead"}}"#),
    ("POST /v1/queues/{queue}/receive", "read group, read topic", r#"{"topic": "{topic}"}"#),
    ("POST /v1/queues/{queue}/seek", "read group, read topic", r#"{"topic": "{topic}", "to": "end"}"#),
    ("POST /v1/queues/{queue}/ack", "read group", r#"{"receipts": []}"#),
    ("POST /v1/queues/{queue}/release", "read group", r#"{"receipts": []}"#),
    ("POST /v1/queues/{queue}/reject", "read group", r#"{"receipts": []}"#),
    ("POST /v1/queues/{queue}/extend", "read group", r#"{"receipts": []}"#),
    ("POST /v1/queues/{queue}/redrive", "read group, read topic", "{}"),

    ("POST /v1/topics/{topic}/partitions/{partition}/leader", "alter cluster, describe topic", "{}"),
    ("POST /v1/topics/{topic}/partitions/{partition}/move", "alter cluster, describe topic", r#"{"nodes": [99]}"#),
    ("DELETE /v1/topics/{topic}/partitions/{partition}/move", "alter cluster, describe topic", ""),
    ("POST /v1/topics/{topic}/replicas", "alter cluster, describe topic", r#"{"replicas": 1}"#),
    ("GET /v1/moves", "describe cluster", ""),
    ("GET /v1/nodes/{node}", "describe cluster", ""),
    ("DELETE /v1/nodes/{node}", "alter cluster", ""),
    ("POST /v1/nodes/{node}/drain", "alter cluster", ""),
    ("POST /v1/nodes/{node}/resume", "alter cluster", ""),
    ("POST /v1/recovery", "alter cluster", "{}"),

    ("GET /v1/drills/scenarios", "describe cluster", ""),
    ("POST /v1/drills/plan", "alter cluster", r#"{"scenario": "leader-crash"}"#),
    ("POST /v1/drills", "alter cluster", r#"{"scenario": "leader-crash"}"#),
    ("GET /v1/drills", "describe cluster", ""),
    ("GET /v1/drills/{id}", "describe cluster", ""),
    ("POST /v1/drills/{id}/abort", "alter cluster", ""),
    ("GET /v1/drills/{id}/report.html", "describe cluster", ""),
    ("GET /v1/drills/{id}/junit.xml", "describe cluster", ""),

    ("GET /v1/whoami", "signed in", ""),
    ("POST /v1/login", "signed in", ""),
    ("POST /v1/logout", "signed in", ""),
    ("GET /v1/tokens", "signed in", ""),
    ("POST /v1/tokens", "alter cluster", r#"{"user": "admin"}"#),
    ("DELETE /v1/tokens/{token}", "alter cluster", ""),
    ("GET /v1/users", "describe cluster", ""),
    ("POST /v1/users", "alter cluster", r#"{"name": "new"}"#),
    ("POST /v1/users/{user}", "alter cluster", "{}"),
    ("DELETE /v1/users/{user}", "alter cluster", ""),
    ("GET /v1/acls", "describe cluster", ""),
    ("POST /v1/acls", "alter cluster", r#"{"rules": []}"#),
    ("POST /v1/acls/remove", "alter cluster", r#"{"rules": []}"#),
    ("GET /v1/quotas", "describe_configs cluster", ""),
    ("POST /v1/quotas", "alter_configs cluster", r#"{"user": "new"}"#),
];

/// A vector of one item, which is the default but for these fields.
macro_rules! one {
    ($type:ty $(, $field:ident = $value:expr)*) => {{
        #[allow(unused_mut)]
        let mut item = <$type>::default();
        $(item.$field = $value;)*
        vec![item]
    }};
}

/// Each with its rule, and a version and a request to send.
#[rustfmt::skip]
pub fn apis() -> Vec<Api> {
    let (topic, group) = (|| wire::name(TOPIC), || GroupId(GROUP.into()));
    let text = StrBytes::from_static_str;
    let id = || TransactionalId(GROUP.into());
    vec![
        api("public", 3, ApiVersionsRequest::default()),
        api("public", 1, SaslHandshakeRequest::default()),
        api("signed in", 2, SaslAuthenticateRequest::default()),
        api("signed in", 1, DescribeClusterRequest::default()),

        api("lists topic", 12, MetadataRequest::default().with_topics(None)),
        api("describe topic", 12, MetadataRequest::default().with_topics(Some(one!(metadata_request::MetadataRequestTopic, name = Some(topic()))))),
        api("lists topic", 0, DescribeTopicPartitionsRequest::default()),
        api("write topic", 12, wire::produce(wire::batch("value"))),
        api("write topic", 4, InitProducerIdRequest::default().with_transactional_id(None)),
        api("read topic", 12, wire::fetch(0, 1000)),
        api("describe topic", 7, wire::list_offsets(-1)),
        api("describe topic", 4, OffsetForLeaderEpochRequest::default().with_topics(one!(offset_for_leader_epoch_request::OffsetForLeaderTopic, topic = topic(), partitions = vec![Default::default()]))),
        api("create topic", 7, CreateTopicsRequest::default().with_topics(one!(create_topics_request::CreatableTopic, name = topic()))),
        api("delete topic", 5, DeleteTopicsRequest::default().with_topic_names(vec![topic()])),
        api("delete topic", 2, DeleteRecordsRequest::default().with_topics(one!(delete_records_request::DeleteRecordsTopic, name = topic(), partitions = vec![Default::default()]))),
        api("alter topic", 3, CreatePartitionsRequest::default().with_topics(one!(create_partitions_request::CreatePartitionsTopic, name = topic()))),

        api("describe_configs topic", 4, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type = 2, resource_name = text(TOPIC)))),
        api("describe_configs cluster", 4, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type = 4, resource_name = text("1")))),
        api("alter_configs topic", 2, AlterConfigsRequest::default().with_resources(one!(alter_configs_request::AlterConfigsResource, resource_type = 2, resource_name = text(TOPIC)))),
        api("alter_configs cluster", 1, IncrementalAlterConfigsRequest::default().with_resources(one!(incremental_alter_configs_request::AlterConfigsResource, resource_type = 4))),
        api("describe_configs cluster", 1, ListConfigResourcesRequest::default()),
        api("describe cluster", 4, DescribeLogDirsRequest::default()),
        api("alter cluster", 2, ElectLeadersRequest::default()),
        api("alter cluster", 0, AlterPartitionReassignmentsRequest::default()),
        api("describe cluster", 0, ListPartitionReassignmentsRequest::default()),

        api("describe group", 3, FindCoordinatorRequest::default().with_key(text(GROUP))),
        api("read group", 5, JoinGroupRequest::default().with_group_id(group())),
        api("read group", 3, SyncGroupRequest::default().with_group_id(group())),
        api("read group", 4, HeartbeatRequest::default().with_group_id(group())),
        api("read group", 2, LeaveGroupRequest::default().with_group_id(group())),
        api("read group, describe topic", 1, ConsumerGroupHeartbeatRequest::default().with_group_id(group()).with_subscribed_topic_names(Some(vec![topic()]))),
        api("read group, read topic", 8, OffsetCommitRequest::default().with_group_id(group()).with_topics(one!(offset_commit_request::OffsetCommitRequestTopic, name = topic(), partitions = vec![Default::default()]))),
        api("describe group, describe topic", 7, OffsetFetchRequest::default().with_group_id(group()).with_topics(Some(one!(offset_fetch_request::OffsetFetchRequestTopic, name = topic(), partition_indexes = vec![0])))),
        api("delete group, read topic", 0, OffsetDeleteRequest::default().with_group_id(group()).with_topics(one!(offset_delete_request::OffsetDeleteRequestTopic, name = topic(), partitions = vec![Default::default()]))),
        api("lists group", 4, ListGroupsRequest::default()),
        api("describe group", 5, DescribeGroupsRequest::default().with_groups(vec![group()])),
        api("describe group", 0, ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()])),
        api("delete group", 2, DeleteGroupsRequest::default().with_groups_names(vec![group()])),

        api("describe transactional_id", 3, FindCoordinatorRequest::default().with_key(text(GROUP)).with_key_type(1)),
        api("write transactional_id", 4, InitProducerIdRequest::default().with_transactional_id(Some(id())).with_transaction_timeout_ms(60_000)),
        api("write transactional_id, write topic", 12, wire::produce(wire::transactional_batch()).with_transactional_id(Some(id()))),
        api("write transactional_id, write topic", 3, AddPartitionsToTxnRequest::default().with_v3_and_below_transactional_id(id()).with_v3_and_below_topics(one!(add_partitions_to_txn_request::AddPartitionsToTxnTopic, name = topic(), partitions = vec![0]))),
        api("write transactional_id, read group", 3, AddOffsetsToTxnRequest::default().with_transactional_id(id()).with_group_id(group()).with_producer_epoch(99)),
        api("write transactional_id, read group, read topic", 5, TxnOffsetCommitRequest::default().with_transactional_id(id()).with_group_id(group()).with_producer_epoch(99).with_topics(one!(txn_offset_commit_request::TxnOffsetCommitRequestTopic, name = topic(), partitions = vec![Default::default()]))),
        api("write transactional_id", 5, EndTxnRequest::default().with_transactional_id(id())),
        api("lists transactional_id", 2, ListTransactionsRequest::default()),
        api("describe transactional_id", 0, DescribeTransactionsRequest::default().with_transactional_ids(vec![id()])),
        api("read topic", 0, DescribeProducersRequest::default().with_topics(one!(describe_producers_request::TopicRequest, name = topic(), partition_indexes = vec![0]))),
        api("read group, describe topic", 1, ShareGroupHeartbeatRequest::default().with_group_id(group()).with_subscribed_topic_names(Some(vec![topic()]))),
        api("describe group", 1, ShareGroupDescribeRequest::default().with_group_ids(vec![group()])),
        api("read group", 2, ShareFetchRequest::default().with_group_id(Some(group()))),
        api("read group", 2, ShareAcknowledgeRequest::default().with_group_id(Some(group()))),
        api("describe group, describe topic", 1, DescribeShareGroupOffsetsRequest::default().with_groups(one!(describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup, group_id = group(), topics = Some(one!(describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic, topic_name = topic(), partitions = vec![0]))))),
        api("read group, read topic", 0, AlterShareGroupOffsetsRequest::default().with_group_id(group()).with_topics(one!(alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic, topic_name = topic(), partitions = vec![Default::default()]))),
        api("delete group, read topic", 0, DeleteShareGroupOffsetsRequest::default().with_group_id(group()).with_topics(one!(delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic, topic_name = topic()))),
        api("describe_configs group", 4, DescribeConfigsRequest::default().with_resources(one!(describe_configs_request::DescribeConfigsResource, resource_type = 32, resource_name = text(GROUP)))),
        api("alter_configs group", 1, IncrementalAlterConfigsRequest::default().with_resources(one!(incremental_alter_configs_request::AlterConfigsResource, resource_type = 32, resource_name = text(GROUP)))),

        api("describe cluster", 3, DescribeAclsRequest::default()),
        api("alter cluster", 3, CreateAclsRequest::default().with_creations(vec![Default::default()])),
        api("alter cluster", 3, DeleteAclsRequest::default().with_filters(vec![Default::default()])),
        api("describe cluster", 0, DescribeUserScramCredentialsRequest::default()),
        api("alter cluster", 0, AlterUserScramCredentialsRequest::default().with_deletions(one!(alter_user_scram_credentials_request::ScramCredentialDeletion, name = text("new"), mechanism = 1))),
        api("describe_configs cluster", 1, DescribeClientQuotasRequest::default()),
        api("alter_configs cluster", 1, AlterClientQuotasRequest::default().with_entries(vec![Default::default()])),
    ]
}
