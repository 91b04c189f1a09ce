//! Creating, listing, describing and deleting topics.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::Path;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::Reply;
use super::caller::Caller;
use super::document::Document;
use super::query::{NoQuery, Query};
use crate::auth::{Operation, Resource};
use crate::broker::{LOOKUPS_AT_ONCE, NewTopic, Topic, TopicRef};
use crate::client::{CreateTopic, PartitionInfo, TopicInfo, TopicList};

/// A description is most needed when part of the cluster is down, so it does not wait for that.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(5);

/// Create a topic
#[utoipa::path(
    post,
    path = "/v1/topics",
    request_body = CreateTopic,
    responses((status = 201, body = TopicInfo<i32>)),
)]
pub async fn create(caller: Caller, Document(asked): Document<CreateTopic>) -> Reply {
    let config = asked.config.into_iter().flatten();
    let config = config.map(|(name, value)| (name, text_of(value)));
    let new = NewTopic {
        name: asked.name,
        partitions: asked.partitions,
        replicas: asked.replicas,
        config: config.collect(),
        ..NewTopic::default()
    };
    let topic = caller.broker.create_topic(&caller.who, new).await?;
    caller.reply(StatusCode::CREATED, &summary(&caller, &topic))
}

/// A setting may be given as a JSON number or boolean too.
pub fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// List the topics
#[utoipa::path(get, path = "/v1/topics", responses((status = 200, body = TopicList)))]
pub async fn list(caller: Caller, _: NoQuery) -> Reply {
    let mut topics = caller.broker.topics(&caller.who);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    let topics = topics.iter().map(|topic| summary(&caller, topic)).collect();
    caller.ok(&TopicList { topics })
}

/// Delete a topic and its records
#[utoipa::path(
    delete,
    path = "/v1/topics/{topic}",
    responses((status = 200, body = TopicInfo<i32>)),
)]
pub async fn delete(caller: Caller, _: NoQuery, name: Path<String>) -> Reply {
    let deleted = caller
        .broker
        .delete_topic(&caller.who, TopicRef::Name(&name))
        .await;
    let topic = deleted.map_err(|error| caller.explain(error))?;
    caller.ok(&summary(&caller, &topic))
}

/// Describe a topic's partitions
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}",
    params(
        ("offsets" = Option<bool>, Query, description = "false skips asking the leaders"),
    ),
    responses((status = 200, body = TopicInfo<Vec<PartitionInfo>>)),
)]
pub async fn describe(caller: Caller, request: HttpRequest, name: Path<String>) -> Reply {
    let wants_offsets = Query::of(&request, &["offsets"])?.parsed("offsets")?;
    let topic = caller.topic(&name)?;
    let views = caller.broker.partitions(&topic).into_iter();
    let mut partitions = Vec::from_iter(views.map(|view| PartitionInfo {
        partition: view.index,
        leader: view.leader,
        term: view.term,
        replicas: view.replicas,
        in_sync: view.in_sync,
        offline: view.offline,
        start_offset: None,
        end_offset: None,
        error: None,
    }));
    if wants_offsets.unwrap_or(true) {
        let deadline = Instant::now() + OFFSETS_TIMEOUT;
        let fill = |partition| fill_offsets(&caller, &topic, partition, deadline);
        stream::iter(&mut partitions)
            .for_each_concurrent(LOOKUPS_AT_ONCE, fill)
            .await;
    }
    caller.ok(&info(&caller, &topic, partitions))
}

async fn fill_offsets(
    Caller { broker, who }: &Caller,
    topic: &Arc<Topic>,
    info: &mut PartitionInfo,
    deadline: Instant,
) {
    if info.leader.is_none() {
        info.error = Some("it has no leader".into());
        return;
    }
    match timeout_at(deadline, broker.edges(who, topic, info.partition)).await {
        Ok(Ok((start, end))) => (info.start_offset, info.end_offset) = (Some(start), Some(end)),
        Ok(Err(error)) => info.error = Some(error.to_string()),
        Err(_) => info.error = Some("its leader did not answer in time".into()),
    }
}

pub fn summary(caller: &Caller, topic: &Topic) -> TopicInfo {
    info(caller, topic, topic.partition_count())
}

fn info<Partitions>(
    caller: &Caller,
    topic: &Topic,
    partitions: Partitions,
) -> TopicInfo<Partitions> {
    TopicInfo {
        name: topic.name.clone(),
        id: topic.id.to_string(),
        replicas: topic.replicas,
        config: match caller.broker.may(
            &caller.who,
            Operation::DescribeConfigs,
            Resource::Topic(&topic.name),
        ) {
            true => topic.config.clone(),
            false => Default::default(),
        },
        max_batch_bytes: caller.broker.layout(topic).max_batch_bytes,
        partitions,
        warning: topic.warning(),
    }
}
