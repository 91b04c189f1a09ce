use std::io::{Seek, SeekFrom, Write};
use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use super::*;
use crate::harness::{PATIENCE, wait_until};
use crate::kafka::stock;

fn eager() -> Value {
    json!({
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": 0,
        "segment.ms": 100,
        "delete.retention.ms": 100,
    })
}

#[track_caller]
fn wait_for_offsets(node: &Node, topic: &str, expected: &[i64]) {
    wait_for("compaction", || {
        let found = offsets(node, topic);
        (found == expected).then_some(()).ok_or(found)
    });
}

#[test]
fn a_stock_consumer_reads_what_is_left_in_every_codec_and_reaches_the_end() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        create(&cluster, codec, eager());
        let settings = [
            ("compression.type", codec),
            ("enable.idempotence", "true"),
            ("linger.ms", "50"),
        ];
        let producer = stock::producer(&cluster, &settings);
        for number in 0..300 {
            let (key, value) = ((number % 100).to_string(), format!("{number:0>900}"));
            let record = BaseRecord::to(codec).key(&key).timestamp(1000 + number);
            let record = if number < 290 {
                record.payload(&value)
            } else {
                record
            };
            producer.send(record).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        wait_for_offsets(node, codec, &Vec::from_iter(200..290));
        let messages = stock::read_all(&cluster, codec, 1);
        assert_eq!(messages.len(), 90);
        for (message, number) in messages.iter().zip(200..) {
            assert_eq!(message.offset(), number);
            assert_eq!(message.timestamp().to_millis(), Some(1000 + number));
            assert_eq!(
                message.payload(),
                Some(format!("{number:0>900}").as_bytes())
            );
        }
    }

    // The last batches go whole, and leave a gap up to the high watermark.
    write_keyed(node, "none", &[("89", None)]);
    wait_for_offsets(node, "none", &Vec::from_iter(200..289));
    assert_eq!(stock::read_all(&cluster, "none", 1).len(), 89);
    assert_eq!(bounds(node, "none"), (0, 301));

    let keyless = node.post("/v1/topics/none/records", "value").expect(400);
    assert!(keyless.text().contains("every record needs a key"));
}

#[test]
fn a_replica_that_was_away_or_wiped_never_brings_a_deleted_key_back() {
    let cluster = Cluster::start(3);
    create(&cluster, "table", eager());
    let leader = cluster.leader("table", 0);
    let away = cluster.other_than(leader.id);
    write_keyed(
        leader,
        "table",
        &[("gone", Some("old")), ("kept", Some("old"))],
    );
    wait_for_metric(away, "plait_cleaner_passes_total", |passes| passes > 0.0);
    away.kill();
    write_keyed(leader, "table", &[("gone", None), ("kept", Some("new"))]);
    wait_for_offsets(leader, "table", &[2, 3]);

    cluster.start_all();
    wait_for_offsets(leader, "table", &[3]);
    for is_wiped in [false, true] {
        if is_wiped {
            away.kill();
            std::fs::remove_dir_all(&away.data_dir).unwrap();
        }
        make_leader(&cluster, "table", away.id);
        let table = table(away, "table");
        assert_eq!((table.get("gone"), &*table["kept"]), (None, "new"));
    }
}

#[test]
fn a_damaged_record_is_repaired_from_a_replica_that_has_compacted_it() {
    let cluster = Cluster::start(3);
    create(&cluster, "table", eager());
    let leader = cluster.leader("table", 0);
    let victim = cluster.other_than(leader.id);
    let (stale, kept) = ("stale ".repeat(200), "kept ".repeat(200));
    write_keyed(leader, "table", &[("a", Some(&stale)), ("b", Some(&kept))]);
    wait_for_metric(victim, "plait_cleaner_passes_total", |passes| passes > 0.0);
    victim.terminate();
    write_keyed(leader, "table", &[("a", None)]);
    wait_for_offsets(leader, "table", &[1, 2]);

    let segment = std::fs::read_dir(victim.data_dir.join("journal")).unwrap();
    let (path, at) = (segment.flatten())
        .find_map(|file| {
            let at = memchr::memmem::find(&std::fs::read(file.path()).ok()?, kept.as_bytes());
            Some((file.path(), at?))
        })
        .expect("the record is in the journal");
    let mut file = std::fs::File::options().write(true).open(path).unwrap();
    file.seek(SeekFrom::Start(at as u64)).unwrap();
    file.write_all(b"?").unwrap();

    cluster.start_all();
    wait_for_offsets(leader, "table", &[1]);
    assert!(victim.metric("plait_storage_damaged_payloads_total") > 0.0);
    make_leader(&cluster, "table", victim.id);
    let table = table(victim, "table");
    assert_eq!((table.get("a"), &table["b"]), (None, &kept));
}

#[test]
fn a_follower_that_is_killed_again_and_again_catches_up_under_load() {
    let cluster = Cluster::start(3);
    create(&cluster, "table", eager());
    let leader = cluster.leader("table", 0);
    let away = cluster.other_than(leader.id);
    away.kill();
    let mut expected = BTreeMap::new();
    let mut write = |round: usize| {
        let (key, value) = ((round * 7 % 200).to_string(), format!("{round:0>50000}"));
        let value = (!round.is_multiple_of(9)).then_some(value);
        write_keyed(leader, "table", &[(&key, value.as_deref())]);
        match value {
            Some(value) => expected.insert(key, value),
            None => expected.remove(&key),
        };
    };
    (0..300).for_each(&mut write);
    std::thread::scope(|scope| {
        let breaker = scope.spawn(|| {
            for _ in 0..3 {
                away.restart();
                wait_until("some of the snapshot to arrive", || {
                    away.metric("plait_journal_written_bytes_total") > 200_000.0
                });
            }
            cluster.wait_until_healthy();
        });
        for round in (300..).take_while(|_| !breaker.is_finished()) {
            write(round);
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    make_leader(&cluster, "table", away.id);
    let mut found = table(away, "table");
    found.remove("election");
    assert!(found == expected, "the tables differ");
}
