//! What has committed of the transactions, against which readers and producers are checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use plait::ids::{GroupId, Offset, ProducerId, Service};
use plait::record::Batch;
use plait::replica::Machine;
use plait::storage::{Entry, EntryKind};
use plait::transactions::{Coordinator, Transactor};

use crate::cluster::Cluster;
use crate::counts::Count;

/// A producer and a serial, which each of its records has for a key.
type Transaction = (ProducerId, u64);

#[derive(Default)]
pub struct History {
    /// The shards have no id in common, so one machine follows them all.
    coordinator: Coordinator,
    /// Whether each committed.
    decisions: BTreeMap<Transaction, bool>,
    logs: BTreeMap<GroupId, Vec<(Transaction, Batch)>>,
}

impl History {
    pub fn committed(&mut self, group: GroupId, entry: &Entry) {
        if group.service() == Some(Service::Transactions) && entry.kind == EntryKind::Command {
            self.coordinator.apply(entry);
            let applied = self.coordinator.view();
            for ending in applied.read().active().flat_map(|(_, it)| &it.endings) {
                let marker = ending.marker;
                let before =
                    (self.decisions).insert((marker.producer, marker.serial), marker.commits);
                assert_ne!(before, Some(!marker.commits), "transactions: decided twice");
            }
        } else if entry.kind == EntryKind::Records {
            let batches = Batch::split(entry.payload.clone()).flatten();
            for batch in batches.filter(Batch::is_transactional) {
                let key = || batch.records().next()?.ok()?.key?.first_chunk().copied();
                let serial = batch.marker().map(|marker| marker.serial);
                let serial = serial.or_else(|| key().map(u64::from_be_bytes)).unwrap();
                let transaction = (batch.header().sequence.unwrap().producer, serial);
                self.logs
                    .entry(group)
                    .or_default()
                    .push((transaction, batch));
            }
        }
    }

    pub fn transactor(&self, id: &str) -> Option<Arc<Transactor>> {
        self.coordinator.view().read().get(id).cloned()
    }

    pub fn check_told(&self, producer: ProducerId, serial: u64, commits: bool) {
        let decided = self.decisions.get(&(producer, serial));
        assert_eq!(
            decided,
            Some(&commits),
            "transactions: its producer is told"
        );
    }

    pub fn check_written(&self, group: GroupId, batch: &Batch, offset: Offset) {
        let mut log = self.logs[&group].iter().map(|(_, it)| it.header());
        let found = log.rfind(|header| header.base_offset == offset);
        assert_eq!(
            found.map(|header| header.sequence),
            Some(batch.header().sequence),
            "acknowledgements: g{group} does not hold the batch there"
        );
    }

    /// Reads committed records from any replica, as far as that has applied the log.
    pub fn read(&self, cluster: &mut Cluster, node: usize, group: GroupId) {
        let Some((status, log)) = cluster.partition(node, group).zip(self.logs.get(&group)) else {
            return;
        };
        let stable = status.view.0.stable_offset(status.span);
        let from = Offset(stable.0 - cluster.up_to(20) as i64);
        let aborted = status.view.0.aborted(from, stable);
        for (transaction, batch) in log.iter().filter(|(_, batch)| !batch.is_marker()) {
            let offset = batch.header().base_offset;
            if !(from..stable).contains(&offset) {
                continue;
            }
            let is_committed = self.decisions.get(transaction) == Some(&true);
            if aborted.of(batch).is_some() {
                assert!(!is_committed, "torn transaction: g{group} hides {offset}");
                cluster.counts.note(Count::AbortsSkipped);
            } else {
                assert!(is_committed, "aborted read: g{group} shows {offset}");
            }
        }
    }

    /// Once no coordinator has anything in progress, each write is followed by its own marker.
    pub fn check_at_rest(&self) {
        for (group, log) in &self.logs {
            let mut next_markers = BTreeMap::new();
            for (transaction, batch) in log.iter().rev() {
                if batch.is_marker() {
                    next_markers.insert(transaction.0, transaction.1);
                }
                let next = next_markers.get(&transaction.0);
                assert!(next.is_some(), "hanging transaction: in g{group}");
                assert_eq!(next, Some(&transaction.1), "torn transaction: in g{group}");
            }
        }
    }
}
