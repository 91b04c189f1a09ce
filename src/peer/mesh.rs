//! The state that all connections share: who the peers are, and which lanes to them are up.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};

use super::budget::Budget;
use super::link::{Link, lane_counter};
use super::liveness::{Identity, Liveness};
use super::port::PortThread;
use super::wire::{Answer, Track};
use super::{Host, Options, dial};
use crate::ids::{NodeId, Serial};

pub struct Mesh {
    pub me: Identity,
    pub options: Options,
    pub budget: Arc<Budget>,
    /// Read on every send, and replaced only under `state`.
    pub links: ArcSwap<BTreeMap<NodeId, Arc<Link>>>,
    /// The host is never called while this is held.
    pub state: Mutex<State>,
    /// Tells the port's thread that liveness may have events.
    pub stirred: Notify,
    pub host: OnceLock<Arc<dyn Host>>,
}

pub struct State {
    pub liveness: Liveness,
    pub routes: BTreeMap<NodeId, Route>,
    /// Set from start to stop.
    pub port: Option<Arc<PortThread>>,
    connections_made: u64,
}

/// How a peer is reached.
#[derive(Default)]
pub struct Route {
    serial: Serial,
    /// The address came from the peer itself, and so is newer than an introduction.
    first_hand: bool,
    /// Why the last attempt to dial the heartbeat lane failed, if it did.
    pub dial_error: Option<String>,
    connections: BTreeMap<(Track, Direction), Connection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    In,
    Out,
}

/// Dropping it closes the connection.
struct Connection {
    number: u64,
    peer: Identity,
    _keep_open: oneshot::Sender<()>,
}

/// A connection's place in the mesh. Dropping it ends the session.
pub struct Attachment {
    pub mesh: Arc<Mesh>,
    pub link: Arc<Link>,
    pub peer: Identity,
    pub track: Track,
    direction: Direction,
    number: u64,
}

/// Resolves when the mesh wants a connection closed.
pub type Severed = oneshot::Receiver<()>;

impl State {
    pub fn is_running(&self) -> bool {
        self.port.is_some() && !self.liveness.is_disowned()
    }

    /// Closes some of a peer's connections. Any at all ends the session.
    fn sever(&mut self, node: NodeId, doomed: impl Fn((Track, Direction), &Connection) -> bool) {
        let Some(route) = self.routes.get_mut(&node) else {
            return;
        };
        let before = route.connections.len();
        route.connections.retain(|key, it| !doomed(*key, it));
        if route.connections.len() < before {
            self.liveness.set_connected(node, false);
        }
    }

    /// Why a run of a peer may not connect, if it may not.
    fn objection(&self, peer: &Identity, track: Track) -> Option<Answer> {
        if let Some(verdict) = self.liveness.judge(peer) {
            return Some(Answer::Disowned(verdict));
        }
        let routes = self.routes.get(&peer.node).into_iter();
        let mut runs = routes.flat_map(|route| route.connections.values().map(|it| it.peer));
        let has_twin = runs.any(|other| other.serial == peer.serial && other.run != peer.run);
        if has_twin && self.liveness.session(peer.node).is_some() {
            let node = peer.node;
            let twin = format!("another process is already running as node {node}");
            Some(Answer::Refused(twin))
        } else if !self.is_running() {
            Some(Answer::NotNow("the node is stopping".into()))
        } else if self.liveness.is_stalled() && track != Track::Heartbeat {
            // Connections handed to a stuck thread would pile up.
            Some(Answer::NotNow("the node has stalled".into()))
        } else {
            None
        }
    }
}

impl Mesh {
    pub fn new(mut options: Options) -> Self {
        let me = Identity {
            node: options.node,
            serial: options.serial,
            run: rand::random(),
            recovered_frame: options.recovered_frame,
        };
        let state = State {
            liveness: Liveness::new(me, std::mem::take(&mut options.witnesses)),
            routes: BTreeMap::new(),
            port: None,
            connections_made: 0,
        };
        Self {
            me,
            budget: Arc::new(Budget::new(options.call_bytes)),
            options,
            links: ArcSwap::default(),
            state: Mutex::new(state),
            stirred: Notify::new(),
            host: OnceLock::new(),
        }
    }

    /// Changes the state, and has the port's thread act on the result.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state.lock());
        self.stirred.notify_one();
        outcome
    }

    pub fn link(&self, node: NodeId) -> Option<Arc<Link>> {
        self.links.load().get(&node).cloned()
    }

    /// Where a lane runs, in both directions.
    pub fn runtime<'a>(&'a self, node: NodeId, track: Track, port: &'a Handle) -> &'a Handle {
        let runtimes = &self.options.runtimes;
        if track == Track::Heartbeat || runtimes.is_empty() {
            return port;
        }
        &runtimes[(node.0 as usize + track as usize) % runtimes.len()]
    }

    pub fn start(self: &Arc<Self>, port: Arc<PortThread>) {
        self.change(|state| {
            state.port = Some(port);
            for link in self.links.load().values() {
                self.begin_dialling(state, link);
            }
        });
    }

    pub fn stop(&self) {
        self.change(|state| {
            state.port = None;
            for link in self.links.load().values() {
                state.sever(link.node, |_, _| true);
                link.calls.keep_only(None);
            }
        });
    }

    pub fn introduce(self: &Arc<Self>, node: NodeId, serial: Serial, address: &str) {
        if node != self.me.node {
            self.change(|state| self.learn(state, node, serial, address, false));
        }
    }

    pub fn redirect(self: &Arc<Self>, node: NodeId, serial: Serial, address: &str) {
        self.change(|state| {
            let route = state.routes.get(&node);
            if node != self.me.node && route.is_none_or(|it| it.connections.is_empty()) {
                self.learn(state, node, serial, address, true);
            }
        });
    }

    pub fn in_touch(&self) -> Vec<(NodeId, Serial, String)> {
        let state = self.state.lock();
        let routes = state.routes.iter();
        let heard = routes.filter(|(_, it)| {
            it.connections
                .contains_key(&(Track::Heartbeat, Direction::In))
        });
        let contact = |(&node, route): (&NodeId, &Route)| {
            Some((
                node,
                route.serial,
                self.link(node)?.address.borrow().clone(),
            ))
        };
        heard.filter_map(contact).collect()
    }

    pub fn forget(&self, node: NodeId, serial: Serial) {
        self.change(|state| {
            if state.liveness.forget(node, serial) {
                state.routes.remove(&node);
                let mut links = BTreeMap::clone(&self.links.load());
                if let Some(link) = links.remove(&node) {
                    link.calls.keep_only(None);
                    metrics::gauge!("plait_peer_trusted", "peer" => node.to_string()).set(0);
                }
                self.set_links(links);
            }
        });
    }

    fn set_links(&self, links: BTreeMap<NodeId, Arc<Link>>) {
        for link in links.values() {
            link.share_data_queue(self.options.queue_bytes, links.len());
        }
        self.budget.set_peer_count(links.len());
        self.links.store(Arc::new(links));
    }

    /// Whether a link is still to be dialled.
    pub fn keeps(&self, link: &Arc<Link>) -> bool {
        let is_current = self
            .link(link.node)
            .is_some_and(|it| Arc::ptr_eq(&it, link));
        is_current && self.state.lock().is_running()
    }

    /// Closes the outgoing connection of a lane.
    pub fn sever(&self, node: NodeId, track: Track) {
        self.change(|state| state.sever(node, |key, _| key == (track, Direction::Out)));
    }

    /// If the control lanes together are full, ends the session of the peer with the longest
    /// queue. Equal parts would not do: a session begins with a claim for every group led here,
    /// which among many peers is more than a part.
    pub fn make_room_for_control(&self) {
        if self.budget.control.bytes() < self.options.control_bytes {
            return;
        }
        // Under the lock, so that no second peer pays for it, and the lane is not opened meanwhile.
        self.change(|state| {
            let links = self.links.load();
            let waiting = |link: &&Arc<Link>| link.outbox(Track::Control).waiting_bytes();
            let total_bytes: usize = links.values().map(|link| waiting(&link)).sum();
            if total_bytes >= self.options.control_bytes
                && let Some(link) = links.values().max_by_key(waiting)
            {
                state.sever(link.node, |key, _| key == (Track::Control, Direction::Out));
                link.outbox(Track::Control).close();
            }
        });
    }

    /// Enters a connection whose handshake has passed. One that dialled in gives its address.
    pub fn attach(
        self: &Arc<Self>,
        peer: Identity,
        track: Track,
        advertised: Option<&str>,
    ) -> Result<(Attachment, Severed), Answer> {
        let (node, mut direction) = (peer.node, Direction::Out);
        self.change(|state| {
            if let Some(objection) = state.objection(&peer, track) {
                return Err(objection);
            }
            if let Some(address) = advertised {
                direction = Direction::In;
                self.learn(state, node, peer.serial, address, true);
            }
            let unknown = || Answer::Refused(format!("node {node} is not known"));
            let link = self.link(node).ok_or_else(unknown)?;
            state.sever(node, |key, it| key == (track, direction) || it.peer != peer);
            if direction == Direction::Out {
                link.outbox(track).open();
            }

            state.connections_made += 1;
            let number = state.connections_made;
            let (_keep_open, severed) = oneshot::channel();
            let connection = Connection {
                number,
                peer,
                _keep_open,
            };
            let route = state.routes.entry(node).or_default();
            route.connections.insert((track, direction), connection);
            if (track, direction) == (Track::Heartbeat, Direction::Out) {
                route.dial_error = None;
            }
            if route.connections.len() == 2 * Track::ALL.len() {
                state.liveness.set_connected(node, true);
            }
            let attachment = Attachment {
                mesh: self.clone(),
                link,
                peer,
                track,
                direction,
                number,
            };
            Ok((attachment, severed))
        })
    }

    fn learn(
        self: &Arc<Self>,
        state: &mut State,
        node: NodeId,
        serial: Serial,
        address: &str,
        first_hand: bool,
    ) {
        if state.liveness.is_removed(node, serial) {
            return;
        }
        state.liveness.introduce(node, serial);
        state.sever(node, |_, connection| connection.peer.serial < serial);
        let known = self.link(node);
        let is_new = known.is_none();
        let new = || Link::new(node, self.options.queue_bytes, self.budget.clone());
        let link = known.unwrap_or_else(|| Arc::new(new()));
        let route = state.routes.entry(node).or_default();
        if (serial, first_hand) >= (route.serial, route.first_hand) {
            (route.serial, route.first_hand) = (serial, first_hand);
            if first_hand || *link.address.borrow() != address {
                link.address.send_replace(address.into());
            }
        }
        if is_new {
            let mut links = BTreeMap::clone(&self.links.load());
            links.insert(node, link.clone());
            self.set_links(links);
            self.begin_dialling(state, &link);
        }
    }

    fn begin_dialling(self: &Arc<Self>, state: &State, link: &Arc<Link>) {
        let Some(port) = &state.port else { return };
        for track in Track::ALL {
            let dialling = dial::keep_connected(self.clone(), link.clone(), track);
            self.runtime(link.node, track, &port.runtime)
                .spawn(dialling);
        }
    }
}

impl Attachment {
    /// Records why the connection ended.
    pub fn end(self, outcome: io::Result<()>) {
        let (peer, lane) = (self.link.node.0, self.track.name());
        let Err(error) = outcome else { return };
        if error.kind() == io::ErrorKind::InvalidData {
            tracing::warn!(peer, lane, %error, "closed a peer's connection");
        } else {
            tracing::debug!(peer, lane, %error, "lost a peer's connection");
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let node = self.link.node;
        if self.direction == Direction::Out {
            self.link.outbox(self.track).close();
        }
        let mesh = &self.mesh;
        mesh.change(|state| state.sever(node, |_, it| it.number == self.number));
        lane_counter("plait_peer_disconnects_total", node, self.track).increment(1);
    }
}
