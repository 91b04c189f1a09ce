//! The encoding of one record inside a batch.

use bytes::{BufMut, Bytes, BytesMut};

use super::source::{Kept, Source};
use super::{BatchError, Record};
use crate::ids::{Offset, Timestamp};

/// A header is two bytes in a batch and 64 once read, so their number needs a limit of its own.
pub const MAX_HEADERS: i64 = 65_536;
const INT_BYTES: u32 = 5;
const LONG_BYTES: u32 = 10;

pub struct Fields<F> {
    pub timestamp_delta: i64,
    pub offset_delta: i64,
    pub key: Option<F>,
    pub value: Option<F>,
}

/// What the deltas of a batch's records count from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub append_time: Option<Timestamp>,
}

impl Origin {
    pub fn place<F>(self, fields: &Fields<F>) -> (Offset, Timestamp) {
        let offset = Offset(self.offset.0.wrapping_add(fields.offset_delta));
        let own_time = Timestamp(self.timestamp.0.wrapping_add(fields.timestamp_delta));
        (offset, self.append_time.unwrap_or(own_time))
    }

    pub fn record(self, source: &mut Kept, length: usize) -> Result<Record, BatchError> {
        let mut headers = Vec::new();
        let fields = read_body(source, length, |key, value| headers.push((key, value)))?;
        let (offset, timestamp) = self.place(&fields);
        Ok(Record {
            offset,
            timestamp,
            key: fields.key,
            value: fields.value,
            headers,
        })
    }
}

#[inline]
pub fn read<S: Source>(
    source: &mut S,
    on_header: impl FnMut(S::Field, Option<S::Field>),
) -> Result<Fields<S::Field>, BatchError> {
    let length = read_length(source)?;
    read_body(source, length, on_header)
}

#[inline(always)]
pub fn read_length(source: &mut impl Source) -> Result<usize, BatchError> {
    usize::try_from(read_varint(source, INT_BYTES)?).map_err(|_| malformed("has a negative length"))
}

#[inline]
pub fn read_body<S: Source>(
    source: &mut S,
    length: usize,
    mut on_header: impl FnMut(S::Field, Option<S::Field>),
) -> Result<Fields<S::Field>, BatchError> {
    let end = source.position().saturating_add(length);
    source.byte()?; // The attributes, of which there are none.
    let fields = Fields {
        timestamp_delta: read_varint(source, LONG_BYTES)?,
        offset_delta: read_varint(source, INT_BYTES)?,
        key: read_field(source, end)?,
        value: read_field(source, end)?,
    };
    let headers = read_varint(source, INT_BYTES)?;
    if !(0..=MAX_HEADERS).contains(&headers) {
        return Err(malformed(&format!(
            "has {headers} headers, and may have 0 to {MAX_HEADERS}"
        )));
    }
    for _ in 0..headers {
        let key = read_field(source, end)?.ok_or_else(|| malformed("has a header with no name"))?;
        on_header(key, read_field(source, end)?);
    }
    if source.position() != end {
        return Err(malformed("is not as long as it claims"));
    }
    Ok(fields)
}

#[inline(always)]
fn read_field<S: Source>(source: &mut S, end: usize) -> Result<Option<S::Field>, BatchError> {
    let length = read_varint(source, INT_BYTES)?;
    match usize::try_from(length) {
        Ok(length) if length <= end.saturating_sub(source.position()) => {
            source.field(length).map(Some)
        }
        _ if length == -1 => Ok(None),
        _ => Err(malformed("has a field that does not fit in it")),
    }
}

#[inline(always)]
fn read_varint(source: &mut impl Source, most_bytes: u32) -> Result<i64, BatchError> {
    let mut zigzag = 0;
    for index in 0..most_bytes {
        let byte = source.byte()?;
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(malformed("has a number that does not end"))
}

#[cold]
pub fn malformed(how: &str) -> BatchError {
    BatchError::Invalid(format!("a record {how}"))
}

/// No fewer bytes than [`write`] writes.
pub fn most_bytes(record: &Record) -> usize {
    body_bytes(record, i32::MAX.into(), i64::MAX) + INT_BYTES as usize
}

pub fn write(out: &mut BytesMut, record: &Record, offset_delta: i64, timestamp_delta: i64) {
    write_varint(
        out,
        body_bytes(record, offset_delta, timestamp_delta) as i64,
    );
    out.put_u8(0);
    write_varint(out, timestamp_delta);
    write_varint(out, offset_delta);
    write_field(out, record.key.as_ref());
    write_field(out, record.value.as_ref());
    write_varint(out, record.headers.len() as i64);
    for (key, value) in &record.headers {
        write_field(out, Some(key));
        write_field(out, value.as_ref());
    }
}

fn body_bytes(record: &Record, offset_delta: i64, timestamp_delta: i64) -> usize {
    let field_bytes = |field: Option<&Bytes>| {
        field.map_or(1, |field| varint_bytes(field.len() as i64) + field.len())
    };
    let headers = record.headers.iter();
    let headers = headers.map(|(key, value)| field_bytes(Some(key)) + field_bytes(value.as_ref()));
    1 + varint_bytes(timestamp_delta)
        + varint_bytes(offset_delta)
        + field_bytes(record.key.as_ref())
        + field_bytes(record.value.as_ref())
        + varint_bytes(record.headers.len() as i64)
        + headers.sum::<usize>()
}

fn write_field(out: &mut BytesMut, field: Option<&Bytes>) {
    write_varint(out, field.map_or(-1, |field| field.len() as i64));
    out.put_slice(field.map_or(&[], |field| field));
}

fn write_varint(out: &mut BytesMut, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}

fn varint_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}
