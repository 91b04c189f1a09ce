//! The running store, on real files and RocksDB.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::model::{GROUPS, Model};
use super::*;
use crate::fault::{Switches, Vitals};
use crate::ids::Moment;

const SMALL: Tuning = Tuning {
    segment_bytes: 256 << 10,
    frame_bytes: 64 << 10,
    replay_bytes: 1 << 20,
    scan_rows: 64,
    scrub_rest: Duration::ZERO,
    ..Tuning::NODE
};

/// A data directory, and what its store has reported.
pub struct Node {
    pub dir: TempDir,
    pub tuning: Tuning,
    pub damage: Arc<Mutex<Vec<(GroupId, LogIndex)>>>,
    pub failures: Arc<Mutex<Vec<String>>>,
    disk_reserve_bytes: u64,
    vitals: Arc<Vitals>,
    switches: Arc<Switches>,
}

impl Node {
    pub fn new() -> Self {
        Self {
            dir: tempfile::tempdir().unwrap(),
            tuning: SMALL,
            damage: Arc::default(),
            failures: Arc::default(),
            disk_reserve_bytes: 0,
            vitals: Arc::default(),
            switches: Arc::default(),
        }
    }

    pub fn open(&self) -> Result<(Store, Vec<RecoveredGroup>), OpenError> {
        let (damage, failures) = (self.damage.clone(), self.failures.clone());
        let options = Options {
            data_dir: self.dir.path().into(),
            index_memory_bytes: 16 << 20,
            queue_bytes: 1 << 20,
            disk_reserve_bytes: self.disk_reserve_bytes,
            vitals: self.vitals.clone(),
            switches: self.switches.clone(),
            on_damage: Box::new(move |group, index| damage.lock().push((group, index))),
            on_failure: Box::new(move |reason| failures.lock().push(reason)),
        };
        let mut groups = Vec::new();
        let store = Store::open_tuned(options, self.tuning, &mut |group| groups.push(group))?;
        Ok((store, groups))
    }

    /// The files of a folder whose names hold `part`, in order.
    pub fn files(&self, folder: &str, part: &str) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.dir.path().join(folder)).unwrap();
        let files = files.map(Result::unwrap);
        let named = files.filter(|file| file.file_name().to_string_lossy().contains(part));
        let mut paths: Vec<PathBuf> = named.map(|file| file.path()).collect();
        paths.sort();
        paths
    }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Default)]
pub struct Tokens(pub Mutex<Vec<u64>>);

impl Synced for Tokens {
    fn synced(&self, token: u64) {
        self.0.lock().push(token);
    }
}

#[tokio::test]
async fn random_work_matches_the_model_across_restarts_while_reclaim_runs() {
    let rng = &mut SmallRng::seed_from_u64(1);
    let (mut node, mut model) = (Node::new(), Model::default());
    node.tuning.inline_bytes = Tuning::TINY.inline_bytes;
    node.tuning.segment_bytes = 64 << 10;
    for _ in 0..4 {
        let (store, groups) = node.open().unwrap();
        assert_eq!(groups, model.recovered());
        for _ in 0..150 {
            for write in model.random_writes(rng) {
                store.write(write, None);
            }
            store.barrier().await;
            let read = model.random_read(rng);
            assert_eq!(store.read(read.clone()).await, Ok(model.read(&read)));
        }
        for group in GROUPS.map(GroupId) {
            let found = store.read(from_index(group, 0)).await;
            assert_eq!(found, Ok(model.rows(group)));
        }
    }
    assert!(node.damage.lock().is_empty() && node.failures.lock().is_empty());
}

#[tokio::test]
async fn a_consumer_never_reads_a_row_that_an_unindexed_frame_has_replaced() {
    let node = Node::new();
    let (store, _) = node.open().unwrap();
    store.write(applied(A, entries(1..=8, 1000)), None);
    store.write(change(A, Change::Append(entries(9..=12, 1000))), None);
    store.barrier().await;
    assert_eq!(store.read(from_index(A, 0)).await.unwrap().len(), 12);

    let replacements = Vec::from_iter((9..=12).map(|index| entry(index, 2, 1000)));
    store.write(applied(A, replacements.clone()), None);
    store.barrier().await;
    let mut found = Vec::new();
    while found.len() < 11 {
        let offset = found
            .last()
            .map_or(Offset(0), |it: &Entry| it.span.end_offset);
        let seek = Seek::Offset(offset);
        let read = store.read_backlog(Read {
            seek,
            ..from_index(A, 0)
        });
        let rows = read.await.unwrap();
        assert!(!rows.is_empty());
        found.extend(rows);
    }
    assert_eq!(found, [entries(2..=8, 1000), replacements].concat());
}

#[tokio::test]
async fn closing_syncs_what_is_queued_in_order_and_drops_what_comes_later() {
    let node = Node::new();
    let (store, _) = node.open().unwrap();
    let tokens = Arc::new(Tokens::default());
    let write = |index| {
        let write = applied(A, entries(index..=index, 1000));
        store.write(write, Some((tokens.clone(), index)));
    };
    (1..=500).for_each(write);
    store.close();
    write(501);
    assert_eq!(*tokens.0.lock(), Vec::from_iter(1..=500));
    assert!(store.read(from_index(A, 0)).await.is_err());

    let (reopened, _) = node.open().unwrap();
    assert_eq!(reopened.synced_frame(), store.synced_frame());
    let found = reopened.read(from_index(A, 0)).await;
    assert_eq!(found, Ok(entries(1..=500, 1000)));
}

#[tokio::test]
async fn an_entry_larger_than_a_segment_is_kept() {
    let node = Node::new();
    let log = vec![entry(1, 1, 700), entry(2, 1, 9 << 20), entry(3, 1, 700)];
    let (store, _) = node.open().unwrap();
    for entry in log.clone() {
        store.write(change(A, Change::Append(vec![entry])), None);
        store.barrier().await;
    }
    drop(store);
    assert!(node.open().unwrap().1[0].entries == log);
}

#[tokio::test]
async fn ten_thousand_groups_come_and_go_at_once() {
    let node = Node::new();
    let groups = || (100..10_100).map(GroupId);
    let (store, _) = node.open().unwrap();
    groups().for_each(|group| store.write(applied(group, entries(1..=1, 20)), None));
    drop(store);

    let (store, found) = node.open().unwrap();
    assert!(found.iter().map(|found| found.group).eq(groups()));
    assert!(found.iter().all(|found| found.keys.len() == 1));
    groups().for_each(|group| store.write(change(group, Change::Destroy), None));
    drop(store);
    assert_eq!(node.open().unwrap().1, []);
}

#[tokio::test]
async fn a_hung_disk_acknowledges_nothing_shows_in_the_vitals_and_holds_writers_back() {
    let node = Node::new();
    let (store, _) = node.open().unwrap();
    let tokens = Arc::new(Tokens::default());
    let (hang, began) = (Duration::from_secs(1), Instant::now());
    node.switches.hang_disk.throw(hang);
    let write = applied(A, entries(1..=2, 1 << 20));
    store.write(write, Some((tokens.clone(), 1)));

    // On a slow machine the hang may end first, and then there is nothing to check.
    let is_over = || began.elapsed() >= hang;
    let stalled = || node.vitals.stalled(Moment::now(), Duration::ZERO);
    wait_until("the writer stalls", || stalled().is_some() || is_over());
    assert!(store.room().now_or_never().is_none() || is_over());
    assert!(tokens.0.lock().is_empty() || is_over());

    store.room().await;
    store.barrier().await;
    assert!(is_over());
    assert_eq!(*tokens.0.lock(), [1]);
    wait_until("the writer rests", || stalled().is_none());
}

#[tokio::test]
async fn an_idle_store_gives_back_a_deleted_group_while_its_neighbour_is_read() {
    let node = Node::new();
    let (store, _) = node.open().unwrap();
    for index in 1..=300 {
        store.write(applied(A, entries(index..=index, 600)), None);
        store.write(applied(B, entries(index..=index, 20_000)), None);
    }
    store.barrier().await;
    assert!(node.files("journal", ".seg").len() > 20);
    store.write(change(B, Change::Destroy), None);

    let (kept, deadline) = (
        entries(1..=300, 600),
        Instant::now() + Duration::from_secs(60),
    );
    while node.files("journal", ".seg").len() > 7 {
        assert!(Instant::now() < deadline, "the space never came back");
        assert!(store.read(from_index(A, 0)).await.unwrap() == kept);
    }
    drop(store);
    let (store, _) = node.open().unwrap();
    assert!(store.read(from_index(A, 0)).await.unwrap() == kept);
}

#[tokio::test]
async fn a_disk_under_its_reserve_has_no_space_for_records_but_still_takes_writes() {
    let mut node = Node::new();
    assert!(node.open().unwrap().0.has_space());
    node.disk_reserve_bytes = u64::MAX;
    let (store, _) = node.open().unwrap();
    assert!(!store.has_space());
    store.write(applied(A, entries(1..=1, 10)), None);
    store.barrier().await;
    assert_eq!(store.read(from_index(A, 0)).await, Ok(entries(1..=1, 10)));
}
