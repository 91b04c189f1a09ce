//! Transactions through librdkafka, whose transactions share an epoch, and request by request as
//! in KIP-890.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::*;
use plait::ids;
use plait::record::{Batch, Record, Sequence};
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use serde_json::json;

use crate::harness::{Cluster, Node, PATIENCE, wait_for, wait_until};
use crate::http_api;
use crate::kafka::stock::{self, Deliveries};
use crate::kafka::wire::{self, BY_NAME, TOPIC, Wire, error, fetched, produced};

const ID: &str = "transfer";

fn stock_producer(cluster: &Cluster) -> ThreadedProducer<Deliveries> {
    let producer = stock::producer(cluster, &[("transactional.id", ID)]);
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

/// Begins a transaction, and writes the value to each of two partitions.
fn begin(producer: &ThreadedProducer<Deliveries>, value: &str) {
    producer.begin_transaction().unwrap();
    for partition in 0..2 {
        let record = BaseRecord::<(), str>::to(TOPIC).partition(partition);
        producer.send(record.payload(value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// Waits until librdkafka, HTTP and the CLI all read just these values.
#[track_caller]
fn expect(cluster: &Cluster, partitions: i32, values: &[&str]) {
    let node = cluster.running().next().unwrap();
    let sorted = |mut values: Vec<String>| {
        values.sort();
        values
    };
    let expected = sorted(values.iter().map(|&value| value.into()).collect());
    wait_for("the committed records", || {
        let text = node.cli(&["consume", TOPIC, "-e"], b"").text();
        let read = sorted(text.lines().map(String::from).collect());
        (read == expected).then_some(()).ok_or(read)
    });
    let (mut over_http, mut cursor) = (Vec::new(), String::new());
    wait_until("the cursor to catch up", || {
        let page = node
            .get(&format!("/v1/topics/{TOPIC}/records?{cursor}"))
            .json();
        over_http.extend(http_api::values(&page).into_iter().map(String::from));
        cursor = http_api::cursor(&page);
        page["caught_up"] == true
    });
    assert_eq!(sorted(over_http), expected);
    let messages = stock::read_all(cluster, TOPIC, partitions).into_iter();
    let payloads = messages.map(|it| String::from_utf8(it.payload().unwrap().into()).unwrap());
    assert_eq!(sorted(payloads.collect()), expected);
}

/// A producer that takes a new epoch from each transaction.
#[derive(Clone, Copy)]
struct Modern<'a> {
    cluster: &'a Cluster,
    id: &'static str,
    sequence: Sequence,
}

fn coordinator<'a>(cluster: &'a Cluster, id: &'static str) -> &'a Node {
    let find = FindCoordinatorRequest::default().with_key(id.into());
    let find = find.with_key_type(1);
    wait_for("a coordinator", || {
        let found = Wire::to(cluster.running().next().unwrap()).call(3, &find);
        let mut running = cluster.running();
        (running.find(|node| node.id as i32 == found.node_id.0)).ok_or(found.error_code)
    })
}

/// Repeats a request while its code says to.
fn settled<R>(mut ask: impl FnMut() -> (i16, R)) -> Result<R, ResponseError> {
    wait_for("an answer that is final", || {
        let (code, reply) = ask();
        match error(code) {
            Some(error) if error.is_retriable() || error == ConcurrentTransactions => Err(error),
            error => Ok(error.map_or(Ok(reply), Err)),
        }
    })
}

impl<'a> Modern<'a> {
    fn start(cluster: &'a Cluster, timeout: Duration) -> Self {
        Self::start_as(cluster, ID, timeout)
    }

    fn start_as(cluster: &'a Cluster, id: &'static str, timeout: Duration) -> Self {
        let named = Some(TransactionalId(id.into()));
        let init = InitProducerIdRequest::default().with_transactional_id(named);
        let init = init.with_transaction_timeout_ms(timeout.as_millis() as i32);
        let issued = settled(|| {
            let reply = Wire::to(coordinator(cluster, id)).call(5, &init);
            (reply.error_code, reply)
        });
        let issued = issued.unwrap();
        let sequence = Sequence {
            producer: ids::ProducerId(issued.producer_id.0),
            epoch: issued.producer_epoch,
            first: 0,
        };
        Self {
            cluster,
            id,
            sequence,
        }
    }

    /// Every record has the same key.
    fn write_in(&mut self, version: i16, value: &'static str) -> Result<i64, ResponseError> {
        let record = Record {
            key: Some("key".into()),
            ..wire::record(value, 1000)
        };
        let batch = Batch::build_transactional(&[record], self.sequence);
        let request = wire::produce(batch.bytes().clone())
            .with_transactional_id(Some(TransactionalId(self.id.into())));
        let offset = settled(|| {
            let reply = produced(Wire::to(self.cluster.leader(TOPIC, 0)).call(version, &request));
            (reply.error_code, reply.base_offset)
        })?;
        self.sequence.first += 1;
        Ok(offset)
    }

    fn write(&mut self, value: &'static str) -> Result<i64, ResponseError> {
        self.write_in(BY_NAME, value)
    }

    fn end(&mut self, commits: bool) -> Result<(), ResponseError> {
        let request = EndTxnRequest::default()
            .with_transactional_id(TransactionalId(self.id.into()))
            .with_producer_id(ProducerId(self.sequence.producer.0))
            .with_producer_epoch(self.sequence.epoch)
            .with_committed(commits);
        let epoch = settled(|| {
            let reply = Wire::to(coordinator(self.cluster, self.id)).call(5, &request);
            (reply.error_code, reply.producer_epoch)
        })?;
        (self.sequence.epoch, self.sequence.first) = (epoch, 0);
        Ok(())
    }

    fn run(&mut self, value: &'static str, commits: bool) {
        self.write(value).unwrap();
        self.end(commits).unwrap();
    }
}

/// Waits for the last stable offset to get there.
fn read_committed(node: &Node, rack: &str, stable: i64) -> PartitionData {
    let request = wire::fetch(0, 1 << 20).with_isolation_level(1);
    let request = request.with_rack_id(rack.to_owned().into());
    wait_for("the last stable offset", || {
        let read = fetched(Wire::to(node).call(BY_NAME, &request));
        match (read.error_code, read.last_stable_offset) {
            (0, found) if found == stable => Ok(read),
            other => Err(other),
        }
    })
}

fn aborted(read: &PartitionData) -> Vec<i64> {
    let listed = read.aborted_transactions.iter().flatten();
    listed.map(|abort| abort.first_offset).collect()
}

#[test]
fn every_reader_sees_committed_transactions_whole_and_nothing_of_the_rest() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 2);
    let zombie = stock_producer(&cluster);
    for (value, commits) in [("a", true), ("aborted", false), ("b", true)] {
        begin(&zombie, value);
        match commits {
            true => zombie.commit_transaction(PATIENCE).unwrap(),
            false => zombie.abort_transaction(PATIENCE).unwrap(),
        }
    }
    begin(&zombie, "open");
    let path = format!("/v1/topics/{TOPIC}/records?partition=0");
    cluster.node(1).post(&path, "behind it");
    expect(&cluster, 2, &["a", "a", "b", "b"]);
    for (offset, status) in [(0, 200), (1, 404), (2, 404), (6, 404)] {
        let path = format!("/v1/topics/{TOPIC}/partitions/0/records/{offset}");
        cluster.node(2).get(&path).expect(status);
    }

    let successor = stock_producer(&cluster);
    let refusal = zombie.commit_transaction(PATIENCE).unwrap_err().to_string();
    assert!(refusal.contains("fenced"), "{refusal}");
    begin(&successor, "c");
    successor.commit_transaction(PATIENCE).unwrap();
    expect(&cluster, 2, &["a", "a", "b", "b", "behind it", "c", "c"]);
}

#[test]
fn offsets_move_with_their_transaction_and_are_unstable_until_it_ends() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 2);
    let mut config = stock::config(&cluster);
    let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
    let producer = stock_producer(&cluster);
    let offset = |is_stable| {
        let request = OffsetFetchRequest::default().with_group_id(GroupId("g".into()));
        let request = request.with_topics(None).with_require_stable(is_stable);
        let reply = Wire::to(cluster.node(1)).call(7, &request);
        let own = reply.topics.first().map(|topic| &topic.partitions[0]);
        own.map(|own| (own.committed_offset, error(own.error_code)))
    };
    for (next, commits) in [(5, true), (9, false)] {
        begin(&producer, "output");
        let mut offsets = rdkafka::TopicPartitionList::new();
        (offsets.add_partition_offset(TOPIC, 0, rdkafka::Offset::Offset(next))).unwrap();
        let group = consumer.group_metadata().unwrap();
        (producer.send_offsets_to_transaction(&offsets, &group, PATIENCE)).unwrap();
        if commits {
            assert_eq!(offset(false), None);
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            assert_eq!(offset(false), Some((5, None)));
            assert_eq!(offset(true), Some((-1, Some(UnstableOffsetCommit))));
            producer.abort_transaction(PATIENCE).unwrap();
        }
        wait_until("a stable offset", || offset(true) == Some((5, None)));
    }
}

#[test]
fn a_late_or_unannounced_write_opens_nothing_and_a_silent_producer_is_aborted() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let node = cluster.node(1);
    let mut producer = Modern::start(&cluster, PATIENCE);
    assert_eq!(producer.write_in(11, "x"), Err(TransactionAbortable));
    assert_eq!(producer.write_in(10, "x"), Err(InvalidTxnState));
    producer.write("first").unwrap();
    let mut late = producer;
    producer.end(true).unwrap();
    assert_eq!(producer.write("second"), Ok(2));
    assert_eq!(late.write("late"), Err(InvalidProducerEpoch));

    assert_eq!(read_committed(node, "", 2).high_watermark, 3);
    let mut wire = Wire::to(node);
    let latest = wire.call(11, &wire::list_offsets(-1).with_isolation_level(1));
    assert_eq!(latest.topics[0].partitions[0].offset, 2);
    let listed = wire.call(2, &ListTransactionsRequest::default());
    assert_eq!(&*listed.transaction_states[0].transaction_state, "Ongoing");
    let describe = DescribeTransactionsRequest::default()
        .with_transactional_ids(vec![TransactionalId(ID.into())]);
    let described = &wire.call(0, &describe).transaction_states[0];
    assert_eq!(described.topics[0].topic, wire::name(TOPIC));
    let topic = TopicRequest::default().with_name(wire::name(TOPIC));
    let topics = vec![topic.with_partition_indexes(vec![0])];
    let found = wire.call(0, &DescribeProducersRequest::default().with_topics(topics));
    let active = &found.topics[0].partitions[0].active_producers[0];
    assert_eq!(active.current_txn_start_offset, 2);

    let mut silent = Modern::start(&cluster, Duration::from_millis(500));
    silent.write("overdue").unwrap();
    assert_eq!(aborted(&read_committed(node, "", 6)), [2, 4]);
    assert_eq!(silent.end(true), Err(ProducerFenced));
    assert_eq!(silent.end(false), Ok(()));
    expect(&cluster, 1, &["first"]);
    let last = node.cli(&["consume", TOPIC, "-o", "-1", "-e"], b"");
    assert_eq!(
        last.text(),
        "first
"
    );
}

#[test]
fn a_transaction_outlives_every_node_and_a_refilled_follower_knows_what_was_aborted() {
    let mut cluster = Cluster::plan(3, &[]);
    for node in &mut cluster.nodes {
        node.flags.extend(["--rack".into(), node.id.to_string()]);
    }
    cluster.start_all();
    cluster.create_topic(TOPIC, 1);
    cluster.wait_until_healthy();
    let mut producer = Modern::start(&cluster, 10 * PATIENCE);
    producer.run("aborted", false);
    producer.write("before").unwrap();
    cluster.kill_all();
    cluster.start_all();
    cluster.wait_until_healthy();

    let follower = cluster.other_than(cluster.leader(TOPIC, 0).id);
    follower.kill();
    std::fs::remove_dir_all(&follower.data_dir).unwrap();
    follower.start();
    cluster.wait_until_healthy();
    let read = read_committed(follower, &follower.id.to_string(), 2);
    assert_eq!((aborted(&read), wire::batches(&read).len()), (vec![0], 2));

    coordinator(&cluster, ID).kill();
    producer.write("after").unwrap();
    let mut unanswered = producer;
    producer.end(true).unwrap();
    cluster.start_all();
    cluster.wait_until_healthy();
    coordinator(&cluster, ID).kill();
    assert_eq!(unanswered.end(false), Err(InvalidTxnState));
    assert_eq!(unanswered.end(true), Ok(()));
    expect(&cluster, 1, &["before", "after"]);
}

#[test]
fn compaction_keeps_the_committed_value_and_a_deleted_topic_holds_up_no_transaction() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let config = json!({
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.ms": 100,
        "delete.retention.ms": 100,
    });
    let topic = json!({"name": TOPIC, "config": config});
    node.post("/v1/topics", topic.to_string()).expect(201);
    let mut producer = Modern::start(&cluster, 10 * PATIENCE);
    for (value, commits) in [("old", true), ("kept", true), ("aborted", false)] {
        producer.run(value, commits);
    }
    wait_for("compaction", || {
        let batches = wire::batches(&read_committed(node, "", 6)).into_iter();
        let records = batches.flat_map(|batch| batch.records());
        let left = Vec::from_iter(records.map(|record| record.unwrap().offset.0));
        (left == [2]).then_some(()).ok_or(left)
    });
    producer.write("open").unwrap();
    expect(&cluster, 1, &["kept"]);

    node.delete(&format!("/v1/topics/{TOPIC}"));
    producer.end(true).unwrap();
    cluster.create_topic(TOPIC, 1);
    Modern::start(&cluster, PATIENCE).run("anew", true);
    expect(&cluster, 1, &["anew"]);
}

#[test]
fn a_transaction_whose_coordinator_a_recovery_has_lost_is_aborted_and_no_other() {
    let cluster = Cluster::start(4);
    let topic = json!({"name": TOPIC, "replicas": 1});
    cluster
        .node(1)
        .post("/v1/topics", topic.to_string())
        .expect(201);
    cluster.wait_until_healthy();
    let survivor = cluster.leader(TOPIC, 0);
    // The survivor has no replica of some of the coordinators.
    let mut producers = Vec::from_iter(ids::Service::Transactions.shards().map(|shard| {
        let is_there = |id: &String| ids::Service::Transactions.shard_for(id) == shard;
        let id = (0..).map(|number| format!("t{number}")).find(is_there);
        let mut producer = Modern::start_as(&cluster, id.unwrap().leak(), 10 * PATIENCE);
        producer.write(producer.id).unwrap();
        producer
    }));
    let lost = Vec::from_iter(cluster.nodes.iter().filter(|node| node.id != survivor.id));
    lost.iter().for_each(|node| node.kill());
    let lost = Vec::from_iter(lost.iter().map(|node| node.id.to_string())).join(",");
    wait_for("the recovery", || {
        let ran = survivor.cli(&["cluster", "recover", "--lost", &lost, "--yes"], b"");
        (ran.code == Some(0)).then_some(()).ok_or(ran.stderr)
    });

    producers.retain_mut(|producer| producer.end(true).is_ok());
    assert!((1..6).contains(&producers.len()), "{}", producers.len());
    read_committed(survivor, "", 12);
    expect(
        &cluster,
        1,
        &Vec::from_iter(producers.iter().map(|it| it.id)),
    );
}

#[test]
fn a_queue_delivers_only_what_has_committed() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic(TOPIC, 2);
    let drain = || {
        node.cli(&["queue", "receive", "q", TOPIC, "-n", "9", "--ack"], b"")
            .success()
            .text()
    };
    let producer = stock_producer(&cluster);
    begin(&producer, "aborted");
    assert_eq!(drain(), "");
    producer.abort_transaction(PATIENCE).unwrap();
    begin(&producer, "committed");
    assert_eq!(drain(), "");
    producer.commit_transaction(PATIENCE).unwrap();

    let mut taken = String::new();
    wait_for("the queue to pass the last markers", || {
        taken += &drain();
        let queue = node.get("/v1/queues/q").json();
        (queue["depth"] == 0 && queue["acknowledged"] == 2)
            .then_some(())
            .ok_or(queue)
    });
    assert_eq!(taken, "committed\ncommitted\n");

    // With no worker, retention must find no job lost, whether it comes before the queue or after.
    begin(&producer, "aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    let path = |place| format!("/v1/topics/{TOPIC}/partitions/{place}/records?before=6");
    wait_until("the marker", || node.delete(&path(0)).status == 200);
    assert_eq!(node.get("/v1/queues/q").json()["expired"], 0);
    wait_for("the queue to pass an abort unasked", || {
        let queue = node.get("/v1/queues/q").json();
        let has_passed = |place: usize| queue["partitions"][place]["start_offset"] == 6;
        (has_passed(0) && has_passed(1)).then_some(()).ok_or(queue)
    });
    node.delete(&path(1)).expect(200);
    drain();
    assert_eq!(node.get("/v1/queues/q").json()["expired"], 0);
}
