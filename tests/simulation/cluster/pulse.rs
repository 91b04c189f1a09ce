//! Drives each node's liveness core, and tells its replicas of sessions.

use std::sync::Arc;

use plait::ids::Moment;
use plait::peer::liveness::{Condition, Event, Heartbeat, STALL_LIMIT};
use plait::peer::{Disowned, Sessions};

use super::network::Packet;
use super::replica::Mail;
use super::{Cluster, Task, node_id, place_of};
use crate::agenda::{MS, Time};
use crate::counts::Count;

/// Heartbeats between nodes that all trust each other change nothing, and would be most of the
/// work. They stop after this long, until something stirs.
const CALM_AFTER: Time = 120 * MS;

impl Cluster {
    pub fn stir(&mut self) {
        self.stirred_at = self.now();
        for node in 0..self.nodes.len() {
            if self.running(node).is_some_and(|it| it.pulse_at.is_none()) {
                self.set_pulse(node, self.moment(node));
            }
        }
    }

    fn is_calm(&self) -> bool {
        let since = self.now().saturating_sub(CALM_AFTER);
        self.stirred_at < since
            && self.network.is_calm(since)
            && self.nodes.iter().all(|node| {
                let trusted = node.process.as_ref().map(|it| it.sessions.trusted.len());
                let is_well = node.paused_until.max(node.disk_hung_until) <= since;
                is_well && node.disk_full_until <= since && trusted == Some(self.nodes.len() - 1)
            })
    }

    fn set_pulse(&mut self, node: usize, at: Moment) {
        self.process(node).pulse_at = Some(at);
        self.schedule_at(node, at, Task::Pulse(at));
    }

    pub(super) fn pulse(&mut self, node: usize, at: Moment) {
        if self.process(node).pulse_at != Some(at) {
            return;
        }
        if self.is_calm() {
            self.process(node).pulse_at = None;
            return;
        }
        let (now, full) = (
            self.moment(node),
            self.now() < self.nodes[node].disk_full_until,
        );
        let process = self.process(node);
        let busy_since = process.store.busy_since;
        let is_stalled = busy_since.is_some_and(|since| now - since > STALL_LIMIT);
        let condition = Condition {
            synced_frame: process.store.synced_frame(),
            ready: true,
            full,
            stalled: is_stalled.then(|| "journal".into()),
        };
        let begins_stall = is_stalled && !process.liveness.is_stalled();
        process.liveness.tick(now, condition);
        let next = process.liveness.deadline();
        self.set_pulse(node, next);
        if begins_stall {
            self.counts.note(Count::Stalls);
        }
        self.take_liveness_events(node);
    }

    pub(super) fn hear_beat(&mut self, node: usize, heartbeat: Heartbeat) {
        let now = self.moment(node);
        self.process(node).liveness.receive(heartbeat, now);
        self.take_liveness_events(node);
    }

    pub(super) fn introduce_contacts(&mut self, node: usize) {
        for (peer, serial) in self.nodes[node].directory.contacts.clone() {
            if peer != node_id(node) {
                self.process(node).liveness.introduce(peer, serial);
                self.learn_of(node, place_of(peer));
            }
        }
        self.revive_pipes(|[_, to], _| to == node);
        self.take_liveness_events(node);
    }

    /// Whether two nodes accept each other. The listener tells a dialler that it does not.
    pub(super) fn shake_hands(&mut self, from: usize, to: usize) -> bool {
        let (dialler, listener) = (self.process(from).identity, self.process(to).identity);
        if let Some(verdict) = self.process(to).liveness.judge(&dialler) {
            self.process(from).liveness.disown(listener.node, verdict);
            self.take_liveness_events(from);
            return false;
        }
        let liveness = &mut self.process(to).liveness;
        liveness.introduce(dialler.node, dialler.serial);
        self.learn_of(to, from);
        self.process(from).liveness.judge(&listener).is_none()
    }

    pub(super) fn take_liveness_events(&mut self, node: usize) {
        for event in self.process(node).liveness.take_events() {
            match event {
                Event::Beat { to, heartbeat } => {
                    let _ = self.send(node, place_of(to), None, Packet::Beat(heartbeat));
                }
                Event::Sessions(sessions) => self.sessions_changed(node, Arc::new(sessions)),
                Event::Disowned(why @ Disowned::Superseded { .. }) => {
                    return self.start_afresh(node, &format!("{why:?}"));
                }
                Event::Disowned(why) => panic!("recovery: n{node} is disowned: {why:?}"),
            }
        }
    }

    fn sessions_changed(&mut self, node: usize, sessions: Arc<Sessions>) {
        trace!(self, "n{node} trusts {:?}", sessions.trusted);
        self.counts.note(Count::SessionChanges);
        self.stir();
        let before = std::mem::replace(&mut self.process(node).sessions, sessions.clone());
        self.tell_all(node, || Mail::Sessions(sessions.clone()));
        self.plan_soon(node);
        for (peer, session) in &sessions.trusted {
            if before.trusted.get(peer) != Some(session) {
                let claims = self.process(node).leaders.claims_of(node_id(node));
                for claim in claims.cloned().collect::<Vec<_>>() {
                    self.send_claim(node, *peer, claim);
                }
            }
        }
    }
}
