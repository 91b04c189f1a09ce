//! What an HTTP reader says of its place: a cursor, or a `from`. If the first byte is even the
//! rest is the text, and otherwise it is what the text encodes.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use plait::client::Start;
use plait::cluster::Topic;
use plait::http::Cursor;
use plait::ids::{Offset, TopicId};
use plait::replica::to_cbor;

use crate::Target;

pub const TARGET: Target = Target {
    name: "cursor",
    seeds,
    run,
};

const ID: TopicId = TopicId([7; 16]);

static TOPIC: LazyLock<Topic> = LazyLock::new(|| {
    let config = std::collections::BTreeMap::<String, String>::new();
    let partitions = [2, 3, 4, 5, 6].map(|group| (group, [1]));
    minicbor::decode(&to_cbor(&(ID, "topic", 1, config, partitions, 5))).unwrap()
});

fn seeds() -> Vec<Vec<u8>> {
    let cursors = [
        to_cbor(&(1, ID, 2, [0, 300], 1, true)),
        to_cbor(&(1, ID, 0, [i64::MAX], 0, false)),
    ];
    let texts = [
        "start",
        "end",
        "12",
        "-5",
        "@1769850000000",
        "@2026-01-31T09:00:00+01:00",
    ];
    let texts = texts.map(String::from).into_iter();
    let texts = texts.chain([URL_SAFE_NO_PAD.encode(&cursors[0])]);
    let encoded = cursors.iter().map(|cursor| [&[1], &cursor[..]].concat());
    encoded
        .chain(texts.map(|text| format!("0{text}").into()))
        .collect()
}

fn run(input: &[u8]) -> bool {
    let text = match input {
        [] => return false,
        [mode, text @ ..] if mode % 2 == 0 => String::from_utf8_lossy(text).into_owned(),
        [_, bytes @ ..] => URL_SAFE_NO_PAD.encode(bytes),
    };
    let start = text.parse::<Start>();
    if let Ok(start) = start {
        assert_eq!(start.to_string().parse(), Ok(start));
    }
    start.is_ok() | text.parse().is_ok_and(read_with)
}

fn read_with(mut cursor: Cursor) -> bool {
    if cursor.fit(&TOPIC).is_err() {
        return false;
    }
    for (partition, offset) in Vec::from_iter(cursor.positions()) {
        assert!(TOPIC.partition(partition).is_some() && offset.0 >= 0);
        assert_eq!(cursor.offset(partition), offset);
        cursor.give_turn(partition);
        cursor.advance(partition, Offset(offset.0 / 2));
    }
    assert_eq!(cursor.to_string().parse(), Ok(cursor));
    true
}
