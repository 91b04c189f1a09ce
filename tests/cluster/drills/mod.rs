//! Drills, on real processes. Their objectives are lenient, so no verdict depends on speed.

mod outsider;
mod safety;
mod scenarios;

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, wait_for};

/// Each letter is a node, and its rack.
fn cluster(racks: &str) -> Cluster {
    let mut cluster = Cluster::plan(racks.len() as u32, &["--allow-drills"]);
    for (node, rack) in cluster.nodes.iter_mut().zip(racks.chars()) {
        node.flags.push(format!("--rack={rack}"));
    }
    cluster.start_all();
    cluster
}

/// A built-in scenario, with short phases, a light load, and faults that last this long.
pub fn shortened(name: &str, duration: &str) -> String {
    let mut file: toml::Table = plait::drill::find(name).unwrap().toml.parse().unwrap();
    file.extend(toml::toml! {
        baseline = "300ms"
        settle = "100ms"
        writes_per_second = 40
        [objectives]
        max_write_gap = "60s"
        max_recovery = "60s"
    });
    for step in file["step"].as_array_mut().unwrap() {
        if let Some(own) = step.get_mut("duration") {
            *own = duration.into();
        }
    }
    file.to_string()
}

fn saved(toml: &str) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, toml).unwrap();
    path
}

/// Starts a drill through one node, with another as its victim, and returns its id.
#[track_caller]
fn start(node: &Node, toml: String, victim: u32) -> u64 {
    let request = json!({"toml": toml, "node": victim}).to_string();
    let report = node.post("/v1/drills", request).expect(201).json();
    report["id"].as_u64().unwrap()
}

#[track_caller]
fn wait_for_report(node: &Node, id: u64, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || {
        let reply = node.try_request("GET", &format!("/v1/drills/{id}"), b"");
        let report = reply.map_err(|error| error.to_string())?.json();
        if holds(&report) {
            Ok(report)
        } else {
            Err(story(&report))
        }
    })
}

#[track_caller]
fn verdict_of(node: &Node, id: u64) -> Value {
    wait_for_report(node, id, "a verdict", |report| {
        report["verdict"].is_string()
    })
}

fn events<'a>(report: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    let timeline = report["timeline"].as_array().into_iter().flatten();
    timeline.filter(move |event| event["kind"] == kind)
}

/// For a failure's message.
fn story(report: &Value) -> String {
    let timeline = report["timeline"].as_array().into_iter().flatten();
    let lines = timeline.map(|event| format!("{} {}\n", event["at_ms"], event["text"]));
    let (scenario, verdict) = (&report["scenario"], &report["verdict"]);
    format!(
        "{scenario} {verdict} {}\n{}",
        report["reasons"],
        String::from_iter(lines)
    )
}
