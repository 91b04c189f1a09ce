//! Memory, disk and the work of a restart stay level. Each prints what it measured.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use plait::ids::ProducerId;
use plait::record::{Record, Sequence};

use super::*;
use crate::kafka::wire::{self, BY_NAME, TOPIC, Wire, batch_of, error, record};

/// Sends batches a few at a time, without waiting for each.
fn pipeline(wire: &mut Wire, mut batches: impl Iterator<Item = Bytes>, depth: usize) {
    loop {
        let sent = batches.by_ref().take(depth);
        let sent = Vec::from_iter(sent.map(|batch| wire.send(BY_NAME, &wire::produce(batch))));
        if sent.is_empty() {
            return;
        }
        for id in sent {
            let response: ProduceResponse = wire.receive(BY_NAME, id);
            assert_eq!(error(wire::produced(response).error_code), None);
        }
    }
}

fn busy_beside_quiet(total_mib: usize) {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    create(&cluster, TOPIC, json!({"retention.ms": 1000}));
    create(&cluster, "quiet", json!({}));
    let mut wire = Wire::to_leader(node);
    let (large, small) = (wire::batch(vec![0; MIB as usize]), "q".repeat(20_000));
    let (mut most_disk, mut least_margin) = (0, i64::MAX);
    for _ in 0..total_mib / 8 {
        pipeline(&mut wire, std::iter::repeat_n(large.clone(), 8), 8);
        node.post("/v1/topics/quiet/records", &small).expect(200);
        let (disk, live) = (
            disk_bytes(&node.data_dir),
            node.metric("plait_retained_bytes") as u64,
        );
        most_disk = most_disk.max(disk / MIB);
        least_margin = least_margin.min((2 * live / MIB + 512) as i64 - (disk / MIB) as i64);
    }
    let live = (total_mib / 8 * small.len()) as u64;
    wait_for_metric(node, "plait_retained_bytes", |bytes| {
        (bytes as u64) < live + MIB
    });
    let at_rest = wait_for("the disk to shrink", || {
        let disk = disk_bytes(&node.data_dir);
        (disk < 2 * live + 512 * MIB).then_some(disk).ok_or(disk)
    });
    println!(
        "{total_mib} MiB written: at most {most_disk} MiB of disk, at least {least_margin} MiB \
         under the bound; then {} MiB for {} MiB live",
        at_rest / MIB,
        live / MIB
    );
    assert_eq!(offsets(node, "quiet").len(), total_mib / 8);
}

#[test]
fn a_quiet_topic_does_not_pin_the_disk_that_a_busy_one_has_let_go() {
    busy_beside_quiet(640);
}

#[test]
#[ignore = "long"]
fn nor_does_it_over_eight_gibibytes() {
    busy_beside_quiet(8192);
}

#[test]
fn large_commits_are_dropped_from_the_journal_however_few_they_are() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic(TOPIC, 50);
    let mut wire = Wire::to_leader(node);
    let note = StrBytes::from("n".repeat(4000));
    let commit = |offset| {
        let partitions = (0..50).map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
                .with_committed_metadata(Some(note.clone()))
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(wire::name(TOPIC))
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(GroupId("g".into()))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(vec![topic])
    };
    for offset in 0..100 {
        let answer = wire.call(8, &commit(offset));
        assert_eq!(error(answer.topics[0].partitions[0].error_code), None);
    }
    // Of 19 MiB. After a restart, the figure cannot be one from before the last commit.
    node.restart();
    wait_for_metric(node, "plait_journal_live_bytes", |bytes| {
        (1..3 * MIB).contains(&(bytes as u64))
    });
    let group = node.wait_for_ok("/v1/groups/g").json();
    assert_eq!(group["partitions"][49]["committed_offset"], 99, "{group}");
}

#[test]
#[ignore = "long"]
fn a_million_short_lived_producers_leave_memory_and_disk_level() {
    // Caches grow until they reach their share, so the budget is one that they soon reach.
    let cluster = Cluster::start_with(1, &["--memory-budget", "128MiB"]);
    let node = cluster.node(1);
    create(&cluster, TOPIC, json!({"retention.bytes": MIB}));
    let mut sizes = Vec::new();
    for quarter in 0..4 {
        let batches = (quarter * 250_000..).take(250_000).map(|id| {
            let (producer, epoch, first) = (ProducerId(id), 0, 0);
            batch_of(
                &[record("v", i64::MAX)],
                Some(Sequence {
                    producer,
                    epoch,
                    first,
                }),
            )
        });
        pipeline(&mut Wire::to_leader(node), batches, 200);
        let (memory, disk) = (
            node.resident_bytes() / MIB,
            disk_bytes(&node.data_dir) / MIB,
        );
        assert!(node.metric("plait_producers") <= 10_000.0);
        println!(
            "{} producers: {memory} MiB of memory, {disk} MiB of disk",
            (quarter + 1) * 250_000
        );
        sizes.push((memory, disk));
    }
    let began = Instant::now();
    node.restart();
    println!("a restart took {:?}", began.elapsed());
    let ((memory, disk), last) = (sizes[1], sizes[3]);
    assert!(last.0 <= memory + 8 && last.1 <= disk + 16, "{sizes:?}");
}

#[test]
#[ignore = "long"]
fn ten_million_keys_are_compacted_within_the_memory_budget() {
    const KEYS: i64 = 10_000_000;
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let config = json!({"cleanup.policy": "compact", "max.compaction.lag.ms": 30_000});
    create(&cluster, TOPIC, config);
    // Every key is written, and then one in ten again.
    let mut keys = (0..KEYS).chain((0..KEYS).step_by(10)).map(|key| Record {
        key: Some(key.to_be_bytes().to_vec().into()),
        ..record("v", 0)
    });
    let batches = std::iter::from_fn(|| {
        let records = Vec::from_iter(keys.by_ref().take(10_000));
        (!records.is_empty()).then(|| batch_of(&records, None))
    });
    let began = Instant::now();
    pipeline(&mut Wire::to_leader(node), batches, 4);
    let status = |offset| {
        node.get(&format!("/v1/topics/{TOPIC}/partitions/0/records/{offset}"))
            .status
    };
    while status(KEYS - 10) != 404 {
        assert!(began.elapsed() < Duration::from_secs(3600), "gave up");
        std::thread::sleep(Duration::from_secs(1));
    }
    for offset in (0..KEYS).step_by(99_991) {
        assert_eq!(status(offset), if offset % 10 == 0 { 404 } else { 200 });
    }
    let (peak, passes) = (
        node.peak_resident_bytes() / MIB,
        node.metric("plait_cleaner_passes_total"),
    );
    println!(
        "{passes} passes in {:?}, in at most {peak} MiB of memory",
        began.elapsed()
    );
    assert!(peak < 384);
}
