//! `plait produce`.

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::os::unix::ffi::OsStringExt;

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;

use super::input::Encoder;
use super::output::{self, Hinted, note, plural};
use super::progress::Progress;
use super::topic;
use crate::client::{Client, Unwritten};
use crate::ids::PartitionIndex;

const LOADS_READ_AHEAD: usize = 2;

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
    /// The topic to write to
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
        let encoder = Encoder {
            is_json: json,
            key: self.key.map(|key| key.into_vec().into()),
            partition: self.partition.map(PartitionIndex),
            partitions,
            max_batch_bytes: topic.max_batch_bytes,
        };
        let progress = Progress::input("Writing");
        if stdin().is_terminal() {
            note("Type one record a line. Ctrl-D ends.");
        }
        let (sender, loads) = mpsc::channel(LOADS_READ_AHEAD);
        let reader = std::thread::spawn(move || {
            encoder.read(stdin().lock(), |load| sender.blocking_send(load).is_ok())
        });
        let ways = client.ways_to(&topic).await;
        let written = client.produce(&self.topic, &ways, loads).await;
        let written = written.map_err(account)?;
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
fn account(unwritten: Unwritten) -> Hinted {
    let error = unwritten.error;
    let mut message = error.to_string();
    message += &match (unwritten.first, unwritten.last_in_doubt) {
        (1, None) => "\nNothing was written.".to_owned(),
        (first, None) => format!("\nThe lines before line {first} were written, and no others."),
        (first, Some(last)) => format!(
            "\nLines {first} to {last} may or may not be written. Any before them were, \
             and none after."
        ),
    };
    Hinted {
        message,
        hint: match error.may_pass() {
            true => "`plait cluster health` says what is down. --retry-for waits longer.".into(),
            false => error.hint().into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_says_which_lines_are_in_doubt() {
        let unwritten = Unwritten {
            error: crate::client::Error::NoReply("no reply".into()),
            first: 11,
            last_in_doubt: Some(13),
        };
        assert_eq!(
            account(unwritten).message,
            "no reply\nLines 11 to 13 may or may not be written. Any before them were, \
             and none after."
        );
    }
}
