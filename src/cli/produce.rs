//! `plait produce`.

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::os::unix::ffi::OsStringExt;

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;

use super::input::{CHUNK_BYTES, Chunk, Encoder};
use super::output::{self, Hinted, note, plural};
use super::progress::Progress;
use super::topic;
use crate::client::{self, Client, Outcome, Unwritten};
use crate::ids::PartitionIndex;

/// With one more chunk, a request stays under the server's limit on records, however short.
const REQUEST_BYTES: usize = 3 * CHUNK_BYTES;
const CHUNKS_READ_AHEAD: usize = 12;

/// Write each line of stdin as a record
///
/// A line loses its LF or CRLF, and nothing else; blank lines are records too. With --json, each
/// line is a record as `plait consume --json` prints it. Exits 0 only when every record has been
/// acknowledged, and never writes one twice.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | plait produce events
  plait produce events -k user-7 < clicks.txt
  plait consume events -e --json | plait produce copy --json")]
pub struct Produce {
    #[arg(value_parser = topic::name)]
    topic: String,
    /// The key of each record that has none. It picks the partition as Kafka's Java client does
    #[arg(short, long)]
    key: Option<OsString>,
    /// Write every record to this partition
    #[arg(short, long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

impl Produce {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let topic = topic::look_up_for_use(client, &self.topic).await?;
        let partitions = topic.partitions.len() as i32;
        if let Some(partition) = self.partition {
            let has = plural(partitions, "partition");
            ensure!(
                partition < partitions,
                "there is no partition {partition}: the topic has {has}"
            );
        }
        let mut encoder = Encoder {
            is_json: json,
            key: self.key.map(OsString::into_vec),
            partition: self.partition.map(PartitionIndex),
            partitions,
            max_batch_bytes: topic.max_batch_bytes,
            has_folded: false,
        };
        let progress = Progress::input("Writing");
        if stdin().is_terminal() {
            note("Type one record a line. Ctrl-D ends.");
        }
        let (sender, mut chunks) = mpsc::channel(CHUNKS_READ_AHEAD);
        let reader = std::thread::spawn(move || {
            encoder.read(stdin().lock(), |chunk| sender.blocking_send(chunk).is_ok())
        });

        // One request at a time keeps the order. The next gathers while this one is written.
        let mut written = 0;
        while let Some(Chunk {
            mut body,
            mut lines,
        }) = chunks.recv().await
        {
            while body.len() < REQUEST_BYTES
                && let Ok(more) = chunks.try_recv()
            {
                body.extend_from_slice(&more.body);
                lines.extend_from_slice(&more.lines);
            }
            let sent = client.produce(&self.topic, body.into()).await;
            sent.map_err(|unwritten| account(&unwritten, &lines))?;
            written += lines.len() as u64;
        }
        let read = reader.join().map_err(|_| anyhow!("reading stdin failed"))?;
        let records = plural(written, "record");
        read.map_err(|error| Hinted {
            message: format!("{error:#}"),
            hint: format!("Wrote {records} before that line, and nothing from there on."),
        })?;
        drop(progress);
        if json {
            return output::json(&serde_json::json!({"topic": self.topic, "written": written}));
        }
        if std::io::stderr().is_terminal() {
            note(format_args!("Wrote {records} to {}.", self.topic));
        }
        Ok(())
    }
}

/// Says what became of the input, in the input's own line numbers.
fn account(Unwritten { error, outcomes }: &Unwritten, lines: &[u64]) -> Hinted {
    let mut message = error.to_string();
    if let client::Error::Refused(problem) = error
        && let Some(sent) = problem.line
    {
        let fates = lines.iter().zip(outcomes);
        let mut last_sent = fates.filter(|(_, outcome)| **outcome == Outcome::NotWritten);
        if let Some((line, _)) = last_sent.nth(sent.saturating_sub(1)) {
            message = message.replacen(&format!("line {sent}"), &format!("line {line}"), 1);
        }
    }
    let first = outcomes
        .iter()
        .position(|outcome| *outcome != Outcome::Written)
        .unwrap_or(0);
    let last = outcomes
        .iter()
        .rposition(|outcome| *outcome != Outcome::NotWritten);
    let in_doubt = last.filter(|last| *last >= first).map(|last| lines[last]);
    message += &match (lines[first], in_doubt) {
        (1, None) => "\nNothing was written.".to_owned(),
        (first, None) => format!("\nThe lines before line {first} were written, and no others."),
        (first, Some(last)) => format!(
            "\nLines {first} to {last} may or may not be written. Any before them were, \
             and none after."
        ),
    };
    Hinted {
        message,
        hint: error.hint().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_says_which_lines_are_in_doubt() {
        let unwritten = Unwritten {
            error: client::Error::NoReply("no reply".into()),
            outcomes: vec![
                Outcome::Written,
                Outcome::Unknown,
                Outcome::Written,
                Outcome::NotWritten,
            ],
        };
        assert_eq!(
            account(&unwritten, &[10, 11, 13, 14]).message,
            "no reply\nLines 11 to 13 may or may not be written. Any before them were, \
             and none after."
        );
    }
}
