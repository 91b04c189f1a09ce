//! Listing, describing, configuring, moving, redriving and deleting queues.

use std::collections::BTreeMap;

use actix_web::web::Path;

use crate::broker::{Backlog, Error, QueueView};
use crate::client::{
    AlterConfig, ConfigInfo, QueueDescription, QueueFigures, QueueInfo, QueueList, QueueMember,
    QueuePartition, Redrive, RedriveStep, SeekQueue, SettingInfo,
};
use crate::http::caller::Caller;
use crate::http::document::{Document, Unread};
use crate::http::query::{NoQuery, parse};
use crate::http::topics::text_of;
use crate::http::{Failure, Reply};
use crate::ids::{PartitionIndex, Timestamp};
use crate::queues::{Denial, Reconfiguration, SETTINGS, Source};

fn explain(name: &str) -> impl Fn(Error) -> Failure {
    move |error| {
        let is_unknown = error == Error::Queue(Denial::UnknownQueue);
        let mut failure = Failure::from(error);
        if is_unknown {
            failure.problem.message = format!("there is no queue {name:?}");
        }
        failure
    }
}

/// List the queues
#[utoipa::path(get, path = "/v1/queues", tag = "queues", responses((status = 200, body = QueueList)))]
pub async fn list(caller: Caller, _: NoQuery) -> Reply {
    let queues = caller.broker.queues(&caller.who).await?;
    let queues = queues.iter().map(info).collect();
    caller.ok(&QueueList { queues })
}

/// Describe a queue's members, and what is left to do in each partition
#[utoipa::path(
    get,
    path = "/v1/queues/{queue}",
    tag = "queues",
    responses((status = 200, body = QueueDescription)),
)]
pub async fn describe(caller: Caller, _: NoQuery, name: Path<String>) -> Reply {
    caller.ok(&description(&caller, &name).await?)
}

async fn description(caller: &Caller, name: &str) -> Result<QueueDescription, Failure> {
    let queue = (caller.broker.queue(&caller.who, name).await).map_err(explain(name))?;
    let members = queue.summary.members.iter().map(|(id, own)| QueueMember {
        id: id.clone(),
        client_id: own.client_id.clone(),
        host: own.host.clone(),
    });
    let partitions = queue.partitions.iter().map(|backlog| QueuePartition {
        topic: backlog.topic.name.clone(),
        partition: backlog.position.source.partition,
        start_offset: backlog.position.start,
        end_offset: backlog.log.map(|log| log.kept.end),
        figures: figures(std::slice::from_ref(backlog)),
    });
    Ok(QueueDescription {
        queue: info(&queue),
        members: members.collect(),
        partitions: partitions.collect(),
    })
}

fn info(queue: &QueueView) -> QueueInfo {
    let topics = queue.partitions.chunk_by(|a, b| a.topic.id == b.topic.id);
    QueueInfo {
        name: queue.summary.name.clone(),
        topics: topics.map(|own| own[0].topic.name.clone()).collect(),
        coordinator: queue.coordinator,
        dead_letter_topic: queue.dead_letter_topic(),
        redriven: queue.summary.redriven,
        problem: queue.summary.problem.clone(),
        figures: figures(&queue.partitions),
    }
}

pub fn figures(backlogs: &[Backlog]) -> QueueFigures {
    let (sum, now) = (
        |of: fn(&Backlog) -> u64| backlogs.iter().map(of).sum(),
        Timestamp::now(),
    );
    let older =
        |oldest: u64, it: &Backlog| Some(oldest.max(it.oldest_age(now)?.as_millis() as u64));
    QueueFigures {
        depth: backlogs.iter().map(Backlog::depth).sum(),
        oldest_age_ms: backlogs.iter().try_fold(0, older),
        ready: sum(|it| it.counts().ready),
        in_flight: sum(|it| it.counts().in_flight),
        retrying: sum(|it| it.counts().retrying),
        delayed: sum(|it| it.counts().delayed),
        dying: sum(|it| it.counts().dying),
        acknowledged: sum(|it| it.position.tally.acknowledged),
        retries: sum(|it| it.position.tally.retried),
        dead_letters: sum(|it| it.position.tally.dead_lettered),
        expired: sum(Backlog::expired),
    }
}

/// Delete a queue that has no Kafka members. Its topics and its dead-letter topic stay
#[utoipa::path(
    delete,
    path = "/v1/queues/{queue}",
    tag = "queues",
    responses((status = 200, body = QueueInfo)),
)]
pub async fn delete(caller: Caller, _: NoQuery, name: Path<String>) -> Reply {
    let queue = description(&caller, &name).await?.queue;
    (caller.broker.delete_queue(&caller.who, &name).await).map_err(explain(&name))?;
    caller.ok(&queue)
}

/// Forget what is unfinished in a topic, and begin again elsewhere in it
#[utoipa::path(
    post,
    path = "/v1/queues/{queue}/seek",
    tag = "queues",
    request_body = SeekQueue,
    responses((status = 200, body = QueueDescription)),
)]
pub async fn seek(caller: Caller, name: Path<String>, body: Unread) -> Reply {
    caller.broker.check_worker(&caller.who, &name)?;
    let asked: SeekQueue = body.read(&caller.broker).await?;
    let (to, topic) = (parse("to", &asked.to)?, caller.topic(&asked.topic)?);
    let partitions = (0..topic.partition_count()).map(PartitionIndex);
    let marks = caller.broker.marks_at(&caller.who, &topic, partitions, to);
    let starts = marks.await?.into_iter().map(|mark| {
        let (topic, partition) = (mark.slot.topic, mark.slot.partition);
        (Source { topic, partition }, mark.offset)
    });
    (caller
        .broker
        .seek_queue(&caller.who, &name, starts.collect()))
    .await?;
    caller.ok(&description(&caller, &name).await?)
}

/// Put the oldest dead letters back in the queue
#[utoipa::path(
    post,
    path = "/v1/queues/{queue}/redrive",
    tag = "queues",
    request_body = Option<Redrive>,
    responses((status = 200, body = RedriveStep)),
)]
pub async fn redrive(caller: Caller, name: Path<String>, body: Unread) -> Reply {
    caller.broker.check_worker(&caller.who, &name)?;
    let asked = match body.is_empty() {
        true => Redrive::default(),
        false => body.read(&caller.broker).await?,
    };
    let limit = asked.limit.map_or(u64::MAX, u64::from);
    let step = (caller.broker.redrive(&caller.who, &name, limit).await).map_err(explain(&name))?;
    let step = RedriveStep {
        redriven: step.redriven,
        skipped: step.skipped,
        read: step.read,
        remaining: step.remaining,
    };
    caller.ok(&step)
}

/// List a queue's settings
#[utoipa::path(
    get,
    path = "/v1/queues/{queue}/config",
    tag = "queues",
    responses((status = 200, body = ConfigInfo)),
)]
pub async fn config(caller: Caller, _: NoQuery, name: Path<String>) -> Reply {
    let given = caller.broker.queue_config(&caller.who, &name).await?;
    caller.ok(&in_force(&given))
}

/// Change a queue's settings, and create it if there is none
#[utoipa::path(
    post,
    path = "/v1/queues/{queue}/config",
    tag = "queues",
    request_body = AlterConfig,
    responses((status = 200, body = ConfigInfo)),
)]
pub async fn alter(
    caller: Caller,
    name: Path<String>,
    Document(asked): Document<AlterConfig>,
) -> Reply {
    let edits = asked.config.into_iter();
    let edits = edits.map(|(name, value)| (name, (!value.is_null()).then(|| text_of(value))));
    let change = Reconfiguration {
        edits: edits.collect(),
        ..Reconfiguration::default()
    };
    let given = (caller.broker.configure_queue(&caller.who, &name, change)).await?;
    caller.ok(&in_force(&given))
}

fn in_force(given: &BTreeMap<String, String>) -> ConfigInfo {
    let settings = SETTINGS.iter().map(|setting| {
        let own = given.get(setting.name);
        SettingInfo {
            name: setting.name.into(),
            value: own.map_or(setting.default, String::as_str).into(),
            source: own.map_or("built_in", |_| "queue").into(),
            help: setting.help.into(),
        }
    });
    let settings = settings.collect();
    ConfigInfo { settings }
}
