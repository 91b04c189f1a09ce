//! A node's store: the real engine, on a disk in memory that takes time to sync.

use std::collections::VecDeque;

use plait::ids::{GroupId, Moment};
use plait::peer::Lane;
use plait::replica::Purpose;
use plait::storage::disk::MemoryFile;
use plait::storage::engine::Engine;
use plait::storage::{Change, DiskError, Entry, Read, ReadError, Write};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::replica::Mail;
use super::{Cluster, Task, place_of};
use crate::agenda::{MS, Time};
use crate::counts::Count;
use crate::plan::{Planted, pick};

pub struct Store {
    engine: Engine,
    queue: VecDeque<(Write, Option<u64>)>,
    /// Who waits for the frame that is written and not yet synced.
    in_frame: Option<Vec<(GroupId, u64)>>,
    /// When the frame in hand was begun.
    pub busy_since: Option<Moment>,
}

impl Store {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            queue: VecDeque::new(),
            in_frame: None,
            busy_since: None,
        }
    }

    pub fn synced_frame(&self) -> u64 {
        self.engine.synced_frame()
    }

    pub fn is_in_mid_write(&self) -> bool {
        self.in_frame.is_some()
    }
}

impl Cluster {
    pub(super) fn store_has_room(&self, node: usize) -> bool {
        let process = self.running(node);
        process.is_some_and(|it| it.store.queue.len() < self.plan.queued_writes)
    }

    pub fn is_synced(&self, node: usize) -> bool {
        self.running(node)
            .is_some_and(|it| it.store.busy_since.is_none())
    }

    pub(super) fn write(&mut self, node: usize, mut write: Write, mut token: Option<u64>) {
        match self.plan.planted {
            Some(Planted::AcknowledgeBeforeSync) => {
                if let Some(token) = token.take() {
                    self.tell(node, write.group, Mail::Synced(token));
                }
            }
            Some(Planted::ForgetVotes) => {
                for change in &mut write.changes {
                    if let Change::HardState(hard_state) = change {
                        hard_state.vote = Default::default();
                    }
                }
            }
            _ => {}
        }
        self.process(node).store.queue.push_back((write, token));
        self.begin_frame(node);
    }

    fn begin_frame(&mut self, node: usize) {
        let now = self.moment(node);
        let store = &mut self.process(node).store;
        if store.busy_since.is_none() && !store.queue.is_empty() {
            store.busy_since = Some(now);
            let delay = self.up_to(self.plan.sync / 4);
            self.schedule(node, delay, Task::WriteFrame);
        }
    }

    pub(super) fn write_frame(&mut self, node: usize) {
        let (most, had_room) = (pick(&mut self.rng, &[1, 8, 8]), self.store_has_room(node));
        let store = &mut self.process(node).store;
        let (mut writes, mut waiting) = (Vec::new(), Vec::new());
        for (write, token) in store.queue.drain(..most.min(store.queue.len())) {
            waiting.extend(token.map(|token| (write.group, token)));
            writes.push(write);
        }
        store.in_frame = Some(waiting);
        if self.use_engine(node, |it| it.write(&writes)).is_some() {
            let is_slow = self.now() < self.nodes[node].disk_slow_until;
            let delay = self.up_to(if is_slow { 300 * MS } else { self.plan.sync });
            self.schedule(node, delay, Task::SyncFrame);
            if !had_room {
                self.revive_pipes(|[_, to], lane| to == node && lane == Some(Lane::Data));
            }
        }
    }

    pub(super) fn sync_frame(&mut self, node: usize) {
        if self.now() < self.nodes[node].disk_hung_until {
            return self.schedule(node, 50 * MS, Task::SyncFrame);
        }
        if self.use_engine(node, Engine::sync).is_none() {
            return;
        }
        let store = &mut self.process(node).store;
        store.busy_since = None;
        for (group, token) in store.in_frame.take().into_iter().flatten() {
            self.tell(node, group, Mail::Synced(token));
        }
        self.begin_frame(node);
        match self.rng.random_range(0..64) {
            0 => self.use_engine(node, Engine::flush),
            1 => self.use_engine(node, Engine::prepare),
            2..4 => self.use_engine(node, |it| it.reclaim(true).map(drop)),
            4..20 => self.use_engine(node, Engine::index),
            _ => None,
        };
    }

    /// A disk that fails stops its node.
    fn use_engine<T>(
        &mut self,
        node: usize,
        work: impl FnOnce(&mut Engine) -> Result<T, DiskError>,
    ) -> Option<T> {
        match work(&mut self.nodes[node].process.as_mut()?.store.engine) {
            Ok(done) => return Some(done),
            Err(DiskError::Failed(_)) if self.nodes[node].is_disk_failing => {}
            Err(error) => panic!("storage: n{node} failed: {error}"),
        }
        let down_for = self.up_to(300 * MS);
        self.crash(node, MS, down_for);
        None
    }

    /// Makes the disk fail a few changes from now, in the middle of whatever it is doing.
    pub fn fail_disk(&mut self, node: usize) {
        if self.running(node).is_some() {
            self.nodes[node].is_disk_failing = true;
            let disk = &self.nodes[node].directory.disk;
            disk.fail_after(self.rng.random_range(0..8));
        }
    }

    pub fn hang_disk(&mut self, node: usize, duration: Time) {
        trace!(self, "n{node}'s disk hangs for {duration}");
        self.nodes[node].disk_hung_until = self.now() + duration;
        self.stir();
    }

    /// Flips bits in the journal. After a flush of the index, they can harm only payloads.
    pub fn rot(&mut self, node: usize, flushes: bool) {
        if self.running(node).is_none() {
            return;
        }
        trace!(self, "n{node}'s journal rots");
        let flush = |engine: &mut Engine| engine.index().and_then(|()| engine.flush());
        if flushes && self.use_engine(node, flush).is_none() {
            return;
        }
        let directory = &mut self.nodes[node].directory;
        directory.is_damaged = true;
        let mut files = directory.disk.files();
        files.retain(|file| matches!(file, MemoryFile::Segment(_)));
        for _ in 0..self.rng.random_range(1..30) {
            let file = files.choose(&mut self.rng).expect("there is a segment");
            directory.disk.flip_bit(*file, &mut self.rng);
            self.counts.note(Count::FlippedBits);
        }
    }

    /// Checks every payload of a node that may have damaged ones.
    pub fn scrub(&mut self, node: usize) {
        if self.running(node).is_some() && self.nodes[node].directory.is_damaged {
            let pass = |it: &mut Engine| it.index().and_then(|()| it.scrub(usize::MAX));
            let found = self.use_engine(node, pass).map(|done| done.damaged);
            for (group, index) in found.into_iter().flatten() {
                self.tell(node, group, Mail::Damaged(index));
            }
        }
    }

    pub fn read(&mut self, node: usize, read: &Read) -> Result<Vec<Entry>, ReadError> {
        let reading = self.use_engine(node, |it| it.read(read));
        let reading = reading.ok_or_else(|| ReadError::Failed("the node stopped".into()))?;
        if let Some(damage) = reading.damaged {
            self.tell(node, read.group, Mail::Damaged(damage.index));
        }
        reading.into_result()
    }

    pub(super) fn read_for_replica(&mut self, node: usize, read: Box<Read>, purpose: Purpose) {
        if self.has_room(node, place_of(purpose.recipient().node())) {
            self.counts.note(Count::ReadsFromDisk);
            let entries = self.read(node, &read);
            self.tell(node, read.group, Mail::Read(purpose, entries));
        } else {
            self.schedule(node, 10 * MS, Task::Read(read, purpose));
        }
    }
}
