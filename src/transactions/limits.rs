//! How long transactions may last, and how many there may be.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Denial;

pub const ID_BYTES: usize = 1 << 10;
pub const TIMEOUT: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(900);
/// On each of the coordinators. A snapshot of this much fits in one message between nodes.
pub const STATE_BYTES: usize = 48 << 20;
/// Past this no id is created, so that those which exist can still run transactions.
pub const NEW_ID_STATE_BYTES: usize = 32 << 20;
/// An id that is idle this long is forgotten.
pub const ID_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// The same while a coordinator holds more than half of the ids that it may.
pub const CROWDED_ID_LIFETIME: Duration = Duration::from_secs(3600);
/// An id's transactions that have ended, and whose markers are not all written.
pub const ENDINGS: usize = 2;

pub fn check_id(id: &str) -> Result<(), Denial> {
    match id.len() {
        1..=ID_BYTES => Ok(()),
        _ => Err(Denial::InvalidId),
    }
}
