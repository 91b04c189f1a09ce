//! Cuts and delays that a drill puts between this node and a peer.
//!
//! They hold bytes back, as a network that drops packets does to TCP, so the peer sees only
//! silence. Greetings are not held, which is how a drill's own messages get through.

use super::Peers;
use super::link::Link;
use super::wire::Track;
use crate::fault::Switch;
use crate::ids::NodeId;

impl Link {
    /// A connection cannot be made unless packets pass both ways.
    pub fn is_cut(&self) -> bool {
        self.inward.is_shut() || self.outbox(Track::Heartbeat).switch.is_shut()
    }
}

impl Peers {
    /// Visits the switches on what this node sends to a peer.
    pub fn outward_switches(&self, node: NodeId, visit: impl FnMut(&Switch)) {
        if let Some(link) = self.mesh.link(node) {
            let switches = Track::ALL.map(|track| &link.outbox(track).switch);
            switches.into_iter().for_each(visit);
        }
    }

    /// Visits the switch on what this node receives from a peer.
    pub fn inward_switch(&self, node: NodeId, visit: impl FnOnce(&Switch)) {
        if let Some(link) = self.mesh.link(node) {
            visit(&link.inward);
        }
    }
}
