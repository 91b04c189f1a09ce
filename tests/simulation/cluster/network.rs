//! The connections between nodes: three lanes each way, each in order and lossless until it breaks.
//!
//! A broken lane loses the end of what it had accepted, and each end finds out in its own time.

use std::collections::VecDeque;

use bytes::Bytes;
use plait::peer::liveness::Heartbeat;
use plait::peer::{Lane, SendError};
use rand::Rng;

use super::{Cluster, Event, Task, node_id};
use crate::agenda::{MS, Time};
use crate::counts::Count;

/// How long a message that has left its lane may wander.
pub const LONGEST_STRAY: Time = 300 * MS;
const LONGEST_SILENCE: Time = 1500 * MS;
const TRACKS: [Option<Lane>; 3] = [None, Some(Lane::Control), Some(Lane::Data)];

#[derive(Clone)]
pub enum Packet {
    Beat(Heartbeat),
    Message(Bytes),
}

/// One lane in one direction. Pairs are of the sender and the receiver.
struct Pipe {
    ends: [usize; 2],
    /// Heartbeats have none.
    lane: Option<Lane>,
    generation: u32,
    runs: [u64; 2],
    is_whole: bool,
    seems_open: [bool; 2],
    is_dialling: bool,
    is_arriving: bool,
    queue: VecDeque<(Time, Packet)>,
}

pub struct Network {
    nodes: usize,
    pipes: Vec<Pipe>,
    /// By sender and receiver, as is `known`.
    cut_until: Vec<Time>,
    known: Vec<bool>,
    pub slow_until: Time,
    /// See [`crate::plan::Plan::treachery`].
    pub treachery: f64,
}

impl Network {
    pub fn new(nodes: usize) -> Self {
        let pipes = (0..nodes * nodes).flat_map(|pair| {
            TRACKS.map(|lane| Pipe {
                ends: [pair / nodes, pair % nodes],
                lane,
                generation: 0,
                runs: [0; 2],
                is_whole: false,
                seems_open: [false; 2],
                is_dialling: false,
                is_arriving: false,
                queue: VecDeque::new(),
            })
        });
        Self {
            nodes,
            pipes: pipes.collect(),
            cut_until: vec![0; nodes * nodes],
            known: vec![false; nodes * nodes],
            slow_until: 0,
            treachery: 0.0,
        }
    }

    fn pair(&self, from: usize, to: usize) -> usize {
        from * self.nodes + to
    }

    fn pipe(&self, from: usize, to: usize, lane: Option<Lane>) -> usize {
        self.pair(from, to) * TRACKS.len() + lane.map_or(0, |lane| 1 + lane as usize)
    }

    fn between(&self, one: usize, other: usize) -> impl Iterator<Item = usize> + use<> {
        let out = TRACKS.map(|lane| self.pipe(one, other, lane));
        let back = TRACKS.map(|lane| self.pipe(other, one, lane));
        out.into_iter().chain(back)
    }

    pub fn heal(&mut self) {
        self.slow_until = 0;
        self.cut_until.fill(0);
    }

    pub fn is_calm(&self, since: Time) -> bool {
        self.slow_until <= since && self.cut_until.iter().all(|&until| until <= since)
    }
}

impl Cluster {
    pub(super) fn is_cut(&self, from: usize, to: usize) -> bool {
        self.now() < self.network.cut_until[self.network.pair(from, to)]
    }

    /// Holds up all that goes one way.
    pub fn cut(&mut self, from: usize, to: usize, duration: Time) {
        if from != to {
            trace!(self, "n{from} is cut from n{to} for {duration}");
            let pair = self.network.pair(from, to);
            self.network.cut_until[pair] = self.now() + duration;
            let patience = self.up_to(LONGEST_SILENCE);
            self.agenda.after(patience, Event::TimeOut { from, to });
            self.agenda.after(duration, Event::Mend);
            self.stir();
        }
    }

    pub(super) fn time_out(&mut self, from: usize, to: usize) {
        if self.is_cut(from, to) {
            for pipe in self.network.between(from, to) {
                self.break_pipe(pipe, 250 * MS);
            }
        }
    }

    pub fn break_lane(&mut self, from: usize, to: usize, lane: Option<Lane>, unnoticed: Time) {
        trace!(self, "lane {lane:?} from n{from} to n{to} breaks");
        self.break_pipe(self.network.pipe(from, to, lane), unnoticed);
    }

    /// Makes the network keep its word again, once the last stray has arrived.
    pub fn end_treachery(&mut self) {
        if std::mem::take(&mut self.network.treachery) > 0.0 {
            for pipe in 0..self.network.pipes.len() {
                let broken = &mut self.network.pipes[pipe];
                (broken.is_whole, broken.queue) = (false, VecDeque::new());
                self.tell_of_break(pipe, || LONGEST_STRAY + MS);
            }
        }
    }

    fn break_pipe(&mut self, pipe: usize, unnoticed: Time) {
        let broken = &mut self.network.pipes[pipe];
        if std::mem::take(&mut broken.is_whole) {
            let kept = self.rng.random_range(0..=broken.queue.len());
            broken.queue.truncate(kept);
            let mut delays = [self.up_to(unnoticed), self.up_to(unnoticed)].into_iter();
            self.tell_of_break(pipe, || delays.next().unwrap_or(0));
        }
    }

    fn tell_of_break(&mut self, pipe: usize, mut delay: impl FnMut() -> Time) {
        for end in 0..2 {
            let broken = &self.network.pipes[pipe];
            if broken.seems_open[end] {
                let (node, generation) = (broken.ends[end], broken.generation);
                self.schedule(node, delay(), Task::Notice { pipe, generation });
            }
        }
    }

    pub(super) fn close_pipes_of(&mut self, node: usize, unnoticed: Time) {
        for peer in (0..self.nodes.len()).filter(|&peer| peer != node) {
            let pair = self.network.pair(node, peer);
            self.network.known[pair] = false;
            for pipe in self.network.between(node, peer) {
                let closed = &mut self.network.pipes[pipe];
                if closed.ends[0] == node {
                    (closed.seems_open[0], closed.is_dialling) = (false, false);
                } else {
                    (closed.seems_open[1], closed.is_arriving) = (false, false);
                    closed.queue.clear();
                }
                self.break_pipe(pipe, unnoticed);
            }
        }
    }

    pub(super) fn notice_break(&mut self, node: usize, pipe: usize, generation: u32) {
        let broken = &self.network.pipes[pipe];
        if broken.generation == generation {
            self.close_end(pipe, usize::from(broken.ends[1] == node));
            self.take_liveness_events(node);
        }
    }

    fn close_end(&mut self, pipe: usize, end: usize) {
        let closed = &mut self.network.pipes[pipe];
        if !std::mem::take(&mut closed.seems_open[end]) {
            return;
        }
        let (node, peer) = (closed.ends[end], closed.ends[1 - end]);
        if end == 0 {
            self.revive_pipe(pipe);
        } else {
            // What the reader had in hand may yet be delivered, even after the next connection's.
            let in_hand = closed.queue.pop_front();
            closed.queue.clear();
            if let Some((_, packet)) = in_hand.filter(|_| self.rng.random()) {
                self.stray(peer, node, packet);
            }
        }
        let liveness = &mut self.process(node).liveness;
        liveness.set_connected(node_id(peer), false);
    }

    /// Has a node dial a peer from now on.
    pub(super) fn learn_of(&mut self, node: usize, peer: usize) {
        let pair = self.network.pair(node, peer);
        if !std::mem::replace(&mut self.network.known[pair], true) {
            for pipe in self.network.between(node, peer) {
                self.revive_pipe(pipe);
            }
        }
    }

    /// Dialling and delivery wait for a change, where a real node would keep trying.
    pub(super) fn revive_pipes(&mut self, chosen: impl Fn([usize; 2], Option<Lane>) -> bool) {
        for pipe in 0..self.network.pipes.len() {
            if chosen(self.network.pipes[pipe].ends, self.network.pipes[pipe].lane) {
                self.revive_pipe(pipe);
                self.await_arrival(pipe);
            }
        }
    }

    fn revive_pipe(&mut self, pipe: usize) {
        let closed = &mut self.network.pipes[pipe];
        if self.network.known[pipe / TRACKS.len()]
            && !closed.seems_open[0]
            && !std::mem::replace(&mut closed.is_dialling, true)
        {
            let (from, delay) = (closed.ends[0], self.up_to(3 * self.plan.latency));
            self.schedule(from, delay, Task::Dial(pipe));
        }
    }

    pub(super) fn dial(&mut self, pipe: usize) {
        self.network.pipes[pipe].is_dialling = false;
        let [from, to] = self.network.pipes[pipe].ends;
        let is_blocked = self.is_paused(to) || self.is_cut(from, to) || self.is_cut(to, from);
        if is_blocked || self.running(to).is_none() || !self.shake_hands(from, to) {
            return;
        }
        let runs = [self.nodes[from].run, self.nodes[to].run];
        self.close_end(pipe, 1);
        for other in self.network.between(from, to) {
            let old = &self.network.pipes[other];
            if old.runs != old.ends.map(|node| self.nodes[node].run) {
                self.close_end(other, 0);
                self.close_end(other, 1);
            }
        }
        let opened = &mut self.network.pipes[pipe];
        opened.generation += 1;
        (opened.runs, opened.is_whole, opened.seems_open) = (runs, true, [true; 2]);
        self.learn_of(to, from);
        for (node, peer) in [(from, to), (to, from)] {
            let mut pipes = self.network.between(node, peer);
            if pipes.all(|pipe| {
                let pipe = &self.network.pipes[pipe];
                pipe.seems_open[usize::from(pipe.ends[1] == node)]
            }) {
                let liveness = &mut self.process(node).liveness;
                liveness.set_connected(node_id(peer), true);
            }
        }
        self.take_liveness_events(from);
        self.take_liveness_events(to);
    }

    pub(super) fn has_room(&self, from: usize, to: usize) -> bool {
        let pipe = &self.network.pipes[self.network.pipe(from, to, Some(Lane::Data))];
        !pipe.seems_open[0] || pipe.queue.len() < self.plan.lane_messages
    }

    pub(super) fn send(
        &mut self,
        from: usize,
        to: usize,
        lane: Option<Lane>,
        packet: Packet,
    ) -> Result<(), SendError> {
        let pipe = self.network.pipe(from, to, lane);
        if !self.network.pipes[pipe].seems_open[0] {
            return Err(SendError::NotConnected);
        }
        if lane == Some(Lane::Data) && !self.has_room(from, to) {
            self.counts.note(Count::FullLanes);
            return Err(SendError::Full);
        }
        let treachery = self.network.treachery;
        if treachery > 0.0 && self.rng.random_bool(treachery) {
            // Lost, late, or doubled.
            let fate = self.rng.random_range(0..3);
            if fate > 0 {
                self.stray(from, to, packet.clone());
            }
            if fate < 2 {
                return Ok(());
            }
        }
        if self.network.pipes[pipe].is_whole {
            let is_slow = self.now() < self.network.slow_until;
            let due = self.now() + self.up_to(if is_slow { 300 * MS } else { self.plan.latency });
            self.network.pipes[pipe].queue.push_back((due, packet));
            self.await_arrival(pipe);
        }
        Ok(())
    }

    fn stray(&mut self, from: usize, to: usize, packet: Packet) {
        if self.running(to).is_some() {
            self.counts.note(Count::Strays);
            let delay = self.up_to(LONGEST_STRAY);
            self.schedule(to, delay, Task::Stray(Box::new((from, packet))));
        }
    }

    fn await_arrival(&mut self, pipe: usize) {
        let waiting = &mut self.network.pipes[pipe];
        if let Some(&(due, _)) = waiting.queue.front()
            && !std::mem::replace(&mut waiting.is_arriving, true)
        {
            let (to, delay) = (waiting.ends[1], due.saturating_sub(self.now()));
            self.schedule(to, delay, Task::Arrive(pipe));
        }
    }

    pub(super) fn arrive(&mut self, pipe: usize) {
        let arriving = &mut self.network.pipes[pipe];
        arriving.is_arriving = false;
        let ([from, to], is_data) = (arriving.ends, arriving.lane == Some(Lane::Data));
        if self.is_cut(from, to) || is_data && !self.store_has_room(to) {
            return;
        }
        if let Some((_, packet)) = self.network.pipes[pipe].queue.pop_front() {
            self.await_arrival(pipe);
            self.receive(to, from, packet);
        }
    }

    pub(super) fn receive(&mut self, node: usize, from: usize, packet: Packet) {
        match packet {
            Packet::Beat(heartbeat) => self.hear_beat(node, heartbeat),
            Packet::Message(bytes) => self.deliver(node, from, bytes),
        }
    }
}
