//! A topic: its name, its settings, and where its partitions live.

use minicbor::{Decode, Encode};

use super::controller::Denial;
use super::settings::{Given, TopicSettings};
use crate::ids::{GroupId, NodeId, PartitionIndex, ReplicaId, TopicId};
use crate::replica::Desired;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Topic {
    #[n(0)]
    pub id: TopicId,
    #[n(1)]
    pub name: String,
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
    founders: Option<Vec<ReplicaId>>,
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
        }
    }

    /// The voters that the group began with. Only these are ever created as voters.
    pub fn founders(&self) -> &[ReplicaId] {
        self.founders.as_ref().unwrap_or(&self.replicas)
    }

    pub fn on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas.iter().copied().find(|id| id.node() == node)
    }

    pub fn desired(&self) -> Desired {
        Desired {
            voters: self.replicas.clone(),
            learners: Vec::new(),
            prefers_first: true,
        }
    }

    pub(super) fn add(&mut self, replica: ReplicaId) {
        self.founders.get_or_insert_with(|| self.replicas.clone());
        self.replicas.push(replica);
    }

    /// Makes the replica on a node the preferred leader. The others keep their order.
    pub(super) fn prefer(&mut self, node: NodeId) {
        self.founders.get_or_insert_with(|| self.replicas.clone());
        self.replicas.sort_by_key(|id| id.node() != node);
    }

    /// Puts `successor` in the place of the replica on its node, if there is one.
    pub(super) fn replace(&mut self, successor: ReplicaId) {
        let same_node = |id: &ReplicaId| id.node() == successor.node();
        if let Some(place) = self.replicas.iter().position(same_node) {
            self.founders.get_or_insert_with(|| self.replicas.clone());
            self.replicas[place] = successor;
        }
    }
}
