//! What a store should hold, written as plainly as possible, and random work to give it.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::IteratorRandom;

use super::*;
use crate::ids::ReplicaId;

pub const GROUPS: RangeInclusive<u64> = 1..=4;

#[derive(Clone, Default)]
pub struct Model {
    groups: BTreeMap<GroupId, Group>,
}

#[derive(Clone, Default)]
struct Group {
    hard_state: HardState,
    applied: LogIndex,
    last: LogIndex,
    keys: BTreeMap<Bytes, Bytes>,
    rows: BTreeMap<LogIndex, Entry>,
}

impl Model {
    pub fn apply(&mut self, write: &Write) {
        for change in write.changes.clone() {
            match change {
                Change::Destroy => drop(self.groups.remove(&write.group)),
                Change::Repair(_) | Change::Rewrite(_)
                    if !self.groups.contains_key(&write.group) => {}
                change => self.groups.entry(write.group).or_default().apply(change),
            }
        }
    }

    pub fn rows(&self, group: GroupId) -> Vec<Entry> {
        let group = self.groups.get(&group).into_iter();
        group.flat_map(|one| one.rows.values().cloned()).collect()
    }

    pub fn read(&self, read: &Read) -> Vec<Entry> {
        expected(self.rows(read.group), read)
    }

    pub fn recovered(&self) -> Vec<RecoveredGroup> {
        let recovered = self.groups.iter().map(|(&id, group)| {
            let unapplied = |row: &&Entry| row.index > group.applied && row.index <= group.last;
            let highest = group.rows.keys().next_back().copied();
            RecoveredGroup {
                group: id,
                hard_state: group.hard_state,
                applied: group.applied,
                keys: group.keys.clone().into_iter().collect(),
                entries: group.rows.values().filter(unapplied).cloned().collect(),
                staged_through: highest.filter(|&highest| highest > group.last),
            }
        });
        recovered.collect()
    }

    /// The payload bytes that are too large for their rows.
    pub fn placed_bytes(&self) -> u64 {
        let rows = self.groups.values().flat_map(|group| group.rows.values());
        let sizes = rows.map(|row| row.payload.len());
        let placed = sizes.filter(|&bytes| bytes > Tuning::TINY.inline_bytes);
        placed.sum::<usize>() as u64
    }

    /// Makes up a frame's worth of writes, and applies them.
    pub fn random_writes(&mut self, rng: &mut SmallRng) -> Vec<Write> {
        let mut writes = Vec::new();
        for _ in 0..rng.random_range(1..4) {
            let group = GroupId(rng.random_range(GROUPS));
            let mut changes = Vec::new();
            for _ in 0..rng.random_range(1..4) {
                let blank = Group::default();
                let one = self.groups.get(&group).unwrap_or(&blank).random_change(rng);
                self.apply(&change(group, one.clone()));
                changes.push(one);
            }
            writes.push(Write { group, changes });
        }
        writes
    }

    pub fn random_read(&self, rng: &mut SmallRng) -> Read {
        let group = GroupId(rng.random_range(GROUPS));
        let top = self.rows(group).last().map_or(0, |row| row.index.0);
        random_read(group, top, rng)
    }
}

pub fn random_read(group: GroupId, top: u64, rng: &mut SmallRng) -> Read {
    let near = span(rng.random_range(0..top + 3));
    Read {
        group,
        within: LogIndex(rng.random_range(0..top / 2 + 2))
            ..=LogIndex(rng.random_range(0..top * 2 + 2)),
        seek: match rng.random_range(0..6) {
            4 => Seek::LatestTime,
            5 => Seek::Beyond {
                written_at: near.written_at,
                end_bytes: rng.random_range(0..top + 3),
            },
            0 => Seek::First,
            1 => Seek::Time(Timestamp(near.high_timestamp.0 - rng.random_range(0..2))),
            _ => Seek::Offset(Offset(near.end_offset.0 - rng.random_range(0..2))),
        },
        max_bytes: rng.random_range(0..3000),
    }
}

/// What a read of these rows returns.
pub fn expected(rows: Vec<Entry>, read: &Read) -> Vec<Entry> {
    let within = rows
        .into_iter()
        .filter(|row| read.within.contains(&row.index));
    let latest = within.clone().map(|row| row.span.max_timestamp).max();
    let sought = within.skip_while(|row| match read.seek {
        Seek::First => false,
        Seek::Offset(offset) => row.span.end_offset <= offset,
        Seek::Time(time) => row.span.max_timestamp < time,
        Seek::LatestTime => Some(row.span.max_timestamp) < latest,
        Seek::Beyond {
            written_at,
            end_bytes,
        } => row.span.written_at <= written_at || row.span.end_bytes <= end_bytes,
    });
    let (mut taken, mut bytes) = (Vec::new(), 0);
    for row in sought {
        bytes += row.payload.len();
        if !taken.is_empty() && bytes > read.max_bytes {
            break;
        }
        taken.push(row);
    }
    taken
}

impl Group {
    fn apply(&mut self, change: Change) {
        let keyed = |entries: Vec<Entry>| entries.into_iter().map(|entry| (entry.index, entry));
        match change {
            Change::HardState(state) => self.hard_state = state,
            Change::Append(entries) => {
                self.rows.retain(|&index, _| index < entries[0].index);
                self.last = entries.last().unwrap().index;
                self.rows.extend(keyed(entries));
            }
            Change::Truncate { after } => {
                self.rows.retain(|&index, _| index <= after);
                self.last = after;
            }
            Change::Stage(entries) => self.rows.extend(keyed(entries)),
            Change::Checkpoint { applied, keys } => {
                self.applied = applied;
                for (key, value) in keys {
                    match value {
                        Some(value) => self.keys.insert(key, value),
                        None => self.keys.remove(&key),
                    };
                }
            }
            Change::Install { applied, keys } => {
                self.rows.retain(|&index, _| index <= applied);
                (self.applied, self.last) = (applied, applied);
                self.keys = keys.into_iter().collect();
            }
            Change::Trim { through } => self.rows.retain(|&index, _| index > through),
            // It can only put back what was there.
            Change::Repair(_) => {}
            Change::Rewrite(entries) => {
                for entry in entries {
                    if self.rows.get(&entry.index).map(|row| row.term) == Some(entry.term) {
                        match entry.payload.is_empty() {
                            true => self.rows.remove(&entry.index),
                            false => self.rows.insert(entry.index, entry),
                        };
                    }
                }
            }
            Change::Destroy => unreachable!("the model removes the group"),
        }
    }

    fn random_change(&self, rng: &mut SmallRng) -> Change {
        let last = self.last.0;
        let top = self.rows.keys().next_back().map_or(last, |i| i.0.max(last));
        let recent = |rng: &mut SmallRng| rng.random_range(last.saturating_sub(4)..=last);
        let key = |rng: &mut SmallRng| Bytes::from(vec![0xFF; rng.random_range(0..4)]);
        let value = |rng: &mut SmallRng| Bytes::from(rng.random::<u16>().to_string());
        match rng.random_range(0..100) {
            0..10 => Change::HardState(HardState {
                term: Term(rng.random()),
                vote: ReplicaId(rng.random()),
                commit: LogIndex(recent(rng)),
            }),
            10..58 => {
                let after = if rng.random_bool(0.9) {
                    last
                } else {
                    recent(rng)
                };
                let indexes = after + 1..=after + rng.random_range(1..4);
                Change::Append(indexes.map(|index| random_entry(index, rng)).collect())
            }
            58..61 => Change::Truncate {
                after: LogIndex(if rng.random_bool(0.9) { recent(rng) } else { 0 }),
            },
            61..66 => {
                let indexes = [top + rng.random_range(1..3), top + rng.random_range(3..40)];
                Change::Stage(indexes.map(|index| random_entry(index, rng)).to_vec())
            }
            66..84 => Change::Checkpoint {
                applied: LogIndex(recent(rng)),
                keys: vec![(key(rng), rng.random_bool(0.7).then(|| value(rng)))],
            },
            84..88 => Change::Install {
                applied: LogIndex(rng.random_range(last..=top + 1)),
                keys: vec![(key(rng), value(rng))],
            },
            88..94 => Change::Trim {
                through: LogIndex(rng.random_range(0..=top)),
            },
            94..96 => match self.rows.values().choose(rng) {
                Some(row) if rng.random() => Change::Repair(row.clone()),
                row => Change::Repair(random_entry(row.map_or(1, |row| row.index.0), rng)),
            },
            96..99 => {
                let indexes = (rng.random_range(0..=last)..=last).take(6);
                Change::Rewrite(indexes.map(|index| random_entry(index, rng)).collect())
            }
            _ => Change::Destroy,
        }
    }
}

fn random_entry(index: u64, rng: &mut SmallRng) -> Entry {
    let bytes = match rng.random_range(0..200) {
        0 => rng.random_range(8_000..12_000),
        1..10 => 0,
        10..60 => rng.random_range(1..40),
        _ => rng.random_range(30..400),
    };
    let mut entry = entry(index, rng.random_range(1..3), bytes);
    entry.kind = [
        EntryKind::Records,
        EntryKind::Command,
        EntryKind::Membership,
    ][bytes % 3];
    if rng.random_bool(0.03) {
        // Sectors of zeros that were written must not look torn.
        entry.payload = vec![0; 1200].into();
    }
    entry
}
