//! Moving replicas: AlterPartitionReassignments and ListPartitionReassignments.

use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::*;

use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use super::partitions::{chosen, find};
use super::{Closed, codes};
use crate::auth::{Operation, Resource};
use crate::broker::{Error, Topic};
use crate::ids::{NodeId, PartitionIndex, ReplicaId};

/// `None` cancels the partition's move.
fn nodes_of(
    topic: &Topic,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<Option<Vec<NodeId>>, Error> {
    let index = PartitionIndex(asked.partition_index);
    let placement = topic
        .partition(index)
        .ok_or(Error::UnknownPartition(index))?;
    let Some(replicas) = &asked.replicas else {
        return Ok(None);
    };
    let (has, wants) = (placement.replicas.len(), replicas.len());
    if has != wants && !may_resize {
        return Err(Error::InvalidReplicas(format!(
            "the partition has {has} replicas, and the request does not allow a change to {wants}"
        )));
    }
    let node = |id: &BrokerId| {
        let unknown = |_| Error::InvalidAssignment(format!("there is no node {}", id.0));
        u32::try_from(id.0).map(NodeId).map_err(unknown)
    };
    replicas
        .iter()
        .map(node)
        .collect::<Result<_, _>>()
        .map(Some)
}

impl Answer for AlterPartitionReassignmentsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let may_resize = self.allow_replication_factor_change;
        let mut response = AlterPartitionReassignmentsResponse::default()
            .with_allow_replication_factor_change(may_resize)
            .with_error_message(None);
        let topics = Vec::from_iter(self.topics.iter().map(|asked| find(call, &asked.name)));
        let (mut destinations, mut readings) = (Vec::new(), Vec::new());
        for (asked, topic) in self.topics.iter().zip(&topics) {
            for partition in &asked.partitions {
                readings.push(topic.as_deref().map_err(Error::clone).and_then(|topic| {
                    let nodes = nodes_of(topic, partition, may_resize)?;
                    destinations.push((topic, PartitionIndex(partition.partition_index), nodes));
                    Ok(())
                }));
            }
        }
        let mut begun = match call.broker().move_partitions(&call.who, destinations).await {
            Ok(outcomes) => outcomes.into_iter(),
            Err(error) => {
                let refusal = response.with_error_code(call.fail(&error));
                return call.reply(&refusal.with_error_message(codes::message(&error)));
            }
        };
        let readings = readings.into_iter();
        let mut outcomes = readings.map(|read| read.and_then(|()| begun.next().unwrap_or(Ok(()))));
        for asked in self.topics {
            let partitions = asked.partitions.iter().zip(&mut outcomes);
            let partitions = partitions.map(|(asked, outcome)| {
                ReassignablePartitionResponse::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_message(outcome.as_ref().err().and_then(codes::message))
                    .with_error_code(call.code(outcome))
            });
            let topic = ReassignableTopicResponse::default().with_partitions(partitions.collect());
            response.responses.push(topic.with_name(asked.name));
        }
        call.reply(&response)
    }
}

fn ongoing(topic: &Topic, index: i32) -> Option<OngoingPartitionReassignment> {
    let placement = topic.partition(PartitionIndex(index))?;
    let movement = placement.movement.as_ref()?;
    let adding = placement.nodes().into_iter();
    let adding = adding.filter(|node| !movement.before.contains(node));
    let ids = |id: ReplicaId| codes::broker_id(id.node());
    let listed = OngoingPartitionReassignment::default()
        .with_partition_index(index)
        .with_replicas(placement.all().map(ids).collect())
        .with_adding_replicas(adding.map(codes::broker_id).collect())
        .with_removing_replicas(movement.leaving.iter().copied().map(ids).collect());
    Some(listed)
}

impl Answer for ListPartitionReassignmentsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
        let allowed = (call.broker()).authorize(&call.who, Operation::Describe, Resource::Cluster);
        if let Err(error) = allowed {
            let refusal = response.with_error_code(call.fail(&error));
            return call.reply(&refusal.with_error_message(codes::message(&error)));
        }
        let named = self.topics;
        let named = named.map(|all| all.into_iter().map(|it| (it.name, it.partition_indexes)));
        let topics = chosen(call, named)
            .into_iter()
            .filter_map(|(name, indexes)| {
                let topic = find(call, &name).ok()?;
                let moving =
                    Vec::from_iter(indexes.into_iter().filter_map(|it| ongoing(&topic, it)));
                let listed = OngoingTopicReassignment::default().with_name(name);
                (!moving.is_empty()).then(|| listed.with_partitions(moving))
            });
        call.reply(&response.with_topics(topics.collect()))
    }
}
