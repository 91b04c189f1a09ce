//! Produce.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, join_all};
use kafka_protocol::ResponseError;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::produce_response::{
    NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use parking_lot::Mutex;

use super::api::Work;
use super::call::Call;
use super::metadata::endpoints;
use super::outbox::Reply;
use super::turned_away::{Attempt, TurnedAway};
use super::{Closed, codes};
use crate::auth::{Direction, Operation};
use crate::broker::{Appended, Claim, Clearances, Error, Topic};
use crate::ids::PartitionIndex;
use crate::record::{Batch, Codec};
use crate::transactions::Denial;

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_HINTS: i16 = 10;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ENROLS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// Kafka applies a request's timeout only to `acks=all`, so other clients may send any.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

type Checked = Result<(Arc<Topic>, PartitionIndex, Batch), Failure>;

enum Failure {
    Broker(Error),
    Protocol(ResponseError),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broker(error)
    }
}

/// Checks the request's batches and queues them. What is left is to wait for their outcomes.
/// Also returns the pause that its reply will begin, if the client is over its quota.
pub async fn queue(
    mut call: Call,
    turned_away: &Mutex<TurnedAway>,
) -> Result<(Work, Duration), Closed> {
    if turned_away.lock().has_overflowed() {
        return Err(Closed::TooManyRefusals);
    }
    let request: ProduceRequest = call.decode().await?;
    call.await_quota(Direction::Produce).await;
    let sent = request.topic_data.iter().flat_map(|it| &it.partition_data);
    let sent_bytes = sent.flat_map(|it| &it.records).map(Bytes::len).sum();
    let (pause, pause_ms) = call.charge(Direction::Produce, sent_bytes);
    let acks = request.acks;
    let timeout = match u64::try_from(request.timeout_ms) {
        Ok(millis @ 1..) if acks == -1 => Duration::from_millis(millis),
        _ => DEFAULT_TIMEOUT,
    };

    let mut response = ProduceResponse::default().with_throttle_time_ms(pause_ms);
    let (mut checks, mut attempts) = (Vec::new(), Vec::new());
    for sent in request.topic_data {
        let name = (call.version < FIRST_WITH_TOPIC_IDS).then_some(sent.name.as_str());
        let topic = call.topic_to(Operation::Write, name, sent.topic_id);
        let mut answer = TopicProduceResponse::default().with_topic_id(sent.topic_id);
        // A copy, so that the frame is freed as soon as its batches are.
        answer.name.0 = sent.name.to_string().into();
        let named = (name, sent.topic_id);
        for sent in sent.partition_data {
            let partition = PartitionProduceResponse::default().with_index(sent.index);
            answer.partition_responses.push(partition);
            let records = sent.records.unwrap_or_default();
            let sequence = Batch::peek_sequence(&records);
            attempts.push(sequence.map(|sequence| Attempt::new((named, sent.index), sequence)));
            checks.push(check(&call, acks, topic.clone(), sent.index, records));
        }
        response.responses.push(answer);
    }

    let checked = join_all(checks).await;
    let cleared = match request.transactional_id {
        Some(id) => Box::pin(clear(&call, id.to_string(), &checked)).await,
        None => None,
    };
    let mut turned_away = turned_away.lock();
    let mut appends = Vec::with_capacity(checked.len());
    for (checked, attempt) in checked.into_iter().zip(attempts) {
        let is_held_back = attempt.is_some_and(|attempt| turned_away.holds_back(attempt));
        let queued = checked.and_then(|checked| match is_held_back {
            true => Err(Error::Unavailable("an earlier batch must be sent again".into()).into()),
            false => append(&call, checked, cleared.as_ref(), timeout),
        });
        if let (Err(_), Some(attempt)) = (&queued, attempt) {
            turned_away.note(attempt);
        }
        appends.push(async move { Ok(queued?.await?) });
    }
    let work = Box::pin(async move {
        let outcomes = join_all(appends).await;
        fill_in(&call, &mut response, outcomes);
        let reply = match acks {
            0 => no_reply(&response),
            _ => call.reply(&response),
        };
        let errors = || answers(&response).filter_map(|it| it.error_code.err());
        Ok(Reply {
            pause,
            asks_for_retry: errors().any(|error| error.is_retriable()),
            reports_gap: errors().any(|error| error == ResponseError::OutOfOrderSequenceNumber),
            ..reply?
        })
    });
    Ok((work, pause))
}

fn append(
    call: &Call,
    (topic, partition, batch): (Arc<Topic>, PartitionIndex, Batch),
    cleared: Option<&Result<Clearances, Error>>,
    timeout: Duration,
) -> Result<impl Future<Output = Result<Appended, Error>> + use<>, Failure> {
    let (broker, who) = (call.broker(), &call.who);
    if !batch.is_transactional() {
        let appended = broker.produce(who, &topic, partition, batch, timeout)?;
        return Ok(Either::Left(appended));
    }
    let unnamed = Failure::Protocol(ResponseError::TransactionalIdAuthorizationFailed);
    let cleared = cleared.ok_or(unnamed)?.as_ref().map_err(Error::clone)?;
    let appended = broker.produce_in(who, cleared, (topic, partition, batch), timeout)?;
    Ok(Either::Right(appended))
}

/// `None` if no batch is transactional.
async fn clear(call: &Call, id: String, checked: &[Checked]) -> Option<Result<Clearances, Error>> {
    let batches = checked
        .iter()
        .flatten()
        .filter_map(|(topic, partition, batch)| {
            let sequence = batch
                .header()
                .sequence
                .filter(|_| batch.is_transactional())?;
            Some((&**topic, *partition, sequence))
        });
    let batches = Vec::from_iter(batches);
    let claim = Claim {
        id,
        by: batches.first()?.2.into(),
        enrols: call.version >= FIRST_THAT_ENROLS,
    };
    Some(call.broker().clear_batches(&call.who, claim, batches).await)
}

async fn check(
    call: &Call,
    acks: i16,
    topic: Result<Arc<Topic>, Error>,
    partition: i32,
    records: Bytes,
) -> Checked {
    if !(-1..=1).contains(&acks) {
        return Err(Failure::Protocol(ResponseError::InvalidRequiredAcks));
    }
    let topic = topic?;
    if call.version < FIRST_WITH_ZSTD && Batch::peek_codec(&records) == Some(Codec::Zstd) {
        return Err(Failure::Protocol(ResponseError::UnsupportedCompressionType));
    }
    let batch = call.broker().validate(records).await?;
    Ok((topic, PartitionIndex(partition), batch))
}

fn fill_in(call: &Call, response: &mut ProduceResponse, outcomes: Vec<Result<Appended, Failure>>) {
    let mut hinted = Vec::new();
    let topics = response.responses.iter_mut();
    for (answer, outcome) in topics
        .flat_map(|topic| &mut topic.partition_responses)
        .zip(outcomes)
    {
        answer.base_offset = -1;
        match outcome {
            Ok(appended) => {
                answer.base_offset = appended.base_offset.0;
                answer.log_start_offset = appended.start_offset.0;
                answer.log_append_time_ms = appended.append_time.map_or(-1, |time| time.0);
            }
            Err(Failure::Protocol(error)) => answer.error_code = call.refuse(error),
            Err(Failure::Broker(error)) => {
                let is_old = call.version < FIRST_WITH_ABORTABLE;
                answer.error_code = match error {
                    Error::Transaction(Denial::NotEnrolled) if is_old => {
                        call.refuse(ResponseError::InvalidTxnState)
                    }
                    _ => call.fail(&error),
                };
                answer.error_message = codes::message(&error);
                let hint = codes::leader_hint(&error).filter(|_| call.version >= FIRST_WITH_HINTS);
                if let Some(leader) = hint {
                    answer.current_leader.leader_id = codes::broker_id(leader.node);
                    answer.current_leader.leader_epoch = codes::epoch(leader.term);
                    hinted.push(leader.node);
                }
            }
        }
    }
    response.node_endpoints = endpoints!(NodeEndpoint, call, hinted);
}

fn answers(response: &ProduceResponse) -> impl Iterator<Item = &PartitionProduceResponse> {
    let topics = response.responses.iter();
    topics.flat_map(|topic| &topic.partition_responses)
}

fn no_reply(response: &ProduceResponse) -> Result<Reply, Closed> {
    match answers(response).find(|partition| partition.error_code != 0) {
        None => Ok(Reply::default()),
        Some(failed) => Err(Closed::UnacknowledgedWrite(match &failed.error_message {
            Some(message) => message.to_string(),
            None => format!("error {}", failed.error_code),
        })),
    }
}
