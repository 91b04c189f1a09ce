//! What the fault tests break nodes with, and the clients whose history says whether it mattered.

pub mod background;
pub mod files;
pub mod history;
pub mod network;
pub mod proxy;
pub mod root;
pub mod syncs;
pub mod volumes;
pub mod workload;

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, wait_for};

pub fn health(node: &Node) -> Value {
    node.get("/v1/health").json()
}

/// Waits until the running nodes are all of one healthy cluster, and returns each one's replicas.
#[track_caller]
pub fn wait_until_settled(cluster: &Cluster) -> Vec<u64> {
    let mut counts = Vec::new();
    for node in cluster.running() {
        counts = wait_for("the running nodes to be a healthy cluster", || {
            let reply = node.try_request("GET", "/v1/health", b"");
            let health = reply.map_err(|error| error.to_string())?.json();
            let nodes = health["nodes"].as_array().into_iter().flatten();
            let counts = Vec::from_iter(nodes.filter_map(|node| node["replicas"].as_u64()));
            match health["healthy"] == true && counts.len() == cluster.running().count() {
                true => Ok(counts),
                false => Err(health.to_string()),
            }
        });
    }
    counts
}

/// Waits until `observer` reports a problem with `patient` that has these words in it.
#[track_caller]
pub fn wait_for_problem(observer: &Node, patient: &Node, words: &str) {
    let subject = format!("node {}: ", patient.id);
    wait_for(&format!("health to say {subject}{words}"), || {
        let health = health(observer);
        let mut problems = health["problems"].as_array().unwrap().iter();
        let is_named = problems.any(|problem| {
            let problem = problem.as_str().unwrap();
            problem.starts_with(&subject) && problem.contains(words)
        });
        (is_named && health["healthy"] == false)
            .then_some(())
            .ok_or(health)
    });
}

/// Needs `--allow-drills`. A node that the fault kills may not get to answer.
#[track_caller]
pub fn inject(node: &Node, fault: &str, duration_ms: u64) {
    let body = json!({"fault": fault, "duration_ms": duration_ms}).to_string();
    if let Ok(reply) = node.try_request("POST", "/v1/faults", body.as_bytes()) {
        assert!(reply.status < 300, "{}", reply.text());
    }
}

/// How often a node has joined its cluster as a new incarnation, with nothing on its disk.
pub fn refills(node: &Node) -> usize {
    node.log().matches("joined the cluster").count()
}
