//! The topic settings that change what Plait does. The controller holds and resolves them.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicSettings {
    /// Whether `cleanup.policy` has `delete`. Without it, there is no retention of either kind.
    pub deletes: bool,
    pub compacts: bool,
    pub retention: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub tombstone_retention: Duration,
    pub min_compaction_lag: Duration,
    pub max_compaction_lag: Duration,
    pub min_dirty_millionths: u32,
    pub segment_age: Duration,
    pub segment_bytes: u64,
    pub max_batch_bytes: usize,
    pub uses_append_time: bool,
    /// How far a record's time may be from the clock.
    pub most_ahead: Option<Duration>,
    pub most_behind: Option<Duration>,
}
