//! Stored bytes are a contract. A change here needs a new version.

use super::*;
use crate::ids::ReplicaId;
use crate::storage::disk::{Caching, Disk, SegmentId};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Hex, where a field that begins with `#` stands for a number of eight bytes.
fn spelled(fields: &str) -> String {
    let field = |field: &str| match field.strip_prefix('#') {
        Some(number) => format!("{number:0>16}"),
        None => field.to_owned(),
    };
    fields.split_whitespace().map(field).collect()
}

/// One frame with every kind of change, on a new disk.
fn sample() -> Arc<MemoryDisk> {
    let row = |index, kind, payload: &[u8]| Entry {
        index: LogIndex(index),
        term: Term(2),
        kind,
        span: Span {
            end_offset: Offset(0x11),
            end_bytes: 0x12,
            high_timestamp: Timestamp(0x13),
            max_timestamp: Timestamp(0x14),
            written_at: Timestamp(0x15),
        },
        payload: Bytes::copy_from_slice(payload),
    };
    let changes = vec![
        Change::Destroy,
        Change::HardState(HardState {
            term: Term(2),
            vote: ReplicaId(3),
            commit: LogIndex(4),
        }),
        Change::Install {
            applied: LogIndex(4),
            keys: vec![("k".into(), "v".into())],
        },
        Change::Append(vec![row(5, EntryKind::Records, &[0xEE; 33])]),
        Change::Stage(vec![row(9, EntryKind::Command, b"123456789")]),
        Change::Repair(row(7, EntryKind::Membership, b"")),
        Change::Rewrite(vec![row(3, EntryKind::Records, b"")]),
        Change::Checkpoint {
            applied: LogIndex(5),
            keys: vec![("x".into(), None)],
        },
        Change::Trim {
            through: LogIndex(1),
        },
    ];
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    commit(&mut engine, &[Write { group: A, changes }]);
    disk
}

#[test]
fn a_frame_has_these_bytes() {
    let frame = sample().read(SegmentId(1), 0, 1024, Caching::Bypassed);
    let header = spelled("504c4a01 #1 #400 #55 #232 #0 870faa57 773e11c7");
    let ops = spelled(
        "0b #a
         01 #a #2 #3 #4
         0a #a
         05 #a #4
         07 #a #4
         08 #a 00000001 6b 00000001 76
         02 #a #5 01 #2 #11 #12 #13 #14 #15 a8b5112d 02 #0 #34 00000021
         03 #a #9 02 #2 #11 #12 #13 #14 #15 e3069283 01 00000009 313233343536373839
         04 #a #7 03 #2 #11 #12 #13 #14 #15 00000000 01 00000000
         0e #a #3 01 #2 #11 #12 #13 #14 #15 00000000 01 00000000
         07 #a #5
         09 #a 00000001 78
         06 #a #1",
    );
    let mut expected = [header, "ee".repeat(33), ops].concat();
    expected += &"a5".repeat(1024 - expected.len() / 2);
    assert_eq!(hex(&frame.unwrap()), expected);
}

#[test]
fn the_index_has_these_bytes() {
    let index = sample().open_index().unwrap();
    let mut cursor = index.cursor(&[], &[0xFF], Caching::Bypassed);
    let mut found = Vec::new();
    cursor.seek(&[]);
    while let Some((key, value)) = cursor.get().unwrap() {
        found.push(format!("{}={}", hex(key), hex(value)));
        cursor.advance();
    }
    let expected = [
        "68 #a = #2 #3 #4 #5 #5 #5 #9 #0",
        "6b #a 6b = 76",
        "6d #1 #a #0 =",
        "70 = #1 #1 #400 #0",
        "72 #a #5 = 01 #2 #11 #12 #13 #14 #15 a8b5112d 02 #1 #34 00000021",
        "72 #a #9 = 02 #2 #11 #12 #13 #14 #15 e3069283 01 00000009 313233343536373839",
        "75 #1 = #21 00",
    ];
    assert_eq!(found, expected.map(spelled));
}

#[test]
fn the_manifest_has_these_bytes() {
    let manifest = sample().read_manifest().unwrap().unwrap();
    let expected = spelled("504c4e01 01 #7 #2 #0 #1 #2000 01 8ddfcb00");
    assert_eq!(hex(&manifest), expected);
}

#[test]
fn a_store_from_a_newer_release_is_refused_but_not_called_damaged() {
    let disk = sample();
    disk.write_manifest(&note::seal(&[2])).unwrap();
    let refused = open(&disk).err().unwrap();
    assert!(matches!(&refused, OpenError::Unusable(text) if text.contains("newer release")));
}

#[test]
fn a_note_is_read_back_and_any_change_to_it_is_damage() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("note");
    assert_eq!(note::read(&path).unwrap(), None);
    note::write(&path, b"first").unwrap();
    note::write(&path, b"hi").unwrap();
    assert_eq!(note::read(&path).unwrap().unwrap(), b"hi");

    let sealed = std::fs::read(&path).unwrap();
    assert_eq!(hex(&sealed), spelled("504c4e01 6869 b34bdacd"));
    for at in 0..sealed.len() {
        let mut flipped = sealed.clone();
        flipped[at] ^= 2;
        for bytes in [&flipped[..], &sealed[..at]] {
            std::fs::write(&path, bytes).unwrap();
            assert!(matches!(note::read(&path), Err(OpenError::Damaged(_))));
        }
    }
}
