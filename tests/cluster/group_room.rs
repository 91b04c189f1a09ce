//! What keeps a coordinator working: expiry, its limits, and regular expressions off its thread.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId, OffsetCommitRequest};
use plait::ids::Service;
use serde_json::json;

use crate::harness::{Cluster, wait_for, wait_until};
use crate::http_api::write;
use crate::kafka::wire::{Wire, error, name};
use crate::kafka_groups::{KIP_848, Member};

const TOPIC: &str = "t";

/// Commits one offset in each of the first partitions, and returns the first error.
pub fn commit_by_kafka(
    wire: &mut Wire,
    group: &str,
    partitions: i32,
    offset: i64,
    metadata: &str,
) -> Option<ResponseError> {
    let partitions = (0..partitions).map(|index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(metadata.to_owned().into()))
    });
    let topic = OffsetCommitRequestTopic::default().with_name(name(TOPIC));
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_topics(vec![topic.with_partitions(partitions.collect())]);
    let mut answers = wire
        .call(8, &request)
        .topics
        .remove(0)
        .partitions
        .into_iter();
    answers.find_map(|answer| error(answer.error_code))
}

#[test]
fn an_idle_group_goes_once_retention_has_passed_it_and_a_paused_one_stays() {
    let cluster = Cluster::start_with(3, &["--group-expiry", "1s"]);
    cluster.create_topic(TOPIC, 1);
    let node = cluster.node(1);
    write(node, ["a", "b", "c"].map(|value| json!({"value": value})));
    cluster.create_topic("kept", 1);
    for value in ["a", "b"] {
        node.post("/v1/topics/kept/records", value).expect(200);
    }
    // The paused ones are idle for longer.
    for (group, topic, to) in [
        ("paused", "kept", "0"),
        ("caught-up", TOPIC, "3"),
        ("passed", TOPIC, "1"),
    ] {
        let seek = json!({"topic": topic, "to": to}).to_string();
        node.post(&format!("/v1/groups/{group}/seek"), seek)
            .expect(200);
    }
    node.delete("/v1/topics/kept/partitions/0/records?before=1")
        .expect(200);
    node.delete("/v1/topics/t/partitions/0/records?before=3")
        .expect(200);
    wait_until("it to expire", || {
        node.get("/v1/groups/passed").status == 404
    });
    for group in ["paused", "caught-up"] {
        node.get(&format!("/v1/groups/{group}")).expect(200);
    }
}

#[test]
fn health_warns_before_a_coordinator_refuses_new_groups_and_old_ones_go_on() {
    let cluster = Cluster::start_with(1, &["--group-expiry", "1s"]);
    cluster.create_topic(TOPIC, 100);
    let node = cluster.node(1);
    let (mut wire, metadata) = (Wire::to(node), "m".repeat(4096));
    let shard = Service::Groups.shard_for("g");
    let names = (0..).map(|number| format!("throwaway-{number}"));
    let mut names = names.filter(|name| Service::Groups.shard_for(name) == shard);
    let mut add_group = || commit_by_kafka(&mut wire, &names.next().unwrap(), 100, 0, &metadata);
    let warns = |text| {
        wait_for("a warning", || {
            let health = node.get("/v1/health").text();
            health.contains(text).then_some(()).ok_or(health)
        })
    };
    assert_eq!(commit_by_kafka(&mut Wire::to(node), "g", 1, 0, ""), None);
    assert_eq!(node.get("/v1/health").json()["warnings"], json!([]));
    assert_eq!((0..85).find_map(|_| add_group()), None);
    warns("85% full");
    assert_eq!(
        (0..20).find_map(|_| add_group()),
        Some(ResponseError::PolicyViolation)
    );
    warns("refuses new groups");
    let poll = json!({"topic": TOPIC, "member": "new"}).to_string();
    node.post("/v1/groups/g/poll", poll).expect(200);
}

#[test]
fn members_with_a_regular_expression_follow_the_topics_that_it_matches() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let fill = |topic| {
        cluster.create_topic(topic, 1);
        node.post(&format!("/v1/topics/{topic}/records"), topic)
            .expect(200);
    };
    ["log-a", "other"].into_iter().for_each(fill);
    let members = [(); 2].map(|()| Member::join(&cluster, "^log-.*", KIP_848));
    let have_read = |expected: &[&str]| {
        wait_for("the records", || {
            let mut read = Vec::from_iter(members.iter().flat_map(Member::values));
            read.sort();
            (read == expected).then_some(()).ok_or(read)
        })
    };
    have_read(&["log-a"]);
    fill("log-b");
    have_read(&["log-a", "log-b"]);

    let invalid = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id("m".into())
        .with_rebalance_timeout_ms(1000)
        .with_topic_partitions(Some(Vec::new()))
        .with_subscribed_topic_regex(Some("(".into()));
    let refusal = error(Wire::to(node).call(1, &invalid).error_code);
    assert_eq!(refusal, Some(ResponseError::InvalidRegularExpression));
}
