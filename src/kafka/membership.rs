//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, and ConsumerGroupHeartbeat, which stands for
//! all four in the newer protocol.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use super::{Closed, codes};
use crate::broker::Error;
use crate::groups::classic::{Admitted, Generation, Join, Joining, Sync};
use crate::groups::consumer::{Beat, Pulse};
use crate::groups::{Denial, Slot, Strategy, Who};
use crate::ids::{PartitionIndex, TopicId};

const FIRST_JOIN_WITH_REBALANCE_TIMEOUT: i16 = 1;
const FIRST_JOIN_WITH_INVITATION: i16 = 4;
const FIRST_JOIN_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_JOIN_WITH_SKIP: i16 = 9;
const FIRST_SYNC_WITH_PROTOCOL: i16 = 5;
const FIRST_LEAVE_WITH_MANY: i16 = 3;
const FIRST_BEAT_WITH_OWN_ID: i16 = 1;

/// Copied, so that what is kept does not keep the request alive.
pub fn who(member: &str, instance: &Option<StrBytes>, epoch: i32) -> Who {
    Who {
        member: member.to_owned(),
        instance: owned(instance),
        epoch,
    }
}

fn owned(text: &Option<StrBytes>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

fn millis(count: i32) -> Option<Duration> {
    u64::try_from(count).ok().map(Duration::from_millis)
}

fn nonce() -> String {
    Uuid::from_bytes(rand::random()).to_string()
}

/// A rebalance may take minutes. A request that cannot be held so long is made again.
async fn unless_hurried<R>(
    call: &Call,
    wait: impl Future<Output = Result<R, Error>>,
) -> Result<R, Error> {
    tokio::select! {
        biased;
        outcome = wait => outcome,
        () = call.hurried() => Err(Error::Unavailable("the node cannot hold the request".into())),
    }
}

impl Answer for JoinGroupRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let session_timeout = millis(self.session_timeout_ms).unwrap_or_default();
        let rebalance_timeout = millis(self.rebalance_timeout_ms);
        let rebalance_timeout =
            rebalance_timeout.filter(|_| call.version >= FIRST_JOIN_WITH_REBALANCE_TIMEOUT);
        let strategies = self.protocols.iter().map(|protocol| Strategy {
            name: protocol.name.to_string(),
            metadata: protocol.metadata.to_vec(),
        });
        let join = Join {
            who: who(&self.member_id, &self.group_instance_id, -1),
            nonce: nonce(),
            wants_invitation: call.version >= FIRST_JOIN_WITH_INVITATION,
            client: call.client(),
            session_timeout,
            rebalance_timeout: rebalance_timeout.unwrap_or(session_timeout),
            protocol_type: self.protocol_type.to_string(),
            strategies: strategies.collect(),
        };
        let refusal = |code, member| {
            JoinGroupResponse::default()
                .with_error_code(code)
                .with_generation_id(-1)
                .with_protocol_name(
                    (call.version < FIRST_JOIN_WITH_NULL_PROTOCOL).then(StrBytes::default),
                )
                .with_member_id(member)
        };
        let (broker, group) = (call.broker(), &self.group_id);
        call.reply(&match broker.join_group(&call.who, group, join).await {
            Ok(Joining::Invited(id)) => refusal(ResponseError::MemberIdRequired.code(), id.into()),
            Ok(Joining::Admitted(admitted)) => {
                match unless_hurried(call, broker.await_generation(group, &admitted)).await {
                    Ok(generation) => joined(admitted, generation, call.version),
                    Err(error) => refusal(call.fail(&error), admitted.who.member.into()),
                }
            }
            Err(error) => refusal(call.fail(&error), self.member_id),
        })
    }
}

fn joined(admitted: Admitted, mut generation: Generation, version: i16) -> JoinGroupResponse {
    // A static leader that has restarted must not assign. An older client can be kept from it
    // only by being told that it does not lead.
    let mut skips = false;
    if let Some(predecessor) = admitted
        .predecessor
        .filter(|_| generation.leader == admitted.who.member)
    {
        skips = version >= FIRST_JOIN_WITH_SKIP;
        if !skips {
            (generation.leader, generation.members) = (predecessor, Vec::new());
        }
    }
    let members = generation
        .members
        .into_iter()
        .map(|(id, instance, metadata)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.into())
                .with_group_instance_id(instance.map(Into::into))
                .with_metadata(metadata.into())
        });
    JoinGroupResponse::default()
        .with_generation_id(generation.number)
        .with_protocol_type(Some(generation.protocol_type.into()))
        .with_protocol_name(Some(generation.strategy.into()))
        .with_leader(generation.leader.into())
        .with_skip_assignment(skips)
        .with_member_id(admitted.who.member.into())
        .with_members(members.collect())
}

impl Answer for SyncGroupRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let response = SyncGroupResponse::default();
        let names_protocol = self.protocol_type.is_some() && self.protocol_name.is_some();
        if call.version >= FIRST_SYNC_WITH_PROTOCOL && !names_protocol {
            let code = call.refuse(ResponseError::InconsistentGroupProtocol);
            return call.reply(&response.with_error_code(code));
        }
        let given = self.assignments.iter();
        let sync = Sync {
            who: who(&self.member_id, &self.group_instance_id, self.generation_id),
            protocol_type: owned(&self.protocol_type),
            strategy: owned(&self.protocol_name),
            assignments: given
                .map(|own| (own.member_id.to_string(), own.assignment.to_vec()))
                .collect(),
        };
        let synced = call.broker().sync_group(&call.who, &self.group_id, sync);
        call.reply(&match unless_hurried(call, synced).await {
            Ok(share) => response
                .with_protocol_type(Some(share.protocol_type.into()))
                .with_protocol_name(Some(share.strategy.into()))
                .with_assignment(share.assignment.into()),
            Err(error) => response.with_error_code(call.fail(&error)),
        })
    }
}

impl Answer for HeartbeatRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let member = who(&self.member_id, &self.group_instance_id, self.generation_id);
        let outcome = call
            .broker()
            .heartbeat(&call.who, &self.group_id, &member)
            .await;
        call.reply(&HeartbeatResponse::default().with_error_code(call.code(outcome)))
    }
}

impl Answer for LeaveGroupRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let names_many = call.version >= FIRST_LEAVE_WITH_MANY;
        let named = self.members.iter();
        let members = match names_many {
            true => named
                .map(|own| who(&own.member_id, &own.group_instance_id, -1))
                .collect(),
            false => vec![who(&self.member_id, &None, -1)],
        };
        let mut response = LeaveGroupResponse::default();
        match call
            .broker()
            .leave_group(&call.who, &self.group_id, members)
            .await
        {
            Ok(outcomes) if names_many => {
                let each = self
                    .members
                    .into_iter()
                    .zip(outcomes)
                    .map(|(own, outcome)| {
                        MemberResponse::default()
                            .with_member_id(own.member_id)
                            .with_group_instance_id(own.group_instance_id)
                            .with_error_code(call.code(outcome))
                    });
                response.members = each.collect();
            }
            Ok(outcomes) => {
                response.error_code = call.code(outcomes.into_iter().collect::<Result<(), _>>())
            }
            Err(error) => response.error_code = call.fail(&error),
        }
        call.reply(&response)
    }
}

impl Answer for ConsumerGroupHeartbeatRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let mut member = who(&self.member_id, &self.instance_id, self.member_epoch);
        if call.version < FIRST_BEAT_WITH_OWN_ID && member.member.is_empty() && member.epoch == 0 {
            member.member = nonce();
        }
        let id = member.member.clone();
        let slots = |topic: &consumer_group_heartbeat_request::TopicPartitions| {
            let (id, partitions) = (
                TopicId(topic.topic_id.into_bytes()),
                topic.partitions.iter(),
            );
            Vec::from_iter(partitions.map(|&index| Slot {
                topic: id,
                partition: PartitionIndex(index),
            }))
        };
        let names = self.subscribed_topic_names.as_ref();
        let beat = Beat {
            who: member,
            client: call.client(),
            rack: owned(&self.rack_id),
            rebalance_timeout: millis(self.rebalance_timeout_ms),
            topics: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
            pattern: owned(&self.subscribed_topic_regex),
            assignor: owned(&self.server_assignor),
            owned: (self.topic_partitions.as_ref())
                .map(|topics| topics.iter().flat_map(slots).collect()),
        };
        let pulse = call
            .broker()
            .consumer_heartbeat(&call.who, &self.group_id, beat)
            .await;
        call.reply(&match pulse {
            Ok(pulse) => pulsed(pulse).with_member_id(Some(id.into())),
            Err(error) => {
                let code = match error {
                    Error::Group(Denial::InvalidName) => call.refuse(ResponseError::InvalidRequest),
                    _ => call.fail(&error),
                };
                ConsumerGroupHeartbeatResponse::default()
                    .with_error_code(code)
                    .with_error_message(codes::message(&error))
            }
        })
    }
}

fn pulsed(pulse: Pulse) -> ConsumerGroupHeartbeatResponse {
    let assignment = pulse.assignment.map(|slots| {
        let topics = by_topic(&slots).map(|(topic, partitions)| {
            TopicPartitions::default()
                .with_topic_id(topic)
                .with_partitions(partitions)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_epoch(pulse.epoch)
        .with_heartbeat_interval_ms(pulse.interval.as_millis() as i32)
        .with_assignment(assignment)
}

/// Slots that are in order, as each topic's id and partitions.
pub fn by_topic(slots: &[Slot]) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    slots.chunk_by(|a, b| a.topic == b.topic).map(|run| {
        let partitions = run.iter().map(|slot| slot.partition.0);
        (Uuid::from_bytes(run[0].topic.0), partitions.collect())
    })
}
