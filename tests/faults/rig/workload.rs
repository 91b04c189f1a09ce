//! One topic, the clients that use it, and their history.

mod http;
mod kafka;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::background::{Background, block_on};
use super::history::{Anomaly, Client, History, Log, Outcome};
use crate::harness::{Cluster, Node, PATIENCE, wait_for};

pub const TOPIC: &str = "ledger";

const KAFKA_WRITERS: [Client; 2] = ["kafka-a", "kafka-b"];
const KAFKA_READER: Client = "kafka-reader";
const HTTP_WRITER: Client = "http";
/// Waits for a node's own verdict, where the other writer moves on.
const PATIENT_WRITER: Client = "http-patient";
const HTTP_READER: Client = "http-reader";
const TEST: Client = "test";

/// How long a client that can try another node waits for one.
const IMPATIENCE: Duration = Duration::from_secs(1);
/// Large enough for the journal, and not the index, to hold it.
const RECORD_BYTES: usize = 1000;

pub struct Workload<'a> {
    cluster: &'a Cluster,
    scene: Scene,
    kafka_clients: Vec<kafka::Running>,
    http_clients: Vec<Background>,
}

/// An acknowledged record.
pub struct Record {
    pub offset: usize,
    pub value: String,
}

/// What every client knows.
#[derive(Clone)]
struct Scene {
    history: Arc<Mutex<History>>,
    partitions: usize,
    urls: Vec<String>,
    bootstrap: String,
}

impl Scene {
    fn begin(&self, client: Client, partition: usize, bytes: usize) -> (usize, String) {
        let mut history = self.history.lock();
        let number = history.begin(client, partition, bytes);
        (number, history.writes()[number].value.clone())
    }

    /// A client's writes go round the partitions, and lie by turns in the index and the journal.
    fn nth_write(&self, n: usize) -> (usize, usize) {
        let round = n / self.partitions;
        (n % self.partitions, round % 2 * RECORD_BYTES)
    }
}

impl<'a> Workload<'a> {
    /// Creates the topic.
    #[track_caller]
    pub fn new(cluster: &'a Cluster, partitions: usize) -> Self {
        cluster.create_topic(TOPIC, partitions as u32);
        cluster.wait_until_healthy();
        Self::on_existing_topic(cluster, partitions)
    }

    /// Some of the cluster's nodes may have yet to join.
    pub fn on_existing_topic(cluster: &'a Cluster, partitions: usize) -> Self {
        Self {
            cluster,
            scene: Scene {
                history: Arc::default(),
                partitions,
                urls: cluster.nodes.iter().map(|node| node.url("")).collect(),
                bootstrap: cluster.bootstrap(),
            },
            kafka_clients: Vec::new(),
            http_clients: Vec::new(),
        }
    }

    /// Starts writers and readers of both protocols, which run until the check.
    #[track_caller]
    pub fn with_clients(mut self) -> Self {
        let scene = || self.scene.clone();
        let writers = KAFKA_WRITERS.map(|client| kafka::keep_writing(scene(), client));
        self.kafka_clients = writers.into();
        let reader = kafka::keep_reading(scene(), KAFKA_READER);
        self.kafka_clients.push(reader);
        self.http_clients = vec![
            Background::spawn(http::keep_writing(scene(), HTTP_WRITER, IMPATIENCE)),
            Background::spawn(http::keep_writing(scene(), PATIENT_WRITER, PATIENCE)),
            Background::spawn(http::keep_reading(scene(), HTTP_READER, IMPATIENCE)),
        ];
        self.await_progress();
        self
    }

    /// Waits until each writer has a new record in each partition, and each reader has seen it.
    #[track_caller]
    pub fn await_progress(&self) {
        let mark = self.scene.history.lock().writes().len();
        for partition in 0..self.scene.partitions {
            for writer in KAFKA_WRITERS.into_iter().chain([HTTP_WRITER]) {
                let what = format!("{writer} to write to partition {partition}");
                let offset = self.await_history(&what, |history| {
                    let later = history.writes()[mark..].iter();
                    let mut own =
                        later.filter(|it| (it.client, it.partition) == (writer, partition));
                    own.find_map(|write| match write.outcome {
                        Outcome::Acknowledged { offset } => Some(offset),
                        _ => None,
                    })
                });
                for reader in [KAFKA_READER, HTTP_READER] {
                    self.await_history(&format!("{reader} to reach {partition}/{offset}"), |it| {
                        it.has_read(reader, partition, offset).then_some(())
                    });
                }
            }
        }
    }

    #[track_caller]
    fn await_history<T>(&self, what: &str, look: impl Fn(&History) -> Option<T>) -> T {
        wait_for(what, || {
            let history = self.scene.history.lock();
            assert!(history.failures().is_empty(), "{:?}", history.failures());
            look(&history).ok_or("it has not")
        })
    }

    /// Has one record acknowledged in each partition, and returns that of partition 0.
    #[track_caller]
    pub fn write(&self) -> Record {
        self.write_bytes(RECORD_BYTES)
    }

    #[track_caller]
    pub fn write_bytes(&self, bytes: usize) -> Record {
        let (mut nodes, mut records) = (self.cluster.nodes.iter().cycle(), Vec::new());
        for partition in 0..self.scene.partitions {
            records.push(wait_for("a write to be acknowledged", || {
                match self.send(nodes.next().unwrap(), partition, bytes, PATIENCE) {
                    (Outcome::Acknowledged { offset }, value) => Ok(Record { offset, value }),
                    (outcome, _) => Err(outcome),
                }
            }));
        }
        records.swap_remove(0)
    }

    /// Sends one record to partition 0 through this node, and waits for the node's answer.
    pub fn attempt(&self, node: &Node) -> Outcome {
        self.send(node, 0, RECORD_BYTES, PATIENCE).0
    }

    /// Checks that for a while, long enough for any election, the running nodes take no write.
    #[track_caller]
    pub fn assert_no_writes(&self) {
        let (began, limit) = (Instant::now(), Duration::from_millis(500));
        while began.elapsed() < 4 * limit {
            for node in self.cluster.running() {
                let (outcome, _) = self.send(node, 0, RECORD_BYTES, limit);
                let is_taken = matches!(outcome, Outcome::Acknowledged { .. });
                assert!(!is_taken, "node {} took a write", node.id);
                std::thread::sleep(limit / 10);
            }
        }
    }

    fn send(
        &self,
        node: &Node,
        partition: usize,
        bytes: usize,
        limit: Duration,
    ) -> (Outcome, String) {
        let (connection, url) = (http::Connection::new(limit), node.url(""));
        block_on(connection.write(&self.scene, &url, TEST, (partition, bytes)))
    }

    /// Stops the clients, reads the whole topic, and checks the history against it.
    #[track_caller]
    pub fn anomalies(&mut self) -> Vec<Anomaly> {
        self.http_clients.clear();
        self.kafka_clients.iter().for_each(kafka::Running::stop);
        self.kafka_clients.clear();
        let log: Log = Vec::from_iter((0..self.scene.partitions).map(|at| self.read_all(at)));
        self.scene.history.lock().check(&log)
    }

    #[track_caller]
    pub fn verify(&mut self) {
        let found = self.anomalies();
        let first = &found[..found.len().min(20)];
        assert!(found.is_empty(), "{} anomalies: {first:#?}", found.len());
    }

    #[track_caller]
    fn read_all(&self, partition: usize) -> Vec<String> {
        let (mut urls, mut values) = (self.scene.urls.iter().cycle(), Vec::new());
        loop {
            let page = wait_for("a page of the topic", || {
                let (connection, url) = (http::Connection::new(PATIENCE), urls.next().unwrap());
                block_on(connection.read(url, partition, values.len()))
            });
            if page.is_empty() {
                return values;
            }
            for (offset, value) in page {
                assert_eq!(offset, values.len(), "partition {partition} has a gap");
                values.push(value);
            }
        }
    }
}
