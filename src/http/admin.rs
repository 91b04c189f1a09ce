//! Settings, the defaults beneath them, and changes to a topic's partitions.

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::web::{Path, Payload};
use serde_json::Value;

use super::caller::Caller;
use super::query::Query;
use super::topics::{summary, text_of};
use super::{Failure, Reply, transfer};
use crate::client::{
    AddPartitions, AlterConfig, ConfigInfo, LeaderTransfer, SettingInfo, TopicInfo, TransferLeader,
};
use crate::cluster::Growth;
use crate::cluster::settings::{Alteration, Edit, Given, SETTINGS, Source};
use crate::ids::PartitionIndex;

/// List a topic's settings
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/config",
    responses((status = 200, body = ConfigInfo)),
)]
pub async fn config(caller: Caller, request: HttpRequest, name: Path<String>) -> Reply {
    Query::of(&request, &[])?;
    of_topic(&caller, &name)
}

/// List the defaults for topics' settings
#[utoipa::path(get, path = "/v1/defaults", responses((status = 200, body = ConfigInfo)))]
pub async fn defaults(caller: Caller, request: HttpRequest) -> Reply {
    Query::of(&request, &[])?;
    in_force(
        &caller,
        &Given::new(),
        &caller.broker.defaults(&caller.who)?,
    )
}

/// Change a topic's settings
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/config",
    request_body = AlterConfig,
    responses((status = 200, body = ConfigInfo)),
)]
pub async fn alter(
    caller: Caller,
    request: HttpRequest,
    name: Path<String>,
    body: Payload,
) -> Reply {
    let alteration = alteration(&caller, &request, body).await?;
    let altered = caller
        .broker
        .alter_topic(&caller.who, &name, alteration)
        .await;
    altered.map_err(|error| caller.explain(error))?;
    of_topic(&caller, &name)
}

/// Change the defaults for topics' settings
#[utoipa::path(
    post,
    path = "/v1/defaults",
    request_body = AlterConfig,
    responses((status = 200, body = ConfigInfo)),
)]
pub async fn alter_defaults(caller: Caller, request: HttpRequest, body: Payload) -> Reply {
    let alteration = alteration(&caller, &request, body).await?;
    caller
        .broker
        .alter_defaults(&caller.who, alteration)
        .await?;
    in_force(
        &caller,
        &Given::new(),
        &caller.broker.defaults(&caller.who)?,
    )
}

async fn alteration(
    caller: &Caller,
    request: &HttpRequest,
    body: Payload,
) -> Result<Alteration, Failure> {
    Query::of(request, &[])?;
    let AlterConfig { config } = transfer::read_document(&caller.broker, request, body).await?;
    let edits = config.into_iter().map(|(name, value)| match value {
        Value::Null => (name, Edit::Unset),
        value => (name, Edit::Set(text_of(value))),
    });
    Ok(Alteration {
        edits: edits.collect(),
        ..Alteration::default()
    })
}

fn of_topic(caller: &Caller, name: &str) -> Reply {
    let found = caller.broker.topic_settings(&caller.who, name);
    let (topic, defaults) = found.map_err(|error| caller.explain(error))?;
    in_force(caller, &topic.config, &defaults)
}

fn in_force(caller: &Caller, topic: &Given, defaults: &Given) -> Reply {
    let settings = SETTINGS.iter().map(|setting| {
        let (value, source) = setting.resolve(topic, defaults);
        let source = match source {
            Source::Topic => "topic",
            Source::Cluster => "cluster",
            Source::BuiltIn => "built_in",
        };
        SettingInfo {
            name: setting.name.into(),
            value: value.into(),
            source: source.into(),
            help: setting.help.into(),
        }
    });
    let settings = settings.collect();
    Ok(transfer::json(
        &caller.broker,
        StatusCode::OK,
        &ConfigInfo { settings },
    ))
}

/// Add partitions to a topic
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/partitions",
    request_body = AddPartitions,
    responses((status = 200, body = TopicInfo<i32>)),
)]
pub async fn add_partitions(
    caller: Caller,
    request: HttpRequest,
    name: Path<String>,
    body: Payload,
) -> Reply {
    Query::of(&request, &[])?;
    let AddPartitions { total } = transfer::read_document(&caller.broker, &request, body).await?;
    let growth = Growth {
        total,
        ..Growth::default()
    };
    let grown = caller
        .broker
        .add_partitions(&caller.who, &name, growth)
        .await;
    let topic = grown.map_err(|error| caller.explain(error))?;
    Ok(transfer::json(
        &caller.broker,
        StatusCode::OK,
        &summary(&caller, &topic),
    ))
}

/// Move a partition's leadership
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/partitions/{partition}/leader",
    request_body = TransferLeader,
    responses((status = 200, body = LeaderTransfer)),
)]
pub async fn transfer_leader(
    caller: Caller,
    request: HttpRequest,
    path: Path<(String, String)>,
    body: Payload,
) -> Reply {
    Query::of(&request, &[])?;
    let (name, partition) = path.into_inner();
    let partition = partition.parse().map(PartitionIndex);
    let partition = partition.map_err(|_| Failure::invalid("a partition is a whole number"))?;
    let TransferLeader { node } = transfer::read_document(&caller.broker, &request, body).await?;
    let topic = caller.topic(&name)?;
    let moved = caller
        .broker
        .transfer_leader(&caller.who, &topic, partition, node)
        .await?;
    let report = LeaderTransfer {
        topic: name,
        partition,
        previous_leader: moved.before.node,
        leader: moved.after.node,
        term: moved.after.term,
    };
    Ok(transfer::json(&caller.broker, StatusCode::OK, &report))
}
