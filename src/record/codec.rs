//! The four compression codecs, each as a stream whose memory has a fixed bound.

use std::io::{self, Read};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};

use super::BatchError;
use super::snappy::Snappy;

/// How far back compressed data may refer: 8 MiB, which zstd's levels up to 19 keep within.
pub const WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub(super) fn from_id(id: i16) -> Option<Self> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd]
            .into_iter()
            .find(|codec| *codec as i16 == id)
    }

    /// The checksum held, so the client made these bytes, and a retry would not help it.
    #[cold]
    pub(super) fn failure(self, error: &io::Error) -> BatchError {
        BatchError::Invalid(format!(
            "the batch does not decompress as {self:?}: {error}"
        ))
    }
}

pub enum Decoder {
    None(Reader<Bytes>),
    Gzip(flate2::bufread::GzDecoder<Reader<Bytes>>),
    Snappy(Snappy),
    Lz4(lz4_flex::frame::FrameDecoder<Unfinished>),
    Zstd(zstd::Decoder<'static, Reader<Bytes>>),
}

impl Decoder {
    pub fn new(codec: Codec, input: Bytes) -> io::Result<Self> {
        Ok(match codec {
            Codec::None => Self::None(input.reader()),
            Codec::Gzip => Self::Gzip(flate2::bufread::GzDecoder::new(input.reader())),
            Codec::Snappy => Self::Snappy(Snappy::new(input)),
            Codec::Lz4 => Self::Lz4(lz4_flex::frame::FrameDecoder::new(Unfinished(input))),
            Codec::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input.reader())?;
                decoder.window_log_max(WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
        })
    }
}

impl Read for Decoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        // Consumers disagree about what follows a gzip member or an LZ4 frame, so nothing may.
        let (read, unread) = match self {
            Self::None(decoder) => return decoder.read(out),
            Self::Snappy(decoder) => return decoder.read(out),
            Self::Zstd(decoder) => return decoder.read(out),
            Self::Gzip(decoder) => (decoder.read(out)?, decoder.get_ref().get_ref().len()),
            Self::Lz4(decoder) => (decoder.read(out)?, decoder.get_ref().0.len()),
        };
        if read == 0 && unread > 0 {
            return Err(io::Error::other("bytes follow the end of the data"));
        }
        Ok(read)
    }
}

/// Input that may not run out. `lz4_flex` would accept a frame with no end mark, on which
/// consumers fail.
pub struct Unfinished(Bytes);

impl Read for Unfinished {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !out.is_empty() {
            return Err(io::Error::other("the frame is cut short"));
        }
        (&mut self.0).reader().read(out)
    }
}
