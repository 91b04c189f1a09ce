//! A partition's state machine. The records themselves stay in the Raft log, so its state is only
//! what it takes to decide the next append. Uses `replica`, `record`, `storage` and `ids`.

mod producers;

use bytes::Bytes;

pub use producers::Rejection;
use producers::{Producers, Verdict};

use crate::ids::Offset;
use crate::record::Batch;
use crate::replica::{Draft, Machine};
use crate::storage::{Entry, EntryKind, KeyChange};

#[derive(Debug, Default)]
pub struct Partition {
    producers: Producers,
}

impl Machine for Partition {
    type Request = Batch;
    /// The offset of the batch's first record.
    type Reply = Result<Offset, Rejection>;
    type View = ();

    const HOLDS_RECORDS: bool = true;

    fn restore(keys: &[(Bytes, Bytes)]) -> Result<Self, String> {
        let producers = Producers::restore(keys)?;
        Ok(Self { producers })
    }

    fn dump(&self) -> Vec<(Bytes, Bytes)> {
        self.producers.dump()
    }

    fn take_changes(&mut self) -> Vec<KeyChange> {
        self.producers.take_changes()
    }

    fn apply(&mut self, entry: &Entry) {
        if entry.kind == EntryKind::Records {
            for batch in Batch::split(entry.payload.clone()).flatten() {
                self.producers.apply(batch.header());
            }
        }
    }

    fn decide(&mut self, batch: Batch, draft: &mut Draft) -> Self::Reply {
        let (header, term) = (batch.header(), draft.term());
        let base_offset = draft.span().end_offset;
        if let Verdict::Repeat(first_time) = self.producers.draft(header, base_offset)? {
            return Ok(first_time);
        }
        let size_bytes = batch.bytes().len();
        let payload = draft.records(size_bytes, header.offset_count, header.max_timestamp);
        batch.stamp_into(payload, base_offset, term);
        Ok(base_offset)
    }

    fn forget_drafts(&mut self) {
        self.producers.forget_drafts();
    }

    fn view(&self) {}
}
