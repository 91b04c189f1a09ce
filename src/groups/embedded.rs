//! Reads the topics out of what classic consumers tell each other. It serves only to describe a
//! group and to guard its offsets, so what cannot be read counts as nothing.

use bytes::Buf;

use super::{Catalog, Slot};
use crate::ids::PartitionIndex;

pub(super) const CONSUMER: &str = "consumer";

fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = bytes.try_get_u16().ok()?;
    str::from_utf8(bytes.split_off(..usize::from(length))?).ok()
}

/// Every version begins with its number, and then an array with an element for each topic.
fn topic_count(bytes: &mut &[u8]) -> Option<i32> {
    bytes.try_get_i16().and_then(|_| bytes.try_get_i32()).ok()
}

pub(super) fn subscribed(mut bytes: &[u8]) -> Option<Vec<&str>> {
    (0..topic_count(&mut bytes)?)
        .map(|_| text(&mut bytes))
        .collect()
}

pub(super) fn assigned(mut bytes: &[u8], catalog: &dyn Catalog) -> Option<Vec<Slot>> {
    let mut slots = Vec::new();
    for _ in 0..topic_count(&mut bytes)? {
        let topic = catalog.named(text(&mut bytes)?).map(|topic| topic.id);
        for _ in 0..bytes.try_get_i32().ok()? {
            let partition = PartitionIndex(bytes.try_get_i32().ok()?);
            slots.extend(topic.map(|topic| Slot { topic, partition }));
        }
    }
    Some(slots)
}
