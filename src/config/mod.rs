//! A node's settings. Uses only `ids`.
//!
//! `declared` lists each setting once. `sources` finds its text in a flag, a variable or a file,
//! `parse` reads that text, and `check` holds the rules that span several settings.
//! `descriptors` has the one limit that the system sets.

mod check;
mod declared;
#[cfg(test)]
mod deployments;
pub mod descriptors;
#[cfg(test)]
mod manual;
mod parse;
mod security;
mod sources;
#[cfg(test)]
mod tests;
mod topic;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use security::{ADMIN_PASSWORD_VARIABLE, KeyFiles, Security};
pub use sources::{Flags, nearest};
pub use topic::TopicSettings;

use crate::ids::NodeId;

/// The settings of one node, checked and with every default filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: NodeId,
    pub data_dir: PathBuf,
    pub kafka_listen: SocketAddr,
    pub http_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    pub kafka_advertise: String,
    pub http_advertise: String,
    pub peer_advertise: String,
    /// Both are set, or neither.
    pub kafka_outside_listen: Option<SocketAddr>,
    pub kafka_outside_advertise: Option<String>,
    /// In lower case. A leading `*` stands for any text.
    pub http_hosts: Vec<String>,
    /// Sorted and never empty: a node that is given none is its own seed.
    pub seeds: Vec<String>,
    pub rack: Option<String>,
    pub security: Security,
    pub allow_drills: bool,
    pub auto_create_topics: bool,
    pub memory_budget_bytes: usize,
    pub disk_reserve_bytes: u64,
    pub max_batch_bytes: usize,
    pub max_decompressed_bytes: usize,
    pub max_produce_request_bytes: usize,
    pub max_request_bytes: usize,
    pub max_replicas: usize,
    pub max_connections: usize,
    pub max_idle: Duration,
    pub producer_expiry: Duration,
    pub group_expiry: Duration,
    pub metrics_limit: usize,
    pub rebalance: bool,
    pub rebalance_rate_bytes: u64,
    pub rebuild_after: Duration,
    pub written: Vec<Written>,
}

/// A setting as it was given, or its default, for showing to clients.
#[derive(Clone, Debug)]
pub struct Written {
    pub name: &'static str,
    pub help: &'static str,
    pub text: String,
    pub is_given: bool,
}

/// The settings that belong to the process, and are needed before the node starts.
#[derive(Clone, Debug)]
pub struct Logging {
    /// A level, or a `tracing` filter such as `info,plait::storage=debug`.
    pub filter: String,
    pub format: LogFormat,
    /// Without one, the audit log is part of the other.
    pub audit_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// What is wrong with the settings, where it was written, and how to put it right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Takes each setting from its flag, else its `PLAIT_*` variable, else the file, else its default.
pub fn load(flags: &Flags) -> Result<(Settings, Logging), Error> {
    resolve(&sources::Sources::gather(flags, std::env::vars_os())?)
}

fn resolve(sources: &sources::Sources) -> Result<(Settings, Logging), Error> {
    let values = declared::Values::read(sources)?;
    let logging = Logging {
        filter: values.log_level.clone(),
        format: values.log_format,
        audit_file: values.audit_file.clone(),
    };
    Ok((check::settings(values, sources.written())?, logging))
}

impl Default for Settings {
    /// Those of a bare `plait serve`.
    fn default() -> Self {
        let (settings, _) = resolve(&sources::Sources::default()).expect("the defaults are valid");
        settings
    }
}
