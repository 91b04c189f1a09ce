//! Nodes that have forgotten what they promised: wiped, or restored from an old copy.

use std::time::Duration;

use crate::harness::{Cluster, Node, wait_until};
use crate::rig::files::{back_up, restore, wipe};
use crate::rig::proxy::delay_peers;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{health, refills};

#[test]
fn every_node_is_wiped_in_turn_under_load_and_refills_by_itself() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 3).with_clients();
    for node in &cluster.nodes {
        node.kill();
        wipe(node);
        cluster.start_all();
        assert_eq!(refills(node), 1);
        workload.await_progress();
    }
    workload.verify();
}

/// The distance gives the test time to act between two changes of membership.
#[test]
fn a_cluster_that_is_healthy_after_a_refill_can_lose_its_leader_at_once() {
    let mut cluster = Cluster::plan(3, &[]);
    let _proxies = delay_peers(&mut cluster, Duration::from_millis(40));
    cluster.start_all();
    let mut workload = Workload::new(&cluster, 1);
    let leader = cluster.leader(TOPIC, 0);
    let wiped = cluster.other_than(leader.id);
    wiped.kill();
    wipe(wiped);
    wiped.start();
    wiped.wait_for_log("joined the cluster");
    wait_until("health", || health(leader)["healthy"] == true);

    leader.kill();
    workload.write();
    workload.verify();
}

#[test]
fn a_wiped_node_does_not_vote_for_one_that_lags() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1);
    let [_, wiped, lagging] = [1, 2, 3].map(|id| cluster.node(id));
    lagging.kill();
    workload.write();
    cluster.kill_all();
    wipe(wiped);

    lagging.start();
    wiped.start();
    wiped.wait_for_log("waiting to join");
    workload.assert_no_writes();

    cluster.start_all();
    workload.verify();
}

#[test]
fn two_wiped_nodes_never_found_a_new_cluster() {
    let cluster = Cluster::start(3);
    let workload = Workload::new(&cluster, 1);
    let (survivor, wiped) = cluster.nodes.split_first().unwrap();
    let cluster_id = health(survivor)["cluster_id"].clone();
    cluster.kill_all();
    for node in wiped {
        wipe(node);
        node.start();
    }
    workload.assert_no_writes();

    survivor.start();
    survivor.wait_for_ok("/v1/health");
    workload.assert_no_writes();
    let waiting = format!("waiting to join cluster {}", cluster_id.as_str().unwrap());
    for node in wiped {
        node.wait_for_log(&waiting);
        assert_eq!(node.get("/health/ready").status, 503);
        assert_eq!(node.log().matches("founded the cluster").count(), 1);
    }
    assert_eq!(health(survivor)["cluster_id"], cluster_id);
}

/// Takes a copy of a node, which then acknowledges records that the copy lacks.
fn outgrow_a_copy(cluster: &Cluster, workload: &Workload, node: &Node) {
    workload.write();
    node.terminate();
    back_up(node);
    cluster.start_all();
    workload.write();
    // A peer that has seen a node return has seen how far its journal reached.
    node.terminate();
    cluster.start_all();
}

#[track_caller]
fn assert_it_starts_afresh(cluster: &Cluster, workload: &mut Workload, node: &Node) {
    restore(node);
    node.start();
    let pid = node.pid();
    cluster.start_all();
    assert!(node.log().contains("restarting to refill"));
    assert_eq!((refills(node), node.pid()), (1, pid));

    // Each of the others is in turn the one that the restored node must stand in for.
    for other in cluster.nodes.iter().filter(|other| other.id != node.id) {
        other.kill();
        workload.write();
        workload.verify();
        cluster.start_all();
    }
}

#[test]
fn a_node_restored_from_an_old_copy_gives_up_its_votes_and_refills() {
    let cluster = Cluster::start(3);
    let (node, mut workload) = (cluster.node(1), Workload::new(&cluster, 3));
    outgrow_a_copy(&cluster, &workload, node);
    node.kill();
    assert_it_starts_afresh(&cluster, &mut workload, node);
}

#[test]
fn an_old_copy_is_noticed_after_the_whole_cluster_was_stopped() {
    let cluster = Cluster::start(3);
    let (node, mut workload) = (cluster.node(1), Workload::new(&cluster, 3));
    outgrow_a_copy(&cluster, &workload, node);
    for node in &cluster.nodes {
        node.terminate();
    }
    assert_it_starts_afresh(&cluster, &mut workload, node);
}

#[test]
fn an_old_copy_is_noticed_after_the_whole_cluster_was_killed() {
    let cluster = Cluster::start(3);
    let (node, mut workload) = (cluster.node(1), Workload::new(&cluster, 3));
    outgrow_a_copy(&cluster, &workload, node);
    // The first note to change may have been taken before now.
    let note = || std::fs::read(cluster.node(2).data_dir.join("witnesses")).ok();
    for _ in 0..2 {
        let before = note();
        workload.write();
        wait_until("a peer to save what it has seen", || note() != before);
    }
    cluster.kill_all();
    assert_it_starts_afresh(&cluster, &mut workload, node);
}
