//! The replicas that run on this node, and the delivery of what concerns them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::ArbiterHandle;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::cluster::{ClusterState, Controller};
use crate::ids::{GroupId, LogIndex};
use crate::partition::Partition;
use crate::peer::Sessions;
use crate::replica::{Core, Envelope, Input, Machine, Replica, Site, Ticket};

/// How often a node that is leaving looks at a group that it still leads.
const HAND_OVER_POLL: Duration = Duration::from_millis(2);

pub struct Hosted {
    pub site: Arc<Site>,
    pub controller: Replica<Controller>,
    partitions: RwLock<FxHashMap<GroupId, Arc<Replica<Partition>>>>,
    pub(super) arbiters: Vec<ArbiterHandle>,
    leaving: AtomicBool,
}

impl Hosted {
    pub fn new(
        site: Arc<Site>,
        controller: Core<Controller, Ticket<Controller>>,
        arbiters: Vec<ArbiterHandle>,
    ) -> Self {
        Self {
            controller: Replica::start(controller, site.clone(), &arbiters[0]),
            site,
            partitions: RwLock::default(),
            arbiters,
            leaving: AtomicBool::new(false),
        }
    }

    /// The cluster, as far as this node has followed the controller.
    pub fn state(&self) -> Arc<ClusterState> {
        self.controller.status().view
    }

    pub fn partition(&self, group: GroupId) -> Option<Arc<Replica<Partition>>> {
        self.partitions.read().get(&group).cloned()
    }

    pub fn start(&self, core: Core<Partition, Ticket<Partition>>) {
        let group = core.group();
        let arbiter = &self.arbiters[group.0 as usize % self.arbiters.len()];
        let replica = Replica::start(core, self.site.clone(), arbiter);
        // Under the lock, so that it misses nothing that is being told to all.
        let mut partitions = self.partitions.write();
        replica.tell(Input::Sessions(self.site.sessions.load_full()));
        if self.is_leaving() {
            replica.tell(Input::Leave);
        }
        partitions.insert(group, Arc::new(replica));
    }

    pub fn destroy(&self, group: GroupId) {
        if let Some(replica) = self.partitions.write().remove(&group) {
            replica.destroy();
        }
    }

    pub fn deliver(&self, envelope: Envelope) {
        if envelope.group == GroupId::CONTROLLER {
            self.deliver_to(Some(&self.controller), envelope);
        } else {
            let partitions = self.partitions.read();
            let replica = partitions.get(&envelope.group);
            self.deliver_to(replica.map(Arc::as_ref), envelope);
        }
    }

    fn deliver_to<M: Machine>(&self, replica: Option<&Replica<M>>, envelope: Envelope) {
        if let Some(replica) = replica.filter(|replica| replica.id() == envelope.to) {
            replica.tell(Input::Message(envelope));
        } else if let Some(absent) = envelope.bounce() {
            // If this is lost, so is the session, which tells the sender as much.
            let _ = self.site.send(absent);
        }
    }

    pub fn sessions_changed(&self, sessions: Arc<Sessions>) {
        let before = self.site.sessions.swap(sessions.clone());
        self.controller.tell(Input::Sessions(sessions.clone()));
        for replica in self.partitions.read().values() {
            replica.tell(Input::Sessions(sessions.clone()));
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

    pub fn damaged(&self, group: GroupId, index: LogIndex) {
        if group == GroupId::CONTROLLER {
            self.controller.tell(Input::Damaged(index));
        } else if let Some(replica) = self.partition(group) {
            replica.tell(Input::Damaged(index));
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    /// Hands over every group that another node could lead, and returns when they have gone.
    pub async fn leave(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        let partitions: Vec<_> = self.partitions.read().values().cloned().collect();
        self.controller.tell(Input::Leave);
        for replica in &partitions {
            replica.tell(Input::Leave);
        }
        handed_over(&self.controller).await;
        for replica in &partitions {
            handed_over(replica).await;
        }
    }
}

async fn handed_over<M: Machine>(replica: &Replica<M>) {
    while !replica.status().has_left {
        tokio::time::sleep(HAND_OVER_POLL).await;
    }
}
