//! Reads a queue's records from their partition.

use std::sync::Arc;

use crate::auth::Principal;
use crate::broker::routing::no_leader;
use crate::broker::{Broker, Error, FetchPartition, Isolation, Reach, Topic};
use crate::ids::{Offset, PartitionIndex};
use crate::queues::{Source, Stretch};
use crate::record::{Batch, BatchError};

/// What was read of some offsets.
pub(super) struct Reading {
    /// They may have other records too.
    pub batches: Vec<Batch>,
    /// The offsets that have a record. Any other below `reached` has lost it.
    pub present: Vec<Stretch>,
    pub reached: Offset,
}

impl Reading {
    pub fn size_bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes().len()).sum()
    }

    /// Parts some offsets into those that have a record, those that have lost it, and the unread.
    pub fn divide(&self, offsets: Stretch) -> (Vec<Stretch>, Vec<Stretch>, Stretch) {
        let present = Vec::from_iter(overlaps(&self.present, offsets));
        let (mut gone, mut at) = (Vec::new(), offsets.first);
        for part in &present {
            Stretch::new(at, part.first).join(&mut gone);
            at = part.end;
        }
        Stretch::new(at, offsets.end.min(self.reached)).join(&mut gone);
        let unread = Stretch::new(offsets.first.max(self.reached), offsets.end);
        (present, gone, unread)
    }
}

/// The parts of some stretches, which are in order, that lie within another.
fn overlaps(stretches: &[Stretch], within: Stretch) -> impl Iterator<Item = Stretch> {
    let from = stretches.partition_point(|stretch| stretch.end <= within.first);
    let parts = stretches[from..].iter().map(move |it| it.within(within));
    parts.take_while(|part| part.count() > 0)
}

/// Whether some stretches, which are in order, have an offset.
pub(super) fn covers(stretches: &[Stretch], offset: Offset) -> bool {
    overlaps(stretches, Stretch::of(offset)).next().is_some()
}

pub(super) fn place(
    topic: &Arc<Topic>,
    partition: PartitionIndex,
    offset: Offset,
    max_bytes: usize,
) -> FetchPartition {
    FetchPartition {
        topic: topic.clone(),
        partition,
        offset,
        max_bytes,
        term: None,
        last_fetched_term: None,
        rack: None,
        isolation: Isolation::Committed,
    }
}

fn unreadable(error: BatchError) -> Error {
    Error::Damaged(format!("a stored batch cannot be read: {error}"))
}

impl Broker {
    /// The batches from the one that has `from`. The first comes whatever its size.
    pub(super) async fn read_committed(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        source: Source,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Batch>, Error> {
        let wanted = [place(topic, source.partition, from, max_bytes)];
        let mut results = self.fetch(who, &wanted, max_bytes, Reach::Anywhere).await;
        let fetched = results.pop().ok_or_else(no_leader)??;
        let batches = fetched.records.into_iter().flat_map(Batch::split);
        batches.collect::<Result<_, _>>().map_err(unreadable)
    }

    /// Does work on stored batches, away from the arbiter if it `is_slow`.
    pub(super) async fn unpack<R: Send + 'static>(
        &self,
        is_slow: bool,
        work: impl FnOnce() -> Result<R, BatchError> + Send + 'static,
    ) -> Result<R, Error> {
        match is_slow {
            true => self.decompress(work).await?.map_err(unreadable),
            false => work().map_err(unreadable),
        }
    }

    /// Reads offsets that are in order, until it holds `max_bytes`, or at least one batch.
    pub(super) async fn read_offsets(
        &self,
        who: &Principal,
        source: Source,
        wanted: &[Stretch],
        record_bytes: usize,
        max_bytes: usize,
    ) -> Result<Reading, Error> {
        let (topic, everything) = (self.topic_of(source)?, Offset(i64::MAX));
        let (mut batches, mut present, mut reached) = (Vec::new(), Vec::new(), Offset(0));
        let mut held_bytes = 0;
        while held_bytes < max_bytes.max(1) {
            let Some(next) = overlaps(wanted, Stretch::new(reached, everything)).next() else {
                break;
            };
            let hoped_bytes = (next.count() as usize).saturating_mul(record_bytes * 9 / 8);
            let hoped_bytes = hoped_bytes.min(max_bytes.saturating_sub(held_bytes));
            let read = self.read_committed(who, &topic, source, next.first, hoped_bytes);
            let read = match read.await {
                Err(Error::OffsetOutOfRange { start, .. }) if next.first < start => {
                    reached = start;
                    continue;
                }
                // Only a leader that has been deposed could lack them.
                Ok(read) if read.is_empty() => return Err(no_leader()),
                read => read?,
            };
            for batch in read {
                let spanned = Stretch::new(batch.header().base_offset, batch.header().end_offset());
                let unseen = Stretch::new(spanned.first.max(next.first), spanned.end);
                let mut parts = Vec::from_iter(overlaps(wanted, unseen));
                reached = spanned.end;
                if !batch.is_dense() && !parts.is_empty() {
                    parts = self.find_records(batch.clone(), parts).await?;
                }
                let Some(last) = parts.last() else {
                    continue;
                };
                let batch = match parts == [spanned] {
                    true => batch,
                    false => (batch.excerpt(last.end, |offset| covers(&parts, offset)))
                        .map_err(unreadable)?,
                };
                held_bytes += batch.bytes().len();
                batches.push(batch);
                parts.into_iter().for_each(|part| part.join(&mut present));
            }
        }
        Ok(Reading {
            batches,
            present,
            reached,
        })
    }

    /// Those of the offsets that compaction has left a record at.
    async fn find_records(&self, batch: Batch, among: Vec<Stretch>) -> Result<Vec<Stretch>, Error> {
        let is_slow = batch.is_compressed();
        let find = move || {
            let mut found = Vec::new();
            for record in batch.glimpses() {
                let offset = record?.offset;
                if covers(&among, offset) {
                    Stretch::of(offset).join(&mut found);
                }
            }
            Ok(found)
        };
        self.unpack(is_slow, find).await
    }
}
