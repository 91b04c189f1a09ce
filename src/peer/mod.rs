//! Traffic between nodes, and which nodes trust each other. Carries bytes, and knows nothing of
//! Raft. Uses `ids` and `fault`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::fault::Vitals;
use crate::ids::{ClusterId, NodeId, Serial};

/// One unbroken stretch of trust between two nodes. Compare for equality only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

/// Whom this node trusts, at one moment. A node always trusts itself, and is not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sessions {
    pub trusted: BTreeMap<NodeId, SessionId>,
}

/// What is known of a peer, for health reports and for naming leaders to clients.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerStatus {
    pub trusted: bool,
    /// Trusted by this node, or by a node that this node trusts.
    pub alive: bool,
    /// Its last heartbeat said that it is ready to serve.
    pub ready: bool,
    /// Why it is not trusted, in words for an operator.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Small messages, which never wait behind data.
    Control,
    Data,
}

/// A message to send: the pieces arrive as one run of bytes.
#[derive(Debug, Default)]
pub struct Outgoing {
    pub head: Vec<u8>,
    /// Written by reference, unless small.
    pub payloads: Vec<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("the node is not connected")]
    NotConnected,
    /// Only on the data lane. A full control lane ends the session instead.
    #[error("too much is queued for the node")]
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the node cannot be reached")]
    NotSent,
    #[error("the node was lost before it answered")]
    Lost,
}

/// Why peers will not work with this data directory any more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disowned {
    /// A peer has seen this node further on than its disk is now.
    WentBackwards { seen_by: NodeId },
    /// A later data directory has joined under this node's id.
    Superseded { told_by: NodeId },
}

/// The furthest that a peer's journal was seen to reach. Kept across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, minicbor::Encode, minicbor::Decode)]
pub struct Witness {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub run: u64,
    #[n(2)]
    pub frame: u64,
}

/// The rest of the node, as the transport sees it. No method may block.
pub trait Host: Send + Sync + 'static {
    /// A message, in an allocation that is no more than about its own size. Messages of one
    /// lane arrive in order. An error closes the connection.
    fn receive(&self, from: NodeId, message: Bytes) -> Result<(), String>;
    /// Awaited before each read from a data lane, so that a slow disk pushes back.
    fn room(&self) -> BoxFuture<'_, ()>;
    /// A call. The future is spawned, and what it yields is the reply.
    fn answer(&self, from: NodeId, request: Bytes) -> BoxFuture<'static, Outgoing>;
    /// Called in order, whenever a session begins or ends.
    fn sessions_changed(&self, sessions: Arc<Sessions>);
    fn disowned(&self, why: Disowned);
    fn synced_frame(&self) -> u64;
    fn is_ready(&self) -> bool;
}

/// Answers a node that may not be a member yet.
pub type Greeter = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// The peer port. It serves greetings at once, and members once [`Peers::start`] has run.
pub struct Port {}

#[allow(unused_variables)]
impl Port {
    /// Takes a bound listener, and starts the thread that accepts and beats.
    pub fn open(listener: std::net::TcpListener, greeter: Greeter) -> std::io::Result<Self> {
        todo!()
    }
}

/// Sends one small request to `host:port` on a connection of its own, and returns the reply.
pub async fn greet(_address: &str, _request: Bytes) -> std::io::Result<Bytes> {
    todo!()
}

pub struct Options {
    pub cluster: ClusterId,
    pub node: NodeId,
    /// The serial that this data directory joined with. A higher one supersedes a lower.
    pub serial: Serial,
    pub advertise: String,
    /// The last synced frame when this process started.
    pub recovered_frame: u64,
    pub witnesses: BTreeMap<NodeId, Witness>,
    /// The most that may wait on the data lane to one peer.
    pub queue_bytes: usize,
    pub vitals: Arc<Vitals>,
    /// Where the control, data and call lanes run. Heartbeats have the port's thread.
    pub runtimes: Vec<tokio::runtime::Handle>,
}

/// A handle to the transport.
#[derive(Clone)]
pub struct Peers {}

#[allow(unused_variables)]
impl Peers {
    /// Makes the handle. Nothing is sent or received before [`Peers::start`].
    pub fn new(options: Options) -> Self {
        todo!()
    }

    pub fn start(&self, port: &Port, host: Arc<dyn Host>) {
        todo!()
    }

    /// Names a node to keep connected to. What a node says of itself when it dials in wins over
    /// this, unless `serial` is higher.
    pub fn introduce(&self, node: NodeId, serial: Serial, address: &str) {
        todo!()
    }

    /// Queues a message. Once accepted, it arrives or the session ends.
    pub fn send(&self, to: NodeId, lane: Lane, message: Outgoing) -> Result<(), SendError> {
        todo!()
    }

    /// Waits until the data lane to a node is under half full, or is not connected.
    pub async fn room(&self, to: NodeId) {
        todo!()
    }

    /// Fails as soon as the session ends. Dropping the future forgets the call.
    pub async fn call(&self, to: NodeId, request: Outgoing) -> Result<Bytes, CallError> {
        todo!()
    }

    pub fn status(&self, node: NodeId) -> PeerStatus {
        todo!()
    }

    pub fn witnesses(&self) -> BTreeMap<NodeId, Witness> {
        todo!()
    }
}
