//! Decides which nodes trust each other. It does no I/O and reads no clock.
//!
//! A node is *willing* towards a peer while it hears it, all lanes between them are up, and neither
//! is stalled. It keeps an *epoch* for the pair, which rises whenever it stops being willing, and
//! while willing it echoes the peer's epoch. A *session* stands while a node is willing and its own
//! epoch comes back to it. So a break at either end, however brief, ends the session at both.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use super::heartbeat::{Condition, Heartbeat, Identity, Verdict};
use super::{Disowned, PeerStatus, SessionId, Sessions, Witness};
use crate::ids::{Moment, NodeId, Serial};

pub const BEAT_INTERVAL: Duration = Duration::from_millis(50);
/// Ends trust. Time for which this node itself did not run is not counted.
pub const SILENCE_LIMIT: Duration = Duration::from_millis(400);
/// How long a part of a node may stand still before the node reports a stall.
pub const STALL_LIMIT: Duration = Duration::from_millis(1300);
/// A tick later than this means that the node was paused or starved.
const LATE_TICK: Duration = Duration::from_millis(25);

/// What the caller must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Send this. It may be lost, late, doubled or reordered.
    Beat { to: NodeId, heartbeat: Heartbeat },
    /// A session has begun or ended.
    Sessions(Sessions),
    /// Comes once. The node has no session from then on.
    Disowned(Disowned),
}

#[derive(Default)]
struct Peer {
    /// The highest known.
    serial: Serial,
    connected: bool,
    /// The newest heartbeat of the peer's current run.
    last: Option<Heartbeat>,
    /// When `last` grows too old. `None` once it has.
    heard_until: Option<Moment>,
    epoch: u64,
    /// The peer's run and epoch, for as long as this node is willing.
    echo: Option<(u64, u64)>,
    session: Option<SessionId>,
    /// A run that has yet to be told why it is refused.
    to_disown: Option<(u64, Verdict)>,
    /// Why the latest run to appear was refused, if it was.
    verdict: Option<Verdict>,
    beat_due: bool,
}

/// One node's view of its peers. Call [`Liveness::take_events`] after anything that changes it.
pub struct Liveness {
    me: Identity,
    condition: Condition,
    disowned: Option<Verdict>,
    peers: BTreeMap<NodeId, Peer>,
    witnesses: BTreeMap<NodeId, Witness>,
    /// The last serial of each node that has been removed.
    removed: BTreeMap<NodeId, Serial>,
    next_beat: Option<Moment>,
    beats_sent: u64,
    sessions_begun: u64,
    sessions_changed: bool,
    events: Vec<Event>,
}

impl Liveness {
    pub fn new(me: Identity, witnesses: BTreeMap<NodeId, Witness>) -> Self {
        Self {
            me,
            condition: Condition::default(),
            disowned: None,
            peers: BTreeMap::new(),
            witnesses,
            removed: BTreeMap::new(),
            next_beat: None,
            beats_sent: 0,
            sessions_begun: 0,
            sessions_changed: false,
            events: Vec::new(),
        }
    }

    /// Names a peer to beat to. A serial higher than the known one supersedes it.
    pub fn introduce(&mut self, node: NodeId, serial: Serial) {
        if node == self.me.node || self.is_removed(node, serial) {
            return;
        }
        let peer = self.peers.entry(node).or_default();
        if serial > peer.serial {
            peer.serial = serial;
            peer.last = None;
            peer.heard_until = None;
            self.review(node);
        }
    }

    /// Refuses a node's data directories up to this serial from now on. Says whether that is the
    /// end of the peer, which it is not if a later directory has joined under its id.
    pub fn forget(&mut self, node: NodeId, serial: Serial) -> bool {
        let last = self.removed.entry(node).or_default();
        *last = serial.max(*last);
        if node == self.me.node && serial >= self.me.serial {
            self.disown(node, Verdict::Removed);
        }
        let is_over = (self.peers.get(&node)).is_some_and(|peer| peer.serial <= serial);
        if is_over {
            self.sessions_changed |= self.session(node).is_some();
            self.peers.remove(&node);
            self.witnesses.remove(&node);
        }
        is_over
    }

    pub fn is_removed(&self, node: NodeId, serial: Serial) -> bool {
        self.removed.get(&node).is_some_and(|&last| serial <= last)
    }

    /// Says whether every lane to and from a peer is up; at first they are not. The caller must
    /// pass `false`, however briefly, whenever a message that it accepted may have been lost.
    pub fn set_connected(&mut self, node: NodeId, connected: bool) {
        self.introduce(node, Serial::default());
        if let Some(peer) = self.peers.get_mut(&node) {
            if connected && !peer.connected {
                // An echo from before these connections says nothing of who is at their other end.
                peer.epoch += 1;
                peer.beat_due = true;
            }
            peer.connected = connected;
            self.review(node);
        }
    }

    /// Why a run must be refused, if it must.
    pub fn judge(&self, them: &Identity) -> Option<Verdict> {
        if self.is_removed(them.node, them.serial) {
            return Some(Verdict::Removed);
        }
        let witness = self.witnesses.get(&them.node);
        let introduced = self.peers.get(&them.node).map(|peer| peer.serial);
        if Some(them.serial) < introduced.max(witness.map(|seen| seen.serial)) {
            return Some(Verdict::Superseded);
        }
        let earlier_run =
            witness.filter(|seen| seen.serial == them.serial && seen.run != them.run)?;
        (them.recovered_frame < earlier_run.frame).then_some(Verdict::WentBackwards)
    }

    /// Takes a peer's verdict on this run.
    pub fn disown(&mut self, by: NodeId, verdict: Verdict) {
        if self.disowned.is_none() {
            self.disowned = Some(verdict);
            self.events.push(Event::Disowned(match verdict {
                Verdict::WentBackwards => Disowned::WentBackwards { seen_by: by },
                Verdict::Superseded => Disowned::Superseded { told_by: by },
                Verdict::Removed => Disowned::Removed,
            }));
            self.review_all();
        }
    }

    pub fn receive(&mut self, heartbeat: Heartbeat, now: Moment) {
        let from = heartbeat.from;
        let verdict = self.judge(&from);
        self.introduce(from.node, from.serial);
        let Some(peer) = self.peers.get_mut(&from.node) else {
            return;
        };
        if let Some(verdict) = verdict {
            // Told at once, since it may be gaining the trust of nodes that know no better.
            peer.beat_due |= peer.verdict.is_none();
            peer.to_disown = Some((from.run, verdict));
            peer.verdict = Some(verdict);
            return;
        }
        match &peer.last {
            Some(last) if last.from.run != from.run => {
                // Runs have no order, so this may be a stray from a dead one. The new epoch, which
                // only a living run can echo, keeps that harmless.
                peer.epoch += 1;
            }
            Some(last) if last.sequence >= heartbeat.sequence => return,
            _ => {}
        }
        self.hear(heartbeat, now);
    }

    /// Call at [`Liveness::deadline`]. Calling more often does no harm.
    pub fn tick(&mut self, now: Moment, condition: Condition) {
        let due = self.next_beat.unwrap_or(now);
        let lateness = now - due;
        if now >= due {
            self.next_beat = Some(now + BEAT_INTERVAL);
        }
        for peer in self.peers.values_mut() {
            peer.beat_due |= now >= due;
            if lateness > LATE_TICK {
                let excused = |until| Moment::min(until + lateness, now + SILENCE_LIMIT);
                peer.heard_until = peer.heard_until.map(excused);
            }
            peer.heard_until = peer.heard_until.filter(|until| now < *until);
        }
        self.sessions_changed |= self.condition.full != condition.full;
        self.condition = condition;
        self.review_all();
    }

    pub fn deadline(&self) -> Moment {
        let silences = self.peers.values().filter_map(|peer| peer.heard_until);
        silences.fold(self.next_beat.unwrap_or_default(), Moment::min)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        let changed = std::mem::take(&mut self.sessions_changed);
        if changed {
            self.events.push(Event::Sessions(self.sessions()));
        }
        let trusts: Vec<_> = self.trusted().map(|(node, _)| node).collect();
        for (&to, peer) in &mut self.peers {
            if !(std::mem::take(&mut peer.beat_due) || changed) {
                continue;
            }
            self.beats_sent += 1;
            let heartbeat = Heartbeat {
                from: self.me,
                sequence: self.beats_sent,
                epoch: peer.epoch,
                echo: peer.echo,
                condition: self.condition.clone(),
                trusts: trusts.clone(),
                disowns: peer.to_disown.take(),
            };
            self.events.push(Event::Beat { to, heartbeat });
        }
        std::mem::take(&mut self.events)
    }

    pub fn session(&self, node: NodeId) -> Option<SessionId> {
        self.peers.get(&node)?.session
    }

    pub fn sessions(&self) -> Sessions {
        let trusted = self.trusted().collect();
        let peers = self
            .trusted()
            .filter_map(|(node, _)| self.peers.get(&node)?.last.as_ref());
        let conditions = peers.map(|last| (last.from.node, &last.condition));
        let conditions = conditions.chain([(self.me.node, &self.condition)]);
        let full = conditions.filter_map(|(node, condition)| condition.full.then_some(node));
        let full = full.collect();
        Sessions { trusted, full }
    }

    pub fn witnesses(&self) -> &BTreeMap<NodeId, Witness> {
        &self.witnesses
    }

    pub fn is_disowned(&self) -> bool {
        self.disowned.is_some()
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.disowned
    }

    pub fn is_stalled(&self) -> bool {
        self.condition.stalled.is_some()
    }

    /// A node always trusts itself, but still has a problem while it is stalled or disowned.
    pub fn status(&self, node: NodeId) -> PeerStatus {
        if node == self.me.node {
            return PeerStatus {
                trusted: true,
                alive: true,
                ready: self.condition.ready,
                problem: self.own_problem(),
            };
        }
        let last = |node| self.peers.get(&node)?.last.as_ref();
        let trusted = self.session(node).is_some();
        let mut friends = self.trusted().filter_map(|(friend, _)| last(friend));
        PeerStatus {
            trusted,
            alive: trusted || friends.any(|friend| friend.trusts.contains(&node)),
            ready: last(node).is_some_and(|last| last.condition.ready),
            problem: (!trusted).then(|| self.problem(node)),
        }
    }

    fn own_problem(&self) -> Option<String> {
        let disowned = self.disowned.map(|verdict| verdict.to_string());
        disowned.or_else(|| self.condition.stalled.as_deref().map(describe_stall))
    }

    fn problem(&self, node: NodeId) -> String {
        if let Some(problem) = self.own_problem() {
            return format!("node {} trusts no other, because {problem}", self.me.node);
        }
        let Some(peer) = self.peers.get(&node) else {
            return "it is not known here".into();
        };
        let heard = peer.heard_until.and(peer.last.as_ref());
        let stalled = heard.and_then(|last| last.condition.stalled.as_deref());
        match (peer.verdict, stalled) {
            (Some(verdict), _) => verdict.to_string(),
            (_, Some(part)) => describe_stall(part),
            _ if !peer.connected => "it is not connected".into(),
            _ if heard.is_none() => "it sends no heartbeats".into(),
            _ => format!("it does not hear node {}", self.me.node),
        }
    }

    fn trusted(&self) -> impl Iterator<Item = (NodeId, SessionId)> {
        let peers = self.peers.iter();
        peers.filter_map(|(node, peer)| Some((*node, peer.session?)))
    }

    /// Believes the newest heartbeat of an acceptable run.
    fn hear(&mut self, heartbeat: Heartbeat, now: Moment) {
        let from = heartbeat.from;
        let witness = Witness {
            serial: from.serial,
            run: from.run,
            frame: heartbeat.condition.synced_frame.max(from.recovered_frame),
        };
        let seen = self.witnesses.entry(from.node).or_insert(witness);
        if (witness.serial, witness.frame) >= (seen.serial, seen.frame) {
            *seen = witness;
        }
        if let Some((run, verdict)) = heartbeat.disowns
            && run == self.me.run
        {
            self.disown(from.node, verdict);
        }
        let peer = self.peers.entry(from.node).or_default();
        let was_full = peer.last.as_ref().is_some_and(|last| last.condition.full);
        self.sessions_changed |= was_full != heartbeat.condition.full;
        peer.last = Some(heartbeat);
        peer.heard_until = Some(now + SILENCE_LIMIT);
        peer.verdict = None;
        self.review(from.node);
    }

    fn review_all(&mut self) {
        for node in self.peers.keys().copied().collect::<Vec<_>>() {
            self.review(node);
        }
    }

    /// Brings a peer's epoch, echo and session in line with what is known.
    fn review(&mut self, node: NodeId) {
        let well = self.disowned.is_none() && self.condition.stalled.is_none();
        let Some(peer) = self.peers.get_mut(&node) else {
            return;
        };
        let heard = peer.heard_until.and(peer.last.as_ref());
        let willing =
            heard.filter(|last| well && peer.connected && last.condition.stalled.is_none());
        let echo = willing.map(|last| (last.from.run, last.epoch));
        let renewed = echo != peer.echo;
        peer.epoch += u64::from(renewed && echo.is_none());
        peer.echo = echo;
        peer.beat_due |= renewed;

        let stands = willing.is_some_and(|last| last.echo == Some((self.me.run, peer.epoch)));
        let before = peer.session;
        if !stands {
            peer.session = None;
        } else if renewed || before.is_none() {
            self.sessions_begun += 1;
            peer.session = Some(SessionId(self.sessions_begun));
        }
        self.sessions_changed |= peer.session != before;
    }
}

fn describe_stall(part: &str) -> String {
    format!("it has stalled in {part:?}")
}
