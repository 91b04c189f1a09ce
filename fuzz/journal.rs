//! Recovery, on a disk in memory that holds a small store. The first byte says what the rest is,
//! and so which checksums are filled in. A store that opens must then be usable.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi;
use plait::ids::{GroupId, LogIndex, Term};
use plait::storage::disk::{Caching, Disk, MemoryDisk, SECTOR_BYTES, SegmentId};
use plait::storage::engine::Engine;
use plait::storage::{
    Change, DiskError, Entry, EntryKind, HardState, OpenError, Read, Seek, Span, Tuning, Write,
};

use crate::Target;

pub const TARGET: Target = Target {
    name: "journal",
    seeds,
    run,
};

/// The journal after the last frame that the index has, as it is.
const TAIL: u8 = 0;
/// The same, but its first header gets its checksum.
const HEADER: u8 = 1;
/// Frames, each as two lengths of two bytes, its payloads and its operations.
const FRAMES: u8 = 2;
/// The manifest, without its checksum.
const MANIFEST: u8 = 3;

const SALT: u64 = 7;
const GROUP: GroupId = GroupId(2);
const SEGMENT: SegmentId = SegmentId(1);
const HEADER_BYTES: usize = 52;
/// The store begins with one frame, of one block.
const TAIL_START: usize = Tuning::TINY.block_bytes;
const TAIL_BYTES: usize = Tuning::TINY.segment_bytes as usize - TAIL_START;

static STORE: LazyLock<Arc<MemoryDisk>> = LazyLock::new(|| {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    let entries = vec![entry(1, 40), entry(2, 4), entry(3, 40)];
    commit(&mut engine, vec![Change::Append(entries)]).unwrap();
    engine.flush().unwrap();
    disk
});

pub fn entry(index: u64, bytes: usize) -> Entry {
    Entry {
        index: LogIndex(index),
        term: Term(1),
        kind: EntryKind::Records,
        span: Span::START,
        payload: vec![index as u8; bytes].into(),
    }
}

fn open(disk: &Arc<MemoryDisk>) -> Result<(Engine, Vec<GroupId>), OpenError> {
    let mut groups = Vec::new();
    let engine = Engine::open(disk.clone(), Tuning::TINY, SALT, &mut |found| {
        groups.push(found.group)
    })?;
    Ok((engine, groups))
}

fn commit(engine: &mut Engine, changes: Vec<Change>) -> Result<(), DiskError> {
    engine.write(&[Write {
        group: GROUP,
        changes,
    }])?;
    engine.sync()?;
    engine.index()
}

fn seeds() -> Vec<Vec<u8>> {
    let applied = LogIndex(3);
    let keys = vec![("a".into(), Some("b".into())), ("c".into(), None)];
    let changes = [
        vec![
            Change::HardState(HardState::default()),
            Change::Append(vec![entry(4, 40), entry(5, 1)]),
        ],
        vec![
            Change::Checkpoint { applied, keys },
            Change::Trim {
                through: LogIndex(1),
            },
        ],
        vec![Change::Truncate { after: LogIndex(1) }],
        vec![
            Change::Stage(vec![entry(20, 2)]),
            Change::Install {
                applied: LogIndex(20),
                keys: Vec::new(),
            },
        ],
        vec![
            Change::Repair(entry(1, 40)),
            Change::Rewrite(vec![entry(2, 0), entry(3, 3)]),
        ],
        vec![Change::Destroy],
    ];
    let manifest = STORE.read_manifest().unwrap().unwrap();
    let mut seeds = vec![[&[MANIFEST], &manifest[..manifest.len() - 4]].concat()];
    let mut all = vec![FRAMES];
    for changes in changes {
        let disk = STORE.backup();
        commit(&mut open(&disk).unwrap().0, changes).unwrap();
        let frame = disk.read(SEGMENT, TAIL_START as u64, SECTOR_BYTES, Caching::Bypassed);
        let frame = frame.unwrap();
        let mut fields = &frame[20..];
        let (start, end) = (fields.get_u64() as usize, fields.get_u64() as usize);
        let bare = bare_frame(&frame[HEADER_BYTES..start], &frame[start..end]);
        all.extend(&bare);
        seeds.extend([TAIL, HEADER].map(|mode| [&[mode], &frame[..]].concat()));
        seeds.push([vec![FRAMES], bare].concat());
    }
    // Reclaim's two operations: move the first entry's payload to where it is, and recount.
    let place = [
        &[0, 0, 0, 0, 0, 0, 0, 1][..],
        &52u64.to_be_bytes(),
        &40u32.to_be_bytes(),
    ]
    .concat();
    let [one, group] = [1, GROUP.0].map(u64::to_be_bytes);
    let chores = [&[12][..], &one, &group, &one, &place, &place, &[13], &one].concat();
    seeds.extend([all, [vec![FRAMES], bare_frame(&[], &chores)].concat()]);
    seeds
}

fn bare_frame(payloads: &[u8], ops: &[u8]) -> Vec<u8> {
    let lengths = [payloads, ops].map(|part| (part.len() as u16).to_be_bytes());
    [&lengths.concat(), payloads, ops].concat()
}

fn seal_header(frame: &mut [u8], offset: usize) {
    let site = [SALT, SEGMENT.0, offset as u64]
        .map(u64::to_be_bytes)
        .concat();
    let (fields, mut crc) = frame.split_at_mut(HEADER_BYTES - 4);
    crc.put_u32(crc32_iscsi(&[fields, &site[..]].concat()));
}

fn frames(mut input: &[u8]) -> Vec<u8> {
    let (mut tail, mut number) = (Vec::new(), 2);
    while let (Ok(payload_bytes), Ok(op_bytes)) = (input.try_get_u16(), input.try_get_u16()) {
        let start = HEADER_BYTES + input.len().min(payload_bytes.into());
        let end = (HEADER_BYTES + input.len()).min(start + usize::from(op_bytes));
        let body = input.split_off(..end - HEADER_BYTES).unwrap();
        let mut frame = [&[0; HEADER_BYTES], body].concat();
        frame.resize(end.next_multiple_of(SECTOR_BYTES), 0xA5);
        let (length, crc) = (frame.len(), crc32_iscsi(&frame[start..]));
        let mut header = &mut frame[..];
        header.put_slice(b"PLJ\x01");
        for field in [number, length, start, end, 0] {
            header.put_u64(field as u64);
        }
        header.put_u32(crc);
        seal_header(&mut frame, TAIL_START + tail.len());
        tail.extend(frame);
        number += 1;
    }
    tail
}

fn run(input: &[u8]) -> bool {
    let Some((mode, input)) = input.split_first() else {
        return false;
    };
    let disk = STORE.backup();
    if mode % 4 == MANIFEST {
        let sealed = [input, &crc32_iscsi(input).to_be_bytes()].concat();
        disk.write_manifest(&sealed).unwrap();
    } else {
        let mut tail = if mode % 4 == FRAMES {
            frames(input)
        } else {
            input.to_vec()
        };
        tail.resize(TAIL_BYTES, 0);
        if mode % 4 == HEADER {
            seal_header(&mut tail, TAIL_START);
        }
        let mut segment = disk.open_segment(SEGMENT).unwrap();
        segment.write(TAIL_START as u64, &tail).unwrap();
    }
    let Ok((mut engine, groups)) = open(&disk) else {
        return false;
    };
    let recovered_frame = engine.synced_frame();
    if work(&mut engine, &groups).is_err() {
        return false;
    }
    drop(engine);
    open(&disk).is_ok_and(|(engine, _)| {
        assert!(
            engine.synced_frame() > recovered_frame,
            "a synced frame was lost"
        );
        true
    })
}

fn work(engine: &mut Engine, groups: &[GroupId]) -> Result<(), DiskError> {
    for &group in groups {
        engine.read(&Read {
            group,
            within: LogIndex(0)..=LogIndex(u64::MAX),
            seek: Seek::First,
            max_bytes: usize::MAX,
        })?;
    }
    engine.scrub(1 << 20)?;
    // A frame too large for the rest of the segment closes it, and gives reclaim work.
    commit(engine, vec![Change::Stage(vec![entry(1000, TAIL_BYTES)])])?;
    for _ in 0..3 {
        engine.reclaim(true)?;
        commit(engine, Vec::new())?;
    }
    Ok(())
}
