//! Writes with idempotency keys, some at an expected offset, and repeats them at any time.

use std::collections::BTreeMap;

use plait::ids::{GroupId, Offset};
use plait::partition::{Guard, Key, Layout, Partition, Rejection, Request};
use plait::record::{Batch, Record};
use plait::replica::Ask;
use plait::storage::{Entry, EntryKind};
use rand::Rng;

use super::{Me, Workload, any_partition, reply_of};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome};
use crate::counts::Count;

const MARK: &[u8] = b"keyed ";

#[derive(Default)]
pub struct Keyed {
    /// A write's place here is its key, and the tag of all its attempts.
    writes: Vec<Write>,
    ends: BTreeMap<GroupId, Offset>,
}

struct Write {
    group: GroupId,
    expected_offset: Option<Offset>,
    committed_at: Option<Offset>,
}

impl Keyed {
    fn send(&self, cluster: &mut Cluster, me: Me, number: usize) {
        let write = &self.writes[number];
        let guard = Guard {
            key: Key {
                digest: (number as u128).to_be_bytes(),
                fingerprint: 0,
                layout: Layout {
                    partitions: 1,
                    max_batch_bytes: 1000,
                },
            },
            expected_offset: write.expected_offset,
        };
        let record = Record {
            value: Some([MARK, &number.to_be_bytes()].concat().into()),
            ..Default::default()
        };
        let (batch, node) = (Batch::build(&[record], None), cluster.route(write.group));
        let request = Request::Guarded(guard, Some(batch), cluster.wall_clock(node));
        let ticket = me.ticket(number as u64);
        cluster.ask::<Partition>(node, write.group, Ask::Change(request), ticket);
    }
}

impl Workload for Keyed {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        if winding_down {
            return None;
        }
        if let Some(group) = any_partition(cluster) {
            for _ in 0..cluster.rng.random_range(1..=2) {
                let end = self.ends.get(&group).copied().unwrap_or_default();
                self.writes.push(Write {
                    group,
                    expected_offset: cluster.rng.random_ratio(1, 3).then_some(end),
                    committed_at: None,
                });
                self.send(cluster, me, self.writes.len() - 1);
            }
            // One that may be in flight, and one that may have been through a snapshot.
            for reach in [4, self.writes.len()] {
                let back = cluster.rng.random_range(0..reach.min(self.writes.len()));
                self.send(cluster, me, self.writes.len() - 1 - back);
            }
        }
        Some(cluster.up_to(800 * MS))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let write = &self.writes[tag as usize];
        let (group, committed_at) = (write.group, write.committed_at);
        match reply_of::<Partition>(outcome) {
            Ok(Ok(offset)) => {
                assert_eq!(committed_at, Some(offset), "keys: g{group} lacks it there");
                cluster.counts.note(Count::KeyedWrites);
            }
            Ok(Err(Rejection::UnexpectedOffset { expected, end })) if end > expected => {
                assert_eq!(committed_at, None, "keys: g{group} holds a refused write");
                cluster.counts.note(Count::UnexpectedOffsets);
            }
            Ok(Err(rejection)) => panic!("keys: g{group} answers {rejection:?}"),
            Err(_) => {}
        }
    }

    fn committed(&mut self, group: GroupId, entry: &Entry) {
        if entry.kind != EntryKind::Records {
            return;
        }
        self.ends.insert(group, entry.span.end_offset);
        let batches = Batch::split(entry.payload.clone()).flatten();
        for record in batches.flat_map(|batch| batch.records().flatten()) {
            let value = record.value.unwrap_or_default();
            if let Some(number) = value.strip_prefix(MARK) {
                let write = &mut self.writes[usize::from_be_bytes(number.try_into().unwrap())];
                let first_time = write.committed_at.replace(record.offset);
                assert_eq!(first_time, None, "keys: g{group} holds a write twice");
                let expected = write.expected_offset.unwrap_or(record.offset);
                assert_eq!(record.offset, expected, "keys: g{group} broke a condition");
            }
        }
    }
}
