//! Groups over HTTP. Nothing is assigned: a poll reads from the committed offsets, and leases the
//! partitions that it returns records of, until it commits or its time is up.
//!
//! Each step names the offsets that it began from, and fails if they have moved. So a commit that
//! is late or repeated never takes an offset back.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::denial::roll_call;
use super::member::Role;
use super::membership::{adopt, remove};
use super::offsets::{Mark, check_slot, write_all};
use super::state::Edit;
use super::{Action, Client, Denial, Group, Member, Protocol, Slot, Who, limits};
use crate::ids::Offset;

#[derive(Clone, Debug, Encode, Decode)]
pub struct Poller {
    #[n(0)]
    pub member: String,
    #[n(1)]
    pub client: Client,
    #[n(2)]
    pub lease: Duration,
}

/// The records of one partition that a poll returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Stretch {
    #[n(0)]
    pub slot: Slot,
    #[n(1)]
    pub committed: Option<Offset>,
    /// `None` gives the partition back and commits nothing.
    #[n(2)]
    pub next: Option<Offset>,
}

/// Leases all of these partitions or none, in place of what the member had.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Take {
    #[n(0)]
    pub poller: Poller,
    #[n(1)]
    pub stretches: Vec<Stretch>,
}

/// Commits, and ends the lease. One that has run out still counts if nobody has taken its place.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Finish {
    #[n(0)]
    pub member: String,
    /// It remains a member between polls.
    #[n(1)]
    pub stays: bool,
    #[n(2)]
    pub stretches: Vec<Stretch>,
}

/// Says where to begin in the partitions that have no offset yet.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Begin(#[n(0)] pub Vec<Mark>);

impl Poller {
    pub fn check(&self) -> Result<(), Denial> {
        let who = Who {
            member: self.member.clone(),
            ..Who::default()
        };
        who.check(&self.client)?;
        let (least, most) = (limits::LEASE.start(), limits::LEASE.end());
        let why = if self.member.is_empty() {
            "the member's name is empty".into()
        } else if !limits::LEASE.contains(&self.lease) {
            format!("a lease lasts from {least:?} to {most:?}")
        } else {
            return Ok(());
        };
        Err(Denial::Invalid(why))
    }

    fn holding(&self, slots: BTreeSet<Slot>) -> Member {
        Member {
            instance: None,
            client: self.client.clone(),
            session_timeout: self.lease,
            rebalance_timeout: Duration::ZERO,
            role: Role::Http(slots),
        }
    }
}

impl Action for Take {
    type Reply = ();

    fn handle(self, group: &mut Edit<'_>) -> Result<(), Denial> {
        let id = &self.poller.member;
        self.poller.check()?;
        group.check_no_kafka_members()?;
        for stretch in &self.stretches {
            check_slot(stretch.slot, group.catalog)?;
            group.check_unmoved(id, stretch)?;
        }
        if !group.members.contains_key(id) {
            group.check_room_for_member()?;
        }
        adopt(group, Protocol::Http);
        let slots = self.stretches.iter().map(|stretch| stretch.slot);
        group.put_member(id, self.poller.holding(slots.collect()));
        Ok(())
    }
}

impl Action for Finish {
    type Reply = ();

    fn handle(self, group: &mut Edit<'_>) -> Result<(), Denial> {
        let id = &self.member;
        group.check_no_kafka_members()?;
        let mut marks = Vec::new();
        for stretch in &self.stretches {
            // If it is there already, this is a repeat.
            if let Some(next) = stretch
                .next
                .filter(|&next| group.offset(stretch.slot) != Some(next))
            {
                group.check_unmoved(id, stretch)?;
                marks.push(Mark::at(stretch.slot, next));
            }
        }
        // A repeat must not end the member's next lease.
        let ends = Vec::from_iter(
            self.stretches
                .iter()
                .filter(|own| group.offset(own.slot) == own.committed),
        );
        write_all(group, marks)?;
        if let Some(member) = group.members.get(id) {
            let mut left = BTreeSet::from_iter(member.held());
            for stretch in ends {
                left.remove(&stretch.slot);
            }
            let member = member.with_role(Role::Http(left));
            match self.stays {
                true => group.put_member(id, member),
                false => remove(group, id),
            }
        }
        Ok(())
    }
}

impl Action for Begin {
    type Reply = ();

    fn handle(mut self, group: &mut Edit<'_>) -> Result<(), Denial> {
        group.check_no_kafka_members()?;
        self.0
            .retain(|mark| group.offset(mark.slot).is_none() && !group.held.contains(&mark.slot));
        write_all(group, self.0)
    }
}

impl Group {
    pub fn check_no_kafka_members(&self) -> Result<(), Denial> {
        match self.members.is_empty() || self.head.protocol == Protocol::Http {
            true => Ok(()),
            false => Err(Denial::KafkaMembers(roll_call(self.members.keys()))),
        }
    }

    /// Whether it is a member just as it would be after leasing nothing.
    pub fn has_idle(&self, poller: &Poller) -> bool {
        self.members.get(&poller.member) == Some(&poller.holding(BTreeSet::new()))
    }

    pub fn is_leased(&self, slot: Slot) -> bool {
        self.held.contains(&slot)
    }

    pub fn offset(&self, slot: Slot) -> Option<Offset> {
        self.offsets.get(&slot)?.place()
    }

    fn check_unmoved(&self, id: &str, stretch: &Stretch) -> Result<(), Denial> {
        let role = self.members.get(id).map(|member| &member.role);
        let is_own = matches!(role, Some(Role::Http(leased)) if leased.contains(&stretch.slot));
        let is_free = is_own || !self.is_leased(stretch.slot);
        (is_free && self.offset(stretch.slot) == stretch.committed)
            .then_some(())
            .ok_or(Denial::LeaseLost)
    }
}
