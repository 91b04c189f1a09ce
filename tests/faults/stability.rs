//! What must not cause an election, and the one election that must come by itself.
//!
//! On a busy machine a node may be starved until its peers rightly give up on it. A trial in which
//! that ends a session that the test left alone proves nothing, and is run again.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Cluster, Node, wait_for, wait_until};
use crate::rig::network::Network;
use crate::rig::proxy::delay_peers;
use crate::rig::root::as_root;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{health, wait_for_problem};

const TRIALS: usize = 10;

fn partition(node: &Node) -> Value {
    let topic = node.get(&format!("/v1/topics/{TOPIC}?offsets=false"));
    topic.json()["partitions"][0].take()
}

fn preferred(cluster: &Cluster) -> &Node {
    cluster.node(partition(cluster.node(1))["replicas"][0].as_u64().unwrap() as u32)
}

fn await_preferred_leader(cluster: &Cluster) -> &Node {
    let preferred = preferred(cluster);
    wait_until("the preferred replica to lead", || {
        cluster.leader(TOPIC, 0).id == preferred.id
    });
    preferred
}

fn controller(node: &Node) -> u32 {
    wait_for("a controller", || {
        health(node)["controller"].as_u64().ok_or("there is none")
    }) as u32
}

fn sessions_ended(node: &Node, peer: &Node) -> f64 {
    let series = format!("plait_peer_sessions_ended_total{{peer=\"{}\"}}", peer.id);
    node.metric(&series)
}

/// Has `disturb` do its worst to a node that leads neither the partition nor the controller.
/// It is also given the leader.
fn causes_no_election(cluster: &Cluster, disturb: impl Fn(&Workload, &Node, &Node)) {
    let mut workload = Workload::new(cluster, 1).with_clients();
    let is_conclusive = (0..TRIALS).any(|_| {
        cluster.wait_until_healthy();
        let leader = await_preferred_leader(cluster);
        let mut others = Vec::from_iter(cluster.nodes.iter().filter(|it| it.id != leader.id));
        let controller_id = controller(leader);
        others.sort_by_key(|node| node.id == controller_id);
        let (follower, third) = (others[0], others[1]);
        let breaks = || sessions_ended(leader, third) + sessions_ended(third, leader);
        let reigns = || {
            let term = partition(leader)["term"].as_u64().unwrap();
            (cluster.leader(TOPIC, 0).id, term, controller(leader))
        };

        let (breaks_before, before) = (breaks(), reigns());
        disturb(&workload, follower, leader);
        cluster.wait_until_healthy();
        workload.await_progress();
        let after = reigns();
        let roles_had_changed = (before.0, before.2) != (leader.id, controller_id);
        let was_starved = roles_had_changed || breaks() != breaks_before;
        assert!(was_starved || before == after, "{before:?}, then {after:?}");
        !was_starved
    });
    assert!(is_conclusive, "two undisturbed nodes kept losing trust");
    workload.verify();
}

#[test]
fn a_follower_that_returns_causes_no_election() {
    let cluster = Cluster::start(3);
    causes_no_election(&cluster, |workload, follower, _| {
        follower.kill();
        workload.await_progress();
        follower.restart();
    });
}

#[test]
fn a_follower_that_flaps_causes_no_election() {
    let cluster = Cluster::start(3);
    causes_no_election(&cluster, |_, follower, leader| {
        for _ in 0..3 {
            follower.freeze();
            wait_for_problem(leader, follower, "");
            follower.thaw();
            follower.wait_until_ready();
            follower.restart();
        }
    });
}

/// Keeps the clients going for long enough that any election timer has fired several times.
fn keep_going(workload: &Workload, duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        workload.await_progress();
    }
}

#[test]
fn a_follower_that_is_cut_from_the_leader_alone_causes_no_election() {
    as_root(|root| {
        let mut cluster = Cluster::plan(3, &[]);
        let network = Network::join(root, &mut cluster);
        cluster.start_all();
        causes_no_election(&cluster, |workload, follower, leader| {
            network.cut(follower, leader);
            wait_for_problem(leader, follower, "");
            keep_going(workload, Duration::from_secs(2));
            network.heal();
        });
    });
}

/// Here a broken session is the failure looked for, so some trial must pass without one.
fn stays_steady_at_a_distance(duration: Duration) {
    let mut cluster = Cluster::plan(3, &[]);
    let _proxies = delay_peers(&mut cluster, Duration::from_millis(40));
    cluster.start_all();
    let mut workload = Workload::new(&cluster, 1).with_clients();
    let upsets = || -> f64 {
        let series = ["plait_elections_total", "plait_peer_sessions_ended_total"];
        let of_node = |node: &Node| series.map(|name| node.metric(name));
        cluster.nodes.iter().flat_map(of_node).sum()
    };
    let is_steady = (0..TRIALS).any(|_| {
        await_preferred_leader(&cluster);
        let before = upsets();
        keep_going(&workload, duration);
        upsets() == before
    });
    assert!(is_steady, "every trial had an election or a broken session");
    workload.verify();
}

#[test]
fn with_40_ms_between_nodes_there_is_no_election() {
    stays_steady_at_a_distance(Duration::from_secs(3));
}

#[test]
#[ignore = "for make soak"]
fn with_40_ms_between_nodes_there_is_no_election_in_a_minute() {
    stays_steady_at_a_distance(Duration::from_secs(60));
}

#[test]
fn leadership_drifts_back_to_the_preferred_replica_once_it_has_caught_up() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1).with_clients();
    let preferred = preferred(&cluster);
    preferred.kill();
    workload.await_progress();

    preferred.restart();
    await_preferred_leader(&cluster);
    workload.await_progress();
    workload.verify();
}
