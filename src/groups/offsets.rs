//! Committed offsets. One lasts until it, its group or its topic is deleted, or its group expires.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};

use super::member::Consumer;
use super::record::Record;
use super::state::Edit;
use super::subscription::Subscriptions;
use super::transactional::supersede;
use super::{
    Action, Catalog, Committed, Denial, Group, Member, Phase, Protocol, Slot, Who, embedded, limits,
};
use crate::ids::{Offset, TopicId};

/// An offset to commit.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Mark {
    #[n(0)]
    pub slot: Slot,
    #[n(1)]
    pub offset: Offset,
    #[n(2)]
    pub leader_epoch: i32,
    #[n(3)]
    pub metadata: String,
}

/// From a member, or from anyone while the group has none.
#[derive(Clone, Debug)]
pub struct Commit {
    pub who: Who,
    /// The client can tell a member's epoch from a generation.
    pub knows_epochs: bool,
    pub marks: Vec<Mark>,
}

/// Moves the offsets of a group that has no members: all of them, or none.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Seek(#[n(0)] pub Vec<Mark>);

/// Deletes offsets, except in topics that members subscribe to.
#[derive(Clone, Debug)]
pub struct Forget(pub Vec<Slot>);

impl Mark {
    pub fn at(slot: Slot, offset: Offset) -> Self {
        Self {
            slot,
            offset,
            leader_epoch: -1,
            metadata: String::new(),
        }
    }

    pub(super) fn check(&self, group: &Edit<'_>) -> Result<(), Denial> {
        check_slot(self.slot, group.catalog)?;
        if self.metadata.len() > limits::OFFSET_METADATA_BYTES {
            return Err(Denial::MetadataTooLarge);
        }
        match group.offsets.get(&self.slot) {
            Some(known) if self.metadata.len() <= known.metadata.len() => Ok(()),
            _ => group.check_room(),
        }
    }

    pub(super) fn committed(self, group: &Edit<'_>) -> Committed {
        Committed {
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: self.metadata,
            at: group.now,
            listed_in: group.catalog.version(),
        }
    }

    fn write(self, group: &mut Edit<'_>) {
        if !group.exists {
            group.change_head(|_| {});
        }
        supersede(group, self.slot);
        group.emit(Record::Offset(self.slot, Some(self.committed(group))));
    }
}

pub(super) fn check_slot(slot: Slot, catalog: &dyn Catalog) -> Result<(), Denial> {
    let count = catalog
        .with_id(slot.topic)
        .map_or(0, |topic| topic.partitions);
    (0..count)
        .contains(&slot.partition.0)
        .then_some(())
        .ok_or(Denial::UnknownPartition)
}

pub(super) fn write_all(group: &mut Edit<'_>, marks: Vec<Mark>) -> Result<(), Denial> {
    marks.iter().try_for_each(|mark| mark.check(group))?;
    marks.into_iter().for_each(|mark| mark.write(group));
    Ok(())
}

impl Action for Commit {
    /// For each mark.
    type Reply = Vec<Result<(), Denial>>;

    fn handle(self, group: &mut Edit<'_>) -> Result<Self::Reply, Denial> {
        self.check_sender(group)?;
        let each = self.marks.into_iter();
        Ok(each
            .map(|mark| mark.check(group).map(|()| mark.write(group)))
            .collect())
    }
}

impl Commit {
    pub(super) fn check_sender(&self, group: &Group) -> Result<(), Denial> {
        let who = &self.who;
        if who.epoch < 0 && group.members.is_empty() {
            return Ok(());
        }
        if !group.exists {
            return Err(match self.knows_epochs {
                true => Denial::UnknownGroup,
                false => Denial::WrongGeneration,
            });
        }
        if group.head.protocol != Protocol::Consumer {
            group.classic_member(who)?;
            return match group.phase() {
                Phase::CompletingRebalance => Err(Denial::Rebalancing),
                _ => Ok(()),
            };
        }
        let own = group.consumer(who)?;
        // Its epoch may have risen while the commit was on its way. That is no reason to refuse
        // partitions that it held then and holds still.
        let held_then = |mark: &Mark| {
            own.held
                .get(&mark.slot)
                .is_some_and(|&since| since <= who.epoch)
        };
        if !self.knows_epochs {
            Err(Denial::NeedsEpoch)
        } else if who.epoch == own.epoch
            || (who.epoch < own.epoch && self.marks.iter().all(held_then))
        {
            Ok(())
        } else {
            Err(Denial::StaleEpoch)
        }
    }
}

impl Action for Seek {
    type Reply = ();

    fn handle(self, group: &mut Edit<'_>) -> Result<(), Denial> {
        group.check_empty()?;
        write_all(group, self.0)
    }
}

impl Action for Forget {
    /// For each slot.
    type Reply = Vec<Result<(), Denial>>;

    fn handle(self, group: &mut Edit<'_>) -> Result<Self::Reply, Denial> {
        group.check_exists()?;
        let subscribed = group.subscribed(group.catalog)?;
        if subscribed.is_none() {
            group.check_empty()?;
        }
        let each = self.0.into_iter().map(|slot| {
            check_slot(slot, group.catalog)?;
            if subscribed
                .as_ref()
                .is_some_and(|topics| topics.contains(&slot.topic))
            {
                return Err(Denial::Subscribed);
            }
            supersede(group, slot);
            if group.offsets.contains_key(&slot) {
                group.emit(Record::Offset(slot, None));
            }
            Ok(())
        });
        Ok(each.collect())
    }
}

impl Group {
    /// Checks that the offsets may be told, by name, to a member or to a caller that is none.
    pub fn check_reader(&self, who: &Who, catalog: &dyn Catalog) -> Result<(), Denial> {
        // An offset in a topic that this node has yet to hear of would be told as no offset.
        let is_early = |(slot, known): (&Slot, &Committed)| {
            known.listed_in > catalog.version() && catalog.with_id(slot.topic).is_none()
        };
        if self.offsets.iter().any(is_early) {
            return Err(Denial::Loading);
        }
        let is_member = !who.member.is_empty() || who.epoch >= 0;
        if is_member
            && self.head.protocol == Protocol::Consumer
            && self.consumer(who)?.epoch != who.epoch
        {
            return Err(Denial::StaleEpoch);
        }
        Ok(())
    }

    /// The offsets in topics that have been deleted.
    pub(super) fn orphans(&self, catalog: &dyn Catalog) -> Vec<Slot> {
        let orphans = self.offsets.iter().filter(|(slot, known)| {
            known.listed_in <= catalog.version() && catalog.with_id(slot.topic).is_none()
        });
        orphans.map(|(&slot, _)| slot).collect()
    }

    fn consumer(&self, who: &Who) -> Result<&Consumer, Denial> {
        let member = self.members.get(&who.member);
        member
            .and_then(Member::consumer)
            .ok_or(Denial::UnknownMember)
    }

    /// `None` if the members do not say.
    fn subscribed(&self, catalog: &dyn Catalog) -> Result<Option<BTreeSet<TopicId>>, Denial> {
        if self.head.protocol != Protocol::Consumer {
            return Ok(self.subscribed_classically(catalog));
        }
        let resolved = Subscriptions::resolve(self, catalog).ok_or(Denial::Loading)?;
        Ok(Some(resolved.partitions.into_keys().collect()))
    }

    fn subscribed_classically(&self, catalog: &dyn Catalog) -> Option<BTreeSet<TopicId>> {
        if self.head.protocol_type != embedded::CONSUMER {
            return None;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let names = embedded::subscribed(&member.classic()?.strategies.first()?.metadata)?;
            topics.extend(
                names
                    .into_iter()
                    .filter_map(|name| Some(catalog.named(name)?.id)),
            );
        }
        Some(topics)
    }
}
