//! `plait consume`.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{FuturesOrdered, FuturesUnordered};
use tokio::sync::mpsc;

use super::view::{self, Printer, View};
use super::{group, member, output, topic};
use crate::client::{self, Batches, Client, MAX_READ_PARTITIONS, Reader, Start};
use crate::ids::Timestamp;

/// Short enough that a frozen node is told from a quiet topic by the client's timeout.
const POLL_WAIT: Duration = Duration::from_secs(5);
/// Each has one request at a time, for its own partitions. A very wide topic has more.
const READERS: i32 = 4;
/// Up to this many partitions each have a reader, if it can go straight to their leader.
const DIRECT_READERS: i32 = 32;
const PAGES_READ_AHEAD: usize = 2;

/// Print a topic's records, one value a line
///
/// Each partition's records come in order. A null value prints as an empty line; --json tells
/// the two apart, and shows keys, headers, offsets and timestamps.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait consume events                # From the start, and then follow
  plait consume events -e             # All that is there now
  plait consume events -o -10 --json  # The last ten of each partition, and then follow
  plait consume events -g billing     # From where the group left off
  plait consume events -o @2026-01-31T09:00:00Z --until 2026-01-31T10:00:00Z
  plait consume events -k user-7 -H source=web -n 1
  plait consume events -f '%p:%o %k %s\\n'")]
pub struct Consume {
    /// The topic to read
    #[arg(value_parser = topic::name)]
    topic: String,
    /// Where to begin: start, end, an offset, -N for the last N of each partition, or @TIME in
    /// RFC 3339 or epoch milliseconds
    #[arg(
        short,
        long,
        value_name = "FROM",
        default_value = "start",
        allow_negative_numbers = true
    )]
    offset: Start,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop at the end, and do not wait for more
    #[arg(short, long)]
    exit: bool,
    /// Read only this partition
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Share the topic with this group's other members, and commit what has been printed. -o then
    /// counts only in partitions that the group has no offset for
    #[arg(short, long, value_parser = group::name, conflicts_with = "partition")]
    group: Option<String>,
    /// End each partition before its first record at or after this time. Implies -e
    #[arg(long, value_name = "TIME", value_parser = view::time, conflicts_with = "group")]
    until: Option<Timestamp>,
    #[command(flatten)]
    view: View,
}

impl Consume {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let printer = self.view.printer(&self.topic, self.count, json)?;
        if let Some(group) = &self.group {
            let member = member::join(client, group, &self.topic, self.offset);
            return member::consume(member, printer, self.exit).await;
        }
        output::while_wanted(self.print(client, printer)).await
    }

    async fn print(&self, client: &Client, mut printer: Printer) -> anyhow::Result<()> {
        let topic = topic::look_up(client, &self.topic).await?;
        let partitions = topic.partitions.len() as i32;
        let (first, last) = self
            .partition
            .map_or((0, partitions - 1), |only| (only, only));
        if let Some(until) = self.until {
            return view::print_range(client, printer, first..=last, (self.offset, until)).await;
        }
        let ways = match self.partition.is_some() || partitions <= DIRECT_READERS {
            true => client.ways_to(&topic).await,
            false => Vec::new(),
        };
        let ranges = match self.partition {
            Some(partition) => vec![(partition, Some(partition))],
            None if ways.is_empty() => ranges(partitions, READERS),
            None => ranges(partitions, partitions),
        };
        let reader = |(first, last): (i32, _)| {
            let via = ways.get(first as usize).copied().unwrap_or_default();
            client.reader(&self.topic, first, last, self.offset, via)
        };
        let (limit, (sender, mut pages)) = (printer.limit(), mpsc::channel(PAGES_READ_AHEAD));
        let mut printing = tokio::task::spawn_blocking(move || {
            while printer.left() > 0
                && let Some(page) = pages.blocking_recv()
            {
                printer.print(page, None)?;
            }
            anyhow::Ok(printer.left())
        });
        let read = tokio::select! {
            read = self.read(ranges.into_iter().map(reader), limit.max(1), sender) => read,
            printed = &mut printing => return printed?.map(drop),
        };
        // What was read before a failure is printed, and may be all that was asked for.
        match printing.await?? {
            0 => Ok(()),
            _ => Ok(read?),
        }
    }

    async fn read(
        &self,
        readers: impl Iterator<Item = Reader<'_>>,
        limit: u64,
        pages: mpsc::Sender<Batches>,
    ) -> Result<(), client::Error> {
        let wait = if self.exit { Duration::ZERO } else { POLL_WAIT };
        let next = |reader| next_page(reader, limit, wait);
        if self.exit {
            // Taking turns prints a topic that is not changing in the same order each time.
            let mut reads = FuturesOrdered::from_iter(readers.map(next));
            while let Some((page, reader)) = reads.next().await.transpose()? {
                reads.extend((!page.caught_up).then(|| next(reader)));
                let _ = pages.send(page).await;
            }
        } else {
            let mut reads = FuturesUnordered::from_iter(readers.map(next));
            while let Some((page, reader)) = reads.next().await.transpose()? {
                reads.push(next(reader));
                let _ = pages.send(page).await;
            }
        }
        Ok(())
    }
}

/// Shares partitions out among readers. The last also takes those that are added.
fn ranges(partitions: i32, readers: i32) -> Vec<(i32, Option<i32>)> {
    let width = ((partitions + readers - 1) / readers.max(1)).clamp(1, MAX_READ_PARTITIONS / 2);
    let firsts = (0..partitions).step_by(width as usize);
    let last = |first| (first + width < partitions).then_some(first + width - 1);
    firsts.map(|first| (first, last(first))).collect()
}

async fn next_page(
    mut reader: Reader<'_>,
    limit: u64,
    wait: Duration,
) -> Result<(Batches, Reader<'_>), client::Error> {
    Ok((reader.next_page(limit, wait).await?, reader))
}
