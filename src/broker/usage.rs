//! What this node's disk holds.

use std::path::PathBuf;

use super::{Broker, Error, Topic};
use crate::auth::{Operation, Principal, Resource};
use crate::ids::PartitionIndex;

/// The data folder, and the file system that it is on.
#[derive(Clone, Debug)]
pub struct Volume {
    pub path: PathBuf,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Broker {
    pub async fn volume(&self, who: &Principal) -> Result<Volume, Error> {
        self.authorize(who, Operation::Describe, Resource::Cluster)?;
        let folder = self.settings.data_dir.clone();
        let measure = move || {
            let stats = rustix::fs::statvfs(&folder)?;
            std::io::Result::Ok(Volume {
                path: std::path::absolute(folder)?,
                total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
                free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
            })
        };
        let measured = tokio::task::spawn_blocking(measure).await;
        let measured = measured.unwrap_or_else(|error| Err(error.into()));
        measured.map_err(|error| Error::Damaged(format!("data_dir cannot be measured: {error}")))
    }

    /// The bytes of a partition's records, if this node has a replica of it.
    pub fn replica_bytes(&self, topic: &Topic, partition: PartitionIndex) -> Option<u64> {
        let replica = self.hosted.partition(topic.partition(partition)?.group)?;
        Some(replica.peek(|status| status.view.size_bytes(status.span)))
    }
}
