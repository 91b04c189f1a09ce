//! The state machine of a group coordinator. Uses `replica`, `storage` and `ids`.

use std::convert::Infallible;

use bytes::Bytes;

use crate::replica::{Draft, Machine};
use crate::storage::{Entry, KeyChange};

/// One shard of the groups. It takes no requests, so its state is always empty.
#[derive(Debug, Default)]
pub struct Coordinator;

impl Machine for Coordinator {
    type Request = Infallible;
    type Reply = ();
    type View = ();

    const HOLDS_RECORDS: bool = false;

    fn restore(_: &[(Bytes, Bytes)]) -> Result<Self, String> {
        Ok(Self)
    }

    fn dump(&self) -> Vec<(Bytes, Bytes)> {
        Vec::new()
    }

    fn take_changes(&mut self) -> Vec<KeyChange> {
        Vec::new()
    }

    fn apply(&mut self, _: &Entry) {}

    fn decide(&mut self, _: Infallible, _: &mut Draft) {}

    fn forget_drafts(&mut self) {}

    fn view(&self) {}
}
