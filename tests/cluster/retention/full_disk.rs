use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::harness::wait_until;

/// An empty store takes 192 MiB, which leaves room for about a hundred of records.
const DISK: &str = "size=480m";
const FLAGS: &[&str] = &["--disk-reserve", "160MiB"];

/// A small file system in memory, in the place of a node's data directory.
struct SmallDisk(PathBuf);

impl SmallDisk {
    /// `None` if this user may not mount one, which only CI must be able to.
    fn under(node: &Node) -> Option<Self> {
        std::fs::create_dir_all(&node.data_dir).unwrap();
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", DISK, "tmpfs"])
            .arg(&node.data_dir);
        let why = match mount.output() {
            Ok(output) if output.status.success() => return Some(Self(node.data_dir.clone())),
            Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        assert!(
            std::env::var_os("CI").is_none(),
            "cannot mount a tmpfs: {why}"
        );
        // Written directly, because the test runner hides what a passing test prints.
        let notice = format!("SKIPPED: a test of full disks needs root to mount a tmpfs: {why}\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        None
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Lazily, since the node may still be running.
        let _ = Command::new("umount").arg("-l").arg(&self.0).status();
    }
}

fn is_named_full(by: &Node, id: u32) -> bool {
    let health = by.get("/v1/health").text();
    health.contains(&format!("node {id}: its disk is down to its disk_reserve"))
}

fn wait_for_write(node: &Node, topic: &str) {
    wait_for("a write", || {
        let reply = write_large(node, topic);
        (reply.status == 200).then_some(()).ok_or(reply)
    });
}

#[test]
fn a_node_with_a_smaller_disk_stays_up_votes_and_catches_up_once_records_are_deleted() {
    let cluster = Cluster::plan(3, FLAGS);
    let Some(_disk) = SmallDisk::under(cluster.node(3)) else {
        return;
    };
    cluster.start_all();
    let (node, small) = (cluster.node(1), cluster.node(3));
    let assignment = ["first", "second", "third"];
    assignment
        .iter()
        .for_each(|name| create(&cluster, name, json!({})));
    // It begins as the leader, and so must hand over too.
    let led = |name: &&str| cluster.leader(name, 0).id == small.id;
    let topic = assignment.into_iter().find(led).unwrap_or("first");
    for _ in 0..500 {
        wait_for_write(node, topic);
    }
    assert!(small.is_running() && is_named_full(node, 3));
    small
        .get(&format!("/v1/topics/{topic}/partitions/0/records/499"))
        .expect(200);

    // Its vote is needed for a controller.
    cluster.node(2).kill();
    wait_until("a topic to be deleted", || {
        let other = assignment.iter().find(|&&name| name != topic).unwrap();
        [200, 404].contains(&small.delete(&format!("/v1/topics/{other}")).status)
    });
    cluster.node(2).start();
    cluster.node(2).wait_until_ready();

    let end = bounds(node, topic).1;
    let path = format!("/v1/topics/{topic}/partitions/0/records?before={}", end - 5);
    wait_until("the deletion", || small.delete(&path).status == 200);
    cluster.wait_until_healthy();
    wait_for_metric(small, "plait_journal_live_bytes", |bytes| {
        bytes as u64 / MIB == 5
    });
}

#[test]
fn when_every_disk_is_full_the_refusal_names_the_largest_topic_and_deleting_brings_writes_back() {
    let cluster = Cluster::plan(3, FLAGS);
    let Some(_disks) = cluster
        .nodes
        .iter()
        .map(SmallDisk::under)
        .collect::<Option<Vec<_>>>()
    else {
        return;
    };
    cluster.start_all();
    let node = cluster.node(1);
    create(&cluster, "hoard", json!({}));
    create(&cluster, "orders", json!({}));
    write_keyed(node, "orders", &[("a", Some("1"))]);
    let fill = || {
        wait_for("the disks to fill", || {
            let refusal =
                std::iter::repeat_with(|| write_large(node, "hoard")).find(|it| it.status != 200);
            refusal.filter(|it| it.status == 507).ok_or("not yet")
        })
    };

    assert!(fill().text().contains(" are hoard ("));
    let all = "/v1/topics/hoard/partitions/0/records?before=end";
    wait_until("the deletion", || node.delete(all).status == 200);
    wait_for_write(node, "orders");
    cluster.wait_until_healthy();

    fill();
    cluster.kill_all();
    cluster.nodes.iter().for_each(Node::start);
    cluster.nodes.iter().for_each(Node::wait_until_ready);
    assert_eq!(offsets(node, "orders")[0], 0);
    wait_until("a refusal", || write_large(node, "orders").status == 507);
    node.delete("/v1/topics/hoard").expect(200);
    wait_for_write(node, "orders");
    cluster.wait_until_healthy();
}
