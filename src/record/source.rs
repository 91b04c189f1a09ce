//! Where the bytes of a batch's records come from, so that one parser both checks and reads them.

use std::io::{BufRead, BufReader};

use bytes::Bytes;

use super::BatchError;
use super::codec::{Codec, Decoder};
use super::wire::malformed;

const BUFFER_BYTES: usize = 32 << 10;

pub trait Source {
    /// What becomes of a key or a value: nothing, if the records are only being checked.
    type Field;

    fn byte(&mut self) -> Result<u8, BatchError>;
    fn field(&mut self, length: usize) -> Result<Self::Field, BatchError>;
    /// How many bytes have been read.
    fn position(&self) -> usize;
    fn at_end(&mut self) -> Result<bool, BatchError>;
}

fn cut_short() -> BatchError {
    malformed("runs past the end of its batch")
}

/// Skims records that are not compressed.
pub struct Plain<B> {
    bytes: B,
    position: usize,
}

impl<B> Plain<B> {
    pub fn new(bytes: B) -> Self {
        Self { bytes, position: 0 }
    }
}

impl<B: AsRef<[u8]>> Source for Plain<B> {
    type Field = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = self.bytes.as_ref().get(self.position);
        self.position += 1;
        byte.copied().ok_or_else(cut_short)
    }

    #[inline(always)]
    fn field(&mut self, length: usize) -> Result<(), BatchError> {
        self.position = self.position.saturating_add(length);
        if self.position > self.bytes.as_ref().len() {
            return Err(cut_short());
        }
        Ok(())
    }

    fn position(&self) -> usize {
        self.position
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.position == self.bytes.as_ref().len())
    }
}

/// Skims compressed records, a buffer at a time.
pub struct Decompressed {
    reader: BufReader<Box<Decoder>>,
    codec: Codec,
    position: usize,
    limit_bytes: usize,
}

impl Decompressed {
    pub fn new(codec: Codec, compressed: Bytes, limit_bytes: usize) -> Result<Self, BatchError> {
        let decoder = Decoder::new(codec, compressed).map_err(|error| codec.failure(&error))?;
        Ok(Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(decoder)),
            codec,
            position: 0,
            limit_bytes,
        })
    }

    #[inline(always)]
    fn buffered(&mut self) -> Result<&[u8], BatchError> {
        let codec = self.codec;
        self.reader
            .fill_buf()
            .map_err(|error| codec.failure(&error))
    }

    /// Checks a length as soon as it is claimed, so that most bombs are never decompressed.
    #[inline(always)]
    fn claim(&mut self, length: usize) -> Result<(), BatchError> {
        self.position = self.position.saturating_add(length);
        if self.position > self.limit_bytes {
            return Err(BatchError::TooLarge(format!(
                "the batch decompresses to more than the limit of {} bytes",
                self.limit_bytes
            )));
        }
        Ok(())
    }

    pub fn pass(&mut self, mut length: usize, mut to: impl FnMut(&[u8])) -> Result<(), BatchError> {
        self.claim(length)?;
        while length > 0 {
            let buffered = self.buffered()?;
            let taken = buffered.len().min(length);
            if taken == 0 {
                return Err(cut_short());
            }
            to(&buffered[..taken]);
            self.reader.consume(taken);
            length -= taken;
        }
        Ok(())
    }
}

impl Source for Decompressed {
    type Field = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.claim(1)?;
        let byte = *self.buffered()?.first().ok_or_else(cut_short)?;
        self.reader.consume(1);
        Ok(byte)
    }

    fn field(&mut self, length: usize) -> Result<(), BatchError> {
        self.pass(length, |_| {})
    }

    fn position(&self) -> usize {
        self.position
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.buffered()?.is_empty())
    }
}

/// Reads the records of a stored batch, and keeps their fields.
pub enum Kept {
    Plain(Plain<Bytes>),
    Decompressed(Decompressed),
}

impl Kept {
    pub fn new(codec: Codec, body: Bytes) -> Result<Self, BatchError> {
        match codec {
            Codec::None => Ok(Self::Plain(Plain::new(body))),
            // The batch met the limit that held when it was written.
            _ => Decompressed::new(codec, body, usize::MAX).map(Self::Decompressed),
        }
    }
}

impl Source for Kept {
    type Field = Bytes;

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        match self {
            Self::Plain(source) => source.byte(),
            Self::Decompressed(source) => source.byte(),
        }
    }

    fn field(&mut self, length: usize) -> Result<Bytes, BatchError> {
        match self {
            Self::Plain(source) => {
                let start = source.position;
                source.field(length)?;
                Ok(source.bytes.slice(start..source.position))
            }
            Self::Decompressed(source) => {
                // The length was validated, and growing by doubling would take twice the memory.
                let mut field = Vec::with_capacity(length);
                source.pass(length, |piece| field.extend_from_slice(piece))?;
                Ok(field.into())
            }
        }
    }

    fn position(&self) -> usize {
        match self {
            Self::Plain(source) => source.position(),
            Self::Decompressed(source) => source.position(),
        }
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        match self {
            Self::Plain(source) => source.at_end(),
            Self::Decompressed(source) => source.at_end(),
        }
    }
}
