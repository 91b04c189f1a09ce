//! The replicas on a node: what reaches them, and what comes of it.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use plait::cluster::{ClusterState, Controller};
use plait::ids::{GroupId, LogIndex, Moment, NodeId, ReplicaId};
use plait::node::Order;
use plait::partition::{Partition, View};
use plait::peer::{Lane, SendError};
use plait::replica::{Ask, Claim, Envelope, Input, Machine, Message, Refusal, Rewrite, Status};
use plait::storage::{Change, RecoveredGroup, Write};
use plait::with_machine;
use rand::Rng;

use super::network::Packet;
use super::replica::{CoreOf, Digested, Mail, Output, Replica, Seen};
use super::{Cluster, Event, Notice, Outcome, Task, Ticket, node_id, place_of};
use crate::agenda::MS;
use crate::counts::Count;
use crate::plan::Planted;
use crate::trace::{Named, outline};

pub struct Hosted {
    pub core: Box<dyn Replica>,
    /// As of the last flush.
    pub status: Seen,
    /// The requests that it has yet to answer.
    pub owed: Vec<Ticket>,
    is_flush_coming: bool,
    timer: Option<Moment>,
    blocked: Vec<ReplicaId>,
}

pub enum Origin {
    Stored(RecoveredGroup),
    Created(Write),
}

impl Cluster {
    pub fn replica(&self, node: usize, group: GroupId) -> Option<&Hosted> {
        self.running(node)?.replicas.get(&group)
    }

    fn hosted(&mut self, node: usize, group: GroupId) -> Option<&mut Hosted> {
        self.nodes[node].process.as_mut()?.replicas.get_mut(&group)
    }

    pub(super) fn host<M: Machine>(&mut self, node: usize, origin: Origin) {
        let (tail, tuning) = (self.process(node).cache.tail(), self.plan.replica);
        let (core, stored) = match origin {
            Origin::Stored(stored) => {
                let core = CoreOf::<M>::recover(stored.clone(), tail, tuning, self.rng.random());
                (core, Some(stored))
            }
            Origin::Created(write) => {
                let core = CoreOf::<M>::create(&write, tail, tuning, self.rng.random());
                self.write(node, write, None);
                (core, None)
            }
        };
        let core = core.unwrap_or_else(|why| panic!("recovery: {why}"));
        let (group, id, status) = (core.group(), core.id(), core.seen());
        trace!(self, "g{group} {} opens at {}", Named(id), status.applied);
        let stored = stored.as_ref();
        (self.raft).opened(group, id, stored, &status, &mut self.counts);
        let hosted = Hosted {
            core: Box::new(core),
            status,
            owed: Vec::new(),
            is_flush_coming: false,
            timer: None,
            blocked: Vec::new(),
        };
        let process = self.process(node);
        process.replicas.insert(group, hosted);
        let (sessions, is_leaving) = (process.sessions.clone(), process.is_leaving);
        self.tell(node, group, Mail::Sessions(sessions));
        if is_leaving {
            self.tell(node, group, Mail::Leave);
        }
    }

    /// A replica is gone, and its callers cannot tell what became of their requests.
    pub(super) fn abandon(&mut self, hosted: Hosted) {
        for ticket in hosted.owed {
            self.answer(ticket, Err(Refusal::Unknown));
        }
    }

    fn answer(&mut self, ticket: Ticket, outcome: Outcome) {
        match ticket {
            Ticket::Workload { workload, tag } => {
                (self.notices).push_back(Notice::Answer(workload, tag, outcome));
            }
            Ticket::Planner { node } => self.plan_soon(node),
            Ticket::Joiner { node, run } => self.hear_controller(node, run, outcome),
        }
    }

    /// Where a client would send a request: to the leader that some node names.
    pub fn route(&mut self, group: GroupId) -> usize {
        let asked = self.any_node();
        let reign = self.running(asked).and_then(|it| it.leaders.get(group));
        reign.map_or(asked, |reign| place_of(reign.node))
    }

    pub fn ask<M: Machine>(
        &mut self,
        node: usize,
        group: GroupId,
        ask: Ask<M::Request>,
        ticket: Ticket,
    ) {
        self.request::<M>(node, group, Input::Ask(ask, ticket), ticket);
    }

    fn request<M: Machine>(
        &mut self,
        node: usize,
        group: GroupId,
        input: Input<Digested<M>, Ticket>,
        ticket: Ticket,
    ) {
        let now = self.moment(node);
        let Some(hosted) = self.hosted(node, group) else {
            return self.answer(ticket, Err(Refusal::NotLeader));
        };
        hosted.owed.push(ticket);
        hosted.core.core::<M>().step(input, now);
        self.flush_soon(node, group);
    }

    /// A partition's status, unless it has inputs to flush.
    pub fn partition(&self, node: usize, group: GroupId) -> Option<Status<(View, u64)>> {
        let hosted = self.replica(node, group).filter(|it| !it.is_flush_coming)?;
        let core: &dyn Any = &*hosted.core;
        core.downcast_ref().map(CoreOf::<Partition>::status)
    }

    pub fn rewrite(&mut self, node: usize, group: GroupId, rewrite: Rewrite, ticket: Ticket) {
        self.request::<Partition>(node, group, Input::Rewrite(rewrite, ticket), ticket);
    }

    /// What readers on a node see of a group's state.
    pub fn view<M: Machine>(&mut self, node: usize, group: GroupId) -> Option<M::View> {
        Some(self.hosted(node, group)?.core.core::<M>().status().view.0)
    }

    pub(super) fn tell(&mut self, node: usize, group: GroupId, mail: Mail) {
        let (now, planted) = (self.moment(node), self.plan.planted);
        let Some(hosted) = self.hosted(node, group) else {
            return;
        };
        let is_asleep = hosted.status.leader.is_some() && hosted.core.deadline().is_none();
        if planted == Some(Planted::NeverWake) && is_asleep && matches!(mail, Mail::Sessions(_)) {
            return;
        }
        hosted.core.step(mail, now);
        self.flush_soon(node, group);
    }

    pub(super) fn tell_all(&mut self, node: usize, mail: impl Fn() -> Mail) {
        let groups: Vec<_> = self.process(node).replicas.keys().copied().collect();
        for group in groups {
            self.tell(node, group, mail());
        }
    }

    /// Now and then the flush is late, so that many inputs share it.
    fn flush_soon(&mut self, node: usize, group: GroupId) {
        if let Some(hosted) = self.hosted(node, group)
            && !std::mem::replace(&mut hosted.is_flush_coming, true)
        {
            let is_late = self.rng.random_ratio(1, 8);
            let delay = self.up_to(if is_late { 2 * self.plan.latency } else { 20 });
            self.schedule(node, delay, Task::Flush(group));
        }
    }

    pub(super) fn tick(&mut self, node: usize, group: GroupId, at: Moment) {
        if let Some(hosted) = self.hosted(node, group).filter(|it| it.timer == Some(at)) {
            hosted.timer = None;
            self.tell(node, group, Mail::Tick);
        }
    }

    pub(super) fn flush(&mut self, node: usize, group: GroupId) {
        let now = self.moment(node);
        let Some(hosted) = self.hosted(node, group) else {
            return;
        };
        hosted.is_flush_coming = false;
        let outputs = hosted.core.flush(now);
        let (id, status) = (hosted.core.id(), hosted.core.seen());
        let before = std::mem::replace(&mut hosted.status, status.clone());
        if let Some(deadline) = hosted.core.deadline()
            && hosted.timer.is_none_or(|at| deadline < at)
        {
            assert!(deadline > now, "sleep: g{group} {} spins", Named(id));
            hosted.timer = Some(deadline);
            self.schedule_at(node, deadline, Task::Tick(group, deadline));
        }
        let gist = |seen: &Seen| (seen.term, seen.leader, seen.applied);
        if gist(&before) != gist(&status) {
            let (term, leader, applied) = gist(&status);
            let (id, leader) = (Named(id), leader.map(|leader| leader.node().0));
            trace!(
                self,
                "g{group} {id} term {term} led by {leader:?} applied {applied}"
            );
        }

        let committed = self.raft.committed_through(group);
        (self.raft).flushed(group, id, &outputs, &status, &mut self.counts);
        let news = committed.0 + 1..=status.applied.0;
        if group == GroupId::CONTROLLER && before.applied != status.applied {
            if status.applied >= committed {
                let before = self.state.roster.removed.clone();
                self.state = self.state_on(node);
                if self.state.roster.removed != before {
                    let delay = self.up_to(4 * self.plan.latency);
                    self.agenda.after(delay, Event::Dismiss);
                }
            }
            let delay = self.up_to(self.plan.latency);
            self.schedule(node, delay, Task::Reconcile);
        }
        (self.notices).extend(news.map(|index| Notice::Committed(group, LogIndex(index))));
        for output in outputs {
            self.carry_out(node, group, output);
        }
    }

    fn carry_out(&mut self, node: usize, group: GroupId, output: Output) {
        match output {
            Output::Send(envelope) => self.send_for_replica(node, envelope),
            Output::Write(write, token) => self.write(node, write, token),
            Output::Read(read, purpose) => {
                let delay = self.up_to(self.plan.sync);
                self.schedule(node, delay, Task::Read(Box::new(read), purpose));
            }
            Output::Reply(ticket, outcome) => {
                let owed = &mut self.hosted(node, group).expect("it has just flushed").owed;
                let place = owed.iter().position(|&owed| owed == ticket);
                owed.swap_remove(place.expect("replies: a request is answered once"));
                self.answer(ticket, outcome);
            }
            Output::Announce(claim) => {
                let process = self.process(node);
                process.leaders.hear(node_id(node), claim.clone());
                for &peer in process.sessions.clone().trusted.keys() {
                    self.send_claim(node, peer, claim.clone());
                }
                self.plan_soon(node);
            }
            Output::LostData => panic!("durability: g{group} n{node} lost what it acknowledged"),
        }
    }

    pub(super) fn send_claim(&mut self, node: usize, to: NodeId, claim: Claim) {
        let _ = self.send_message(node, to, Lane::Control, Message::Claim(claim));
    }

    fn send_envelope(&mut self, node: usize, envelope: Envelope) -> Result<(), SendError> {
        let (to, lane) = (envelope.to.node(), envelope.lane());
        self.send_message(node, to, lane, Message::Envelope(envelope))
    }

    fn send_message(
        &mut self,
        node: usize,
        to: NodeId,
        lane: Lane,
        message: Message,
    ) -> Result<(), SendError> {
        let mut outgoing = message.encode();
        for payload in &outgoing.payloads {
            outgoing.head.extend_from_slice(payload);
        }
        let packet = Packet::Message(outgoing.head.into());
        self.send(node, place_of(to), Some(lane), packet)
    }

    fn send_for_replica(&mut self, node: usize, envelope: Envelope) {
        let (group, to) = (envelope.group, envelope.to);
        let Some(after) = envelope.resumes_after() else {
            let _ = self.send_envelope(node, envelope);
            return;
        };
        if (self.replica(node, group)).is_some_and(|it| !it.blocked.contains(&to)) {
            if self.send_envelope(node, envelope) != Err(SendError::Full) {
                return;
            }
            if let Some(hosted) = self.hosted(node, group) {
                hosted.blocked.push(to);
            }
            self.schedule(node, MS, Task::AwaitRoom(group, to));
        }
        self.tell(node, group, Mail::Blocked(to, after));
    }

    pub(super) fn await_room(&mut self, node: usize, group: GroupId, to: ReplicaId) {
        if !self.has_room(node, place_of(to.node())) {
            self.schedule(node, 10 * MS, Task::AwaitRoom(group, to));
        } else if let Some(hosted) = self.hosted(node, group) {
            hosted.blocked.retain(|&blocked| blocked != to);
            self.tell(node, group, Mail::Unblocked(to));
        }
    }

    pub(super) fn deliver(&mut self, node: usize, from: usize, bytes: Bytes) {
        let envelope = match Message::decode(bytes).expect("a message survives the wire") {
            Message::Envelope(envelope) => envelope,
            Message::Claim(claim) => {
                self.process(node).leaders.hear(node_id(from), claim);
                return self.plan_soon(node);
            }
        };
        let (group, from, to) = (envelope.group, Named(envelope.from), Named(envelope.to));
        trace!(self, "g{group} {to} <- {from} {}", outline(&envelope.body));
        if (self.replica(node, group)).is_some_and(|it| it.core.id() == envelope.to) {
            self.tell(node, group, Mail::Message(envelope));
        } else if let Some(absent) = envelope.bounce() {
            self.counts.note(Count::Bounces);
            let _ = self.send_envelope(node, absent);
        }
    }

    pub(super) fn state_on(&mut self, node: usize) -> Arc<ClusterState> {
        let controller = self.hosted(node, GroupId::CONTROLLER);
        let core = controller
            .expect("a member follows it")
            .core
            .core::<Controller>();
        core.status().view.0
    }

    pub(super) fn reconcile(&mut self, node: usize) {
        let state = self.state_on(node);
        for order in self.process(node).reconciler.reconcile(&state) {
            match order {
                Order::Create(write, desired) => {
                    let group = write.group;
                    with_machine!(group, M => self.host::<M>(node, Origin::Created(write)));
                    self.tell(node, group, Mail::Desired(desired));
                }
                Order::Steer(group, desired) => self.tell(node, group, Mail::Desired(desired)),
                Order::Destroy(group) => self.destroy(node, group),
                Order::Write(write) => self.write(node, write, None),
            }
        }
        self.plan_soon(node);
        let known = state.nodes.iter();
        let contacts: Vec<_> = known.map(|(&id, known)| (id, known.serial)).collect();
        if !contacts.is_empty() && contacts != self.nodes[node].directory.contacts {
            self.nodes[node].directory.contacts = contacts;
            self.introduce_contacts(node);
        }
    }

    fn destroy(&mut self, node: usize, group: GroupId) {
        if let Some(hosted) = self.process(node).replicas.remove(&group) {
            if let Some(placement) = self.state.all_placements().find(|it| it.group == group) {
                let id = hosted.core.id();
                let is_founder = placement.founders().contains(&id);
                assert!(
                    placement.all().all(|it| it != id)
                        && !self.raft.is_member(group, id, is_founder),
                    "durability: n{node} destroys its replica of g{group}, which is in use"
                );
                self.counts.note(Count::ReplicasMovedAway);
            }
            trace!(self, "g{group} is destroyed on n{node}");
            self.counts.note(Count::ReplicasDestroyed);
            let changes = vec![Change::Destroy];
            self.write(node, Write { group, changes }, None);
            self.abandon(hosted);
        }
    }
}
