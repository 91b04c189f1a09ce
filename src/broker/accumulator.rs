//! Gathers a node's writes to each partition, so that they share batches, calls, entries and syncs.
//!
//! A partition that is being written has a lane, which sends all that is waiting as soon as its
//! last load has landed. There is no timer. A lane numbers its batches as an idempotent producer
//! does, so it can repeat one whose outcome is unknown.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::courier::{Outcome, Parcel};
use super::{Broker, Error, Lease};
use crate::ids::{GroupId, Offset, ProducerId};
use crate::record::{Batch, Sequence};

/// A load grows to this size. Only when one is full does it leave before the last has landed.
const LOAD_BYTES: usize = 256 << 10;
/// Each load in flight has a producer of its own, so that they may land in any order.
const LOADS_AT_ONCE: i64 = 4;
/// Their bytes are bounded by the leases that they hold.
const MOST_WAITING: usize = 16_384;
const IDLE_LIFETIME: Duration = Duration::from_secs(1);
/// A write with less time left would only put those that share its load in doubt.
const LEAST_TIME_LEFT: Duration = Duration::from_millis(500);
/// The most that a record gains in another batch, where its offset and time are further off.
const RECORD_GROWTH_BYTES: usize = 13;

pub(super) struct Lanes {
    open: Mutex<FxHashMap<GroupId, mpsc::Sender<Waiting>>>,
    first_producer: ProducerId,
    epochs: AtomicU64,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            open: Mutex::default(),
            first_producer: ProducerId::random(),
            epochs: AtomicU64::new(0),
        }
    }
}

impl Lanes {
    /// Numbers that no partition has seen. A new epoch of an old id adds nothing to their state.
    fn begin(&self, slot: i64) -> Writer {
        let count = self.epochs.fetch_add(1, Ordering::Relaxed) as i64;
        let next = Sequence {
            producer: ProducerId(self.first_producer.0 + (count >> 15) * LOADS_AT_ONCE + slot),
            epoch: count as i16 & i16::MAX,
            first: 0,
        };
        Writer { slot, next }
    }
}

struct Writer {
    slot: i64,
    next: Sequence,
}

struct Waiting {
    parcel: Parcel,
    max_batch_bytes: usize,
    deadline: Instant,
    reply: oneshot::Sender<Outcome>,
    _lease: Arc<Lease>,
}

impl Waiting {
    /// Its records, if they are to join the load's own batch.
    fn loose(&self) -> Option<&Batch> {
        let parcel = &self.parcel;
        parcel.batch.as_ref().filter(|_| parcel.guard.is_none())
    }

    fn count(&self) -> i32 {
        self.loose().map_or(0, |batch| batch.header().offset_count)
    }

    fn weight_bytes(&self) -> usize {
        match self.loose() {
            Some(batch) if batch.is_compressed() => LOAD_BYTES,
            Some(batch) => batch.bytes().len() + self.count() as usize * RECORD_GROWTH_BYTES,
            None => self.parcel.size_bytes() + size_of::<Parcel>(),
        }
    }

    fn has_time(&self, now: Instant) -> bool {
        now + LEAST_TIME_LEFT < self.deadline
    }

    fn give_up(self) {
        let why = "the writes before this one took all of its time";
        let _ = self.reply.send(Err(Error::Unavailable(why.into())));
    }
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    weight_bytes: usize,
}

impl Queue {
    fn push(&mut self, write: Waiting) {
        self.weight_bytes += write.weight_bytes();
        self.waiting.push_back(write);
    }

    fn put_back(&mut self, writes: Vec<Waiting>) {
        for write in writes.into_iter().rev() {
            self.weight_bytes += write.weight_bytes();
            self.waiting.push_front(write);
        }
    }

    /// A write may have less time than the load that it waits behind.
    fn drop_overdue(&mut self) {
        let now = Instant::now();
        for write in std::mem::take(self).waiting {
            match write.has_time(now) {
                true => self.push(write),
                false => write.give_up(),
            }
        }
    }

    fn take_load(&mut self) -> Vec<Waiting> {
        let (mut load, mut load_bytes, now) = (Vec::new(), 0, Instant::now());
        while let Some(write) = self.waiting.pop_front_if(|next| {
            let most_bytes = LOAD_BYTES.min(next.max_batch_bytes);
            load.is_empty() || load_bytes + next.weight_bytes() <= most_bytes
        }) {
            self.weight_bytes -= write.weight_bytes();
            if write.has_time(now) && !write.reply.is_closed() {
                load_bytes += write.weight_bytes();
                load.push(write);
            } else {
                write.give_up();
            }
        }
        load
    }
}

impl Broker {
    /// Writes a parcel that has no sequence number.
    pub(super) async fn accumulate(
        &self,
        group: GroupId,
        parcel: Parcel,
        max_batch_bytes: usize,
        deadline: Instant,
        lease: Arc<Lease>,
    ) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let write = Waiting {
            parcel,
            max_batch_bytes: max_batch_bytes.min(self.settings.max_batch_bytes),
            deadline,
            reply,
            _lease: lease,
        };
        self.enqueue(group, write)?;
        outcome.await.unwrap_or(Err(Error::OutcomeUnknown))
    }

    fn enqueue(&self, group: GroupId, write: Waiting) -> Result<(), Error> {
        let start = || {
            let (lane, inbox) = mpsc::channel(MOST_WAITING);
            tokio::spawn(self.clone().run_lane(group, inbox));
            lane
        };
        let mut open = self.lanes.open.lock();
        let lane = open.entry(group).or_insert_with(start);
        if lane.is_closed() {
            // The thread that ran it has stopped.
            *lane = start();
        }
        let crowded = |_| Error::Unavailable("too many writes wait for the partition".into());
        lane.try_send(write).map_err(crowded)
    }

    async fn run_lane(self, group: GroupId, mut inbox: mpsc::Receiver<Waiting>) {
        let mut idle = Vec::from_iter((0..LOADS_AT_ONCE).map(|slot| self.lanes.begin(slot)));
        let mut queue = Queue::default();
        let mut flights = FuturesUnordered::new();
        let mut rounds = interval(LEAST_TIME_LEFT);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            while queue.waiting.len() < MOST_WAITING
                && let Ok(write) = inbox.try_recv()
            {
                queue.push(write);
            }
            while !queue.waiting.is_empty()
                && (flights.is_empty() || queue.weight_bytes >= LOAD_BYTES)
                && let Some(writer) = idle.pop()
            {
                flights.push(self.fly(group, writer, queue.take_load()));
            }
            let is_idle = flights.is_empty();
            tokio::select! {
                biased;
                Some((writer, unsent)) = flights.next() => {
                    idle.push(writer);
                    queue.put_back(unsent);
                }
                _ = rounds.tick(), if !queue.waiting.is_empty() => queue.drop_overdue(),
                Some(write) = inbox.recv(), if queue.waiting.len() < MOST_WAITING => {
                    queue.push(write);
                }
                () = sleep(IDLE_LIFETIME), if is_idle => {
                    // Writes are queued under this lock, so none can be left behind.
                    let mut open = self.lanes.open.lock();
                    if inbox.is_empty() {
                        open.remove(&group);
                        return;
                    }
                }
            }
        }
    }

    /// Answers the writes of a load. Gives back those that were not written and still have time.
    async fn fly(
        &self,
        group: GroupId,
        mut writer: Writer,
        mut load: Vec<Waiting>,
    ) -> (Writer, Vec<Waiting>) {
        let Some(deadline) = load.iter().map(|write| write.deadline).min() else {
            return (writer, load);
        };
        let batch = pool(&mut load, writer.next);
        let count = batch.as_ref().map(|batch| batch.header().offset_count);
        let guarded = load.iter().filter(|write| write.loose().is_none());
        let mut parcels = Vec::from_iter(guarded.map(|write| write.parcel.clone()));
        parcels.extend(count.map(|_| Parcel { guard: None, batch }));

        let mut outcomes = self.deliver(group, &parcels, deadline).await;
        drop(parcels);
        let mut pooled = count.and_then(|_| outcomes.pop());
        match (&pooled, count) {
            (Some(Ok(_)), Some(count)) => writer.next = writer.next.after(count),
            (Some(Err(_)), _) => writer = self.lanes.begin(writer.slot),
            _ => {}
        }

        let (mut guarded, mut unsent, now) = (outcomes.into_iter(), Vec::new(), Instant::now());
        for write in load {
            let outcome = match write.loose() {
                Some(_) => pooled.clone(),
                None => guarded.next(),
            };
            if let Some(Ok(next)) = &mut pooled {
                *next = Offset(next.0 + i64::from(write.count()));
            }
            match outcome.unwrap_or(Err(Error::OutcomeUnknown)) {
                Err(Error::Unavailable(_)) if write.has_time(now) => unsent.push(write),
                outcome => drop(write.reply.send(outcome)),
            }
        }
        (writer, unsent)
    }
}

/// One numbered batch with all of a load's loose records, in order.
fn pool(load: &mut [Waiting], sequence: Sequence) -> Option<Batch> {
    if let [only] = load
        && only.loose().is_some()
    {
        // A large batch is always alone, and is not copied while it has one owner.
        let batch = only.parcel.batch.take()?.with_sequence(sequence);
        return Some(only.parcel.batch.insert(batch).clone());
    }
    Batch::merge(load.iter().filter_map(Waiting::loose), sequence)
}
