//! Writes records as a page of a reply, in each of the three formats, and moves the cursor on.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Failure;
use super::caller::Caller;
use super::cursor::Cursor;
use super::stored::{Stored, load};
use crate::broker::{Lease, Topic};
use crate::client::write_stored;
use crate::ids::{Offset, PartitionIndex};
use crate::record::Record;

/// Past this many partitions a cursor outweighs a record, so only a page's last event has one.
const MOST_PARTITIONS_FOR_EVENT_IDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// One JSON document, with the cursor after the records.
    Document,
    Lines,
    Events,
}

/// A read in progress.
#[derive(Clone)]
pub struct Reading {
    pub cursor: Cursor,
    pub format: Format,
    /// How many more records may be returned.
    pub left: u64,
}

impl Reading {
    /// The next page of records, which may have none, and moves on past them.
    pub async fn next_page(
        &mut self,
        caller: &Caller,
        topic: &Arc<Topic>,
        wait: Duration,
    ) -> Result<(Bytes, Lease), Failure> {
        let record_limit_bytes = caller.broker.settings().max_produce_request_bytes;
        let mut next = self.clone();
        let render = move |stored: &[Stored], room_bytes| {
            Ok((
                next.render(stored, room_bytes, record_limit_bytes)?.into(),
                next,
            ))
        };
        let (page, lease, next) =
            load(caller, topic, self.cursor.positions(), wait, render).await?;
        *self = next;
        Ok((page, lease))
    }

    fn render(
        &mut self,
        stored: &[Stored],
        room_bytes: usize,
        record_limit_bytes: usize,
    ) -> Result<Vec<u8>, Failure> {
        let mut page = Vec::new();
        if self.format == Format::Document {
            page.extend_from_slice(br#"{"records":["#);
        }
        let whole = fill(
            &mut page,
            stored,
            self.left,
            room_bytes,
            record_limit_bytes,
            |page, partition, record, is_first| {
                self.cursor.advance(partition, Offset(record.offset.0 + 1));
                self.write(page, partition, record, is_first);
                self.left -= 1;
            },
        )?;
        // Offsets that hold no record must be passed too, or the read would never move on.
        for source in whole {
            if source.spanned_end() > self.cursor.offset(source.partition) {
                self.cursor.advance(source.partition, source.spanned_end());
            }
        }
        self.finish(&mut page, stored);
        page.shrink_to_fit();
        Ok(page)
    }

    fn write(
        &self,
        page: &mut Vec<u8>,
        partition: PartitionIndex,
        record: &Record,
        is_first: bool,
    ) {
        page.extend_from_slice(match (self.format, is_first) {
            (Format::Document, false) => b",",
            (Format::Events, true) => b"data: ",
            (Format::Events, false) => b"\ndata: ",
            _ => b"",
        });
        write_stored(page, partition, record);
        if self.format != Format::Document {
            page.push(b'\n');
        }
        if self.format == Format::Events && self.has_event_ids() {
            let _ = writeln!(page, "id: {}", self.cursor);
        }
    }

    fn finish(&self, page: &mut Vec<u8>, stored: &[Stored]) {
        let cursor = &self.cursor;
        let _ = match self.format {
            Format::Document => {
                let caught_up = stored
                    .iter()
                    .all(|from| cursor.offset(from.partition) >= from.end);
                writeln!(page, r#"],"cursor":"{cursor}","caught_up":{caught_up}}}"#)
            }
            Format::Events if page.is_empty() => Ok(()),
            Format::Events if self.has_event_ids() => writeln!(page),
            Format::Events => writeln!(page, "id: {cursor}\n"),
            Format::Lines => Ok(()),
        };
    }

    fn has_event_ids(&self) -> bool {
        self.cursor.partition_count() <= MOST_PARTITIONS_FOR_EVENT_IDS
    }
}

/// Has `write` add records to a page, telling it which is the first, until there are `limit` or
/// the page is full. Returns the partitions whose records all went in.
pub fn fill<'a>(
    page: &mut Vec<u8>,
    stored: &'a [Stored],
    limit: u64,
    room_bytes: usize,
    record_limit_bytes: usize,
    mut write: impl FnMut(&mut Vec<u8>, PartitionIndex, &Record, bool),
) -> Result<&'a [Stored], Failure> {
    let mut count = 0;
    for (place, source) in stored.iter().enumerate() {
        for record in source.records() {
            let record = record?;
            // Escaping is not counted, and leaves a page a little over at times.
            if count > 0 && page.len() + record.payload_bytes() > room_bytes {
                return Ok(&stored[..place]);
            }
            if record.payload_bytes() > record_limit_bytes {
                return Err(too_large_for_json(&record).in_partition(source.partition));
            }
            write(page, source.partition, &record, count == 0);
            count += 1;
            if count == limit {
                return Ok(&stored[..place]);
            }
        }
    }
    Ok(stored)
}

/// Only a compressed batch can hold such a record.
fn too_large_for_json(record: &Record) -> Failure {
    let message = format!(
        "the record at offset {} is {} bytes, which is more than max_produce_request_bytes, \
         and is not served as JSON",
        record.offset,
        record.payload_bytes()
    );
    let hint = "GET its value from /v1/topics/{topic}/partitions/{partition}/records/{offset}, \
                and read on from the next offset.";
    Failure::new(422, "record_too_large", message, hint)
}
