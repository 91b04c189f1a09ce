//! Producers that write to two partitions in transactions, and die in the middle of some. Their
//! requests and markers also arrive again, late. It plays the coordinators' leaders too.

mod client;
mod history;

use std::collections::BTreeSet;
use std::sync::Arc;

use plait::cluster::{self, NewTopic};
use plait::ids::{GroupId, ProducerId, Service, TopicId};
use plait::partition::{Clearance, Partition, Request};
use plait::record::{Batch, Marker};
use plait::replica::Ask;
use plait::storage::Entry;
use plait::transactions::{self, Action, Coordinator, Target, markers_for};
use rand::Rng;

use super::{Me, Workload, reply_of};
use crate::agenda::{MS, SECOND, Time};
use crate::cluster::{Cluster, Outcome};
use client::Client;
use history::History;

const TOPIC: TopicId = TopicId([0xfe; 16]);
/// Above those of the other workloads.
const FIRST_PRODUCER: i64 = 1 << 50;
const UNHEEDED: u64 = u64::MAX;

#[derive(Clone)]
enum Step {
    Coordinate(Arc<str>, Action),
    Write(GroupId, Batch, Option<Clearance>),
    Mark(GroupId, Vec<Marker>),
}

pub struct Transactions {
    clients: [Client; 2],
    history: History,
    /// By tag, with the client that waits for each.
    sent: Vec<(Step, Option<usize>)>,
    /// Copies, and when they arrive.
    late: Vec<(Time, Step)>,
    landed: BTreeSet<(GroupId, ProducerId, u64)>,
}

fn shard(id: &str) -> GroupId {
    Service::Transactions.shard_for(id)
}

fn group_of(target: &Target) -> GroupId {
    match target {
        Target::Partition(.., group) => *group,
        Target::Group(_) => unreachable!("no client adds a group"),
    }
}

impl Transactions {
    pub fn new() -> Self {
        Self {
            clients: [Client::new("older", false), Client::new("newer", true)],
            history: History::default(),
            sent: Vec::new(),
            late: Vec::new(),
            landed: BTreeSet::new(),
        }
    }

    fn send(&mut self, cluster: &mut Cluster, me: Me, step: Step, client: Option<usize>) {
        let tag = self.sent.len();
        self.sent.push((step.clone(), client));
        let ticket = me.ticket(tag as u64);
        let (group, request) = match step {
            Step::Coordinate(id, action) => {
                let (group, node) = (shard(&id), cluster.route(shard(&id)));
                let request = transactions::Request {
                    written: self.written(&id),
                    id,
                    action,
                    now: cluster.wall_clock(node),
                    spare: Some(ProducerId(FIRST_PRODUCER + tag as i64)),
                };
                return cluster.ask::<Coordinator>(node, group, Ask::Change(request), ticket);
            }
            Step::Write(group, batch, clearance) => {
                let now = cluster.wall_clock(0);
                (group, Request::Transactional(batch, clearance, now))
            }
            Step::Mark(group, markers) => (group, Request::Mark(markers, cluster.wall_clock(0))),
        };
        let node = cluster.route(group);
        cluster.ask::<Partition>(node, group, Ask::Change(request), ticket);
    }

    fn send_twice(&mut self, cluster: &mut Cluster, me: Me, step: Step, client: Option<usize>) {
        // Nothing tells an older client's late request to its coordinator from a new one.
        let may_repeat = match &step {
            Step::Coordinate(_, Action::Init { .. }) => false,
            Step::Coordinate(..) => client.is_none_or(|place| self.clients[place].bumps),
            _ => true,
        };
        if may_repeat && cluster.rng.random_ratio(1, 4) {
            let at = cluster.now() + cluster.up_to(SECOND);
            self.late.push((at, step.clone()));
        }
        self.send(cluster, me, step, client);
    }

    fn has_landed(&self, target: &Target, marker: Marker) -> bool {
        (self.landed).contains(&(group_of(target), marker.producer, marker.serial))
    }

    fn written(&self, id: &str) -> Option<Marker> {
        let endings = self.history.transactor(id)?.endings.clone().into_iter();
        let written = endings.take_while(|ending| {
            (ending.targets.iter()).all(|target| self.has_landed(target, ending.marker))
        });
        written.last().map(|ending| ending.marker)
    }

    /// Does what a coordinator's leader does unasked. Says whether anything is in progress.
    fn keep(&mut self, cluster: &mut Cluster, me: Me, id: Arc<str>) -> bool {
        let Some(known) = self.history.transactor(&id) else {
            return false;
        };
        let targets = known.endings.iter().flat_map(|it| it.targets.iter());
        for target in BTreeSet::from_iter(targets) {
            let markers = markers_for(&known.endings, target);
            let is_due = !markers.iter().all(|&it| self.has_landed(target, it));
            if is_due && cluster.rng.random_ratio(1, 6) {
                self.send_twice(cluster, me, Step::Mark(group_of(target), markers), None);
            }
        }
        let is_active = known.is_open() || !known.endings.is_empty();
        if is_active && cluster.rng.random_ratio(1, 10) {
            self.send(cluster, me, Step::Coordinate(id, Action::Tidy), None);
        }
        is_active
    }
}

impl Workload for Transactions {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        let Some(topic) = cluster.state.topic(TOPIC).cloned() else {
            let topic = NewTopic {
                name: "transacted".into(),
                partitions: Some(2),
                replicas: Some(cluster.plan.nodes.min(3) as i32),
                // Other workloads leave a topic with a setting alone.
                config: vec![("retention.ms".into(), "-1".into())],
                ..Default::default()
            };
            let create = cluster::Request::CreateTopic(TOPIC, topic);
            cluster.ask_controller(create, me.ticket(UNHEEDED));
            return Some(50 * MS);
        };
        let now = cluster.now();
        for (_, step) in Vec::from_iter(self.late.extract_if(.., |(at, _)| *at <= now)) {
            self.send(cluster, me, step, None);
        }
        let mut is_busy = false;
        for place in 0..self.clients.len() {
            let client = &mut self.clients[place];
            let (id, step) = (
                client.id.clone(),
                client.next(cluster, &topic, winding_down),
            );
            is_busy |= client.is_waiting;
            if let Some(step) = step {
                self.send_twice(cluster, me, step, Some(place));
            }
            is_busy |= self.keep(cluster, me, id);
        }
        let placed = &topic.partitions[cluster.rng.random_range(0..2)];
        let node = cluster.any_node();
        self.history.read(cluster, node, placed.group);
        if winding_down && !is_busy && self.late.is_empty() {
            self.history.check_at_rest();
            return None;
        }
        Some(cluster.up_to(20 * MS))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let Some((step, client)) = self.sent.get(tag as usize).cloned() else {
            return;
        };
        let client = client.map(|place| &mut self.clients[place]);
        match (step, client) {
            (Step::Coordinate(_, action), Some(client)) => {
                let reply = reply_of::<Coordinator>(outcome).ok();
                client.coordinated(cluster, &mut self.history, action, reply);
            }
            (Step::Write(group, batch, _), Some(client)) => {
                let reply = reply_of::<Partition>(outcome).ok();
                if let Some(Ok(offset)) = reply {
                    self.history.check_written(group, &batch, offset);
                }
                client.wrote(cluster, group, reply);
            }
            (Step::Mark(group, markers), _) if outcome.is_ok() => {
                (self.landed).extend(markers.iter().map(|it| (group, it.producer, it.serial)));
            }
            _ => {}
        }
    }

    fn committed(&mut self, group: GroupId, entry: &Entry) {
        self.history.committed(group, entry);
    }
}
