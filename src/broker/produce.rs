//! Appending records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use tokio::time::timeout;

use super::topics::group_of;
use super::{Broker, Error, Topic};
use crate::auth::{Operation, Principal, Resource};
use crate::cluster::{Granted, Request};
use crate::ids::{GroupId, Offset, PartitionIndex, ProducerId, Timestamp};
use crate::partition;
use crate::record::{Batch, Codec, Limits};

const PRODUCER_IDS_AT_ONCE: i64 = 1000;

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Appended {
    #[n(0)]
    pub base_offset: Offset,
    #[n(1)]
    pub start_offset: Offset,
    /// The records' time, if the topic has `LogAppendTime`.
    #[n(2)]
    pub append_time: Option<Timestamp>,
}

impl Broker {
    pub async fn new_producer_id(&self, who: &Principal) -> Result<ProducerId, Error> {
        self.authorize_idempotence(who)?;
        let mut ids = self.producer_ids.lock().await;
        loop {
            if let Some(id) = ids.next() {
                return Ok(ProducerId(id));
            }
            let request = Request::ReserveProducerIds(PRODUCER_IDS_AT_ONCE);
            if let Granted::ProducerIds(first) = self.ask_controller(request).await? {
                *ids = first.0..first.0 + PRODUCER_IDS_AT_ONCE;
            }
        }
    }

    /// Checks a client's batch against the limits, away from the arbiter if it is compressed.
    pub async fn validate(&self, bytes: Bytes) -> Result<Batch, Error> {
        let limits = Limits {
            batch_bytes: self.settings.max_batch_bytes,
            decompressed_bytes: self.settings.max_decompressed_bytes,
        };
        if Batch::peek_codec(&bytes).is_none_or(|codec| codec == Codec::None) {
            return Ok(Batch::validate(bytes, limits)?);
        }
        Ok(self
            .decompress(move || Batch::validate(bytes, limits))
            .await??)
    }

    /// Runs work that may take long on a thread that is not an arbiter, a few at a time.
    pub(super) async fn decompress<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Error> {
        let turn = self.decompressions.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        let stopping = |_| Error::Unavailable("the node is stopping".into());
        done.await.map_err(stopping)
    }

    /// Appends a batch to a partition that this node leads. It is queued before this returns, so
    /// calls append in the order they are made, and dropping the future does not undo it. An error
    /// at once means that the partition never saw it.
    pub fn produce(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        batch: Batch,
        timeout: Duration,
    ) -> Result<impl Future<Output = Result<Appended, Error>> + Send + use<>, Error> {
        self.authorize(who, Operation::Write, Resource::Topic(&topic.name))?;
        let group = group_of(topic, partition)?;
        let request = partition::Request::Append(conform(topic, batch)?, Timestamp::now());
        self.append_here(group, request, timeout)
    }

    pub(super) fn append(
        &self,
        group: GroupId,
        request: partition::Request,
        limit: Duration,
    ) -> Result<impl Future<Output = Result<Appended, Error>> + Send + use<>, Error> {
        let append_time = match &request {
            partition::Request::Append(batch, _) | partition::Request::Transactional(batch, ..) => {
                batch.append_time()
            }
            _ => None,
        };
        let replica = self.replica(group)?;
        self.check_space(group, &replica)?;
        let (broker, reply) = (self.clone(), timeout(limit, replica.request(request)));
        Ok(async move {
            let reply = reply.await.map_err(|_| Error::OutcomeUnknown)?;
            let reply = reply.map_err(|refusal| broker.refused(group, &replica.status(), refusal));
            Ok(Appended {
                base_offset: reply??,
                start_offset: replica.peek(|status| status.view.start_offset()),
                append_time,
            })
        })
    }

    pub(super) fn append_here(
        &self,
        group: GroupId,
        request: partition::Request,
        limit: Duration,
    ) -> Result<impl Future<Output = Result<Appended, Error>> + Send + use<>, Error> {
        let (broker, appended) = (self.clone(), self.append(group, request, limit)?);
        Ok(async move {
            let mut outcome = appended.await;
            if let Err(error) = &mut outcome {
                Box::pin(broker.name_successors(vec![(group, error)])).await;
            }
            outcome
        })
    }
}

/// Holds a batch that is written outside any transaction to its topic's settings.
pub(super) fn conform(topic: &Topic, batch: Batch) -> Result<Batch, Error> {
    if batch.is_transactional() {
        let why = "a transactional batch must come in a Produce request with its transactional id";
        return Err(Error::InvalidBatch(why.into()));
    }
    conform_to_settings(topic, batch)
}

pub(super) fn conform_to_settings(topic: &Topic, batch: Batch) -> Result<Batch, Error> {
    let (settings, census) = (&topic.settings, batch.census());
    let (size, limit) = (batch.bytes().len(), settings.max_batch_bytes);
    if size > limit {
        return Err(Error::TooLarge(format!(
            "the batch has {size} bytes, and the topic's max.message.bytes is {limit}"
        )));
    }
    if settings.compacts && census.has_keyless {
        let why = format!(
            "topic {:?} is compacted, so every record needs a key",
            topic.name
        );
        return Err(Error::InvalidBatch(why));
    }
    if settings.uses_append_time {
        return Ok(batch.with_append_time(Timestamp::now())?);
    }
    let Some(earliest) = census.earliest else {
        return Ok(batch);
    };
    let latest = batch.header().max_timestamp;
    let (time, name) = if settings
        .most_behind
        .is_some_and(|most| earliest < Timestamp::now().minus(most))
    {
        (earliest, "before")
    } else if settings
        .most_ahead
        .is_some_and(|most| latest.minus(most) > Timestamp::now())
    {
        (latest, "after")
    } else {
        return Ok(batch);
    };
    Err(Error::InvalidTimestamp(format!(
        "a record's time is {time}, which is further from now than the topic's \
         message.timestamp.{name}.max.ms allows"
    )))
}
