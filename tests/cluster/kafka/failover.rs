//! What clients see when nodes die or stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{InitProducerIdRequest, OffsetForLeaderEpochRequest};
use plait::ids::ProducerId;
use plait::record::Sequence;
use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use super::stock::{producer, read_all};
use super::wire::*;
use crate::harness::{Cluster, PATIENCE, wait_until};

const PARTITIONS: i32 = 3;

fn three_nodes(partitions: i32) -> Cluster {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, partitions as u32);
    cluster
}

/// Stops the load, even when the incident panics.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs an incident under an idempotent load. Its argument waits for writes to every partition.
/// Then no record may have failed, and each must be read once, in order, where it was said to be.
fn under_load(cluster: &Cluster, incident: impl FnOnce(&dyn Fn())) {
    let producer = producer(
        cluster,
        &[("enable.idempotence", "true"), ("linger.ms", "1")],
    );
    let deliveries = &producer.context().0;
    let finished = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut sent = 0;
            while !finished.load(Ordering::Relaxed) {
                while sent - deliveries.lock().len() < 3000 {
                    let value = format!("{:0200}", sent / PARTITIONS as usize);
                    let record = BaseRecord::<(), _>::to(TOPIC).payload(&value);
                    assert!(
                        producer
                            .send(record.partition(sent as i32 % PARTITIONS))
                            .is_ok()
                    );
                    sent += 1;
                    if sent % 30 == 0 {
                        break;
                    }
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            sent
        });
        let finish = Finish(&finished);
        let flow = || {
            let before = deliveries.lock().len();
            wait_until("writes to every partition", || {
                let since = &deliveries.lock()[before..];
                let count = |index| since.iter().flatten().filter(|at| at.0 == index).count();
                (0..PARTITIONS).all(|index| count(index) >= 1500)
            });
        };
        flow();
        incident(&flow);
        flow();
        drop(finish);
        load.join().unwrap()
    });
    producer.flush(PATIENCE).unwrap();
    wait_until("every delivery report", || deliveries.lock().len() == sent);

    let mut next = [0; PARTITIONS as usize];
    for delivery in deliveries.lock().iter() {
        let (partition, offset) = delivery.clone().expect("no delivery fails");
        assert_eq!(offset, next[partition as usize]);
        next[partition as usize] += 1;
    }
    let read = read_all(cluster, TOPIC, PARTITIONS);
    assert_eq!(read.len(), sent);
    for message in read {
        let value = format!("{:0200}", message.offset());
        assert_eq!(message.payload_view::<str>(), Some(Ok(&*value)));
    }
}

#[test]
fn killing_the_leader_under_load_loses_and_repeats_nothing() {
    let cluster = three_nodes(PARTITIONS);
    under_load(&cluster, |flow| {
        let first = cluster.leader(TOPIC, 0);
        first.kill();
        flow();
        let second = cluster.leader(TOPIC, 0);
        cluster.start_all();
        second.kill();
    });
}

#[test]
fn killing_all_three_under_load_loses_and_repeats_nothing() {
    let cluster = three_nodes(PARTITIONS);
    under_load(&cluster, |_| {
        cluster.kill_all();
        cluster.start_all();
    });
}

#[test]
fn a_rolling_restart_under_load_causes_no_delivery_error() {
    let cluster = three_nodes(PARTITIONS);
    under_load(&cluster, |flow| {
        for node in &cluster.nodes {
            assert!(node.terminate().success());
            flow();
            cluster.start_all();
        }
    });
}

#[test]
fn a_stopping_leader_answers_a_parked_fetch_with_its_successor() {
    let cluster = three_nodes(1);
    // The answer does not wait long for the election, so on a busy machine it may name nobody.
    wait_until("a successor to be named", || {
        cluster.start_all();
        let leader = cluster.leader(TOPIC, 0);
        let mut wire = Wire::to_leader(leader);
        let mut request = fetch(0, 100).with_max_wait_ms(30_000);
        request.topics[0].topic_id = wire.describe(TOPIC).topic_id;
        let id = wire.send(16, &request);
        assert!(leader.terminate().success());

        let answer = fetched(wire.receive(16, id));
        assert_eq!(error(answer.error_code), Some(NotLeaderOrFollower));
        assert!(wire.is_closed());
        answer.current_leader.leader_id.0 == cluster.leader(TOPIC, 0).id as i32
    });
}

#[test]
fn a_repeated_batch_gets_its_first_offset_after_a_failover_and_a_restart() {
    let cluster = three_nodes(1);
    let leader = || Wire::to_leader(cluster.leader(TOPIC, 0));
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let producer = ProducerId(leader().call(5, &request).producer_id.0);
    let pair = |epoch, first| {
        let sequence = Sequence {
            producer,
            epoch,
            first,
        };
        batch_of(&[record("a", 0), record("b", 0)], Some(sequence))
    };
    let repeat_the_last_five = || {
        let mut wire = leader();
        for first in [2, 4, 6, 8, 10] {
            assert_eq!(wire.append(pair(1, first)), i64::from(first));
        }
        assert_eq!(
            error(wire.produce(pair(1, 14)).error_code),
            Some(OutOfOrderSequenceNumber)
        );
        assert_eq!(
            error(wire.produce(pair(0, 12)).error_code),
            Some(InvalidProducerEpoch)
        );
        assert_eq!(wire.list_offset(-1).offset, 12);
    };
    leader().append(pair(1, 0));
    repeat_the_last_five();
    repeat_the_last_five();

    cluster.leader(TOPIC, 0).kill();
    repeat_the_last_five();

    cluster.kill_all();
    cluster.start_all();
    repeat_the_last_five();
    assert_eq!(leader().append(pair(1, 12)), 12);
    assert_ne!(leader().call(5, &request).producer_id.0, producer.0);
}

fn sequence(first: i32) -> Sequence {
    Sequence {
        producer: ProducerId(1),
        epoch: 0,
        first,
    }
}

/// One record of an idempotent producer.
fn numbered(first: i32) -> Bytes {
    batch_of(&[record("a", 0)], Some(sequence(first)))
}

#[test]
fn a_new_producers_batches_do_not_pass_one_that_came_before_their_topic() {
    let cluster = Cluster::start(1);
    let mut wire = Wire::to(cluster.node(1));
    let mut refusal = |first| error(wire.produce(numbered(first)).error_code);
    assert_eq!(refusal(0), Some(UnknownTopicOrPartition));
    cluster.create_topic(TOPIC, 1);
    Wire::to_leader(cluster.node(1));
    assert_eq!([1, 2].map(refusal), [Some(NotLeaderOrFollower); 2]);
    assert_eq!([0, 1, 2].map(|it| wire.append(numbered(it))), [0, 1, 2]);
}

#[test]
fn a_new_producers_batches_do_not_pass_one_that_it_must_split() {
    let cluster = Cluster::start_with(1, &["--max-batch-bytes", "64KiB"]);
    cluster.create_topic(TOPIC, 1);
    let mut wire = Wire::to_leader(cluster.node(1));
    let large = record(vec![0; 40 << 10], 0);
    let pair = batch_of(&[large.clone(), large], Some(sequence(0)));
    let refusals = [pair, numbered(2)].map(|batch| error(wire.produce(batch).error_code));
    assert_eq!(refusals, [MessageTooLarge, NotLeaderOrFollower].map(Some));
    assert_eq!([0, 1, 2].map(|it| wire.append(numbered(it))), [0, 1, 2]);
}

#[test]
fn a_batch_that_passes_one_that_was_turned_away_ends_the_connection_and_not_the_epoch() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let connect = || Wire::to_leader(cluster.node(1));
    let mut wire = connect();
    wire.append(numbered(0));
    let mut astray = produce(numbered(1));
    astray.topic_data[0].partition_data[0].index = 7;
    let id = wire.send(BY_NAME, &astray);
    wire.send(BY_NAME, &produce(numbered(2)));
    let refusal = error(produced(wire.receive(BY_NAME, id)).error_code);
    assert!(refusal.unwrap().is_retriable());
    assert!(wire.is_closed());

    let mut wire = connect();
    assert_eq!([0, 1, 2].map(|it| wire.append(numbered(it))), [0, 1, 2]);
    for _ in 0..2 {
        let real_gap = error(wire.produce(numbered(4)).error_code);
        assert_eq!(real_gap, Some(OutOfOrderSequenceNumber));
    }
}

#[test]
fn a_consumer_finds_where_each_epoch_ended() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let node = cluster.node(1);
    let write_two = || {
        let mut wire = Wire::to_leader(node);
        let offset = wire.append(batch_of(&[record("a", 0), record("b", 0)], None));
        let epoch = wire.describe(TOPIC).partitions[0].leader_epoch;
        assert_eq!(batches(&wire.fetch(offset))[0].term().0, epoch as u64);
        (wire, epoch)
    };
    let (_, old) = write_two();
    node.restart();
    let (mut wire, new) = write_two();
    assert!(new > old);

    for version in 2..=4 {
        let mut ask = |asked, current| {
            let partition = OffsetForLeaderPartition::default()
                .with_leader_epoch(asked)
                .with_current_leader_epoch(current);
            let topic = OffsetForLeaderTopic::default().with_topic(name(TOPIC));
            let request = OffsetForLeaderEpochRequest::default()
                .with_topics(vec![topic.with_partitions(vec![partition])]);
            let end = wire
                .call(version, &request)
                .topics
                .remove(0)
                .partitions
                .remove(0);
            error(end.error_code).map_or(Ok((end.leader_epoch, end.end_offset)), Err)
        };
        assert_eq!(ask(new, new), Ok((new, 4)));
        assert_eq!(ask(old, -1), Ok((old, 2)));
        assert_eq!(ask(0, new), Ok((0, 0)));
        assert_eq!(ask(new + 1, new), Ok((-1, -1)));
        assert_eq!(ask(-1, new), Ok((-1, -1)));
        assert_eq!(ask(old, old), Err(FencedLeaderEpoch));
        assert_eq!(ask(old, new + 1), Err(UnknownLeaderEpoch));
    }

    let mut strayed = fetch(3, 100);
    strayed.topics[0].partitions[0].last_fetched_epoch = old;
    let diverged = fetched(wire.call(BY_NAME, &strayed)).diverging_epoch;
    assert_eq!((diverged.epoch, diverged.end_offset), (old, 2));
}
