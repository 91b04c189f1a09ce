//! One `plait serve`.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use super::{Process, Ran, Reply, plait, request, run, wait_for, wait_until};

const LOG_LINES_SHOWN: usize = 60;

type Preparation = Box<dyn Fn(&mut Command) + Send + Sync>;

/// One node, running or not. Its fields may be changed between starts.
pub struct Node {
    pub id: u32,
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    pub peer: SocketAddr,
    pub data_dir: PathBuf,
    pub seeds: Vec<SocketAddr>,
    pub flags: Vec<String>,
    /// A hard limit on the process's file descriptors.
    pub open_files: Option<u64>,
    /// Changes to the command, such as its environment, before each start.
    pub preparations: Vec<Preparation>,
    pub(super) log_path: PathBuf,
    pub(super) process: Mutex<Option<Process>>,
}

impl Node {
    /// Starts the process, and does not wait for it to be ready.
    pub fn start(&self) {
        let mut process = self.process.lock();
        assert!(process.is_none(), "node {} is already running", self.id);
        let log = File::options()
            .create(true)
            .append(true)
            .open(&self.log_path);
        let seeds = Vec::from_iter(self.seeds.iter().map(SocketAddr::to_string));
        let mut command = plait();
        command
            .args(["serve", "--supervised", "--node-id", &self.id.to_string()])
            .args(["--kafka-listen", &self.kafka.to_string()])
            .args(["--http-listen", &self.http.to_string()])
            .args(["--peer-listen", &self.peer.to_string()])
            .args((!seeds.is_empty()).then(|| format!("--seeds={}", seeds.join(","))))
            .arg("--data-dir")
            .arg(&self.data_dir)
            .args(&self.flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.unwrap());
        if let Some(limit) = self.open_files {
            let limit = Rlimit {
                current: Some(limit),
                maximum: Some(limit),
            };
            // SAFETY: the closure makes one system call, and allocates nothing.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        }
        for prepare in &self.preparations {
            prepare(&mut command);
        }
        *process = Some(Process(command.spawn().expect("plait starts")));
    }

    /// SIGKILL. The process is gone when this returns.
    pub fn kill(&self) {
        self.process.lock().take();
    }

    /// SIGTERM, and waits for the process to end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn signal(&self, signal: Signal) {
        self.process
            .lock()
            .as_ref()
            .expect("the node is running")
            .signal(signal);
    }

    /// Kills the node if it runs, starts it, and waits until it is ready.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.start();
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        self.process
            .lock()
            .take()
            .expect("the node was started")
            .wait()
    }

    pub fn is_running(&self) -> bool {
        let mut process = self.process.lock();
        process
            .as_mut()
            .is_some_and(|process| process.0.try_wait().unwrap().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.process
            .lock()
            .as_ref()
            .expect("the node is running")
            .0
            .id()
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        self.wait_for_ok("/health/ready");
    }

    /// Waits until a GET of `path` gives a 200.
    #[track_caller]
    pub fn wait_for_ok(&self, path: &str) -> Reply {
        wait_for(&format!("{path} on node {}", self.id), || {
            assert!(self.is_running(), "node {} is not running", self.id);
            match self.try_request("GET", path, b"") {
                Ok(reply) if reply.status == 200 => Ok(reply),
                other => Err(other),
            }
        })
    }

    /// All that the node has written to stderr, over all of its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("node {} to log {text:?}", self.id), || {
            self.log().contains(text)
        });
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory_bytes("VmRSS:")
    }

    /// The most that the process has held. Without `/proc`, what it holds now.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    fn memory_bytes(&self, field: &str) -> u64 {
        let kib = match std::fs::read_to_string(format!("/proc/{}/status", self.pid())) {
            Ok(status) => status.split_once(field).unwrap().1.to_owned(),
            Err(_) => {
                let pid = self.pid().to_string();
                run(Command::new("ps").args(["-o", "rss=", "-p", &pid]), b"").text()
            }
        };
        kib.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 1024
    }

    /// The sum of the series in `/metrics` that have this name, or this name and labels.
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").expect(200).text();
        let lines = text.lines().filter_map(|line| line.strip_prefix(series));
        let lines = lines.filter(|rest| rest.starts_with([' ', '{']));
        lines
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.http)
    }

    pub fn try_request(&self, method: &str, path: &str, body: &[u8]) -> reqwest::Result<Reply> {
        request(method, &self.url(path), &[], body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.try_request("GET", path, b"").unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.try_request("POST", path, body.as_ref()).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.try_request("DELETE", path, b"").unwrap()
    }

    /// Runs `plait ARGUMENTS` against this node.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str], input: &[u8]) -> Ran {
        run(
            plait().env("PLAIT_URL", self.url("")).args(arguments),
            input,
        )
    }

    /// Who this node believes leads a partition.
    pub fn leader_of(&self, topic: &str, partition: usize) -> Option<u32> {
        let path = format!("/v1/topics/{topic}?offsets=false");
        let reply = self.try_request("GET", &path, b"").ok()?;
        Some(reply.json()["partitions"][partition]["leader"].as_u64()? as u32)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines());
            let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- node {} ----\n{}", self.id, last.join("\n"));
        }
    }
}
