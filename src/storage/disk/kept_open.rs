//! Keeps the segments that were last read open. Opening one costs as much as reading 10 KiB of it.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::SegmentId;

/// Enough for 4 GiB of journal in a row.
const SLOTS: usize = 64;

type Slot = Mutex<Option<(SegmentId, Arc<File>)>>;

pub(super) struct KeptOpen([Slot; SLOTS]);

impl KeptOpen {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Slot::default()))
    }

    pub fn get(
        &self,
        id: SegmentId,
        open: impl FnOnce() -> io::Result<File>,
    ) -> io::Result<Arc<File>> {
        match &mut *self.slot(id).lock() {
            Some((held, file)) if *held == id => Ok(file.clone()),
            slot => Ok(slot.insert((id, Arc::new(open()?))).1.clone()),
        }
    }

    /// A removed file keeps its space for as long as it is open.
    pub fn close(&self, id: SegmentId) {
        self.slot(id).lock().take_if(|(held, _)| *held == id);
    }

    fn slot(&self, id: SegmentId) -> &Slot {
        &self.0[id.0 as usize % SLOTS]
    }
}
