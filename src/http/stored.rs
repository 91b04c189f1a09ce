//! Fetches stored batches and turns them into a reply, within a lease on memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::body::Body;
use super::caller::{Caller, QUOTA_CLIENT};
use super::offload::{self, Work};
use super::{Failure, transfer};
use crate::auth::Direction;
use crate::broker::{Error, FetchPartition, Isolation, Lease, Reach, Topic};
use crate::ids::{Offset, PartitionIndex};
use crate::record::{Batch, BatchError, Unpacked};

/// A record that decompresses to more is never held whole.
pub const LARGEST_HELD_RECORD_BYTES: usize = 4 << 20;
/// How much larger than its batches a reply is allowed to be, when memory is plentiful.
const GROWTH: usize = 16;
const LEAST_LEASE_BYTES: usize = 16 << 10;

/// What a reply makes of the batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Unpack,
    /// They are sent as they are, so the reply is no larger, and takes no work.
    PassOn,
}

/// What one partition had to give, from `offset` on.
pub struct Stored {
    pub partition: PartitionIndex,
    pub offset: Offset,
    pub end: Offset,
    pub batches: Vec<Batch>,
}

impl Stored {
    pub fn records(&self) -> impl Iterator<Item = Result<Unpacked, Failure>> {
        let records = self
            .batches
            .iter()
            .flat_map(|batch| batch.unpack(LARGEST_HELD_RECORD_BYTES));
        records
            .filter(|record| {
                !record
                    .as_ref()
                    .is_ok_and(|record| record.offset() < self.offset)
            })
            .map(|record| record.map_err(|error| damaged(error, self.partition)))
    }

    /// The offset after the last that the batches span.
    pub fn spanned_end(&self) -> Offset {
        let last = self.batches.last().map(Batch::header);
        last.map_or(self.offset, |last| last.end_offset())
    }

    /// Makes a field of the first record stop keeping the batches alive.
    pub fn detach(&self, field: Bytes) -> Bytes {
        match self.batches.first().is_some_and(Batch::is_compressed) {
            true => field,
            false => Bytes::copy_from_slice(&field),
        }
    }
}

pub fn damaged(error: BatchError, partition: PartitionIndex) -> Failure {
    let error = Error::Damaged(format!("a stored batch cannot be read: {error}"));
    Failure::from(error).in_partition(partition)
}

/// Why there is no reply.
pub enum NotLoaded {
    /// The broker would not read a partition from this offset.
    Unreadable(Error, PartitionIndex, Offset),
    Other(Failure),
}

impl From<Failure> for NotLoaded {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<NotLoaded> for Failure {
    fn from(why: NotLoaded) -> Self {
        match why {
            NotLoaded::Unreadable(error, partition, offset) => {
                unreadable(error, offset).in_partition(partition)
            }
            NotLoaded::Other(failure) => failure,
        }
    }
}

/// Waits up to `wait` for records, and gives `render` what there is and how many bytes to aim for.
///
/// A partition that cannot be read fails the whole call, so that it never looks like an empty one.
pub async fn load<T: Send + 'static>(
    caller: &Caller,
    topic: &Arc<Topic>,
    positions: impl Iterator<Item = (PartitionIndex, Offset)>,
    wait: Duration,
    treatment: Treatment,
    render: impl FnOnce(&[Stored], usize) -> Result<(Body, T), Failure> + Clone + Send + 'static,
) -> Result<(Body, Lease, T), NotLoaded> {
    let Caller { broker, who } = caller;
    let admission = broker.admission();
    let (most_bytes, growth, share) = match treatment {
        Treatment::Unpack => (2 << 20, GROWTH, 4),
        Treatment::PassOn => (4 << 20, 1, 1),
    };
    let wanted = Vec::from_iter(positions.map(|(partition, offset)| FetchPartition {
        topic: topic.clone(),
        partition,
        offset,
        max_bytes: most_bytes,
        term: None,
        last_fetched_term: None,
        rack: None,
        isolation: Isolation::Committed,
    }));
    let quota_bytes = broker
        .await_quota(who, QUOTA_CLIENT, Direction::Consume)
        .await
        .map_err(Failure::from)?;
    let ready_bytes = tokio::select! {
        bytes = broker.await_records(who, &wanted, 1, wait, Reach::Anywhere) => bytes,
        () = broker.stopping() => {
            return Err(Failure::not_here("stopping", "this node is stopping").into());
        }
    };
    let hoped_bytes = ready_bytes
        .saturating_mul(growth)
        .clamp(LEAST_LEASE_BYTES, most_bytes * share);
    let mut lease = transfer::room(admission.reply_up_to(hoped_bytes)).await?;
    let fetch_bytes = quota_bytes.min(lease.bytes() / share);
    // A batch or a record comes whole, and may not fit. It is then dropped, and read again once
    // there is room: waiting with it in hand would hold memory that no lease covers.
    loop {
        let stored = fetch(caller, &wanted, fetch_bytes).await?;
        let batches = || stored.iter().flat_map(|stored| &stored.batches);
        let stored_bytes: usize = batches().map(|batch| batch.bytes().len()).sum();
        let (work, copies) = match treatment {
            Treatment::PassOn => (Work::Plain(0), 1),
            _ if batches().any(Batch::is_compressed) => (Work::Decompressing, 2),
            _ => (Work::Plain(stored_bytes), 2),
        };
        let mut needed_bytes = lease.bytes().max(stored_bytes * copies);
        if let Some(covered) = admission.cover_reply(lease, needed_bytes) {
            let (render, room_bytes) = (render.clone(), needed_bytes - stored_bytes);
            let (reply, more) = offload::run(work, move || render(&stored, room_bytes)).await?;
            if let Some(lease) = admission.cover_reply(covered, reply.held_bytes()) {
                broker.charge(
                    who,
                    QUOTA_CLIENT,
                    Direction::Consume,
                    stored_bytes.min(reply.total_bytes()),
                );
                return Ok((reply, lease, more));
            }
            needed_bytes = reply.held_bytes();
        } else {
            drop(stored);
        }
        lease = transfer::room(admission.reply(needed_bytes)).await?;
    }
}

async fn fetch(
    Caller { broker, who }: &Caller,
    wanted: &[FetchPartition],
    max_bytes: usize,
) -> Result<Vec<Stored>, NotLoaded> {
    let results = broker.fetch(who, wanted, max_bytes, Reach::Anywhere).await;
    let stored = wanted.iter().zip(results).map(|(asked, result)| {
        let (partition, offset) = (asked.partition, asked.offset);
        let fetched = result.map_err(|error| NotLoaded::Unreadable(error, partition, offset))?;
        let batches = fetched.records.into_iter().flat_map(Batch::split);
        let batches = batches
            .collect::<Result<_, _>>()
            .map_err(|error| damaged(error, partition))?;
        Ok(Stored {
            partition,
            offset,
            end: fetched.end,
            batches,
        })
    });
    stored.collect()
}

pub fn unreadable(error: Error, offset: Offset) -> Failure {
    match error {
        Error::OffsetOutOfRange { start, .. } if offset < start => {
            let message = format!("offset {offset} is gone, and the first that is kept is {start}");
            Failure::new(410, "offset_gone", message, "Begin again with from=start.")
        }
        other => other.into(),
    }
}
