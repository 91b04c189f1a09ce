//! The numbers that name things, each with a type of its own so that they cannot be mixed up.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Encode, Decode, Serialize, Deserialize, ToSchema)]
        #[cbor(transparent)]
        #[serde(transparent)]
        pub struct $name(#[n(0)] pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! uuid {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

        /// Spelled as Kafka spells its ids.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }
    };
}

number! {
    /// A node, as its operator numbered it. Kafka clients know it as the broker id.
    NodeId(u32)
}
number! {
    /// One life of a data directory, drawn at random when the directory is blank.
    Incarnation(u64)
}
number! {
    /// The controller's count of the times that it has handed out replica ids. Never reused.
    Serial(u32)
}
number! {
    /// A Raft group. Never reused.
    GroupId(u64)
}
number! {
    /// A member of a Raft group: its node, and the [`Serial`] that it was placed there with.
    ReplicaId(u64)
}
number! {
    /// A Raft term. Kafka clients know it as the leader epoch.
    Term(u64)
}
number! {
    /// An entry's place in a Raft log.
    LogIndex(u64)
}
number! {
    /// A record's place in a partition.
    Offset(i64)
}
number! {
    /// A partition's place in its topic.
    PartitionIndex(i32)
}
number! {
    /// An idempotent producer.
    ProducerId(i64)
}
number! {
    /// Wall-clock time, in milliseconds since the Unix epoch.
    Timestamp(i64)
}
uuid! {
    /// A cluster, named when it is founded.
    ClusterId
}
uuid! {
    /// A topic. One that is deleted and created again gets a new id.
    TopicId
}

impl GroupId {
    /// Not a Raft group: the node's own keys in its store.
    pub const NODE: Self = Self(0);
    pub const CONTROLLER: Self = Self(1);

    /// The service that this group is a shard of. A partition is a shard of none.
    pub fn service(self) -> Option<Service> {
        let tag = self.0 >> Service::TAG_SHIFT;
        Service::ALL.into_iter().find(|&known| known as u64 == tag)
    }
}

/// A kind of coordinator. Each runs on a fixed set of Raft groups, its shards, whose ids carry its
/// tag. So a node knows which machine a stored group runs before it has read anything else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Groups = 1,
    Transactions = 2,
    Queues = 3,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::Groups, Self::Transactions, Self::Queues];
    /// Leaders spread evenly over one, two, three or six nodes. Names are hashed by this number,
    /// so it can never change.
    pub const SHARDS: usize = 6;
    const TAG_SHIFT: u32 = 56;

    pub fn shards(self) -> [GroupId; Self::SHARDS] {
        std::array::from_fn(|shard| GroupId((self as u64) << Self::TAG_SHIFT | shard as u64))
    }

    pub fn shard_for(self, name: &str) -> GroupId {
        let hash = crc_fast::crc32_iscsi(name.as_bytes());
        self.shards()[hash as usize % Self::SHARDS]
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Groups => "group coordinator",
            Self::Transactions => "transaction coordinator",
            Self::Queues => "queue coordinator",
        })
    }
}

impl ReplicaId {
    pub fn new(node: NodeId, serial: Serial) -> Self {
        Self(u64::from(node.0) << 32 | u64::from(serial.0))
    }

    pub fn node(self) -> NodeId {
        NodeId((self.0 >> 32) as u32)
    }

    pub fn serial(self) -> Serial {
        Serial(self.0 as u32)
    }
}

impl ProducerId {
    /// One that needs no controller: far above those that it hands out, with room to count on.
    pub fn random() -> Self {
        Self(1 << 62 | rand::random_range(0..1 << 61))
    }
}

impl LogIndex {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Timestamp {
    /// What Kafka writes where a record has no time.
    pub const NONE: Self = Self(-1);

    /// The time so long before this one.
    pub fn minus(self, span: Duration) -> Self {
        Self(
            self.0
                .saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }

    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
        Self(elapsed.unwrap_or_default().as_millis() as i64)
    }
}

/// Monotonic time since an arbitrary start. Cores are handed it, and never read a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub Duration);

impl Moment {
    /// The time since this process first asked.
    pub fn now() -> Self {
        Self(Self::origin().elapsed())
    }

    pub fn instant(self) -> std::time::Instant {
        Self::origin() + self.0
    }

    fn origin() -> std::time::Instant {
        static ORIGIN: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        *ORIGIN
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0 + later)
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
