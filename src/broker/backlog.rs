//! How old the records are that a reader has yet to read, and how soon retention will drop them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use super::calls::Call;
use crate::cluster::Placement;
use crate::config::TopicSettings;
use crate::ids::{GroupId, LogIndex, Offset, Timestamp};
use crate::storage::{Read, Seek, Span};

/// How long a node searches its index for one report. The next goes on from there.
const SEARCH_LIMIT: Duration = Duration::from_millis(120);
/// Leaves most of the reader pool's queue to consumers.
const SEARCHES_AT_ONCE: usize = 8;

/// A reader's next offset in a partition.
pub(super) type Position = (GroupId, Offset);

/// The records from some offset to the end of their partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(super) struct Backlog {
    /// Since the first was written, by the clock of its leader's node.
    #[n(0)]
    pub age: Duration,
    /// Written after the entry that holds the first.
    #[n(1)]
    later_bytes: u64,
}

/// The entries that the last report found on disk, so a reader that stands still costs one search.
#[derive(Default)]
pub(super) struct Bookmarks(Mutex<Arc<FxHashMap<Position, Span>>>);

impl Backlog {
    fn between(first: Span, last: Span, now: Timestamp) -> Self {
        Self {
            age: Duration::from_millis((now.0 - first.written_at.0).max(0) as u64),
            later_bytes: last.end_bytes.saturating_sub(first.end_bytes),
        }
    }

    /// The time until retention drops the first record, if writes go on at the pace that they have
    /// kept since it. `None` if nothing says that it ever will.
    pub fn headroom(self, settings: &TopicSettings) -> Option<Duration> {
        let by_time = (settings.retention).map(|limit| limit.saturating_sub(self.age));
        let by_size = settings.retention_bytes.and_then(|limit| {
            let left_bytes = limit.saturating_sub(self.later_bytes);
            let multiple = left_bytes as f64 / self.later_bytes as f64;
            Duration::try_from_secs_f64(self.age.as_secs_f64() * multiple).ok()
        });
        by_time.into_iter().chain(by_size).min()
    }
}

impl Broker {
    /// For offsets below their partitions' ends. Those that come last are left out first, when
    /// there is no time to find them all.
    pub(super) async fn backlogs(
        &self,
        offsets: Vec<(&Placement, Offset)>,
    ) -> FxHashMap<Position, Backlog> {
        let asked = offsets.into_iter();
        let asked = asked.map(|(placed, offset)| (placed, (placed.group, offset)));
        let answers = self.by_source(asked).into_iter();
        let answers = answers.map(|(node, positions)| async move {
            if node == self.node() {
                return Some(self.backlogs_here(positions).await);
            }
            self.report_of(node, Call::Backlogs(positions)).await
        });
        let answers = join_all(answers).await;
        answers.into_iter().flatten().flatten().collect()
    }

    pub(super) async fn backlogs_here(&self, positions: Vec<Position>) -> Vec<(Position, Backlog)> {
        let (now, known) = (Timestamp::now(), self.bookmarks.0.lock().clone());
        let mut kept = FxHashMap::default();
        let (mut backlogs, mut on_disk) = (Vec::new(), Vec::new());
        for position @ (group, offset) in positions {
            consume_budget().await;
            let Some(replica) = self.hosted.partition(group) else {
                continue;
            };
            let (applied, last, is_read) = replica.peek(|status| {
                let is_read = offset >= status.view.caught_up_at(status.span);
                (status.applied, status.span, is_read)
            });
            if is_read {
                backlogs.push((position, Backlog::default()));
                continue;
            }
            let read = Read {
                group,
                within: LogIndex(0)..=applied,
                seek: Seek::Offset(offset),
                max_bytes: 0,
            };
            let marked = known.get(&position).copied();
            kept.extend(marked.map(|first| (position, first)));
            match marked.or_else(|| Some(replica.tail().read(&read)?.first()?.span)) {
                Some(first) => backlogs.push((position, Backlog::between(first, last, now))),
                None => on_disk.push((position, read, last)),
            }
        }

        let (store, deadline) = (&self.hosted.site.store, Instant::now() + SEARCH_LIMIT);
        let search =
            |(position, read, last)| async move { (position, store.find(read).await, last) };
        let mut searches = stream::iter(on_disk)
            .map(search)
            .buffer_unordered(SEARCHES_AT_ONCE);
        while Instant::now() < deadline
            && let Ok(Some((position, found, last))) = timeout_at(deadline, searches.next()).await
        {
            if let Ok(Some(first)) = found {
                kept.insert(position, first);
                backlogs.push((position, Backlog::between(first, last, now)));
            }
        }
        *self.bookmarks.0.lock() = Arc::new(kept);
        backlogs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headroom(age: u64, later_bytes: u64, time: Option<u64>, size: Option<u64>) -> Option<u64> {
        let settings = TopicSettings {
            retention: time.map(Duration::from_secs),
            retention_bytes: size,
            ..TopicSettings::default()
        };
        let age = Duration::from_secs(age);
        let left = Backlog { age, later_bytes }.headroom(&settings);
        left.map(|left| left.as_secs())
    }

    #[test]
    fn the_nearer_limit_sets_the_headroom() {
        assert_eq!(headroom(10, 100, None, None), None);
        assert_eq!(headroom(10, 100, Some(60), None), Some(50));
        assert_eq!(headroom(10, 100, None, Some(400)), Some(30));
        assert_eq!(headroom(10, 100, Some(60), Some(400)), Some(30));
        assert_eq!(headroom(10, 100, Some(20), Some(400)), Some(10));
    }

    #[test]
    fn headroom_is_never_negative_and_needs_writes_to_run_out_by_size() {
        assert_eq!(headroom(90, 100, Some(60), None), Some(0));
        assert_eq!(headroom(10, 500, None, Some(400)), Some(0));
        assert_eq!(headroom(10, 0, None, Some(400)), None);
        assert_eq!(headroom(0, 0, Some(60), Some(400)), Some(60));
    }
}
