//! The documents that ask for a change of membership. The answers are the broker's own reports.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeId;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MovePartition {
    /// The nodes of all its replicas, the preferred leader first.
    pub nodes: Vec<NodeId>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetReplicas {
    pub replicas: i32,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Recover {
    /// The nodes that will never return with their data.
    #[serde(default)]
    pub lost: Vec<NodeId>,
    /// From the plan that a request without it returns. With it, the plan is carried out.
    pub confirmation: Option<String>,
}
