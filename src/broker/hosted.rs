//! The replicas that run on this node, and the delivery of what concerns them.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::ArbiterHandle;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot::Receiver;

use crate::cluster::{ClusterState, Controller};
use crate::ids::{GroupId, LogIndex, ReplicaId, Term};
use crate::partition::Partition;
use crate::peer::Sessions;
use crate::replica::{
    Core, Desired, Envelope, Extent, Input, Machine, Meter, Replica, Site, Ticket,
};

/// How often a node that is leaving looks at a group that it still leads.
const HAND_OVER_POLL: Duration = Duration::from_millis(2);

/// What a node does with a replica, whatever its machine.
trait AnyReplica: Any + Send + Sync {
    fn id(&self) -> ReplicaId;
    fn notify(&self, notice: Notice);
    fn has_left(&self) -> bool;
    fn meter(&self) -> Arc<Meter>;
    fn extent(&self) -> Receiver<Extent>;
    fn destroy(&self) -> Receiver<()>;
}

enum Notice {
    Message(Envelope),
    Sessions(Arc<Sessions>),
    Desired(Desired),
    Damaged(LogIndex),
    Leave,
    Revive(Term),
}

impl<M: Machine> AnyReplica for Replica<M> {
    fn id(&self) -> ReplicaId {
        self.id()
    }

    fn notify(&self, notice: Notice) {
        self.tell(match notice {
            Notice::Message(envelope) => Input::Message(envelope),
            Notice::Sessions(sessions) => Input::Sessions(sessions),
            Notice::Desired(desired) => Input::Desired(desired),
            Notice::Damaged(index) => Input::Damaged(index),
            Notice::Leave => Input::Leave,
            Notice::Revive(term) => Input::Revive(term),
        });
    }

    fn has_left(&self) -> bool {
        self.status().has_left
    }

    fn meter(&self) -> Arc<Meter> {
        self.meter().clone()
    }

    fn extent(&self) -> Receiver<Extent> {
        self.extent()
    }

    fn destroy(&self) -> Receiver<()> {
        self.destroy()
    }
}

pub struct Hosted {
    pub site: Arc<Site>,
    pub controller: Arc<Replica<Controller>>,
    /// The controller's among them.
    replicas: RwLock<FxHashMap<GroupId, Arc<dyn AnyReplica>>>,
    pub(super) arbiters: Vec<ArbiterHandle>,
    leaving: AtomicBool,
}

impl Hosted {
    pub fn new(
        site: Arc<Site>,
        controller: Core<Controller, Ticket<Controller>>,
        arbiters: Vec<ArbiterHandle>,
    ) -> Self {
        let controller = Arc::new(Replica::start(controller, site.clone(), &arbiters[0]));
        let first = (
            GroupId::CONTROLLER,
            controller.clone() as Arc<dyn AnyReplica>,
        );
        Self {
            controller,
            site,
            replicas: RwLock::new(FxHashMap::from_iter([first])),
            arbiters,
            leaving: AtomicBool::new(false),
        }
    }

    /// The cluster, as far as this node has followed the controller.
    pub fn state(&self) -> Arc<ClusterState> {
        self.controller.status().view
    }

    pub fn replica<M: Machine>(&self, group: GroupId) -> Option<Arc<Replica<M>>> {
        let replica: Arc<dyn Any + Send + Sync> = self.replicas.read().get(&group)?.clone();
        replica.downcast().ok()
    }

    pub fn partition(&self, group: GroupId) -> Option<Arc<Replica<Partition>>> {
        self.replica(group)
    }

    pub fn meter(&self, group: GroupId) -> Option<Arc<Meter>> {
        Some(self.replicas.read().get(&group)?.meter())
    }

    pub fn start<M: Machine>(&self, core: Core<M, Ticket<M>>) {
        let group = core.group();
        let arbiter = &self.arbiters[group.0 as usize % self.arbiters.len()];
        let replica = Replica::start(core, self.site.clone(), arbiter);
        // Under the lock, so that it misses nothing that is being told to all.
        let mut replicas = self.replicas.write();
        replica.tell(Input::Sessions(self.site.sessions.load_full()));
        if self.is_leaving() {
            replica.tell(Input::Leave);
        }
        replicas.insert(group, Arc::new(replica));
    }

    /// See [`Replica::destroy`].
    pub fn destroy(&self, group: GroupId) -> Option<Receiver<()>> {
        Some(self.replicas.write().remove(&group)?.destroy())
    }

    /// Of those of these groups that have a replica here.
    pub(super) async fn extents(&self, groups: &[GroupId]) -> Vec<Extent> {
        let ask = |group| Some(self.replicas.read().get(group)?.extent());
        let mut extents = Vec::new();
        for asked in Vec::from_iter(groups.iter().filter_map(ask)) {
            extents.extend(asked.await);
        }
        extents
    }

    pub(super) fn revive(&self, group: GroupId, term: Term) {
        self.notify(group, Notice::Revive(term));
    }

    pub fn deliver(&self, envelope: Envelope) {
        let replicas = self.replicas.read();
        let replica = replicas.get(&envelope.group);
        if let Some(replica) = replica.filter(|replica| replica.id() == envelope.to) {
            replica.notify(Notice::Message(envelope));
        } else if let Some(absent) = envelope.bounce() {
            // If this is lost, so is the session, which tells the sender as much.
            let _ = self.site.send(absent);
        }
    }

    pub fn sessions_changed(&self, sessions: Arc<Sessions>) {
        let before = self.site.sessions.swap(sessions.clone());
        for replica in self.replicas.read().values() {
            replica.notify(Notice::Sessions(sessions.clone()));
        }
        for (node, session) in &sessions.trusted {
            if before.trusted.get(node) != Some(session) {
                for claim in self.site.leaders.read().claims_of(self.site.node) {
                    self.site.send_claim(*node, claim);
                }
            }
        }
        // Whether a leader counts depends on the sessions, so its watchers look again.
        self.site.leaders.change(|_| {});
    }

    pub fn steer(&self, group: GroupId, desired: Desired) {
        self.notify(group, Notice::Desired(desired));
    }

    pub fn damaged(&self, group: GroupId, index: LogIndex) {
        self.notify(group, Notice::Damaged(index));
    }

    fn notify(&self, group: GroupId, notice: Notice) {
        if let Some(replica) = self.replicas.read().get(&group) {
            replica.notify(notice);
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    /// Hands over every group that another node could lead, and returns when they have gone.
    pub async fn leave(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        let replicas: Vec<_> = self.replicas.read().values().cloned().collect();
        for replica in &replicas {
            replica.notify(Notice::Leave);
        }
        for replica in &replicas {
            while !replica.has_left() {
                tokio::time::sleep(HAND_OVER_POLL).await;
            }
        }
    }
}
