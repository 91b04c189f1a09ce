//! What belongs to one peer, and outlives its connections.

use std::sync::Arc;

use metrics::{Counter, counter};
use tokio::sync::watch;

use super::budget::{Budget, Tally};
use super::calls::Calls;
use super::outbox::Outbox;
use super::wire::Track;
use crate::fault::Switch;
use crate::ids::NodeId;

const HEARTBEAT_QUEUE_BYTES: usize = 64 << 10;
/// Holds a vote from every group at once.
const CONTROL_QUEUE_BYTES: usize = 32 << 20;
const CALL_QUEUE_BYTES: usize = 16 << 20;
/// Up to so many peers each have a whole data queue. More divide that much between them.
const WHOLE_DATA_QUEUES: usize = 2;

pub struct Link {
    pub node: NodeId,
    /// Where to dial. Marking it changed cuts short the wait between attempts.
    pub address: watch::Sender<String>,
    pub calls: Calls,
    /// The whole node's.
    pub budget: Arc<Budget>,
    /// Holds back what the peer sends.
    pub inward: Switch,
    outboxes: [Outbox; Track::ALL.len()],
}

impl Link {
    pub fn new(node: NodeId, data_queue_bytes: usize, budget: Arc<Budget>) -> Self {
        let outbox = |track| {
            let (limit_bytes, tally) = match track {
                Track::Heartbeat => (HEARTBEAT_QUEUE_BYTES, Tally::default()),
                Track::Control => (CONTROL_QUEUE_BYTES, budget.control.clone()),
                Track::Data => (data_queue_bytes.max(1), Tally::default()),
                Track::Calls => (CALL_QUEUE_BYTES, budget.calls.clone()),
            };
            let sent_bytes = lane_counter("plait_peer_sent_bytes_total", node, track);
            Outbox::new(limit_bytes, tally, sent_bytes)
        };
        Self {
            node,
            address: watch::Sender::default(),
            calls: Calls::new(),
            inward: Switch::default(),
            outboxes: Track::ALL.map(outbox),
            budget,
        }
    }

    /// Cuts the data queue down to one peer's part. The parts are equal and nothing is lent, so
    /// slow peers can take nothing from a healthy one.
    pub fn share_data_queue(&self, whole_bytes: usize, peer_count: usize) {
        let part_bytes = whole_bytes * WHOLE_DATA_QUEUES / peer_count.max(WHOLE_DATA_QUEUES);
        self.outbox(Track::Data).set_limit(part_bytes.max(1));
    }

    pub fn outbox(&self, track: Track) -> &Outbox {
        &self.outboxes[track as usize - 1]
    }
}

pub fn lane_counter(name: &'static str, node: NodeId, track: Track) -> Counter {
    counter!(name, "peer" => node.to_string(), "lane" => track.name())
}
