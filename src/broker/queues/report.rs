//! Listing and describing queues, with their depth and the age of their oldest records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use minicbor::{Decode, Encode};
use tokio::time::timeout;

use super::QueueCall;
use super::keeper::UNBURIED;
use crate::auth::{Operation, Principal, Resource};
use crate::broker::routing::PATIENCE;
use crate::broker::topics::group_of;
use crate::broker::{Broker, Error, Topic};
use crate::ids::{GroupId, NodeId, Offset, Service, Term, Timestamp};
use crate::queues::{Counts, Denial, Position, Settings, Source, State, Stretch, Summary};

/// A report goes out without the part of a node that takes longer than this.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 4;

#[derive(Clone, Debug)]
pub struct QueueView {
    /// Its positions are in `partitions`.
    pub summary: Summary,
    pub coordinator: Option<NodeId>,
    /// By topic name and partition.
    pub partitions: Vec<Backlog>,
}

/// What a queue has left to do in one partition.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub topic: Arc<Topic>,
    pub position: Position,
    /// `None` while the partition has no leader.
    pub log: Option<Sounding>,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Sounding {
    #[n(0)]
    pub kept: Stretch,
    #[n(1)]
    pub term: Term,
    /// Of the batch with the oldest unfinished record.
    #[n(2)]
    oldest_at: Option<Timestamp>,
    /// From here up to what is kept, retention has removed no job.
    #[n(3)]
    lost_end: Option<Offset>,
}

impl Backlog {
    /// Records that the queue has not looked at yet count as ready.
    pub fn counts(&self) -> Counts {
        let (mut counts, next) = (self.position.counts, self.position.next);
        let unseen = |log: Sounding| Stretch::new(next.max(log.kept.first), log.kept.end).count();
        counts.ready += self.log.map_or(0, unseen);
        counts
    }

    pub fn depth(&self) -> Option<u64> {
        self.log.map(|_| self.counts().total())
    }

    /// Zero if nothing is waiting.
    pub fn oldest_age(&self, now: Timestamp) -> Option<Duration> {
        let since = self.log?.oldest_at.unwrap_or(now);
        let millis = now.0.saturating_sub(since.0).max(0);
        Some(Duration::from_millis(millis as u64))
    }

    /// With those that retention has removed ahead of the queue.
    pub fn expired(&self) -> u64 {
        let lost_end = |log: Sounding| log.lost_end.unwrap_or(log.kept.first);
        let passed = |log| Stretch::new(self.position.next, lost_end(log)).count();
        self.position.tally.expired + self.log.map_or(0, passed)
    }
}

impl QueueView {
    pub fn dead_letter_topic(&self) -> String {
        Settings::resolve(&self.summary.config).dead_letter_topic(&self.summary.name)
    }
}

impl Broker {
    /// Every queue that the caller may see, in order of name. Fails unless every coordinator answers.
    pub async fn queues(&self, who: &Principal) -> Result<Vec<QueueView>, Error> {
        let summaries = self.queue_summaries(who).await?;
        Ok(self.queue_views(who, summaries).await)
    }

    /// The same, in no order, and without a look at their partitions.
    pub async fn queue_summaries(&self, who: &Principal) -> Result<Vec<Summary>, Error> {
        let lists = (Service::Queues.shards())
            .map(|shard| self.at_queues(shard, "", QueueCall::List(shard, true), PATIENCE));
        let lists: Vec<Vec<Summary>> = try_join_all(lists).await?;
        let all = lists.into_iter().flatten();
        Ok(all
            .filter(|it| self.may_list_group(who, &it.name))
            .collect())
    }

    /// As [`Self::queues`], for metrics. It wakes no Raft group and waits for no election. Also returns how
    /// many coordinators did not answer.
    pub(in crate::broker) async fn queue_figures(
        &self,
        who: &Principal,
    ) -> (Vec<QueueView>, usize) {
        let lists = Service::Queues.shards().map(|shard| async move {
            let call = QueueCall::List(shard, false);
            let list = self.at_queues::<Vec<Summary>>(shard, "", call, Duration::ZERO);
            timeout(REPORT_PATIENCE, list).await.ok()?.ok()
        });
        let lists = join_all(lists).await;
        let missing = lists.iter().filter(|list| list.is_none()).count();
        let summaries = Vec::from_iter(lists.into_iter().flatten().flatten());
        (self.queue_views(who, summaries).await, missing)
    }

    /// Those that this node coordinates.
    pub async fn queues_here(&self, who: &Principal) -> Result<Vec<Summary>, Error> {
        let mut found = Vec::new();
        for shard in self.shards_led_here(Service::Queues)? {
            found.extend(self.list_here(shard, true).await?);
        }
        found.retain(|queue| self.may_list_group(who, &queue.name));
        Ok(found)
    }

    /// Without a look at its partitions.
    pub async fn queue_summary(&self, who: &Principal, name: &str) -> Result<Summary, Error> {
        self.check_queue(who, Operation::Describe, name)?;
        let found: Option<Summary> = self.at_queue(name, QueueCall::Describe).await?;
        Ok(found.ok_or(Denial::UnknownQueue)?)
    }

    pub async fn queue(&self, who: &Principal, name: &str) -> Result<QueueView, Error> {
        let summary = self.queue_summary(who, name).await?;
        let mut views = self.queue_views(who, vec![summary]).await;
        Ok(views.pop().ok_or(Denial::UnknownQueue)?)
    }

    pub(super) async fn list_here(
        &self,
        shard: GroupId,
        is_sure: bool,
    ) -> Result<Vec<Summary>, Error> {
        let list = |state: &State| {
            let each = state.queues().map(|(name, _)| self.summary_of(state, name));
            Vec::from_iter(each.flatten())
        };
        match is_sure {
            true => self.read_queues(shard, list).await,
            false => Ok(list(&self.applied_queues(shard)?.read())),
        }
    }

    pub(super) fn summary_of(&self, state: &State, name: &str) -> Option<Summary> {
        let mut summary = state.summary(name, Timestamp::now())?;
        let trouble = (self.desks.troubles.lock().get(name)).map(|(why, _)| why.clone());
        summary.problem = trouble.or(summary.problem);
        Some(summary)
    }

    async fn queue_views(&self, who: &Principal, mut summaries: Vec<Summary>) -> Vec<QueueView> {
        summaries.retain(|queue| self.may_list_group(who, &queue.name));
        summaries.sort_by(|a, b| a.name.cmp(&b.name));
        let sees_causes = self.may(who, Operation::Describe, Resource::Cluster);
        let views = summaries.into_iter().map(|mut summary| {
            if let Some(problem) = &mut summary.problem
                && !sees_causes
                && problem.starts_with(UNBURIED)
            {
                *problem = format!("{UNBURIED}; a user who may describe the cluster is told why");
            }
            let partitions = summary.positions.drain(..).filter_map(|position| {
                let (topic, log) = (self.topic_of(position.source).ok()?, None);
                let may_see = self.may(who, Operation::Describe, Resource::Topic(&topic.name));
                may_see.then_some(Backlog {
                    topic,
                    position,
                    log,
                })
            });
            let mut partitions = Vec::from_iter(partitions);
            partitions.sort_by(|a, b| a.topic.name.cmp(&b.topic.name));
            QueueView {
                coordinator: self.leading_node(super::shard_for(&summary.name)),
                summary,
                partitions,
            }
        });
        let mut views = Vec::from_iter(views);
        let mut by_node = BTreeMap::<NodeId, Vec<&mut Backlog>>::new();
        for backlog in views.iter_mut().flat_map(|view| &mut view.partitions) {
            if let Ok(node) = self.leader_of_source(backlog.position.source) {
                by_node.entry(node).or_default().push(backlog);
            }
        }
        let asked = (by_node.into_iter()).map(|(node, backlogs)| self.sound(node, backlogs));
        join_all(Vec::from_iter(asked)).await;
        views
    }

    async fn sound(&self, node: NodeId, backlogs: Vec<&mut Backlog>) {
        let places = (backlogs.iter()).map(|it| (it.position.source, it.position.oldest));
        let call = QueueCall::Sound(places.collect());
        let asked = self.ask_about_queue::<Vec<Option<Sounding>>>(node, "", call, false);
        if let Ok(Ok(soundings)) = timeout(REPORT_PATIENCE, asked).await {
            for (backlog, sounding) in backlogs.into_iter().zip(soundings) {
                backlog.log = sounding;
            }
        }
    }

    pub(super) async fn sound_here(&self, places: Vec<(Source, Offset)>) -> Vec<Option<Sounding>> {
        let soundings = stream::iter(places).map(|(source, oldest)| async move {
            let topic = self.topic_of(source).ok()?;
            let group = group_of(&topic, source.partition).ok()?;
            let status = self.hosted.partition(group)?.status();
            status.serving.then_some(())?;
            let kept = Stretch::new(
                status.view.start_offset(),
                status.view.stable_offset(status.span),
            );
            let (oldest, mut oldest_at) = (oldest.max(kept.first), None);
            if oldest < kept.end {
                let read = self.read_committed(&Principal::Node, &topic, source, oldest, 0);
                let first = read.await.ok().and_then(|read| read.into_iter().next());
                oldest_at = first.map(|batch| batch.header().max_timestamp);
            }
            Some(Sounding {
                kept,
                term: status.term,
                oldest_at: oldest_at.filter(|&time| time != Timestamp::NONE),
                lost_end: Some(status.view.lost_end(status.span)),
            })
        });
        soundings.buffered(READS_AT_ONCE).collect().await
    }
}
