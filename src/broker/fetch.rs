//! Reading records, from the cache or the disk.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use minicbor::{Decode, Encode};

use super::nearby::Duty;
use super::topics::group_of;
use super::{Broker, Error, Isolation, Reach, TermEnd, Topic};
use crate::auth::{Operation, Principal, Resource};
use crate::ids::{GroupId, LogIndex, NodeId, Offset, PartitionIndex, ProducerId, ReplicaId, Term};
use crate::partition::{Partition, View};
use crate::record::Batch;
use crate::replica::{Replica, Status, Watcher};
use crate::storage::{Entry, EntryKind, Portion, Read, ReadError, Seek};

/// Partitions of one fetch that are read at once.
const READS_AT_ONCE: usize = 8;
/// A reply of `LARGE_BYTES` is full with less than `SCRAP_BYTES` left, or an eighth of its limit.
/// One more partition would be waited for alone, often only to find that its batch does not fit.
const LARGE_BYTES: usize = 512 << 10;
const SCRAP_BYTES: usize = 256 << 10;
/// A damaged entry is usually repaired from a peer within this many short waits.
const REPAIR_WAITS: usize = 10;
const REPAIR_WAIT: Duration = Duration::from_millis(50);

/// One partition of a fetch.
#[derive(Clone, Debug)]
pub struct FetchPartition {
    pub topic: Arc<Topic>,
    pub partition: PartitionIndex,
    pub offset: Offset,
    pub max_bytes: usize,
    /// The term that the caller believes current, to be checked.
    pub term: Option<Term>,
    /// The term of the last record that the caller read, to be checked.
    pub last_fetched_term: Option<Term>,
    /// The caller's rack, if it would rather read from a replica there than from the leader.
    pub rack: Option<Arc<str>>,
    pub isolation: Isolation,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Fetched {
    /// Runs of whole batches. The first batch holds the offset asked for, and may begin before it.
    #[cbor(skip)]
    pub records: Vec<Bytes>,
    #[n(0)]
    pub start_offset: Offset,
    #[n(1)]
    pub high_watermark: Offset,
    /// Set, with no records, if the caller has read what this log does not hold.
    #[n(2)]
    pub diverged: Option<TermEnd>,
    /// Set, with no records, if the caller is to read from this follower in its rack.
    #[cbor(skip)]
    pub nearer: Option<NodeId>,
    /// Every transaction below here has ended.
    #[n(3)]
    pub stable_offset: Offset,
    /// Which of those two this reader may read up to.
    #[n(4)]
    pub end: Offset,
    /// For [`Isolation::Listed`]: where each aborted transaction begins, and whose it is.
    #[n(5)]
    pub aborted: Vec<(Offset, ProducerId)>,
}

/// What is left of a fetch's limit.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(super) struct Allowance {
    #[n(0)]
    left_bytes: usize,
    /// Nothing has been read, so the next batch comes whole.
    #[n(1)]
    is_empty: bool,
}

impl Allowance {
    pub fn spend(&mut self, result: &Result<Fetched, Error>) {
        let size_bytes = result.as_ref().map_or(0, Fetched::size_bytes);
        self.left_bytes = self.left_bytes.saturating_sub(size_bytes);
        self.is_empty &= size_bytes == 0;
    }
}

impl Fetched {
    pub(super) fn size_bytes(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }

    /// The offsets that the batches span, from the one asked for on.
    fn records_from(&self, offset: Offset) -> u64 {
        let last_run = self.records.last().cloned().unwrap_or_default();
        let last = Batch::split(last_run).flatten().last();
        last.map_or(0, |last| (last.header().end_offset().0 - offset.0) as u64)
    }

    fn nothing(status: &Status<View>, isolation: Isolation) -> Self {
        Self {
            records: Vec::new(),
            start_offset: status.view.start_offset(),
            high_watermark: status.span.end_offset,
            diverged: None,
            nearer: None,
            stable_offset: status.view.stable_offset(status.span),
            end: isolation.end(status),
            aborted: Vec::new(),
        }
    }
}

/// A [`FetchPartition`] whose group has been looked up.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(super) struct Wanted {
    #[n(0)]
    pub group: GroupId,
    #[n(1)]
    pub offset: Offset,
    #[n(2)]
    pub max_bytes: usize,
    #[n(3)]
    pub term: Option<Term>,
    #[n(4)]
    last_fetched_term: Option<Term>,
    #[n(5)]
    isolation: Isolation,
    /// The replica in the caller's rack.
    #[cbor(skip)]
    pub nearby: Option<ReplicaId>,
}

impl Wanted {
    /// Whether the caller's place lies in this log, or else where the two part.
    fn check_place(&self, status: &Status<View>) -> Result<Option<TermEnd>, Error> {
        let (start, end) = (status.view.start_offset(), status.span.end_offset);
        let outside = Error::OffsetOutOfRange { start, end };
        if let Some(last) = self.last_fetched_term {
            let (term, end_offset) = status.terms.end_of(last, end).ok_or(outside.clone())?;
            if term < last || end_offset < self.offset {
                return Ok(Some(TermEnd { term, end_offset }));
            }
        }
        (start..=end)
            .contains(&self.offset)
            .then_some(None)
            .ok_or(outside)
    }
}

impl Broker {
    pub(super) fn wanted(
        &self,
        who: &Principal,
        partition: &FetchPartition,
    ) -> Result<Wanted, Error> {
        self.authorize(who, Operation::Read, Resource::Topic(&partition.topic.name))?;
        Ok(Wanted {
            group: group_of(&partition.topic, partition.partition)?,
            offset: partition.offset,
            max_bytes: partition.max_bytes,
            term: partition.term,
            last_fetched_term: partition.last_fetched_term,
            isolation: partition.isolation,
            nearby: self.replica_near(partition),
        })
    }

    /// `None` if a fetch would say something other than records. `watcher` hears of any change.
    pub(super) fn waiting_bytes(
        &self,
        wanted: &Wanted,
        watcher: &Arc<impl Watcher>,
    ) -> Option<usize> {
        let replica = self.hosted.partition(wanted.group)?;
        let status = replica.watch(watcher);
        // A new leader is ready in a moment, and an error would only send the caller back to it.
        if !status.serving && status.leader == Some(replica.id()) {
            return Some(0);
        }
        match self.duty(wanted, &replica, &status).ok()? {
            Duty::Refer(_) => return None,
            Duty::Follow if wanted.offset > status.span.end_offset => return Some(0),
            Duty::Lead | Duty::Follow => {}
        }
        if wanted.check_place(&status) != Ok(None) {
            return None;
        }
        if wanted.offset >= wanted.isolation.end(&status) {
            return Some(0);
        }
        // A follower's cache may have stopped short of its log.
        let cached = replica.tail().bytes_from(wanted.offset);
        let cached = cached.filter(|&bytes| bytes > 0);
        Some(cached.unwrap_or(status.span.end_bytes) as usize)
    }

    /// How much to read at once, if this is a backlog on a disk that producers are using.
    pub fn portion(&self, partitions: &[FetchPartition], ready_bytes: usize) -> Option<Portion> {
        let is_on_disk = |it: &FetchPartition| {
            let group = group_of(&it.topic, it.partition).ok();
            let replica = group.and_then(|group| self.hosted.partition(group));
            replica.is_some_and(|replica| {
                it.offset < replica.peek(|status| status.span.end_offset)
                    && replica.tail().bytes_from(it.offset).is_none()
            })
        };
        if ready_bytes < LARGE_BYTES || !partitions.iter().any(is_on_disk) {
            return None;
        }
        self.hosted.site.store.backlog_portion()
    }

    /// Reads what is there now, with one result for each partition. The first batch comes
    /// whole, whatever the limits.
    pub async fn fetch(
        &self,
        who: &Principal,
        partitions: &[FetchPartition],
        max_bytes: usize,
        reach: Reach,
    ) -> Vec<Result<Fetched, Error>> {
        let wanted = Vec::from_iter(partitions.iter().map(|it| self.wanted(who, it)));
        let allowance = Allowance {
            left_bytes: max_bytes,
            is_empty: true,
        };
        if reach == Reach::Anywhere {
            return Box::pin(self.fetch_anywhere(&wanted, allowance)).await;
        }
        let mut results = self.fetch_here(&wanted, allowance).await;
        let failed = partitions
            .iter()
            .zip(&mut results)
            .filter_map(|(partition, result)| {
                let error = result.as_mut().err()?;
                Some((group_of(&partition.topic, partition.partition).ok()?, error))
            });
        let failed = failed.collect();
        self.name_successors(failed).await;
        results
    }

    pub(super) async fn fetch_here(
        &self,
        wanted: &[Result<Wanted, Error>],
        mut allowance: Allowance,
    ) -> Vec<Result<Fetched, Error>> {
        let mut results = Vec::with_capacity(wanted.len());
        let whole_bytes = allowance.left_bytes;
        while results.len() < wanted.len() {
            if allowance.left_bytes < SCRAP_BYTES.max(whole_bytes / 8)
                && whole_bytes - allowance.left_bytes >= LARGE_BYTES
            {
                allowance.left_bytes = 0;
            }
            // Each read of a wave gets its whole share of what is left, or waits for the next.
            let Allowance {
                left_bytes,
                is_empty,
            } = allowance;
            let mut unshared = left_bytes;
            let mut wave = Vec::new();
            let size = if is_empty { 1 } else { READS_AT_ONCE };
            for wanted in wanted[results.len()..].iter().take(size) {
                let most_bytes = wanted.as_ref().map_or(0, |wanted| wanted.max_bytes);
                let max_bytes = most_bytes.min(left_bytes);
                let Some(rest) = unshared.checked_sub(max_bytes) else {
                    break;
                };
                unshared = rest;
                let share = wanted.clone().map(|wanted| Wanted {
                    max_bytes,
                    ..wanted
                });
                wave.push(async move { self.read_here(share?, is_empty).await });
            }
            for result in join_all(wave).await {
                allowance.spend(&result);
                // The reply is full. Each further partition would be read only to find that out.
                if let (Ok(wanted), Ok(fetched)) = (&wanted[results.len()], &result)
                    && left_bytes < wanted.max_bytes
                    && fetched.records.is_empty()
                    && fetched.nearer.is_none()
                    && wanted.offset < fetched.end
                {
                    allowance.left_bytes = 0;
                }
                results.push(result);
            }
        }
        results
    }

    async fn read_here(&self, wanted: Wanted, must_progress: bool) -> Result<Fetched, Error> {
        let group = wanted.group;
        let replica = self.replica(group)?;
        let mut status = replica.status();
        let duty = self.duty(&wanted, &replica, &status)?;
        if duty == Duty::Follow && wanted.offset > status.span.end_offset {
            let leaders = Box::pin(self.leaders_end(&wanted, &status)).await?;
            let mut fetched = Fetched::nothing(&status, wanted.isolation);
            (fetched.high_watermark, fetched.stable_offset) = (leaders.offset, leaders.stable);
            return Ok(fetched);
        }
        if wanted.check_place(&status) != Ok(None) {
            // That makes a consumer start over, so only a leader that is sure of it may say it.
            status = Box::pin(self.confirmed(group, &replica, wanted.term)).await?;
        }
        let mut fetched = Fetched::nothing(&status, wanted.isolation);
        fetched.diverged = wanted.check_place(&status)?;
        if let (Duty::Refer(node), None) = (duty, fetched.diverged) {
            fetched.nearer = Some(node);
            return Ok(fetched);
        }
        let has_news = fetched.diverged.is_none() && wanted.offset < fetched.end;
        if has_news && (must_progress || wanted.max_bytes > 0) {
            let seek = Seek::Offset(wanted.offset);
            let within = LogIndex(0)..=status.applied;
            let entries = self
                .entries(group, &replica, within, seek, wanted.max_bytes)
                .await?;
            // Retention may have overtaken the read, which then passed over what was dropped.
            replica.peek(|status| wanted.check_place(status))?;
            fetched.records = match gap(&entries, wanted.offset..fetched.end, &status) {
                Some(gap) => vec![gap],
                None => batches(entries, &wanted, fetched.end, must_progress)?,
            };
            let records = fetched.records_from(wanted.offset);
            replica.meter().count_read(records, fetched.size_bytes());
            (wanted.isolation).screen(&mut fetched, wanted.offset, &status.view);
        }
        Ok(fetched)
    }

    /// Applied entries, from the cache if it has them.
    pub(super) async fn entries(
        &self,
        group: GroupId,
        replica: &Replica<Partition>,
        within: RangeInclusive<LogIndex>,
        seek: Seek,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, Error> {
        let read = Read {
            group,
            within,
            seek,
            max_bytes,
        };
        let cached = replica.tail().read(&read).filter(|it| !it.is_empty());
        replica.meter().count_lookup(cached.is_some());
        match cached {
            Some(entries) => Ok(entries),
            None => Box::pin(self.entries_from_disk(read)).await,
        }
    }

    async fn entries_from_disk(&self, read: Read) -> Result<Vec<Entry>, Error> {
        let store = &self.hosted.site.store;
        let mut outcome = store.read_backlog(read.clone()).await;
        for _ in 0..REPAIR_WAITS {
            if !matches!(outcome, Err(ReadError::Damaged { .. })) {
                break;
            }
            tokio::time::sleep(REPAIR_WAIT).await;
            outcome = store.read(read.clone()).await;
        }
        outcome.map_err(|error| Error::Damaged(format!("on node {}, {error}", self.node())))
    }
}

/// If compaction has left these entries no batch that is wanted, an empty one that spans them. A
/// consumer would otherwise ask for the same offset for ever.
fn gap(entries: &[Entry], wanted: Range<Offset>, status: &Status<View>) -> Option<Bytes> {
    let (from, to) = (wanted.start, wanted.end);
    let is_outside = |it: Batch| it.header().end_offset() <= from || it.header().base_offset >= to;
    let with_records = entries
        .iter()
        .filter(|entry| entry.kind == EntryKind::Records);
    let mut batches = with_records.flat_map(|entry| Batch::split(entry.payload.clone()));
    if !batches.all(|batch| batch.is_ok_and(is_outside)) {
        return None;
    }
    let gap = Batch::gap(from, entries.last()?.span.end_offset.min(to));
    let term = status
        .terms
        .at_offset(Offset(gap.header().end_offset().0 - 1));
    let mut stamped = BytesMut::new();
    gap.stamp_into(&mut stamped, from, term);
    Some(stamped.freeze())
}

/// Cuts entries down to the batches from the wanted offset up to `until` that fit its limit.
fn batches(
    entries: Vec<Entry>,
    wanted: &Wanted,
    until: Offset,
    must_progress: bool,
) -> Result<Vec<Bytes>, Error> {
    let mut runs = Vec::with_capacity(entries.len());
    let mut left_bytes = wanted.max_bytes;
    let mut with_records = entries.into_iter();
    while let Some(entry) = with_records.find(|entry| entry.kind == EntryKind::Records) {
        let payload = entry.payload;
        if !runs.is_empty() && payload.len() <= left_bytes && entry.span.end_offset <= until {
            left_bytes -= payload.len();
            runs.push(payload);
            continue;
        }
        let (mut start, mut end) = (0, 0);
        for batch in Batch::split(payload.clone()) {
            let batch = batch.map_err(|error| Error::Damaged(error.to_string()))?;
            let (header, size) = (batch.header(), batch.bytes().len());
            let is_first = runs.is_empty() && start == end;
            if header.end_offset() <= wanted.offset {
                start += size;
            } else if header.base_offset >= until {
                break;
            } else if size <= left_bytes || (is_first && must_progress) {
                left_bytes = left_bytes.saturating_sub(size);
            } else {
                break;
            }
            end += size;
        }
        if start < end {
            runs.push(payload.slice(start..end));
        }
        if end < payload.len() {
            break;
        }
    }
    Ok(runs)
}
