//! Refusing records for which there is no room.

use bytesize::ByteSize;

use super::{Broker, Error};
use crate::ids::{GroupId, NodeId};
use crate::partition::Partition;
use crate::replica::Replica;

impl Broker {
    /// Records need room on their leader's disk, and on a majority of the disks.
    pub(super) fn check_space(
        &self,
        group: GroupId,
        replica: &Replica<Partition>,
    ) -> Result<(), Error> {
        let (site, own) = (&self.hosted.site, self.node());
        let (sessions, has_space) = (site.sessions.load(), site.store.has_space());
        if has_space && sessions.full.is_empty() {
            return Ok(());
        }
        let status = replica.status();
        let voters = status.view.voters();
        let nodes = voters.iter().map(|voter| voter.node());
        let up = nodes.filter(|node| *node == own || sessions.trusted.contains_key(node));
        let (full, roomy): (Vec<_>, Vec<_>) = up.partition(|node| match *node == own {
            true => !has_space,
            false => sessions.full.contains(node),
        });
        let majority_has_room = roomy.len() > voters.len() / 2;
        if full.is_empty() || (majority_has_room && has_space) {
            Ok(())
        } else if majority_has_room || !status.serving {
            // If it still leads, it is about to hand over.
            Err(self.not_leader(group, Some(&status)))
        } else {
            Err(self.disk_full(&full))
        }
    }

    fn disk_full(&self, nodes: &[NodeId]) -> Error {
        let nodes = Vec::from_iter(nodes.iter().map(|node| format!("node {node}"))).join(", ");
        let mut why = format!(
            "the disk is down to its disk_reserve on {nodes}; delete records or a topic, or add \
             space"
        );
        let largest = self.largest_topics.lock();
        let sizes = largest
            .iter()
            .map(|(topic, bytes)| format!("{} ({})", topic.name, ByteSize(*bytes)));
        if !largest.is_empty() {
            let (own, sizes) = (self.node(), Vec::from_iter(sizes).join(", "));
            why += &format!(". The largest topics on node {own} are {sizes}");
        }
        Error::DiskFull(why)
    }
}
