//! Writes that happen only on a condition: that their key is new, or the log ends where expected.

use minicbor::{Decode, Encode};

use super::keys::{Key, Remembered};
use super::{Command, Partition, Rejection};
use crate::ids::{Offset, Timestamp};
use crate::record::Batch;
use crate::replica::{Draft, to_cbor};

/// A condition always has a key, or the retry of a write that stands would find it broken.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Guard {
    #[n(0)]
    pub key: Key,
    #[n(1)]
    pub expected_offset: Option<Offset>,
}

impl Partition {
    /// The batch has no sequence number. Without a batch, only the key is written.
    pub(super) fn append_guarded(
        &mut self,
        guard: Guard,
        batch: Option<Batch>,
        now: Timestamp,
        draft: &mut Draft,
    ) -> Result<Offset, Rejection> {
        if let Some(first_time) = self.keys.judge(&guard.key, now)? {
            return Ok(first_time);
        }
        let end = draft.span().end_offset;
        if let Some(expected) = guard.expected_offset.filter(|&expected| expected != end) {
            return Err(Rejection::UnexpectedOffset { expected, end });
        }
        let new = Remembered {
            key: guard.key,
            offset: end,
            at: now,
            has_records: batch.is_some(),
        };
        self.keys.draft(new);
        let size_bytes = batch.as_ref().map_or(0, |batch| batch.bytes().len());
        draft.preface(&to_cbor(&Command::Remember(new)), size_bytes);
        if let Some(batch) = batch {
            super::write(&batch, now, draft);
        }
        Ok(end)
    }
}
