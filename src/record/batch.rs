//! A batch: its fixed header, and the rules that a client's batch must keep.

use bytes::{BufMut, Bytes, BytesMut};

use super::codec::Codec;
use super::source::{Decompressed, Kept, Plain, Source};
use super::{BatchError, Header, Limits, Record, Sequence, wire};
use crate::ids::{Offset, ProducerId, Term, Timestamp};

// Where each field of the header begins.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
pub(super) const MAX_TIMESTAMP: usize = 35;
pub(super) const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
pub(super) const RECORD_COUNT: usize = 57;
pub(super) const RECORDS: usize = 61;

const FORMAT: u8 = 2;
const CODEC_BITS: i16 = 0b111;
pub(super) const APPEND_TIME: i16 = 1 << 3;
pub(super) const TRANSACTIONAL: i16 = 1 << 4;
pub(super) const CONTROL: i16 = 1 << 5;
/// The attributes that a client may not set, and why.
const REFUSED_ATTRIBUTES: [(i16, &str); 3] = [
    (CONTROL, "clients may not write control batches"),
    (
        APPEND_TIME,
        "clients may not mark a batch with log-append time",
    ),
    (1 << 6, "clients may not set a batch's delete horizon"),
];

/// One whole batch that is known to be sound.
#[derive(Clone, Debug)]
pub struct Batch {
    /// At least a header long.
    bytes: Bytes,
    header: Header,
    codec: Codec,
    census: Census,
}

/// What a topic's settings may object to. Known only of a batch that was validated or built.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub has_keyless: bool,
    /// The earliest time, among the records that have one.
    pub earliest: Option<Timestamp>,
}

impl Census {
    #[inline(always)]
    fn count(&mut self, has_key: bool, time: Timestamp) {
        self.has_keyless |= !has_key;
        if time != Timestamp::NONE {
            self.earliest = Some(self.earliest.map_or(time, |earliest| earliest.min(time)));
        }
    }
}

impl Batch {
    pub const HEADER_BYTES: usize = RECORDS;

    /// Checks everything about the one batch that a client sent. Slow if it is compressed.
    pub fn validate(mut bytes: Bytes, limits: Limits) -> Result<Self, BatchError> {
        if bytes.len() > limits.batch_bytes {
            return Err(BatchError::TooLarge(format!(
                "the batch is {} bytes, and the limit is {}",
                bytes.len(),
                limits.batch_bytes
            )));
        }
        let batch = Self::split_first(&mut bytes).map_err(|error| match error {
            // Clients retry after corruption, and a batch that was sent short would stay so.
            BatchError::Corrupt(why) if is_cut_short(&bytes) => BatchError::Invalid(why),
            error => error,
        })?;
        if checksum(&batch.bytes) != field(&batch.bytes, CRC) {
            return Err(BatchError::Corrupt("the batch fails its checksum".into()));
        }
        if !bytes.is_empty() {
            return Err(BatchError::Invalid(
                "a partition takes exactly one batch in each request".into(),
            ));
        }
        batch.check_header()?;
        let (max_timestamp, census) = if batch.is_compressed() {
            let body = batch.bytes.slice(RECORDS..);
            let limit_bytes = limits.decompressed_bytes;
            batch.check_records(Decompressed::new(batch.codec, body, limit_bytes)?)?
        } else {
            batch.check_records(Plain::new(&batch.bytes[RECORDS..]))?
        };
        Ok(Self { census, ..batch }.with_max_timestamp(max_timestamp))
    }

    /// The codec that unchecked bytes name, if they are long enough to name one that exists.
    pub fn peek_codec(bytes: &[u8]) -> Option<Codec> {
        let header = bytes.get(..RECORDS)?;
        Codec::from_id(i16::from_be_bytes(field(header, ATTRIBUTES)) & CODEC_BITS)
    }

    /// The sequence that unchecked bytes name, if they name a producer.
    pub fn peek_sequence(bytes: &[u8]) -> Option<Sequence> {
        let header = bytes.get(..RECORDS)?;
        let producer = ProducerId(i64::from_be_bytes(field(header, PRODUCER_ID)));
        (producer.0 >= 0).then(|| Sequence {
            producer,
            epoch: i16::from_be_bytes(field(header, PRODUCER_EPOCH)),
            first: i32::from_be_bytes(field(header, BASE_SEQUENCE)),
        })
    }

    /// Builds an uncompressed batch of at least one record. Their offsets are ignored.
    pub fn build(records: &[Record], sequence: Option<Sequence>) -> Self {
        assert!(!records.is_empty(), "a batch holds at least one record");
        let base_timestamp = records[0].timestamp;
        let timestamps = records.iter().map(|record| record.timestamp);
        let header = Header {
            base_offset: Offset(0),
            offset_count: records.len() as i32,
            max_timestamp: timestamps.fold(base_timestamp, Timestamp::max),
            sequence,
        };
        Self::assemble(header, base_timestamp, records)
    }

    /// The records of sound, uncompressed batches as one, or `None` if there are none.
    pub fn merge<'a>(batches: impl Iterator<Item = &'a Self>, sequence: Sequence) -> Option<Self> {
        let (mut records, mut append_time) = (Vec::new(), None);
        for batch in batches {
            records.extend(batch.records().flatten());
            append_time = append_time.max(batch.append_time());
        }
        let merged = (!records.is_empty()).then(|| Self::build(&records, Some(sequence)))?;
        let stamped = append_time.and_then(|time| merged.with_append_time(time).ok());
        Some(stamped.unwrap_or(merged))
    }

    /// Copies the batch only if its bytes are shared.
    pub fn with_sequence(mut self, sequence: Sequence) -> Self {
        let mut bytes = BytesMut::from(self.bytes);
        let mut fields = &mut bytes[PRODUCER_ID..RECORD_COUNT];
        fields.put_i64(sequence.producer.0);
        fields.put_i16(sequence.epoch);
        fields.put_i32(sequence.first);
        self.bytes = seal(bytes);
        self.header.sequence = Some(sequence);
        self
    }

    /// A batch without records, which moves a consumer from `from` towards `to`.
    pub fn gap(from: Offset, to: Offset) -> Self {
        let header = Header {
            base_offset: from,
            offset_count: i32::try_from(to.0 - from.0).unwrap_or(i32::MAX),
            max_timestamp: Timestamp::NONE,
            sequence: None,
        };
        Self::assemble(header, Timestamp::NONE, &[])
    }

    fn assemble(header: Header, base_timestamp: Timestamp, records: &[Record]) -> Self {
        let (sequence, mut census) = (header.sequence, Census::default());
        let most_bytes: usize = records.iter().map(wire::most_bytes).sum();
        let mut out = BytesMut::with_capacity(RECORDS + most_bytes);
        out.put_i64(header.base_offset.0);
        out.put_i32(0); // The length, filled in by `seal`.
        out.put_i32(-1); // The leader epoch.
        out.put_u8(FORMAT);
        out.put_u32(0); // The checksum, filled in by `seal`.
        out.put_i16(0); // The attributes.
        out.put_i32(header.offset_count - 1);
        out.put_i64(base_timestamp.0);
        out.put_i64(header.max_timestamp.0);
        out.put_i64(sequence.map_or(-1, |sequence| sequence.producer.0));
        out.put_i16(sequence.map_or(-1, |sequence| sequence.epoch));
        out.put_i32(sequence.map_or(-1, |sequence| sequence.first));
        out.put_i32(records.len() as i32);
        for (offset_delta, record) in (0..).zip(records) {
            let timestamp_delta = record.timestamp.0.wrapping_sub(base_timestamp.0);
            wire::write(&mut out, record, offset_delta, timestamp_delta);
            census.count(record.key.is_some(), record.timestamp);
        }
        Self {
            bytes: seal(out),
            header,
            codec: Codec::None,
            census,
        }
    }

    /// Splits batches that were validated before they were stored. Checks only their framing.
    pub fn split(mut stored: Bytes) -> impl Iterator<Item = Result<Self, BatchError>> {
        std::iter::from_fn(move || {
            let more = !stored.is_empty();
            more.then(|| Self::split_first(&mut stored).inspect_err(|_| stored.clear()))
        })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn census(&self) -> Census {
        self.census
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    pub fn is_compressed(&self) -> bool {
        self.codec != Codec::None
    }

    /// The term that a stored batch was stamped with.
    pub fn term(&self) -> Term {
        Term(i32::from_be_bytes(field(&self.bytes, LEADER_EPOCH)).max(0) as u64)
    }

    /// Appends a copy to `out`, with its offset and leader epoch filled in.
    pub fn stamp_into(&self, out: &mut BytesMut, base_offset: Offset, term: Term) {
        // The checksum covers neither field.
        out.reserve(self.bytes.len());
        out.put_i64(base_offset.0);
        out.put_slice(&self.bytes[LENGTH..LEADER_EPOCH]);
        out.put_i32(i32::try_from(term.0).unwrap_or(i32::MAX));
        out.put_slice(&self.bytes[MAGIC..]);
    }

    /// The records, one at a time. A compressed batch is decompressed as a stream.
    pub fn records(&self) -> impl Iterator<Item = Result<Record, BatchError>> + use<> {
        let origin = self.origin();
        self.walk(move |source, length| origin.record(source, length))
    }

    /// Has `read` take each record from the source, given its length.
    pub(super) fn walk<T, F: FnMut(&mut Kept, usize) -> Result<T, BatchError>>(
        &self,
        mut read: F,
    ) -> impl Iterator<Item = Result<T, BatchError>> + use<T, F> {
        let mut source = Kept::new(self.codec, self.bytes.slice(RECORDS..));
        let mut left = self.record_count();
        std::iter::from_fn(move || {
            if left <= 0 {
                return None;
            }
            let record = match &mut source {
                Ok(source) => wire::read_length(source).and_then(|length| read(source, length)),
                Err(error) => Err(error.clone()),
            };
            left = if record.is_ok() { left - 1 } else { 0 };
            Some(record)
        })
    }

    pub(super) fn origin(&self) -> wire::Origin {
        wire::Origin {
            offset: self.header.base_offset,
            timestamp: self.base_timestamp(),
            append_time: self.append_time(),
        }
    }

    pub(super) fn split_first(bytes: &mut Bytes) -> Result<Self, BatchError> {
        if let Some(magic) = bytes.get(MAGIC).filter(|magic| **magic != FORMAT) {
            return Err(BatchError::Invalid(format!(
                "the batch is in format {magic}, and only format {FORMAT} is supported"
            )));
        }
        if bytes.len() < RECORDS {
            return Err(BatchError::Corrupt(format!(
                "{} bytes are too few for a batch",
                bytes.len()
            )));
        }
        let length = i64::from(i32::from_be_bytes(field(bytes, LENGTH))) + LEADER_EPOCH as i64;
        if !(RECORDS as i64..=bytes.len() as i64).contains(&length) {
            return Err(BatchError::Corrupt(format!(
                "the batch claims to be {length} bytes, and {} are there",
                bytes.len()
            )));
        }
        let codec = Self::peek_codec(bytes)
            .ok_or_else(|| BatchError::Corrupt("the batch names an unknown codec".into()))?;
        let header = Header {
            base_offset: Offset(i64::from_be_bytes(field(bytes, BASE_OFFSET))),
            offset_count: i32::from_be_bytes(field(bytes, LAST_OFFSET_DELTA)).wrapping_add(1),
            max_timestamp: Timestamp(i64::from_be_bytes(field(bytes, MAX_TIMESTAMP))),
            sequence: Self::peek_sequence(bytes),
        };
        Ok(Self {
            bytes: bytes.split_to(length as usize),
            header,
            codec,
            census: Census::default(),
        })
    }

    pub(super) fn record_count(&self) -> i32 {
        i32::from_be_bytes(field(&self.bytes, RECORD_COUNT))
    }

    pub(super) fn attributes(&self) -> i16 {
        i16::from_be_bytes(field(&self.bytes, ATTRIBUTES))
    }

    pub(super) fn base_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(field(&self.bytes, BASE_TIMESTAMP)))
    }

    fn check_header(&self) -> Result<(), BatchError> {
        let attributes = self.attributes();
        let refused = REFUSED_ATTRIBUTES
            .iter()
            .find(|(bit, _)| attributes & bit != 0);
        let (count, offsets) = (self.record_count(), self.header.offset_count);
        let negative = |sequence: Sequence| sequence.epoch < 0 || sequence.first < 0;
        let why = if let Some((_, why)) = refused {
            why.to_string()
        } else if count < 1 {
            format!("the batch counts {count} records, and needs at least one")
        } else if count != offsets {
            format!("the batch counts {count} records, but spans {offsets} offsets")
        } else if self.header.sequence.is_some_and(negative) {
            "the batch has a producer id, but a negative epoch or sequence number".to_string()
        } else if self.is_transactional() && self.header.sequence.is_none() {
            "the batch is transactional, but has no producer id".to_string()
        } else {
            return Ok(());
        };
        Err(BatchError::Invalid(why))
    }

    /// Returns the latest of their timestamps.
    fn check_records(&self, mut source: impl Source) -> Result<(Timestamp, Census), BatchError> {
        let (count, base_timestamp) = (self.record_count(), self.base_timestamp());
        let (mut max_timestamp, mut census) = (i64::MIN, Census::default());
        for index in 0..i64::from(count) {
            if source.at_end()? {
                return Err(BatchError::Invalid(format!(
                    "the batch counts {count} records, but holds {index}"
                )));
            }
            let fields = wire::read(&mut source, |_, _| {})?;
            if fields.offset_delta != index {
                return Err(BatchError::Invalid(format!(
                    "record {index} of the batch has offset delta {}",
                    fields.offset_delta
                )));
            }
            let timestamp = base_timestamp.0.wrapping_add(fields.timestamp_delta);
            max_timestamp = max_timestamp.max(timestamp);
            census.count(fields.key.is_some(), Timestamp(timestamp));
        }
        if !source.at_end()? {
            return Err(BatchError::Invalid(format!(
                "the batch counts {count} records, but holds more"
            )));
        }
        Ok((Timestamp(max_timestamp), census))
    }

    /// Some clients leave the field unset, and searches by time rely on it.
    fn with_max_timestamp(mut self, max_timestamp: Timestamp) -> Self {
        if self.header.max_timestamp != max_timestamp {
            let mut bytes = BytesMut::from(self.bytes);
            bytes[MAX_TIMESTAMP..PRODUCER_ID].copy_from_slice(&max_timestamp.0.to_be_bytes());
            self.bytes = seal(bytes);
            self.header.max_timestamp = max_timestamp;
        }
        self
    }
}

/// `batch` is long enough to have the field.
fn field<const N: usize>(batch: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&batch[at..at + N]);
    field
}

fn is_cut_short(batch: &[u8]) -> bool {
    let body = batch.get(LEADER_EPOCH..);
    body.is_none_or(|body| i64::from(i32::from_be_bytes(field(batch, LENGTH))) > body.len() as i64)
}

fn checksum(batch: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]).to_be_bytes()
}

/// Fills in the length and the checksum.
pub(super) fn seal(mut batch: BytesMut) -> Bytes {
    let length = (batch.len() - LEADER_EPOCH) as i32;
    batch[LENGTH..LEADER_EPOCH].copy_from_slice(&length.to_be_bytes());
    let checksum = checksum(&batch);
    batch[CRC..ATTRIBUTES].copy_from_slice(&checksum);
    batch.freeze()
}
