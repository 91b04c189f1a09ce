//! The end of every drill, however it went: read back, restore, and keep the report.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::checker::{Reading, check};
use super::conductor::Conductor;
use super::council::{Deposed, RETRY};
use super::messages::{Reply, Request, pack};
use super::service::verdicts;
use super::steps::PATIENCE;
use super::words;
use crate::auth::Principal;
use crate::broker::{Landmark, Reach};
use crate::client::drills::{EventKind, Phase};
use crate::cluster::{KeptReport, Placement};
use crate::ids::{GroupId, Moment, NodeId, Offset, PartitionIndex, TopicId};

/// A drill that was cut short may have met a real fault, which it must not wait out.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const READ_LIMIT: Duration = Duration::from_secs(9);
const TRANSFERS_AT_ONCE: usize = 64;

impl Conductor {
    pub async fn finish(&self) -> Result<(), Deposed> {
        let (broker, phase) = (&self.drills.broker, self.record.lock().standing.phase);
        let canary = TopicId(self.charter.canary_id);
        if !matches!(phase, Phase::Restore | Phase::Finished) {
            self.enter(Phase::ReadBack);
            self.save().await?;
            self.await_victims().await;
            self.read_back().await;
            self.enter(Phase::Restore);
            // The findings must outlive the topic.
            self.save().await?;
        }
        if phase != Phase::Finished {
            while broker.delete_canary(canary).await.is_err() {
                sleep(RETRY).await;
            }
            self.restore().await;
            self.enter(Phase::Finished);
            self.save().await?;
        }
        let (report, scenario) = {
            let record = self.record.lock();
            (record.final_report(), record.label())
        };
        let drill = self.charter.id;
        if let Some(verdict) = report.summary.verdict.filter(|_| phase != Phase::Finished) {
            tracing::info!(drill, ?verdict, "a drill has ended");
            verdicts(scenario, verdict).increment(1);
        }
        let (summary, whole) = (pack(&report.summary).0, pack(&report).0);
        let kept = KeptReport {
            drill,
            summary,
            whole,
        };
        while broker.keep_report(kept.clone()).await.is_err() {
            sleep(RETRY).await;
        }
        Ok(())
    }

    fn patience(&self) -> Duration {
        if self.is_cut_short() {
            SHORT_PATIENCE
        } else {
            PATIENCE
        }
    }

    /// A drill that was cut short has not waited for them yet.
    async fn await_victims(&self) {
        let (victims, since) = (self.excused.lock().clone(), Moment::now());
        let are_back = || self.all_say(&victims, since, |look| look.is_ready);
        self.until(PATIENCE, are_back).await;
    }

    async fn read_back(&self) {
        let broker = &self.drills.broker;
        let state = broker.hosted().state();
        let Some(topic) = state.topic(TopicId(self.charter.canary_id)) else {
            return;
        };
        let Some(placement) = topic.partitions.first() else {
            return;
        };
        self.canary.get_or_init(|| placement.clone());
        let deadline = Instant::now() + PATIENCE;
        // The leader confirms this with a majority, so a replica that falls short is only behind.
        let end = loop {
            let (who, first) = (Principal::Node, PartitionIndex(0));
            let end = broker.locate(&who, topic, first, Landmark::End, None, Reach::Anywhere);
            match end.await {
                Ok(Some(end)) => break end.offset,
                _ if Instant::now() < deadline => sleep(RETRY).await,
                _ => {
                    return self.note(
                        EventKind::Trouble,
                        "the partition has no leader to read from".into(),
                    );
                }
            }
        };
        let nodes = placement.replicas.iter().map(|replica| replica.node());
        let readings = join_all(nodes.map(|node| self.read(node, placement.group, end))).await;
        let read = readings.iter().filter(|(_, log)| log.is_some());
        let read = words::nodes(&Vec::from_iter(read.map(|(node, _)| *node)));
        let writes = self.record.lock().writes.clone();
        let checked = tokio::task::spawn_blocking(move || check(&writes, &readings)).await;
        self.record.lock().standing.findings = checked.ok();
        self.note(
            EventKind::ReadBack,
            format!("{end} records, read from {read}"),
        );
    }

    async fn read(&self, node: NodeId, group: GroupId, end: Offset) -> Reading {
        let deadline = Instant::now() + self.patience();
        while let Some(contact) = self.contact(node).filter(|_| Instant::now() < deadline) {
            match self
                .drills
                .ask(contact, Request::Read(group, end), READ_LIMIT)
                .await
            {
                Ok(Reply::Records(records)) => return (node, Some(records)),
                _ => sleep(RETRY).await,
            }
        }
        (node, None)
    }

    /// Leadership would return by itself in a while. This spares the wait.
    async fn restore(&self) {
        let (broker, since) = (&self.drills.broker, Moment::now());
        self.until(self.patience(), || self.problem_since(since).is_none())
            .await;
        let (state, aim) = (broker.hosted().state(), self.aim());
        let mut moves: Vec<(&Placement, NodeId)> = Vec::new();
        for placement in state.placements() {
            let is_aim = aim.as_ref().is_some_and(|aim| aim.group == placement.group);
            let home = placement.replicas.first().map(|replica| replica.node());
            let home = home.filter(|home| is_aim || self.charter.plan.victims.contains(home));
            let home = home.filter(|home| broker.leading_node(placement.group) != Some(*home));
            moves.extend(home.map(|home| (placement, home)));
        }
        let mut moved = 0;
        let moving = async {
            for batch in moves.chunks(TRANSFERS_AT_ONCE) {
                let mut each = Vec::new();
                for (placement, home) in batch {
                    each.push(broker.lend_leadership(placement, *home));
                }
                moved += join_all(each).await.iter().flatten().count();
            }
        };
        let _ = timeout(PATIENCE, moving).await;

        let since = Moment::now();
        self.until(self.patience(), || self.problem_since(since).is_none())
            .await;
        let moved = match moved {
            0 => String::new(),
            1 => ", and 1 partition is back with its leader".into(),
            _ => format!(", and {moved} partitions are back with their leaders"),
        };
        match self.problem_since(since) {
            None => self.note(
                EventKind::Restored,
                format!("the cluster is healthy{moved}"),
            ),
            Some(why) => {
                let why =
                    format!("no fault of the drill is left, but the cluster is not healthy: {why}");
                self.note(EventKind::Trouble, why.clone());
                if !self.is_cut_short() {
                    self.record.lock().standing.aborted = Some(why);
                }
            }
        }
    }
}
