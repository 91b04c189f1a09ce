//! A topic: its name, its settings, and where its partitions live.

use minicbor::{Decode, Encode};

use super::controller::Denial;
use super::moves::Movement;
use super::settings::{Given, TopicSettings};
use crate::ids::{GroupId, NodeId, PartitionIndex, ReplicaId, Serial, TopicId};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Topic {
    #[n(0)]
    pub id: TopicId,
    #[n(1)]
    pub name: String,
    /// As many as its first partition has. The others may differ while that number changes.
    #[n(2)]
    pub replicas: u16,
    /// The settings that were given, under Kafka's names.
    #[n(3)]
    pub config: Given,
    #[n(4)]
    pub partitions: Vec<Placement>,
    /// How many partitions it began with. Idempotency keys are shared out among these.
    #[n(5)]
    pub first_partition_count: i32,
    /// The settings in force. They are resolved as the topic enters the cluster's state.
    #[cbor(skip)]
    pub settings: TopicSettings,
}

/// The Raft group of a partition, or of a service's shard.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Placement {
    #[n(0)]
    pub group: GroupId,
    /// The preferred leader first.
    #[n(1)]
    pub replicas: Vec<ReplicaId>,
    /// The first replicas, where those have since changed.
    #[n(2)]
    pub(super) founders: Option<Vec<ReplicaId>>,
    /// When other replicas were last wanted.
    #[n(3)]
    pub(super) epoch: Option<Serial>,
    /// Until the group has reached those.
    #[n(4)]
    pub movement: Option<Box<Movement>>,
    /// How many replicas it is to have, where that is not as many as it has.
    #[n(5)]
    pub(super) copies: Option<u16>,
    /// When a user last chose its nodes or their order.
    #[n(6)]
    pub(super) pinned_at: Option<Serial>,
}

/// A topic that a user asks for.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct NewTopic {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub partitions: Option<i32>,
    #[n(2)]
    pub replicas: Option<i32>,
    /// The nodes of each partition, in place of the two counts.
    #[n(3)]
    pub assignment: Vec<Vec<NodeId>>,
    #[n(4)]
    pub config: Vec<(String, String)>,
    #[n(5)]
    pub validate_only: bool,
}

impl Topic {
    pub const LONGEST_NAME: usize = 249;

    /// Kafka's rules, which its clients enforce too.
    pub fn check_name(name: &str) -> Result<(), Denial> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let why = if name.is_empty() || name == "." || name == ".." {
            format!("{name:?} cannot be a topic's name")
        } else if name.len() > Self::LONGEST_NAME {
            format!(
                "a topic's name has at most {} characters",
                Self::LONGEST_NAME
            )
        } else if let Some(stray) = name.chars().find(|&c| !allowed(c)) {
            format!(
                "a topic's name has only ASCII letters, digits, '.', '_' and '-', not {stray:?}"
            )
        } else {
            return Ok(());
        };
        Err(Denial::Name(why))
    }

    /// What someone who knows Kafka would not expect of it.
    pub fn warning(&self) -> Option<String> {
        (self.replicas == 2).then(|| {
            format!(
                "topic {} has two replicas and survives no failure, since a write needs a \
                 majority and that is both; three survive one",
                self.name
            )
        })
    }

    pub fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    pub fn partition(&self, index: PartitionIndex) -> Option<&Placement> {
        self.partitions.get(usize::try_from(index.0).ok()?)
    }
}

impl Placement {
    pub(super) fn new(group: GroupId, replicas: Vec<ReplicaId>) -> Self {
        Self {
            group,
            replicas,
            founders: None,
            epoch: None,
            movement: None,
            copies: None,
            pinned_at: None,
        }
    }

    /// The voters that the group began with. Only these are ever created as voters.
    pub fn founders(&self) -> &[ReplicaId] {
        self.founders.as_ref().unwrap_or(&self.replicas)
    }

    /// With those that are being moved away.
    pub fn all(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        let leaving = self.movement.iter().flat_map(|movement| &movement.leaving);
        self.replicas.iter().chain(leaving).copied()
    }

    pub fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.all().find(|id| id.node() == node)
    }

    /// Of the replicas that it has, or is moving to.
    pub fn nodes(&self) -> Vec<NodeId> {
        self.replicas.iter().map(|id| id.node()).collect()
    }
}
