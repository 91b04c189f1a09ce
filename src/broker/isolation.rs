//! What a reader is shown of transactions.

use std::collections::BTreeSet;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::Fetched;
use crate::ids::Offset;
use crate::partition::View;
use crate::record::Batch;
use crate::replica::Status;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Isolation {
    /// Committed records, and nothing else. Markers and aborted records read as offsets that hold
    /// no record, like those that compaction has emptied.
    #[default]
    #[n(0)]
    Committed,
    /// Kafka's `read_committed`: every batch below the last stable offset, and a list of the
    /// aborted transactions among them, for the client to skip.
    #[n(1)]
    Listed,
    /// Every batch.
    #[n(2)]
    Uncommitted,
}

impl Isolation {
    /// Where the log ends for such a reader.
    pub(super) fn end(self, status: &Status<View>) -> Offset {
        match self {
            Self::Committed | Self::Listed => status.view.stable_offset(status.span),
            Self::Uncommitted => status.span.end_offset,
        }
    }

    /// `view` is from before the records were read, so it knows of every abort among them.
    pub(super) fn screen(self, fetched: &mut Fetched, from: Offset, view: &View) {
        if self == Self::Uncommitted {
            return;
        }
        // Every batch of a run was framed when it was stored.
        let batches = |run: &Bytes| Batch::split(run.clone()).flatten();
        let Some(last) = fetched.records.last().and_then(|run| batches(run).last()) else {
            return;
        };
        let aborted = view.aborted(from, last.header().end_offset());
        if self == Self::Committed {
            let is_hidden = |batch: &Batch| batch.is_marker() || aborted.of(batch).is_some();
            fetched.records = hide(std::mem::take(&mut fetched.records), is_hidden);
        } else if !aborted.is_empty() {
            // A client skips a listed producer's records until it meets the marker. So one whose
            // records and marker compaction has taken must not be listed.
            let all = fetched.records.iter().flat_map(batches);
            let listed = all.filter_map(|batch| aborted.of(&batch));
            let listed = BTreeSet::from_iter(listed.map(|abort| (abort.first, abort.producer)));
            fetched.aborted = listed.into_iter().collect();
        }
    }
}

/// Leaves batches out. If the last one goes, an empty batch takes the reader past it.
fn hide(runs: Vec<Bytes>, is_hidden: impl Fn(&Batch) -> bool) -> Vec<Bytes> {
    let (mut shown, mut passed) = (Vec::with_capacity(runs.len()), None);
    for run in runs {
        let (mut start, mut end) = (0, 0);
        for batch in Batch::split(run.clone()).flatten() {
            let (header, size_bytes) = (batch.header(), batch.bytes().len());
            if is_hidden(&batch) {
                shown.extend((start < end).then(|| run.slice(start..end)));
                let from = passed.map_or(header.base_offset, |(from, _)| from);
                (start, passed) = (end + size_bytes, Some((from, header.end_offset())));
            } else {
                passed = None;
            }
            end += size_bytes;
        }
        shown.extend((start < end).then(|| run.slice(start..end)));
    }
    shown.extend(passed.map(|(from, to)| Batch::gap(from, to).bytes().clone()));
    shown
}
