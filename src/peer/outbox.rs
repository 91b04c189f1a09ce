//! The queue of one lane to one peer, and the loop that writes it out.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use metrics::Counter;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use super::budget::Tally;
use super::wire::{KEEP_ALIVE, LENGTH_BYTES, MAX_MESSAGE_BYTES};
use super::{Outgoing, SendError};
use crate::fault::Switch;

/// A shorter piece is cheaper to copy than to give a slice of its own.
const COPY_BELOW_BYTES: usize = 2 << 10;
/// Keeps the buffer of copied pieces from growing by reallocation.
const RUN_BYTES: usize = 64 << 10;
const SLICES_PER_WRITE: usize = 256;

pub struct Outbox {
    /// Messages are accepted while less than this waits, so one of any size can always pass.
    /// It changes only under `queue`'s lock.
    limit_bytes: AtomicUsize,
    /// `None` while the lane is not connected.
    queue: Mutex<Option<Queue>>,
    /// Counts what waits here, with whatever else shares its limit.
    tally: Tally,
    filled: Notify,
    drained: Notify,
    sent_bytes: Counter,
    /// Holds back what is queued.
    pub switch: Switch,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Bytes>,
    /// Small pieces, which follow `chunks`.
    run: BytesMut,
    /// Includes what the writer has taken and not yet written.
    waiting_bytes: usize,
}

impl Queue {
    fn append(&mut self, piece: impl AsRef<[u8]> + Into<Bytes>) {
        if piece.as_ref().len() < COPY_BELOW_BYTES {
            self.run.put_slice(piece.as_ref());
            if self.run.len() >= RUN_BYTES {
                self.end_run();
            }
        } else {
            self.end_run();
            self.chunks.push_back(piece.into());
        }
    }

    fn end_run(&mut self) {
        if !self.run.is_empty() {
            self.chunks.push_back(self.run.split().freeze());
        }
    }
}

impl Outbox {
    pub fn new(limit_bytes: usize, tally: Tally, sent_bytes: Counter) -> Self {
        Self {
            limit_bytes: limit_bytes.into(),
            queue: Mutex::new(None),
            tally,
            filled: Notify::new(),
            drained: Notify::new(),
            sent_bytes,
            switch: Switch::default(),
        }
    }

    fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    /// What is already waiting stays, even above a lower limit.
    pub fn set_limit(&self, limit_bytes: usize) {
        let _queue = self.queue.lock();
        if self.limit_bytes.swap(limit_bytes, Relaxed) < limit_bytes {
            self.drained.notify_waiters();
        }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.queue.lock().as_ref().map_or(0, |it| it.waiting_bytes)
    }

    fn replace_queue(&self, new: Option<Queue>) {
        let old = std::mem::replace(&mut *self.queue.lock(), new);
        self.tally.remove(old.map_or(0, |it| it.waiting_bytes));
    }

    pub fn open(&self) {
        self.replace_queue(Some(Queue::default()));
    }

    /// Drops whatever is waiting.
    pub fn close(&self) {
        self.replace_queue(None);
        self.drained.notify_waiters();
    }

    pub fn push(&self, message: Outgoing) -> Result<(), SendError> {
        self.push_below(self.limit_bytes(), &[], &mut Some(message))
    }

    /// Queues `prefix` and `message` as one, waiting for room if need be.
    pub async fn push_patiently(&self, prefix: &[u8], message: Outgoing) -> Result<(), SendError> {
        let fits = prefix.len() + message.len_bytes() <= MAX_MESSAGE_BYTES;
        let mut message = Some(message);
        loop {
            match self.push_below(self.limit_bytes(), prefix, &mut message) {
                Err(SendError::Full) if fits => self.room().await,
                outcome => return outcome,
            }
        }
    }

    /// Queues a few bytes that cannot wait, in a reserve above the limit.
    pub fn push_notice(&self, notice: &[u8]) -> Result<(), SendError> {
        let limit_bytes = 2 * self.limit_bytes() + MAX_MESSAGE_BYTES;
        self.push_below(limit_bytes, notice, &mut Some(Outgoing::default()))
    }

    /// Takes the message only if it is accepted.
    fn push_below(
        &self,
        limit_bytes: usize,
        prefix: &[u8],
        message: &mut Option<Outgoing>,
    ) -> Result<(), SendError> {
        let length = prefix.len() + message.as_ref().map_or(0, Outgoing::len_bytes);
        let mut guard = self.queue.lock();
        let queue = guard.as_mut().ok_or(SendError::NotConnected)?;
        let fits = queue.waiting_bytes < limit_bytes && length <= MAX_MESSAGE_BYTES;
        let message = message.take_if(|_| fits).ok_or(SendError::Full)?;
        let was_idle = queue.waiting_bytes == 0;
        queue.waiting_bytes += LENGTH_BYTES + length;
        self.tally.add(LENGTH_BYTES + length);
        queue.run.put_u32(length as u32);
        queue.run.put_slice(prefix);
        queue.append(message.head);
        for payload in message.payloads {
            queue.append(payload);
        }
        drop(guard);
        if was_idle {
            self.filled.notify_one();
        }
        Ok(())
    }

    pub fn keep_alive(&self) {
        let mut guard = self.queue.lock();
        if let Some(queue) = guard.as_mut().filter(|queue| queue.waiting_bytes == 0) {
            queue.run.put_u32(KEEP_ALIVE);
            queue.waiting_bytes = LENGTH_BYTES;
            self.tally.add(LENGTH_BYTES);
            self.filled.notify_one();
        }
    }

    /// Waits until the queue is under half full, or closed.
    pub async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            let waiting_bytes = self.queue.lock().as_ref().map(|queue| queue.waiting_bytes);
            if waiting_bytes.is_none_or(|bytes| self.is_roomy(bytes)) {
                return;
            }
            drained.await;
        }
    }

    fn is_roomy(&self, waiting_bytes: usize) -> bool {
        waiting_bytes <= self.limit_bytes() / 2
    }

    /// Writes whatever is queued, until the socket fails.
    pub async fn write_to(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut chunks = VecDeque::new();
        loop {
            if let Some(queue) = self.queue.lock().as_mut() {
                queue.end_run();
                chunks.append(&mut queue.chunks);
            }
            if chunks.is_empty() {
                self.filled.notified().await;
                continue;
            }
            self.switch.pass().await;
            let first = chunks.iter().take(SLICES_PER_WRITE);
            let slices: Vec<_> = first.map(|chunk| IoSlice::new(chunk)).collect();
            let written = socket.write_vectored(&slices).await?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            socket.flush().await?;
            discard(&mut chunks, written);
            self.release(written);
        }
    }

    fn release(&self, written_bytes: usize) {
        self.sent_bytes.increment(written_bytes as u64);
        if let Some(queue) = self.queue.lock().as_mut() {
            let was_roomy = self.is_roomy(queue.waiting_bytes);
            queue.waiting_bytes -= written_bytes;
            self.tally.remove(written_bytes);
            if !was_roomy && self.is_roomy(queue.waiting_bytes) {
                self.drained.notify_waiters();
            }
        }
    }
}

fn discard(chunks: &mut VecDeque<Bytes>, mut count: usize) {
    while let Some(first) = chunks.front_mut() {
        if count < first.len() {
            return first.advance(count);
        }
        count -= first.len();
        chunks.pop_front();
    }
}
