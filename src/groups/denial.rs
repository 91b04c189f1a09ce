//! Why a coordinator refuses a request.

use minicbor::{Decode, Encode};

use super::limits;

/// Members that a message names.
const NAMED_MEMBERS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum Denial {
    #[error("a group's name has from 1 to {} bytes", limits::NAME_BYTES)]
    #[n(0)]
    InvalidName,
    #[error("{0}")]
    #[n(1)]
    Invalid(#[n(0)] String),
    #[error("there is no such group")]
    #[n(2)]
    UnknownGroup,
    #[error("the group has no such member")]
    #[n(3)]
    UnknownMember,
    #[error("the group is in another generation")]
    #[n(4)]
    WrongGeneration,
    #[error("the group is rebalancing")]
    #[n(5)]
    Rebalancing,
    #[error("the member has no protocol in common with the group")]
    #[n(6)]
    NoCommonProtocol,
    #[error("the group's members use the classic protocol")]
    #[n(7)]
    ClassicGroup,
    #[error("a session lasts from {:?} to {:?}", limits::SESSION.start(), limits::SESSION.end())]
    #[n(8)]
    InvalidSession,
    #[error("another member has taken this instance id")]
    #[n(9)]
    FencedInstance,
    #[error("the member that has this instance id has not left")]
    #[n(10)]
    InstanceInUse,
    #[error("the member's epoch is not the group's; it must give up its partitions and rejoin")]
    #[n(11)]
    FencedEpoch,
    #[error("the member's epoch is out of date")]
    #[n(12)]
    StaleEpoch,
    #[error("a member of this group must commit with version 9 or later")]
    #[n(13)]
    NeedsEpoch,
    #[error("there is no such assignor; there are uniform and range")]
    #[n(14)]
    UnknownAssignor,
    #[error("the subscription's regular expression is not valid: {0}")]
    #[n(15)]
    InvalidPattern(#[n(0)] String),
    #[error("a group has at most {} members", limits::MEMBERS)]
    #[n(16)]
    GroupFull,
    #[error(
        "the coordinator is full: it takes new groups up to {} groups or {} MiB, and anything \
         else up to {} MiB; delete groups that are not used",
        limits::GROUPS,
        limits::NEW_GROUP_STATE_BYTES >> 20,
        limits::STATE_BYTES >> 20
    )]
    #[n(17)]
    CoordinatorFull,
    #[error(
        "an offset's metadata has at most {} bytes",
        limits::OFFSET_METADATA_BYTES
    )]
    #[n(18)]
    MetadataTooLarge,
    #[error("there is no such topic or partition")]
    #[n(19)]
    UnknownPartition,
    #[error("the group subscribes to that topic")]
    #[n(20)]
    Subscribed,
    #[error("the group has members: {0}")]
    #[n(21)]
    Live(#[n(0)] String),
    #[error("the group has Kafka members: {0}")]
    #[n(22)]
    KafkaMembers(#[n(0)] String),
    #[error(
        "the lease is over, and another member has taken its partitions or moved their offsets"
    )]
    #[n(23)]
    LeaseLost,
    #[error("the coordinator has not caught up with the cluster's topics")]
    #[n(24)]
    Loading,
}

/// `"a", "b" and 3 more`.
pub fn roll_call<'a>(ids: impl ExactSizeIterator<Item = &'a String>) -> String {
    let unnamed = ids.len().saturating_sub(NAMED_MEMBERS);
    let named = Vec::from_iter(ids.take(NAMED_MEMBERS).map(|id| format!("{id:?}"))).join(", ");
    match unnamed {
        0 => named,
        _ => format!("{named} and {unnamed} more"),
    }
}
