//! Fetch, without sessions: every request names all its partitions.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{
    FetchableTopicResponse, NodeEndpoint, PartitionData,
};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::sleep;

use super::api::Answer;
use super::call::Call;
use super::encode::placeholder;
use super::metadata::endpoints;
use super::outbox::Reply;
use super::{Closed, codes};
use crate::broker::{Error, FetchPartition, Fetched, Lease, Reach};
use crate::ids::{Offset, PartitionIndex};

const FIRST_WITH_TOPIC_IDS: i16 = 13;
const FIRST_WITH_HINTS: i16 = 16;
/// The socket is not watched during a poll, so this is how long a departed client is kept.
const LONGEST_POLL: Duration = Duration::from_secs(30);
/// A poll that is hurried still lasts this long, or its client would spin.
const SHORTEST_HURRIED_POLL: Duration = Duration::from_millis(100);
/// Leased beyond the estimate, for what arrives between the wait and the read.
const SPARE_BYTES: usize = 16 << 10;

/// One topic of the request, and what its partitions need in the response.
struct Asked {
    answer: FetchableTopicResponse,
    indexes: Vec<i32>,
    unknown: Option<Error>,
}

impl Answer for FetchRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        // Session id 0 in each response tells a client that no session was made.
        if !matches!(self.session_epoch, -1 | 0) {
            let code = call.refuse(ResponseError::FetchSessionIdNotFound);
            return call.reply(&FetchResponse::default().with_error_code(code));
        }
        let (min_bytes, max_bytes) = (size(self.min_bytes), size(self.max_bytes));
        let mut max_wait = Duration::from_millis(self.max_wait_ms.max(0) as u64).min(LONGEST_POLL);
        let (asked, partitions) = resolve(call, self);
        if partitions.is_empty() || asked.iter().any(|topic| topic.unknown.is_some()) {
            max_wait = Duration::ZERO;
        }
        let ready_bytes = poll(call, &partitions, min_bytes, max_wait).await;
        let wanted_bytes = ready_bytes.saturating_add(ready_bytes / 4 + SPARE_BYTES);
        let (results, lease) = read(call, &partitions, wanted_bytes.min(max_bytes)).await;
        let (response, records) = respond(call, asked, results);
        call.reply_with(&response, records, Some(lease))
    }
}

fn size(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

/// The partitions are those of the topics that exist, in order.
fn resolve(call: &Call, request: FetchRequest) -> (Vec<Asked>, Vec<FetchPartition>) {
    let mut partitions = Vec::new();
    let mut asked = Vec::with_capacity(request.topics.len());
    for sent in request.topics {
        let name = (call.version < FIRST_WITH_TOPIC_IDS).then_some(sent.topic.as_str());
        let topic = call.topic(name, sent.topic_id);
        if let Ok(topic) = &topic {
            partitions.extend(sent.partitions.iter().map(|sent| FetchPartition {
                topic: topic.clone(),
                partition: PartitionIndex(sent.partition),
                offset: Offset(sent.fetch_offset),
                max_bytes: size(sent.partition_max_bytes),
                term: codes::term(sent.current_leader_epoch),
                last_fetched_term: codes::term(sent.last_fetched_epoch),
            }));
        }
        asked.push(Asked {
            indexes: sent.partitions.iter().map(|sent| sent.partition).collect(),
            answer: FetchableTopicResponse::default()
                .with_topic(sent.topic)
                .with_topic_id(sent.topic_id),
            unknown: topic.err(),
        });
    }
    (asked, partitions)
}

/// Returns about how many bytes there are to read.
async fn poll(
    call: &Call,
    partitions: &[FetchPartition],
    min_bytes: usize,
    max_wait: Duration,
) -> usize {
    let broker = call.broker();
    let wait = |most| broker.await_records(&call.who, partitions, min_bytes, most, Reach::Here);
    let hurried = async {
        sleep(SHORTEST_HURRIED_POLL).await;
        call.hurried().await;
    };
    tokio::select! {
        biased;
        ready_bytes = wait(max_wait) => ready_bytes,
        () = hurried => wait(Duration::ZERO).await,
    }
}

async fn read(
    call: &Call,
    partitions: &[FetchPartition],
    wanted_bytes: usize,
) -> (Vec<Result<Fetched, Error>>, Lease) {
    let (broker, admission) = (call.broker(), call.broker().admission());
    let mut lease = admission.reply_up_to(wanted_bytes).await;
    let max_bytes = lease.bytes();
    loop {
        let results = broker
            .fetch(&call.who, partitions, max_bytes, Reach::Here)
            .await;
        let runs = results
            .iter()
            .flatten()
            .flat_map(|fetched| &fetched.records);
        let read_bytes = runs.map(Bytes::len).sum();
        if let Some(lease) = admission.cover_reply(lease, read_bytes) {
            return (results, lease);
        }
        // The first batch alone is more than there is room for.
        drop(results);
        lease = admission.reply(read_bytes).await;
    }
}

fn respond(
    call: &Call,
    asked: Vec<Asked>,
    results: Vec<Result<Fetched, Error>>,
) -> (FetchResponse, Vec<Vec<Bytes>>) {
    let mut response = FetchResponse::default();
    let (mut records, mut hinted) = (Vec::new(), Vec::new());
    let mut results = results.into_iter();
    for mut topic in asked {
        topic.answer.partitions.reserve_exact(topic.indexes.len());
        for index in topic.indexes {
            let mut answer = PartitionData::default()
                .with_partition_index(index)
                .with_high_watermark(-1)
                .with_aborted_transactions(None)
                .with_records(Some(Bytes::new()));
            match topic.unknown.clone().map(Err).or_else(|| results.next()) {
                Some(Ok(fetched)) => {
                    answer.high_watermark = fetched.high_watermark.0;
                    answer.last_stable_offset = fetched.high_watermark.0;
                    answer.log_start_offset = fetched.start_offset.0;
                    if let Some(diverged) = fetched.diverged {
                        answer.diverging_epoch.epoch = codes::epoch(diverged.term);
                        answer.diverging_epoch.end_offset = diverged.end_offset.0;
                    }
                    if !fetched.records.is_empty() {
                        answer.records = Some(placeholder());
                        records.push(fetched.records);
                    }
                }
                Some(Err(error)) => {
                    answer.error_code = call.fail(&error);
                    let hint = codes::leader_hint(&error);
                    if let Some(leader) = hint.filter(|_| call.version >= FIRST_WITH_HINTS) {
                        answer.current_leader.leader_id = codes::broker_id(leader.node);
                        answer.current_leader.leader_epoch = codes::epoch(leader.term);
                        hinted.push(leader.node);
                    }
                }
                None => unreachable!("the broker gives a result for each partition"),
            }
            topic.answer.partitions.push(answer);
        }
        response.responses.push(topic.answer);
    }
    response.node_endpoints = endpoints!(NodeEndpoint, call, hinted);
    (response, records)
}
