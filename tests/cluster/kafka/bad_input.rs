//! Requests and batches that must be refused, without being stored or noticed by other clients.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use rand::prelude::*;

use super::wire::*;
use crate::harness::{Cluster, Node};

const HEADER_BYTES: usize = 61;
const ATTRIBUTES: usize = 22;
const SNAPPY: u8 = 2;
const ZSTD: u8 = 4;

/// Checks that an attempt stored nothing, never took much memory, and left a bystander alone.
fn harmlessly(attempt: impl FnOnce(&Node)) {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let node = cluster.node(1);
    let mut bystander = Wire::to_leader(node);
    bystander.append(batch("before"));
    let before_bytes = node.peak_resident_bytes();
    attempt(node);
    bystander.append(batch("after"));
    assert_eq!(values(&bystander.fetch(0)), ["before", "after"]);
    let grown_bytes = node.peak_resident_bytes().saturating_sub(before_bytes);
    assert!(
        grown_bytes < 96 << 20,
        "the node grew by {grown_bytes} bytes"
    );
    assert!(!node.log().contains("panicked"));
}

/// Changes a batch, and puts its length and checksum right.
fn edited(batch: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut batch = batch.to_vec();
    edit(&mut batch);
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch.into()
}

fn with_body(batch: &[u8], codec: u8, body: &[u8]) -> Bytes {
    edited(&batch[..HEADER_BYTES], |batch| {
        batch[ATTRIBUTES] = codec;
        batch.extend(body);
    })
}

#[test]
fn a_malformed_or_oversized_frame_closes_only_its_own_connection() {
    let whole = frame(BY_NAME, 1, &produce(batch("cut")));
    let metadata = |count: u32, filler_bytes| {
        let header = b"\0\x03\0\x01\0\0\0\x01\0\0";
        sized(&[&header[..], &count.to_be_bytes(), &vec![0; filler_bytes]].concat())
    };
    let cases = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a negative size", vec![0xff; 4]),
        ("an empty frame", vec![0; 4]),
        (
            "a 33 MiB produce",
            b"\x02\x10\0\0\0\0\0\x09\0\0\0\x01".to_vec(),
        ),
        (
            "a 9 MiB metadata",
            b"\0\x90\0\0\0\x03\0\x09\0\0\0\x01".to_vec(),
        ),
        ("an unknown API", sized(b"\x7f\0\0\0\0\0\0\x01\0\0")),
        ("an old produce", sized(b"\0\0\0\x02\0\0\0\x01\0\0")),
        ("a body cut short", sized(&whole[4..whole.len() - 10])),
        ("an absurd array", metadata(i32::MAX as u32, 0)),
        (
            "an array that fills the frame",
            metadata(4_000_000, 8_000_000),
        ),
    ];
    harmlessly(|node| {
        for (case, bytes) in cases {
            let mut wire = Wire::to(node);
            wire.socket.write_all(&bytes).unwrap();
            assert!(wire.is_closed(), "{case}");
        }
        node.wait_for_log("closed a Kafka connection");
    });
}

#[test]
fn a_batch_that_is_damaged_or_lies_gets_an_error_that_says_why() {
    let sound = batch("sound");
    let mut flipped = sound.to_vec();
    flipped[HEADER_BYTES + 6] ^= 1;
    let counting = |count: i32| {
        edited(&sound, |batch| {
            batch[23..27].copy_from_slice(&(count - 1).to_be_bytes());
            batch[57..61].copy_from_slice(&count.to_be_bytes());
        })
    };
    let cases = [
        (flipped.into(), CorruptMessage, "checksum"),
        (sound.slice(..sound.len() - 1), InvalidRecord, "claims"),
        (Bytes::new(), InvalidRecord, "too few"),
        (counting(2), InvalidRecord, "holds 1"),
        (counting(i32::MAX), InvalidRecord, "holds 1"),
        (counting(0), InvalidRecord, "at least one"),
        (sound.repeat(2).into(), InvalidRecord, "one batch"),
        (
            edited(&sound, |batch| batch[ATTRIBUTES] = 0x20),
            InvalidRecord,
            "control",
        ),
        (
            with_body(&sound, ZSTD, b"not zstd"),
            InvalidRecord,
            "decompress",
        ),
        (
            with_body(&sound, SNAPPY, b"\xff\xff\xff\x3f\0a"),
            InvalidRecord,
            "claims more",
        ),
        (batch(vec![0; 8 << 20]), MessageTooLarge, "limit"),
    ];
    harmlessly(|node| {
        let mut wire = Wire::to(node);
        for (batch, refusal, cause) in cases {
            let answer = wire.produce(batch);
            assert_eq!(
                (error(answer.error_code), answer.base_offset),
                (Some(refusal), -1)
            );
            assert!(
                answer.error_message.as_ref().unwrap().contains(cause),
                "{answer:?}"
            );
        }
        let too_old = produced(wire.call(6, &produce(with_body(&sound, ZSTD, b""))));
        assert_eq!(error(too_old.error_code), Some(UnsupportedCompressionType));
    });
}

#[test]
fn a_decompression_bomb_is_refused_without_being_held_in_memory() {
    let plain = batch_of(&vec![record(vec![0; 1 << 20], 0); 130], None);
    let body = &plain[HEADER_BYTES..];
    let bombs = [
        with_body(&plain, ZSTD, &zstd::encode_all(body, 1).unwrap()),
        with_body(
            &plain,
            SNAPPY,
            &snap::raw::Encoder::new().compress_vec(body).unwrap(),
        ),
    ];
    harmlessly(|node| {
        for bomb in bombs {
            let answer = Wire::to(node).produce(bomb);
            assert_eq!(error(answer.error_code), Some(MessageTooLarge));
            assert!(answer.error_message.unwrap().contains("decompresses"));
        }
    });
}

#[test]
fn requests_damaged_at_random_are_answered_or_refused() {
    let unsound = edited(&batch("a"), |batch| batch[HEADER_BYTES..].fill(0xff));
    let frames = [
        frame(3, 1, &produce(unsound.clone())),
        frame(BY_NAME, 1, &produce(unsound)),
        frame(4, 1, &fetch(0, 100).with_min_bytes(0)),
        frame(BY_NAME, 1, &fetch(0, 100).with_min_bytes(0)),
        frame(11, 1, &list_offsets(0)),
    ];
    harmlessly(|node| {
        for seed in 0..1000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut frame = frames[seed as usize % frames.len()].clone();
            let at = rng.random_range(4..frame.len());
            frame[at] = *[0, 1, 0x7f, 0x80, 0xff, rng.random()]
                .choose(&mut rng)
                .unwrap();
            let mut wire = Wire::to(node);
            wire.socket.write_all(&frame).unwrap();
            let _ = wire.socket.shutdown(std::net::Shutdown::Write);
            assert!(wire.is_closed() || wire.is_closed(), "seed {seed}");
        }
    });
}

#[test]
fn a_long_unknown_name_is_not_copied_for_each_of_its_partitions() {
    let mut request = produce(Bytes::new());
    let topic = &mut request.topic_data[0];
    topic.name.0 = "x".repeat(30_000).into();
    topic.partition_data = vec![topic.partition_data[0].clone(); 5_000];
    harmlessly(|node| {
        let refusal = produced(Wire::to(node).call(BY_NAME, &request));
        assert_eq!(error(refusal.error_code), Some(UnknownTopicOrPartition));
    });
}
