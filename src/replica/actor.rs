//! The actor round a [`Core`]: it receives, calls the core, and carries out what that returns.
//!
//! Its mailbox has no limit of its own. Requests are admitted by bytes at the edge, and peers'
//! data by room in the store. It stops when its replica is destroyed; a panic stops the node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle};
use actix::{Addr, WrapFuture};
use arc_swap::ArcSwap;
use bytes::Bytes;
use tokio::sync::{Semaphore, oneshot};

use super::core::{Core, Effect, Input, Purpose};
use super::handle::Published;
use super::leaders::{Claim, LeaderBoard};
use super::machine::Machine;
use super::message::{Envelope, Message};
use super::meter::{Meter, SiteMeters};
use super::requests::Refusal;
use super::revival::Extent;
use super::throttle::Throttle;
use crate::ids::{GroupId, Moment, NodeId, ReplicaId};
use crate::peer::{Lane, Peers, SendError, Sessions};
use crate::storage::{Change, Entry, Read, ReadError, Store, Synced, Write};

/// Reads for followers that may be under way at once, across all groups.
const CATCH_UP_READS: usize = 4;
/// A larger one would hold producers up for longer, here and on the follower.
const PACED_READ_BYTES: usize = 512 << 10;

/// Where a reply goes.
pub type Ticket<M> = oneshot::Sender<Result<Option<<M as Machine>::Reply>, Refusal>>;

/// What all the replicas on a node share.
pub struct Site {
    pub node: NodeId,
    pub store: Store,
    pub peers: Peers,
    pub leaders: LeaderBoard,
    pub sessions: ArcSwap<Sessions>,
    pub(super) replica_count: AtomicU32,
    catch_up: Semaphore,
    catch_up_pace: Throttle,
    moves: Throttle,
    on_lost_data: Box<dyn Fn(GroupId) + Send + Sync>,
    meters: SiteMeters,
}

impl Site {
    pub fn new(
        node: NodeId,
        store: Store,
        peers: Peers,
        moves: Throttle,
        on_lost_data: Box<dyn Fn(GroupId) + Send + Sync>,
    ) -> Self {
        Self {
            node,
            store,
            peers,
            leaders: LeaderBoard::default(),
            sessions: ArcSwap::default(),
            replica_count: AtomicU32::new(0),
            catch_up: Semaphore::new(CATCH_UP_READS),
            catch_up_pace: Throttle::for_catching_up(),
            moves,
            on_lost_data,
            meters: SiteMeters::register(),
        }
    }

    pub fn send(&self, envelope: Envelope) -> Result<(), SendError> {
        let (to, lane) = (envelope.to.node(), envelope.lane());
        self.peers
            .send(to, lane, Message::Envelope(envelope).encode())
    }

    /// A claim that cannot be sent now is sent when the next session begins.
    pub fn send_claim(&self, to: NodeId, claim: &Claim) {
        let message = Message::Claim(claim.clone()).encode();
        let _ = self.peers.send(to, Lane::Control, message);
    }

    /// Reads for a replica on another node, in its turn and once the link to it has room.
    async fn read_for(
        &self,
        node: NodeId,
        mut read: Read,
        is_move: bool,
    ) -> Result<Vec<Entry>, ReadError> {
        let room = || self.peers.room(node);
        let throttle = if is_move {
            &self.moves
        } else if self.store.must_pace_follower(read.max_bytes) {
            read.max_bytes = read.max_bytes.min(PACED_READ_BYTES);
            &self.catch_up_pace
        } else {
            let _turn = self.catch_up.acquire().await;
            room().await;
            return self.store.read(read).await;
        };
        throttle.pace(room, self.store.read(read)).await
    }

    fn announce(&self, claim: Claim) {
        if claim.version == 0 {
            self.meters.elections.increment(1);
        }
        // Listed first, so that a session which begins meanwhile finds it there.
        self.leaders
            .change(|leaders| leaders.hear(self.node, claim.clone()));
        for &node in self.sessions.load().trusted.keys() {
            self.send_claim(node, &claim);
        }
    }
}

pub(super) enum Mail<M: Machine> {
    Input(Input<M, Ticket<M>>),
    Flush,
    Measure(oneshot::Sender<Extent>),
    Foresee(oneshot::Sender<Vec<(Bytes, Bytes)>>),
    /// The sender is dropped once the deletion is queued for the store.
    Destroy(oneshot::Sender<()>),
    Panic,
}

impl<M: Machine> actix::Message for Mail<M> {
    type Result = ();
}

pub(super) struct ReplicaActor<M: Machine> {
    core: Core<M, Ticket<M>>,
    site: Arc<Site>,
    published: Arc<Published<M::View>>,
    mailbox: Arc<Mailbox<M>>,
    flush_is_coming: bool,
    timer: Option<(Moment, SpawnHandle)>,
    /// Followers whose links are full.
    blocked: Vec<ReplicaId>,
}

/// The way to an actor for its inputs, which counts those that wait.
pub(super) struct Mailbox<M: Machine> {
    pub address: Addr<ReplicaActor<M>>,
    pub meter: Arc<Meter>,
}

impl<M: Machine> Mailbox<M> {
    pub fn post(&self, input: Input<M, Ticket<M>>) {
        self.meter.posted();
        self.address.do_send(Mail::Input(input));
    }
}

impl<M: Machine> Synced for Mailbox<M> {
    fn synced(&self, token: u64) {
        self.post(Input::Synced(token));
    }
}

impl<M: Machine> ReplicaActor<M> {
    pub fn new(
        core: Core<M, Ticket<M>>,
        site: Arc<Site>,
        published: Arc<Published<M::View>>,
        mailbox: Mailbox<M>,
    ) -> Self {
        Self {
            core,
            site,
            published,
            mailbox: Arc::new(mailbox),
            flush_is_coming: false,
            timer: None,
            blocked: Vec::new(),
        }
    }

    /// The flush runs once the mailbox is empty, so that what arrives together shares an entry.
    fn step(&mut self, input: Input<M, Ticket<M>>, ctx: &mut Context<Self>) {
        self.core.step(input, Moment::now());
        if !std::mem::replace(&mut self.flush_is_coming, true) {
            ctx.notify(Mail::Flush);
        }
    }

    fn flush(&mut self, ctx: &mut Context<Self>) {
        self.flush_is_coming = false;
        let now = Moment::now();
        let crowd = self.site.replica_count.load(Ordering::Relaxed);
        self.core.set_crowd(crowd);
        let effects = self.core.flush(now);
        self.published.set(self.core.status());
        self.core.report(&self.mailbox.meter, &self.site.meters);
        for effect in effects {
            match effect {
                Effect::Send(envelope) => self.send(envelope, ctx),
                Effect::Write(write, token) => {
                    let notify =
                        token.map(|token| (self.mailbox.clone() as Arc<dyn Synced>, token));
                    self.site.store.write(write, notify);
                }
                Effect::Read(read, purpose) => self.read(read, purpose, ctx),
                // The caller may have stopped waiting.
                Effect::Reply(ticket, reply) => drop(ticket.send(reply)),
                Effect::Announce(claim) => self.site.announce(claim),
                Effect::LostData => (self.site.on_lost_data)(self.core.group()),
            }
        }
        self.set_timer(now, ctx);
    }

    /// A timer that is too early is left to fire, which is cheaper than moving it.
    fn set_timer(&mut self, now: Moment, ctx: &mut Context<Self>) {
        let Some(deadline) = self.core.deadline() else {
            return;
        };
        if self.timer.is_some_and(|(at, _)| at <= deadline) {
            return;
        }
        if let Some((_, later)) = self.timer {
            ctx.cancel_future(later);
        }
        let timer = ctx.run_later(deadline - now, |actor, ctx| {
            actor.timer = None;
            actor.step(Input::Tick, ctx);
        });
        self.timer = Some((deadline, timer));
    }

    /// A message that is lost with its connection is made good when the next session begins.
    fn send(&mut self, envelope: Envelope, ctx: &mut Context<Self>) {
        let to = envelope.to;
        let Some(after) = envelope.resumes_after() else {
            let _ = self.site.send(envelope);
            return;
        };
        if !self.blocked.contains(&to) {
            if self.site.send(envelope) != Err(SendError::Full) {
                return;
            }
            self.blocked.push(to);
            self.site.meters.pauses.increment(1);
            let site = self.site.clone();
            let room = async move { site.peers.room(to.node()).await };
            ctx.spawn(room.into_actor(self).map(move |(), actor, ctx| {
                actor.blocked.retain(|&blocked| blocked != to);
                actor.step(Input::Unblocked(to), ctx);
            }));
        }
        self.step(Input::Blocked(to, after), ctx);
    }

    fn read(&mut self, read: Read, purpose: Purpose, ctx: &mut Context<Self>) {
        let site = self.site.clone();
        // Only the bulk is paced. What was written meanwhile is not, so that a move always ends.
        let is_move = matches!(purpose, Purpose::Chunk { to, .. } if self.core.is_moving_to(to));
        let node = purpose.recipient().node();
        let reading = async move { site.read_for(node, read, is_move).await };
        ctx.spawn(reading.into_actor(self).map(move |entries, actor, ctx| {
            actor.step(Input::Read(purpose, entries), ctx);
        }));
    }
}

impl<M: Machine> Actor for ReplicaActor<M> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.step(Input::Tick, ctx);
    }
}

impl<M: Machine> Handler<Mail<M>> for ReplicaActor<M> {
    type Result = ();

    fn handle(&mut self, mail: Mail<M>, ctx: &mut Context<Self>) {
        if !ctx.state().alive() {
            return;
        }
        match mail {
            Mail::Input(input) => {
                self.mailbox.meter.received();
                self.step(input, ctx);
            }
            Mail::Flush => self.flush(ctx),
            Mail::Measure(asker) => drop(asker.send(self.core.extent())),
            Mail::Foresee(asker) => drop(self.core.foresee().map(|keys| asker.send(keys))),
            Mail::Destroy(_done) => {
                let write = Write {
                    group: self.core.group(),
                    changes: vec![Change::Destroy],
                };
                self.site.store.write(write, None);
                self.core.tail().clear();
                let mut status = self.core.status();
                (status.leader, status.serving) = (None, false);
                self.published.set(status);
                self.site.replica_count.fetch_sub(1, Ordering::Relaxed);
                ctx.terminate();
            }
            Mail::Panic => panic!("a fault was injected into a replica's actor"),
        }
    }
}
