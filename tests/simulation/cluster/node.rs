//! A node's life: it starts, recovers, pauses, leaves, crashes and loses its data.

use std::collections::BTreeMap;
use std::sync::Arc;

use plait::cluster::Controller;
use plait::cluster::founding::{Charter, Pledge};
use plait::ids::{GroupId, Incarnation, Moment, NodeId, ReplicaId, Serial, Timestamp};
use plait::node::{Reconciler, controller_write};
use plait::peer::liveness::{Identity, Liveness};
use plait::peer::{Sessions, Witness};
use plait::replica::Leaders;
use plait::storage::disk::MemoryDisk;
use plait::storage::engine::Engine;
use plait::storage::{OpenError, TailCache};
use plait::with_machine;
use rand::Rng;
use rand::rngs::SmallRng;

use super::disk::Store;
use super::enrolment::Enrolment;
use super::hosting::{Hosted, Origin};
use super::replica::Mail;
use super::{Cluster, Event, Task, node_id};
use crate::agenda::{Clock, MS, SECOND, Time};
use crate::counts::Count;

/// What outlives a process.
pub struct Directory {
    pub incarnation: Incarnation,
    pub pledge: Pledge,
    pub charter: Option<Charter>,
    pub serial: Option<Serial>,
    pub contacts: Vec<(NodeId, Serial)>,
    pub witnesses: BTreeMap<NodeId, Witness>,
    pub disk: Arc<MemoryDisk>,
    /// Bits were flipped, so recovery may rightly refuse the disk.
    pub is_damaged: bool,
}

pub struct Node {
    pub directory: Directory,
    /// Rises whenever a process starts or ends.
    pub run: u64,
    pub clock: Clock,
    /// A process has one of these two.
    pub enrolment: Option<Box<Enrolment>>,
    pub process: Option<Box<Process>>,
    pub is_kept_down: bool,
    pub paused_until: Time,
    pub is_disk_failing: bool,
    pub disk_hung_until: Time,
    pub disk_slow_until: Time,
    /// Until then it tells its peers that it has no room for records.
    pub disk_full_until: Time,
    pub(super) backlog: Vec<Task>,
}

/// A running member of the cluster.
pub struct Process {
    pub identity: Identity,
    pub liveness: Liveness,
    /// When liveness is next ticked. `None` while the whole cluster is calm.
    pub pulse_at: Option<Moment>,
    pub sessions: Arc<Sessions>,
    pub leaders: Leaders,
    pub replicas: BTreeMap<GroupId, Hosted>,
    pub reconciler: Reconciler,
    pub store: Store,
    pub cache: Arc<TailCache>,
    pub is_leaving: bool,
    pub is_plan_coming: bool,
}

impl Directory {
    fn blank(rng: &mut SmallRng) -> Self {
        Self {
            incarnation: Incarnation(rng.random()),
            pledge: Pledge::default(),
            charter: None,
            serial: None,
            contacts: Vec::new(),
            witnesses: BTreeMap::new(),
            disk: MemoryDisk::new(),
            is_damaged: false,
        }
    }
}

impl Node {
    pub(super) fn blank(rng: &mut SmallRng) -> Self {
        Self {
            directory: Directory::blank(rng),
            run: 0,
            clock: Clock {
                started: 0,
                nanos_per_micro: 1000,
            },
            enrolment: None,
            process: None,
            is_kept_down: false,
            paused_until: 0,
            is_disk_failing: false,
            disk_hung_until: 0,
            disk_slow_until: 0,
            disk_full_until: 0,
            backlog: Vec::new(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.enrolment.is_some() || self.process.is_some()
    }

    pub(super) fn recover(&mut self) {
        (self.paused_until, self.disk_hung_until) = (0, 0);
        (self.disk_slow_until, self.is_kept_down) = (0, false);
        self.disk_full_until = 0;
        self.directory.disk.fail_after(u32::MAX);
    }
}

impl Cluster {
    pub fn running(&self, node: usize) -> Option<&Process> {
        self.nodes[node].process.as_deref()
    }

    pub(super) fn process(&mut self, node: usize) -> &mut Process {
        self.nodes[node].process.as_mut().expect("the node runs")
    }

    pub fn moment(&self, node: usize) -> Moment {
        self.nodes[node].clock.read(self.now())
    }

    /// Nodes disagree about it by up to a fifth of a second.
    pub fn wall_clock(&self, node: usize) -> Timestamp {
        Timestamp((self.now() / MS) as i64 + 50 * node as i64)
    }

    pub(super) fn schedule_at(&mut self, node: usize, moment: Moment, task: Task) {
        let delay = self.nodes[node].clock.until(moment, self.now());
        self.schedule(node, delay, task);
    }

    pub fn is_paused(&self, node: usize) -> bool {
        self.now() < self.nodes[node].paused_until
    }

    pub(super) fn start(&mut self, node: usize) {
        if self.nodes[node].is_up() || self.nodes[node].is_kept_down {
            return;
        }
        trace!(self, "n{node} starts");
        let drift = if self.plan.drifts { 200 } else { 0 };
        self.nodes[node].run += 1;
        self.nodes[node].clock = Clock {
            started: self.now(),
            nanos_per_micro: 1000 - drift + self.up_to(2 * drift),
        };
        match self.nodes[node].directory.serial {
            Some(serial) => self.assemble(node, serial),
            None => self.begin_enrolment(node),
        }
    }

    /// Recovers a member's store, and runs what it holds.
    pub(super) fn assemble(&mut self, node: usize, serial: Serial) {
        let directory = &self.nodes[node].directory;
        let (disk, mut groups) = (directory.disk.clone(), Vec::new());
        let engine = match Engine::open(disk, self.plan.storage, 7, &mut |one| groups.push(one)) {
            Ok(engine) => engine,
            Err(OpenError::Damaged(why)) if directory.is_damaged => {
                return self.start_afresh(node, &why);
            }
            Err(error) => panic!("recovery: n{node} cannot open a sound disk: {error}"),
        };
        let own = ReplicaId::new(node_id(node), serial);
        let identity = Identity {
            node: own.node(),
            serial,
            run: self.nodes[node].run,
            recovered_frame: engine.synced_frame(),
        };
        self.nodes[node].process = Some(Box::new(Process {
            identity,
            liveness: Liveness::new(identity, directory.witnesses.clone()),
            pulse_at: None,
            sessions: Arc::default(),
            leaders: Leaders::default(),
            replicas: BTreeMap::new(),
            reconciler: Reconciler::new(own),
            store: Store::new(engine),
            cache: TailCache::new(self.plan.cache_bytes),
            is_leaving: false,
            is_plan_coming: false,
        }));
        for stored in groups {
            self.process(node).reconciler.recovered(&stored);
            match stored.group {
                GroupId::NODE => {}
                GroupId::CONTROLLER => self.host::<Controller>(node, Origin::Stored(stored)),
                group => with_machine!(group, M => self.host::<M>(node, Origin::Stored(stored))),
            }
        }
        if self.replica(node, GroupId::CONTROLLER).is_none() {
            let charter = self.nodes[node].directory.charter.as_ref();
            let write = controller_write(charter.expect("a member has a charter"), own);
            self.host::<Controller>(node, Origin::Created(write));
        }
        self.schedule(node, 0, Task::Reconcile);
        self.introduce_contacts(node);
        self.stir();
    }

    /// Cuts a node's power. Its peers' connections take up to `unnoticed` to fail.
    pub fn crash(&mut self, node: usize, unnoticed: Time, down_for: Time) {
        trace!(self, "n{node} stops");
        let it = &mut self.nodes[node];
        it.run += 1;
        it.enrolment = None;
        (it.paused_until, it.is_disk_failing) = (0, false);
        it.backlog.clear();
        if let Some(process) = it.process.take() {
            if self.rng.random() {
                it.directory.witnesses = process.liveness.witnesses().clone();
            }
            if process.store.is_in_mid_write() {
                self.counts.note(Count::CrashesInMidWrite);
            }
            for hosted in process.replicas.into_values() {
                self.abandon(hosted);
            }
        }
        self.nodes[node].directory.disk.crash(&mut self.rng);
        self.close_pipes_of(node, unnoticed);
        self.stir();
        self.agenda.after(down_for, Event::Start(node));
    }

    pub fn wipe(&mut self, node: usize, down_for: Time) {
        self.crash(node, MS, down_for);
        trace!(self, "n{node} is wiped");
        self.nodes[node].directory = Directory::blank(&mut self.rng);
    }

    /// Renounces the incarnation, and restarts to refill from the others.
    pub(super) fn start_afresh(&mut self, node: usize, why: &str) {
        trace!(self, "n{node} starts afresh: {why}");
        assert!(
            self.plan.fragile.contains(&node),
            "recovery: n{node} gave up sound data: {why}"
        );
        self.counts.note(Count::Renunciations);
        self.renounce(node);
    }

    pub(super) fn renounce(&mut self, node: usize) {
        self.crash(node, MS, 10 * MS);
        let directory = &mut self.nodes[node].directory;
        directory.incarnation = Incarnation(self.rng.random());
        (directory.serial, directory.disk) = (None, MemoryDisk::new());
        directory.is_damaged = false;
    }

    pub fn pause(&mut self, node: usize, duration: Time) {
        trace!(self, "n{node} pauses for {duration}");
        self.nodes[node].paused_until = self.now() + duration;
        self.agenda.after(duration, Event::Mend);
        self.stir();
    }

    /// Hands leadership over, and then stops.
    pub fn leave(&mut self, node: usize) {
        if self.running(node).is_some_and(|it| !it.is_leaving) {
            trace!(self, "n{node} leaves");
            self.process(node).is_leaving = true;
            self.tell_all(node, || Mail::Leave);
            let by = self.now() + SECOND;
            self.schedule(node, MS, Task::Leave { by });
        }
    }

    pub(super) fn go_on_leaving(&mut self, node: usize, by: Time) {
        let mut replicas = self.process(node).replicas.values();
        let has_left = replicas.all(|hosted| hosted.status.has_left);
        if has_left || self.now() >= by {
            assert!(
                has_left || !self.is_leaving_easy,
                "progress: n{node} cannot leave"
            );
            let down_for = self.up_to(500 * MS);
            self.crash(node, self.plan.latency, down_for);
        } else {
            self.schedule(node, 5 * MS, Task::Leave { by });
        }
    }
}
