//! Shows that groups can commit, by writing to each until it acknowledges.

use plait::cluster::Request;
use plait::ids::GroupId;
use plait::partition::{self, Partition};
use plait::record::{Batch, Record};
use plait::replica::Ask;
use plait::with_machine;

use super::{Me, Workload};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome, place_of};

pub struct Probe {
    /// The groups that have yet to acknowledge.
    pub groups: Vec<GroupId>,
    pub by: Time,
}

impl Workload for Probe {
    fn act(&mut self, cluster: &mut Cluster, me: Me, _: bool) -> Option<Time> {
        let standing = cluster.groups();
        self.groups.retain(|group| standing.contains(group));
        let first = self.groups.first()?;
        assert!(cluster.now() < self.by, "progress: g{first} takes no write");
        for &group in &self.groups {
            let (node, ticket) = (latest_leader(cluster, group), me.ticket(group.0));
            if group == GroupId::CONTROLLER {
                cluster.ask_controller_on(node, Request::ReserveProducerIds(1), ticket);
            } else if group.service().is_some() {
                // A leader confirms only once it has committed an entry, and while it has a majority.

                with_machine!(group, M => cluster.ask::<M>(node, group, Ask::Confirm, ticket));
            } else {
                let batch = Batch::build(&[Record::default()], None);
                let ask = Ask::Change(partition::Request::Append(batch, cluster.wall_clock(node)));
                cluster.ask::<Partition>(node, group, ask, ticket);
            }
        }
        Some(100 * MS)
    }

    fn answered(&mut self, _: &mut Cluster, tag: u64, outcome: Outcome) {
        if outcome.is_ok() {
            self.groups.retain(|group| group.0 != tag);
        }
    }
}

/// The latest that any node names. A client that asked at random could be unlucky for too long.
fn latest_leader(cluster: &Cluster, group: GroupId) -> usize {
    let nodes = 0..cluster.nodes.len();
    let reigns = nodes.filter_map(|node| cluster.running(node)?.leaders.get(group));
    let latest = reigns.max_by_key(|reign| (reign.claim.term, reign.claim.leads()));
    latest.map_or(0, |reign| place_of(reign.node))
}
