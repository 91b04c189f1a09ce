//! Plait: a message broker that replicates append-only topic logs with Raft.
//!
//! `docs/architecture.md` explains how the modules fit together, and which may use which.

pub mod auth;
pub mod broker;
pub mod cli;
pub mod client;
pub mod cluster;
pub mod config;
pub mod drill;
pub mod fault;
pub mod groups;
pub mod http;
pub mod ids;
pub mod kafka;
pub mod node;
pub mod partition;
pub mod paxos;
pub mod peer;
pub mod queues;
pub mod record;
pub mod replica;
pub mod storage;
pub mod telemetry;
pub mod tls;
pub mod transactions;
