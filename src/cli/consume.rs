//! `plait consume`.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::view::{self, Printer, View};
use super::{group, member, output, topic};
use crate::client::{self, Client, MAX_READ_PARTITIONS, Page, Reader, Start};
use crate::ids::Timestamp;

/// Short enough that a frozen node is told from a quiet topic by the client's timeout.
const POLL_WAIT: Duration = Duration::from_secs(5);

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
        let (first, last) = match self.partition {
            Some(partition) => (partition, partition),
            None => (
                0,
                topic::look_up(client, &self.topic).await?.partitions.len() as i32 - 1,
            ),
        };
        if let Some(until) = self.until {
            return view::print_range(client, printer, first..=last, (self.offset, until)).await;
        }
        let wait = if self.exit { Duration::ZERO } else { POLL_WAIT };
        let mut reads = FuturesUnordered::new();
        for from in (first..=last).step_by(MAX_READ_PARTITIONS as usize) {
            let to = last.min(from.saturating_add(MAX_READ_PARTITIONS - 1));
            reads.push(read(
                client.reader(&self.topic, from..=to, self.offset),
                printer.limit(),
                wait,
            ));
        }
        while printer.left() > 0
            && let Some((page, reader)) = reads.next().await
        {
            let page = page?;
            output::bytes(&printer.page(&page))?;
            if !(self.exit && page.caught_up) {
                reads.push(read(reader, printer.limit(), wait));
            }
        }
        Ok(())
    }
}

async fn read(
    mut reader: Reader<'_>,
    limit: u64,
    wait: Duration,
) -> (Result<Page, client::Error>, Reader<'_>) {
    (reader.next_page(limit, wait).await, reader)
}
