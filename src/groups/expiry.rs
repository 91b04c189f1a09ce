//! Deleting a group that is long idle, and that retention has left nothing to resume from.
//!
//! It goes whole or not at all. A group that had lost only some of its offsets would come back,
//! and pass over the gap in those partitions without a word.

use std::collections::BTreeMap;
use std::ops::Range;

use super::membership::Delete;
use super::state::Edit;
use super::{Action, Denial, Group, Slot};
use crate::ids::{Offset, Timestamp};

#[derive(Clone, Debug)]
pub struct Expire {
    /// A group that has committed after this is in use.
    pub idle_since: Timestamp,
    /// The offsets that its partitions hold. One that is missing keeps the group.
    pub kept: BTreeMap<Slot, Range<Offset>>,
}

impl Expire {
    /// Whether retention has passed one of the group's offsets, and left no record after any.
    pub fn is_due(&self, group: &Group) -> bool {
        let mut is_passed = false;
        for (slot, committed) in &group.offsets {
            let Some(offset) = committed.place() else {
                continue;
            };
            match self.kept.get(slot) {
                Some(kept) if kept.is_empty() => is_passed |= offset < kept.start,
                _ => return false,
            }
        }
        is_passed && group.is_idle_since(self.idle_since)
    }
}

impl Action for Expire {
    /// Whether the group was deleted.
    type Reply = bool;

    fn handle(self, group: &mut Edit<'_>) -> Result<bool, Denial> {
        match self.is_due(group) {
            true => Delete.handle(group).map(|()| true),
            false => Ok(false),
        }
    }
}

impl Group {
    pub fn is_idle_since(&self, time: Timestamp) -> bool {
        self.members.is_empty()
            && self.invited.is_empty()
            && !self.has_transactions(time)
            && self.offsets.values().all(|committed| committed.at <= time)
    }
}
