//! What a replica counts. Each has counts of its own, which are added up only when somebody asks,
//! so arbiters share no counter and a deleted partition leaves no series behind.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};
use parking_lot::Mutex;

use super::core::Core;
use super::machine::Machine;
use crate::ids::{Moment, NodeId, ReplicaId, Term};
use crate::storage::{Entry, Span};

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Committed in terms that the replica led, so only one replica counts each.
    pub written_records: u64,
    pub written_bytes: u64,
    pub read_records: u64,
    pub read_bytes: u64,
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// Times that its actor ran.
    pub wakeups: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.written_records += more.written_records;
        self.written_bytes += more.written_bytes;
        self.read_records += more.read_records;
        self.read_bytes += more.read_bytes;
        self.cache_hits += more.cache_hits;
        self.cache_misses += more.cache_misses;
        self.wakeups += more.wakeups;
    }
}

/// One replica's counts, shared between threads.
#[derive(Default)]
pub struct Meter {
    mailbox_messages: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tally: Tally,
    leads: bool,
    /// On a leader, the committed entries that each follower lacks.
    lacking: Vec<(NodeId, u64)>,
}

pub struct Reading {
    /// Since the last reading.
    pub tally: Tally,
    pub leads: bool,
    pub mailbox_messages: u32,
}

impl Meter {
    pub fn count_read(&self, records: u64, bytes: usize) {
        let tally = &mut self.state.lock().tally;
        tally.read_records += records;
        tally.read_bytes += bytes as u64;
    }

    pub fn count_lookup(&self, is_cached: bool) {
        let tally = &mut self.state.lock().tally;
        tally.cache_hits += u64::from(is_cached);
        tally.cache_misses += u64::from(!is_cached);
    }

    /// Takes the counts, and tells `follower` how many entries each lacks.
    pub fn collect(&self, mut follower: impl FnMut(NodeId, u64)) -> Reading {
        let mut state = self.state.lock();
        for &(node, entries) in &state.lacking {
            follower(node, entries);
        }
        Reading {
            tally: std::mem::take(&mut state.tally),
            leads: state.leads,
            mailbox_messages: self.mailbox_messages.load(Ordering::Relaxed),
        }
    }

    pub(super) fn posted(&self) {
        self.mailbox_messages.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn received(&self) {
        self.mailbox_messages.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The metrics that all of a node's replicas share.
pub(super) struct SiteMeters {
    pub elections: Counter,
    pub pauses: Counter,
    commit_seconds: Histogram,
    failover_seconds: Histogram,
}

impl SiteMeters {
    pub fn register() -> Self {
        Self {
            elections: counter!("plait_elections_total"),
            pauses: counter!("plait_replication_pauses_total"),
            commit_seconds: histogram!("plait_commit_seconds"),
            failover_seconds: histogram!("plait_failover_seconds"),
        }
    }
}

/// What a core notes between flushes. None of its decisions depend on it.
#[derive(Default)]
pub(super) struct Notes {
    /// The last term that the replica led.
    pub led: Term,
    /// The longest that a write which has just committed had waited.
    pub commit_wait: Option<Duration>,
    written_records: u64,
    written_bytes: u64,
    had_leader: bool,
    leader_lost_at: Option<Moment>,
}

impl Notes {
    /// `before` is where the log stood without the entry.
    pub fn applied(&mut self, before: Span, entry: &Entry) {
        if entry.term == self.led {
            self.written_records += (entry.span.end_offset.0 - before.end_offset.0) as u64;
            self.written_bytes += entry.span.end_bytes - before.end_bytes;
        }
    }
}

impl<M: Machine, T> Core<M, T> {
    /// Hands over the notes, after a flush.
    pub(super) fn report(&mut self, meter: &Meter, site: &SiteMeters) {
        let (leader, serving) = (self.leader(), self.is_serving());
        let notes = &mut self.notes;
        if let Some(wait) = notes.commit_wait.take() {
            site.commit_seconds.record(wait);
        }
        match leader {
            None if notes.had_leader => notes.leader_lost_at = Some(self.now),
            Some(leader) if leader != self.id => notes.leader_lost_at = None,
            _ => {}
        }
        notes.had_leader = leader.is_some();
        if let Some(lost_at) = notes.leader_lost_at.take_if(|_| serving) {
            site.failover_seconds.record(self.now - lost_at);
        }

        let mut state = meter.state.lock();
        state.tally.wakeups += 1;
        state.tally.written_records += std::mem::take(&mut notes.written_records);
        state.tally.written_bytes += std::mem::take(&mut notes.written_bytes);
        state.leads = self.leading.is_some();
        state.lacking.clear();
        if state.leads {
            let raft = &self.raw.raft;
            let followers = raft.prs().iter().filter(|(id, _)| **id != self.id.0);
            state.lacking.extend(followers.map(|(&id, progress)| {
                // One that has not answered in this term is taken to have all from before it.
                let held = match progress.matched {
                    0 => progress.next_idx.saturating_sub(1),
                    matched => matched,
                };
                let lacking = raft.raft_log.committed.saturating_sub(held);
                (ReplicaId(id).node(), lacking)
            }));
        }
    }
}
