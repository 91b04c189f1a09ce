//! `plait consume --until`. A partition ends where `-o @TIME` would begin, which is not the same
//! offset or page in any two, so they are read one after another.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Printer;
use crate::client::{Client, Start, Via};
use crate::ids::Timestamp;

pub async fn print_range(
    client: &Client,
    mut printer: Printer,
    partitions: RangeInclusive<i32>,
    (from, until): (Start, Timestamp),
) -> anyhow::Result<()> {
    let topic = printer.topic.clone();
    for partition in partitions {
        let mut reader = client.reader(&topic, partition, Some(partition), from, Via::default());
        let mut has_ended = false;
        while !has_ended && printer.left() > 0 {
            let page = reader.next_page(printer.limit(), Duration::ZERO).await?;
            has_ended = page.caught_up | printer.print(page, Some(until))?;
        }
    }
    Ok(())
}

/// A time as `-o` takes it, with or without the `@`.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    match format!("@{}", text.strip_prefix('@').unwrap_or(text)).parse() {
        Ok(Start::Time(time)) => Ok(time),
        _ => Err("expected a time such as 2026-01-31T09:00:00Z or 1769850000000"),
    }
}
