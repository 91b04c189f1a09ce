//! Cuts the bytes of one connection into messages.

use std::io;

use bytes::{BufMut, Bytes};
use metrics::Counter;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::keep_alive::Silence;
use super::wire::{self, KEEP_ALIVE, LENGTH_BYTES, MAX_MESSAGE_BYTES};

const BUFFER_BYTES: usize = 64 << 10;
/// A longer message is read straight into its own allocation.
const LARGE_BYTES: usize = 16 << 10;
/// A large message is likely to be followed by another, of which little should be buffered.
const PEEK_BYTES: usize = 2 << 10;

pub struct Inbox<'a, R> {
    socket: R,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    taken: usize,
    after_large: bool,
    silence: &'a Silence,
    received_bytes: &'a Counter,
}

impl<'a, R: AsyncRead + Unpin> Inbox<'a, R> {
    pub fn new(socket: R, silence: &'a Silence, received_bytes: &'a Counter) -> Self {
        Self {
            socket,
            buffer: Vec::with_capacity(BUFFER_BYTES),
            taken: 0,
            after_large: false,
            silence,
            received_bytes,
        }
    }

    /// The next message, or `None` if it takes a [`Inbox::refill`] to tell.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while let Some((length, rest)) = self.buffer[self.taken..].split_first_chunk() {
            let length = u32::from_be_bytes(*length);
            if length == KEEP_ALIVE {
                self.taken += LENGTH_BYTES;
                continue;
            }
            let length = wire::check_length(length as usize, MAX_MESSAGE_BYTES)?;
            if let Some(message) = rest.get(..length) {
                self.taken += LENGTH_BYTES + length;
                return Ok(Some(Bytes::copy_from_slice(message)));
            }
            if length <= LARGE_BYTES {
                break;
            }
            let mut message = Vec::with_capacity(length);
            message.extend_from_slice(rest);
            self.taken = self.buffer.len();
            self.after_large = true;
            while message.len() < length {
                let missing = length - message.len();
                self.read(&mut message, missing).await?;
            }
            return Ok(Some(message.into()));
        }
        Ok(None)
    }

    pub async fn refill(&mut self) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.drain(..std::mem::take(&mut self.taken));
        let most = match std::mem::take(&mut self.after_large) {
            true => PEEK_BYTES,
            false => BUFFER_BYTES - buffer.len(),
        };
        self.read(&mut buffer, most).await?;
        self.buffer = buffer;
        Ok(())
    }

    async fn read(&mut self, into: &mut Vec<u8>, most: usize) -> io::Result<()> {
        let count = self.socket.read_buf(&mut into.limit(most)).await?;
        self.received_bytes.increment(count as u64);
        self.silence.note_read(count)
    }
}
