//! One consumer group, whose members come and go, and commit in the partitions that they own.
//! It also plays each coordinator's timers.

mod ledger;
mod member;

use std::collections::BTreeMap;
use std::sync::Arc;

use plait::groups::{Action, Catalog, Coordinator, Group, Listing, Request, Timers};
use plait::ids::{GroupId, LogIndex, Service, Term, Timestamp, TopicId};
use plait::replica::Ask;
use plait::storage::Entry;
use rand::Rng;

use super::{Me, Workload};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome, Ticket};
use ledger::Ledger;
use member::Member;

const GROUP: &str = "g";
const TOPIC: Listing = Listing {
    id: TopicId([9; 16]),
    name: "t",
    partitions: 4,
};
/// The tag of an alarm. A member's tag is its place.
const ALARM: u64 = u64::MAX;

struct OneTopic;

impl Catalog for OneTopic {
    fn version(&self) -> LogIndex {
        LogIndex(1)
    }

    fn named(&self, name: &str) -> Option<Listing<'_>> {
        (name == TOPIC.name).then_some(TOPIC)
    }

    fn with_id(&self, id: TopicId) -> Option<Listing<'_>> {
        (id == TOPIC.id).then_some(TOPIC)
    }

    fn all(&self) -> Vec<Listing<'_>> {
        vec![TOPIC]
    }
}

fn shard() -> GroupId {
    Service::Groups.shard_for(GROUP)
}

fn send(cluster: &mut Cluster, node: usize, action: impl Action, ticket: Ticket) {
    let request = Request::new(GROUP, action, Arc::new(OneTopic), Timestamp(0));
    cluster.ask::<Coordinator>(node, shard(), Ask::Change(request), ticket);
}

/// The group as a node has applied it.
fn group_at(cluster: &mut Cluster, node: usize) -> Option<Group> {
    let applied = cluster.view::<Coordinator>(node, shard())?;
    Some(applied.read().group(GROUP).clone())
}

/// The term that a node believes it leads in, if it is awake to act on that.
fn term_led(cluster: &Cluster, node: usize) -> Option<Term> {
    let status = &cluster.replica(node, shard())?.status;
    (status.serving && !cluster.is_paused(node)).then_some(status.term)
}

pub struct Groups {
    members: Vec<Member>,
    /// By node, and the term that it led.
    timers: BTreeMap<(usize, Term), Timers>,
    ledger: Ledger,
}

impl Groups {
    pub fn draw(cluster: &mut Cluster) -> Self {
        let is_classic = cluster.rng.random();
        Self {
            members: (0..3).map(|place| Member::new(place, is_classic)).collect(),
            timers: BTreeMap::new(),
            ledger: Ledger::default(),
        }
    }

    fn keep_timers(&mut self, cluster: &mut Cluster, me: Me) {
        for node in 0..cluster.nodes.len() {
            let Some((term, applied)) =
                term_led(cluster, node).zip(cluster.view::<Coordinator>(node, shard()))
            else {
                continue;
            };
            let (timers, now) = (
                self.timers.entry((node, term)).or_default(),
                cluster.moment(node),
            );
            if timers.deadline().is_none() || !applied.take_stirred().is_empty() {
                timers.stir(GROUP.into(), now);
            }
            for member in self.members.iter().filter(|member| member.node == node) {
                timers.heard(GROUP, &member.who.member, now);
            }
            let alarms = timers.poll(&applied.read(), &OneTopic, now);
            for (_, alarm) in alarms {
                send(cluster, node, alarm, me.ticket(ALARM));
            }
        }
    }
}

impl Workload for Groups {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        if winding_down {
            return None;
        }
        self.keep_timers(cluster, me);
        for (member, tag) in self.members.iter_mut().zip(0..) {
            member.act(cluster, &mut self.ledger, me.ticket(tag));
        }
        self.ledger.check(cluster, &self.members);
        Some(cluster.up_to(80 * MS))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        if tag != ALARM {
            self.members[tag as usize].answered(cluster, &mut self.ledger, outcome);
            self.ledger.check(cluster, &self.members);
        }
    }

    fn committed(&mut self, group: GroupId, entry: &Entry) {
        if group == shard() {
            self.ledger.committed(entry);
        }
    }
}
