//! One fault on a leader's node, under load: the others take over, and health names the node.

use crate::harness::{Cluster, Node, wait_until};
use crate::rig::history::Outcome;
use crate::rig::network::Network;
use crate::rig::root::as_root;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{inject, wait_for_problem};

/// Outlasts any wait, so that only a failover lets writes go on.
const LONG_MS: u64 = 200_000;

/// `harm` must last until `heal`. Health must then have these words for the leader's node.
fn fails_over(cluster: &Cluster, words: &str, harm: impl Fn(&Node), heal: impl Fn(&Node)) {
    let mut workload = Workload::new(cluster, 1).with_clients();
    let leader = cluster.leader(TOPIC, 0);
    let other = cluster.other_than(leader.id);
    harm(leader);
    wait_for_problem(other, leader, words);
    wait_until("another leader", || {
        other.leader_of(TOPIC, 0).is_some_and(|id| id != leader.id)
    });
    workload.await_progress();
    heal(leader);
    cluster.wait_until_healthy();
    workload.await_progress();
    workload.verify();
}

fn injected_fault_fails_over(fault: &str, words: &str) {
    let cluster = Cluster::start_with(3, &["--allow-drills"]);
    let harm = |node: &Node| {
        inject(node, fault, LONG_MS);
        wait_until("the node to stop saying that it is ready", || {
            let reply = node.try_request("GET", "/health/ready", b"");
            !reply.is_ok_and(|reply| reply.status == 200)
        });
    };
    fails_over(&cluster, words, harm, Node::restart);
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced_and_shows_in_health() {
    injected_fault_fails_over("hang_disk", "stalled in \"journal\"");
}

#[test]
fn a_leader_whose_arbiter_is_stuck_is_replaced_and_shows_in_health() {
    injected_fault_fails_over("stall_arbiter", "stalled in \"arbiter");
}

#[test]
fn a_leader_whose_actor_panics_is_replaced_and_shows_in_health() {
    injected_fault_fails_over("panic_actor", "");
}

#[test]
fn a_frozen_leader_is_replaced_and_shows_in_health() {
    fails_over(&Cluster::start(3), "", Node::freeze, Node::thaw);
}

/// `cut` is given the leader and each other node.
fn cut_fails_over(cut: fn(&Network, &Node, &Node)) {
    as_root(|root| {
        let mut cluster = Cluster::plan(3, &[]);
        let network = Network::join(root, &mut cluster);
        cluster.start_all();
        let harm = |leader: &Node| {
            let others = cluster.nodes.iter().filter(|node| node.id != leader.id);
            others.for_each(|other| cut(&network, leader, other));
        };
        fails_over(&cluster, "", harm, |_| network.heal());
    });
}

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_shows_in_health() {
    cut_fails_over(Network::cut);
}

#[test]
fn a_leader_that_nobody_hears_is_replaced_and_shows_in_health() {
    cut_fails_over(Network::cut_one_way);
}

#[test]
fn a_leader_that_hears_nobody_is_replaced_and_shows_in_health() {
    cut_fails_over(|network, leader, other| network.cut_one_way(other, leader));
}

#[test]
fn a_write_that_a_minority_refuses_as_not_written_never_appears() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1);
    let leader = cluster.leader(TOPIC, 0);
    for other in cluster.nodes.iter().filter(|node| node.id != leader.id) {
        other.kill();
        wait_for_problem(leader, other, "");
    }
    wait_until("it to resign", || leader.leader_of(TOPIC, 0).is_none());
    assert_eq!(workload.attempt(leader), Outcome::NotWritten);
    cluster.start_all();
    workload.write();
    workload.verify();
}

#[test]
fn writes_go_on_when_the_only_data_connection_is_silently_dropped() {
    as_root(|root| {
        let mut cluster = Cluster::plan(3, &[]);
        let mut network = Network::join(root, &mut cluster);
        cluster.start_all();
        let mut workload = Workload::new(&cluster, 1).with_clients();
        cluster.node(3).kill();
        let leader = cluster.leader(TOPIC, 0);
        let follower = cluster.other_than(leader.id);
        let series = format!(
            "plait_peer_sessions_ended_total{{peer=\"{}\"}}",
            follower.id
        );
        let sessions_ended = leader.metric(&series);

        network.drop_data_connection(leader, follower);
        workload.await_progress();
        assert!(
            leader.metric(&series) > sessions_ended,
            "nothing was dropped"
        );
        workload.verify();
    });
}
