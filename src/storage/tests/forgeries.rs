//! Frames and manifests whose checksums hold, but that this release would never write.

use bytes::BufMut;
use crc_fast::crc32_iscsi;

use super::*;
use crate::storage::disk::{Disk, SegmentId};

const BLOCK_BYTES: u64 = 512;

fn numbers(tag: u8, numbers: &[u64]) -> Vec<u8> {
    let bytes = numbers.iter().flat_map(|number| number.to_be_bytes());
    std::iter::once(tag).chain(bytes).collect()
}

/// A store of two entries, and after them a frame with these operations.
fn forged(version: u8, frame_bytes: u64, ops: &[u8]) -> Arc<MemoryDisk> {
    let disk = MemoryDisk::new();
    commit(
        &mut open(&disk).unwrap().0,
        &[applied(A, entries(1..=2, 40))],
    );

    let mut tail = ops.to_vec();
    tail.resize(BLOCK_BYTES as usize - 52, 0xA5);
    let mut frame = b"PLJ".to_vec();
    frame.extend(numbers(
        version,
        &[2, frame_bytes, 52, 52 + ops.len() as u64, 0],
    ));
    frame.put_u32(crc32_iscsi(&tail));
    let site = numbers(0, &[7, 1, BLOCK_BYTES]);
    frame.put_u32(crc32_iscsi(&[&frame[..], &site[1..]].concat()));
    frame.extend(tail);
    let mut segment = disk.open_segment(SegmentId(1)).unwrap();
    segment.write(BLOCK_BYTES, &frame).unwrap();
    disk
}

/// Moves the payload of the second entry.
fn relocation(to_offset: u64, to_bytes: u32) -> Vec<u8> {
    let place =
        |offset, len: u32| [&numbers(0, &[1, offset])[1..], &len.to_be_bytes()[..]].concat();
    [
        numbers(12, &[1, A.0, 2]),
        place(92, 40),
        place(to_offset, to_bytes),
    ]
    .concat()
}

#[test]
fn a_frame_from_a_newer_release_is_refused_but_not_called_damaged() {
    let known = numbers(7, &[A.0, 2]);
    assert_eq!(
        open(&forged(1, BLOCK_BYTES, &known))
            .unwrap()
            .0
            .synced_frame(),
        2
    );
    for (version, ops) in [(2, known), (1, numbers(200, &[A.0]))] {
        let disk = forged(version, BLOCK_BYTES, &ops);
        let refused = open(&disk).err().unwrap();
        assert!(matches!(&refused, OpenError::Unusable(text) if text.contains("newer release")));
        assert_eq!(disk.condemned().unwrap(), None);
    }
}

#[test]
fn an_impossible_number_in_a_frame_is_damage() {
    for (frame_bytes, ops) in [
        (0, Vec::new()),
        (BLOCK_BYTES + 1, Vec::new()),
        (u64::MAX - 511, Vec::new()),
        (BLOCK_BYTES, numbers(7, &[A.0, u64::MAX])),
        (BLOCK_BYTES, relocation(u64::MAX, 40)),
        (BLOCK_BYTES, relocation(92, u32::MAX)),
    ] {
        let refused = open(&forged(1, frame_bytes, &ops)).err();
        assert!(
            matches!(refused, Some(OpenError::Damaged(_))),
            "{frame_bytes}, {ops:?}"
        );
    }
}

#[test]
fn a_payload_that_overlaps_another_is_a_damaged_entry() {
    let (mut engine, _) = open(&forged(1, BLOCK_BYTES, &relocation(60, 40))).unwrap();
    let reading = engine.read(&from_index(A, 0)).unwrap();
    assert_eq!(reading.entries, entries(1..=1, 40));
    assert_eq!(reading.damaged.unwrap().index, LogIndex(2));
}

#[test]
fn an_impossible_number_in_the_manifest_is_damage() {
    for (next_id, id, bytes) in [(u64::MAX, 2, 512), (3, 3, 512), (3, 2, u64::MAX)] {
        let disk = forged(1, BLOCK_BYTES, &[]);
        let listed = [
            numbers(1, &[7, next_id, 0, 1, 8 << 10]),
            numbers(1, &[id, bytes]),
            vec![2],
        ];
        disk.write_manifest(&note::seal(&listed.concat())).unwrap();
        assert!(matches!(open(&disk).err(), Some(OpenError::Damaged(_))));
    }
}
