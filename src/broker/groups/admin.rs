//! Listing, describing, seeking and deleting groups, from any node.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{GroupCall, shard_for};
use crate::auth::{Operation, Principal, Resource};
use crate::broker::routing::PATIENCE;
use crate::broker::topics::group_of;
use crate::broker::{Broker, Error, Setback, Start, Topic, TopicRef};
use crate::cluster::{ClusterState, Placement};
use crate::groups::membership::Leave;
use crate::groups::offsets::Seek;
use crate::groups::{
    Denial, MemberSummary, Phase, Protocol, Slot, Summary, Who, check_name, roll_call,
};
use crate::ids::{NodeId, Offset, PartitionIndex, Service, Timestamp};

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
    /// From here to the end there are only markers and aborted records.
    pub caught_up_at: Option<Offset>,
    /// Its place in the group's members.
    pub member: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Move)]
pub struct OffsetMove {
    pub topic: String,
    pub partition: PartitionIndex,
    pub from: Option<Offset>,
    pub to: Offset,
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
        if self.caught_up_at.is_some_and(|at| committed >= at) {
            return Some(0);
        }
        Some(end.0.saturating_sub(committed.0).max(0) as u64)
    }

    pub(in crate::broker) fn placement(&self) -> Option<&Placement> {
        self.topic.partition(self.partition)
    }
}

impl Broker {
    /// Every group, in order of name. Fails unless every coordinator answers.
    pub async fn groups(&self, who: &Principal) -> Result<Vec<GroupView>, Error> {
        let deadline = Instant::now() + PATIENCE;
        let lists = Service::Groups
            .shards()
            .map(|shard| self.at_shard(shard, "", GroupCall::List(true), deadline));
        let lists: Vec<Vec<Summary>> = try_join_all(lists).await?;
        Ok(self.views(who, lists.into_iter().flatten()).await)
    }

    pub async fn group(&self, who: &Principal, name: &str) -> Result<GroupView, Error> {
        self.authorize(who, Operation::Describe, Resource::Group(name))?;
        check_name(name)?;
        let found: Option<Summary> = self.at_coordinator(name, GroupCall::Describe).await?;
        Ok(self
            .views(who, found)
            .await
            .pop()
            .ok_or(Denial::UnknownGroup)?)
    }

    /// Moves a group's offsets in a topic, or else in each that it has any in. Refused if it has
    /// members. Naming a topic creates the group if there is none.
    pub async fn seek_group(
        &self,
        who: &Principal,
        name: &str,
        topic: Option<&str>,
        partition: Option<PartitionIndex>,
        to: Start,
        dry_run: bool,
    ) -> Result<Vec<OffsetMove>, Setback> {
        let known = match self.group(who, name).await {
            Ok(group) => group.check_empty().map(|()| group.partitions)?,
            Err(Error::Group(Denial::UnknownGroup)) if topic.is_some() => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        let mut topics = match topic {
            Some(topic) => vec![self.topic(who, TopicRef::Name(topic))?],
            None => known.iter().map(|own| own.topic.clone()).collect(),
        };
        topics.dedup_by_key(|topic| topic.id);

        let (mut marks, mut moves) = (Vec::new(), Vec::new());
        for topic in &topics {
            let partitions = match partition {
                Some(only) => group_of(topic, only).map(|_| vec![only])?,
                None => (0..topic.partition_count()).map(PartitionIndex).collect(),
            };
            for mark in self.marks_at(who, topic, partitions, to).await? {
                let partition = mark.slot.partition;
                let place = known.binary_search_by_key(&(&topic.name, partition), |own| {
                    (&own.topic.name, own.partition)
                });
                moves.push(OffsetMove {
                    topic: topic.name.clone(),
                    partition,
                    from: place.ok().and_then(|place| Some(known[place].committed?.0)),
                    to: mark.offset,
                });
                marks.push(mark);
            }
        }
        if !dry_run && !marks.is_empty() {
            self.authorize_in_group(who, Operation::Read, name, topics.iter().map(|it| it.id))?;
            let () = (self.at_coordinator(name, GroupCall::Seek(Seek(marks)))).await?;
        }
        Ok(moves)
    }

    /// Refused if the group has members.
    pub async fn delete_group(&self, who: &Principal, name: &str) -> Result<GroupView, Error> {
        self.authorize(who, Operation::Delete, Resource::Group(name))?;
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
        who: &Principal,
        name: &str,
        member: &str,
    ) -> Result<(), Error> {
        self.authorize(who, Operation::Read, Resource::Group(name))?;
        let who = Who {
            member: member.to_owned(),
            ..Who::default()
        };
        let each: Vec<Result<(), Denial>> = self
            .at_coordinator(name, GroupCall::Leave(Leave(vec![who])))
            .await?;
        Ok(each.into_iter().collect::<Result<(), _>>()?)
    }

    /// Leaves out the groups and topics that the caller may not see.
    async fn views(
        &self,
        who: &Principal,
        summaries: impl IntoIterator<Item = Summary>,
    ) -> Vec<GroupView> {
        let mut views = self.views_without_ends(who, summaries);
        let read = views.iter().flat_map(|view| &view.partitions);
        let groups = read.filter_map(|progress| Some(progress.placement()?.group));
        let bounds = self.bounds(groups.collect()).await;
        for progress in views.iter_mut().flat_map(|view| &mut view.partitions) {
            let kept = progress.placement().and_then(|it| bounds.get(&it.group));
            progress.end = kept.map(|kept| kept.end);
            progress.caught_up_at = kept.map(|kept| kept.caught_up_at);
        }
        views
    }

    pub(in crate::broker) fn views_without_ends(
        &self,
        who: &Principal,
        summaries: impl IntoIterator<Item = Summary>,
    ) -> Vec<GroupView> {
        let state = self.hosted.state();
        let mut views = Vec::from_iter(
            summaries
                .into_iter()
                .filter(|summary| self.may_list_group(who, &summary.name))
                .map(|summary| self.view(who, summary, &state)),
        );
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }

    fn view(&self, who: &Principal, summary: Summary, state: &ClusterState) -> GroupView {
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
                    caught_up_at: None,
                    member,
                })
            }));
        partitions.retain(|it| self.may(who, Operation::Describe, Resource::Topic(&it.topic.name)));
        partitions.sort_by(|a, b| a.topic.name.cmp(&b.topic.name));
        let coordinator = self.leading_node(shard_for(&summary.name));
        GroupView {
            name: summary.name,
            protocol: summary.protocol,
            phase: summary.phase,
            epoch: summary.epoch,
            coordinator,
            members: summary.members,
            partitions,
        }
    }
}
