//! The commands. `serve` uses `node`; the rest speak HTTP through `client`.

mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Raft-replicated message broker for Kafka clients and HTTP
#[derive(Parser)]
#[command(name = "plait", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
}

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    let Command::Serve(serve) = Cli::parse().command;
    match serve.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<crate::config::Error>() {
                2
            } else {
                1
            })
        }
    }
}
