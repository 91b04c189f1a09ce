//! The two ways that a broker changes a batch: it stamps the time, or drops records.

use std::io::{self, Write};

use bytes::{BufMut, BytesMut};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::batch::{
    APPEND_TIME, ATTRIBUTES, MAX_TIMESTAMP, PRODUCER_ID, RECORD_COUNT, RECORDS, seal,
};
use super::snappy::XERIAL_MAGIC;
use super::{Batch, BatchError, Codec, Record, wire};
use crate::ids::Timestamp;

/// Records are compressed about this much at a time. It is also a block of Snappy.
const PIECE_BYTES: usize = 32 << 10;

impl Batch {
    /// The time of all its records, if the broker gave it.
    pub fn append_time(&self) -> Option<Timestamp> {
        (self.attributes() & APPEND_TIME != 0).then_some(self.header().max_timestamp)
    }

    pub fn with_append_time(&self, now: Timestamp) -> Result<Self, BatchError> {
        let mut bytes = BytesMut::from(&self.bytes()[..]);
        (&mut bytes[ATTRIBUTES..]).put_i16(self.attributes() | APPEND_TIME);
        (&mut bytes[MAX_TIMESTAMP..PRODUCER_ID]).put_i64(now.0);
        Self::split_first(&mut seal(bytes))
    }

    /// The batch with only the records that `keep` chooses, or `None` if it chooses none. It
    /// spans the same offsets and sequence numbers, and has the same codec.
    pub fn retain(
        &self,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> Result<Option<Self>, BatchError> {
        let (mut kept, mut latest) = (Vec::new(), None);
        for record in self.records() {
            let record = record?;
            let stays = keep(&record);
            latest = latest.max(stays.then_some(record.timestamp));
            kept.push(stays);
        }
        let count = kept.iter().filter(|&&stays| stays).count();
        let Some(latest) = latest.filter(|_| count < kept.len()) else {
            return Ok(latest.map(|_| self.clone()));
        };

        let mut head = BytesMut::from(&self.bytes()[..RECORDS]);
        (&mut head[MAX_TIMESTAMP..PRODUCER_ID]).put_i64(latest.0);
        (&mut head[RECORD_COUNT..]).put_i32(count as i32);
        let failed = |error: io::Error| {
            BatchError::Invalid(format!("the batch cannot be compressed again: {error}"))
        };
        let mut encoder = Encoder::after(head, self.codec()).map_err(failed)?;
        let (base_offset, base_timestamp) = (self.header().base_offset, self.base_timestamp());
        let mut piece = BytesMut::new();
        for (record, _) in self.records().zip(kept).filter(|(_, stays)| *stays) {
            let record = record?;
            let timestamp_delta = record.timestamp.0.wrapping_sub(base_timestamp.0);
            wire::write(
                &mut piece,
                &record,
                record.offset.0 - base_offset.0,
                timestamp_delta,
            );
            if piece.len() >= PIECE_BYTES {
                encoder.write(&piece).map_err(failed)?;
                piece.clear();
            }
        }
        encoder.write(&piece).map_err(failed)?;
        Self::split_first(&mut seal(encoder.finish().map_err(failed)?)).map(Some)
    }
}

type Sink = bytes::buf::Writer<BytesMut>;

enum Encoder {
    None(Sink),
    Gzip(flate2::write::GzEncoder<Sink>),
    Snappy(BytesMut, Box<snap::raw::Encoder>),
    Lz4(FrameEncoder<Sink>),
    Zstd(zstd::Encoder<'static, Sink>),
}

impl Encoder {
    fn after(mut head: BytesMut, codec: Codec) -> io::Result<Self> {
        Ok(match codec {
            Codec::None => Self::None(head.writer()),
            Codec::Gzip => Self::Gzip(flate2::write::GzEncoder::new(
                head.writer(),
                Default::default(),
            )),
            Codec::Snappy => {
                head.put_slice(XERIAL_MAGIC);
                head.put_u32(1); // The version.
                head.put_u32(1); // The oldest version that can read it.
                Self::Snappy(head, Box::new(snap::raw::Encoder::new()))
            }
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                Self::Lz4(FrameEncoder::with_frame_info(frame, head.writer()))
            }
            Codec::Zstd => Self::Zstd(zstd::Encoder::new(head.writer(), 0)?),
        })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(sink) => sink.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Lz4(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Snappy(out, encoder) => bytes.chunks(PIECE_BYTES).try_for_each(|piece| {
                let block = encoder.compress_vec(piece)?;
                out.put_u32(block.len() as u32);
                out.put_slice(&block);
                Ok(())
            }),
        }
    }

    fn finish(self) -> io::Result<BytesMut> {
        Ok(match self {
            Self::None(sink) => sink.into_inner(),
            Self::Gzip(encoder) => encoder.finish()?.into_inner(),
            Self::Snappy(out, _) => out,
            Self::Lz4(encoder) => encoder.finish()?.into_inner(),
            Self::Zstd(encoder) => encoder.finish()?.into_inner(),
        })
    }
}
