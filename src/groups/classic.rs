//! The classic protocol: members join a generation, and its leader assigns.
//!
//! The coordinator never reads what they tell each other, so eager and cooperative consumers,
//! Connect and Streams are all alike to it. A join or a sync is an action, and then a wait until
//! [`Group::joined`] or [`Group::synced`] has an answer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::limits::{self, check_size};
use super::member::{Classic, Role, strategy_bytes};
use super::membership::{adopt, remove};
use super::record::Record;
use super::state::Edit;
use super::{Action, Client, Denial, Group, Member, Phase, Protocol, Strategy, Who};

#[derive(Clone, Debug)]
pub struct Join {
    /// A new member gives an empty id.
    pub who: Who,
    /// Makes a new member's id unique.
    pub nonce: String,
    /// A new member is told its id first, so that a join which it repeats leaves no ghost.
    pub wants_invitation: bool,
    pub client: Client,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    pub strategies: Vec<Strategy>,
}

#[derive(Clone, Debug)]
pub enum Joining {
    /// It must join again, with this id.
    Invited(String),
    Admitted(Admitted),
}

#[derive(Clone, Debug)]
pub struct Admitted {
    /// With the generation that it waits for.
    pub who: Who,
    /// The id of a static member whose place and assignment it took, with no rebalance.
    pub predecessor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub strategy: String,
    pub leader: String,
    /// For the leader alone: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Vec<u8>)>,
}

#[derive(Clone, Debug)]
pub struct Sync {
    pub who: Who,
    pub protocol_type: Option<String>,
    pub strategy: Option<String>,
    /// From the leader.
    pub assignments: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub protocol_type: String,
    pub strategy: String,
    pub assignment: Vec<u8>,
}

impl Action for Join {
    type Reply = Joining;

    fn handle(self, group: &mut Edit<'_>) -> Result<Joining, Denial> {
        self.check(group)?;
        let id = self.who.member.clone();
        if id.is_empty() {
            return self.arrive(group);
        }
        if group.invited.contains_key(&id) && self.who.instance.is_none() {
            group.check_room()?;
            remove(group, &id);
            return Ok(self.enter(group, &id, 1));
        }
        let known = group
            .member(&self.who)?
            .classic()
            .ok_or(Denial::UnknownMember)?;
        if strategy_bytes(&self.strategies) > strategy_bytes(&known.strategies) {
            group.check_room()?;
        }
        // A member that missed the answer to its join gets it again. A leader that joins a stable
        // group wants to assign afresh.
        let repeats = known.strategies == self.strategies
            && match group.phase() {
                Phase::CompletingRebalance => true,
                Phase::Stable => group.head.leader.as_ref() != Some(&id),
                _ => false,
            };
        if repeats {
            return Ok(admitted(id, self.who.instance, group.head.epoch, None));
        }
        Ok(self.enter(group, &id, 0))
    }
}

impl Join {
    fn check(&self, group: &Group) -> Result<(), Denial> {
        if !limits::SESSION.contains(&self.session_timeout) {
            return Err(Denial::InvalidSession);
        }
        self.who.check(&self.client)?;
        let names = self.strategies.iter().map(|own| &own.name);
        for name in names.chain([&self.protocol_type]) {
            check_size("a protocol's name", name.len(), limits::NAME_BYTES)?;
        }
        check_size(
            "the member's metadata",
            strategy_bytes(&self.strategies),
            limits::MEMBER_BYTES,
        )?;
        if self.strategies.len() > limits::STRATEGIES {
            let why = format!("a member has at most {} protocols", limits::STRATEGIES);
            return Err(Denial::Invalid(why));
        }
        if !group.exists && !self.who.member.is_empty() {
            return Err(Denial::UnknownMember);
        }
        let fits = match group.runs(Protocol::Classic) {
            true => {
                self.protocol_type == group.head.protocol_type
                    && self
                        .strategies
                        .iter()
                        .any(|own| group.all_support(&own.name))
            }
            false => !self.protocol_type.is_empty() && !self.strategies.is_empty(),
        };
        if !fits || group.runs(Protocol::Consumer) {
            return Err(Denial::NoCommonProtocol);
        }
        Ok(())
    }

    /// For a member that has no id.
    fn arrive(self, group: &mut Edit<'_>) -> Result<Joining, Denial> {
        let instance = self.who.instance.as_ref();
        let id = format!("{}-{}", instance.unwrap_or(&self.client.id), self.nonce);
        if let Some(predecessor) = instance.and_then(|instance| group.instances.get(instance)) {
            let predecessor = predecessor.clone();
            return self.succeed(group, id, predecessor);
        }
        group.check_room_for_member()?;
        adopt(group, Protocol::Classic);
        if self.wants_invitation && instance.is_none() {
            group.emit(Record::Invitation(id.clone(), Some(self.session_timeout)));
            return Ok(Joining::Invited(id));
        }
        Ok(self.enter(group, &id, 1))
    }

    /// A static member has restarted.
    fn succeed(
        self,
        group: &mut Edit<'_>,
        id: String,
        predecessor: String,
    ) -> Result<Joining, Denial> {
        let former = group.members[&predecessor].classic();
        let former = former.ok_or(Denial::NoCommonProtocol)?.clone();
        if strategy_bytes(&self.strategies) > strategy_bytes(&former.strategies) {
            group.check_room()?;
        }
        remove(group, &predecessor);
        group.put_member(&id, self.member(former.joined, former.assignment));
        group.change_head(|head| {
            if head.leader.as_ref() == Some(&predecessor) {
                head.leader = Some(id.clone());
            }
        });
        if group.phase() == Phase::Stable && group.elect_strategy() == group.head.strategy {
            return Ok(admitted(
                id,
                self.who.instance,
                group.head.epoch,
                Some(predecessor),
            ));
        }
        Ok(self.enter(group, &id, 0))
    }

    /// Puts the member in the next generation.
    fn enter(self, group: &mut Edit<'_>, id: &str, newcomers: u32) -> Joining {
        let generation = group.head.epoch + 1;
        let known = group.members.get(id);
        let assignment = known
            .and_then(Member::classic)
            .map(|own| own.assignment.clone());
        let mut member = self.member(generation, assignment.unwrap_or_default());
        if let Some(known) = known {
            member.instance = known.instance.clone();
        }
        group.put_member(id, member);
        group.change_head(|head| {
            head.protocol_type = self.protocol_type;
            head.leader.get_or_insert_with(|| id.to_owned());
        });
        rebalance(group, newcomers);
        admitted(id.to_owned(), self.who.instance, generation, None)
    }

    fn member(&self, joined: i32, assignment: Vec<u8>) -> Member {
        let strategies = self.strategies.clone();
        Member {
            instance: self.who.instance.clone(),
            client: self.client.clone(),
            session_timeout: self.session_timeout,
            rebalance_timeout: self.rebalance_timeout,
            role: Role::Classic(Classic {
                joined,
                strategies,
                assignment,
            }),
        }
    }
}

fn admitted(
    member: String,
    instance: Option<String>,
    epoch: i32,
    predecessor: Option<String>,
) -> Joining {
    let who = Who {
        member,
        instance,
        epoch,
    };
    Joining::Admitted(Admitted { who, predecessor })
}

/// Begins a rebalance, or goes on with one. If it has newcomers, more may be on their way, so it
/// is the timers that end it.
pub(super) fn rebalance(group: &mut Edit<'_>, newcomers: u32) {
    group.change_head(|head| {
        let known = head.newcomers.get_or_insert(0);
        *known = known.saturating_add(newcomers);
    });
    if group.members.is_empty() || (group.head.newcomers == Some(0) && group.all_joined()) {
        begin_generation(group);
    }
}

/// Goes on without the members that have not joined. Static ones keep their places until their
/// sessions end.
pub(super) fn leave_stragglers_behind(group: &mut Edit<'_>) {
    let late = group.members.iter();
    let late = late.filter(|(_, member)| member.instance.is_none() && !group.has_joined(member));
    for id in Vec::from_iter(late.map(|(id, _)| id.clone())) {
        remove(group, &id);
    }
    if group.members.is_empty()
        || group
            .members
            .values()
            .any(|member| group.has_joined(member))
    {
        begin_generation(group);
    }
}

pub(super) fn begin_generation(group: &mut Edit<'_>) {
    let mut candidates = group.head.leader.iter().chain(group.members.keys());
    let leader = candidates.find(|id| {
        group
            .members
            .get(*id)
            .is_some_and(|own| group.has_joined(own))
    });
    let (leader, strategy) = (leader.cloned(), group.elect_strategy());
    group.change_head(|head| {
        head.epoch += 1;
        (head.newcomers, head.leader, head.strategy) = (None, leader, strategy);
    });
}

impl Action for Sync {
    type Reply = ();

    fn handle(mut self, group: &mut Edit<'_>) -> Result<(), Denial> {
        group.classic_member(&self.who)?;
        let head = &group.head;
        if self
            .protocol_type
            .is_some_and(|given| given != head.protocol_type)
            || (self.strategy.is_some() && self.strategy != head.strategy)
        {
            return Err(Denial::NoCommonProtocol);
        }
        match group.phase() {
            Phase::PreparingRebalance => return Err(Denial::Rebalancing),
            Phase::CompletingRebalance if head.leader.as_ref() == Some(&self.who.member) => {}
            _ => return Ok(()),
        }
        let (mut members, mut grows) = (Vec::new(), false);
        for (id, member) in &group.members {
            let assignment = self.assignments.remove(id).unwrap_or_default();
            check_size("an assignment", assignment.len(), limits::MEMBER_BYTES)?;
            if let Some(own) = member.classic().filter(|own| own.assignment != assignment) {
                grows |= assignment.len() > own.assignment.len();
                let role = Role::Classic(Classic {
                    assignment,
                    ..own.clone()
                });
                members.push((id.clone(), member.with_role(role)));
            }
        }
        if grows {
            group.check_room()?;
        }
        for (id, member) in members {
            group.put_member(&id, member);
        }
        group.change_head(|head| head.assigned_epoch = head.epoch);
        Ok(())
    }
}

impl Group {
    /// The answer to a join, once there is one.
    pub fn joined(&self, who: &Who) -> Option<Result<Generation, Denial>> {
        if let Err(denial) = self.member(who) {
            return Some(Err(denial));
        }
        let head = &self.head;
        let strategy = head.strategy.as_ref().filter(|_| head.epoch >= who.epoch)?;
        let leader = head.leader.clone().unwrap_or_default();
        let listed = if leader == who.member {
            self.members.len()
        } else {
            0
        };
        let members = self.members.iter().take(listed).filter_map(|(id, member)| {
            let metadata = member.classic()?.metadata(strategy)?;
            Some((id.clone(), member.instance.clone(), metadata.to_vec()))
        });
        Some(Ok(Generation {
            number: head.epoch,
            protocol_type: head.protocol_type.clone(),
            strategy: strategy.clone(),
            members: members.collect(),
            leader,
        }))
    }

    /// The answer to a sync, once there is one.
    pub fn synced(&self, who: &Who) -> Option<Result<Share, Denial>> {
        let head = &self.head;
        match self.classic_member(who) {
            Ok(own) if head.assigned_epoch == head.epoch => Some(Ok(Share {
                protocol_type: head.protocol_type.clone(),
                strategy: head.strategy.clone().unwrap_or_default(),
                assignment: own.assignment.clone(),
            })),
            Ok(_) if head.newcomers.is_none() => None,
            Ok(_) | Err(Denial::WrongGeneration) => Some(Err(Denial::Rebalancing)),
            Err(denial) => Some(Err(denial)),
        }
    }

    pub fn heartbeat(&self, who: &Who) -> Result<(), Denial> {
        self.classic_member(who)?;
        self.head
            .newcomers
            .map_or(Ok(()), |_| Err(Denial::Rebalancing))
    }

    pub(super) fn classic_member(&self, who: &Who) -> Result<&Classic, Denial> {
        let own = self.member(who)?.classic().ok_or(Denial::UnknownMember)?;
        (who.epoch == self.head.epoch)
            .then_some(own)
            .ok_or(Denial::WrongGeneration)
    }

    pub(super) fn has_joined(&self, member: &Member) -> bool {
        member
            .classic()
            .is_some_and(|own| own.joined > self.head.epoch)
    }

    pub(super) fn all_joined(&self) -> bool {
        self.members.values().all(|member| self.has_joined(member))
    }

    fn all_support(&self, strategy: &str) -> bool {
        let mut members = self.members.values().filter_map(Member::classic);
        members.all(|own| own.metadata(strategy).is_some())
    }

    /// Each member votes for its favourite among those that all support.
    fn elect_strategy(&self) -> Option<String> {
        let members = self.members.values().filter_map(Member::classic);
        let names = members
            .clone()
            .next()?
            .strategies
            .iter()
            .map(|own| &own.name);
        let mut votes = BTreeMap::from_iter(
            names
                .filter(|name| self.all_support(name))
                .map(|name| (name, 0)),
        );
        for member in members {
            let favourite = member
                .strategies
                .iter()
                .find(|own| votes.contains_key(&own.name))?;
            *votes.get_mut(&favourite.name)? += 1;
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.clone())
    }
}
