//! Retention, compaction and full disks. The tests marked `ignore` are for `make soak`.

mod compaction;
mod deletion;
mod full_disk;
mod growth;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Reply, wait_for};

const MIB: u64 = 1 << 20;

fn create(cluster: &Cluster, name: &str, config: Value) {
    let topic = json!({"name": name, "config": config});
    let node = cluster.running().next().unwrap();
    node.post("/v1/topics", topic.to_string()).expect(201);
}

/// Writes one record of a mebibyte.
fn write_large(node: &Node, topic: &str) -> Reply {
    node.post(
        &format!("/v1/topics/{topic}/records"),
        vec![b'x'; MIB as usize],
    )
}

/// Writes keys and values, through any election.
fn write_keyed(node: &Node, topic: &str, records: &[(&str, Option<&str>)]) {
    let lines = records
        .iter()
        .map(|(key, value)| format!("{}\n", json!({"key": key, "value": value})));
    let (path, lines) = (
        format!("/v1/topics/{topic}/records/batch"),
        String::from_iter(lines),
    );
    wait_for("a write", || {
        let reply = node.post(&path, &lines);
        (reply.status == 200).then_some(()).ok_or(reply)
    });
}

/// The first partition's start and end.
fn bounds(node: &Node, topic: &str) -> (i64, i64) {
    wait_for("the offsets", || {
        let partition = node.get(&format!("/v1/topics/{topic}")).json()["partitions"][0].take();
        let (start, end) = (
            partition["start_offset"].as_i64(),
            partition["end_offset"].as_i64(),
        );
        start.zip(end).ok_or(partition)
    })
}

/// Follows the cursor from the start until it has caught up.
fn read(node: &Node, topic: &str) -> Vec<Value> {
    let (mut records, mut cursor) = (Vec::new(), String::new());
    wait_for("the cursor to catch up", || {
        let reply = node.get(&format!("/v1/topics/{topic}/records?{cursor}"));
        if reply.status != 200 {
            return Err(reply);
        }
        let mut page = reply.json();
        records.append(page["records"].as_array_mut().unwrap());
        cursor = crate::http_api::cursor(&page);
        (page["caught_up"] == true).then_some(()).ok_or(reply)
    });
    records
}

fn offsets(node: &Node, topic: &str) -> Vec<i64> {
    let records = read(node, topic).into_iter();
    records
        .map(|record| record["offset"].as_i64().unwrap())
        .collect()
}

/// What a reader of the whole topic ends up with.
fn table(node: &Node, topic: &str) -> BTreeMap<String, String> {
    let mut table = BTreeMap::new();
    for record in read(node, topic) {
        let key = record["key"].as_str().unwrap().to_owned();
        match record["value"].as_str() {
            Some(value) => table.insert(key, value.to_owned()),
            None => table.remove(&key),
        };
    }
    table
}

/// Stops and starts other nodes until this one leads the first partition.
fn make_leader(cluster: &Cluster, topic: &str, id: u32) {
    wait_for(&format!("node {id} to lead"), || {
        cluster.start_all();
        let leader = cluster.leader(topic, 0);
        if leader.id == id {
            return Ok(());
        }
        // The third node misses a record, so it cannot win.
        let third = cluster
            .running()
            .find(|node| ![id, leader.id].contains(&node.id))
            .unwrap();
        third.kill();
        write_keyed(leader, topic, &[("election", Some("held"))]);
        leader.kill();
        third.start();
        let leader = cluster.leader(topic, 0).id;
        (leader == id).then_some(()).ok_or(leader)
    });
}

/// What the files under a folder take on the disk.
fn disk_bytes(path: &Path) -> u64 {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
    let sizes = sizes.map(|(path, about)| match about.is_dir() {
        true => disk_bytes(&path),
        false => about.blocks() * 512,
    });
    sizes.sum()
}

#[track_caller]
fn wait_for_metric(node: &Node, name: &str, holds: impl Fn(f64) -> bool) {
    wait_for(&format!("{name} on node {}", node.id), || {
        let value = node.metric(name);
        holds(value).then_some(()).ok_or(value)
    });
}
