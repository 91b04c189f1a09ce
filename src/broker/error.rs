//! Why an operation failed, sorted by who must act.

use minicbor::{Decode, Encode};

use crate::auth::{self, ResourceType};
use crate::cluster::Denial;
use crate::ids::{NodeId, Offset, PartitionIndex, Term};
use crate::partition::{Layout, MOST_ABORTED_TRANSACTIONS, MOST_OPEN_TRANSACTIONS, Rejection};
use crate::record::BatchError;
use crate::{groups, transactions};

/// A write that fails was not written, unless the error is [`Error::OutcomeUnknown`] or
/// [`Error::NotInForce`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum Error {
    // The caller fixes the request.
    #[error("there is no topic {0:?}")]
    #[n(0)]
    UnknownTopic(#[n(0)] String),
    #[error("there is no topic with that id")]
    #[n(1)]
    UnknownTopicId,
    #[error("the topic has no partition {0}")]
    #[n(2)]
    UnknownPartition(#[n(0)] PartitionIndex),
    #[error("topic {0:?} already exists")]
    #[n(3)]
    TopicExists(#[n(0)] String),
    #[error("{0}")]
    #[n(4)]
    InvalidTopicName(#[n(0)] String),
    #[error("{0}")]
    #[n(5)]
    InvalidPartitions(#[n(0)] String),
    #[error("{0}")]
    #[n(6)]
    InvalidReplicas(#[n(0)] String),
    #[error("{0}")]
    #[n(7)]
    InvalidAssignment(#[n(0)] String),
    #[error("{0}")]
    #[n(8)]
    InvalidConfig(#[n(0)] String),
    #[error("{0}")]
    #[n(9)]
    InvalidRequest(#[n(0)] String),
    #[error("{0}")]
    #[n(10)]
    CorruptBatch(#[n(0)] String),
    #[error("{0}")]
    #[n(11)]
    InvalidBatch(#[n(0)] String),
    #[error("{0}")]
    #[n(12)]
    TooLarge(#[n(0)] String),
    #[error("that offset is outside the partition, which runs from {start} up to {end}")]
    #[n(13)]
    OffsetOutOfRange {
        #[n(0)]
        start: Offset,
        #[n(1)]
        end: Offset,
    },
    #[error("the producer's next sequence number is {expected}")]
    #[n(14)]
    OutOfOrderSequence {
        #[n(0)]
        expected: i32,
    },
    #[error("the producer has written with a later epoch")]
    #[n(15)]
    StaleProducerEpoch,
    #[error("the idempotency key was used with another request")]
    #[n(70)]
    KeyReused,
    /// The caller splits its records in this way, and submits them again.
    #[error("the idempotency key was first used when the topic had other partitions or limits")]
    #[n(71)]
    OtherLayout(#[n(0)] Layout),
    #[error("the next offset is {end}, not {expected}")]
    #[n(72)]
    UnexpectedOffset {
        #[n(0)]
        expected: Offset,
        #[n(1)]
        end: Offset,
    },
    #[error(
        "the partition holds all the idempotency keys that it or its node may, and none is old enough to go"
    )]
    #[n(73)]
    TooManyKeys,
    #[error(transparent)]
    #[n(50)]
    Group(
        #[from]
        #[n(0)]
        groups::Denial,
    ),
    #[error(transparent)]
    #[n(120)]
    Transaction(
        #[from]
        #[n(0)]
        transactions::Denial,
    ),
    #[error(transparent)]
    #[n(190)]
    Queue(
        #[from]
        #[n(0)]
        crate::queues::Denial,
    ),
    #[error("{0}")]
    #[n(60)]
    InvalidTimestamp(#[n(0)] String),
    /// The topic's settings rule it out.
    #[error("{0}")]
    #[n(61)]
    AgainstPolicy(#[n(0)] String),
    /// No rule lets the caller do that to a resource of this type.
    #[error("{1}")]
    #[n(140)]
    Forbidden(#[n(0)] ResourceType, #[n(1)] String),
    #[error("there is no node {0}")]
    #[n(180)]
    UnknownNode(#[n(0)] NodeId),
    /// A change of membership that would cost a majority, or could not be finished.
    #[error("{0}")]
    #[n(181)]
    Unsafe(#[n(0)] String),
    #[error("the partition is not being moved")]
    #[n(182)]
    NotMoving,
    #[error(transparent)]
    #[n(141)]
    Access(
        #[from]
        #[n(0)]
        auth::Denial,
    ),

    // The caller retries.
    #[error("the quota of {rate} bytes a second is spent for the next {} s", .wait.as_secs() + 1)]
    #[n(142)]
    OverQuota {
        #[n(0)]
        rate: u64,
        #[n(1)]
        wait: std::time::Duration,
    },
    #[error("this node does not lead the partition")]
    #[n(16)]
    NotLeader(#[n(0)] Option<Leader>),
    /// The caller named a term older than the leader's.
    #[error("the partition has had a later leader")]
    #[n(17)]
    FencedTerm(#[n(0)] Option<Leader>),
    /// The caller named a term that this node has not reached.
    #[error("this node has not heard of that leader yet")]
    #[n(18)]
    UnknownTerm,
    /// There is no leader, or it is not ready, or it cannot be reached.
    #[error("{0}")]
    #[n(19)]
    Unavailable(#[n(0)] String),
    #[error("the leader was lost or ran out of time after it took the write, which may stand")]
    #[n(20)]
    OutcomeUnknown,

    // The operator steps in.
    #[error("{0}")]
    #[n(21)]
    DiskFull(#[n(0)] String),
    #[error("{0}")]
    #[n(22)]
    Damaged(#[n(0)] String),
    /// A revocation stands, and these nodes may not obey it yet.
    #[error(
        "the change is made, but nodes {:?} are up and have not confirmed it, so they may still allow what it revokes",
        Vec::from_iter(.0.iter().map(|node| node.0))
    )]
    #[n(143)]
    NotInForce(#[n(0)] Vec<NodeId>),
}

/// How an operation on many partitions fails.
#[derive(Debug)]
pub struct Setback {
    pub error: Error,
    /// Where it arose, if it is about one of them.
    pub partition: Option<PartitionIndex>,
}

impl Error {
    pub(super) fn within(self, partition: PartitionIndex) -> Setback {
        let (error, partition) = (self, Some(partition));
        Setback { error, partition }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let partition = None;
        Self { error, partition }
    }
}

/// Who leads a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Leader {
    #[n(0)]
    pub node: NodeId,
    #[n(1)]
    pub term: Term,
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Corrupt(why) => Self::CorruptBatch(why),
            BatchError::Invalid(why) => Self::InvalidBatch(why),
            BatchError::TooLarge(why) => Self::TooLarge(why),
        }
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Name(why) => Self::InvalidTopicName(why),
            Denial::Access(denial) => Self::Access(denial),
            Denial::Exists(name) => Self::TopicExists(name),
            Denial::Partitions(why) => Self::InvalidPartitions(why),
            Denial::Replicas(why) => Self::InvalidReplicas(why),
            Denial::Assignment(why) => Self::InvalidAssignment(why),
            Denial::Config(why) => Self::InvalidConfig(why),
            Denial::UnknownNode(node) => Self::UnknownNode(node),
            Denial::Unsafe(why) => Self::Unsafe(why),
            Denial::Request(why) => Self::InvalidRequest(why),
        }
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::OutOfOrder { expected } => Self::OutOfOrderSequence { expected },
            Rejection::StaleEpoch => Self::StaleProducerEpoch,
            Rejection::KeyReused => Self::KeyReused,
            Rejection::OtherLayout(layout) => Self::OtherLayout(layout),
            Rejection::Unconfirmed => transactions::Denial::Unconfirmed.into(),
            Rejection::OutsideTransaction => transactions::Denial::OutsideTransaction.into(),
            Rejection::TooManyTransactions => Self::AgainstPolicy(format!(
                "the partition has {MOST_OPEN_TRANSACTIONS} open transactions, or keeps \
                 {MOST_ABORTED_TRANSACTIONS} aborted ones; end some, or have retention or \
                 compaction drop old records"
            )),
            Rejection::TooManyKeys => Self::TooManyKeys,
            Rejection::UnexpectedOffset { expected, end } => {
                Self::UnexpectedOffset { expected, end }
            }
        }
    }
}
