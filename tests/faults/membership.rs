//! Clusters that grow, shrink and change their addresses while clients use them.

use std::net::SocketAddr;

use crate::harness::{Cluster, Node, reserve_addresses, wait_for, wait_until};
use crate::rig::files::wipe;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{health, wait_until_settled};

const PARTITIONS: usize = 20;

#[test]
fn a_cluster_grows_from_one_node_to_five_loses_one_and_shrinks_to_three_unnoticed() {
    let flags = ["--rebuild-after", "5s"];
    let mut cluster = Cluster::plan(1, &flags);
    for id in 2..=5 {
        // Each knows only the node before it.
        let seed = cluster.node(id - 1).peer;
        let node = cluster.add_node(id);
        (node.seeds, node.flags) = (vec![seed], flags.map(String::from).into());
    }
    cluster.node(1).restart();
    cluster.create_topic(TOPIC, PARTITIONS as u32);
    let mut workload = Workload::on_existing_topic(&cluster, PARTITIONS).with_clients();

    for (newcomers, counts) in [([2, 3], &[20; 3][..]), ([4, 5], &[12; 5])] {
        for id in newcomers {
            cluster.node(id).start();
        }
        assert_eq!(wait_until_settled(&cluster), counts);
        workload.await_progress();
    }

    // The founder, which every group began on.
    cluster.node(1).kill();
    wait_for("the lost node's replicas to be rebuilt", || {
        let report = cluster.node(2).get("/v1/nodes/1").json();
        (report["replicas"] == 0).then_some(()).ok_or(report)
    });
    workload.await_progress();
    let removed = cluster.cli(&["node", "remove", "1"], b"").success();
    assert_eq!(removed.text(), "Node 1 is removed.\n");
    assert_eq!(wait_until_settled(&cluster), [15; 4]);

    // Asked through itself, and while it leads the controller.
    let controller = health(cluster.node(2))["controller"].to_string();
    let last = cluster.node(controller.parse().unwrap());
    last.cli(&["node", "remove", &controller], b"").success();
    assert!(last.wait_for_exit().success());
    assert_eq!(wait_until_settled(&cluster), [20; 3]);
    workload.await_progress();

    // What is left can still lose any one node.
    cluster.other_than(0).kill();
    workload.await_progress();
    workload.verify();
}

#[test]
fn a_node_that_was_removed_while_down_is_turned_away_until_its_directory_is_emptied() {
    let cluster = Cluster::start(4);
    let mut workload = Workload::new(&cluster, 4);
    workload.write();
    let removed = cluster.node(4);
    removed.kill();
    cluster.cli(&["node", "remove", "4"], b"").success();
    assert_eq!(wait_until_settled(&cluster), [4; 3]);

    removed.start();
    assert!(removed.wait_for_exit().success());
    removed.start();
    assert_eq!(removed.wait_for_exit().code(), Some(1));
    assert!(removed.log().contains("was removed from its cluster"));

    wipe(removed);
    removed.start();
    assert_eq!(wait_until_settled(&cluster), [3; 4]);
    workload.verify();
}

#[test]
fn a_drained_node_leads_nothing_is_not_rebuilt_and_takes_its_leaders_back() {
    let cluster = Cluster::start_with(4, &["--rebuild-after", "1s", "--rebalance", "false"]);
    let mut workload = Workload::new(&cluster, 4).with_clients();
    let (drained, other) = (cluster.node(1), cluster.node(2));
    let said = cluster.cli(&["node", "drain", "1"], b"").success().text();
    assert_eq!(said, "Node 1 is drained, and leads nothing.\n");
    assert!((0..4).all(|partition| cluster.leader(TOPIC, partition).id != 1));

    let refused = cluster.cli(&["node", "drain", "2"], b"");
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("no majority"), "{}", refused.stderr);

    let held = || other.get("/v1/nodes/1").json()["replicas"].clone();
    let before = held();
    drained.kill();
    let down = std::time::Instant::now();
    while down.elapsed().as_secs() < 2 {
        workload.await_progress();
        assert_eq!(held(), before);
    }
    cluster.start_all();
    assert_eq!(other.get("/v1/nodes/1").json()["leaders"], 0);
    cluster.cli(&["node", "resume", "1"], b"").success();
    wait_until("node 1 to lead again", || {
        health(other)["nodes"][0]["leaders"].as_u64() > Some(0)
    });
    workload.verify();
}

fn readdress(node: &mut Node) {
    let first = reserve_addresses(3);
    let [kafka, http, peer] = [0, 1, 2].map(|n| SocketAddr::new(first.ip(), first.port() + n));
    (node.kafka, node.http, node.peer) = (kafka, http, peer);
}

#[test]
fn one_node_and_then_all_at_once_come_back_at_new_addresses() {
    let mut cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 3);
    let records = format!("/v1/topics/{TOPIC}/records?partition=0");
    cluster.node(1).post(&records, "before").expect(200);
    for moved in [&[1][..], &[0, 1, 2]] {
        for &place in moved {
            cluster.nodes[place].kill();
            readdress(&mut cluster.nodes[place]);
        }
        if moved.len() == 3 {
            // Only the seeds can say where anyone is now, and one is enough.
            let seeds = vec![cluster.node(3).peer];
            (cluster.nodes.iter_mut()).for_each(|node| node.seeds = seeds.clone());
        }
        cluster.start_all();
        wait_until("the new addresses to be told to clients", || {
            let told = health(cluster.node(1))["nodes"].take();
            let mut nodes = cluster.nodes.iter().enumerate();
            nodes.all(|(place, node)| told[place]["kafka_address"] == node.kafka.to_string())
        });
        cluster.node(2).post(&records, "after").expect(200);
    }
    let read = cluster.cli(&["consume", TOPIC, "-e"], b"").success().text();
    assert_eq!(read, "before\nafter\nafter\n");
    assert!(cluster.nodes.iter().all(|it| !it.log().contains("refill")));
}
