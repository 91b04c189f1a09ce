//! Where partitions are, and who leads them: DescribeTopicPartitions, DescribeLogDirs and
//! ElectLeaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::acls::authorized_operations;
use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use super::{Closed, codes};
use crate::auth::{Operation, Resource};
use crate::broker::{Error, PartitionView, Topic};
use crate::ids::{NodeId, PartitionIndex};

/// Kafka's default limit.
const PAGE_PARTITIONS: i32 = 2000;
const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const ELECTIONS_AT_ONCE: usize = 256;

fn name_of(topic: &Topic) -> TopicName {
    TopicName(topic.name.clone().into())
}

pub(super) fn find(call: &Call, name: &TopicName) -> Result<Arc<Topic>, Error> {
    call.topic(Some(name), Uuid::nil())
}

/// Each partition that is named, once. `None` names them all.
pub(super) fn chosen(
    call: &Call,
    named: Option<impl Iterator<Item = (TopicName, Vec<i32>)>>,
) -> BTreeMap<TopicName, BTreeSet<i32>> {
    let Some(named) = named else {
        let whole = |topic: Arc<Topic>| (name_of(&topic), (0..topic.partition_count()).collect());
        let topics = call.broker().topics(&call.who);
        return topics.into_iter().map(whole).collect();
    };
    let mut chosen = BTreeMap::<_, BTreeSet<_>>::new();
    named.for_each(|(name, indexes)| chosen.entry(name).or_default().extend(indexes));
    chosen
}

impl Answer for DescribeTopicPartitionsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let broker = call.broker();
        let mut names = BTreeSet::from_iter(self.topics.into_iter().map(|topic| topic.name));
        let mut response = DescribeTopicPartitionsResponse::default();
        let entry = |name| DescribeTopicPartitionsResponseTopic::default().with_name(Some(name));
        if let Some(cursor) = &self.cursor
            && (cursor.partition_index < 0
                || !names.is_empty() && !names.contains(&cursor.topic_name))
        {
            let code = call.refuse(ResponseError::InvalidRequest);
            let refused = names.into_iter().map(|it| entry(it).with_error_code(code));
            return call.reply(&response.with_topics(refused.collect()));
        }
        if names.is_empty() {
            names.extend(broker.topics(&call.who).iter().map(|topic| name_of(topic)));
        }

        let cursor = self.cursor.unwrap_or_default();
        let mut left = self.response_partition_limit.clamp(1, PAGE_PARTITIONS);
        for name in names.split_off(&cursor.topic_name) {
            let first = match name == cursor.topic_name {
                true => cursor.partition_index,
                false => 0,
            };
            let resume_at = Cursor::default().with_topic_name(name.clone());
            if left == 0 {
                response.next_cursor = Some(resume_at);
                break;
            }
            let checked = Topic::check_name(&name).map_err(Error::from);
            let topic = match checked.and_then(|()| find(call, &name)) {
                Ok(topic) => topic,
                Err(error) => {
                    let is_allowed = !matches!(error, Error::Forbidden(..));
                    let operations =
                        authorized_operations(call, is_allowed, Resource::Topic(&name));
                    let refused = entry(name)
                        .with_error_code(call.fail(&error))
                        .with_topic_authorized_operations(operations);
                    response.topics.push(refused);
                    continue;
                }
            };
            let end = first.saturating_add(left).min(topic.partition_count());
            let views = broker.partitions_in(&topic, first..end);
            left -= views.len() as i32;
            let described = entry(name)
                .with_topic_id(Uuid::from_bytes(topic.id.0))
                .with_topic_authorized_operations(authorized_operations(
                    call,
                    true,
                    Resource::Topic(&topic.name),
                ));
            let partitions = views.into_iter().map(describe).collect();
            response.topics.push(described.with_partitions(partitions));
            if end < topic.partition_count() {
                response.next_cursor = Some(resume_at.with_partition_index(end));
                break;
            }
        }
        call.reply(&response)
    }
}

fn describe(view: PartitionView) -> DescribeTopicPartitionsResponsePartition {
    let ids = |nodes: Vec<NodeId>| nodes.into_iter().map(codes::broker_id).collect();
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(view.index.0)
        .with_leader_id(view.leader.map_or(BrokerId(-1), codes::broker_id))
        .with_leader_epoch(codes::epoch(view.term))
        .with_replica_nodes(ids(view.replicas))
        .with_isr_nodes(ids(view.in_sync))
        .with_offline_replicas(ids(view.offline))
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}

impl Answer for DescribeLogDirsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let broker = call.broker();
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        let folder = match broker.volume(&call.who).await {
            Ok(volume) => DescribeLogDirsResult::default()
                .with_log_dir(volume.path.display().to_string().into())
                .with_total_bytes(signed(volume.total_bytes))
                .with_usable_bytes(signed(volume.free_bytes)),
            Err(error @ Error::Forbidden(..)) => {
                return call
                    .reply(&DescribeLogDirsResponse::default().with_error_code(call.fail(&error)));
            }
            Err(error) => DescribeLogDirsResult::default()
                .with_log_dir(broker.settings().data_dir.display().to_string().into())
                .with_error_code(call.fail(&error)),
        };
        let named = (self.topics).map(|all| all.into_iter().map(|it| (it.topic, it.partitions)));
        let topics = chosen(call, named).into_iter();
        let topics = topics.filter_map(|(name, indexes)| {
            let topic = find(call, &name).ok()?;
            let held = Vec::from_iter(indexes.into_iter().filter_map(|index| {
                let bytes = broker.replica_bytes(&topic, PartitionIndex(index))?;
                let partition = DescribeLogDirsPartition::default().with_partition_index(index);
                Some(partition.with_partition_size(signed(bytes)))
            }));
            let topic = DescribeLogDirsTopic::default().with_name(name);
            (!held.is_empty()).then(|| topic.with_partitions(held))
        });
        let results = vec![folder.with_topics(topics.collect())];
        call.reply(&DescribeLogDirsResponse::default().with_results(results))
    }
}

impl Answer for ElectLeadersRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let mut response = ElectLeadersResponse::default();
        // Each election asks again. This gives the one answer that Kafka's tools look for.
        if let Err(error) = call
            .broker()
            .authorize(&call.who, Operation::Alter, Resource::Cluster)
        {
            return call.reply(&response.with_error_code(call.fail(&error)));
        }
        let kind = self.election_type;
        if !matches!(kind, PREFERRED | UNCLEAN) {
            return call
                .reply(&response.with_error_code(call.refuse(ResponseError::InvalidRequest)));
        }
        let is_for_all = self.topic_partitions.is_none();
        let named = self.topic_partitions;
        let named = named.map(|all| all.into_iter().map(|it| (it.topic, it.partitions)));
        let mut elections = Vec::new();
        for (place, (name, indexes)) in chosen(call, named).into_iter().enumerate() {
            let topic = find(call, &name).ok();
            elections.extend(indexes.into_iter().map(|it| (place, topic.clone(), it)));
            let result = ReplicaElectionResult::default().with_topic(name);
            response.replica_election_results.push(result);
        }
        let outcomes = stream::iter(elections).map(|(place, topic, index)| async move {
            (place, index, elect(call, topic, index, kind).await)
        });
        let mut outcomes = outcomes.buffered(ELECTIONS_AT_ONCE);
        while let Some((place, index, outcome)) = outcomes.next().await {
            let result = PartitionResult::default().with_partition_id(index);
            let result = match outcome {
                Ok(()) => result.with_error_message(None),
                Err((ResponseError::ElectionNotNeeded, _)) if is_for_all => continue,
                Err((code, why)) => result
                    .with_error_code(call.refuse(code))
                    .with_error_message(Some(why.into())),
            };
            let topic = &mut response.replica_election_results[place];
            topic.partition_result.push(result);
        }
        call.reply(&response)
    }
}

async fn elect(
    call: &Call,
    topic: Option<Arc<Topic>>,
    index: i32,
    kind: i8,
) -> Result<(), (ResponseError, String)> {
    let (broker, partition) = (call.broker(), PartitionIndex(index));
    let Some(topic) = topic.filter(|topic| topic.partition(partition).is_some()) else {
        let why = "there is no such partition".into();
        return Err((ResponseError::UnknownTopicOrPartition, why));
    };
    let not_needed = |node| {
        (
            ResponseError::ElectionNotNeeded,
            format!("node {node} leads"),
        )
    };
    if kind == UNCLEAN {
        let views = broker.partitions_in(&topic, index..index + 1);
        let why = "only a majority of the replicas can elect a leader";
        return Err(match views.first().and_then(|view| view.leader) {
            Some(leader) => not_needed(leader),
            None => (ResponseError::EligibleLeadersNotAvailable, why.into()),
        });
    }
    let transfer = broker.transfer_leader(&call.who, &topic, partition, None);
    match transfer.await {
        Ok(moved) if moved.before == moved.after => Err(not_needed(moved.after.node)),
        Ok(_) => Ok(()),
        Err(why) => Err((ResponseError::PreferredLeaderNotAvailable, why.to_string())),
    }
}
