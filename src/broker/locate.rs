//! Finding a place in a partition: its ends, a time, or where a term ended.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use tokio::time::{Instant, timeout};

use super::calls::Call;
use super::routing::{PATIENCE, no_leader};
use super::topics::group_of;
use super::{Broker, Error, Reach, Topic};
use crate::auth::Principal;
use crate::ids::{GroupId, Offset, PartitionIndex, Term, Timestamp};
use crate::partition::Partition;
use crate::record::{Batch, BatchError, Record};
use crate::replica::{Machine, Replica, Status};
use crate::storage::{Entry, EntryKind, Seek};

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub enum Landmark {
    #[n(0)]
    Start,
    #[n(1)]
    End,
    /// The first record at or after a time.
    #[n(2)]
    Time(#[n(0)] Timestamp),
    /// The first record with the latest time.
    #[n(3)]
    LatestTime,
}

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Located {
    #[n(0)]
    pub offset: Offset,
    /// `Timestamp::NONE` for the start and the end.
    #[n(1)]
    pub timestamp: Timestamp,
    #[n(2)]
    pub term: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct TermEnd {
    #[n(0)]
    pub term: Term,
    #[n(1)]
    pub end_offset: Offset,
}

impl Broker {
    /// `None` if no record is that late.
    pub async fn locate(
        &self,
        _who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        landmark: Landmark,
        term: Option<Term>,
        reach: Reach,
    ) -> Result<Option<Located>, Error> {
        let group = group_of(topic, partition)?;
        if reach == Reach::Here {
            return self.locate_here(group, landmark, term).await;
        }
        let attempt = |node| async move {
            if node == self.node() {
                return self.locate_here(group, landmark, term).await;
            }
            let call = Call::Locate(group, landmark, term);
            Ok(self.call(node, call, Vec::new()).await?.0)
        };
        self.at_leader(group, Instant::now() + PATIENCE, attempt)
            .await
    }

    pub(super) async fn locate_here(
        &self,
        group: GroupId,
        landmark: Landmark,
        term: Option<Term>,
    ) -> Result<Option<Located>, Error> {
        let replica = self.replica(group)?;
        let status = self.confirmed(group, &replica, term).await?;
        let at = |offset, timestamp| Located {
            offset,
            timestamp,
            term: status.terms.at_offset(offset),
        };
        let time = match landmark {
            Landmark::Start => return Ok(Some(at(Offset(0), Timestamp::NONE))),
            Landmark::End => return Ok(Some(at(status.span.end_offset, Timestamp::NONE))),
            Landmark::Time(time) => time,
            Landmark::LatestTime => status.span.high_timestamp,
        };
        let time = time.max(Timestamp(0));
        if time > status.span.high_timestamp {
            return Ok(None);
        }
        let entries = self.entries(group, &replica, status.applied, Seek::Time(time), 0);
        let entries = entries.await?;
        let found = self.decompress(move || first_at(entries, time)).await?;
        let found = found.map_err(|error| Error::Damaged(error.to_string()))?;
        Ok(found.map(|record| at(record.offset, record.timestamp)))
    }

    /// Where a term ended, as Kafka's OffsetForLeaderEpoch defines it. `None` for a future term.
    pub async fn term_end(
        &self,
        _who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        asked: Term,
        term: Option<Term>,
    ) -> Result<Option<TermEnd>, Error> {
        let group = group_of(topic, partition)?;
        let status = self.confirmed(group, &*self.replica(group)?, term).await?;
        let end = status.terms.end_of(asked, status.span.end_offset);
        Ok(end.map(|(term, end_offset)| TermEnd { term, end_offset }))
    }

    pub(super) fn replica(&self, group: GroupId) -> Result<Arc<Replica<Partition>>, Error> {
        self.replica_of(group)
    }

    pub(super) fn replica_of<M: Machine>(&self, group: GroupId) -> Result<Arc<Replica<M>>, Error> {
        let replica = self.hosted.replica(group);
        replica.ok_or_else(|| self.not_leader::<()>(group, None))
    }

    /// A status that reflects every write acknowledged so far, by this leader or any other.
    pub(super) async fn confirmed<M: Machine>(
        &self,
        group: GroupId,
        replica: &Replica<M>,
        believed: Option<Term>,
    ) -> Result<Status<M::View>, Error> {
        let confirmed = timeout(PATIENCE, replica.confirm()).await;
        let status = replica.status();
        confirmed
            .map_err(|_| no_leader())?
            .map_err(|_| self.not_leader(group, Some(&status)))?;
        self.check_leads(group, &status, believed)?;
        Ok(status)
    }
}

/// Times are in no order, so this is the first record by offset that is late enough.
fn first_at(entries: Vec<Entry>, time: Timestamp) -> Result<Option<Record>, BatchError> {
    let with_records = entries.into_iter().filter(|e| e.kind == EntryKind::Records);
    for batch in with_records.flat_map(|entry| Batch::split(entry.payload)) {
        let batch = batch?;
        if batch.header().max_timestamp < time {
            continue;
        }
        for record in batch.records() {
            let record = record?;
            if record.timestamp >= time {
                return Ok(Some(record));
            }
        }
    }
    Ok(None)
}
