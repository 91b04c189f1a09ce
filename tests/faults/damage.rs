//! Flipped bits, truncated files and deleted files.

use crate::harness::{Cluster, Node, Reply, wait_until};
use crate::rig::files::{Harm, Spot};
use crate::rig::refills;
use crate::rig::workload::{Record, TOPIC, Workload};

const MIB: usize = 1 << 20;

/// Harms each node in turn, each in another way, so the records survive only if all are mended.
/// Returns how many of the nodes had to refill.
fn harm_each_node_in_turn(aim: impl Fn(&Node, &Record) -> Spot) -> usize {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 3);
    for (node, harm) in cluster.nodes.iter().zip(Harm::ALL) {
        let record = workload.write();
        Spot::of_record(node, &record);
        node.terminate();
        aim(node, &record).suffer(harm);
        workload.write();
        cluster.start_all();
        workload.verify();
    }
    wait_until("the damaged files to be deleted", || {
        let mut nodes = cluster.nodes.iter();
        !nodes.any(|node| node.data_dir.join("set-aside").exists())
    });
    cluster.nodes.iter().map(refills).sum()
}

#[test]
fn a_flipped_cut_or_deleted_journal_segment_is_made_good_from_peers() {
    assert!(harm_each_node_in_turn(Spot::of_record) >= 2);
}

#[test]
fn a_flipped_cut_or_deleted_manifest_is_made_good_from_peers() {
    let manifest = |node: &Node, _: &Record| Spot::in_file(node, "journal", "", "MANIFEST");
    assert_eq!(harm_each_node_in_turn(manifest), 3);
}

#[test]
fn a_flipped_cut_or_deleted_rocksdb_table_is_made_good_from_peers() {
    let table = |node: &Node, _: &Record| Spot::in_file(node, "index", "", ".sst");
    // A compaction that a stop interrupts may leave a table that nothing uses.
    assert!(harm_each_node_in_turn(table) > 0);
}

#[test]
fn a_flipped_cut_or_deleted_rocksdb_manifest_is_made_good_from_peers() {
    let manifest = |node: &Node, _: &Record| Spot::in_file(node, "index", "MANIFEST-", "");
    assert_eq!(harm_each_node_in_turn(manifest), 3);
}

#[test]
fn a_flipped_cut_or_deleted_identity_is_made_good_from_peers() {
    let identity = |node: &Node, _: &Record| Spot::in_file(node, "", "", "identity");
    assert_eq!(harm_each_node_in_turn(identity), 3);
}

/// Puts all records so far behind a checkpoint on every node, by writing more than may go without.
fn checkpoint(cluster: &Cluster, workload: &Workload) {
    workload.write_bytes(3 * MIB);
    for _ in 0..2 {
        let record = workload.write();
        for node in &cluster.nodes {
            Spot::of_record(node, &record);
        }
    }
}

fn stop_all(cluster: &Cluster) {
    for node in cluster.running() {
        assert!(node.terminate().success());
    }
}

#[test]
fn damage_to_a_different_record_on_each_node_costs_no_majority_and_heals() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1);
    let records = [(); 3].map(|()| workload.write());
    checkpoint(&cluster, &workload);
    stop_all(&cluster);
    for (node, record) in cluster.nodes.iter().zip(&records) {
        Spot::of_record(node, record).suffer(Harm::FlipBit);
    }

    cluster.start_all();
    for _ in 0..2 {
        // Reads go to the leader, which mends its own copy to serve them.
        let leader = cluster.leader(TOPIC, 0);
        workload.write();
        workload.verify();
        Spot::of_record(leader, &records[leader.id as usize - 1]);
        leader.kill();
        cluster.leader(TOPIC, 0);
        cluster.start_all();
    }
    let refills: usize = cluster.nodes.iter().map(refills).sum();
    assert_eq!(refills, 0, "one record cost a node its store");
}

#[test]
fn the_scrub_finds_and_repairs_damage_that_nobody_reads() {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1);
    let record = workload.write();
    checkpoint(&cluster, &workload);
    let follower = cluster.other_than(cluster.leader(TOPIC, 0).id);
    Spot::of_record(follower, &record).suffer(Harm::FlipBit);

    Spot::of_record(follower, &record);
    assert!(follower.metric("plait_storage_damaged_payloads_total") > 0.0);

    // The repaired copy is to be the only good one.
    stop_all(&cluster);
    for node in cluster.nodes.iter().filter(|node| node.id != follower.id) {
        Spot::of_record(node, &record).suffer(Harm::FlipBit);
    }
    cluster.start_all();
    workload.verify();
}

#[track_caller]
fn read(node: &Node, Record { offset, .. }: &Record) -> Reply {
    node.get(&format!("/v1/topics/{TOPIC}/partitions/0/records/{offset}"))
}

#[test]
fn with_one_replica_intact_records_stay_readable_and_the_lost_range_is_named() {
    let cluster = Cluster::start(1);
    let (node, workload) = (cluster.node(1), Workload::new(&cluster, 1));
    let [first, second, third, fourth] = [(); 4].map(|()| workload.write());
    // Fills the first segment, so that the last record lies in the next.
    for _ in 0..16 {
        workload.write_bytes(4 * MIB);
    }
    let last = workload.write();
    checkpoint(&cluster, &workload);

    for (harm, lost, intact) in [
        (Harm::FlipBit, &second, vec![&first, &third, &last]),
        (Harm::Truncate, &fourth, vec![&first, &third, &last]),
        (Harm::Delete, &first, vec![&last]),
    ] {
        stop_all(&cluster);
        Spot::of_record(node, lost).suffer(harm);
        cluster.start_all();
        let refusal = read(node, lost).expect(500).text();
        let range = format!("offsets {} up to {}", lost.offset, lost.offset + 1);
        assert!(refusal.contains(&range), "{refusal}");
        for record in intact {
            assert_eq!(read(node, record).expect(200).text(), record.value);
        }
    }
    workload.write();
}

/// C lags, A and B acknowledge, A stops, and B's copy is harmed. Only A has the record now.
fn the_others_wait_for_the_only_good_copy(harm: Harm, stop: fn(&Node)) {
    let cluster = Cluster::start(3);
    let mut workload = Workload::new(&cluster, 1);
    let [a, b, c] = [1, 2, 3].map(|id| cluster.node(id));
    workload.write();
    c.kill();
    let record = workload.write();
    a.kill();
    stop(b);
    Spot::of_record(b, &record).suffer(harm);

    for node in [b, c] {
        node.start();
    }
    for node in [b, c] {
        node.wait_for_ok("/health/live");
    }
    workload.assert_no_writes();
    assert!(b.is_running() && c.is_running());

    cluster.start_all();
    workload.write();
    workload.verify();
}

#[test]
fn a_lagging_node_and_one_whose_last_frame_is_flipped_wait_for_the_third() {
    the_others_wait_for_the_only_good_copy(Harm::FlipBit, Node::kill);
}

#[test]
fn a_lagging_node_and_one_whose_last_frame_is_cut_short_wait_for_the_third() {
    the_others_wait_for_the_only_good_copy(Harm::Truncate, Node::kill);
}

#[test]
fn a_lagging_node_and_one_whose_indexed_record_is_flipped_wait_for_the_third() {
    the_others_wait_for_the_only_good_copy(Harm::FlipBit, |node| {
        node.terminate();
    });
}
