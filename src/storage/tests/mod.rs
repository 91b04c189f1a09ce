//! The engine against a model on a disk in memory, and the store on real files.

mod crashes;
mod damage;
mod files;
mod forgeries;
mod formats;
mod model;
mod reclaim;
mod tail;
mod threads;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use super::disk::MemoryDisk;
use super::engine::Engine;
use super::*;
use crate::ids::{GroupId, LogIndex, Offset, Term, Timestamp};

const A: GroupId = GroupId(10);
const B: GroupId = GroupId(11);

/// Runs `test` for each seed. `PLAIT_SEED` picks one, and `PLAIT_SEEDS` sets how many.
fn for_seeds(count: u64, test: impl Fn(&mut SmallRng)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let seeds: Range<u64> = match number("PLAIT_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("PLAIT_SEEDS").unwrap_or(count),
    };
    for seed in seeds {
        let run = std::panic::AssertUnwindSafe(|| test(&mut SmallRng::seed_from_u64(seed)));
        let passed = std::panic::catch_unwind(run).is_ok();
        assert!(passed, "replay with PLAIT_SEED={seed}");
    }
}

/// Offsets rise unevenly, and some entries share an offset or a time with the one before.
fn span(index: u64) -> Span {
    let time = Timestamp(index as i64 / 3 * 10);
    Span {
        end_offset: Offset((index * index / 16 + index / 2) as i64),
        end_bytes: index,
        high_timestamp: time,
        max_timestamp: time,
        written_at: Timestamp(index as i64 / 5),
    }
}

fn entry(index: u64, term: u64, bytes: usize) -> Entry {
    let mut payload = vec![0; bytes];
    SmallRng::seed_from_u64(index << 20 | term).fill_bytes(&mut payload);
    Entry {
        index: LogIndex(index),
        term: Term(term),
        kind: EntryKind::Records,
        span: span(index),
        payload: payload.into(),
    }
}

fn entries(indexes: RangeInclusive<u64>, bytes: usize) -> Vec<Entry> {
    indexes.map(|index| entry(index, 1, bytes)).collect()
}

fn change(group: GroupId, change: Change) -> Write {
    let changes = vec![change];
    Write { group, changes }
}

/// Appends entries that count as applied, so that recovery does not load them.
fn applied(group: GroupId, entries: Vec<Entry>) -> Write {
    let applied = entries.last().unwrap().index;
    let keys = vec![(Bytes::from("last"), Some(applied.to_string().into()))];
    let changes = vec![
        Change::Append(entries),
        Change::Checkpoint { applied, keys },
    ];
    Write { group, changes }
}

fn from_index(group: GroupId, index: u64) -> Read {
    Read {
        group,
        within: LogIndex(index)..=LogIndex(u64::MAX),
        seek: Seek::First,
        max_bytes: usize::MAX,
    }
}

fn open(disk: &Arc<MemoryDisk>) -> Result<(Engine, Vec<RecoveredGroup>), OpenError> {
    let mut groups = Vec::new();
    let engine = Engine::open(disk.clone(), Tuning::TINY, 7, &mut |one| groups.push(one))?;
    Ok((engine, groups))
}

fn commit(engine: &mut Engine, writes: &[Write]) {
    engine.write(writes).unwrap();
    engine.sync().unwrap();
    engine.index().unwrap();
}

fn reclaim_all(engine: &mut Engine, pressed: bool) {
    commit(engine, &[]);
    for _ in 0..1000 {
        if !engine.reclaim(pressed).unwrap() {
            return;
        }
        commit(engine, &[]);
    }
    panic!("reclaim never ends");
}

fn read_all(engine: &mut Engine, group: GroupId) -> Result<Vec<Entry>, ReadError> {
    engine.read(&from_index(group, 0)).unwrap().into_result()
}
