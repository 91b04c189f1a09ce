//! Creating topics on first use, and adding, describing and moving partitions.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::describe_topic_partitions_request::Cursor;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::write;
use crate::harness::{Cluster, Node, wait_for};
use crate::kafka::stock::read_all;
use crate::kafka::wire::*;

fn growing(count: i32, assignment: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let placed = |nodes: &&[i32]| {
        let nodes = nodes.iter().copied().map(BrokerId).collect();
        CreatePartitionsAssignment::default().with_broker_ids(nodes)
    };
    let topic = CreatePartitionsTopic::default()
        .with_name(name(TOPIC))
        .with_count(count)
        .with_assignments(assignment.map(|all| all.iter().map(placed).collect()));
    CreatePartitionsRequest::default().with_topics(vec![topic])
}

fn elect(node: &Node, kind: i8, partition: i32) -> Option<ResponseError> {
    let named = TopicPartitions::default().with_topic(name(TOPIC));
    let request = ElectLeadersRequest::default()
        .with_election_type(kind)
        .with_topic_partitions(Some(vec![named.with_partitions(vec![partition])]));
    let response = Wire::to(node).call(2, &request);
    error(response.replica_election_results[0].partition_result[0].error_code)
}

fn log_sizes(node: &Node) -> Vec<i64> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    let folder = Wire::to(node).call(4, &request).results.remove(0);
    assert!(0 < folder.usable_bytes && folder.usable_bytes <= folder.total_bytes);
    let partitions = folder.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| it.partition_size).collect()
}

#[test]
fn added_partitions_are_served_at_once_and_the_old_keep_their_records() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    write(cluster.node(1), TOPIC, 0, "old");
    let mut wire = Wire::to(cluster.node(2));
    let mut grow =
        |request: CreatePartitionsRequest| error(wire.call(3, &request).results[0].error_code);
    assert_eq!(grow(growing(1, None)), Some(InvalidPartitions));
    assert_eq!(grow(growing(i32::MAX, None)), Some(InvalidPartitions));
    for bad in [&[][..], &[&[1, 2][..]], &[&[1, 2, 2]], &[&[1, 2, -9]]] {
        assert_eq!(grow(growing(2, Some(bad))), Some(InvalidReplicaAssignment));
    }
    assert_eq!(grow(growing(9, None).with_validate_only(true)), None);
    assert_eq!(grow(growing(2, Some(&[&[3, 1, 2]]))), None);
    assert_eq!(grow(growing(4, None)), None);

    for node in &cluster.nodes {
        let partitions = Wire::to(node).describe(TOPIC).partitions;
        assert_eq!(partitions.len(), 4);
        assert_eq!(partitions[1].replica_nodes, [3, 1, 2]);
    }
    write(cluster.node(3), TOPIC, 3, "new");
    cluster.kill_all();
    cluster.start_all();
    assert_eq!(read_all(&cluster, TOPIC, 4).len(), 2);
}

#[test]
fn pages_of_partitions_cover_each_once() {
    let cluster = Cluster::start(1);
    for (topic, partitions) in [("c", 1), ("a", 3), ("b", 3)] {
        cluster.create_topic(topic, partitions);
    }
    let mut wire = Wire::to(cluster.node(1));
    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let page = wire.call(0, &request);
        let listed = page.topics.iter().flat_map(|topic| {
            let name = topic.name.as_deref().unwrap();
            assert!(!topic.topic_id.is_nil());
            (topic.partitions.iter()).map(move |it| format!("{name}{}", it.partition_index))
        });
        pages.push(String::from_iter(listed));
        let Some(next) = page.next_cursor else { break };
        let cursor = Cursor::default().with_topic_name(next.topic_name);
        request.cursor = Some(cursor.with_partition_index(next.partition_index));
    }
    assert_eq!(pages, ["a0a1", "a2b0", "b1b2", "c0"]);
}

#[test]
fn an_election_reports_whether_the_preferred_replica_took_over() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    let replicas = Wire::to(cluster.node(1))
        .describe(TOPIC)
        .partitions
        .remove(0)
        .replica_nodes;
    let preferred = cluster.node(replicas[0].0 as u32);
    let other = cluster.other_than(preferred.id);
    assert_eq!(elect(other, 0, 1), Some(UnknownTopicOrPartition));
    assert_eq!(elect(other, 1, 0), Some(ElectionNotNeeded));

    preferred.kill();
    cluster.leader(TOPIC, 0);
    assert_eq!(elect(other, 0, 0), Some(PreferredLeaderNotAvailable));
    cluster.start_all();
    // On a slow machine, leadership may have gone back by itself.
    assert!(matches!(elect(other, 0, 0), None | Some(ElectionNotNeeded)));
    assert_eq!(other.leader_of(TOPIC, 0), Some(preferred.id));
    assert_eq!(elect(other, 0, 0), Some(ElectionNotNeeded));
}

#[test]
fn a_topic_created_again_is_empty_even_on_a_node_that_was_down_meanwhile() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    write(cluster.node(1), TOPIC, 0, "old");
    let (present, absent) = (cluster.node(1), cluster.node(3));
    let old_id = Wire::to(absent).describe(TOPIC).topic_id;
    wait_for("the record to reach it", || {
        log_sizes(absent).pop().filter(|&it| it > 0).ok_or(())
    });
    absent.kill();
    present.delete("/v1/topics/events").expect(200);
    cluster.create_topic(TOPIC, 1);
    cluster.start_all();

    assert_ne!(Wire::to(absent).describe(TOPIC).topic_id, old_id);
    for node in &cluster.nodes {
        assert_eq!(log_sizes(node), [0]);
    }
    let leader = "/v1/topics/events/partitions/0/leader";
    absent.post(leader, r#"{"node": 3}"#).expect(200);
    let mut wire = Wire::to_leader(absent);
    assert_eq!(wire.append(batch("new")), 0);
    assert_eq!(values(&wire.fetch(0)), ["new"]);
}

#[test]
fn clients_that_race_to_use_a_new_topic_all_get_it() {
    let cluster = Cluster::start_with(3, &["--auto-create-topics"]);
    let named = MetadataRequestTopic::default().with_name(Some(name(TOPIC)));
    let request = MetadataRequest::default().with_topics(Some(vec![named]));
    let mut wires = Vec::from_iter(cluster.nodes.iter().map(Wire::to));
    let curious = wires[0].call(12, &request.clone().with_allow_auto_topic_creation(false));
    assert_eq!(
        error(curious.topics[0].error_code),
        Some(UnknownTopicOrPartition)
    );
    assert_eq!(
        error(wires[0].describe("a b").error_code),
        Some(InvalidTopicException)
    );

    let sent = Vec::from_iter(wires.iter_mut().map(|wire| wire.send(12, &request)));
    for (wire, id) in wires.iter_mut().zip(sent) {
        let topic = wire.receive::<MetadataResponse>(12, id).topics.remove(0);
        assert_eq!(error(topic.error_code), None);
        assert!(topic.partitions[0].leader_id.0 > 0);
    }
    write(cluster.node(2), "by-http", 0, "one");
    assert_eq!(cluster.cli(&["produce", "by-cli"], b"one\n").code, Some(0));
    cluster.node(3).get("/v1/topics/by-cli").expect(200);
}

#[test]
fn a_refused_creation_is_logged_once_with_the_setting_to_change() {
    let cluster = Cluster::start(1);
    let mut wire = Wire::to(cluster.node(1));
    for _ in 0..3 {
        assert_eq!(
            error(wire.describe(TOPIC).error_code),
            Some(UnknownTopicOrPartition)
        );
    }
    cluster.node(1).wait_for_log("auto_create_topics");
    assert_eq!(cluster.node(1).log().matches("on first use").count(), 1);
}
