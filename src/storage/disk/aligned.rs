//! Memory that direct I/O accepts.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use rustix::io::{Errno, pread};

pub(super) const ALIGN_BYTES: usize = 4096;

/// A growing buffer that begins on a page boundary.
#[derive(Default)]
pub struct Aligned {
    /// Never grows by itself, since that could move it off the boundary.
    memory: Vec<u8>,
    start: usize,
}

impl Aligned {
    /// Reads exactly `len` bytes, into memory that was not first zeroed.
    pub(super) fn read_at(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let mut buffer = Self::default();
        buffer.make_room(len);
        while buffer.len() < len {
            let done = buffer.len();
            let spare = &mut buffer.memory.spare_capacity_mut()[..len - done];
            let count = match pread(file, spare, offset + done as u64) {
                Ok(([], _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((filled, _)) => filled.len(),
                Err(Errno::INTR) => continue,
                Err(error) => return Err(error.into()),
            };
            // SAFETY: the read has filled that much of the spare capacity.
            unsafe { buffer.memory.set_len(buffer.memory.len() + count) };
        }
        Ok(buffer)
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.make_room(self.len() + bytes.len());
        self.memory.extend_from_slice(bytes);
    }

    pub fn resize(&mut self, len: usize, fill: u8) {
        self.make_room(len);
        self.memory.resize(self.start + len, fill);
    }

    pub fn into_bytes(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..)
    }

    fn make_room(&mut self, len: usize) {
        if self.start + len <= self.memory.capacity() {
            return;
        }
        let mut memory: Vec<u8> = Vec::with_capacity(len.max(2 * self.len()) + ALIGN_BYTES);
        let start = to_boundary(&memory);
        memory.resize(start, 0);
        memory.extend_from_slice(self);
        *self = Self { memory, start };
    }
}

fn to_boundary(memory: &[u8]) -> usize {
    memory.as_ptr().addr().wrapping_neg() % ALIGN_BYTES
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}
