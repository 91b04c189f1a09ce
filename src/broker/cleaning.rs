//! Drives the cleaner: one pass at a time, off the arbiters, and at a pace that leaves the node to
//! its clients.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Broker;
use crate::ids::GroupId;
use crate::partition::{Effort, Partition, Pass};
use crate::replica::{Cleaned, Replica};

/// The share of `memory_budget` that a pass may use.
const MEMORY_DIVISOR: usize = 12;
const STEP_BYTES: usize = 1 << 20;
const MOST_BYTES_PER_SECOND: f64 = (128 << 20) as f64;
/// After a pass fails, on a damaged row say, its partition is left alone for this long.
const RETRY: Duration = Duration::from_secs(5);

impl Broker {
    pub(super) async fn clean_partitions(self, mut wanted: watch::Receiver<Vec<GroupId>>) {
        metrics::describe_counter!("plait_cleaner_passes_total", "Passes of key compaction.");
        metrics::describe_counter!("plait_cleaner_read_bytes_total", "Read by key compaction.");
        let reported = Arc::new(Mutex::new(FxHashMap::default()));
        let mut failed = FxHashMap::<GroupId, Instant>::default();
        while wanted.changed().await.is_ok() {
            let groups = wanted.borrow_and_update().clone();
            failed.retain(|_, at| at.elapsed() < RETRY);
            reported
                .lock()
                .retain(|group, _| self.hosted.partition(*group).is_some());
            for group in groups {
                let Some(replica) = self.hosted.partition(group) else {
                    continue;
                };
                if !failed.contains_key(&group)
                    && let Err(error) = self.clean(group, &replica).await
                {
                    tracing::warn!(%group, "compaction will start over: {error:#}");
                    failed.insert(group, Instant::now());
                }
                self.report(group, &replica, &reported).await;
            }
        }
    }

    async fn clean(&self, group: GroupId, replica: &Replica<Partition>) -> anyhow::Result<()> {
        const UNDONE: &str = "a row was repaired meanwhile, or the replica is gone";
        let (store, status) = (&self.hosted.site.store, replica.status());
        // What it writes takes space before what it drops gives any back.
        if !status.view.needs_cleaning(status.rows) || !store.has_space() {
            return Ok(());
        }
        let effort = Effort {
            memory_bytes: self.settings.memory_budget_bytes / MEMORY_DIVISOR,
            step_bytes: STEP_BYTES,
        };
        let mut pass = Pass::new(group, &status.view, status.rows, effort);
        ensure!(replica.rewrite(pass.opening()).await, UNDONE);
        store.barrier().await;
        let mut rest = Duration::ZERO;
        while let Some(read) = pass.read() {
            ensure!(store.has_space(), "the disk is down to its disk_reserve");
            let rows = store.read(read).await?;
            let bytes: usize = rows.iter().map(|row| row.payload.len()).sum();
            metrics::counter!("plait_cleaner_read_bytes_total").increment(bytes as u64);
            let began = Instant::now();
            let step = tokio::task::spawn_blocking(move || (pass.step(rows), pass));
            let rewrite;
            (rewrite, pass) = step.await?;
            // At most half of a core, and a bounded share of the disk.
            rest += began.elapsed().max(Duration::from_secs_f64(
                bytes as f64 / MOST_BYTES_PER_SECOND,
            ));

            let rewrite = rewrite.context("a stored batch cannot be read")?;
            if !rewrite.rows.is_empty() || rewrite.cleaned.is_some() {
                store.room().await;
                ensure!(replica.rewrite(rewrite).await, UNDONE);
            }
            if rest >= Duration::from_millis(2) {
                sleep(std::mem::take(&mut rest)).await;
            }
        }
        metrics::counter!("plait_cleaner_passes_total").increment(1);
        Ok(())
    }

    /// `reported` holds the reports that stand or are on their way. A replica that is behind its
    /// leader would otherwise repeat one until it had applied it.
    async fn report(
        &self,
        group: GroupId,
        replica: &Replica<Partition>,
        reported: &Arc<Mutex<FxHashMap<GroupId, Cleaned>>>,
    ) {
        let status = replica.status();
        let cleaned = status.rows.cleaned;
        let Some(report) = status.view.report(replica.id(), cleaned) else {
            return;
        };
        if reported.lock().insert(group, cleaned) == Some(cleaned) {
            return;
        }
        self.hosted.site.store.barrier().await;
        let (broker, reported) = (self.clone(), reported.clone());
        tokio::spawn(async move {
            if broker.order(group, report).await.is_err() {
                reported.lock().remove(&group);
            }
        });
    }
}
