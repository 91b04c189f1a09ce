//! The shell round the product's cores. It does for them what threads, sockets and files do in a
//! real node, and shows the checks all that they do.

mod disk;
mod enrolment;
mod hosting;
mod network;
mod node;
mod planner;
mod pulse;
pub mod replica;

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use plait::cluster::ClusterState;
use plait::cluster::founding::{self, Charter};
use plait::ids::{GroupId, LogIndex, Moment, NodeId, ReplicaId};
use plait::replica::{Purpose, Refusal};
use plait::storage::Read;
use rand::Rng;
use rand::rngs::SmallRng;

use crate::agenda::{Agenda, Time};
use crate::checks::Raft;
use crate::counts::Counts;
use crate::plan::Plan;
use crate::trace::Trace;
use network::{Network, Packet};
use node::Node;

/// Says whose request a reply answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticket {
    Workload { workload: usize, tag: u64 },
    Joiner { node: usize, run: u64 },
    Planner { node: usize },
}

/// The state machine's reply, or none for a confirmation.
pub type Outcome = Result<Option<Box<dyn Any>>, Refusal>;

/// What workloads are told after a step.
pub enum Notice {
    Wake(usize),
    Answer(usize, u64, Outcome),
    Committed(GroupId, LogIndex),
}

pub enum Event {
    /// Waits while the node is paused, and is dropped once that run of it has ended.
    Task {
        node: usize,
        run: u64,
        task: Task,
    },
    Start(usize),
    /// A cut or a pause may be over.
    Mend,
    /// A node may have been removed.
    Dismiss,
    /// The connections across a cut time out, if it still stands.
    TimeOut {
        from: usize,
        to: usize,
    },
    Wake(usize),
}

pub enum Task {
    Enrol,
    Question(Box<(usize, u64, founding::Request)>),
    Reply(Box<(usize, Option<founding::Reply>)>),
    Pulse(Moment),
    Dial(usize),
    Arrive(usize),
    Notice { pipe: usize, generation: u32 },
    Stray(Box<(usize, Packet)>),
    Flush(GroupId),
    Tick(GroupId, Moment),
    Read(Box<Read>, Purpose),
    AwaitRoom(GroupId, ReplicaId),
    Reconcile,
    Plan,
    WriteFrame,
    SyncFrame,
    Leave { by: Time },
}

pub struct Cluster {
    pub plan: Plan,
    pub rng: SmallRng,
    pub agenda: Agenda<Event>,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub raft: Raft,
    pub counts: Counts,
    pub trace: Trace,
    pub notices: VecDeque<Notice>,
    /// The controller's newest committed state.
    pub state: Arc<ClusterState>,
    /// Nothing else is wrong, so a node that leaves must hand everything over in time.
    pub is_leaving_easy: bool,
    /// A node counts as dead as soon as it is down, and replicas are evened out at any time.
    pub is_impatient: bool,
    charter: Option<Charter>,
    /// When a session last began or ended, or a fault struck.
    stirred_at: Time,
}

pub fn node_id(node: usize) -> NodeId {
    NodeId(node as u32)
}

pub fn place_of(node: NodeId) -> usize {
    node.0 as usize
}

impl Cluster {
    pub fn new(plan: Plan, mut rng: SmallRng, trace: Trace) -> Self {
        let mut cluster = Self {
            nodes: (0..plan.nodes).map(|_| Node::blank(&mut rng)).collect(),
            network: Network::new(plan.nodes),
            plan,
            rng,
            agenda: Agenda::new(),
            raft: Raft::default(),
            counts: Counts::new(),
            trace,
            notices: VecDeque::new(),
            state: Arc::default(),
            is_leaving_easy: false,
            is_impatient: false,
            charter: None,
            stirred_at: 0,
        };
        trace!(cluster, "{:?}", cluster.plan);
        for node in 0..cluster.plan.nodes {
            let delay = cluster.up_to(10 * cluster.plan.latency);
            cluster.agenda.after(delay, Event::Start(node));
        }
        cluster
    }

    pub fn now(&self) -> Time {
        self.agenda.now()
    }

    pub fn up_to(&mut self, most: Time) -> Time {
        self.rng.random_range(0..=most)
    }

    pub fn any_node(&mut self) -> usize {
        self.rng.random_range(0..self.nodes.len())
    }

    /// The groups of the partitions, the coordinators and the controller.
    pub fn groups(&self) -> Vec<GroupId> {
        let placed = self.state.all_placements().map(|placed| placed.group);
        placed.chain([GroupId::CONTROLLER]).collect()
    }

    /// Takes the next event, unless there is none until after `limit`.
    pub fn step(&mut self, limit: Time) -> bool {
        let Some(event) = self.agenda.next(limit) else {
            return false;
        };
        match event {
            Event::Task { node, run, .. } if run != self.nodes[node].run => {}
            Event::Task { node, task, .. } if self.is_paused(node) => {
                self.nodes[node].backlog.push(task);
            }
            Event::Task { node, task, .. } => self.perform(node, task),
            Event::Start(node) => self.start(node),
            Event::Dismiss => self.replace_removed_nodes(),
            Event::Mend => self.mend(),
            Event::TimeOut { from, to } => self.time_out(from, to),
            Event::Wake(workload) => self.notices.push_back(Notice::Wake(workload)),
        }
        true
    }

    fn perform(&mut self, node: usize, task: Task) {
        match task {
            Task::Enrol => self.enrol(node),
            Task::Question(asked) => self.answer_founder(node, asked.0, asked.1, asked.2),
            Task::Reply(reply) => self.hear_seed(node, reply.0, reply.1),
            Task::Pulse(at) => self.pulse(node, at),
            Task::Dial(pipe) => self.dial(pipe),
            Task::Arrive(pipe) => self.arrive(pipe),
            Task::Notice { pipe, generation } => self.notice_break(node, pipe, generation),
            Task::Stray(stray) => self.receive(node, stray.0, stray.1),
            Task::Flush(group) => self.flush(node, group),
            Task::Tick(group, at) => self.tick(node, group, at),
            Task::Read(read, purpose) => self.read_for_replica(node, read, purpose),
            Task::AwaitRoom(group, to) => self.await_room(node, group, to),
            Task::Reconcile => self.reconcile(node),
            Task::Plan => self.plan_moves(node),
            Task::WriteFrame => self.write_frame(node),
            Task::SyncFrame => self.sync_frame(node),
            Task::Leave { by } => self.go_on_leaving(node, by),
        }
    }

    fn schedule(&mut self, node: usize, delay: Time, task: Task) {
        let run = self.nodes[node].run;
        self.agenda.after(delay, Event::Task { node, run, task });
    }

    /// Ends every cut, pause and slowness, and starts the nodes that are down.
    pub fn heal(&mut self) {
        trace!(self, "healing");
        self.network.heal();
        for node in 0..self.nodes.len() {
            self.nodes[node].recover();
            self.start(node);
        }
        self.mend();
        self.stir();
    }

    fn mend(&mut self) {
        for node in 0..self.nodes.len() {
            if !self.is_paused(node) {
                for task in std::mem::take(&mut self.nodes[node].backlog) {
                    let delay = self.up_to(100);
                    self.schedule(node, delay, task);
                }
            }
        }
        self.revive_pipes(|_, _| true);
    }
}
