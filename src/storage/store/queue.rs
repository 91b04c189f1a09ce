//! What waits for the writer.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashSet;
use tokio::sync::oneshot;

use super::Synced;
use crate::ids::GroupId;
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
            Change::Append(entries) | Change::Stage(entries) | Change::Rewrite(entries) => {
                entries.iter().map(entry).sum()
            }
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

    /// Whether this is a term or a vote, with at most a new leader's empty entry.
    fn is_urgent(&self) -> bool {
        let Self::Write(Write { changes, .. }, _) = self else {
            return false;
        };
        let is_light = |change: &Change| match change {
            Change::HardState(_) => true,
            Change::Append(entries) => entries.iter().all(|entry| entry.payload.is_empty()),
            _ => false,
        };
        changes.iter().all(is_light) && changes.iter().any(|c| matches!(c, Change::HardState(_)))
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
    /// False only if none of the jobs is urgent.
    has_urgent: bool,
    closed: bool,
}

impl State {
    /// Lets votes pass a backlog of records, so that load does not slow elections. None passes a
    /// write of its own group, one with its own listener, or one of the node's own keys.
    fn take_urgent(&mut self, max_bytes: usize, taken: &mut Vec<Job>) -> usize {
        let (mut groups, mut listeners) = (FxHashSet::default(), FxHashSet::default());
        let mut total = 0;
        self.has_urgent = false;
        for _ in 0..self.jobs.len() {
            let Some((job, bytes)) = self.jobs.pop_front() else {
                break;
            };
            if let Job::Write(Write { group, .. }, notify) = &job {
                let listener = notify.as_ref().map(|(one, _)| Arc::as_ptr(one).addr());
                let held = total >= max_bytes
                    || groups.contains(group)
                    || groups.contains(&GroupId::NODE)
                    || listener.is_some_and(|one| listeners.contains(&one));
                let urgent = job.is_urgent();
                if urgent && !held {
                    taken.push(job);
                    total += bytes;
                    continue;
                }
                self.has_urgent |= urgent;
                groups.insert(*group);
                listeners.extend(listener);
            }
            self.jobs.push_back((job, bytes));
        }
        total
    }
}

impl Queue {
    pub fn push(&self, job: Job, bytes: usize) {
        let urgent = job.is_urgent();
        let mut state = self.state.lock();
        if !state.closed {
            state.has_urgent |= urgent;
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
        if state.has_urgent {
            total += state.take_urgent(frame_bytes, taken);
        }
        Some(total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::HardState;

    #[test]
    fn a_vote_passes_a_backlog_but_not_its_own_group_or_the_keys_of_the_node() {
        let queue = Queue::default();
        let vote = Change::HardState(HardState::default());
        for (group, change, bytes) in [
            (2, Change::Destroy, 100),
            (3, Change::Destroy, 100),
            (3, vote.clone(), 1),
            (4, vote.clone(), 1),
            (0, Change::Destroy, 100),
            (5, vote, 1),
        ] {
            let (group, changes) = (GroupId(group), vec![change]);
            queue.push(Job::Write(Write { group, changes }, None), bytes);
        }
        queue.close();
        let group = |job| match job {
            Job::Write(write, _) => write.group.0,
            _ => unreachable!(),
        };
        let frames = std::iter::from_fn(|| {
            let mut taken = Vec::new();
            queue.take(100, &mut taken)?;
            Some(taken.into_iter().map(group).collect::<Vec<_>>())
        });
        assert_eq!(Vec::from_iter(frames), [[2, 4], [3, 3], [0, 5]]);
    }
}
