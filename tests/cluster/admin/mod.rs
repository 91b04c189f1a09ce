//! Administration, and what a fetch does beyond reading a leader's log.

mod commands;
mod configs;
mod followers;
mod moves;
mod partitions;
mod sessions;

use bytes::Bytes;

use crate::harness::Node;

/// Writes through any node.
#[track_caller]
fn write(node: &Node, topic: &str, partition: i32, value: impl Into<Bytes>) {
    let path = format!("/v1/topics/{topic}/records?partition={partition}");
    node.post(&path, value.into()).expect(200);
}
