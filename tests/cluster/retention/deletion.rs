use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use plait::ids::{ProducerId, Timestamp};
use plait::record::Sequence;

use super::*;
use crate::harness::wait_until;
use crate::kafka::wire::{TOPIC, Wire, batch_of, batches, error, name, record};

fn delete_records(wire: &mut Wire, topic: &str, offset: i64) -> Result<i64, ResponseError> {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(name(topic));
    let topics = vec![topic.with_partitions(vec![partition])];
    let mut response = wire.call(2, &DeleteRecordsRequest::default().with_topics(topics));
    let answer = response.topics.remove(0).partitions.remove(0);
    error(answer.error_code).map_or(Ok(answer.low_watermark), Err)
}

#[test]
fn an_idle_topic_empties_and_gives_its_disk_back_on_every_node() {
    let cluster = Cluster::start(3);
    create(&cluster, "brief", json!({"retention.ms": 2000}));
    create(&cluster, "kept", json!({}));
    let node = cluster.node(1);
    write_keyed(node, "kept", &[("a", Some("1"))]);
    for _ in 0..80 {
        write_large(node, "brief").expect(200);
    }
    wait_until("every record to expire", || {
        bounds(node, "brief") == (80, 80)
    });
    for node in &cluster.nodes {
        wait_for_metric(node, "plait_journal_live_bytes", |bytes| bytes < 10_000.0);
        wait_for_metric(node, "plait_storage_reclaimed_bytes_total", |bytes| {
            bytes > 0.0
        });
    }

    cluster.kill_all();
    cluster.start_all();
    assert_eq!(bounds(node, "brief"), (80, 80));
    assert_eq!(write_large(node, "brief").expect(200).json()["offset"], 80);
    assert_eq!(offsets(node, "kept"), [0]);
}

#[test]
fn a_follower_that_was_away_comes_back_with_exactly_the_retained_records() {
    let cluster = Cluster::start(3);
    create(&cluster, "sized", json!({"retention.bytes": 4 * MIB}));
    let leader = cluster.leader("sized", 0);
    let away = cluster.other_than(leader.id);
    write_large(leader, "sized").expect(200);
    away.kill();
    for _ in 1..12 {
        write_large(leader, "sized").expect(200);
    }
    wait_until("the oldest to go", || bounds(leader, "sized") == (8, 12));

    cluster.start_all();
    wait_for_metric(away, "plait_journal_live_bytes", |bytes| {
        bytes as u64 / MIB == 4
    });
    make_leader(&cluster, "sized", away.id);
    assert_eq!(offsets(away, "sized")[..4], [8, 9, 10, 11]);
}

#[test]
fn a_leader_that_may_have_missed_a_change_of_retention_drops_nothing_until_it_has_caught_up() {
    let cluster = Cluster::start(3);
    let topic = json!({"name": "lone", "replicas": 1, "config": {"retention.ms": 1}});
    cluster
        .node(1)
        .post("/v1/topics", topic.to_string())
        .expect(201);
    let leader = cluster.leader("lone", 0);
    let others = cluster.nodes.iter().filter(|node| node.id != leader.id);
    others.for_each(Node::kill);
    wait_until("it to lose the controller", || {
        leader.get("/health/ready").status == 503
    });
    // Each sweep publishes the size, so this waits for four of them.
    for count in 1..=4 {
        write_large(leader, "lone").expect(200);
        wait_for_metric(leader, "plait_retained_bytes", |bytes| {
            bytes as u64 / MIB == count
        });
    }
    assert_eq!(bounds(leader, "lone"), (0, 4));

    cluster.start_all();
    wait_until("retention to go on", || bounds(leader, "lone") == (4, 4));
}

#[test]
fn deleted_records_are_gone_from_every_kind_of_lookup() {
    let cluster = Cluster::start(1);
    create(&cluster, TOPIC, json!({}));
    create(&cluster, "table", json!({"cleanup.policy": "compact"}));
    let node = cluster.node(1);
    let mut wire = Wire::to_leader(node);
    for times in [[10, 20, 30], [9000, 40, 60], [50, 80, 70], [5, 6, 7]] {
        wire.append(batch_of(&times.map(|time| record("v", time)), None));
    }
    assert_eq!(delete_records(&mut wire, TOPIC, 4), Ok(4));
    assert_eq!(delete_records(&mut wire, TOPIC, 2), Ok(4));
    assert_eq!(
        delete_records(&mut wire, TOPIC, 13),
        Err(ResponseError::OffsetOutOfRange)
    );
    assert_eq!(
        delete_records(&mut wire, "table", 0),
        Err(ResponseError::PolicyViolation)
    );

    node.restart();
    let mut wire = Wire::to_leader(node);
    assert_eq!(
        error(wire.fetch(3).error_code),
        Some(ResponseError::OffsetOutOfRange)
    );
    assert_eq!(wire.fetch(4).log_start_offset, 4);
    assert_eq!(offsets(node, TOPIC), Vec::from_iter(4..12));
    let (earliest, latest_time) = (-2, -3);
    let found = [earliest, 0, 55, 65, 81, latest_time].map(|time| wire.list_offset(time).offset);
    assert_eq!(found, [4, 4, 5, 7, -1, 7]);

    let path = format!("/v1/topics/{TOPIC}/partitions/0/records");
    node.delete(&path).expect(400);
    node.delete(&format!("{path}?before=-1")).expect(416);
    let reply = node.delete(&format!("{path}?before=end")).expect(200);
    assert_eq!(reply.json(), json!({"partition": 0, "start_offset": 12}));
    assert_eq!(wire.list_offset(latest_time).offset, -1);
    assert_eq!(delete_records(&mut wire, TOPIC, -1), Ok(12));
}

#[test]
fn a_topic_stamps_times_or_refuses_those_too_far_off() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    create(
        &cluster,
        TOPIC,
        json!({"message.timestamp.type": "LogAppendTime"}),
    );
    let (mut wire, before) = (Wire::to_leader(node), Timestamp::now().0);
    let time = wire
        .produce(batch_of(&[record("a", 5), record("b", 9)], None))
        .log_append_time_ms;
    assert!((before..=Timestamp::now().0).contains(&time));
    assert_eq!(
        batches(&wire.fetch(0))[0].append_time(),
        Some(Timestamp(time))
    );
    assert!(read(node, TOPIC).iter().all(|it| it["timestamp"] == time));

    let limits = json!({
        "message.timestamp.before.max.ms": 3_600_000,
        "message.timestamp.after.max.ms": 3_600_000,
    });
    create(&cluster, "timely", limits);
    for (time, status) in [(5, 400), (i64::MAX, 400), (before, 200)] {
        let line = json!({"value": "v", "timestamp": time}).to_string();
        node.post("/v1/topics/timely/records/batch", line)
            .expect(status);
    }
}

#[test]
fn every_replica_forgets_a_producer_that_has_gone_quiet_whatever_time_it_claimed() {
    let cluster = Cluster::start_with(3, &["--producer-expiry", "2s"]);
    create(&cluster, TOPIC, json!({}));
    let mut wire = Wire::to_leader(cluster.preferred_leader(TOPIC, 0));
    let (producer, epoch, first) = (ProducerId(1), 0, 0);
    let batch = batch_of(
        &[record("v", i64::MAX)],
        Some(Sequence {
            producer,
            epoch,
            first,
        }),
    );
    wait_until("the producer to be seen", || {
        wire.append(batch.clone());
        cluster.node(1).metric("plait_producers") == 1.0
    });
    for node in &cluster.nodes {
        wait_for_metric(node, "plait_producers", |count| count == 0.0);
    }
    assert!(wire.append(batch) > 0);
}
