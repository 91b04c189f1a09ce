//! Listing, describing, seeking and deleting groups, from any node.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use rustc_hash::FxHashMap;
use tokio::time::{Instant, timeout};

use super::calls::Call;
use super::group_calls::GroupCall;
use super::routing::PATIENCE;
use super::{Broker, Error, Topic};
use crate::auth::Principal;
use crate::cluster::ClusterState;
use crate::groups::membership::Leave;
use crate::groups::offsets::{Mark, Seek};
use crate::groups::{
    Denial, MemberSummary, Phase, Protocol, Slot, Summary, Who, check_name, roll_call,
};
use crate::ids::{GroupId, NodeId, Offset, PartitionIndex, Service, Timestamp};

/// A report goes out without the part of a node that takes longer than this.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct GroupView {
    pub name: String,
    pub protocol: Protocol,
    pub phase: Phase,
    pub epoch: i32,
    pub coordinator: Option<NodeId>,
    pub members: Vec<MemberSummary>,
    /// Those that have an offset or a member, by topic name and partition.
    pub partitions: Vec<Progress>,
}

/// How far a group has come in one partition.
#[derive(Clone, Debug)]
pub struct Progress {
    pub topic: Arc<Topic>,
    pub partition: PartitionIndex,
    pub committed: Option<(Offset, Timestamp)>,
    /// `None` while the partition has no leader.
    pub end: Option<Offset>,
    /// Its place in the group's members.
    pub member: Option<usize>,
}

impl GroupView {
    pub fn check_empty(&self) -> Result<(), Error> {
        match self.members.is_empty() {
            true => Ok(()),
            false => Err(Denial::Live(roll_call(self.members.iter().map(|own| &own.id))).into()),
        }
    }
}

impl Progress {
    /// Never negative, though a client may commit any offset.
    pub fn lag(&self) -> Option<u64> {
        let ((committed, _), end) = self.committed.zip(self.end)?;
        Some(end.0.saturating_sub(committed.0).max(0) as u64)
    }

    fn group(&self) -> Option<GroupId> {
        self.topic
            .partition(self.partition)
            .map(|placed| placed.group)
    }
}

impl Broker {
    /// Every group, in order of name. Fails unless every coordinator answers.
    pub async fn groups(&self, _who: &Principal) -> Result<Vec<GroupView>, Error> {
        let deadline = Instant::now() + PATIENCE;
        let lists = Service::Groups
            .shards()
            .map(|shard| self.at_shard(shard, "", GroupCall::List(true), deadline));
        let lists: Vec<Vec<Summary>> = try_join_all(lists).await?;
        Ok(self.views(lists.into_iter().flatten()).await)
    }

    /// The same for metrics. It wakes no Raft group, waits for no election, and leaves out the
    /// groups of a coordinator that does not answer. Says whether all did.
    pub async fn group_lags(&self, _who: &Principal) -> (Vec<GroupView>, bool) {
        let lists = Service::Groups.shards().map(|shard| async move {
            let list =
                self.at_shard::<Vec<Summary>>(shard, "", GroupCall::List(false), Instant::now());
            timeout(REPORT_PATIENCE, list).await.ok()?.ok()
        });
        let lists = join_all(lists).await;
        let is_whole = lists.iter().all(Option::is_some);
        (
            self.views(lists.into_iter().flatten().flatten()).await,
            is_whole,
        )
    }

    pub async fn group(&self, _who: &Principal, name: &str) -> Result<GroupView, Error> {
        check_name(name)?;
        let found: Option<Summary> = self.at_coordinator(name, GroupCall::Describe).await?;
        Ok(self.views(found).await.pop().ok_or(Denial::UnknownGroup)?)
    }

    /// Creates the group if there is none. Refused if it has members.
    pub async fn seek_group(
        &self,
        _who: &Principal,
        name: &str,
        marks: Vec<Mark>,
    ) -> Result<(), Error> {
        self.at_coordinator(name, GroupCall::Seek(Seek(marks)))
            .await
    }

    /// Refused if the group has members.
    pub async fn delete_group(&self, who: &Principal, name: &str) -> Result<GroupView, Error> {
        let group = self.group(who, name).await?;
        match self.at_coordinator(name, GroupCall::Delete).await {
            // The first attempt of a repeated call has deleted it.
            Ok(()) | Err(Error::Group(Denial::UnknownGroup)) => {}
            Err(error) => return Err(error),
        }
        tracing::info!(group = name, "deleted a group");
        Ok(group)
    }

    pub async fn remove_member(
        &self,
        _who: &Principal,
        name: &str,
        member: &str,
    ) -> Result<(), Error> {
        let who = Who {
            member: member.to_owned(),
            ..Who::default()
        };
        let each: Vec<Result<(), Denial>> = self
            .at_coordinator(name, GroupCall::Leave(Leave(vec![who])))
            .await?;
        Ok(each.into_iter().collect::<Result<(), _>>()?)
    }

    async fn views(&self, summaries: impl IntoIterator<Item = Summary>) -> Vec<GroupView> {
        let state = self.hosted.state();
        let mut views = Vec::from_iter(
            summaries
                .into_iter()
                .map(|summary| self.view(summary, &state)),
        );
        views.sort_by(|a, b| a.name.cmp(&b.name));
        let read = views.iter().flat_map(|view| &view.partitions);
        let bounds = self
            .bounds(read.filter_map(Progress::group).collect())
            .await;
        for progress in views.iter_mut().flat_map(|view| &mut view.partitions) {
            progress.end = progress
                .group()
                .and_then(|group| Some(bounds.get(&group)?.end));
        }
        views
    }

    fn view(&self, summary: Summary, state: &ClusterState) -> GroupView {
        let mut slots = BTreeMap::<Slot, (Option<_>, Option<_>)>::new();
        for (slot, offset, at) in summary.offsets {
            slots.entry(slot).or_default().0 = Some((offset, at));
        }
        for (place, member) in summary.members.iter().enumerate() {
            for &slot in &member.slots {
                slots.entry(slot).or_default().1 = Some(place);
            }
        }
        let mut partitions =
            Vec::from_iter(slots.into_iter().filter_map(|(slot, (committed, member))| {
                Some(Progress {
                    topic: state.topic(slot.topic)?.clone(),
                    partition: slot.partition,
                    committed,
                    end: None,
                    member,
                })
            }));
        partitions.sort_by(|a, b| a.topic.name.cmp(&b.topic.name));
        let coordinator = self.leader(Service::Groups.shard_for(&summary.name));
        GroupView {
            name: summary.name,
            protocol: summary.protocol,
            phase: summary.phase,
            epoch: summary.epoch,
            coordinator: coordinator.map(|leader| leader.node),
            members: summary.members,
            partitions,
        }
    }

    /// From each partition's start to its high watermark, with one call to each node that leads some.
    pub(super) async fn bounds(
        &self,
        partitions: BTreeSet<GroupId>,
    ) -> FxHashMap<GroupId, Range<Offset>> {
        let mut by_node = BTreeMap::<NodeId, Vec<GroupId>>::new();
        for group in partitions {
            if let Some(leader) = self.leader(group) {
                by_node.entry(leader.node).or_default().push(group);
            }
        }
        let asked = by_node.into_iter().map(|(node, groups)| async move {
            if node == self.node() {
                return Some(self.ends_here(groups));
            }
            let call = self.call(node, Call::Ends(groups), Vec::new());
            Some(timeout(REPORT_PATIENCE, call).await.ok()?.ok()?.0)
        });
        join_all(asked)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    pub(super) fn ends_here(&self, partitions: Vec<GroupId>) -> Vec<(GroupId, Range<Offset>)> {
        let each = partitions.into_iter().filter_map(|group| {
            let status = self.hosted.partition(group)?.status();
            let kept = status.view.start_offset()..status.span.end_offset;
            status.serving.then_some((group, kept))
        });
        each.collect()
    }
}
