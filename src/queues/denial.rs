//! Why a queue's coordinator refuses a request.

use minicbor::{Decode, Encode};

use super::limits;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum Denial {
    #[error("a queue's name has from 1 to {} bytes", limits::NAME_BYTES)]
    #[n(0)]
    InvalidName,
    #[error("{0}")]
    #[n(1)]
    Invalid(#[n(0)] String),
    #[error("{0}")]
    #[n(2)]
    InvalidSetting(#[n(0)] String),
    #[error("there is no such queue")]
    #[n(3)]
    UnknownQueue,
    #[error("the queue has no such member")]
    #[n(4)]
    UnknownMember,
    #[error("the member's epoch is not the one that it was given; it must rejoin")]
    #[n(5)]
    FencedEpoch,
    #[error("a queue has at most {} Kafka members", limits::MEMBERS)]
    #[n(6)]
    QueueFull,
    #[error(
        "the coordinator holds its limit of {} MiB; delete queues that are not used",
        limits::STATE_BYTES >> 20
    )]
    #[n(7)]
    CoordinatorFull,
    #[error("the queue has Kafka members ({0})")]
    #[n(8)]
    Live(#[n(0)] usize),
    #[error("the lease is over, and the record has gone back to the queue or to another worker")]
    #[n(9)]
    LeaseLost,
}
