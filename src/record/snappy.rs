//! Snappy as Kafka's clients write it: one raw block, or blocks in xerial's framing.
//!
//! The `snap` crate needs room for a whole block, and a block can be twenty times its input. So
//! it decodes the ordinary ones, and a larger one is decoded here, through a window.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::codec::WINDOW_LOG;

pub const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;
const WHOLE_BLOCK_BYTES: usize = 2 << 20;
const WINDOW_BYTES: usize = 1 << WINDOW_LOG;
const STEP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Snappy {
    /// The blocks not yet begun.
    input: Bytes,
    framed: bool,
    /// What is left of a large block, and how many bytes it has yet to give.
    block: Bytes,
    owed_bytes: usize,
    output: Vec<u8>,
    read_bytes: usize,
}

impl Snappy {
    pub fn new(mut input: Bytes) -> Self {
        let framed = input.len() >= XERIAL_HEADER_BYTES && input.starts_with(XERIAL_MAGIC);
        if framed {
            input.advance(XERIAL_HEADER_BYTES);
        }
        Self {
            input,
            framed,
            ..Self::default()
        }
    }

    fn begin_block(&mut self) -> io::Result<()> {
        let length = match self.framed {
            true => self.input.try_get_u32()? as usize,
            false => self.input.len(),
        };
        let mut block = take(&mut self.input, length)?;
        let claimed_bytes = snap::raw::decompress_len(&block)?;
        // The densest element gives 64 bytes for 3.
        if claimed_bytes / 22 > block.len() {
            return Err(io::Error::other("a block claims more than it could hold"));
        }
        self.read_bytes = 0;
        if claimed_bytes <= WHOLE_BLOCK_BYTES {
            self.output.resize(claimed_bytes, 0);
            snap::raw::Decoder::new().decompress(&block, &mut self.output)?;
        } else {
            while block.try_get_u8()? >= 0x80 {}
            self.output.clear();
            (self.block, self.owed_bytes) = (block, claimed_bytes);
        }
        Ok(())
    }

    fn continue_block(&mut self) -> io::Result<()> {
        if self.output.len() > WINDOW_BYTES + WINDOW_BYTES / 2 {
            self.output.drain(..self.output.len() - WINDOW_BYTES);
            self.read_bytes = WINDOW_BYTES;
        }
        while self.owed_bytes > 0 && self.output.len() < self.read_bytes + STEP_BYTES {
            let given_bytes = self.decode_element()?;
            self.owed_bytes = (self.owed_bytes.checked_sub(given_bytes))
                .ok_or_else(|| io::Error::other("a block holds more than it claims"))?;
        }
        if self.owed_bytes == 0 && !self.block.is_empty() {
            return Err(io::Error::other("bytes follow the end of a block"));
        }
        Ok(())
    }

    fn decode_element(&mut self) -> io::Result<usize> {
        let tag = usize::from(self.block.try_get_u8()?);
        let mut number = |bytes| self.block.try_get_uint_le(bytes).map(|n| n as usize);
        let (kind, upper) = (tag & 3, tag >> 2);
        let (length, distance) = match kind {
            0 => {
                let length = 1 + if upper < 60 {
                    upper
                } else {
                    number(upper - 59)?
                };
                self.output
                    .extend_from_slice(&take(&mut self.block, length)?);
                return Ok(length);
            }
            1 => (4 + (upper & 7), (upper >> 3) << 8 | number(1)?),
            2 => (1 + upper, number(2)?),
            _ => (1 + upper, number(4)?),
        };
        if distance == 0 || distance > self.output.len().min(WINDOW_BYTES) {
            return Err(io::Error::other("a copy reaches too far back"));
        }
        // A copy may overlap its own output, and then repeats it.
        let (from, end) = (self.output.len() - distance, self.output.len() + length);
        while self.output.len() < end {
            let run = (end - self.output.len()).min(self.output.len() - from);
            self.output.extend_from_within(from..from + run);
        }
        Ok(length)
    }
}

fn take(input: &mut Bytes, length: usize) -> io::Result<Bytes> {
    if length > input.len() {
        return Err(io::Error::other("a block is cut short"));
    }
    Ok(input.split_to(length))
}

impl Read for Snappy {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.read_bytes == self.output.len() {
            if self.owed_bytes > 0 {
                self.continue_block()?;
            } else if self.input.is_empty() {
                return Ok(0);
            } else {
                self.begin_block()?;
            }
        }
        let read = (&self.output[self.read_bytes..]).read(out)?;
        self.read_bytes += read;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_block_larger_than_the_window_is_decoded_without_being_held_whole() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut piece = Vec::new();
        while piece.len() < 100_000 {
            let word: Vec<u8> = (0..rng.random_range(1..400))
                .map(|_| rng.random())
                .collect();
            piece.extend(word.repeat(rng.random_range(1..4)));
            piece.extend([7].repeat(rng.random_range(0..300)));
        }
        let text = piece.repeat(200);
        let block = snap::raw::Encoder::new().compress_vec(&text).unwrap();

        let (mut snappy, mut decoded) = (Snappy::new(block.into()), Vec::new());
        snappy.read_to_end(&mut decoded).unwrap();
        assert!(decoded == text);
        assert!(snappy.output.len() < 2 * WINDOW_BYTES);
    }

    #[test]
    fn a_block_that_lies_about_its_length_allocates_nothing() {
        let mut snappy = Snappy::new(Bytes::from_static(b"\xff\xff\xff\x7f\x00a"));
        assert!(snappy.read(&mut [0]).is_err());
        assert_eq!(snappy.output.capacity(), 0);
    }
}
