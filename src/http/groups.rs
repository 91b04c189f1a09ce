//! Listing, describing, seeking and deleting groups.

use actix_web::HttpRequest;
use actix_web::web::Path;
use serde_json::json;

use super::caller::Caller;
use super::document::Document;
use super::query::{NoQuery, Query, parse};
use super::{Failure, Reply};
use crate::broker::{Error, GroupView, Progress};
use crate::client::{GroupInfo, GroupList, MemberInfo, ProgressInfo, SeekGroup, Sought};
use crate::groups::Denial;
use crate::ids::PartitionIndex;

/// List the consumer groups
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, body = GroupList)))]
pub async fn list(caller: Caller, _: NoQuery) -> Reply {
    let groups = caller.broker.groups(&caller.who).await?;
    let groups = groups.iter().map(summary).collect();
    caller.ok(&GroupList { groups })
}

/// Describe a group's members, offsets and lag
#[utoipa::path(
    get,
    path = "/v1/groups/{group}",
    responses((status = 200, body = GroupInfo<Vec<MemberInfo>, Vec<ProgressInfo>>)),
)]
pub async fn describe(caller: Caller, _: NoQuery, name: Path<String>) -> Reply {
    let group = caller.broker.group(&caller.who, &name).await;
    let group = group.map_err(|error| explain(error, &name))?;
    let members = group.members.iter().map(|member| MemberInfo {
        id: member.id.clone(),
        instance_id: member.instance.clone(),
        client_id: member.client.id.clone(),
        host: member.client.host.clone(),
    });
    let partitions = group.partitions.iter().map(|progress| ProgressInfo {
        topic: progress.topic.name.clone(),
        partition: progress.partition,
        committed_offset: progress.committed.map(|(offset, _)| offset),
        committed_at: progress.committed.map(|(_, at)| at),
        end_offset: progress.end,
        lag: progress.lag(),
        member: progress.member.map(|place| group.members[place].id.clone()),
    });
    let description = info(&group, Vec::from_iter(members), Vec::from_iter(partitions));
    caller.ok(&description)
}

/// Delete a group that has no members
#[utoipa::path(
    delete,
    path = "/v1/groups/{group}",
    params(
        ("dry_run" = Option<bool>, Query, description = "Only checks that it could be"),
    ),
    responses((status = 200, body = GroupInfo<usize, usize>)),
)]
pub async fn delete(caller: Caller, request: HttpRequest, name: Path<String>) -> Reply {
    let Caller { broker, who } = &caller;
    let group = match Query::of(&request, &["dry_run"])?.parsed("dry_run")? {
        Some(true) => {
            (broker.group(who, &name).await).and_then(|group| group.check_empty().map(|()| group))
        }
        _ => broker.delete_group(who, &name).await,
    };
    let group = group.map_err(|error| explain(error, &name))?;
    caller.ok(&summary(&group))
}

/// Remove a member, and give back what it has leased
#[utoipa::path(
    delete,
    path = "/v1/groups/{group}/members/{member}",
    responses((status = 200, description = "`group` and `member`", body = Object)),
)]
pub async fn remove_member(caller: Caller, _: NoQuery, path: Path<(String, String)>) -> Reply {
    let (group, member) = path.into_inner();
    caller
        .broker
        .remove_member(&caller.who, &group, &member)
        .await?;
    caller.ok(&json!({"group": group, "member": member}))
}

/// Move the offsets of a group that has no members
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/seek",
    request_body = SeekGroup,
    responses((status = 200, body = Sought)),
)]
pub async fn seek(
    caller: Caller,
    name: Path<String>,
    Document(asked): Document<SeekGroup>,
) -> Reply {
    let Caller { broker, who } = &caller;
    let (to, topic) = (parse("to", &asked.to)?, asked.topic.as_deref());
    let partition = asked.partition.map(PartitionIndex);
    let moves = broker.seek_group(who, &name, topic, partition, to, asked.dry_run);
    let moves = moves.await.map_err(|setback| match setback.error {
        Error::UnknownTopic(_) => caller.explain(setback.error),
        Error::Group(_) => explain(setback.error, &name),
        _ => setback.into(),
    })?;
    if moves.is_empty() {
        return Err(Failure::invalid("the group has no offsets to move").hint("Name a topic."));
    }
    caller.ok(&Sought {
        group: name.into_inner(),
        dry_run: asked.dry_run,
        partitions: moves,
    })
}

fn explain(error: Error, name: &str) -> Failure {
    let is_unknown = error == Error::Group(Denial::UnknownGroup);
    let mut failure = Failure::from(error);
    if is_unknown {
        failure.problem.message = format!("there is no group {name:?}");
    }
    failure
}

fn summary(group: &GroupView) -> GroupInfo {
    info(group, group.members.len(), group.partitions.len())
}

fn info<M, P>(group: &GroupView, members: M, partitions: P) -> GroupInfo<M, P> {
    let committed = group
        .partitions
        .iter()
        .filter(|progress| progress.committed.is_some());
    GroupInfo {
        name: group.name.clone(),
        protocol: group.protocol.name().into(),
        state: group.phase.name().into(),
        generation: group.epoch,
        coordinator: group.coordinator,
        lag: committed.map(Progress::lag).sum(),
        members,
        partitions,
    }
}
