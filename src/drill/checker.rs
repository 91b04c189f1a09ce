//! Holds what the canary was told against what each replica has.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::record::{Fate, Write};
use crate::client::drills::ReplicaReading;
use crate::ids::{NodeId, Offset};

/// The offset and id of each record, in the replica's order. `None` if it could not be read.
pub(super) type Reading = (NodeId, Option<Vec<(Offset, u64)>>);

/// A write counts once, on however many replicas it is wrong.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    /// Answered as not written, and there all the same.
    pub phantoms: u64,
    pub replicas_differ: bool,
    pub replicas: Vec<ReplicaReading>,
}

pub(super) fn check(writes: &[Write], readings: &[Reading]) -> Findings {
    let mut by_end = Vec::from_iter(writes.iter().filter(|write| write.is_acknowledged()));
    by_end.sort_by(|a, b| a.ended_ms.total_cmp(&b.ended_ms));
    let mut by_start = by_end.clone();
    by_start.sort_by(|a, b| a.sent_ms.total_cmp(&b.sent_ms));

    let [mut lost, mut duplicated, mut reordered, mut phantoms] = [(); 4].map(|()| BTreeSet::new());
    let logs = Vec::from_iter(readings.iter().filter_map(|(_, log)| log.as_ref()));
    for log in &logs {
        let mut found = HashMap::new();
        for &(offset, id) in log.iter().rev() {
            if found.insert(id, offset).is_some() {
                duplicated.insert(id);
            }
        }
        for write in writes {
            let kind = match (write.fate, found.get(&write.id)) {
                (Fate::Written(_), None) => &mut lost,
                (Fate::Written(told), Some(&at)) if told != at => &mut reordered,
                (Fate::NotWritten, Some(_)) => &mut phantoms,
                _ => continue,
            };
            kind.insert(write.id);
        }
        // Writes that were under way at the same time may land in either order.
        let (mut earlier, mut furthest) = (by_end.iter().peekable(), None);
        for write in &by_start {
            while let Some(done) = earlier.next_if(|done| done.ended_ms < write.sent_ms) {
                furthest = furthest.max(found.get(&done.id));
            }
            if found.get(&write.id).is_some_and(|at| Some(at) < furthest) {
                reordered.insert(write.id);
            }
        }
    }
    let replicas = readings.iter().map(|(node, log)| ReplicaReading {
        node: *node,
        records: log.as_ref().map(|log| log.len() as u64),
    });
    Findings {
        lost: lost.len() as u64,
        duplicated: duplicated.len() as u64,
        reordered: reordered.len() as u64,
        phantoms: phantoms.len() as u64,
        replicas_differ: logs.windows(2).any(|pair| pair[0] != pair[1]),
        replicas: replicas.collect(),
    }
}
