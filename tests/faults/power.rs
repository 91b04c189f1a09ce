//! Power cuts, which drop what was not synced, and a sync that fails.

use crate::harness::Cluster;
use crate::rig::history::{Anomaly, Kind, Outcome};
use crate::rig::refills;
use crate::rig::root::{Root, as_root};
use crate::rig::syncs::Syncs;
use crate::rig::volumes::Volumes;
use crate::rig::workload::Workload;

/// Cuts the power of three busy nodes, some number of times, and checks their clients' history.
fn cut_power_under_load(root: &Root, cuts: usize, spoil: fn(&Syncs)) -> Vec<Anomaly> {
    let mut cluster = Cluster::plan(3, &[]);
    let volumes = Volumes::attach(root, &mut cluster);
    let syncs = Syncs::intercept(&mut cluster.nodes);
    cluster.start_all();
    let workload = Workload::new(&cluster, 3);
    spoil(&syncs);
    let mut workload = workload.with_clients();
    for _ in 0..cuts {
        workload.await_progress();
        volumes.cut_power(&cluster);
        cluster.start_all();
    }
    let refills: usize = cluster.nodes.iter().map(refills).sum();
    assert_eq!(refills, 0, "a power cut was taken for damage");
    workload.anomalies()
}

#[test]
fn a_power_cut_on_all_nodes_at_once_loses_nothing_acknowledged() {
    as_root(|root| assert_eq!(cut_power_under_load(root, 3, Syncs::delay), []));
}

#[test]
fn with_syncing_taken_out_the_same_power_cut_loses_acknowledged_records() {
    as_root(|root| {
        // Any program that calls `sync` at the wrong moment saves the records.
        let loses = (0..3).any(|_| {
            let found = cut_power_under_load(root, 1, Syncs::skip);
            found.iter().any(|(kind, _)| *kind == Kind::Lost)
        });
        assert!(loses, "these power cuts drop nothing, and so prove nothing");
    });
}

#[test]
fn a_failed_sync_stops_the_node_and_acknowledges_nothing() {
    let mut cluster = Cluster::plan(3, &[]);
    let syncs = Syncs::intercept(&mut cluster.nodes[..1]);
    cluster.start_all();
    let [failing, other, absent] = [1, 2, 3].map(|id| cluster.node(id));
    let mut workload = Workload::new(&cluster, 1);
    absent.kill();
    workload.write();

    syncs.fail_once();
    let outcome = workload.attempt(other);
    assert!(!matches!(outcome, Outcome::Acknowledged { .. }));
    assert_eq!(failing.wait_for_exit().code(), Some(1));
    assert!(failing.log().contains("cannot sync"));

    cluster.start_all();
    workload.write();
    workload.verify();
}
