//! Damage to real files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::threads::{Node, Tokens, wait_until};
use super::*;

/// A closed store, whose log is in its first segment and in one table of the index.
fn filled(count: u64, bytes: usize) -> Node {
    let node = Node::new();
    let (store, _) = node.open().unwrap();
    store.write(applied(A, entries(1..=count, bytes)), None);
    node
}

fn flip(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 4], offset).unwrap();
    file.sync_all().unwrap();
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

fn cut(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(size(path) / 2).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[track_caller]
fn assert_damaged(node: &Node, what: &str) {
    let opened = node.open().map(|(_, groups)| groups.len());
    let damaged = matches!(opened, Err(OpenError::Damaged(_)));
    assert!(damaged, "{what}: {opened:?}");
}

#[test]
fn a_flipped_cut_or_deleted_file_is_damage() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm); 3] = [
        ("flipped", |path| flip(path, size(path) / 2)),
        ("cut", cut),
        ("deleted", delete),
    ];
    for (folder, part) in [
        ("journal", "MANIFEST"),
        ("journal", ".seg"),
        ("index", "MANIFEST"),
        ("index", "CURRENT"),
        ("index", ".sst"),
    ] {
        // A flipped bit in an indexed segment costs only an entry.
        for (how, harm) in harms.into_iter().skip(usize::from(part == ".seg")) {
            let node = filled(100, 400);
            harm(node.files(folder, part).last().unwrap());
            assert_damaged(&node, &format!("{folder}/{part} {how}"));
        }
    }
}

#[test]
fn either_folder_without_the_other_is_damage_and_neither_is_a_first_start() {
    assert!(!Store::exists(Node::new().dir.path()));
    for [first, second] in [["journal", "index"], ["index", "journal"]] {
        let node = filled(1, 10);
        fs::remove_dir_all(node.dir.path().join(first)).unwrap();
        assert!(Store::exists(node.dir.path()));
        assert_damaged(&node, first);
        assert_damaged(&node, "the second time");
        fs::remove_dir_all(node.dir.path().join(second)).unwrap();
        assert!(!Store::exists(node.dir.path()));
    }
}

#[test]
fn a_store_that_is_set_aside_is_kept_until_it_is_discarded() {
    let node = filled(1, 10);
    let dir = node.dir.path();
    let first = Store::set_aside(dir).unwrap();
    assert!(!Store::exists(dir));
    assert_eq!(node.open().unwrap().1, []);

    let second = Store::set_aside(dir).unwrap();
    assert!(first != second && Store::exists(&first) && Store::exists(&second));
    Store::discard_set_aside(dir).unwrap();
    Store::discard_set_aside(dir).unwrap();
    assert!(!first.exists() && !second.exists());
}

#[test]
fn a_store_that_is_in_use_is_refused_but_not_called_damaged() {
    let node = Node::new();
    let _first = node.open().unwrap();
    wait_until("there is a spare", || {
        node.files("journal", ".seg").len() == 2
    });
    assert!(matches!(node.open(), Err(OpenError::Unusable(_))));
}

#[tokio::test]
async fn frames_that_the_index_lacks_are_replayed_from_real_files() {
    let node = filled(1, 1000);
    let index = node.dir.path().join("index");
    let saved: Vec<_> = [node.files("index", ""), node.files("journal", "MANIFEST")]
        .concat()
        .into_iter()
        .map(|path| (fs::read(&path).unwrap(), path))
        .collect();
    let (store, _) = node.open().unwrap();
    store.write(applied(A, entries(2..=50, 1000)), None);
    drop(store);

    // What a kill leaves: the new frames, and everything else as it was.
    fs::remove_dir_all(&index).unwrap();
    fs::create_dir(&index).unwrap();
    for (bytes, path) in saved {
        fs::write(path, bytes).unwrap();
    }
    let (store, _) = node.open().unwrap();
    let found = store.read(from_index(A, 0)).await;
    assert!(found.unwrap() == entries(1..=50, 1000));
}

#[tokio::test]
async fn the_scrub_finds_a_bad_payload_that_nobody_reads() {
    let node = filled(3, 1000);
    flip(&node.files("journal", ".seg")[0], 1500);
    let (store, _) = node.open().unwrap();
    wait_until("the scrub reports", || !node.damage.lock().is_empty());
    assert_eq!(node.damage.lock()[0], (A, LogIndex(2)));
    let bad = store.read(from_index(A, 2)).await;
    assert!(matches!(bad, Err(ReadError::Damaged { .. })));

    store.write(change(A, Change::Repair(entry(2, 1, 1000))), None);
    store.barrier().await;
    assert_eq!(store.read(from_index(A, 0)).await, Ok(entries(1..=3, 1000)));
    assert!(node.failures.lock().is_empty());
}

#[tokio::test]
async fn damage_to_the_index_met_while_running_stops_the_store_and_is_remembered() {
    let mut node = filled(500, 400);
    node.tuning.verify_bytes = 0;
    node.tuning.scrub_rest = Tuning::NODE.scrub_rest;
    let table = node.files("index", ".sst").pop().unwrap();
    let middle = size(&table) / 2;
    flip(&table, middle);

    let (store, _) = node.open().unwrap();
    let found = store.read(from_index(A, 0)).await;
    assert!(matches!(found, Err(ReadError::Failed(_))));
    wait_until("the failure is told", || node.failures.lock().len() == 1);
    let tokens = Arc::new(Tokens::default());
    store.write(change(B, Change::Destroy), Some((tokens.clone(), 1)));
    drop(store);
    assert!(tokens.0.lock().is_empty());

    flip(&table, middle);
    assert_damaged(&node, "after the bit came back");
}

#[test]
fn deleting_the_segment_that_is_being_written_stops_the_store() {
    let node = filled(1, 10);
    let (store, _) = node.open().unwrap();
    delete(&node.files("journal", ".seg")[0]);
    wait_until("the store fails", || node.failures.lock().len() == 1);
    drop(store);
    assert_damaged(&node, "a deleted segment");
}
