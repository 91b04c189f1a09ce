//! The protocol of KIP-848: the coordinator gives each member a target, and its heartbeats bring
//! it there. A member is given a partition only once the last holder has said that it let go.

use std::collections::BTreeSet;
use std::time::Duration;

use super::limits::{self, check_size};
use super::member::{Consumer, Role};
use super::membership::{adopt, remove};
use super::state::Edit;
use super::subscription::Subscriptions;
use super::{Action, Assignor, Catalog, Client, Denial, Group, Member, Protocol, Slot, Who};

/// The epochs that mean something else.
pub const JOINING: i32 = 0;
pub const LEAVING: i32 = -1;
/// A static member leaves, and its partitions wait for it.
pub const RESTARTING: i32 = -2;

const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Members learn of a rebalance only from a heartbeat, and a heartbeat writes nothing.
const INTERVAL: Duration = Duration::from_secs(1);
const INTERVAL_WHILE_WAITING: Duration = Duration::from_millis(200);

/// A heartbeat. `None` stands for what has not changed.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub who: Who,
    pub client: Client,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub owned: Option<BTreeSet<Slot>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulse {
    pub epoch: i32,
    pub interval: Duration,
    /// Unless the member must know it already.
    pub assignment: Option<Vec<Slot>>,
}

impl Action for Beat {
    type Reply = Pulse;

    fn handle(self, group: &mut Edit<'_>) -> Result<Pulse, Denial> {
        self.check()?;
        let id = &self.who.member;
        if group.runs(Protocol::Classic) {
            return Err(Denial::ClassicGroup);
        }
        if self.who.epoch != JOINING && group.head.protocol != Protocol::Consumer {
            return Err(Denial::UnknownGroup);
        }
        if self.who.epoch < JOINING {
            return self.leave(group);
        }
        let (former_id, before) = self.find(group)?.unzip();
        let (member, own) = self.update(before.as_ref())?;
        let former = before.as_ref().and_then(Member::consumer);
        match former {
            None => group.check_room_for_member()?,
            Some(former) if own.subscription_bytes() > former.subscription_bytes() => {
                group.check_room()?
            }
            Some(_) => {}
        }
        let wishes = |own: &Consumer| (own.topics.clone(), own.pattern.clone(), own.assignor);
        let resubscribes = former.is_none_or(|former| wishes(former) != wishes(&own));
        if resubscribes {
            self.check_pattern(group, &own)?;
        }

        adopt(group, Protocol::Consumer);
        if let Some(former_id) = former_id.filter(|former_id| former_id != id) {
            remove(group, &former_id);
        }
        group.put_member(id, member.with_consumer(own.clone()));
        if resubscribes {
            rebalance(group, former.is_none().into());
        }
        let placed = group.members[id].consumer().unwrap_or(&own);
        let own = placed.reconciled(group, self.owned.as_ref());
        let pulse = self.pulse(group, former, &own);
        group.put_member(id, member.with_consumer(own));
        Ok(pulse)
    }
}

impl Beat {
    /// The answer, if the heartbeat changes nothing and so need not be written. A deposed leader
    /// may give it too, so it never tells a member of partitions that it does not own.
    pub fn echo(&self, group: &Group) -> Option<Pulse> {
        self.check().ok().filter(|()| self.who.epoch > JOINING)?;
        let known = group.member(&self.who).ok()?;
        let former = known.consumer().filter(|own| own.epoch == self.who.epoch)?;
        let (member, own) = self.update(Some(known)).ok()?;
        let own = own.reconciled(group, self.owned.as_ref());
        let pulse = self.pulse(group, Some(former), former);
        let is_owned = |told: &Vec<Slot>| self.owned.iter().flatten().eq(told);
        let is_news = !pulse.assignment.as_ref().is_none_or(is_owned);
        (member.with_consumer(own) == *known && !is_news).then_some(pulse)
    }

    /// An expression that the member does not have yet. It is to be matched before this is put to
    /// the group, which also finds out whether it is valid.
    pub fn new_pattern(&self, group: &Group) -> Option<&String> {
        let known = group
            .members
            .get(&self.who.member)
            .and_then(Member::consumer);
        let is_new = known.is_none_or(|own| own.pattern != self.pattern);
        self.pattern
            .as_ref()
            .filter(|pattern| is_new && !pattern.is_empty())
    }

    fn check_pattern(&self, group: &Edit<'_>, own: &Consumer) -> Result<(), Denial> {
        if own.pattern.is_none() {
            return Ok(());
        }
        if self
            .new_pattern(group)
            .is_some_and(|new| group.catalog.matching(new).is_none())
        {
            return Err(Denial::Loading);
        }
        let others = group.consumers().filter(|(id, ..)| **id != self.who.member);
        let all = others.map(|(_, _, other)| other).chain([own]);
        let kinds = all.filter_map(|own| Some((own.pattern.as_ref()?, &own.topics)));
        if BTreeSet::from_iter(kinds).len() > limits::PATTERNS {
            return Err(Denial::Invalid(format!(
                "a group has at most {} different subscriptions with a regular expression",
                limits::PATTERNS
            )));
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Denial> {
        let (who, joins) = (&self.who, self.who.epoch == JOINING);
        who.check(&self.client)?;
        let why = if who.member.is_empty() {
            "the member id is empty"
        } else if [&who.instance, &self.rack]
            .iter()
            .any(|id| id.as_deref() == Some(""))
        {
            "the instance id or the rack is empty"
        } else if who.epoch < RESTARTING || (who.epoch == RESTARTING && who.instance.is_none()) {
            "the member's epoch is not valid"
        } else if joins && self.rebalance_timeout.is_none() {
            "a member that joins must give its rebalance timeout"
        } else if joins && self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) {
            "a member that joins must give an empty list of partitions"
        } else if joins && self.topics.is_none() && self.pattern.is_none() {
            "a member that joins must give topics or a regular expression"
        } else {
            return self
                .assignor
                .as_deref()
                .map_or(Ok(()), |name| Assignor::named(name).map(drop));
        };
        Err(Denial::Invalid(why.into()))
    }

    /// The member that this is from, or whose place it takes, with its id. `None` if it is new.
    fn find(&self, group: &Group) -> Result<Option<(String, Member)>, Denial> {
        let who = &self.who;
        if who.epoch == JOINING {
            let holder = who.instance.as_ref().and_then(|id| group.instances.get(id));
            let id = holder.unwrap_or(&who.member);
            let Some((member, own)) = group
                .members
                .get(id)
                .and_then(|known| Some((known, known.consumer()?)))
            else {
                return Ok(None);
            };
            if *id != who.member
                && (own.epoch != RESTARTING || group.members.contains_key(&who.member))
            {
                return Err(Denial::InstanceInUse);
            }
            return Ok(Some((id.clone(), member.clone())));
        }
        let member = group.member(who)?;
        let own = member.consumer().ok_or(Denial::UnknownMember)?;
        // It may have missed the reply that raised its epoch.
        let owns_no_more =
            |owned: &BTreeSet<Slot>| owned.iter().all(|slot| own.held.contains_key(slot));
        let is_a_step_behind = who.epoch == own.previous_epoch
            && who.epoch < own.epoch
            && self.owned.as_ref().is_some_and(owns_no_more);
        if who.epoch != own.epoch && !is_a_step_behind {
            return Err(Denial::FencedEpoch);
        }
        Ok(Some((who.member.clone(), member.clone())))
    }

    /// The member as this describes it. Its role is returned beside it.
    fn update(&self, before: Option<&Member>) -> Result<(Member, Consumer), Denial> {
        let mut own = before
            .and_then(Member::consumer)
            .cloned()
            .unwrap_or_default();
        own.rack = self.rack.clone().or(own.rack);
        own.topics = self.topics.clone().unwrap_or(own.topics);
        if let Some(name) = &self.assignor {
            own.assignor = Some(Assignor::named(name)?);
        }
        if let Some(pattern) = &self.pattern
            && self.pattern != own.pattern
        {
            own.pattern = Some(pattern.clone()).filter(|pattern| !pattern.is_empty());
        }
        check_size(
            "the subscription",
            own.subscription_bytes(),
            limits::MEMBER_BYTES,
        )?;
        let rebalance_timeout = self
            .rebalance_timeout
            .or(before.map(|known| known.rebalance_timeout));
        let member = Member {
            instance: before
                .map_or(&self.who.instance, |known| &known.instance)
                .clone(),
            client: self.client.clone(),
            session_timeout: SESSION_TIMEOUT,
            rebalance_timeout: rebalance_timeout.unwrap_or_default(),
            role: Role::Consumer(Box::default()),
        };
        Ok((member, own))
    }

    fn leave(&self, group: &mut Edit<'_>) -> Result<Pulse, Denial> {
        let (id, member) = (&self.who.member, group.member(&self.who)?);
        match member.consumer().filter(|_| self.who.epoch == RESTARTING) {
            Some(own) => {
                let mut own = own.clone();
                own.finish_revoking();
                own.epoch = RESTARTING;
                let member = member.with_consumer(own);
                group.put_member(id, member);
            }
            None => {
                remove(group, id);
                rebalance(group, 0);
            }
        }
        Ok(Pulse {
            epoch: self.who.epoch,
            interval: Duration::ZERO,
            assignment: None,
        })
    }

    fn pulse(&self, group: &Group, former: Option<&Consumer>, own: &Consumer) -> Pulse {
        // A member says everything again after an error, when it may have missed a reply.
        let says_all = self.rebalance_timeout.is_some() && self.owned.is_some();
        let knows = !says_all
            && self.who.epoch == own.epoch
            && former.is_some_and(|former| former.assigned().eq(own.assigned()));
        let waits = group.head.newcomers.is_some() || !own.is_reconciled(group.head.assigned_epoch);
        Pulse {
            epoch: own.epoch,
            interval: if waits {
                INTERVAL_WHILE_WAITING
            } else {
                INTERVAL
            },
            assignment: (!knows).then(|| own.assigned().collect()),
        }
    }
}

impl Member {
    fn with_consumer(&self, own: Consumer) -> Self {
        self.with_role(Role::Consumer(Box::new(own)))
    }
}

impl Consumer {
    pub(super) fn is_reconciled(&self, epoch: i32) -> bool {
        self.epoch == epoch && self.revoking.is_empty() && self.held.len() == self.target.len()
    }

    fn finish_revoking(&mut self) {
        for slot in std::mem::take(&mut self.revoking) {
            self.held.remove(&slot);
        }
    }

    /// One step towards the target: first give up, and only then take what is free.
    fn reconciled(&self, group: &Group, owned: Option<&BTreeSet<Slot>>) -> Self {
        let mut next = self.clone();
        let may_own = |slots: &BTreeSet<Slot>| {
            !slots.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(slots))
        };
        if may_own(&next.revoking) {
            return next;
        }
        next.finish_revoking();
        let unwanted = next.held.keys().filter(|slot| !next.target.contains(slot));
        next.revoking = unwanted.copied().collect();
        if may_own(&next.revoking) {
            return next;
        }
        next.finish_revoking();

        let epoch = group.head.assigned_epoch;
        if next.epoch != epoch {
            next.previous_epoch = std::mem::replace(&mut next.epoch, epoch);
        }
        for &slot in &self.target {
            if self.held.contains_key(&slot) || !group.held.contains(&slot) {
                next.held.entry(slot).or_insert(epoch);
            }
        }
        next
    }
}

/// Calls for new targets. Unless a member is alone, the timers choose the moment, so that members
/// which come or go together cause one assignment.
pub(super) fn rebalance(group: &mut Edit<'_>, newcomers: u32) {
    group.change_head(|head| {
        head.epoch += 1;
        let known = head.newcomers.get_or_insert(0);
        *known = known.saturating_add(newcomers);
    });
    if group.members.len() <= 1 {
        assign(group);
    }
}

/// Gives every member its target, unless this node's catalog is older than the last one used, or
/// has not been matched with their expressions.
pub(super) fn assign(group: &mut Edit<'_>) {
    let listed_in = group.catalog.version();
    if listed_in < group.head.listed_in && !group.members.is_empty() {
        return;
    }
    let Some(subscriptions) = Subscriptions::resolve(group, group.catalog) else {
        return;
    };
    let consumers = Vec::from_iter(group.consumers());
    let assignor = Assignor::elect(consumers.iter().filter_map(|(_, _, own)| own.assignor));
    let previous = Vec::from_iter(consumers.iter().map(|(_, _, own)| &own.target));
    let targets = assignor.assign(&subscriptions, &previous);

    let each = consumers.into_iter().zip(targets);
    let moved = each.filter(|((_, _, own), target)| own.target != *target);
    let moved = moved.map(|((id, member, own), target)| {
        (
            id.clone(),
            member.with_consumer(Consumer {
                target,
                ..own.clone()
            }),
        )
    });
    for (id, member) in Vec::from_iter(moved) {
        group.put_member(&id, member);
    }
    group.change_head(|head| {
        (head.assigned_epoch, head.newcomers) = (head.epoch, None);
        (head.topics_digest, head.listed_in) =
            (subscriptions.digest(), listed_in.max(head.listed_in));
        head.strategy = Some(assignor.name().into());
        head.protocol_type = "consumer".into();
    });
}

impl Group {
    /// Static members first, by instance id, so that the range assignor gives each the same range
    /// after it restarts.
    pub(super) fn consumers(&self) -> impl Iterator<Item = (&String, &Member, &Consumer)> {
        let fixed = self
            .instances
            .values()
            .filter_map(|id| self.members.get_key_value(id));
        let others = self
            .members
            .iter()
            .filter(|(_, member)| member.instance.is_none());
        fixed
            .chain(others)
            .filter_map(|(id, member)| Some((id, member, member.consumer()?)))
    }

    /// Whether topics or partitions that the members subscribe to have come or gone, or may have
    /// for all that the catalog knows of their expressions.
    pub(super) fn has_stale_targets(&self, catalog: &dyn Catalog) -> bool {
        self.runs(Protocol::Consumer)
            && self.head.newcomers.is_none()
            && catalog.version() > self.head.listed_in
            && Subscriptions::resolve(self, catalog)
                .is_none_or(|now| now.digest() != self.head.topics_digest)
    }
}
