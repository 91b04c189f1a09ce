//! The commands. `serve` and `dev` use `node`; the rest speak HTTP through `client`.
//!
//! Data goes to stdout and all else to stderr. The exit code is 0 for success, 2 for wrong usage,
//! and 1 otherwise. A drill has one for each verdict.

mod acl;
mod bench;
mod colour;
mod consume;
mod dev;
mod drill;
mod group;
mod health;
mod help;
mod input;
mod member;
mod moves;
mod node;
mod output;
mod partition;
mod patience;
mod produce;
mod profile;
mod progress;
mod queue;
mod quota;
mod recover;
mod replace;
mod secure;
mod serve;
mod settings;
mod token;
mod topic;
mod user;
mod view;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use self::output::{Hinted, StdoutClosed, note};
use self::profile::Target;
use crate::client;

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
    #[command(flatten)]
    target: Target,
    /// Use JSON: one record a line, or else one document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Dev(dev::Dev),
    /// Create, list, describe, alter and delete topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Move a partition's leadership or replicas
    #[command(subcommand)]
    Partition(partition::Partition),
    Produce(produce::Produce),
    Consume(consume::Consume),
    /// List, describe, seek and delete consumer groups
    #[command(subcommand)]
    Group(group::Group),
    /// Consume topics as work queues, with leases, retries and dead letters
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Look at the cluster as a whole
    #[command(subcommand)]
    Cluster(Cluster),
    /// List, drain, resume and remove nodes
    #[command(subcommand)]
    Node(node::Node),
    /// Break the cluster on purpose, and check that nothing is lost
    #[command(subcommand)]
    Drill(drill::Drill),
    Secure(secure::Secure),
    /// Create, list, alter and delete users
    #[command(subcommand)]
    User(user::User),
    /// Create, list and revoke tokens for HTTP
    #[command(subcommand)]
    Token(token::Token),
    /// Say who may do what
    #[command(subcommand)]
    Acl(acl::Acl),
    /// Limit how fast users and clients write and read
    #[command(subcommand)]
    Quota(quota::Quota),
    Bench(bench::Bench),
    /// Save clusters' addresses under names, and choose among them
    #[command(subcommand)]
    Profile(profile::Command),
    Completions(help::Completions),
}

#[derive(Subcommand)]
enum Cluster {
    Health(health::Health),
    Recover(recover::Recover),
}

/// A command line that parses, but cannot be carried out as it stands.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An outcome that has been printed, and has an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
struct Exit(u8);

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let parsed = Cli::from_arg_matches(&help::command().get_matches());
    let Err(error) = parsed.unwrap_or_else(|error| error.exit()).run() else {
        return ExitCode::SUCCESS;
    };
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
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
        let Common { target, json } = self.common;
        let client = || target.client();
        match self.command {
            Command::Serve(serve) => serve.run(json),
            Command::Dev(dev) => block_on(dev.run(json)),
            Command::Topic(topic) => block_on(topic.run(&client()?, json)),
            Command::Partition(partition) => block_on(partition.run(&client()?, json)),
            Command::Produce(produce) => block_on(produce.run(&client()?, json)),
            Command::Consume(consume) => block_on(consume.run(&client()?, json)),
            Command::Group(group) => block_on(group.run(&client()?, json)),
            Command::Queue(queue) => block_on(queue.run(&client()?, json)),
            Command::Cluster(Cluster::Health(health)) => block_on(health.run(&client()?, json)),
            Command::Cluster(Cluster::Recover(recover)) => block_on(recover.run(&client()?, json)),
            Command::Node(node) => block_on(node.run(&client()?, json)),
            Command::Drill(drill) => block_on(drill.run(&client()?, json)),
            Command::Secure(secure) => secure.run(json),
            Command::User(user) => block_on(user.run(&client()?, json)),
            Command::Token(token) => block_on(token.run(&client()?, json)),
            Command::Acl(acl) => block_on(acl.run(&client()?, json)),
            Command::Quota(quota) => block_on(quota.run(&client()?, json)),
            Command::Bench(bench) => block_on(bench.run(&client()?, json)),
            Command::Profile(profile) => profile.run(target, json),
            Command::Completions(completions) => completions.run(json),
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
