//! `plait consume`.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{output, topic};
use crate::client::{self, Client, MAX_READ_PARTITIONS, Page, Reader, Start, write_stored};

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
  plait consume events -o @2026-01-31T09:00:00Z -n 100")]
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
}

impl Consume {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let (first, last) = match self.partition {
            Some(partition) => (partition, partition),
            None => (
                0,
                topic::look_up(client, &self.topic).await?.partitions.len() as i32 - 1,
            ),
        };
        let wait = if self.exit { Duration::ZERO } else { POLL_WAIT };
        let mut left = self.count.unwrap_or(u64::MAX);
        let mut reads = FuturesUnordered::new();
        for from in (first..=last).step_by(MAX_READ_PARTITIONS as usize) {
            let to = last.min(from.saturating_add(MAX_READ_PARTITIONS - 1));
            reads.push(read(
                client.reader(&self.topic, from..=to, self.offset),
                left,
                wait,
            ));
        }
        let mut text = Vec::new();
        while left > 0
            && let Some((page, reader)) = reads.next().await
        {
            let page = page?;
            text.clear();
            for (partition, record) in page
                .records
                .iter()
                .take(left.try_into().unwrap_or(usize::MAX))
            {
                match json {
                    true => write_stored(&mut text, *partition, record),
                    false => text.extend_from_slice(record.value.as_deref().unwrap_or_default()),
                }
                text.push(b'\n');
                left -= 1;
            }
            output::bytes(&text)?;
            if !(self.exit && page.caught_up) {
                reads.push(read(reader, left, wait));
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
