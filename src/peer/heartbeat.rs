//! What nodes tell each other about themselves.

use minicbor::{Decode, Encode};

use crate::ids::{NodeId, Serial};

/// One run of one data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Identity {
    #[n(0)]
    pub node: NodeId,
    #[n(1)]
    pub serial: Serial,
    /// Drawn at random when the process starts.
    #[n(2)]
    pub run: u64,
    /// The last synced frame when the process started.
    #[n(3)]
    pub recovered_frame: u64,
}

/// How a node is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Condition {
    #[n(0)]
    pub synced_frame: u64,
    #[n(1)]
    pub ready: bool,
    /// A part of the node that has stopped moving.
    #[n(2)]
    pub stalled: Option<String>,
    /// Its disk has no room for more records.
    #[n(3)]
    pub full: bool,
}

/// Why a run may never have a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, thiserror::Error)]
pub enum Verdict {
    #[n(0)]
    #[error("its data directory is older than it was seen to be before")]
    WentBackwards,
    #[n(1)]
    #[error("a later data directory has joined under its id")]
    Superseded,
    #[n(2)]
    #[error("it has been removed from the cluster")]
    Removed,
}

/// Each carries the sender's whole state, so only the newest matters.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Heartbeat {
    #[n(0)]
    pub(super) from: Identity,
    /// Rises throughout a run.
    #[n(1)]
    pub(super) sequence: u64,
    /// The sender's epoch for this pair of nodes.
    #[n(2)]
    pub(super) epoch: u64,
    /// The receiver's run and epoch, if the sender is willing to hold a session with it.
    #[n(3)]
    pub(super) echo: Option<(u64, u64)>,
    #[n(4)]
    pub(super) condition: Condition,
    #[n(5)]
    pub(super) trusts: Vec<NodeId>,
    /// A run of the receiver that the sender refuses.
    #[n(6)]
    pub(super) disowns: Option<(u64, Verdict)>,
}
