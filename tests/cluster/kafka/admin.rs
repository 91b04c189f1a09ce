//! Creating and deleting topics.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, DeleteTopicsRequest};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::types::RDKafkaErrorCode;

use super::stock::config;
use super::wire::*;
use crate::harness::{Cluster, wait_until};

fn topic(topic: &str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

fn create(topics: &[CreatableTopic]) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.to_vec())
}

fn placed(partition: i32, nodes: &[i32]) -> Vec<CreatableReplicaAssignment> {
    let nodes = nodes.iter().copied().map(BrokerId).collect();
    let placed = CreatableReplicaAssignment::default().with_partition_index(partition);
    vec![placed.with_broker_ids(nodes)]
}

#[test]
fn a_stock_client_creates_a_topic_that_every_node_serves_and_recreates_it_empty() {
    let cluster = Cluster::start(3);
    let admin: AdminClient<_> = config(&cluster).create().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let options = AdminOptions::new();
    let new = NewTopic::new(TOPIC, 6, TopicReplication::Fixed(3));
    let create = || {
        runtime
            .block_on(admin.create_topics([&new], &options))
            .unwrap()
            .remove(0)
    };

    create().unwrap();
    for node in &cluster.nodes {
        let partitions = Wire::to(node).describe(TOPIC).partitions;
        assert_eq!(partitions.len(), 6);
        assert!(
            partitions
                .iter()
                .all(|p| p.error_code == 0 && p.replica_nodes.len() == 3)
        );
    }
    assert_eq!(
        create().unwrap_err().1,
        RDKafkaErrorCode::TopicAlreadyExists
    );
    Wire::to_leader(cluster.leader(TOPIC, 0)).append(batch("old"));

    let deleted = runtime.block_on(admin.delete_topics(&[TOPIC], &options));
    deleted.unwrap().remove(0).unwrap();
    for node in &cluster.nodes {
        wait_until("the topic to go", || {
            Wire::to(node).describe(TOPIC).error_code != 0
        });
    }
    create().unwrap();
    assert_eq!(
        Wire::to_leader(cluster.leader(TOPIC, 0)).append(batch("new")),
        0
    );
}

#[test]
fn every_version_creates_and_deletes() {
    let cluster = Cluster::start(1);
    let mut wire = Wire::to(cluster.node(1));
    for version in 2..=7 {
        let created = wire
            .call(version, &create(&[topic(TOPIC, -1, -1)]))
            .topics
            .remove(0);
        assert_eq!(error(created.error_code), None);
        let request = match version {
            7 => DeleteTopicsRequest::default().with_topics(vec![
                DeleteTopicState::default().with_topic_id(created.topic_id),
            ]),
            _ => DeleteTopicsRequest::default().with_topic_names(vec![name(TOPIC)]),
        };
        let mut delete = || error(wire.call(version - 1, &request).responses[0].error_code);
        assert_eq!(delete(), None);
        assert!(matches!(
            delete(),
            Some(UnknownTopicOrPartition | UnknownTopicId)
        ));
    }
}

#[test]
fn each_topic_of_a_request_is_judged_on_its_own() {
    let cluster = Cluster::start(1);
    let mut wire = Wire::to(cluster.node(1));
    let setting = CreatableTopicConfig::default()
        .with_name("no.such".into())
        .with_value(Some("1".into()));
    let cases = [
        (topic("fine", 2, 1), None),
        (
            topic("placed", -1, -1).with_assignments(placed(0, &[1])),
            None,
        ),
        (topic("bad name", 1, 1), Some(InvalidTopicException)),
        (topic("none", 0, 1), Some(InvalidPartitions)),
        (topic("endless", i32::MAX, 1), Some(InvalidPartitions)),
        (topic("wide", 1, 2), Some(InvalidReplicationFactor)),
        (
            topic("set", 1, 1).with_configs(vec![setting]),
            Some(InvalidConfig),
        ),
        (
            topic("gap", -1, -1).with_assignments(placed(1, &[1])),
            Some(InvalidReplicaAssignment),
        ),
        (
            topic("lost", -1, -1).with_assignments(placed(0, &[9])),
            Some(InvalidReplicaAssignment),
        ),
        (
            topic("both", 1, 1).with_assignments(placed(0, &[1])),
            Some(InvalidRequest),
        ),
        (topic("twice", 1, 1), Some(InvalidRequest)),
    ];
    let mut request = create(&cases.clone().map(|(topic, _)| topic));
    request.topics.push(topic("twice", 1, 1));

    for validate_only in [true, false] {
        let answers = wire
            .call(7, &request.clone().with_validate_only(validate_only))
            .topics;
        assert_eq!(answers.len(), cases.len());
        for ((topic, refusal), answer) in cases.iter().zip(answers) {
            assert_eq!(error(answer.error_code), *refusal, "{answer:?}");
            assert_eq!(answer.error_message.is_some(), refusal.is_some());
            let exists = wire.describe(&topic.name).error_code == 0;
            assert_eq!(exists, refusal.is_none() && !validate_only, "{answer:?}");
        }
    }
}
