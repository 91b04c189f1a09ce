//! Recent entries in memory, from which tailing consumers and followers are served.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Entry, Read, Seek};
use crate::ids::{LogIndex, Offset};

/// A payload is usually a slice of a larger buffer, which it keeps alive. Small ones are copied
/// out. Large ones share theirs with neighbours that come and go at about the same time.
const COPY_BELOW_BYTES: usize = 4096;

/// The bookkeeping for an entry, in queues that may be half empty.
const OVERHEAD_BYTES: usize = 2 * (size_of::<Cached>() + size_of::<Ticket>());

/// The node's recent entries, under one limit. The oldest go first, whatever their group.
pub struct TailCache {
    limit_bytes: usize,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    tickets: VecDeque<Ticket>,
    charged_bytes: usize,
}

/// An entry's place in the order of eviction. It outlasts an entry that is cleared.
struct Ticket {
    run: Weak<Mutex<Run>>,
    serial: u64,
    bytes: usize,
}

/// One group's part of the cache: consecutive committed entries. Costs nothing while empty.
#[derive(Clone)]
pub struct Tail {
    cache: Arc<TailCache>,
    run: Arc<Mutex<Run>>,
}

#[derive(Default)]
struct Run {
    entries: VecDeque<Cached>,
    /// Entries ever pushed. An entry's serial is this count just after its push.
    pushed: u64,
    /// Payload bytes ever pushed in entries with records.
    record_bytes: u64,
}

struct Cached {
    entry: Entry,
    base_offset: Offset,
    record_bytes_before: u64,
}

impl TailCache {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            line: Mutex::default(),
        })
    }

    pub fn tail(self: &Arc<Self>) -> Tail {
        Tail {
            cache: self.clone(),
            run: Arc::default(),
        }
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// How much of the limit is in use.
    pub fn charged_bytes(&self) -> usize {
        self.line.lock().charged_bytes
    }

    /// Takes runs' locks inside the line's, so the caller must hold none.
    fn admit(&self, ticket: Ticket) {
        let mut line = self.line.lock();
        line.charged_bytes += ticket.bytes;
        line.tickets.push_back(ticket);
        while line.charged_bytes > self.limit_bytes
            && let Some(oldest) = line.tickets.pop_front()
        {
            line.charged_bytes -= oldest.bytes;
            if let Some(run) = oldest.run.upgrade() {
                run.lock().evict_through(oldest.serial);
            }
        }
    }
}

impl Run {
    fn evict_through(&mut self, serial: u64) {
        while self.entries.len() as u64 > self.pushed - serial {
            self.entries.pop_front();
        }
        if self.entries.len() <= self.entries.capacity() / 4 {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }
}

impl Tail {
    pub fn cache(&self) -> &TailCache {
        &self.cache
    }

    /// Adds an entry, whose predecessor ended at `base_offset`. If it does not follow the last
    /// one, the others are dropped first.
    pub fn push(&self, mut entry: Entry, base_offset: Offset) {
        let bytes = entry.payload.len();
        if bytes < COPY_BELOW_BYTES {
            entry.payload = Bytes::copy_from_slice(&entry.payload);
        }
        let mut run = self.run.lock();
        let last = run.entries.back();
        if last.is_some_and(|last| last.entry.index.next() != entry.index) {
            run.entries = VecDeque::new();
        }
        let record_bytes_before = run.record_bytes;
        if entry.span.end_offset > base_offset {
            run.record_bytes += bytes as u64;
        }
        run.entries.push_back(Cached {
            entry,
            base_offset,
            record_bytes_before,
        });
        run.pushed += 1;
        let serial = run.pushed;
        drop(run);
        self.cache.admit(Ticket {
            run: Arc::downgrade(&self.run),
            serial,
            bytes: bytes + OVERHEAD_BYTES,
        });
    }

    /// Answers as `Store::read` would, or `None` if the row to begin at may lie before the
    /// cached ones, or the cache is empty. Ignores `read.group`.
    pub fn read(&self, read: &Read) -> Option<Vec<Entry>> {
        let run = self.run.lock();
        let first = run.entries.front()?;
        let start = *read.within.start();
        if read.seek == Seek::LatestTime {
            return None;
        }
        let begins_here = start >= first.entry.index
            || match read.seek {
                Seek::First | Seek::LatestTime => false,
                Seek::Beyond { .. } => !read.seek.is_reached_by(&first.entry.span),
                Seek::Offset(offset) => offset >= first.base_offset,
                Seek::Time(time) => time > first.entry.span.high_timestamp,
            };
        if !begins_here {
            return None;
        }
        let begin = run.entries.partition_point(|Cached { entry, .. }| {
            entry.index < start || !read.seek.is_reached_by(&entry.span)
        });
        let mut allows = read.allowance();
        let entries = run.entries.range(begin..).map(|cached| &cached.entry);
        let taken = entries
            .skip_while(|entry| read.seek.passes_over(&entry.span))
            .take_while(|entry| entry.index <= *read.within.end() && allows(entry.payload.len()));
        Some(taken.cloned().collect())
    }

    /// The payload bytes of the entries with records at or after `offset`, if all are cached.
    pub fn bytes_from(&self, offset: Offset) -> Option<u64> {
        let run = self.run.lock();
        if offset < run.entries.front()?.base_offset {
            return None;
        }
        let passed = |cached: &Cached| cached.entry.span.end_offset <= offset;
        let first = run.entries.get(run.entries.partition_point(passed));
        Some(first.map_or(0, |first| run.record_bytes - first.record_bytes_before))
    }

    /// Drops the entries up to `through`, which the store may now drop or rewrite.
    pub fn forget(&self, through: LogIndex) {
        let mut run = self.run.lock();
        let gone = run.entries.partition_point(|it| it.entry.index <= through);
        let serial = run.pushed - (run.entries.len() - gone) as u64;
        run.evict_through(serial);
    }

    pub fn clear(&self) {
        self.run.lock().entries = VecDeque::new();
    }
}
