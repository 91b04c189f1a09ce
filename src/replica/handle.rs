//! A running replica, as other threads see it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use actix::{Actor, ArbiterHandle, AsyncContext};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::actor::{Mail, Mailbox, ReplicaActor, Site, Ticket};
use super::core::{Core, Input, Status};
use super::floor::Rewrite;
use super::machine::Machine;
use super::meter::Meter;
use super::requests::{Ask, Refusal};
use super::revival::Extent;
use crate::ids::{GroupId, ReplicaId};
use crate::storage::Tail;

/// Hears that a replica has changed. It is called by the replica's actor, so it must be quick.
pub trait Watcher: Send + Sync + 'static {
    fn changed(&self, group: GroupId);
}

impl Watcher for Notify {
    fn changed(&self, _: GroupId) {
        self.notify_one();
    }
}

type Watchers = Vec<Weak<dyn Watcher>>;

/// A replica's latest status. Readers never wait for its actor, or wake it.
pub(super) struct Published<V>(Mutex<(Status<V>, Watchers)>, GroupId);

impl<V> Published<V> {
    pub fn set(&self, status: Status<V>) {
        let key = |s: &Status<V>| (s.applied, s.term, s.leader, s.serving);
        let mut held = self.0.lock();
        let changed = key(&held.0) != key(&status);
        held.0 = status;
        if changed {
            let watchers = std::mem::take(&mut held.1);
            drop(held);
            for watcher in watchers.iter().filter_map(Weak::upgrade) {
                watcher.changed(self.1);
            }
        }
    }
}

pub struct Replica<M: Machine> {
    id: ReplicaId,
    mailbox: Mailbox<M>,
    published: Arc<Published<M::View>>,
    tail: Tail,
}

impl<M: Machine> Replica<M> {
    pub fn start(core: Core<M, Ticket<M>>, site: Arc<Site>, arbiter: &ArbiterHandle) -> Self {
        let (id, tail) = (core.id(), core.tail().clone());
        let status = Mutex::new((core.status(), Vec::new()));
        let published = Arc::new(Published(status, core.group()));
        let shared = published.clone();
        let core = Box::new(core);
        let meter = Arc::<Meter>::default();
        let own_meter = meter.clone();
        site.replica_count.fetch_add(1, Ordering::Relaxed);
        let address = ReplicaActor::start_in_arbiter(arbiter, move |ctx| {
            let (address, meter) = (ctx.address(), own_meter);
            ReplicaActor::new(*core, site, shared, Mailbox { address, meter })
        });
        Self {
            id,
            mailbox: Mailbox { address, meter },
            published,
            tail,
        }
    }

    pub fn id(&self) -> ReplicaId {
        self.id
    }

    pub fn tail(&self) -> &Tail {
        &self.tail
    }

    pub fn meter(&self) -> &Arc<Meter> {
        &self.mailbox.meter
    }

    pub fn tell(&self, input: Input<M, Ticket<M>>) {
        self.mailbox.post(input);
    }

    /// The request is queued before this returns, so requests are decided in the order made.
    pub fn request(
        &self,
        request: M::Request,
    ) -> impl Future<Output = Result<M::Reply, Refusal>> + Send + use<M> {
        let reply = self.ask(Ask::Change(request));
        async move { reply.await?.ok_or(Refusal::Unknown) }
    }

    /// See [`Ask::Confirm`].
    pub async fn confirm(&self) -> Result<(), Refusal> {
        self.ask(Ask::Confirm).await.map(drop)
    }

    /// Says whether the replica has queued the write. If not, the pass must start over.
    pub async fn rewrite(&self, rewrite: Rewrite) -> bool {
        let (ticket, reply) = oneshot::channel();
        self.tell(Input::Rewrite(rewrite, ticket));
        matches!(reply.await, Ok(Ok(_)))
    }

    fn ask(
        &self,
        ask: Ask<M::Request>,
    ) -> impl Future<Output = Result<Option<M::Reply>, Refusal>> + Send + use<M> {
        let (ticket, reply) = oneshot::channel();
        self.tell(Input::Ask(ask, ticket));
        async move { reply.await.unwrap_or(Err(Refusal::Unknown)) }
    }

    pub fn status(&self) -> Status<M::View> {
        self.published.0.lock().0.clone()
    }

    /// Looks at the status without a copy of it. The actor waits meanwhile.
    pub fn peek<R>(&self, look: impl FnOnce(&Status<M::View>) -> R) -> R {
        look(&self.published.0.lock().0)
    }

    /// Returns the status, and notifies `watcher` once when it next applies an entry or changes
    /// its leader.
    pub fn watch(&self, watcher: &Arc<impl Watcher>) -> Status<M::View> {
        let (status, watchers) = &mut *self.published.0.lock();
        let weak = Arc::downgrade(watcher) as Weak<dyn Watcher>;
        if watchers.last().is_none_or(|last| !last.ptr_eq(&weak)) {
            if watchers.len() == watchers.capacity() {
                // Sweeping only when full keeps an idle partition's list short at little cost.
                watchers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&weak));
                watchers.reserve(watchers.len());
            }
            watchers.push(weak);
        }
        status.clone()
    }

    /// Fails if the replica is destroyed first.
    pub fn extent(&self) -> oneshot::Receiver<Extent> {
        let (asker, extent) = oneshot::channel();
        self.mailbox.address.do_send(Mail::Measure(asker));
        extent
    }

    /// The keys of the state that it would have if it were revived.
    pub fn foresee(&self) -> oneshot::Receiver<Vec<(Bytes, Bytes)>> {
        let (asker, keys) = oneshot::channel();
        self.mailbox.address.do_send(Mail::Foresee(asker));
        keys
    }

    /// Deletes the replica's data, and stops its actor. Once the receiver resolves, another
    /// replica of the group may be created.
    pub fn destroy(&self) -> oneshot::Receiver<()> {
        let (done, destroyed) = oneshot::channel();
        self.mailbox.address.do_send(Mail::Destroy(done));
        destroyed
    }

    /// Makes the actor panic, as a drill.
    pub fn panic(&self) {
        self.mailbox.address.do_send(Mail::Panic);
    }
}
