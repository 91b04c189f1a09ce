//! Odd requests that get the replies which Kafka 4.4 gives them. `make interop` compares the two.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::wire::*;
use crate::harness::{Cluster, wait_for, wait_until};

fn node_with_a_topic() -> (Cluster, Wire) {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 4);
    let mut wire = Wire::to_leader(cluster.node(1));
    let request = OffsetFetchRequest::default().with_group_id(group());
    wait_until("the coordinator", || wire.call(7, &request).error_code == 0);
    (cluster, wire)
}

fn group() -> GroupId {
    GroupId("readers".into())
}

#[test]
fn a_topic_that_a_deletion_names_twice_is_kept() {
    let (_cluster, mut wire) = node_with_a_topic();
    let request = DeleteTopicsRequest::default().with_topic_names(vec![name(TOPIC); 2]);
    let results = wire.call(5, &request).responses;
    let codes = Vec::from_iter(results.iter().map(|result| error(result.error_code)));
    assert_eq!(codes, [Some(InvalidRequest)]);
    assert_eq!(error(wire.describe(TOPIC).error_code), None);
}

#[test]
fn only_a_reader_of_committed_records_gets_a_list_of_aborted_transactions() {
    let (_cluster, mut wire) = node_with_a_topic();
    wire.append(batch("one"));
    for (isolation, aborted) in [(0, None), (1, Some(Vec::new()))] {
        let request = fetch(0, 1000).with_isolation_level(isolation);
        assert_eq!(
            fetched(wire.call(BY_NAME, &request)).aborted_transactions,
            aborted
        );
    }
}

#[test]
fn a_batch_too_large_for_its_own_partitions_limit_keeps_no_other_partition_waiting() {
    let (_cluster, mut wire) = node_with_a_topic();
    for index in [0, 2, 3] {
        let mut request = produce(batch("one"));
        request.topic_data[0].partition_data[0].index = index;
        wait_until("a write", || {
            produced(wire.call(BY_NAME, &request)).error_code == 0
        });
    }
    let mut request = fetch(0, 0);
    let limits = (0..)
        .zip([1 << 20, 1 << 20, 1, 1 << 20])
        .map(|(index, limit)| {
            FetchPartition::default()
                .with_partition(index)
                .with_partition_max_bytes(limit)
        });
    request.topics[0].partitions = limits.collect();
    let partitions = wire.call(BY_NAME, &request).responses.remove(0).partitions;
    let counts = Vec::from_iter(partitions.iter().map(|it| values(it).len()));
    assert_eq!(counts, [1, 0, 0, 1]);
}

#[test]
fn a_request_that_could_never_be_served_is_refused_as_such() {
    let (_cluster, mut wire) = node_with_a_topic();
    let anonymous = InitProducerIdRequest::default().with_transactional_id(None);
    let empty_id = Some(TransactionalId::default());
    for request in [
        anonymous.clone().with_producer_epoch(0),
        anonymous.with_transactional_id(empty_id),
    ] {
        assert_eq!(
            error(wire.call(4, &request).error_code),
            Some(InvalidRequest)
        );
    }

    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name("a b".into());
    let altered = wire.call(
        2,
        &AlterConfigsRequest::default().with_resources(vec![resource]),
    );
    assert_eq!(
        error(altered.responses[0].error_code),
        Some(InvalidTopicException)
    );

    let mut request = list_offsets(-7);
    request.topics[0].name = name("unknown");
    let code = wire.call(7, &request).topics[0].partitions[0].error_code;
    assert_eq!(error(code), Some(UnsupportedVersion));

    let synced = wire.call(5, &SyncGroupRequest::default().with_group_id(group()));
    assert_eq!(error(synced.error_code), Some(InconsistentGroupProtocol));
}

#[test]
fn unsetting_a_setting_that_does_not_exist_succeeds() {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};

    let (_cluster, mut wire) = node_with_a_topic();
    let unset = AlterableConfig::default()
        .with_name("no.such".into())
        .with_config_operation(1);
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(TOPIC.into())
        .with_configs(vec![unset]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    assert_eq!(error(wire.call(1, &request).responses[0].error_code), None);
}

#[test]
fn a_stranger_to_a_group_is_answered_item_by_item() {
    let (_cluster, mut wire) = node_with_a_topic();
    let stranger = MemberIdentity::default().with_member_id("stranger".into());
    let leave = LeaveGroupRequest::default().with_group_id(group());
    let left = wire.call(5, &leave.with_members(vec![stranger]));
    assert_eq!(error(left.error_code), None);
    assert_eq!(error(left.members[0].error_code), Some(UnknownMemberId));

    let partitions =
        [0, 9].map(|index| OffsetCommitRequestPartition::default().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(TOPIC))
        .with_partitions(partitions.into());
    let commit = OffsetCommitRequest::default()
        .with_group_id(group())
        .with_generation_id_or_member_epoch(1)
        .with_topics(vec![topic]);
    let results = wire.call(8, &commit).topics.remove(0).partitions;
    let codes = Vec::from_iter(results.iter().map(|result| error(result.error_code)));
    assert_eq!(
        codes,
        [Some(IllegalGeneration), Some(UnknownTopicOrPartition)]
    );
}

#[test]
fn a_member_is_described_with_the_partitions_that_it_has_yet_to_give_up() {
    let (_cluster, mut wire) = node_with_a_topic();
    let beat = |member: &'static str| {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(member.into())
    };
    let join = |member| {
        beat(member)
            .with_rebalance_timeout_ms(300_000)
            .with_subscribed_topic_names(Some(vec![name(TOPIC)]))
            .with_topic_partitions(Some(Vec::new()))
    };
    let epoch = wire.call(1, &join("first")).member_epoch;
    wire.call(1, &join("second"));
    let told = wait_for("the first member to be told to give some up", || {
        let pulse = wire.call(1, &beat("first").with_member_epoch(epoch));
        pulse.assignment.ok_or(pulse.error_code)
    });
    assert_eq!(told.topic_partitions[0].partitions.len(), 2);

    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()]);
    let first = wire.call(1, &request).groups.remove(0).members.remove(0);
    assert_eq!(
        first.assignment.topic_partitions[0].partitions,
        [0, 1, 2, 3]
    );
}

#[test]
fn a_topic_can_be_copied_with_the_defaults_of_kafkas_newest_settings() {
    let (_cluster, mut wire) = node_with_a_topic();
    let settings = [
        ("errors.deadletterqueue.group.enable", "false"),
        ("max.decompressed.message.bytes", "2147483639"),
        ("remote.copy.lag.bytes", "-1"),
        ("remote.copy.lag.ms", "0"),
    ];
    let settings = settings.map(|(name, value)| {
        CreatableTopicConfig::default()
            .with_name(name.into())
            .with_value(Some(value.into()))
    });
    let topic = CreatableTopic::default()
        .with_name(name("copy"))
        .with_num_partitions(1)
        .with_replication_factor(1)
        .with_configs(settings.into());
    let created = wire.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]));
    assert_eq!(error(created.topics[0].error_code), None);
}
