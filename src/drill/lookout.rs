//! The conductor's watch on every node: it gathers the timeline, and notices real faults.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::conductor::Conductor;
use super::messages::{Contact, Look, Reply, Request, Sighting, Subject};
use super::words;
use crate::client::drills::{EventKind, FaultKind, Phase};
use crate::ids::{Moment, NodeId};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const LOOK_LIMIT: Duration = Duration::from_secs(1);
/// Counted in looks and not in time, so that a starved conductor does not blame the others.
const MOST_SILENT_LOOKS: u32 = 2;
const MOST_DISTRUSTFUL_LOOKS: u32 = 15;

pub(super) type Views = BTreeMap<NodeId, View>;

/// A node's last answer.
pub(super) struct View {
    pub look: Look,
    pub asked_at: Moment,
    /// The drill's time less the node's. A reply takes time, so the least seen is the truest.
    skew_ms: f64,
    seen: usize,
}

impl View {
    /// The drill's time at a moment on the node's clock.
    pub fn time_ms(&self, moment: Duration) -> f64 {
        ((moment.as_secs_f64() * 1000.0 + self.skew_ms) * 1000.0).round() / 1000.0
    }
}

impl Conductor {
    /// Never returns.
    pub async fn keep_watch(&self) {
        let nodes = join_all(self.charter.nodes.iter().map(|it| self.watch(it)));
        tokio::join!(nodes, self.watch_membership());
    }

    async fn watch_membership(&self) {
        loop {
            let state = self.drills.broker.hosted().state();
            let members = self.charter.nodes.iter().map(|contact| &contact.node);
            let others = (!state.nodes.keys().eq(members))
                .then(|| "the cluster's nodes have changed".into());
            if let Some(why) = others.or_else(|| self.drills.membership_change()) {
                self.abort(why);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn watch(&self, contact: &Contact) {
        let node = contact.node;
        let (mut silent_looks, mut distrustful_looks) = (0, 0);
        loop {
            let seen = self.views.lock().get(&node).map_or(0, |view| view.seen);
            let subject = self.canary.get().map(|canary| Subject {
                drill: self.charter.id,
                canary: canary.group,
                aim: self.aim().map(|aim| aim.group),
                seen,
            });
            let asked_at = Moment::now();
            let reply = self
                .drills
                .ask(contact, Request::Look(subject), LOOK_LIMIT)
                .await;
            let excused = self.excused.lock().clone();
            let mut has_ended = false;
            let trouble = match reply {
                Ok(Reply::Look(look)) => {
                    if look.aborted_drill == self.charter.id {
                        self.abort_on_request();
                    }
                    let others = self.charter.nodes.iter().map(|other| other.node);
                    let mut others = others.filter(|it| *it != node && !excused.contains(it));
                    let lost = others.find(|other| !look.trusts.contains(other));
                    let lost = lost.filter(|_| !excused.contains(&node));
                    silent_looks = 0;
                    distrustful_looks = lost.map_or(0, |_| distrustful_looks + 1);
                    let lost = lost.filter(|_| distrustful_looks >= MOST_DISTRUSTFUL_LOOKS);
                    has_ended = self.take_look(node, look, asked_at);
                    match has_ended {
                        true => Some("restarted".to_owned()),
                        false => lost.map(|other| format!("has lost node {other}")),
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    has_ended = true;
                    Some("is down".into())
                }
                _ => {
                    silent_looks += 1;
                    (silent_looks >= MOST_SILENT_LOOKS).then(|| "does not answer".into())
                }
            };
            let fault = self.record.lock().last_step().map(|step| step.fault);
            // A victim may be silent, but only a crash may end its process.
            let is_real =
                !excused.contains(&node) || (has_ended && fault != Some(FaultKind::Crash));
            if let Some(trouble) = trouble.filter(|_| is_real) {
                self.abort(format!(
                    "node {node} {trouble}, which is no part of the drill"
                ));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Says whether the node has restarted since its last.
    fn take_look(&self, node: NodeId, mut look: Look, asked_at: Moment) -> bool {
        let sightings = std::mem::take(&mut look.sightings);
        let mut view = View {
            skew_ms: self.now_ms() - look.now.as_secs_f64() * 1000.0,
            seen: sightings.len(),
            look,
            asked_at,
        };
        let mut views = self.views.lock();
        let mut has_restarted = false;
        if let Some(last) = views.get(&node) {
            has_restarted = last.look.run != view.look.run;
            if has_restarted {
                // They were asked for by their place among those of its last life.
                view.seen = 0;
            } else {
                (view.skew_ms, view.seen) = (view.skew_ms.min(last.skew_ms), view.seen + last.seen);
            }
        }
        let timed = sightings
            .into_iter()
            .map(|(at, what)| (view.time_ms(at), what));
        let timed = Vec::from_iter(timed.filter(|_| !has_restarted));
        views.insert(node, view);
        drop(views);
        for (at_ms, sighting) in timed {
            self.note_sighting(node, at_ms, sighting);
        }
        has_restarted
    }

    fn note_sighting(&self, node: NodeId, at_ms: f64, sighting: Sighting) {
        let plan = &self.charter.plan;
        let mut record = self.record.lock();
        let (kind, term, what) = match sighting {
            // The canary partition is being deleted.
            Sighting::SteppedDown(_) if record.standing.phase == Phase::Restore => return,
            // A victim loses everybody, and nodes without a replica would only repeat the news.
            Sighting::Lost(_) if record.last_victims().contains(&node) => return,
            Sighting::Lost(_) if !plan.canary_replicas.contains(&node) => return,
            Sighting::Lost(other) => (
                EventKind::Detected,
                None,
                format!("stops trusting node {other}"),
            ),
            Sighting::Voted(term, own) if own == node => (
                EventKind::Candidate,
                Some(term),
                format!("stands for term {term}"),
            ),
            Sighting::Voted(term, other) => (
                EventKind::Vote,
                Some(term),
                format!("votes for node {other} in term {term}"),
            ),
            Sighting::Leads(term) => (EventKind::Leader, Some(term), format!("leads term {term}")),
            Sighting::SteppedDown(term) => (
                EventKind::SteppedDown,
                Some(term),
                format!("steps down from term {term}"),
            ),
            Sighting::Controls(term) => (
                EventKind::Election,
                None,
                format!("is the controller, in its term {term}"),
            ),
            Sighting::LeadsAim(term) => {
                let (topic, index) = (plan.topic.as_deref().unwrap_or_default(), plan.partition);
                let what = format!(
                    "leads {topic}/{}, in its term {term}",
                    index.unwrap_or_default()
                );
                (EventKind::Election, None, what)
            }
        };
        // A new conductor is told everything again. What has a term happens only once.
        let text = format!("node {node} {what}");
        let is_old = match kind {
            EventKind::Detected => at_ms <= self.resumed_ms,
            _ => record.events.iter().any(|event| event.text == text),
        };
        if !is_old {
            record.note(at_ms, kind, (Some(node), term), text);
        }
    }

    /// What is wrong, unless every node has said since `since` that nothing is.
    pub fn problem_since(&self, since: Moment) -> Option<String> {
        let views = self.views.lock();
        let mut nodes = self.charter.nodes.iter().map(|contact| contact.node);
        nodes.find_map(
            |node| match views.get(&node).filter(|it| it.asked_at >= since) {
                Some(view) => view.look.problem.clone(),
                None => Some(format!("no answer from {}", words::nodes(&[node]))),
            },
        )
    }

    /// Whether each of these nodes has given such an answer since `since`.
    pub fn all_say(&self, nodes: &[NodeId], since: Moment, holds: impl Fn(&Look) -> bool) -> bool {
        let views = self.views.lock();
        let says = |view: &View| view.asked_at >= since && holds(&view.look);
        nodes.iter().all(|node| views.get(node).is_some_and(says))
    }
}
