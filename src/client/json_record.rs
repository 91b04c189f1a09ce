//! A record as JSON. Text stays readable, other bytes become base64, and null is not empty.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::escaping::{escape, escaped_bytes, escapes_badly, plain_ascii_bytes};
use crate::ids::{Offset, PartitionIndex, Timestamp};
use crate::record::{MAX_HEADERS, Record};

/// JSON spends six bytes on a control character. Past this size, a record that is full of them
/// is written as base64, so that it stays within the limits on requests and memory.
const LARGE_RECORD_BYTES: usize = 1 << 20;

/// A record that has been parsed, and still borrows its text where it can.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonRecord<'a> {
    pub partition: Option<PartitionIndex>,
    offset: Option<Offset>,
    timestamp: Option<Timestamp>,
    #[serde(borrow)]
    key: Option<Text<'a>>,
    key_base64: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_base64: Option<Text<'a>>,
    headers: Option<Headers<'a>>,
    /// A followed stream's lines have one, and can be written as they are.
    #[serde(rename = "cursor")]
    _cursor: Option<de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header with a key and a value")]
struct JsonHeader<'a> {
    #[serde(borrow)]
    key: Option<Text<'a>>,
    key_base64: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_base64: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A list that is refused as soon as it is too long, not after it has been built.
struct Headers<'a>(Vec<JsonHeader<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Headers<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Headers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a list of headers, such as [{"key": "name", "value": "text"}]"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(header) = list.next_element()? {
            if self.0.len() == MAX_HEADERS as usize {
                return Err(de::Error::custom(format!(
                    "more than {MAX_HEADERS} headers"
                )));
            }
            self.0.push(header);
        }
        Ok(self)
    }
}

impl<'a> JsonRecord<'a> {
    /// One line of JSON Lines. `None` if it is blank.
    pub fn parse_line(line: &'a [u8]) -> Result<Option<Self>, String> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let text = str::from_utf8(line).map_err(|_| "JSON must be UTF-8, and this is not")?;
        match line.trim_ascii_start().first() {
            None => Ok(None),
            Some(b'{') => {
                serde_json::from_str(text)
                    .map(Some)
                    .map_err(|error| match text.contains("}\r{") {
                        true => "lines must end in LF or CRLF, and these end in CR alone".into(),
                        false => explain(error),
                    })
            }
            Some(_) => Err(r#"expected one object on each line, such as {"value": "text"}"#.into()),
        }
    }

    /// `source` holds the text that this was parsed from. `now` stands in for a missing timestamp.
    pub fn decode(self, source: &Bytes, now: Timestamp) -> Result<Record, String> {
        let timestamp = self.timestamp.unwrap_or(now);
        if timestamp < Timestamp::NONE {
            return Err("timestamp must be milliseconds since 1970, or -1 for none".into());
        }
        let mut headers = Vec::new();
        for header in self.headers.into_iter().flat_map(|headers| headers.0) {
            let key = decode_field("key", header.key, header.key_base64, source)?;
            let value = decode_field("value", header.value, header.value_base64, source)?;
            headers.push((key.ok_or("a header needs a key")?, value));
        }
        Ok(Record {
            offset: self.offset.unwrap_or_default(),
            timestamp,
            key: decode_field("key", self.key, self.key_base64, source)?,
            value: decode_field("value", self.value, self.value_base64, source)?,
            headers,
        })
    }
}

/// The parser counts lines from the one it was given, so only its column is worth keeping.
fn explain(error: serde_json::Error) -> String {
    if error.is_eof() {
        return "the object does not end on this line; write each record on one line".into();
    }
    let text = error.to_string();
    let cause = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(cause, _)| cause);
    let cause: String = cause.chars().take(300).collect();
    format!("{cause} (column {})", error.column())
}

fn decode_field(
    name: &str,
    text: Option<Text<'_>>,
    base64: Option<Text<'_>>,
    source: &Bytes,
) -> Result<Option<Bytes>, String> {
    match (text, base64) {
        (None, None) => Ok(None),
        (Some(Text(Cow::Borrowed(text))), None) => Ok(Some(source.slice_ref(text.as_bytes()))),
        (Some(Text(Cow::Owned(text))), None) => Ok(Some(text.into())),
        (None, Some(Text(base64))) => match STANDARD.decode(base64.as_bytes()) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("{name}_base64 is not base64: {error}")),
        },
        (Some(_), Some(_)) => Err(format!("give {name} or {name}_base64, not both")),
    }
}

/// Appends a record as it is read: with every field.
pub fn write_stored(out: &mut Vec<u8>, partition: PartitionIndex, record: &Record) {
    let is_large = record.payload_bytes() > LARGE_RECORD_BYTES;
    let fields = Fields {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.as_ref(),
        value: record.value.as_ref(),
        headers: &record.headers,
    };
    write_fields(out, partition, fields, |out, bytes| {
        let is_bloated = || is_large && escapes_badly(bytes.len(), escaped_bytes(bytes));
        // Most text is plain throughout, and then one scan shows both that and that it is UTF-8.
        let (plain, rest) = bytes.split_at(plain_ascii_bytes(bytes));
        if str::from_utf8(rest).is_ok() && !is_bloated() {
            out.extend_from_slice(b"\":\"");
            out.extend_from_slice(plain);
            escape(out, rest);
        } else {
            out.extend_from_slice(b"_base64\":\"");
            out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
        }
        out.push(b'"');
    });
}

/// A record, whatever stands for its bytes.
pub struct Fields<'a, F> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a F>,
    pub value: Option<&'a F>,
    pub headers: &'a [(F, Option<F>)],
}

/// `write` goes on from before the closing quote of a field's name, since that may gain a suffix.
pub fn write_fields<F>(
    out: &mut Vec<u8>,
    partition: PartitionIndex,
    record: Fields<'_, F>,
    mut write: impl FnMut(&mut Vec<u8>, &F),
) {
    let mut field = |out: &mut Vec<u8>, opening: &str, field: Option<&F>| {
        out.extend_from_slice(opening.as_bytes());
        match field {
            Some(field) => write(out, field),
            None => out.extend_from_slice(b"\":null"),
        }
    };
    write_member(out, r#"{"partition":"#, &partition);
    write_member(out, r#","offset":"#, &record.offset);
    write_member(out, r#","timestamp":"#, &record.timestamp);
    field(out, r#","key"#, record.key);
    field(out, r#","value"#, record.value);
    out.extend_from_slice(br#","headers":["#);
    for (place, (key, value)) in record.headers.iter().enumerate() {
        let opening = if place == 0 { r#"{"key"# } else { r#",{"key"# };
        field(out, opening, Some(key));
        field(out, r#","value"#, value.as_ref());
        out.push(b'}');
    }
    out.extend_from_slice(b"]}");
}

fn write_member(out: &mut Vec<u8>, opening: &str, value: &impl Serialize) {
    out.extend_from_slice(opening.as_bytes());
    serde_json::to_writer(out, value).expect("numbers serialise");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(line: impl Into<Bytes>) -> Result<Record, String> {
        let line = line.into();
        JsonRecord::parse_line(&line)?
            .ok_or("blank")?
            .decode(&line, Timestamp(9))
    }

    fn bytes() -> impl Strategy<Value = Bytes> {
        prop_oneof![
            any::<Vec<u8>>().prop_map(Bytes::from),
            any::<String>().prop_map(Bytes::from),
            ("[a-z]{0,300}", any::<Vec<u8>>())
                .prop_map(|(plain, rest)| [plain.into_bytes(), rest].concat().into()),
            "(?s)[a-z]{0,300}.{0,3}".prop_map(Bytes::from),
        ]
    }

    proptest! {
        #[test]
        fn any_bytes_survive(
            key in prop::option::of(bytes()),
            value in prop::option::of(bytes()),
            headers in prop::collection::vec((bytes(), prop::option::of(bytes())), 0..3),
        ) {
            let record = Record { offset: Offset(3), timestamp: Timestamp(4), key, value, headers };
            let mut line = Vec::new();
            write_stored(&mut line, PartitionIndex(0), &record);
            prop_assert_eq!(read(line), Ok(record));
        }
    }

    #[test]
    fn null_empty_and_binary_are_spelled_apart() {
        let record = Record {
            value: Some(Bytes::new()),
            headers: vec![("h".into(), Some(Bytes::from_static(b"\xff")))],
            ..Record::default()
        };
        let mut line = Vec::new();
        write_stored(&mut line, PartitionIndex(2), &record);
        let expected = r#"{"partition":2,"offset":0,"timestamp":0,"key":null,"value":"","headers":[{"key":"h","value_base64":"/w=="}]}"#;
        assert_eq!(str::from_utf8(&line), Ok(expected));
    }

    #[test]
    fn a_large_value_of_zeros_does_not_grow_sixfold() {
        let zeros = vec![0; 2 << 20];
        let mut line = Vec::new();
        let record = Record {
            value: Some(zeros.clone().into()),
            ..Record::default()
        };
        write_stored(&mut line, PartitionIndex(0), &record);
        assert!(line.len() < 3 << 20);
        assert_eq!(read(line).unwrap().value.unwrap(), zeros);
    }

    #[test]
    fn a_line_saved_on_windows_is_read() {
        let record = read("\u{feff}{\"value\": \"a\"}\r").unwrap();
        assert_eq!(
            (record.value.unwrap(), record.timestamp),
            ("a".into(), Timestamp(9))
        );
    }

    #[test]
    fn a_line_that_is_no_record_says_why() {
        let crowded = format!(r#"{{"headers":[{}{{}}]}}"#, "{},".repeat(65_536));
        for (line, cause) in [
            (r#"{"vaule":"a"}"#, "unknown field `vaule`"),
            (r#"{"value":{"a":1}}"#, "expected a string"),
            (r#"{"value":"a","value_base64":"YQ=="}"#, "not both"),
            (r#"{"key_base64":"?"}"#, "key_base64 is not base64"),
            (r#"{"headers":{"a":"b"}}"#, "a list of headers"),
            (r#"{"headers":[{"value":"b"}]}"#, "needs a key"),
            (r#"{"timestamp":-2}"#, "since 1970"),
            (r#"[{"value":"a"}]"#, "one object on each line"),
            ("{}\r{}\r", "CR alone"),
            ("{", "on one line"),
            (&crowded, "more than 65536 headers"),
        ] {
            let error = read(line.to_owned()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
