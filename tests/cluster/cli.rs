//! The commands, run as a script would run them.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::Stdio;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Cluster, Process, plait, request, reserve_addresses, run, wait_until};

pub fn spawn(cluster: &Cluster, arguments: &[&str]) -> Process {
    let urls = Vec::from_iter(cluster.nodes.iter().map(|node| node.url("")));
    let mut command = plait();
    command.args(arguments).args(["--url", &urls.join(",")]);
    Process(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    )
}

#[test]
fn lines_of_any_bytes_come_back_as_they_went_in() {
    let cluster = Cluster::start(3);
    cluster.cli(&["topic", "create", "t"], b"").success();
    let mut random = StdRng::seed_from_u64(1);
    // More blank lines than one request may hold, a line near the limit, and then a mixture.
    let mut input = vec![b'\n'; 120_000];
    input.extend([0; 7 << 20].iter().chain(b"\n"));
    for number in 0..30_000 {
        write!(input, "{number} \"é\\\t").unwrap();
        let noise = (0..random.random_range(0..4)).map(|_| random.random::<u8>());
        input.extend(noise.filter(|byte| *byte != b'\n').chain(*b".\n"));
    }
    cluster.node(2).cli(&["produce", "t"], &input).success();
    assert!(
        cluster
            .node(3)
            .cli(&["consume", "t", "-e"], b"")
            .success()
            .stdout
            == input
    );
    let some = cluster
        .cli(&["consume", "t", "-o", "-3", "-n", "2"], b"")
        .success();
    let lines = Vec::from_iter(input.split_inclusive(|byte| *byte == b'\n'));
    assert_eq!(some.stdout, lines[lines.len() - 3..][..2].concat());
}

#[test]
fn a_topic_piped_as_json_into_another_is_the_same() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 3);
    cluster.create_topic("copy", 3);
    for key in ["a", "b", "c", "d"] {
        cluster
            .cli(&["produce", "t", "-k", key], b"one\r\n\xff\n")
            .success();
    }
    let odd =
        br#"{"key_base64":"/w==","value":null,"headers":[{"key":"h"},{"key":"h","value":""}]}"#;
    cluster.cli(&["produce", "t", "--json"], odd).success();
    let dump = |topic| {
        cluster
            .cli(&["consume", topic, "-e", "--json"], b"")
            .success()
            .text()
    };
    cluster
        .cli(&["produce", "copy", "--json"], dump("t").as_bytes())
        .success();
    assert_eq!(dump("t").lines().count(), 9);
    assert_eq!(dump("copy"), dump("t"));
}

#[test]
fn a_slow_pipe_is_followed_line_by_line_across_the_loss_of_its_node() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let mut producer = spawn(&cluster, &["produce", "t"]);
    let mut consumer = spawn(&cluster, &["consume", "t", "-n", "2"]);
    let mut input = producer.0.stdin.take().unwrap();
    let mut output = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    input.write_all(b"first\nsec").unwrap();
    assert_eq!(output.next().unwrap().unwrap(), "first");

    assert!(cluster.node(1).terminate().success());
    input.write_all(b"ond\n").unwrap();
    assert_eq!(output.next().unwrap().unwrap(), "second");
    drop(input);
    assert!(producer.wait().success() && consumer.wait().success());
}

#[test]
fn consume_ends_quietly_when_its_reader_does() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 1);
    let mut consumer = spawn(&cluster, &["consume", "t"]);
    drop(consumer.0.stdout.take());
    wait_until("consume to find its pipe closed", || {
        cluster
            .node(1)
            .post("/v1/topics/t/records", "x")
            .expect(200);
        consumer.0.try_wait().unwrap().is_some()
    });
    assert!(consumer.wait().success());
}

#[test]
fn produce_names_the_line_that_was_refused() {
    let cluster = Cluster::start(1);
    cluster
        .cli(
            &["topic", "create", "t", "-c", "max.message.bytes=200"],
            b"",
        )
        .success();
    let input = format!("\n\n{{\"value\": \"{}\"}}\n", "x".repeat(190));
    let refused = cluster.cli(&["produce", "t", "--json"], input.as_bytes());
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.starts_with("error: line 3: "), "{refused:?}");
    assert_eq!(
        cluster.cli(&["consume", "t", "-e"], b"").success().stdout,
        ""
    );
}

#[test]
fn topics_are_created_listed_described_and_deleted_only_on_purpose() {
    let cluster = Cluster::start(1);
    let json = |arguments: &[&str]| {
        serde_json::from_slice::<Value>(&cluster.cli(arguments, b"").success().stdout).unwrap()
    };
    assert_eq!(
        json(&["topic", "create", "events", "-p", "2", "--json"])["partitions"],
        2
    );
    let listed = cluster.cli(&["topic", "list"], b"").success().text();
    assert_eq!(
        listed,
        "NAME    PARTITIONS  REPLICAS\nevents  2           1\n"
    );
    assert_eq!(
        json(&["--json", "topic", "describe", "events"])["partitions"][1]["leader"],
        1
    );

    let mistyped = cluster.cli(&["produce", "evnets"], b"");
    assert_eq!(mistyped.code, Some(1));
    assert!(
        mistyped.stderr.contains("Did you mean \"events\"?"),
        "{mistyped:?}"
    );
    assert_eq!(
        cluster.cli(&["topic", "delete", "events"], b"y\n").code,
        Some(2)
    );
    cluster
        .cli(&["topic", "delete", "events", "--yes"], b"")
        .success();
    assert_eq!(
        json(&["topic", "list", "--json"])["topics"],
        serde_json::json!([])
    );
}

#[test]
fn health_is_the_gate_of_a_rolling_restart() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 3);
    cluster
        .cli(&["cluster", "health", "--wait", "50s"], b"")
        .success();
    cluster.node(1).kill();
    wait_until("health to fail", || {
        let health = cluster.cli(&["cluster", "health"], b"");
        health.code == Some(1) && health.text().contains("node 1")
    });
    cluster.node(1).start();
    cluster
        .cli(&["cluster", "health", "--wait", "50s"], b"")
        .success();
}

#[test]
fn wrong_usage_exits_2_and_an_unreachable_cluster_exits_1() {
    let attempt = |arguments: &[&str]| run(plait().args(arguments), b"");
    assert_eq!(attempt(&["consume", "t", "-o", "yesterday"]).code, Some(2));
    assert_eq!(attempt(&["serve", "--memory-budget", "1MiB"]).code, Some(2));
    let nowhere = reserve_addresses(1).to_string();
    let unreachable = attempt(&["topic", "list", "--url", &nowhere]);
    assert_eq!(unreachable.code, Some(1));
    assert!(unreachable.stderr.contains(&nowhere), "{unreachable:?}");
}

/// Starts `plait dev` on nine ports from `first`, and returns it with the nodes that it announced.
pub fn dev(folder: &std::path::Path, first: SocketAddr) -> (Process, Vec<Value>) {
    let mut command = plait();
    command
        .args([
            "dev",
            "--json",
            "--host",
            &first.ip().to_string(),
            "--data-dir",
        ])
        .arg(folder);
    for (place, kind) in (0..).zip(["kafka", "http", "peer"]) {
        command.arg(format!("--{kind}-port={}", first.port() + 3 * place));
    }
    let mut dev = Process(
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let line = BufReader::new(dev.0.stdout.take().unwrap()).lines().next();
    let announced: Value = serde_json::from_str(&line.expect("dev starts").unwrap()).unwrap();
    (dev, announced["nodes"].as_array().unwrap().clone())
}

#[test]
fn dev_restarts_a_dead_node_keeps_its_data_and_leaves_no_process_behind() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let first = reserve_addresses(9);
    let url = |node: &Value, path| format!("{}{path}", node["url"].as_str().unwrap());
    let is_live = |node: &Value| request("GET", &url(node, "/health/live"), &[], b"").is_ok();

    let (mut process, nodes) = dev(folder.path(), first);
    request(
        "POST",
        &url(&nodes[0], "/v1/topics"),
        &[],
        br#"{"name": "t"}"#,
    )
    .unwrap()
    .expect(201);
    let pid = Pid::from_raw(nodes[1]["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    wait_until("the node to die", || {
        rustix::process::test_kill_process(pid).is_err()
    });
    wait_until("the node to return", || is_live(&nodes[1]));
    process.signal(Signal::INT);
    assert!(process.wait().success());
    assert!(!nodes.iter().any(is_live));

    let (process, nodes) = dev(folder.path(), first);
    request("GET", &url(&nodes[2], "/v1/topics/t"), &[], b"")
        .unwrap()
        .expect(200);
    process.signal(Signal::KILL);
    wait_until("the orphans to stop", || !nodes.iter().any(is_live));
}
