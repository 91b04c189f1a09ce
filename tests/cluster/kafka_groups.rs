//! librdkafka's consumers in groups, under each protocol.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::harness::{Cluster, PATIENCE, wait_for, wait_until};

pub type Settings = &'static [(&'static str, &'static str)];
pub const EAGER: Settings = &[("heartbeat.interval.ms", "200")];
const COOPERATIVE: Settings = &[
    ("heartbeat.interval.ms", "200"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];
pub const KIP_848: Settings = &[("group.protocol", "consumer")];
const PARTITIONS: i32 = 4;

#[derive(Default)]
struct Rebalances(AtomicUsize);

impl ClientContext for Rebalances {}

impl ConsumerContext for Rebalances {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A consumer in the group `g`, on a thread of its own. It commits each record before it notes it.
pub struct Member {
    consumer: Arc<BaseConsumer<Rebalances>>,
    values: Arc<Mutex<Vec<String>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

fn config(cluster: &Cluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("group.id", "g")
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("fetch.wait.max.ms", "50")
        .set("reconnect.backoff.max.ms", "200");
    config
}

impl Member {
    pub fn join(cluster: &Cluster, topic: &str, settings: Settings) -> Self {
        let mut config = config(cluster);
        config.extend(
            settings
                .iter()
                .map(|&(key, value)| (key.into(), value.into())),
        );
        let consumer: BaseConsumer<_> = config.create_with_context(Rebalances::default()).unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let (consumer, values, stop) = (
            Arc::new(consumer),
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::<AtomicBool>::default(),
        );
        let (own, noted, stopped) = (consumer.clone(), values.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            while !stopped.load(SeqCst) {
                if let Some(Ok(record)) = own.poll(Duration::from_millis(20)) {
                    wait_for("a commit", || own.commit_message(&record, CommitMode::Sync));
                    noted
                        .lock()
                        .push(record.payload_view::<str>().unwrap().unwrap().to_owned());
                }
            }
        });
        Self {
            consumer,
            values,
            stop,
            thread: Some(thread),
        }
    }

    pub fn values(&self) -> Vec<String> {
        self.values.lock().clone()
    }

    pub fn partitions(&self) -> BTreeSet<i32> {
        let assigned = self.consumer.assignment().unwrap();
        assigned
            .elements()
            .iter()
            .map(|own| own.partition())
            .collect()
    }

    fn rebalances(&self) -> usize {
        self.consumer.context().0.load(SeqCst)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Writes one record to each partition, and returns their values.
fn produce(cluster: &Cluster, round: u32) -> Vec<String> {
    let node = cluster.running().next().unwrap();
    let each = (0..PARTITIONS).map(|partition| {
        cluster.leader("t", partition as usize);
        let (value, path) = (
            format!("{round}-{partition}"),
            format!("/v1/topics/t/records?partition={partition}"),
        );
        assert_eq!(node.post(&path, &value).status / 100, 2);
        value
    });
    each.collect()
}

#[track_caller]
fn await_exactly(members: &[&Member], expected: &[String]) {
    wait_for("each record to be read once", || {
        let mut read = Vec::from_iter(members.iter().flat_map(|member| member.values()));
        read.sort();
        (read == expected).then_some(()).ok_or(read)
    });
}

fn members_share_a_topic_through_the_loss_of_each_node(settings: Settings) {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", PARTITIONS as u32);
    let mut written = produce(&cluster, 0);
    let first = Member::join(&cluster, "t", settings);
    await_exactly(&[&first], &written);

    let second = Member::join(&cluster, "t", settings);
    wait_until("each to have half", || {
        let (one, other) = (first.partitions(), second.partitions());
        (one.len(), other.len()) == (2, 2) && one.is_disjoint(&other)
    });
    written.extend(produce(&cluster, 1));
    await_exactly(&[&first, &second], &written);

    // One of these is the coordinator's node.
    let rebalances = (first.rebalances(), second.rebalances());
    for node in &cluster.nodes {
        node.kill();
        written.extend(produce(&cluster, 1 + node.id));
        await_exactly(&[&first, &second], &written);
        cluster.start_all();
    }
    assert_eq!((first.rebalances(), second.rebalances()), rebalances);

    written.retain(|value| !second.values().contains(value));
    drop(second);
    wait_until("the first to have all", || first.partitions().len() == 4);
    written.extend(produce(&cluster, 9));
    await_exactly(&[&first], &written);
}

#[test]
fn eager_members_share_a_topic_through_the_loss_of_each_node() {
    members_share_a_topic_through_the_loss_of_each_node(EAGER);
}

#[test]
fn cooperative_members_share_a_topic_through_the_loss_of_each_node() {
    members_share_a_topic_through_the_loss_of_each_node(COOPERATIVE);
}

#[test]
fn kip_848_members_share_a_topic_through_the_loss_of_each_node() {
    members_share_a_topic_through_the_loss_of_each_node(KIP_848);
}

#[test]
fn a_subscription_by_regular_expression_picks_up_a_new_topic() {
    let cluster = Cluster::start(1);
    cluster.create_topic("other", 1);
    let member = Member::join(&cluster, "^t.*", KIP_848);
    cluster.create_topic("t", PARTITIONS as u32);
    await_exactly(&[&member], &produce(&cluster, 0));
}

#[test]
fn an_offset_survives_a_power_cut_and_a_wiped_node_but_not_its_topic() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let at = |offset| {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset("t", 0, offset).unwrap();
        list
    };
    let consumer = || config(&cluster).create::<BaseConsumer>().unwrap();
    let committed = || {
        let list = wait_for("the offsets", || {
            consumer().committed_offsets(at(Offset::Invalid), PATIENCE)
        });
        list.elements()[0].offset()
    };
    consumer()
        .commit(&at(Offset::Offset(7)), CommitMode::Sync)
        .unwrap();
    cluster.kill_all();
    cluster.start_all();
    assert_eq!(committed(), Offset::Offset(7));

    for node in &cluster.nodes {
        node.kill();
        std::fs::remove_dir_all(&node.data_dir).unwrap();
        cluster.start_all();
    }
    assert_eq!(committed(), Offset::Offset(7));

    cluster.node(1).delete("/v1/topics/t").expect(200);
    cluster.create_topic("t", 1);
    assert_eq!(committed(), Offset::Invalid);
}
