//! A node's settings. Uses only `ids`.

use std::net::SocketAddr;
use std::path::PathBuf;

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
    /// Sorted and never empty: a node that is given none is its own seed.
    pub seeds: Vec<String>,
    pub rack: Option<String>,
    pub allow_drills: bool,
    pub memory_budget_bytes: usize,
    pub disk_reserve_bytes: u64,
    pub max_batch_bytes: usize,
    pub max_decompressed_bytes: usize,
    pub max_produce_request_bytes: usize,
    pub max_request_bytes: usize,
    pub max_replicas: usize,
    pub max_connections: usize,
}
