//! Reading from a follower in the client's rack.

use std::time::Duration;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::write;
use crate::harness::{Cluster, Node, wait_for, wait_until};
use crate::kafka::stock::config;
use crate::kafka::wire::*;

fn rack(node: &Node) -> String {
    format!("zone-{}", node.id)
}

fn three_racks() -> Cluster {
    let mut cluster = Cluster::plan(3, &[]);
    for node in &mut cluster.nodes {
        node.flags.extend(["--rack".into(), rack(node)]);
    }
    cluster.start_all();
    cluster.create_topic(TOPIC, 1);
    cluster.wait_until_healthy();
    cluster
}

fn near(node: &Node, offset: i64) -> FetchRequest {
    fetch(offset, 1 << 20).with_rack_id(rack(node).into())
}

#[test]
fn a_follower_serves_its_rack_and_leaves_every_verdict_on_an_offset_to_the_leader() {
    let cluster = three_racks();
    let leader = cluster.preferred_leader(TOPIC, 0);
    let follower = cluster.other_than(leader.id);
    let (mut far, mut close) = (Wire::to_leader(leader), Wire::to(follower));
    far.append(batch("first"));

    let referral = fetched(far.call(BY_NAME, &near(follower, 0)));
    assert_eq!(referral.preferred_read_replica, follower.id as i32);
    assert!(values(&referral).is_empty());
    assert_eq!(
        values(&fetched(far.call(BY_NAME, &near(leader, 0)))),
        ["first"]
    );
    assert_eq!(error(close.fetch(0).error_code), Some(NotLeaderOrFollower));

    let patient = |offset| near(follower, offset).with_max_wait_ms(30_000);
    assert_eq!(
        values(&fetched(close.call(BY_NAME, &patient(0)))),
        ["first"]
    );
    // The follower learns of a commit after the leader, so it is often behind these offsets.
    for _ in 0..50 {
        let end = far.append(batch("more")) + 1;
        assert!(values(&fetched(close.call(BY_NAME, &near(follower, end)))).is_empty());
    }
    let waiting = close.send(BY_NAME, &patient(52));
    far.append(batch("skipped"));
    far.append(batch("awaited"));
    assert_eq!(
        values(&fetched(close.receive(BY_NAME, waiting))),
        ["awaited"]
    );

    let beyond =
        |wire: &mut Wire| error(fetched(wire.call(BY_NAME, &near(follower, 99))).error_code);
    assert_eq!(beyond(&mut close), Some(NotLeaderOrFollower));
    assert_eq!(beyond(&mut far), Some(OffsetOutOfRange));
}

#[test]
fn a_follower_that_loses_its_leader_sends_its_consumers_away() {
    let cluster = three_racks();
    let follower = cluster.other_than(cluster.leader(TOPIC, 0).id);
    let mut wire = Wire::to(follower);
    let waiting = wire.send(BY_NAME, &near(follower, 0).with_max_wait_ms(30_000));
    let others = cluster.nodes.iter().filter(|node| node.id != follower.id);
    others.for_each(Node::kill);
    let answer = fetched(wire.receive(BY_NAME, waiting));
    assert_eq!(error(answer.error_code), Some(NotLeaderOrFollower));
}

#[test]
fn a_stock_consumer_reads_in_its_rack_and_loses_nothing_when_that_node_dies() {
    let cluster = three_racks();
    let leader = cluster.leader(TOPIC, 0);
    let follower = cluster.other_than(leader.id);
    let consumer: BaseConsumer = config(&cluster)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "error")
        .set("client.rack", rack(follower))
        .set("topic.metadata.refresh.interval.ms", "500")
        .create()
        .unwrap();
    let mut assigned = TopicPartitionList::new();
    (assigned.add_partition_offset(TOPIC, 0, Offset::Offset(0))).unwrap();
    consumer.assign(&assigned).unwrap();
    let next = || {
        wait_for("a record", || {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => Ok(message.payload().unwrap().to_vec()),
                other => Err(format!("{other:?}")),
            }
        })
    };

    write(leader, TOPIC, 0, "near");
    assert_eq!(next(), b"near");
    let fetches = r#"plait_kafka_requests_total{api="Fetch"}"#;
    wait_until("the follower to be read", || follower.metric(fetches) > 0.0);
    follower.kill();
    write(leader, TOPIC, 0, "far");
    assert_eq!(next(), b"far");
}
