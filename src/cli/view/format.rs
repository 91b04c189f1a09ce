//! kcat's format strings.

use std::io::Write;
use std::str::{Chars, FromStr};

use bytes::Bytes;

use crate::ids::{PartitionIndex, Timestamp};
use crate::record::Record;

pub const HELP: &str = r"How to print each record, as in kcat. It ends in a newline only if you add \n

%s  value      %S  its length, or -1 for null   %R  the same, as 4 bytes
%k  key        %K  its length, or -1 for null   %h  headers
%t  topic      %T  time in epoch milliseconds   %d  time in RFC 3339
%p  partition  %o  offset                       %%  \n  \r  \t  \\  \xNN";

#[derive(Clone)]
pub struct Format(Vec<Piece>);

#[derive(Clone, Copy)]
enum Piece {
    Byte(u8),
    Value,
    ValueLength,
    BinaryValueLength,
    Key,
    KeyLength,
    Headers,
    Topic,
    Partition,
    Offset,
    Milliseconds,
    Date,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text.chars();
        while let Some(next) = rest.next() {
            match next {
                '%' => pieces.push(field(rest.next())?),
                '\\' => pieces.push(Piece::Byte(escape(&mut rest)?)),
                other => pieces.extend(other.to_string().bytes().map(Piece::Byte)),
            }
        }
        Ok(Self(pieces))
    }
}

fn field(letter: Option<char>) -> Result<Piece, String> {
    Ok(match letter {
        Some('s') => Piece::Value,
        Some('S') => Piece::ValueLength,
        Some('R') => Piece::BinaryValueLength,
        Some('k') => Piece::Key,
        Some('K') => Piece::KeyLength,
        Some('h') => Piece::Headers,
        Some('t') => Piece::Topic,
        Some('p') => Piece::Partition,
        Some('o') => Piece::Offset,
        Some('T') => Piece::Milliseconds,
        Some('d') => Piece::Date,
        Some('%') => Piece::Byte(b'%'),
        other => {
            return Err(format!(
                "%{} is not a field; --help lists them",
                String::from_iter(other)
            ));
        }
    })
}

fn escape(rest: &mut Chars<'_>) -> Result<u8, &'static str> {
    let byte = match rest.next() {
        Some('n') => Some(b'\n'),
        Some('r') => Some(b'\r'),
        Some('t') => Some(b'\t'),
        Some('\\') => Some(b'\\'),
        Some('x') => {
            let mut digit = || rest.next()?.to_digit(16);
            digit().and_then(|high| Some((high * 16 + digit()?) as u8))
        }
        _ => None,
    };
    byte.ok_or(r"a backslash begins \n, \r, \t, \\, or \x and two hex digits")
}

impl Format {
    pub fn write(&self, out: &mut Vec<u8>, topic: &str, partition: PartitionIndex, of: &Record) {
        let length = |field: &Option<Bytes>| field.as_ref().map_or(-1, |it| it.len() as i32);
        for piece in &self.0 {
            match piece {
                Piece::Byte(byte) => out.push(*byte),
                Piece::Value => out.extend_from_slice(of.value.as_deref().unwrap_or_default()),
                Piece::ValueLength => spell(out, length(&of.value)),
                Piece::BinaryValueLength => out.extend(length(&of.value).to_be_bytes()),
                Piece::Key => out.extend_from_slice(of.key.as_deref().unwrap_or_default()),
                Piece::KeyLength => spell(out, length(&of.key)),
                Piece::Headers => headers(out, of),
                Piece::Topic => out.extend_from_slice(topic.as_bytes()),
                Piece::Partition => spell(out, partition),
                Piece::Offset => spell(out, of.offset),
                Piece::Milliseconds => spell(out, of.timestamp),
                Piece::Date => match jiff::Timestamp::from_millisecond(of.timestamp.0) {
                    Ok(time) if of.timestamp != Timestamp::NONE => {
                        spell(out, format_args!("{time:.3}"));
                    }
                    _ => spell(out, of.timestamp),
                },
            }
        }
    }
}

fn spell(out: &mut Vec<u8>, what: impl std::fmt::Display) {
    // Writing to memory cannot fail.
    let _ = write!(out, "{what}");
}

fn headers(out: &mut Vec<u8>, record: &Record) {
    for (place, (name, value)) in record.headers.iter().enumerate() {
        if place > 0 {
            out.push(b',');
        }
        out.extend_from_slice(name);
        out.push(b'=');
        out.extend_from_slice(value.as_deref().unwrap_or(b"NULL"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Offset;

    #[test]
    fn each_field_is_written_as_kcat_writes_it() {
        let record = Record {
            offset: Offset(7),
            timestamp: Timestamp(1_769_850_000_000),
            key: None,
            value: Some(Bytes::from_static(b"\xff%k")),
            headers: vec![("a".into(), Some("1".into())), ("a".into(), None)],
        };
        let format: Format = r"%t/%p@%o %T %d [%k]%K %h %R%S%s 5%% é\t\\\x00\n"
            .parse()
            .unwrap();
        let mut out = Vec::new();
        format.write(&mut out, "t", PartitionIndex(2), &record);
        let expected = b"t/2@7 1769850000000 2026-01-31T09:00:00.000Z []-1 a=1,a=NULL \
                         \0\0\0\x033\xff%k 5% \xc3\xa9\t\\\0\n";
        assert_eq!(out, expected);
    }

    #[test]
    fn a_slip_is_refused_and_not_printed() {
        for text in ["%v", "50%", "%é", r"\q", "\\", r"\x4", r"\xzz"] {
            assert!(text.parse::<Format>().is_err(), "{text}");
        }
    }
}
