//! Reads the values in force into the form that the rest of Plait uses.

use std::str::FromStr;
use std::time::Duration;

use super::{Given, Setting, items};
use crate::config::TopicSettings;

impl TopicSettings {
    pub fn resolve(topic: &Given, cluster: &Given) -> Self {
        let text = |name| {
            let setting = Setting::named(name).expect("the table has every setting read here");
            setting.resolve(topic, cluster).0
        };
        let has_policy = |policy| items(text("cleanup.policy")).any(|item| item == policy);
        let deletes = has_policy("delete");
        // A negative number is no limit.
        let limit = |name| u64::from_str(text(name)).ok();
        let span = |name| Duration::from_millis(limit(name).unwrap_or(u64::MAX));
        let leeway = |name| Some(span(name)).filter(|it| it.as_millis() < i64::MAX as u128);
        let ratio = f64::from_str(text("min.cleanable.dirty.ratio")).unwrap_or(1.0);
        Self {
            deletes,
            compacts: has_policy("compact"),
            retention: (limit("retention.ms").filter(|_| deletes)).map(Duration::from_millis),
            retention_bytes: limit("retention.bytes").filter(|_| deletes),
            tombstone_retention: span("delete.retention.ms"),
            min_compaction_lag: span("min.compaction.lag.ms"),
            max_compaction_lag: span("max.compaction.lag.ms"),
            min_dirty_millionths: (ratio * 1e6) as u32,
            segment_age: span("segment.ms"),
            segment_bytes: limit("segment.bytes").unwrap_or(u64::MAX),
            max_batch_bytes: limit("max.message.bytes").map_or(usize::MAX, |it| it as usize),
            uses_append_time: text("message.timestamp.type") == "LogAppendTime",
            most_ahead: leeway("message.timestamp.after.max.ms"),
            most_behind: leeway("message.timestamp.before.max.ms"),
        }
    }
}

impl Default for TopicSettings {
    fn default() -> Self {
        Self::resolve(&Given::new(), &Given::new())
    }
}
