//! Traffic between nodes, and which nodes trust each other. Carries bytes, and knows nothing of
//! Raft. Uses `ids`, `fault` and `tls`.
//!
//! What the rest of the node relies on: within one session, no accepted message is lost and the
//! peer has not restarted. `docs/peer-protocol.md` has the wire format and the timing.

mod budget;
mod calls;
mod dial;
#[doc(hidden)]
pub mod dry_run;
mod handle;
mod heartbeat;
mod hindrance;
mod inbox;
mod keep_alive;
mod link;
pub mod liveness;
mod mesh;
mod outbox;
mod port;
mod pulse;
mod receive;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

pub use dial::greet;
pub use handle::{Options, Peers};
pub use port::{Greeter, Port};

use crate::ids::{NodeId, Serial};

/// One unbroken stretch of trust between two nodes. Compare for equality only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u64);

/// Whom this node trusts, at one moment. A node always trusts itself, and is not listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sessions {
    pub trusted: BTreeMap<NodeId, SessionId>,
    /// Those of them, and this node, whose disks have no room for more records.
    pub full: Vec<NodeId>,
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

impl Outgoing {
    pub fn len_bytes(&self) -> usize {
        self.head.len() + self.payloads.iter().map(Bytes::len).sum::<usize>()
    }
}

impl From<Vec<u8>> for Outgoing {
    fn from(head: Vec<u8>) -> Self {
        let payloads = Vec::new();
        Self { head, payloads }
    }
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
    /// The cluster has gone on without it.
    Removed,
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
    /// Called in order, whenever a session begins or ends, or a disk fills or has room again.
    fn sessions_changed(&self, sessions: Arc<Sessions>);
    fn disowned(&self, why: Disowned);
    fn synced_frame(&self) -> u64;
    fn is_ready(&self) -> bool;
    fn is_full(&self) -> bool {
        false
    }
}
