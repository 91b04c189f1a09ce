//! Writing a request's records through any node, once, however leaders change meanwhile.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::courier::Parcel;
use super::produce::conform;
use super::topics::group_of;
use super::{Broker, Error, IdempotencyKey, Lease, Topic};
use crate::auth::{Operation, Principal, Resource};
use crate::ids::{Offset, PartitionIndex};
use crate::partition::{Guard, Layout};
use crate::record::Batch;

/// Leaves time to answer within ten seconds when there is no majority.
const WRITE_TIMEOUT: Duration = Duration::from_secs(8);
/// What a write still gets when it has spent its time waiting for memory. It covers a failover.
const LEAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const PARTITIONS_AT_ONCE: usize = 1024;

pub struct Submission {
    /// Each partition once, with its batches in the order that they must be written.
    pub shares: Vec<(PartitionIndex, Vec<Batch>)>,
    /// What they were split by. If the key was first used with another, the error names it.
    pub layout: Layout,
    pub key: Option<IdempotencyKey>,
    pub expected_offset: Option<Offset>,
    /// When the request came, not counting the time that its client took to send it.
    pub began: Instant,
    /// On the batches' memory. Queues hold it too, since they may outlast a caller.
    pub lease: Arc<Lease>,
}

pub struct Receipt {
    /// In the order of the partitions.
    pub shares: Vec<Fates>,
    /// The first thing that went wrong.
    pub failure: Option<(PartitionIndex, Error)>,
}

/// What became of one partition's records: some written, then some in doubt, and the rest not.
pub struct Fates {
    pub partition: PartitionIndex,
    /// The first offset and the number of records, of each batch.
    pub written: Vec<(Offset, usize)>,
    pub unknown: usize,
}

impl Broker {
    pub fn layout(&self, topic: &Topic) -> Layout {
        Layout {
            partitions: topic.partition_count(),
            max_batch_bytes: (topic.settings.max_batch_bytes).min(self.settings.max_batch_bytes),
        }
    }

    /// After an `Err`, no record was written. Past that point, the receipt accounts for each.
    pub async fn submit(
        &self,
        who: &Principal,
        topic: &Topic,
        submission: Submission,
    ) -> Result<Receipt, Error> {
        self.authorize(who, Operation::Write, Resource::Topic(&topic.name))?;
        let Submission {
            mut shares,
            layout,
            key,
            expected_offset,
            began,
            lease,
        } = submission;
        if layout.partitions > topic.partition_count() {
            let why = "this node has not yet heard of the topic's new partitions";
            return Err(Error::Unavailable(why.into()));
        }
        for (partition, batches) in &mut shares {
            group_of(topic, *partition)?;
            let conforming = batches.drain(..).map(|batch| conform(topic, batch));
            *batches = conforming.collect::<Result<_, _>>()?;
        }
        check_conditions(&shares, key.is_some(), expected_offset.is_some())?;

        let is_one_step = key.is_none_or(|key| match &shares[..] {
            [(partition, batches)] => *partition == key.home(topic) && batches.len() == 1,
            _ => false,
        });
        let key = key.or_else(|| expected_offset.map(|_| IdempotencyKey::random()));
        let job = Job {
            broker: self,
            topic,
            began,
            lease,
            failure: OnceLock::new(),
        };
        if let Some(key) = key.filter(|_| !is_one_step) {
            job.claim(key, layout).await?;
        }
        let guard = |place| {
            key.map(|key| Guard {
                key: match is_one_step {
                    true => key.at_home(layout),
                    false => key.of_batch(place, layout),
                },
                expected_offset,
            })
        };
        let write = |(partition, batches)| job.write_share(partition, batches, &guard);
        let mut shares = match <[_; 1]>::try_from(shares) {
            Ok([only]) => vec![write(only).await],
            Err(shares) => {
                let writes = stream::iter(shares).map(write);
                writes.buffer_unordered(PARTITIONS_AT_ONCE).collect().await
            }
        };
        shares.sort_unstable_by_key(|share| share.partition);
        match job.failure.into_inner() {
            Some((_, error @ (Error::KeyReused | Error::OtherLayout(_)))) if is_one_step => {
                Err(error)
            }
            failure => Ok(Receipt { shares, failure }),
        }
    }
}

fn check_conditions(
    shares: &[(PartitionIndex, Vec<Batch>)],
    has_key: bool,
    has_expectation: bool,
) -> Result<(), Error> {
    let mut batches = shares.iter().flat_map(|(_, batches)| batches);
    if has_expectation && shares.len() != 1 {
        let why = "expected_offset needs at least one record, and all in one partition";
        Err(Error::InvalidRequest(why.into()))
    } else if has_expectation && batches.clone().count() > 1 {
        let why = "with expected_offset, the records must fit in one batch";
        Err(Error::TooLarge(why.into()))
    } else if (has_key || has_expectation) && batches.any(|it| it.header().sequence.is_some()) {
        let why = "a batch with a producer id takes no idempotency key or expected_offset";
        Err(Error::InvalidRequest(why.into()))
    } else {
        Ok(())
    }
}

struct Job<'a> {
    broker: &'a Broker,
    topic: &'a Topic,
    began: Instant,
    lease: Arc<Lease>,
    failure: OnceLock<(PartitionIndex, Error)>,
}

impl Job<'_> {
    /// Binds a key to this request, in its home partition.
    async fn claim(&self, key: IdempotencyKey, layout: Layout) -> Result<(), Error> {
        let guard = Guard {
            key: key.at_home(layout),
            expected_offset: None,
        };
        let (guard, batch, home) = (Some(guard), None, key.home(self.topic));
        match self.send(home, Parcel { guard, batch }, self.began).await {
            // The claim may stand, but no record does.
            Err(Error::OutcomeUnknown | Error::Unavailable(_)) => Err(Error::Unavailable(format!(
                "partition {home} keeps this idempotency key, and is unavailable"
            ))),
            outcome => outcome.map(drop),
        }
    }

    /// Begins no batch once any has failed, which keeps each partition's order and the reply prompt.
    async fn write_share(
        &self,
        partition: PartitionIndex,
        batches: Vec<Batch>,
        guard: &impl Fn(usize) -> Option<Guard>,
    ) -> Fates {
        let mut fates = Fates {
            partition,
            written: Vec::new(),
            unknown: 0,
        };
        // Each batch that is written gives the next its full time.
        let mut since = self.began;
        for (place, batch) in batches.into_iter().enumerate() {
            if self.failure.get().is_some() {
                break;
            }
            let count = batch.header().offset_count as usize;
            let (guard, batch) = (guard(place), Some(batch));
            match self.send(partition, Parcel { guard, batch }, since).await {
                Ok(offset) => fates.written.push((offset, count)),
                Err(error) => {
                    if error == Error::OutcomeUnknown {
                        fates.unknown = count;
                    }
                    self.failure.get_or_init(|| (partition, error));
                }
            }
            since = Instant::now();
        }
        fates
    }

    async fn send(
        &self,
        partition: PartitionIndex,
        parcel: Parcel,
        since: Instant,
    ) -> Result<Offset, Error> {
        let group = group_of(self.topic, partition)?;
        let deadline = (since + WRITE_TIMEOUT).max(Instant::now() + LEAST_WRITE_TIMEOUT);
        let batch = parcel.batch.as_ref();
        if batch.is_some_and(|batch| batch.header().sequence.is_some()) {
            // Its own producer has numbered it, and may have more on the way.
            let mut outcomes = Box::pin(self.broker.deliver(group, &[parcel], deadline)).await;
            return outcomes.pop().unwrap_or(Err(Error::OutcomeUnknown));
        }
        let (most_bytes, lease) = (self.topic.settings.max_batch_bytes, self.lease.clone());
        (self
            .broker
            .accumulate(group, parcel, most_bytes, deadline, lease))
        .await
    }
}
