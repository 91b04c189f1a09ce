//! Notes, with the time, what a node sees of a failover. It only looks: nothing that detects a
//! fault or holds an election knows that there is a drill.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::messages::{Sighting, Subject};
use crate::broker::Broker;
use crate::ids::{GroupId, Moment, NodeId, Term};
use crate::peer::Sessions;

const MOST_SIGHTINGS: usize = 2000;
/// It stops when no conductor has asked for this long.
const NEGLECT: Duration = Duration::from_secs(30);
/// A vote within a term that is already known wakes no watcher.
const RECHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Witness(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    drill: u64,
    is_watching: bool,
    asked_at: Moment,
    sightings: Vec<(Duration, Sighting)>,
}

impl Witness {
    /// What the asker has not seen. The first call for a drill starts the watch.
    pub fn tell(&self, broker: &Broker, subject: Subject) -> Vec<(Duration, Sighting)> {
        let mut notes = self.0.lock();
        if notes.drill != subject.drill {
            *notes = Notes::default();
            notes.drill = subject.drill;
        }
        notes.asked_at = Moment::now();
        if !std::mem::replace(&mut notes.is_watching, true) {
            tokio::spawn(watch(broker.clone(), subject, self.0.clone()));
        }
        notes.sightings.iter().skip(subject.seen).copied().collect()
    }
}

/// What is compared from one moment to the next.
#[derive(Clone)]
struct Scene {
    sessions: Arc<Sessions>,
    vote: Option<(Term, NodeId)>,
    /// The term in which this node leads the canary, the controller and the partition aimed at.
    leads: [Option<Term>; 3],
}

impl Scene {
    fn of(broker: &Broker, subject: Subject, changed: &Arc<Notify>) -> Self {
        let hosted = broker.hosted();
        let canary = hosted.partition(subject.canary);
        let canary = canary.map(|replica| (replica.id(), replica.watch(changed)));
        let claimed = |group: GroupId| {
            let leaders = hosted.site.leaders.read();
            let own = leaders.get(group).filter(|it| it.node == hosted.site.node);
            own.filter(|it| it.claim.leads()).map(|it| it.claim.term)
        };
        let leads = canary.as_ref().filter(|(id, it)| it.leader == Some(*id));
        Self {
            sessions: hosted.site.sessions.load_full(),
            leads: [
                leads.map(|(_, status)| status.term),
                claimed(GroupId::CONTROLLER),
                subject.aim.and_then(claimed),
            ],
            vote: canary.and_then(|(_, status)| Some((status.term, status.vote?.node()))),
        }
    }

    fn since(&self, before: &Self) -> Vec<Sighting> {
        let ended = before.sessions.trusted.iter();
        let ended = ended.filter(|(node, id)| self.sessions.trusted.get(node) != Some(id));
        let mut seen = Vec::from_iter(ended.map(|(node, _)| Sighting::Lost(*node)));
        if self.leads[0] != before.leads[0] {
            seen.extend(before.leads[0].map(Sighting::SteppedDown));
        }
        if self.vote != before.vote {
            seen.extend(self.vote.map(|(term, node)| Sighting::Voted(term, node)));
        }
        let kinds = [Sighting::Leads, Sighting::Controls, Sighting::LeadsAim];
        for (place, kind) in kinds.into_iter().enumerate() {
            if self.leads[place] != before.leads[place] {
                seen.extend(self.leads[place].map(kind));
            }
        }
        seen
    }
}

async fn watch(broker: Broker, subject: Subject, notes: Arc<Mutex<Notes>>) {
    let changed = Arc::new(Notify::new());
    let mut before = Scene::of(&broker, subject, &changed);
    // So that the first leader is noted too.
    before.leads[0] = None;
    loop {
        // The board also changes when a session does.
        let news = broker.hosted().site.leaders.changed();
        let (scene, now) = (Scene::of(&broker, subject, &changed), Moment::now());
        {
            let mut notes = notes.lock();
            if notes.drill != subject.drill {
                return;
            }
            let is_over = broker.hosted().state().reports.last_drill() >= subject.drill;
            if is_over || now - notes.asked_at > NEGLECT {
                notes.is_watching = false;
                return;
            }
            let room = MOST_SIGHTINGS - notes.sightings.len();
            let seen = scene.since(&before).into_iter().take(room);
            notes.sightings.extend(seen.map(|what| (now.0, what)));
        }
        before = scene;
        tokio::select! {
            () = news => {}
            () = changed.notified() => {}
            () = tokio::time::sleep(RECHECK) => {}
        }
    }
}
