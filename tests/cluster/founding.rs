//! Nodes becoming a cluster, and being kept out of one.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Cluster, Node, wait_for, wait_until};

fn cluster_id(node: &Node) -> Value {
    node.get("/v1/health").expect(200).json()["cluster_id"].take()
}

#[track_caller]
fn assert_refused(node: &Node, reason: &str) {
    node.start();
    assert_eq!(node.wait_for_exit().code(), Some(1));
    assert!(node.log().contains(reason), "{}", node.log());
}

#[test]
fn a_node_names_the_seeds_that_it_waits_for_and_founds_once_they_come() {
    let cluster = Cluster::plan(3, &[]);
    let first = cluster.node(1);
    first.start();
    first.wait_for_log(&cluster.node(2).peer.to_string());
    first.wait_for_log(&cluster.node(3).peer.to_string());
    first.wait_for_ok("/health/live");
    first.get("/metrics").expect(200);
    first.get("/health/ready").expect(503);
    let refusal = first.post("/v1/topics/t/records", "x").expect(503).json();
    assert_eq!(refusal["code"], "joining");
    assert_eq!(refusal["outcome"], "not_written");

    cluster.start_all();
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| cluster_id(node) == cluster_id(first))
    );
}

#[test]
fn a_node_that_waits_for_seeds_stops_cleanly_when_told() {
    let cluster = Cluster::plan(3, &[]);
    cluster.node(1).start();
    cluster.node(1).wait_for_ok("/health/live");
    assert!(cluster.node(1).terminate().success());
}

#[test]
fn an_empty_node_is_under_50_mib() {
    let cluster = Cluster::start(1);
    let resident_bytes = cluster.node(1).resident_bytes();
    // Unoptimised code is that much larger, and its pages count as resident.
    let allowance_mib = if cfg!(debug_assertions) { 20 } else { 0 };
    let resident_mib = resident_bytes >> 20;
    assert!(resident_mib < 50 + allowance_mib, "{resident_mib} MiB");
}

#[test]
fn a_directory_in_use_is_refused_and_its_owner_carries_on() {
    let mut cluster = Cluster::start(1);
    let taken = cluster.node(1).data_dir.clone();
    let second = cluster.add_node(1);
    second.data_dir = taken;
    assert_refused(second, "in use by another process");
    cluster.create_topic("after", 1);
}

#[test]
fn another_nodes_directory_is_refused() {
    let mut cluster = Cluster::start(1);
    cluster.node(1).kill();
    cluster.nodes[0].id = 2;
    assert_refused(cluster.node(2), "belongs to node 1");
}

#[test]
fn a_directory_with_another_programs_journal_is_refused_and_left_alone() {
    let mut cluster = Cluster::start(1);
    let newcomer = cluster.add_node(2);
    let theirs = newcomer.data_dir.join("journal/system.journal");
    std::fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    std::fs::write(&theirs, "theirs").unwrap();
    assert_refused(newcomer, "is not Plait's");
    assert!(theirs.exists());
}

#[test]
fn a_cluster_started_without_any_index_comes_back_once_they_are_put_back() {
    let cluster = Cluster::start(3);
    cluster.create_topic("kept", 1);
    let first = cluster.node(1);
    first.post("/v1/topics/kept/records", "x").expect(200);
    cluster.kill_all();
    let rename = |from, to| {
        for node in &cluster.nodes {
            std::fs::rename(node.data_dir.join(from), node.data_dir.join(to)).unwrap();
        }
    };

    rename("index", "mislaid");
    cluster.nodes.iter().for_each(Node::start);
    for node in &cluster.nodes {
        node.wait_for_log("waiting to join");
    }
    cluster.kill_all();
    rename("mislaid", "index");
    cluster.start_all();
    let record = first.wait_for_ok("/v1/topics/kept/partitions/0/records/0");
    assert_eq!(record.text(), "x");
}

#[test]
fn a_newcomer_with_the_id_of_a_live_node_is_refused() {
    let mut cluster = Cluster::start(3);
    assert_refused(cluster.add_node(2), "node 2 is already running");
    cluster.nodes.pop();
    cluster.wait_until_healthy();
}

#[test]
fn a_directory_of_another_cluster_is_refused_and_disturbs_nothing() {
    let foreign = Cluster::start(1);
    foreign.create_topic("foreign", 1);
    foreign.kill_all();
    let mut cluster = Cluster::start(3);
    let id = cluster_id(cluster.node(2));
    cluster.node(1).kill();

    let own = std::mem::replace(
        &mut cluster.nodes[0].data_dir,
        foreign.node(1).data_dir.clone(),
    );
    assert_refused(cluster.node(1), "another cluster");
    cluster.nodes[0].data_dir = own;
    cluster.start_all();
    assert_eq!(cluster_id(cluster.node(1)), id);
    cluster.node(2).get("/v1/topics/foreign").expect(404);
}

#[test]
fn a_peer_of_another_cluster_at_a_members_address_is_not_taken_for_it() {
    let mut foreign = Cluster::start(1);
    foreign.kill_all();
    let cluster = Cluster::start(3);
    cluster.node(1).kill();
    foreign.nodes[0].peer = cluster.node(1).peer;
    foreign.nodes[0].seeds = vec![cluster.node(1).peer];
    foreign.start_all();

    let foreign_id = cluster_id(foreign.node(1));
    wait_for("the stranger to be named", || {
        let member = cluster.node(2).get("/v1/health").json()["nodes"][0].take();
        let is_named = member["problem"]
            .to_string()
            .contains(foreign_id.as_str().unwrap());
        (is_named && member["up"] == false)
            .then_some(())
            .ok_or(member)
    });
    cluster.create_topic("after", 1);
    foreign.node(1).get("/v1/topics/after").expect(404);
}

#[test]
fn a_node_outside_the_seed_list_joins() {
    let mut cluster = Cluster::start(1);
    cluster.create_topic("before", 1);
    cluster.add_node(2);
    cluster.start_all();
    assert_eq!(cluster_id(cluster.node(2)), cluster_id(cluster.node(1)));
    cluster
        .node(2)
        .post("/v1/topics/before/records", "x")
        .expect(200);
}

#[test]
fn replicas_and_leaders_are_spread_evenly() {
    let cluster = Cluster::start(3);
    let node = cluster.node(1);
    node.post(
        "/v1/topics",
        r#"{"name": "wide", "partitions": 12, "replicas": 2}"#,
    )
    .expect(201);
    for small in 0..6 {
        node.post(
            "/v1/topics",
            format!(r#"{{"name": "small-{small}", "replicas": 1}}"#),
        )
        .expect(201);
    }
    wait_for("an even spread", || {
        let health = node.get("/v1/health").json();
        let is_even = |node: &Value| node["replicas"] == 10 && node["leaders"] == 6;
        health["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(is_even)
            .then_some(())
            .ok_or(health)
    });
    wait_until("each node to lead a third of the wide topic", || {
        let mut led = BTreeMap::new();
        for partition in 0..12 {
            *led.entry(node.leader_of("wide", partition)).or_insert(0) += 1;
        }
        led == [1, 2, 3].map(|id| (Some(id), 4)).into()
    });
}
