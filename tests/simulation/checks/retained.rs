//! What must hold of a partition whose old records may be dropped or compacted.

use std::collections::BTreeMap;

use bytes::Bytes;
use plait::ids::{GroupId, LogIndex, Offset};
use plait::record::{Batch, Record};
use plait::storage::{Entry, EntryKind, Read, Seek};

use crate::cluster::Cluster;
use crate::counts::Count;

fn records<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> impl Iterator<Item = Record> {
    let entries = entries
        .into_iter()
        .filter(|it| it.kind == EntryKind::Records);
    let batches = entries.flat_map(|entry| Batch::split(entry.payload.clone()));
    let records = batches.flat_map(|batch| batch.expect("it holds whole batches").records());
    records.map(|record| record.expect("they hold whole records"))
}

/// Whether a row is the entry, or what compaction may leave of it.
pub fn is_left_of(row: &Entry, entry: &Entry) -> bool {
    let mut written = records([entry]);
    let place = |it: &Entry| {
        (
            it.kind,
            it.span.end_offset,
            it.span.end_bytes,
            it.span.written_at,
        )
    };
    let is_part = row.kind == EntryKind::Records
        && place(row) == place(entry)
        && records([row]).all(|left| written.any(|record| record == left));
    row == entry || row.term == entry.term && (is_part || row.payload.is_empty())
}

/// What a reader ends up with: each key's latest value, and every record without a key.
fn table(records: impl Iterator<Item = Record>) -> BTreeMap<Result<Bytes, Offset>, Offset> {
    let mut table = BTreeMap::new();
    for record in records {
        match (record.key, record.value) {
            (Some(key), None) => table.remove(&Ok(key)),
            (key, _) => table.insert(key.ok_or(record.offset), record.offset),
        };
    }
    table
}

/// Checks the disk of a replica that has applied and synced the whole log. Returns its records
/// from the start on, unless one is damaged.
pub fn check_retained(cluster: &mut Cluster, node: usize, group: GroupId) -> Option<Vec<Record>> {
    let status = cluster.partition(node, group)?;
    let start = status.view.0.start_offset();
    let (mut rows, mut from) = (Vec::new(), LogIndex(0));
    loop {
        let read = Read {
            group,
            within: from..=status.applied,
            seek: Seek::First,
            max_bytes: usize::MAX,
        };
        let more = cluster.read(node, &read).ok()?;
        let Some(last) = more.last() else { break };
        from = last.index.next();
        rows.extend(more);
    }
    let committed = |index| {
        cluster
            .raft
            .committed(group, index)
            .expect("it was applied")
    };
    for row in &rows {
        assert!(
            is_left_of(row, committed(row.index)),
            "retention: g{group} n{node} invents {row:?}"
        );
    }
    let is_kept = |record: &Record| record.offset >= start;
    let left = Vec::from_iter(records(&rows).filter(is_kept));
    let written = records((2..=status.applied.0).map(|index| committed(LogIndex(index))));
    assert_eq!(
        table(left.iter().cloned()),
        table(written.filter(is_kept)),
        "retention: g{group} n{node} has lost a record, or brought a deleted key back"
    );
    cluster.counts.note(Count::TablesCompared);
    Some(left)
}
