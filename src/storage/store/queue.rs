//! What waits for the writer.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::Synced;
use crate::storage::engine::Chore;
use crate::storage::{Change, Entry, Write};

/// About what a job, a change, an entry or a key costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 80;

pub enum Job {
    Write(Write, Option<(Arc<dyn Synced>, u64)>),
    Chore(Chore),
    Barrier(oneshot::Sender<()>),
}

impl Job {
    pub fn size_bytes(&self) -> usize {
        let Self::Write(write, _) = self else {
            return OVERHEAD_BYTES;
        };
        let entry = |entry: &Entry| OVERHEAD_BYTES + entry.payload.len();
        let key = |key: &[u8], value: &[u8]| OVERHEAD_BYTES + key.len() + value.len();
        let sizes = write.changes.iter().map(|change| match change {
            Change::Append(entries) | Change::Stage(entries) => entries.iter().map(entry).sum(),
            Change::Repair(repaired) => entry(repaired),
            Change::Checkpoint { keys, .. } => keys
                .iter()
                .map(|(name, value)| key(name, value.as_deref().unwrap_or_default()))
                .sum(),
            Change::Install { keys, .. } => keys.iter().map(|(name, value)| key(name, value)).sum(),
            _ => OVERHEAD_BYTES,
        });
        OVERHEAD_BYTES + sizes.sum::<usize>()
    }

    /// Tells whoever waits that the job is on disk.
    pub fn finish(self) {
        match self {
            Self::Write(_, Some((listener, token))) => listener.synced(token),
            Self::Barrier(done) => done.send(()).unwrap_or(()),
            Self::Write(_, None) | Self::Chore(_) => {}
        }
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with its size.
    jobs: VecDeque<(Job, usize)>,
    closed: bool,
}

impl Queue {
    pub fn push(&self, job: Job, bytes: usize) {
        let mut state = self.state.lock();
        if !state.closed {
            state.jobs.push_back((job, bytes));
            drop(state);
            self.filled.notify_one();
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_one();
    }

    /// Closes the queue, and drops what is in it, so that nobody waits for a failed writer.
    pub fn abandon(&self) {
        self.close();
        let jobs = std::mem::take(&mut self.state.lock().jobs);
        drop(jobs);
    }

    /// Waits for jobs, moves a frame's worth to `taken`, and returns their size. `None` once the
    /// queue is closed and empty.
    pub fn take(&self, frame_bytes: usize, taken: &mut Vec<Job>) -> Option<usize> {
        let mut state = self.state.lock();
        while state.jobs.is_empty() {
            if state.closed {
                return None;
            }
            self.filled.wait(&mut state);
        }
        let mut total = 0;
        while total < frame_bytes
            && let Some((job, bytes)) = state.jobs.pop_front()
        {
            taken.push(job);
            total += bytes;
        }
        Some(total)
    }
}
