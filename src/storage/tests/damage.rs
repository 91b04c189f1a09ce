//! The disk changes or loses what was synced.

use std::cell::Cell;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::crashes::Run;
use super::model::GROUPS;
use super::*;
use crate::storage::disk::{Caching, Disk, MemoryFile, SegmentId};

const FIRST: SegmentId = SegmentId(1);

/// Two frames of 1,024 bytes that the index lacks.
fn two_frames() -> Arc<MemoryDisk> {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    for index in 1..=2 {
        let write = applied(A, entries(index..=index, 600));
        engine.write(&[write]).unwrap();
        engine.sync().unwrap();
    }
    disk
}

fn overwrite(disk: &MemoryDisk, offset: u64, bytes: &[u8]) {
    let mut file = disk.open_segment(FIRST).unwrap();
    file.write(offset, bytes).unwrap();
    file.sync().unwrap();
}

fn flip(disk: &MemoryDisk, offset: u64) {
    let byte = disk.read(FIRST, offset, 1, Caching::Bypassed).unwrap()[0];
    overwrite(disk, offset, &[byte ^ 1 << (offset % 8)]);
}

fn is_damaged(disk: &Arc<MemoryDisk>) -> bool {
    matches!(open(disk), Err(OpenError::Damaged(_)))
}

#[test]
fn damage_anywhere_is_refused_or_reported_and_never_served() {
    let (refused, reported) = (Cell::new(0), Cell::new(0));
    for_seeds(400, |rng| {
        let mut run = Run::new();
        (0..rng.random_range(10..120)).for_each(|_| run.step(rng).unwrap());
        run.sync().unwrap();
        let (disk, model) = (run.disk, run.synced);
        drop(run.engine);
        disk.crash(rng);
        let file = *disk.files().choose(rng).unwrap();
        match rng.random_range(0..6) {
            0 => disk.delete(file),
            1 => disk.truncate(file, rng),
            _ => disk.flip_bit(file, rng),
        }

        let (mut engine, groups) = match open(&disk) {
            Ok(opened) => opened,
            Err(OpenError::Damaged(_)) => return refused.set(refused.get() + 1),
            Err(error) => panic!("damage to {file:?} was not called damage: {error}"),
        };
        assert_eq!(groups, model.recovered());
        reclaim_all(&mut engine, rng.random());
        for (group, index) in engine.scrub(usize::MAX).unwrap().damaged {
            reported.set(reported.get() + 1);
            let found = engine.read(&from_index(group, index.0)).unwrap();
            assert_eq!(found.entries, []);
            let good = model.read(&from_index(group, index.0)).remove(0);
            commit(&mut engine, &[change(group, Change::Repair(good))]);
        }
        for group in GROUPS.map(GroupId) {
            assert_eq!(read_all(&mut engine, group), Ok(model.rows(group)));
        }
    });
    assert!(refused.get() > 0 && reported.get() > 0);
}

#[test]
fn a_flipped_bit_in_any_byte_of_an_unreplayed_frame_is_damage_and_not_a_torn_tail() {
    let intact = two_frames();
    for offset in 0..2048 {
        let disk = intact.backup();
        flip(&disk, offset);
        assert!(is_damaged(&disk), "byte {offset}");
    }
}

#[test]
fn the_last_frame_is_cut_if_any_of_its_sectors_is_unwritten() {
    for sector in [1024, 1536] {
        let disk = two_frames();
        overwrite(&disk, sector, &[0; 512]);
        let (mut engine, _) = open(&disk).unwrap();
        assert_eq!(read_all(&mut engine, A), Ok(entries(1..=1, 600)));
    }
}

#[test]
fn an_unwritten_sector_before_the_last_frame_is_damage() {
    for sector in [0, 512] {
        let disk = two_frames();
        overwrite(&disk, sector, &[0; 512]);
        assert!(is_damaged(&disk));
    }
}

#[test]
fn a_lost_frame_at_the_end_of_a_segment_is_given_away_by_the_next_segment() {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    for index in 1..=2 {
        let write = applied(A, entries(index..=index, 5000));
        engine.write(&[write]).unwrap();
    }
    engine.sync().unwrap();
    overwrite(&disk, 0, &[0; 8192]);
    assert!(is_damaged(&disk));
}

#[test]
fn a_record_that_holds_a_copy_of_a_frame_does_not_turn_a_torn_tail_into_damage() {
    let disk = two_frames();
    let frame = disk.read(FIRST, 1024, 1024, Caching::Bypassed).unwrap();
    overwrite(&disk, 2048 + 512, &frame);
    assert_eq!(open(&disk).unwrap().0.synced_frame(), 2);
}

#[test]
fn a_missing_or_short_file_is_damage() {
    for_seeds(3, |rng| {
        for file in two_frames().files() {
            let (deleted, cut) = (two_frames(), two_frames());
            deleted.delete(file);
            cut.truncate(file, rng);
            assert!(is_damaged(&deleted), "{file:?}");
            assert!(is_damaged(&cut), "{file:?}");
        }
    });
}

#[test]
fn a_missing_segment_that_the_index_has_passed_costs_only_its_payloads() {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    for index in 1..=2 {
        commit(&mut engine, &[applied(A, entries(index..=index, 7000))]);
    }
    engine.flush().unwrap();
    drop(engine);
    disk.delete(MemoryFile::Segment(FIRST));

    let (mut engine, _) = open(&disk).unwrap();
    let damaged = engine.scrub(usize::MAX).unwrap().damaged;
    assert_eq!(damaged, [(A, LogIndex(1))]);
    commit(&mut engine, &[change(A, Change::Repair(entry(1, 1, 7000)))]);
    reclaim_all(&mut engine, false);
    assert_eq!(read_all(&mut engine, A), Ok(entries(1..=2, 7000)));
}

#[test]
fn a_manifest_from_before_the_last_segment_is_damage() {
    let disk = two_frames();
    let old = disk.read_manifest().unwrap().unwrap();
    let (mut engine, _) = open(&disk).unwrap();
    engine.write(&[applied(B, entries(1..=1, 7000))]).unwrap();
    engine.sync().unwrap();
    disk.write_manifest(&old).unwrap();
    assert!(is_damaged(&disk));
}

#[test]
fn a_bad_payload_names_its_offsets_spares_its_neighbours_and_can_be_repaired() {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    commit(&mut engine, &[applied(A, entries(7..=9, 200))]);
    flip(&disk, 350);

    let damaged = Err(ReadError::Damaged {
        index: LogIndex(8),
        from: span(7).end_offset,
        to: span(8).end_offset,
    });
    let mut read = |index| engine.read(&from_index(A, index)).unwrap().into_result();
    assert_eq!(read(7), Ok(entries(7..=7, 200)));
    assert_eq!(read(8), damaged);
    assert_eq!(read(9), Ok(entries(9..=9, 200)));

    let through = LogIndex(7);
    commit(&mut engine, &[change(A, Change::Trim { through })]);
    commit(&mut engine, &[change(A, Change::Repair(entry(8, 2, 200)))]);
    assert_eq!(
        read_all(&mut engine, A),
        damaged,
        "another term repairs nothing"
    );
    commit(&mut engine, &[change(A, Change::Repair(entry(8, 1, 200)))]);
    assert_eq!(read_all(&mut engine, A), Ok(entries(8..=9, 200)));
}

#[test]
fn a_bad_payload_that_is_not_yet_applied_is_damage_at_start_up() {
    let disk = MemoryDisk::new();
    let (mut engine, _) = open(&disk).unwrap();
    commit(
        &mut engine,
        &[change(A, Change::Append(entries(1..=1, 200)))],
    );
    engine.flush().unwrap();
    flip(&disk, 100);
    assert!(is_damaged(&disk));
}

#[test]
fn damage_to_the_index_that_the_scrub_meets_is_remembered() {
    for_seeds(1, |rng| {
        let disk = two_frames();
        let (mut engine, _) = open(&disk).unwrap();
        disk.flip_bit(MemoryFile::Index, rng);
        let scrubbed = engine.scrub(usize::MAX);
        assert!(matches!(scrubbed, Err(DiskError::Damaged(_))));
        assert!(disk.condemned().unwrap().is_some());
    });
}

#[test]
fn the_scrub_writes_a_damaged_manifest_again() {
    for_seeds(1, |rng| {
        let disk = two_frames();
        let (mut engine, _) = open(&disk).unwrap();
        disk.flip_bit(MemoryFile::Manifest, rng);
        engine.scrub(1).unwrap();
        assert_eq!(open(&disk).unwrap().0.synced_frame(), 2);
    });
}
