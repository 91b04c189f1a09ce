//! Moving replicas on request, through Kafka's APIs and the commands.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::*;
use serde_json::json;

use crate::harness::{Cluster, Node, wait_for, wait_until};
use crate::kafka::wire::*;

fn reassign(node: &Node, partition: i32, to: Option<&[i32]>) -> Option<ResponseError> {
    let asked = ReassignablePartition::default()
        .with_partition_index(partition)
        .with_replicas(to.map(|nodes| nodes.iter().copied().map(BrokerId).collect()));
    let topic = ReassignableTopic::default().with_name(name(TOPIC));
    let request = AlterPartitionReassignmentsRequest::default()
        .with_allow_replication_factor_change(false)
        .with_topics(vec![topic.with_partitions(vec![asked])]);
    let response = Wire::to(node).call(1, &request);
    assert_eq!(error(response.error_code), None);
    error(response.responses[0].partitions[0].error_code)
}

/// The replicas, those being added and those being removed.
fn listed(node: &Node) -> Option<[Vec<i32>; 3]> {
    let request = ListPartitionReassignmentsRequest::default().with_topics(None);
    let moving = Wire::to(node)
        .call(0, &request)
        .topics
        .pop()?
        .partitions
        .pop()?;
    let lists = [
        moving.replicas,
        moving.adding_replicas,
        moving.removing_replicas,
    ];
    Some(lists.map(|nodes| nodes.into_iter().map(|node| node.0).collect()))
}

fn retained(node: &Node) -> f64 {
    node.metric("plait_retained_bytes")
}

#[test]
fn a_move_is_paced_listed_and_cancelled_and_survives_a_crash_of_every_node() {
    let mut cluster = Cluster::start_with(3, &["--rebalance-rate", "1KiB"]);
    let cli = |arguments: &str| cluster.cli(&Vec::from_iter(arguments.split(' ')), b"");
    cli("topic create events -r 1").success();
    cli("partition move events 0 --to 1").success();
    let node = cluster.node(3);
    for _ in 0..12 {
        (node.post("/v1/topics/events/records", vec![b'x'; 500_000])).expect(200);
    }
    assert_eq!(reassign(node, 0, None), Some(NoReassignmentInProgress));
    assert_eq!(
        reassign(node, 0, Some(&[9])),
        Some(InvalidReplicaAssignment)
    );
    assert_eq!(
        reassign(node, 0, Some(&[1, 2])),
        Some(InvalidReplicationFactor)
    );
    assert_eq!(reassign(node, 1, Some(&[2])), Some(UnknownTopicOrPartition));

    // At this rate, only the first chunk is ever sent.
    assert_eq!(reassign(node, 0, Some(&[2])), None);
    assert_eq!(listed(node), Some([vec![2, 1], vec![2], vec![1]]));
    wait_for("a part to be copied", || {
        let moving = node.get("/v1/moves").json()["moves"][0].take();
        let copied = moving["copied_bytes"].as_u64().unwrap();
        assert!(copied < 3_000_000, "{moving}");
        let is_begun = copied > 0 && moving["total_bytes"].as_u64() > Some(6_000_000);
        is_begun.then_some(()).ok_or(moving)
    });
    let health = node.get("/v1/health").json();
    let seen = ["healthy", "moves", "under_replicated_partitions"].map(|it| health[it].clone());
    assert_eq!(seen, [json!(false), json!(1), json!(0)]);
    assert!(cli("partition moves").success().text().contains("events/0"));
    let impatient = cli("partition move events 0 --to 2 --timeout 300ms");
    assert_eq!(impatient.code, Some(1), "{}", impatient.stderr);
    let back = cli("partition move events 0 --cancel").success().text();
    assert_eq!(
        (&back[..], listed(node)),
        ("events/0 is on nodes 1.\n", None)
    );

    assert_eq!(reassign(node, 0, Some(&[2])), None);
    cluster.kill_all();
    for node in &mut cluster.nodes {
        node.flags = ["--rebalance-rate", "4MiB"].map(String::from).into();
    }
    let began = Instant::now();
    cluster.start_all();
    // All but the last chunk must be paid for, and a slow machine only takes longer.
    assert!(began.elapsed() > Duration::from_millis(900));
    assert_eq!(cluster.leader(TOPIC, 0).id, 2);
    wait_until("the old replica to be deleted", || {
        retained(cluster.node(1)) == 0.0 && retained(cluster.node(2)) > 6e6
    });
    cluster.node(1).kill();
    let last = cluster
        .node(2)
        .wait_for_ok("/v1/topics/events/partitions/0/records/11");
    assert_eq!(last.body.len(), 500_000);
}

#[test]
fn a_topics_number_of_replicas_goes_up_and_down() {
    let cluster = Cluster::start(3);
    let cli = |arguments: &str| cluster.cli(&Vec::from_iter(arguments.split(' ')), b"");
    cli("topic create events -p 3 -r 1").success();
    cluster.cli(&["produce", "events"], b"kept\n").success();
    for (replicas, said) in [
        (3, "events has 3 replicas.\n"),
        (1, "events has 1 replica.\n"),
    ] {
        let resize = cli(&format!("topic set-replicas events {replicas}"));
        assert_eq!(resize.success().text(), said);
        cluster.wait_until_healthy();
        let nodes = cluster.node(1).get("/v1/health").json()["nodes"].take();
        assert!(
            (0..3).all(|node| nodes[node]["replicas"] == replicas),
            "{nodes}"
        );
    }
    assert_eq!(cli("consume events -e").success().text(), "kept\n");

    cli("topic set-replicas events 3").success();
    cli("topic alter events -c min.insync.replicas=2").success();
    for (arguments, why) in [
        ("topic set-replicas events 4", "the cluster has 3"),
        ("topic set-replicas events 1", "min.insync.replicas"),
        ("node remove 3", "give the topic fewer replicas"),
        ("node drain 9", "there is no node 9"),
        ("partition move events 0 --cancel", "not being moved"),
    ] {
        let refused = cli(arguments);
        assert_eq!(refused.code, Some(1), "{arguments}");
        assert!(refused.stderr.contains(why), "{}", refused.stderr);
    }
}
