//! The cluster's clients. Each checks what it is told against what has committed.

mod consumer;
mod groups;
mod jobs;
mod keeper;
mod keyed;
mod operator;
mod probe;
mod producer;
mod topics;
mod transactions;

use plait::ids::GroupId;
use plait::replica::{Machine, Refusal};
use plait::storage::Entry;
use rand::Rng;
use rand::seq::IteratorRandom;

use crate::agenda::Time;
use crate::cluster::{Cluster, Outcome, Ticket};
pub use probe::Probe;

pub trait Workload {
    /// Does the next thing, and says how long to wait, or `None` once it has finished. While
    /// `winding_down`, it only finishes what it has begun.
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time>;

    /// Every request is answered once, if only with [`Refusal::Unknown`].
    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome);

    /// Shows every entry of every group, in order, before any reply that depends on it.
    fn committed(&mut self, _group: GroupId, _entry: &Entry) {}
}

/// A workload's place in the simulation.
#[derive(Clone, Copy)]
pub struct Me(pub usize);

impl Me {
    pub fn ticket(self, tag: u64) -> Ticket {
        let workload = self.0;
        Ticket::Workload { workload, tag }
    }
}

/// The clients of one seed.
pub fn draw(cluster: &mut Cluster) -> Vec<Box<dyn Workload>> {
    let mut all: Vec<Box<dyn Workload>> = vec![
        Box::new(topics::Topics::default()),
        Box::new(consumer::Consumer::default()),
        Box::new(groups::Groups::draw(cluster)),
        Box::new(jobs::Jobs::default()),
        Box::new(keyed::Keyed::default()),
    ];
    for _ in 0..cluster.rng.random_range(1..=3) {
        all.push(Box::new(producer::Producer::draw(cluster)));
    }
    if cluster.rng.random() {
        all.push(Box::new(keeper::Keeper::draw(cluster)));
    }
    if cluster.plan.has_operator {
        all.push(Box::new(operator::Operator::draw(cluster)));
    }
    if cluster.rng.random_ratio(1, 3) {
        all.push(Box::new(transactions::Transactions::new()));
    }
    all
}

/// One that keeps every record.
fn any_partition(cluster: &mut Cluster) -> Option<GroupId> {
    let topics = cluster.state.topics().filter(|it| it.config.is_empty());
    let groups = topics
        .flat_map(|it| &it.partitions)
        .map(|placed| placed.group);
    groups.choose(&mut cluster.rng)
}

fn reply_of<M: Machine>(outcome: Outcome) -> Result<M::Reply, Refusal> {
    let reply = outcome?.expect("a change has a reply").downcast();
    Ok(*reply.expect("the reply is of that state machine"))
}
