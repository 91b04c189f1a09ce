//! Paxos, for agreement where no Raft group can be relied on: on one value, on a [`log`] of them,
//! or on who holds a [`lease`].
//!
//! It does no I/O, reads no clock and uses only `ids`. The caller carries the messages, which may
//! be lost, late, doubled or reordered, and stores the acceptors of values.

mod acceptor;
pub mod lease;
#[cfg(test)]
mod lease_simulation;
pub mod log;
#[cfg(test)]
mod log_model;
#[cfg(test)]
mod model;
mod proposer;
#[cfg(test)]
mod tests;

use minicbor::{Decode, Encode};

pub use acceptor::Acceptor;
pub use proposer::{Progress, Proposer};

/// One attempt by one proposer. Ordered by round, and then by proposer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Ballot {
    #[n(0)]
    pub round: u64,
    #[n(1)]
    pub proposer: u64,
}

/// A value put forward under a ballot. A ballot never has two values.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Proposal<V> {
    #[n(0)]
    pub ballot: Ballot,
    #[n(1)]
    pub value: V,
}

/// From a proposer to every acceptor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Request<V> {
    #[n(0)]
    Prepare(#[n(0)] Ballot),
    #[n(1)]
    Accept(#[n(0)] Proposal<V>),
}

/// From an acceptor to the proposer that asked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Reply<V> {
    #[n(0)]
    Promised {
        #[n(0)]
        ballot: Ballot,
        #[n(1)]
        accepted: Option<Proposal<V>>,
    },
    #[n(1)]
    Accepted(#[n(0)] Ballot),
    #[n(2)]
    Rejected {
        #[n(0)]
        promised: Ballot,
    },
}
