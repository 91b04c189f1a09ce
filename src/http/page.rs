//! Writes records as a page of a reply, in each format, and moves the cursor on.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::Failure;
use super::body::{Body, Page};
use super::caller::Caller;
use super::cursor::Cursor;
use super::stored::{Stored, Treatment, damaged, load};
use crate::broker::{Lease, Topic};
use crate::client::{Manifest, Run};
use crate::ids::{Offset, PartitionIndex};
use crate::record::Unpacked;

/// Past this many partitions a cursor outweighs a record, so only a page's last record has one.
const MOST_PARTITIONS_FOR_EACH_CURSOR: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// One JSON document, with the cursor after the records.
    Document,
    Lines,
    Events,
    /// The batches as they are stored, after a line that lists them.
    Bundle,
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
    ) -> Result<(Body, Lease), Failure> {
        let treatment = match self.format {
            Format::Bundle => Treatment::PassOn,
            _ => Treatment::Unpack,
        };
        let mut next = self.clone();
        let render = move |stored: &[Stored], room_bytes| match treatment {
            Treatment::PassOn => Ok((next.bundle(stored), next)),
            Treatment::Unpack => Ok((next.render(stored, room_bytes)?, next)),
        };
        let (page, lease, next) = load(
            caller,
            topic,
            self.cursor.positions(),
            wait,
            treatment,
            render,
        )
        .await?;
        *self = next;
        Ok((page, lease))
    }

    /// Ends with the batch that reaches the limit, since a batch is not cut.
    fn bundle(&mut self, stored: &[Stored]) -> Body {
        let (mut runs, mut batches) = (Vec::new(), Vec::new());
        for source in stored {
            let (partition, mut bytes) = (source.partition, 0);
            for batch in &source.batches {
                if self.left == 0 {
                    break;
                }
                let (from, to) = (self.cursor.offset(partition), batch.header().end_offset());
                self.left = self.left.saturating_sub(to.0.abs_diff(from.0));
                self.cursor.advance(partition, to);
                bytes += batch.bytes().len();
                batches.push(batch.bytes().clone());
            }
            let offset = Some(source.offset);
            runs.extend((bytes > 0).then_some(Run {
                partition,
                bytes,
                offset,
            }));
        }
        let caught_up = Some(self.pass_turn(stored));
        let cursor = Some(self.cursor.to_string());
        let line = Manifest {
            runs,
            cursor,
            caught_up,
        }
        .to_line();
        std::iter::once(line).chain(batches).collect()
    }

    fn render(&mut self, stored: &[Stored], room_bytes: usize) -> Result<Body, Failure> {
        let opening = match self.format {
            Format::Document => r#"{"records":["#,
            _ => "",
        };
        let format = self.format;
        let separator = |is_first| match (format, is_first) {
            (Format::Document, false) => ",",
            (Format::Events, true) => "data: ",
            (Format::Events, false) => "\ndata: ",
            _ => "",
        };
        let limit = self.left;
        let taken = |text: &mut Vec<u8>, partition, offset: Offset| {
            self.cursor.advance(partition, Offset(offset.0 + 1));
            self.left -= 1;
            if format != Format::Document {
                text.push(b'\n');
            }
            let _ = match format {
                Format::Events if self.gives_each_a_cursor() => {
                    writeln!(text, "id: {}", self.cursor)
                }
                Format::Lines if self.gives_each_a_cursor() => add_cursor(text, &self.cursor),
                _ => Ok(()),
            };
        };
        let (mut page, whole) = fill(opening, stored, limit, room_bytes, separator, taken)?;
        // Offsets that hold no record must be passed too, or the read would never move on.
        for source in whole {
            if source.spanned_end() > self.cursor.offset(source.partition) {
                self.cursor.advance(source.partition, source.spanned_end());
            }
        }
        let caught_up = self.pass_turn(stored);
        let (is_empty, text, cursor) = (page.is_empty(), &mut page.text, &self.cursor);
        let _ = match format {
            Format::Document => {
                writeln!(text, r#"],"cursor":"{cursor}","caught_up":{caught_up}}}"#)
            }
            Format::Events | Format::Lines if is_empty => Ok(()),
            Format::Lines if !self.gives_each_a_cursor() => add_cursor(text, cursor),
            Format::Events if self.gives_each_a_cursor() => writeln!(text),
            Format::Events => writeln!(text, "id: {cursor}\n"),
            Format::Lines | Format::Bundle => Ok(()),
        };
        Ok(page.finish())
    }

    /// Puts the first partition that was passed over at the front of the next read. Says whether
    /// all have been read to their ends.
    fn pass_turn(&mut self, stored: &[Stored]) -> bool {
        let at = |source: &Stored| self.cursor.offset(source.partition);
        let mut behind = stored
            .iter()
            .filter(|source| at(source) < source.end)
            .peekable();
        let is_caught_up = behind.peek().is_none();
        if let Some(passed_over) = behind.find(|source| at(source) == source.offset) {
            self.cursor.give_turn(passed_over.partition);
        }
        is_caught_up
    }

    fn gives_each_a_cursor(&self) -> bool {
        self.cursor.partition_count() <= MOST_PARTITIONS_FOR_EACH_CURSOR
    }
}

/// Adds a field to the record on the last line.
fn add_cursor(text: &mut Vec<u8>, cursor: &Cursor) -> std::io::Result<()> {
    text.truncate(text.len() - b"}\n".len());
    writeln!(text, r#","cursor":"{cursor}"}}"#)
}

/// Writes records as JSON, until there are `limit` or the page is full. Each comes after the
/// `separator`, which is told whether it is the first, and is followed by a call to `taken`. Also
/// returns the partitions whose records all went in.
pub fn fill<'a>(
    opening: &str,
    stored: &'a [Stored],
    limit: u64,
    room_bytes: usize,
    separator: impl Fn(bool) -> &'static str,
    mut taken: impl FnMut(&mut Vec<u8>, PartitionIndex, Offset),
) -> Result<(Page, &'a [Stored]), Failure> {
    let batches = stored.iter().flat_map(|source| &source.batches);
    let stored_bytes: usize = batches.map(|batch| batch.bytes().len()).sum();
    let mut page = Page::with_capacity(room_bytes.min(stored_bytes + stored_bytes / 4));
    page.text.extend_from_slice(opening.as_bytes());
    let mut count = 0;
    for (place, source) in stored.iter().enumerate() {
        for record in source.records() {
            let record = record?;
            // Escaping is not counted, and leaves a page a little over at times.
            let fits = matches!(&record, Unpacked::Whole(whole)
                if page.text.len() + whole.payload_bytes() <= room_bytes);
            if count > 0 && !fits {
                return Ok((page, &stored[..place]));
            }
            page.text
                .extend_from_slice(separator(count == 0).as_bytes());
            let added = page.add(source.partition, &record);
            added.map_err(|error| damaged(error, source.partition))?;
            taken(&mut page.text, source.partition, record.offset());
            count += 1;
            if count == limit || !fits {
                return Ok((page, &stored[..place]));
            }
        }
    }
    Ok((page, stored))
}
