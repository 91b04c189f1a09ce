//! What a node tells the cluster about itself.

use minicbor::{Decode, Encode};

use crate::ids::{Incarnation, NodeId};

/// A node's identity and its addresses, each as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Member {
    #[n(0)]
    pub node: NodeId,
    #[n(1)]
    pub incarnation: Incarnation,
    #[n(2)]
    pub peer_address: String,
    #[n(3)]
    pub kafka_address: String,
    #[n(4)]
    pub http_address: String,
    #[n(5)]
    pub rack: Option<String>,
    /// For the Kafka clients that come from outside.
    #[n(6)]
    pub kafka_outside_address: Option<String>,
}
