//! What a poll asks of its group's coordinator, from any node: look, lease, and later commit.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};

use super::{GroupCall, Polling, shard_for};
use crate::auth::{Operation, Principal};
use crate::broker::{Broker, Error, Setback, Start};
use crate::groups::leases::{Begin, Finish, Poller, Stretch, Take};
use crate::groups::{Catalog, Denial, Slot, check_name};
use crate::ids::{Offset, PartitionIndex, TopicId};

/// Where a group stands in one partition.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Standing {
    #[n(0)]
    pub slot: Slot,
    #[n(1)]
    pub committed: Option<Offset>,
    #[n(2)]
    pub is_leased: bool,
}

impl Broker {
    /// Where the group stands in each of the topic's partitions. Commits the poll's start where
    /// it has no offset, so that it stays put between polls. A partition that was added after the
    /// group began is read from its beginning.
    pub(super) async fn standings(
        &self,
        who: &Principal,
        polling: &Polling,
    ) -> Result<Vec<Standing>, Setback> {
        let Polling { group, topic, .. } = polling;
        let standings = self.look(who, polling).await?;
        let unread = standings.iter().filter(|own| own.committed.is_none());
        let unread = Vec::from_iter(unread.map(|own| own.slot.partition));
        if unread.is_empty() {
            return Ok(standings);
        }
        let last_known = standings.iter().rfind(|own| own.committed.is_some());
        let (added, first): (Vec<_>, Vec<_>) = unread.into_iter().partition(|&partition| {
            partition.0 >= topic.first_partition_count
                && last_known.is_some_and(|known| known.slot.partition < partition)
        });
        let mut marks = self.marks_at(who, topic, first, polling.start).await?;
        marks.extend(self.marks_at(who, topic, added, Start::Beginning).await?);
        self.authorize_in_group(who, Operation::Read, group, [topic.id])?;
        let () = (self.at_coordinator(group, GroupCall::Begin(Begin(marks)))).await?;
        Ok(self.look(who, polling).await?)
    }

    /// A poller that stays becomes a member, or remains one, and gives back what it had leased.
    async fn look(&self, who: &Principal, polling: &Polling) -> Result<Vec<Standing>, Error> {
        let Polling { group, topic, .. } = polling;
        self.authorize_in_group(who, Operation::Read, group, [topic.id])?;
        check_name(group)?;
        polling.poller.check()?;
        let look = GroupCall::Look(topic.id, polling.poller.clone(), polling.stays);
        let mut standings: Vec<Standing> = self.at_coordinator(group, look).await?;
        // Partitions that were added while this poll waited are left to the next.
        standings.truncate(topic.partitions.len());
        Ok(standings)
    }

    pub(super) async fn take_lease(
        &self,
        who: &Principal,
        polling: &Polling,
        stretches: Vec<Stretch>,
    ) -> Result<(), Error> {
        let (group, poller) = (&polling.group, polling.poller.clone());
        self.authorize_in_group(who, Operation::Read, group, [polling.topic.id])?;
        let take = GroupCall::Take(Take { poller, stretches });
        self.at_coordinator(group, take).await
    }

    /// Commits all of a lease, or `only` as far as these offsets, and ends it. Returns the offsets.
    pub async fn finish_lease(
        &self,
        who: &Principal,
        group: &str,
        mut finish: Finish,
        only: Option<BTreeMap<PartitionIndex, Offset>>,
    ) -> Result<Vec<(PartitionIndex, Offset)>, Setback> {
        if let Some(offsets) = only {
            narrow(&mut finish.stretches, offsets)?;
        }
        let stretches = finish.stretches.iter();
        let topics = stretches.clone().map(|it| it.slot.topic);
        self.authorize_in_group(who, Operation::Read, group, topics)?;
        let offsets =
            Vec::from_iter(stretches.filter_map(|it| Some((it.slot.partition, it.next?))));
        let () = (self.at_coordinator(group, GroupCall::Finish(finish))).await?;
        Ok(offsets)
    }

    pub(super) async fn look_here(
        &self,
        name: &str,
        topic: TopicId,
        poller: Poller,
        stays: bool,
    ) -> Result<Vec<Standing>, Error> {
        let shard = shard_for(name);
        if stays {
            self.heard(name, &poller.member);
            if !self.applied(shard)?.read().group(name).has_idle(&poller) {
                let stretches = Vec::new();
                self.act(name, Take { poller, stretches }).await?;
            }
        }
        let count = self
            .catalog()
            .with_id(topic)
            .ok_or(Denial::UnknownPartition)?
            .partitions;
        let looked = self.read_groups(shard, |state| {
            let group = state.group(name);
            group.check_no_kafka_members()?;
            let slots = (0..count)
                .map(PartitionIndex)
                .map(|partition| Slot { topic, partition });
            let each = slots.map(|slot| Standing {
                slot,
                committed: group.offset(slot),
                is_leased: group.is_leased(slot),
            });
            Ok(each.collect())
        });
        looked.await?
    }
}

fn narrow(
    stretches: &mut [Stretch],
    mut given: BTreeMap<PartitionIndex, Offset>,
) -> Result<(), Setback> {
    for stretch in stretches {
        let partition = stretch.slot.partition;
        let [first, last] = [stretch.committed, stretch.next].map(Option::unwrap_or_default);
        stretch.next = given.remove(&partition);
        if stretch.next.is_some_and(|it| it < first || last < it) {
            let why = format!("the lease lets its offset be from {first} to {last}");
            return Err(Error::InvalidRequest(why).within(partition));
        }
    }
    match given.into_keys().next() {
        Some(stray) => Err(Error::InvalidRequest("it is not in the lease".into()).within(stray)),
        None => Ok(()),
    }
}
