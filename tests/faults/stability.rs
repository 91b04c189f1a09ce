//! What must not cause an election, and the one election that must come by itself.
//!
//! On a busy machine a node may be starved until its peers rightly give up on it. So the usual
//! tests hold that there is no election while the undisturbed nodes keep their session. That they
//! do keep it is a matter of timing, which is for `make soak`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Cluster, Node, wait_for};
use crate::rig::network::Network;
use crate::rig::proxy::delay_peers;
use crate::rig::root::as_root;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{health, wait_for_problem};

fn partition(node: &Node) -> Value {
    let topic = node.get(&format!("/v1/topics/{TOPIC}?offsets=false"));
    topic.json()["partitions"][0].take()
}

fn controller(node: &Node) -> u32 {
    wait_for("a controller", || {
        health(node)["controller"].as_u64().ok_or("there is none")
    }) as u32
}

/// How many sessions each node has seen end with each other.
fn sessions_ended(cluster: &Cluster) -> BTreeMap<(u32, u32), f64> {
    let mut ended = BTreeMap::new();
    for node in &cluster.nodes {
        for peer in cluster.nodes.iter().filter(|peer| peer.id != node.id) {
            let series = format!("plait_peer_sessions_ended_total{{peer=\"{}\"}}", peer.id);
            ended.insert((node.id, peer.id), node.metric(&series));
        }
    }
    ended
}

/// Has `disturb` do its worst to a node that leads neither the partition nor the controller.
/// It is also given the leader. Returns whether the two other nodes kept their session.
fn causes_no_election(cluster: &Cluster, disturb: impl Fn(&Workload, &Node, &Node)) -> bool {
    let mut workload = Workload::new(cluster, 1).with_clients();
    let ended_before = sessions_ended(cluster);
    cluster.wait_until_healthy();
    let leader = cluster.preferred_leader(TOPIC, 0);
    let terms = || (partition(leader)["term"].take(), controller(leader));
    let before = terms();
    let mut others = Vec::from_iter(cluster.nodes.iter().filter(|it| it.id != leader.id));
    others.sort_by_key(|node| node.id == before.1);
    let (follower, third) = (others[0], others[1]);

    disturb(&workload, follower, leader);
    cluster.wait_until_healthy();
    workload.await_progress();
    let (after, ended) = (terms(), sessions_ended(cluster));
    let pairs = [(leader.id, third.id), (third.id, leader.id)];
    let kept_session = pairs.iter().all(|pair| ended[pair] == ended_before[pair]);
    assert!(
        !kept_session || before == after,
        "{before:?}, then {after:?}"
    );
    workload.verify();
    kept_session
}

fn go_and_return(workload: &Workload, follower: &Node, _: &Node) {
    follower.kill();
    workload.await_progress();
    follower.restart();
}

fn flap(_: &Workload, follower: &Node, leader: &Node) {
    for _ in 0..3 {
        follower.freeze();
        wait_for_problem(leader, follower, "");
        follower.thaw();
        follower.wait_until_ready();
        follower.restart();
    }
}

#[test]
fn a_follower_that_returns_causes_no_election() {
    causes_no_election(&Cluster::start(3), go_and_return);
}

#[test]
fn a_follower_that_flaps_causes_no_election() {
    causes_no_election(&Cluster::start(3), flap);
}

#[test]
#[ignore = "for make soak"]
fn a_follower_that_returns_or_flaps_ends_no_session_between_the_others() {
    assert!(causes_no_election(&Cluster::start(3), go_and_return));
    assert!(causes_no_election(&Cluster::start(3), flap));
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

#[test]
#[ignore = "for make soak"]
fn with_40_ms_between_nodes_there_is_no_election_in_a_minute() {
    let mut cluster = Cluster::plan(3, &[]);
    let _proxies = delay_peers(&mut cluster, Duration::from_millis(40));
    cluster.start_all();
    let kept_session = causes_no_election(&cluster, |workload, _, _| {
        let before = sessions_ended(&cluster);
        keep_going(workload, Duration::from_secs(60));
        assert_eq!(sessions_ended(&cluster), before);
    });
    assert!(kept_session);
}

#[test]
fn leadership_drifts_back_to_the_preferred_replica_once_it_has_caught_up() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1).with_clients();
    let preferred = cluster.preferred(TOPIC, 0);
    preferred.kill();
    workload.await_progress();

    preferred.restart();
    cluster.preferred_leader(TOPIC, 0);
    workload.await_progress();
    workload.verify();
}
