//! Which records `consume` prints, and how.

mod format;
mod range;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::ensure;

use self::format::Format;
pub use self::range::{print_range, time};
use super::Usage;
use super::progress::Progress;
use crate::cli::output;
use crate::client::{Batches, Page, write_stored};
use crate::ids::{PartitionIndex, Timestamp};
use crate::record::Record;

/// As much as a pipe holds.
const PRINT_BYTES: usize = 64 << 10;

#[derive(clap::Args, Clone)]
pub struct View {
    /// Print only records with this key. Given again, with any of the keys
    #[arg(short, long)]
    key: Vec<OsString>,
    /// Print only records with this header. Given again, with all of the headers
    #[arg(short = 'H', long, value_name = "NAME[=VALUE]")]
    header: Vec<OsString>,
    /// How to print each record, as in kcat. It ends in a newline only if you add \n
    #[arg(short, long, long_help = format::HELP, allow_hyphen_values = true)]
    format: Option<Format>,
}

/// Turns one topic's records into text, until it has as many as were asked for.
pub struct Printer {
    view: View,
    topic: String,
    json: bool,
    left: u64,
    progress: Progress,
}

impl View {
    pub fn printer(&self, topic: &str, count: Option<u64>, json: bool) -> anyhow::Result<Printer> {
        let clash = Usage("give --format or --json, not both".into());
        ensure!(!(json && self.format.is_some()), clash);
        Ok(Printer {
            view: self.clone(),
            topic: topic.into(),
            json,
            left: count.unwrap_or(u64::MAX),
            progress: Progress::output("Reading", count),
        })
    }

    fn shows(&self, record: &Record) -> bool {
        let has_key = |key: &OsString| record.key.as_deref() == Some(key.as_bytes());
        let has_header = |wanted: &OsString| {
            let mut parts = wanted.as_bytes().splitn(2, |byte| *byte == b'=');
            let (name, value) = (parts.next(), parts.next());
            let mut named = record.headers.iter().filter(|own| Some(&*own.0) == name);
            named.any(|own| value.is_none() || own.1.as_deref() == value)
        };
        (self.key.is_empty() || self.key.iter().any(has_key)) && self.header.iter().all(has_header)
    }
}

impl Printer {
    /// How many more records are wanted.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// How many may have to be read to find those.
    pub fn limit(&self) -> u64 {
        let shows_all = self.view.key.is_empty() && self.view.header.is_empty();
        if shows_all { self.left } else { u64::MAX }
    }

    /// Prints a page as it is decompressed, up to a time. Says whether it reached that.
    pub fn print(&mut self, page: Batches, until: Option<Timestamp>) -> anyhow::Result<bool> {
        let (mut text, mut has_reached) = (Vec::with_capacity(2 * PRINT_BYTES), false);
        for record in page.into_records() {
            let (partition, record) = record?;
            has_reached = until.is_some_and(|until| record.timestamp >= until);
            if has_reached || self.left == 0 {
                break;
            }
            self.add(&mut text, partition, &record);
            if text.len() >= PRINT_BYTES {
                output::bytes(&text)?;
                text.clear();
            }
        }
        output::bytes(&text)?;
        Ok(has_reached)
    }

    pub fn page(&mut self, page: &Page) -> Vec<u8> {
        let sizes = page.records.iter().map(|(_, it)| it.payload_bytes() + 1);
        let mut text = Vec::with_capacity(sizes.sum());
        for (partition, record) in &page.records {
            self.add(&mut text, *partition, record);
        }
        text
    }

    /// Appends a record, if it is wanted.
    fn add(&mut self, out: &mut Vec<u8>, partition: PartitionIndex, record: &Record) {
        if self.left == 0 || !self.view.shows(record) {
            return;
        }
        self.left -= 1;
        self.progress.add(1);
        if let Some(format) = &self.view.format {
            return format.write(out, &self.topic, partition, record);
        }
        match self.json {
            true => write_stored(out, partition, record),
            false => out.extend_from_slice(record.value.as_deref().unwrap_or_default()),
        }
        out.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_needs_any_of_the_keys_and_all_of_the_headers() {
        let headers = [("a", Some("1")), ("a", Some("x=y")), ("null", None)];
        let record = Record {
            key: Some("k".into()),
            headers: Vec::from(headers.map(|(name, value)| (name.into(), value.map(Into::into)))),
            ..Record::default()
        };
        let shows = |keys: &[&str], headers: &[&str], record: &Record| {
            let view = View {
                key: keys.iter().map(Into::into).collect(),
                header: headers.iter().map(Into::into).collect(),
                format: None,
            };
            view.shows(record)
        };
        assert!(shows(&["other", "k"], &["a=1", "a=x=y", "null"], &record));
        assert!(!shows(&["other"], &["a"], &record));
        assert!(!shows(&[], &["a", "b"], &record));
        assert!(!shows(&[], &["null="], &record));
        assert!(!shows(&[""], &[], &Record::default()));
    }
}
