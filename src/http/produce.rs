//! Writing one record, or many.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, ResponseError};
use futures_util::{StreamExt, stream};

use super::batch::{Destination, plan};
use super::caller::{Caller, existing_partition};
use super::offload::{self, Work};
use super::query::Query;
use super::{Failure, Reply, transfer};
use crate::broker::{Error, Reach, Topic};
use crate::client::{BatchWritten, OffsetRange, Outcome, RecordOutcome, Written};
use crate::ids::{Offset, PartitionIndex, Timestamp};
use crate::record::{Batch, Record};

/// Leaves time to answer within ten seconds when there is no majority.
const WRITE_TIMEOUT: Duration = Duration::from_secs(8);
const PARTITIONS_AT_ONCE: usize = 1024;

pub async fn one(caller: Caller, request: HttpRequest, name: Path<String>, body: Payload) -> Reply {
    let query = Query::of(&request, &["key", "partition"])?;
    let topic = caller.topic_for_use(&name).await?;
    let to = destination(&caller, &topic, &query)?;
    let admission = caller.broker.admission();
    let (value, _lease) =
        transfer::read_body(admission, &request, body, to.max_batch_bytes).await?;
    let record = Record {
        timestamp: to.now,
        key: query.bytes("key"),
        value: Some(value),
        ..Record::default()
    };
    let (partition, batch) = (to.partition_of(&record), to.batch_of_one(&record)?);
    drop(record);
    let appended = append(&caller, &topic, partition, batch).await;
    let offset = appended.map_err(|error| Failure::from(error).in_partition(partition))?;
    Ok(transfer::json(
        &caller.broker,
        StatusCode::OK,
        &Written { partition, offset },
    ))
}

pub async fn batch(
    caller: Caller,
    request: HttpRequest,
    name: Path<String>,
    body: Payload,
) -> Reply {
    let query = Query::of(&request, &["partition"])?;
    let topic = caller.topic_for_use(&name).await?;
    let to = destination(&caller, &topic, &query)?;
    let limit_bytes = caller.broker.settings().max_produce_request_bytes;
    let admission = caller.broker.admission();
    let (body, _lease) = transfer::read_body(admission, &request, body, limit_bytes).await?;
    let plan = offload::run(Work::Plain(body.len()), move || plan(&body, &to)).await?;

    let first_failure = OnceCell::new();
    let progress: BTreeMap<_, _> = stream::iter(plan.batches)
        .map(async |(partition, batches)| {
            (
                partition,
                append_all(&caller, &topic, partition, batches, &first_failure).await,
            )
        })
        .buffer_unordered(PARTITIONS_AT_ONCE)
        .collect()
        .await;
    let Some(mut failure) = first_failure.into_inner() else {
        let ranges = progress
            .into_values()
            .flat_map(|done| done.written)
            .collect();
        let written = BatchWritten {
            written: plan.placed.len(),
            ranges,
        };
        return Ok(transfer::json(&caller.broker, StatusCode::OK, &written));
    };
    let records = outcomes(&plan.placed, &progress);
    let is_untouched = records
        .iter()
        .all(|record| record.outcome == Outcome::NotWritten);
    failure.problem.outcome = Some(if is_untouched {
        Outcome::NotWritten
    } else {
        Outcome::Unknown
    });
    failure.problem.records = records;
    Ok(transfer::json(
        &caller.broker,
        failure.status_code(),
        &failure.problem,
    ))
}

fn destination(caller: &Caller, topic: &Topic, query: &Query) -> Result<Destination, Failure> {
    static TURN: AtomicU32 = AtomicU32::new(0);
    let partitions = topic.partition_count();
    let named = query
        .parsed("partition")?
        .map(|index| existing_partition(index, partitions));
    // Scrambled, or two topics that are written by turns would each miss half their partitions.
    let turn = TURN.fetch_add(0x9e37_79b9, Ordering::Relaxed);
    Ok(Destination {
        partitions,
        max_batch_bytes: caller.max_batch_bytes(topic),
        partition: named.transpose()?,
        keyless_partition: PartitionIndex(((i64::from(turn) * i64::from(partitions)) >> 32) as i32),
        now: Timestamp::now(),
    })
}

async fn append(
    caller: &Caller,
    topic: &Arc<Topic>,
    partition: PartitionIndex,
    batch: Batch,
) -> Result<Offset, Error> {
    let Caller { broker, who } = caller;
    let appended = broker.produce(who, topic, partition, batch, WRITE_TIMEOUT, Reach::Anywhere);
    Ok(appended.await?.base_offset)
}

/// How far one partition's records got: some written, then some in doubt, and the rest not written.
#[derive(Default)]
struct Progress {
    written: Vec<OffsetRange>,
    unknown: usize,
}

/// Begins no batch once any has failed, which keeps each partition's order and the reply prompt.
async fn append_all(
    caller: &Caller,
    topic: &Arc<Topic>,
    partition: PartitionIndex,
    batches: Vec<Batch>,
    first_failure: &OnceCell<Failure>,
) -> Progress {
    let mut progress = Progress::default();
    for batch in batches
        .into_iter()
        .take_while(|_| first_failure.get().is_none())
    {
        let count = batch.header().offset_count as usize;
        match append(caller, topic, partition, batch).await {
            Ok(offset) => progress.written.push(OffsetRange {
                partition,
                offset,
                count,
            }),
            Err(error) => {
                progress.unknown = if error == Error::OutcomeUnknown {
                    count
                } else {
                    0
                };
                first_failure.get_or_init(|| Failure::from(error).in_partition(partition));
            }
        }
    }
    progress
}

fn outcomes(
    placed: &[PartitionIndex],
    progress: &BTreeMap<PartitionIndex, Progress>,
) -> Vec<RecordOutcome> {
    let mut fates = BTreeMap::from_iter(progress.iter().map(|(partition, progress)| {
        let offsets = progress
            .written
            .iter()
            .flat_map(|range| (range.offset.0..).take(range.count));
        let written = offsets.map(|offset| (Outcome::Written, Some(Offset(offset))));
        (
            partition,
            written.chain(std::iter::repeat_n(
                (Outcome::Unknown, None),
                progress.unknown,
            )),
        )
    }));
    let outcome = |&partition: &PartitionIndex| {
        let fate = fates.get_mut(&partition).and_then(Iterator::next);
        let (outcome, offset) = fate.unwrap_or((Outcome::NotWritten, None));
        RecordOutcome {
            outcome,
            partition,
            offset,
        }
    };
    placed.iter().map(outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_fails_midway_accounts_for_each_record_in_the_order_sent() {
        let [a, b] = [0, 1].map(PartitionIndex);
        let written = vec![OffsetRange {
            partition: a,
            offset: Offset(7),
            count: 2,
        }];
        let progress = [
            (
                a,
                Progress {
                    written,
                    unknown: 1,
                },
            ),
            (b, Progress::default()),
        ];
        let records = outcomes(&[a, b, a, a, a], &progress.into());
        let fates = Vec::from_iter(records.iter().map(|record| (record.outcome, record.offset)));
        let expected = [
            (Outcome::Written, Some(Offset(7))),
            (Outcome::NotWritten, None),
            (Outcome::Written, Some(Offset(8))),
            (Outcome::Unknown, None),
            (Outcome::NotWritten, None),
        ];
        assert_eq!(fates, expected);
    }
}
