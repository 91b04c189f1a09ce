//! The commands. `serve` uses `node`; the rest speak HTTP through `client`.
//!
//! Data goes to stdout and all else to stderr. The exit code is 0 for success, 2 for wrong usage,
//! and 1 otherwise.

mod consume;
mod dev;
mod group;
mod health;
mod input;
mod member;
mod output;
mod partition;
mod produce;
mod serve;
mod settings;
mod topic;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use self::output::{Hinted, StdoutClosed, note};
use crate::client::{self, Client, NodeUrl};

const DEFAULT_URL: &str = "http://127.0.0.1:8080";

/// A Raft-replicated message broker for Kafka clients and HTTP
#[derive(Parser)]
#[command(
    name = "plait",
    version,
    after_help = "\
Examples:
  plait dev
  plait topic create events
  echo hello | plait produce events
  plait consume events -e"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// The options of every command that talks to a cluster.
#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
struct Common {
    /// The HTTP address of a node, or several with commas
    #[arg(long, global = true, env = "PLAIT_URL", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_URL)]
    url: Vec<NodeUrl>,
    /// Use JSON: one record a line, or else one document
    #[arg(long, global = true)]
    json: bool,
    /// How long to keep trying while the cluster is unavailable
    #[arg(long, global = true, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = humantime::parse_duration)]
    retry_for: Duration,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Dev(dev::Dev),
    /// Create, list, describe, alter and delete topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Move the leadership of a partition
    #[command(subcommand)]
    Partition(partition::Partition),
    Produce(produce::Produce),
    Consume(consume::Consume),
    /// List, describe, seek and delete consumer groups
    #[command(subcommand)]
    Group(group::Group),
    /// Look at the cluster as a whole
    #[command(subcommand)]
    Cluster(Cluster),
}

#[derive(Subcommand)]
enum Cluster {
    Health(health::Health),
}

/// A command line that parses, but cannot be carried out as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let Err(error) = Cli::parse().run() else {
        return ExitCode::SUCCESS;
    };
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {error:#}"));
    let from_client = error.downcast_ref().map(client::Error::hint);
    if let Some(hint) = error
        .downcast_ref()
        .map(|hinted: &Hinted| &*hinted.hint)
        .or(from_client)
    {
        note(format_args!("hint: {hint}"));
    }
    let is_usage = error.is::<Usage>() || error.is::<crate::config::Error>();
    ExitCode::from(if is_usage { 2 } else { 1 })
}

impl Cli {
    fn run(self) -> anyhow::Result<()> {
        let Common {
            url,
            json,
            retry_for,
        } = self.common;
        let client = || Client::new(url, retry_for);
        match self.command {
            Command::Serve(serve) => serve.run(json),
            Command::Dev(dev) => block_on(dev.run(json)),
            Command::Topic(topic) => block_on(topic.run(&client()?, json)),
            Command::Partition(partition) => block_on(partition.run(&client()?, json)),
            Command::Produce(produce) => block_on(produce.run(&client()?, json)),
            Command::Consume(consume) => block_on(consume.run(&client()?, json)),
            Command::Group(group) => block_on(group.run(&client()?, json)),
            Command::Cluster(Cluster::Health(health)) => block_on(health.run(&client()?, json)),
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    // A name that is still being resolved must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        fn check(command: &clap::Command) {
            command.get_subcommands().for_each(check);
            if command.has_subcommands() {
                return;
            }
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{} has no examples", command.get_name()))
                .to_string();
            let help = help.replace("\\\n", "");
            let examples = help.split(['\n', '|']).map(str::trim);
            for example in examples.filter(|example| example.starts_with("plait ")) {
                let words = example
                    .split_whitespace()
                    .take_while(|word| !["<", "#"].contains(word));
                assert!(Cli::try_parse_from(words).is_ok(), "{example}");
            }
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }
}
