//! The group APIs, request by request, in every version.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use super::wire::*;
use crate::harness::Cluster;

fn group() -> GroupId {
    GroupId("g".into())
}

fn one_node() -> (Cluster, Wire) {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let wire = Wire::to_leader(cluster.node(1));
    (cluster, wire)
}

fn delete(wire: &mut Wire, version: i16) -> Option<kafka_protocol::ResponseError> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group()]);
    error(wire.call(version, &request).results[0].error_code)
}

#[test]
fn a_classic_member_joins_is_described_and_leaves_in_every_version() {
    let (_cluster, mut wire) = one_node();
    for version in 0..=9 {
        let protocol = JoinGroupRequestProtocol::default().with_name("p".into());
        let mut join = JoinGroupRequest::default()
            .with_group_id(group())
            .with_protocol_type("connect".into())
            .with_protocols(vec![protocol.with_metadata("asks".into())]);
        assert_eq!(
            error(wire.call(version, &join).error_code),
            Some(InvalidSessionTimeout)
        );
        join.session_timeout_ms = 60_000;
        let mut joined = wire.call(version, &join);
        if version >= 4 {
            assert_eq!(error(joined.error_code), Some(MemberIdRequired));
            joined = wire.call(version, &join.with_member_id(joined.member_id));
        }
        let id = joined.member_id;
        assert_eq!((joined.generation_id, &joined.leader), (1, &id));
        assert_eq!(joined.members[0].metadata, "asks");

        let share = SyncGroupRequestAssignment::default().with_member_id(id.clone());
        let sync = SyncGroupRequest::default()
            .with_group_id(group())
            .with_generation_id(1)
            .with_member_id(id.clone())
            .with_protocol_type((version >= 5).then(|| "connect".into()))
            .with_protocol_name((version >= 5).then(|| "p".into()))
            .with_assignments(vec![share.with_assignment("gets".into())]);
        assert_eq!(wire.call(version.min(5), &sync).assignment, "gets");
        for (generation, expected) in [(1, None), (2, Some(IllegalGeneration))] {
            let beat = HeartbeatRequest::default()
                .with_group_id(group())
                .with_member_id(id.clone());
            assert_eq!(
                error(
                    wire.call(version.min(4), &beat.with_generation_id(generation))
                        .error_code
                ),
                expected
            );
        }

        let describe =
            DescribeGroupsRequest::default().with_groups(vec![group(), GroupId("none".into())]);
        let described = wire.call(version.min(6), &describe).groups;
        assert_eq!(
            [&*described[0].group_state, &*described[1].group_state],
            ["Stable", "Dead"]
        );
        assert_eq!(
            error(described[1].error_code),
            (version >= 6).then_some(GroupIdNotFound)
        );
        assert_eq!(described[0].members[0].member_assignment, "gets");
        let listed = wire
            .call(version.min(5), &ListGroupsRequest::default())
            .groups;
        assert_eq!(&*listed[0].protocol_type, "connect");
        assert_eq!(delete(&mut wire, version.min(3)), Some(NonEmptyGroup));

        let leave = LeaveGroupRequest::default().with_group_id(group());
        let leave = match version {
            ..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        assert_eq!(error(wire.call(version.min(5), &leave).error_code), None);
        assert_eq!(delete(&mut wire, version.min(3)), None);
        assert_eq!(delete(&mut wire, version.min(3)), Some(GroupIdNotFound));
    }
}

#[test]
fn a_kip_848_member_is_assigned_at_once_and_described() {
    let (_cluster, mut wire) = one_node();
    for version in 0..=1 {
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(["", "m"][version as usize].into())
            .with_rebalance_timeout_ms(1000)
            .with_subscribed_topic_names(Some(vec![name(TOPIC)]))
            .with_topic_partitions(Some(Vec::new()));
        let odd = join.clone().with_server_assignor(Some("odd".into()));
        assert_eq!(
            error(wire.call(version, &odd).error_code),
            Some(UnsupportedAssignor)
        );
        let joined = wire.call(version, &join);
        assert_eq!(
            joined.assignment.unwrap().topic_partitions[0].partitions,
            [0]
        );

        let describe = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group()]);
        let described = wire.call(version, &describe).groups.remove(0);
        assert_eq!(
            (&*described.group_state, &*described.assignor_name),
            ("Stable", "uniform")
        );
        assert_eq!(
            described.members[0].assignment.topic_partitions[0].topic_name,
            name(TOPIC)
        );
        for (kind, count) in [("Consumer", 1), ("classic", 0)] {
            let list = ListGroupsRequest::default().with_types_filter(vec![kind.into()]);
            assert_eq!(wire.call(5, &list).groups.len(), count);
        }
        let leave = join
            .with_member_id(joined.member_id.unwrap())
            .with_member_epoch(-1);
        assert_eq!(wire.call(version, &leave).member_epoch, -1);
    }
}

#[test]
fn an_offset_is_committed_fetched_and_deleted_in_every_version() {
    let (_cluster, mut wire) = one_node();
    let id = wire.describe(TOPIC).topic_id;
    for version in 1..=10 {
        let partitions = [0, 1].map(|index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(version.into())
                .with_committed_metadata(Some("note".into()))
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(name(TOPIC))
            .with_topic_id(id);
        let commit = OffsetCommitRequest::default()
            .with_group_id(group())
            .with_topics(vec![topic.with_partitions(partitions.into())]);
        let committed = wire
            .call(version.max(2), &commit)
            .topics
            .remove(0)
            .partitions;
        let codes = Vec::from_iter(committed.iter().map(|own| error(own.error_code)));
        assert_eq!(codes, [None, Some(UnknownTopicOrPartition)]);

        let expected = [(version.into(), Some("note".into())), (-1, Some("".into()))];
        let fetched = if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(name(TOPIC));
            let topics = Some(vec![topic.with_partition_indexes(vec![0, 1])]);
            let fetch = OffsetFetchRequest::default()
                .with_group_id(group())
                .with_topics(topics);
            let partitions = wire.call(version, &fetch).topics.remove(0).partitions;
            Vec::from_iter(
                partitions
                    .into_iter()
                    .map(|own| (own.committed_offset, own.metadata)),
            )
        } else {
            let topic = OffsetFetchRequestTopics::default()
                .with_name(name(TOPIC))
                .with_topic_id(id);
            let topics = Some(vec![topic.with_partition_indexes(vec![0, 1])]);
            let asked = OffsetFetchRequestGroup::default()
                .with_group_id(group())
                .with_topics(topics);
            let mut answer = wire.call(
                version,
                &OffsetFetchRequest::default().with_groups(vec![asked]),
            );
            let partitions = answer.groups[0].topics.remove(0).partitions;
            Vec::from_iter(
                partitions
                    .into_iter()
                    .map(|own| (own.committed_offset, own.metadata)),
            )
        };
        assert_eq!(fetched, expected, "version {version}");
    }

    let everything = OffsetFetchRequest::default()
        .with_group_id(group())
        .with_topics(None);
    assert_eq!(wire.call(7, &everything).topics[0].name, name(TOPIC));
    let topic = OffsetDeleteRequestTopic::default().with_name(name(TOPIC));
    let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
    let deleted = wire.call(
        0,
        &OffsetDeleteRequest::default()
            .with_group_id(group())
            .with_topics(topics),
    );
    assert_eq!(error(deleted.topics[0].partitions[0].error_code), None);
    assert!(wire.call(7, &everything).topics.is_empty());
}

#[test]
fn only_the_coordinator_answers_and_without_a_majority_it_never_says_no_offset() {
    let cluster = Cluster::start(3);
    let find = FindCoordinatorRequest::default().with_key("g".into());
    let coordinator = Wire::to(cluster.node(1)).call(3, &find).node_id.0 as u32;
    let fetch = OffsetFetchRequest::default()
        .with_group_id(group())
        .with_topics(None);
    let code = |node| error(Wire::to(node).call(7, &fetch).error_code);
    assert_eq!(code(cluster.node(coordinator)), None);
    assert_eq!(code(cluster.other_than(coordinator)), Some(NotCoordinator));

    cluster.other_than(coordinator).kill();
    cluster.other_than(coordinator).kill();
    assert!(code(cluster.node(coordinator)).is_some_and(|code| code.is_retriable()));
}
