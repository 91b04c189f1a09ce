//! `plait dev`: a cluster of real `plait serve` processes on this machine.

use std::fs::File;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, ChildStdin, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::output::{self, Hinted, note, plural, table};
use super::profile::Target;
use super::progress::Progress;
use super::{Usage, health};
use crate::client::Client;
use crate::node::was_removed;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// Long enough to watch the others take over from a node that was killed.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Run a cluster on this machine
///
/// Each node is a real `plait serve` process, with drills allowed. One that dies is restarted.
/// The data is kept for the next run.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait dev
  plait dev --nodes 5 --data-dir /tmp/five
  plait dev --kafka-port 19092 --http-port 18080 --peer-port 17070")]
pub struct Dev {
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The folder for each node's data and log
    #[arg(long, value_name = "DIR", default_value = "plait-dev")]
    data_dir: PathBuf,
    /// The loopback address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The first node's Kafka port. The others count up from it
    #[arg(long, value_name = "PORT", default_value_t = 9092, value_parser = first_port())]
    kafka_port: u16,
    /// The first node's HTTP port
    #[arg(long, value_name = "PORT", default_value_t = 8080, value_parser = first_port())]
    http_port: u16,
    /// The first node's peer port
    #[arg(long, value_name = "PORT", default_value_t = 7070, value_parser = first_port())]
    peer_port: u16,
}

fn first_port() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=65_500)
}

struct Node {
    id: u16,
    kafka: SocketAddr,
    http: SocketAddr,
    data_dir: PathBuf,
    log: PathBuf,
    command: Command,
    process: Child,
    /// The process's stdin, once it has been taken from `process`.
    lifeline: Option<ChildStdin>,
}

impl Dev {
    pub async fn run(self, json: bool) -> anyhow::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        self.check()?;
        let mut nodes = Vec::new();
        let running = async {
            for id in (1..=self.nodes).filter(|&id| !was_removed(&self.node_dir(id))) {
                nodes.push(self.start(id)?);
            }
            wait_until_healthy(&mut nodes).await?;
            self.announce(&nodes, json)?;
            try_join_all(nodes.iter_mut().map(Node::keep_running))
                .await
                .map(drop)
        };
        let result = tokio::select! {
            result = running => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        join_all(nodes.iter_mut().map(Node::stop)).await;
        if result.is_ok() {
            note(format_args!(
                "Stopped. The data is kept in {}.",
                self.data_dir.display()
            ));
        }
        result
    }

    fn listeners(&self, id: u16) -> [(&'static str, SocketAddr); 3] {
        let ports = [
            ("kafka", self.kafka_port),
            ("http", self.http_port),
            ("peer", self.peer_port),
        ];
        ports.map(|(kind, first)| (kind, SocketAddr::new(self.host, first + id - 1)))
    }

    fn node_dir(&self, id: u16) -> PathBuf {
        self.data_dir.join(format!("node-{id}"))
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.host.is_loopback(),
            Usage("--host must be a loopback address".into())
        );
        let folder = self.data_dir.display();
        let before =
            (1..u16::MAX).take_while(|id| self.node_dir(*id).with_extension("log").exists());
        let before = before.count();
        if before != 0 && before != usize::from(self.nodes) {
            bail!(Usage(format!(
                "{folder} holds a cluster of {}; use --nodes {before}, or another --data-dir",
                plural(before, "node")
            )));
        }
        // All are held at once, which also catches ranges that overlap.
        let mut held = Vec::new();
        for (kind, address) in (1..=self.nodes).flat_map(|id| self.listeners(id)) {
            held.push(TcpListener::bind(address).map_err(|error| Hinted {
                message: format!("cannot listen on {address}: {error}"),
                hint: format!("Stop what uses that port, or choose others with --{kind}-port."),
            })?);
        }
        std::fs::create_dir_all(&self.data_dir).with_context(|| format!("cannot create {folder}"))
    }

    fn start(&self, id: u16) -> anyhow::Result<Node> {
        let log = self.node_dir(id).with_extension("log");
        let file = File::options().create(true).append(true).open(&log);
        let seeds = Vec::from_iter((1..=self.nodes).map(|id| self.listeners(id)[2].1.to_string()));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["serve", "--allow-drills", "--node-id", &id.to_string()])
            .arg("--auto-create-topics")
            .args(["--seeds", &seeds.join(",")])
            .arg("--data-dir")
            .arg(self.node_dir(id))
            // The node stops when this pipe closes, so it cannot outlive even a SIGKILL of ours.
            .arg("--supervised")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(file.with_context(|| format!("cannot write {}", log.display()))?)
            // Ctrl-C must reach only us, or it would look as if the nodes had died.
            .process_group(0);
        for (kind, address) in self.listeners(id) {
            command.arg(format!("--{kind}-listen={address}"));
            command.arg(format!("--{kind}-advertise={address}"));
        }
        let [(_, kafka), (_, http), _] = self.listeners(id);
        let process = command
            .spawn()
            .with_context(|| format!("cannot start node {id}"))?;
        Ok(Node {
            id,
            kafka,
            http,
            data_dir: self.node_dir(id),
            log,
            command,
            process,
            lifeline: None,
        })
    }

    fn announce(&self, nodes: &[Node], json: bool) -> anyhow::Result<()> {
        if json {
            let nodes = Vec::from_iter(nodes.iter().map(|node| {
                json!({
                    "id": node.id, "pid": node.process.id(), "kafka": node.kafka,
                    "url": node.url(), "log": node.log.to_string_lossy(),
                })
            }));
            return output::json(&json!({"nodes": nodes}));
        }
        let rows = nodes.iter().map(|node| {
            let (pid, log) = (
                output::cell(node.process.id()),
                node.log.display().to_string(),
            );
            [
                node.id.to_string(),
                node.kafka.to_string(),
                node.url(),
                pid,
                log,
            ]
        });
        let program = std::env::args_os().next().unwrap_or_default();
        // A profile may send bare commands to another cluster, where these must not be tried.
        let usual = Target::usual_url();
        let plait = match nodes[0].url() {
            url if Some(&url) == usual.as_ref() => program.display().to_string(),
            url => format!("{} --url {url}", program.display()),
        };
        output::line(format_args!(
            "A cluster of {} is up. Ctrl-C stops it.\n\n{}\n\n\
             The console is at {}. In another terminal, try:\n\n  \
             {plait} topic create events\n  echo hello | {plait} produce events\n  \
             {plait} consume events -e\n",
            plural(nodes.len(), "node"),
            table(["NODE", "KAFKA", "HTTP", "PID", "LOG"], rows),
            nodes[0].url(),
        ))
    }
}

async fn wait_until_healthy(nodes: &mut [Node]) -> anyhow::Result<()> {
    let _progress = Progress::waiting("Starting the nodes");
    let began = Instant::now();
    for place in 0..nodes.len() {
        let url = nodes[place].url().parse().map_err(anyhow::Error::msg)?;
        let client = Client::new(vec![url], Duration::ZERO)?;
        while !health::ask(&client)
            .await
            .is_ok_and(|report| report.healthy)
        {
            for node in &mut *nodes {
                if let Some(status) = node.process.try_wait()? {
                    bail!(node.failure(&format!("stopped as it started ({status})")));
                }
            }
            ensure!(
                began.elapsed() < START_TIMEOUT,
                nodes[place].failure("did not become ready")
            );
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

impl Node {
    fn url(&self) -> String {
        format!("http://{}", self.http)
    }

    fn failure(&self, what: &str) -> Hinted {
        let log = std::fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let last = log.lines().next_back().unwrap_or_default();
        Hinted {
            message: format!("node {} {what}. It last said: {last}", self.id),
            hint: format!("The rest is in {}.", self.log.display()),
        }
    }

    async fn keep_running(&mut self) -> anyhow::Result<()> {
        let (id, log) = (self.id, self.log.display());
        loop {
            // `wait` would close stdin, and the node would take that as the end of its parent.
            self.lifeline = self.process.stdin.take();
            let status = self.process.wait().await?;
            if was_removed(&self.data_dir) {
                let shown = self.data_dir.display();
                note(format_args!(
                    "Node {id} was removed. To have it join at the next start, delete {shown}."
                ));
                return Ok(());
            }
            note(format_args!(
                "Node {id} stopped ({status}), and will restart. See {log}."
            ));
            sleep(RESTART_DELAY).await;
            self.process = self
                .command
                .spawn()
                .with_context(|| format!("cannot restart node {id}"))?;
            note(format_args!(
                "Node {id} is now process {}.",
                output::cell(self.process.id())
            ));
        }
    }

    async fn stop(&mut self) {
        if let Some(pid) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            // A frozen process acts on no signal but SIGKILL until it is thawed.
            let _ = kill_process(pid, Signal::TERM);
            let _ = kill_process(pid, Signal::CONT);
        }
        if timeout(STOP_TIMEOUT, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }
}
