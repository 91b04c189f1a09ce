//! Starts, breaks and questions clusters of real `plait serve` processes.
//!
//! Nodes are numbered from 1, as their ids are. Everything blocks, and panics on what a test does
//! not expect. A failed test prints the end of each node's log.

mod http;
mod node;
mod process;

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

pub use http::{Reply, request};
pub use node::Node;
pub use process::{Process, Ran, plait, run, untouched};

/// Only a broken cluster gets near this, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `attempt` succeeds. Its last error is shown if it never does.
#[track_caller]
pub fn wait_for<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if Instant::now() > deadline => {
                panic!("gave up waiting for {what}: {last:?}")
            }
            Err(_) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()).ok_or("it is not so"));
}

/// The first of `count` consecutive addresses that no other test will use.
///
/// Each test process has the loopback address that spells its process id, and hands out ports
/// below the ephemeral range. Where only 127.0.0.1 exists, the id picks the first port instead.
pub fn reserve_addresses(count: u16) -> SocketAddr {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let id = std::process::id();
    let (host, first_port) = match cfg!(target_os = "linux") {
        true => (Ipv4Addr::from(0x7f40_0000 | id), 12_000),
        false => (Ipv4Addr::LOCALHOST, 12_000 + (id % 16) as u16 * 1000),
    };
    loop {
        let port = first_port + TAKEN.fetch_add(count, Ordering::Relaxed);
        if (port..port + count).all(|port| is_free((host, port).into())) {
            return (host, port).into();
        }
    }
}

/// Binds without listening: a child that another test is starting may briefly hold a copy of the
/// socket, and only a listening one would keep a node from the port.
fn is_free(address: SocketAddr) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).is_ok()
}

pub struct Cluster {
    // Declared first, so that the processes end before their folder is removed.
    pub nodes: Vec<Node>,
    folder: TempDir,
}

impl Cluster {
    /// A cluster that is up and healthy.
    #[track_caller]
    pub fn start(size: u32) -> Self {
        Self::start_with(size, &[])
    }

    /// The same, with more flags for every `plait serve`.
    #[track_caller]
    pub fn start_with(size: u32, flags: &[&str]) -> Self {
        let cluster = Self::plan(size, flags);
        cluster.start_all();
        cluster
    }

    /// Nodes that are each other's seeds, and have not been started.
    pub fn plan(size: u32, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut cluster = Self {
            nodes: Vec::new(),
            folder,
        };
        for id in 1..=size {
            cluster.add_node(id).flags = flags.iter().map(|flag| flag.to_string()).collect();
        }
        let seeds = Vec::from_iter(cluster.nodes.iter().map(|node| node.peer));
        for node in &mut cluster.nodes {
            node.seeds = seeds.clone();
        }
        cluster
    }

    /// One more node with the same seeds, not yet started.
    pub fn add_node(&mut self, id: u32) -> &mut Node {
        let place = self.nodes.len();
        let first = reserve_addresses(3);
        let [kafka, http, peer] = [0, 1, 2].map(|n| SocketAddr::new(first.ip(), first.port() + n));
        self.nodes.push(Node {
            id,
            kafka,
            http,
            peer,
            data_dir: self.folder.path().join(format!("data-{place}")),
            seeds: self
                .nodes
                .first()
                .map(|node| node.seeds.clone())
                .unwrap_or_default(),
            flags: Vec::new(),
            open_files: None,
            preparations: Vec::new(),
            log_path: self.folder.path().join(format!("log-{place}")),
            process: Mutex::new(None),
        });
        &mut self.nodes[place]
    }

    /// From their next start, the nodes have clients sign in, without TLS.
    pub fn require_sign_in(&mut self) {
        let made = self.folder.path().join("secure");
        run(
            plait().args(["secure", "localhost", "--dir"]).arg(&made),
            b"",
        )
        .success();
        let files = [("ca", "ca.pem"), ("cert", "node.pem"), ("key", "node.key")];
        let flags =
            files.map(|(flag, file)| format!("--peer-{flag}={}/node1/{file}", made.display()));
        for node in &mut self.nodes {
            node.flags.push("--auth=required".into());
            node.flags.extend(flags.clone());
        }
    }

    pub fn node(&self, id: u32) -> &Node {
        self.nodes
            .iter()
            .find(|node| node.id == id)
            .expect("there is such a node")
    }

    /// The first running node that is not this one.
    pub fn other_than(&self, id: u32) -> &Node {
        self.running()
            .find(|node| node.id != id)
            .expect("another node is running")
    }

    /// Frozen nodes count as running. Helpers that ask all of these would wait for one.
    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// Starts each node that is stopped, and waits until the cluster is healthy.
    #[track_caller]
    pub fn start_all(&self) {
        self.nodes
            .iter()
            .filter(|node| !node.is_running())
            .for_each(Node::start);
        self.wait_until_healthy();
    }

    /// Signals every node before it reaps any, as a power cut would.
    pub fn kill_all(&self) {
        self.running().for_each(|node| node.signal(Signal::KILL));
        self.nodes.iter().for_each(Node::kill);
    }

    /// Waits until every node is ready, and finds the whole cluster healthy.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        for node in &self.nodes {
            node.wait_until_ready();
            wait_for(
                &format!("node {} to find the cluster healthy", node.id),
                || {
                    // A node may restart itself at any moment, to refill.
                    match node.try_request("GET", "/v1/health", b"") {
                        Ok(reply) if reply.json()["healthy"] == true => Ok(()),
                        other => Err(other.map(|reply| reply.text())),
                    }
                },
            );
        }
    }

    /// For a Kafka client's `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.kafka.to_string())).join(",")
    }

    /// Creates a topic with the default number of replicas.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: u32) {
        let body = json!({"name": name, "partitions": partitions}).to_string();
        let node = self.running().next().expect("a node is running");
        node.post("/v1/topics", body).expect(201);
    }

    /// Waits until the running nodes all name the same running leader.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: usize) -> &Node {
        wait_for(&format!("a leader of {topic}/{partition}"), || {
            let named = Vec::from_iter(self.running().map(|node| node.leader_of(topic, partition)));
            let agreed = |node: &&Node| named.iter().all(|leader| *leader == Some(node.id));
            self.running().find(agreed).ok_or(named.clone())
        })
    }

    /// The node of a partition's first replica, which need not lead it yet.
    #[track_caller]
    pub fn preferred(&self, topic: &str, partition: usize) -> &Node {
        let path = format!("/v1/topics/{topic}?offsets=false");
        let described = self.leader(topic, partition).get(&path).expect(200).json();
        let first = described["partitions"][partition]["replicas"][0].as_u64();
        self.node(first.expect("it has a replica") as u32)
    }

    /// Waits until the first replica leads. Another may win the first election on a busy machine,
    /// and would hand over ten seconds later, under a test that stays connected to it.
    #[track_caller]
    pub fn preferred_leader(&self, topic: &str, partition: usize) -> &Node {
        let preferred = self.preferred(topic, partition);
        wait_until("the preferred replica to lead", || {
            self.leader(topic, partition).id == preferred.id
        });
        preferred
    }

    /// Runs `plait ARGUMENTS`, with every node in `PLAIT_URL`.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let urls = Vec::from_iter(self.nodes.iter().map(|node| node.url("")));
        run(
            plait().env("PLAIT_URL", urls.join(",")).args(arguments),
            input,
        )
    }
}
