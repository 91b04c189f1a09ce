//! Reads partitions from whichever replica believes that it leads, and confirms their ends.

use std::collections::BTreeMap;

use plait::ids::{GroupId, LogIndex, Offset};
use plait::partition::Partition;
use plait::record::Batch;
use plait::replica::Ask;
use plait::storage::{Entry, EntryKind, Read, Seek};

use super::{Me, Workload, any_partition};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome};
use crate::counts::Count;

#[derive(Default)]
pub struct Consumer {
    positions: BTreeMap<GroupId, Offset>,
    /// By tag: who was asked, and how far the group had committed by then.
    confirmations: Vec<(usize, GroupId, LogIndex)>,
}

impl Consumer {
    fn fetch(&mut self, cluster: &mut Cluster, node: usize, group: GroupId) {
        let Some(hosted) = cluster.replica(node, group).filter(|it| it.status.serving) else {
            return;
        };
        let position = self.positions.entry(group).or_default();
        let read = Read {
            group,
            within: LogIndex(0)..=hosted.status.applied,
            seek: Seek::Offset(*position),
            max_bytes: 1000,
        };
        let is_behind = *position < hosted.status.span.end_offset;
        let cached = hosted.core.tail().read(&read);
        let Some(entries) = cached.or_else(|| cluster.read(node, &read).ok()) else {
            return;
        };
        assert_eq!(
            is_behind,
            !entries.is_empty(),
            "consumers: g{group} at {position}"
        );
        for entry in entries {
            // What has committed never changes, so it cannot vanish.
            let committed = cluster.raft.committed(group, entry.index);
            assert_eq!(committed, Some(&entry), "consumers: g{group} served it");
            pass(position, group, entry);
            cluster.counts.note(Count::Consumed);
        }
    }
}

fn pass(position: &mut Offset, group: GroupId, entry: Entry) {
    if entry.kind == EntryKind::Records {
        for batch in Batch::split(entry.payload).flatten() {
            let header = batch.header();
            assert_eq!(
                header.base_offset, *position,
                "consumers: g{group} has a gap"
            );
            position.0 += i64::from(header.offset_count);
        }
    }
    assert_eq!(
        entry.span.end_offset, *position,
        "consumers: g{group} has a gap"
    );
}

impl Workload for Consumer {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        if winding_down {
            return None;
        }
        if let Some(group) = any_partition(cluster) {
            let node = cluster.route(group);
            self.fetch(cluster, node, group);
            let ticket = me.ticket(self.confirmations.len() as u64);
            let committed = cluster.raft.committed_through(group);
            self.confirmations.push((node, group, committed));
            cluster.ask::<Partition>(node, group, Ask::Confirm, ticket);
        }
        Some(cluster.up_to(300 * MS))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let (node, group, committed) = self.confirmations[tag as usize];
        if outcome.is_ok() {
            let applied = cluster.replica(node, group).map(|it| it.status.applied);
            assert!(
                applied >= Some(committed),
                "fresh reads: g{group} n{node} confirmed {applied:?}, after {committed} committed"
            );
            cluster.counts.note(Count::Confirmed);
        }
    }
}
