//! The commands that alter topics and move leaders.

use serde_json::Value;

use crate::harness::{Cluster, Ran};

fn run(cluster: &Cluster, command: &str) -> Ran {
    cluster.cli(&Vec::from_iter(command.split(' ')), b"")
}

#[track_caller]
fn json(cluster: &Cluster, command: &str) -> Value {
    let ran = run(cluster, &format!("{command} --json"));
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    serde_json::from_slice(&ran.stdout).unwrap()
}

#[track_caller]
fn fails(cluster: &Cluster, command: &str, code: i32, why: &str) {
    let ran = run(cluster, &format!("{command} --retry-for 0s"));
    assert!(
        ran.code == Some(code) && ran.stderr.contains(why),
        "{}",
        ran.stderr
    );
}

#[test]
fn an_operator_alters_a_topic_and_the_defaults_beneath_it() {
    let cluster = Cluster::start(1);
    cluster.create_topic("events", 1);
    let retention = |command| {
        let all = json(&cluster, command)["settings"].take();
        let mut all = all.as_array().unwrap().iter();
        let found = all.find(|it| it["name"] == "retention.ms").unwrap();
        format!("{} {}", found["value"], found["source"]).replace('"', "")
    };
    assert_eq!(retention("topic config events"), "-1 built_in");
    assert_eq!(
        retention("topic defaults -c retention.ms=9000"),
        "9000 cluster"
    );
    assert_eq!(
        retention("topic alter events -c retention.ms=5000"),
        "5000 topic"
    );
    assert_eq!(
        retention("topic alter events -u retention.ms"),
        "9000 cluster"
    );
    fails(
        &cluster,
        "topic alter events -c retention=1",
        1,
        "retention.ms",
    );
    fails(&cluster, "topic alter events", 2, "--unset");

    assert_eq!(
        json(&cluster, "topic add-partitions events --total 3")["partitions"],
        3
    );
    fails(
        &cluster,
        "topic add-partitions events --total 2",
        1,
        "3 partitions already",
    );
}

#[test]
fn a_transfer_of_leadership_lasts_and_one_to_a_dead_node_fails() {
    let cluster = Cluster::start(3);
    cluster.create_topic("events", 1);
    cluster.wait_until_healthy();
    let first = cluster.leader("events", 0);
    let heir = cluster.other_than(first.id).id;
    let to = |node| format!("partition transfer-leader events 0 --to {node}");
    let report = json(&cluster, &to(heir));
    assert!(report["previous_leader"] == first.id && report["leader"] == heir);
    let described = json(&cluster, "topic describe events");
    assert_eq!(described["partitions"][0]["replicas"][0], heir);
    assert_eq!(json(&cluster, &to(heir))["previous_leader"], heir);

    fails(&cluster, &to(7), 1, "node 7 has no replica");
    first.kill();
    fails(&cluster, &to(first.id), 1, &format!("node {heir}"));
    assert_eq!(cluster.leader("events", 0).id, heir);
}

#[test]
fn creation_and_health_say_that_two_replicas_survive_no_failure() {
    let cluster = Cluster::start(3);
    let created = run(&cluster, "topic create pair -r 2");
    assert!(
        created.stderr.contains("survives no failure"),
        "{}",
        created.stderr
    );
    assert!(run(&cluster, "topic create trio").stderr.is_empty());
    cluster.wait_until_healthy();
    let warnings = json(&cluster, "cluster health")["warnings"].take();
    assert_eq!(warnings.as_array().unwrap().len(), 1);
    assert!(warnings[0].as_str().unwrap().contains("topic pair"));
}
