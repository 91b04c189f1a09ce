//! Adding partitions to a topic.

use minicbor::{Decode, Encode};

use super::controller::{Circumstances, Denial};
use super::placement::place;
use super::state::ClusterState;
use super::topic::{NewTopic, Topic};
use crate::ids::NodeId;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Growth {
    /// How many partitions the topic is to have.
    #[n(0)]
    pub total: i32,
    /// The nodes of each new partition, if the user chooses them.
    #[n(1)]
    pub assignment: Option<Vec<Vec<NodeId>>>,
    #[n(2)]
    pub validate_only: bool,
}

impl Growth {
    /// The nodes of each new partition.
    pub(super) fn place(
        self,
        state: &ClusterState,
        topic: &Topic,
        circumstances: &Circumstances,
    ) -> Result<Vec<Vec<NodeId>>, Denial> {
        let (has, replicas) = (topic.partition_count(), usize::from(topic.replicas));
        if self.total <= has {
            return Err(Denial::Partitions(format!(
                "the topic has {has} partitions already, and their number can only grow"
            )));
        }
        let more = self.total - has;
        let mut new = NewTopic::default();
        match self.assignment {
            None => (new.partitions, new.replicas) = (Some(more), Some(replicas as i32)),
            Some(nodes) => new.assignment = nodes,
        }
        let fits = new.assignment.len() == more as usize
            && new.assignment.iter().all(|nodes| nodes.len() == replicas);
        if new.partitions.is_none() && !fits {
            return Err(Denial::Assignment(format!(
                "name {replicas} nodes for each of the {more} new partitions"
            )));
        }
        place(state, &new, circumstances)
    }
}
