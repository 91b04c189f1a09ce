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
        let left_before = self.left;
        let mut page = Vec::new();
        if self.format == Format::Document {
            page.extend_from_slice(br#"{"records":["#);
        }
        'page: for source in stored {
            for record in source.records() {
                let record = record?;
                let is_first = self.left == left_before;
                // Escaping is not counted, and leaves a page a little over at times.
                if !is_first && page.len() + record.payload_bytes() > room_bytes {
                    break 'page;
                }
                if record.payload_bytes() > record_limit_bytes {
                    return Err(too_large_for_json(&record).in_partition(source.partition));
                }
                self.cursor
                    .advance(source.partition, Offset(record.offset.0 + 1));
                self.write(&mut page, source.partition, &record, is_first);
                self.left -= 1;
                if self.left == 0 {
                    break 'page;
                }
            }
            // Offsets that hold no record must be passed too, or the read would never move on.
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
