//! Why a transactional request is refused.

use minicbor::{Decode, Encode};

use super::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
#[cbor(index_only)]
pub enum Denial {
    #[error("a transactional id has from 1 to {} bytes", limits::ID_BYTES)]
    #[n(0)]
    InvalidId,
    #[error("transaction.timeout.ms is from 1 to {}", limits::TIMEOUT.end().as_millis())]
    #[n(1)]
    InvalidTimeout,
    #[error("there is no such transactional id")]
    #[n(2)]
    UnknownId,
    #[error("the transactional id has another producer id, or has expired; start a new producer")]
    #[n(3)]
    UnknownProducer,
    #[error("a later producer has this transactional id, or the transaction ran out of time")]
    #[n(4)]
    Fenced,
    #[error("no transaction is open, or it has already ended the other way")]
    #[n(5)]
    WrongState,
    #[error("the producer has no open transaction that includes this partition or group")]
    #[n(6)]
    NotEnrolled,
    #[error("the producer has a transaction open in this partition, and this batch is not in it")]
    #[n(7)]
    OutsideTransaction,
    #[error(
        "the transaction coordinator holds its limit of ids or open partitions; use fewer \
         transactional ids, and idle ones will go within an hour"
    )]
    #[n(8)]
    Full,
    #[error("the markers of the producer's last transaction are still being written")]
    #[n(9)]
    Busy,
    #[error("the coordinator has not confirmed that the transaction is open here; try again")]
    #[n(10)]
    Unconfirmed,
    /// The request is to be made again, with a spare.
    #[error("the coordinator needs a new producer id")]
    #[n(11)]
    NeedsProducerId,
}
