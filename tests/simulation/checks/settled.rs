//! What must hold once a healed cluster has nothing left to do.

use plait::cluster::Placement;
use plait::ids::{GroupId, LogIndex, ReplicaId};
use plait::storage::{Read, Seek};

use super::check_retained;
use crate::cluster::{Cluster, node_id, place_of};
use crate::trace::Named;

pub fn check_settled(cluster: &mut Cluster) {
    let state = cluster.state.clone();
    let controller = state.controller();
    let members = [&controller.voters[..], &controller.learners].concat();
    assert_eq!(
        members.len(),
        cluster.nodes.len(),
        "convergence: a node has not joined"
    );
    assert!(
        !state.roster.is_rebalancing && state.resting().next().is_none(),
        "convergence: a change of membership never ends"
    );
    check_group(cluster, GroupId::CONTROLLER, &members);
    for placement in state.all_placements() {
        let (has, wants) = (placement.all().count(), placement.wanted_copies());
        assert!(
            placement.movement.is_none() && (has == wants || wants > members.len()),
            "convergence: g{} stays as {placement:?}",
            placement.group
        );
        let leader = check_group(cluster, placement.group, &placement.replicas);
        assert!(
            leader == placement.replicas[0],
            "convergence: g{} is not back with its preferred leader",
            placement.group
        );
    }
    for topic in state.topics() {
        for Placement {
            group, replicas, ..
        } in &topic.partitions
        {
            for &replica in replicas {
                if topic.config.is_empty() {
                    check_disk(cluster, *group, replica);
                } else {
                    let left = check_retained(cluster, place_of(replica.node()), *group);
                    assert!(left.is_some(), "convergence: g{group} is still damaged");
                }
            }
        }
    }
    for node in 0..cluster.nodes.len() {
        let placed = state.all_placements().filter_map(|it| it.on(node_id(node)));
        let hosted = cluster.running(node).map(|it| it.replicas.len());
        assert_eq!(
            hosted,
            Some(placed.count() + 1),
            "convergence: replicas on n{node}"
        );
    }
}

/// Returns the leader.
fn check_group(cluster: &Cluster, group: GroupId, members: &[ReplicaId]) -> ReplicaId {
    let hosted = members.iter().map(|&id| {
        let hosted = cluster.replica(place_of(id.node()), group);
        let hosted = hosted.filter(|it| it.core.id() == id);
        hosted.unwrap_or_else(|| panic!("convergence: g{group} lacks {}", Named(id)))
    });
    let hosted: Vec<_> = hosted.collect();
    let Some(leading) = hosted.iter().find(|it| it.status.serving) else {
        panic!("progress: g{group} has no leader");
    };
    let (leader, term) = (leading.core.id(), leading.status.term);
    for replica in hosted {
        let (name, status) = (Named(replica.core.id()), &replica.status);
        assert_eq!(
            (status.term, status.leader, status.applied),
            (term, Some(leader), cluster.raft.committed_through(group)),
            "convergence: g{group} {name} is behind"
        );
        assert_eq!(replica.core.deadline(), None, "sleep: g{group} {name}");
        assert_eq!(replica.owed, [], "replies: g{group} {name} never answered");
    }
    for id in cluster.raft.participants(group) {
        assert!(
            members.contains(&id) || !cluster.raft.is_member(group, id, true),
            "convergence: g{group} still counts {}",
            Named(id)
        );
    }
    for node in 0..cluster.nodes.len() {
        let reign = cluster.running(node).and_then(|it| it.leaders.get(group));
        let named = reign.map(|reign| {
            let in_sync = &reign.claim.in_sync;
            let is_whole = members.iter().all(|id| in_sync.contains(id));
            (reign.node, reign.claim.term, in_sync.len(), is_whole)
        });
        assert_eq!(
            named,
            Some((leader.node(), term, members.len(), true)),
            "leaders: n{node} is wrong about g{group}"
        );
    }
    leader
}

/// The replica's disk holds the committed log, whole and undamaged, and nothing else.
fn check_disk(cluster: &mut Cluster, group: GroupId, replica: ReplicaId) {
    let read = Read {
        group,
        within: LogIndex(0)..=LogIndex(u64::MAX),
        seek: Seek::First,
        max_bytes: usize::MAX,
    };
    let stored = cluster.read(place_of(replica.node()), &read);
    let indexes = 2..=cluster.raft.committed_through(group).0;
    let committed = indexes.filter_map(|index| cluster.raft.committed(group, LogIndex(index)));
    assert!(
        stored.is_ok_and(|stored| stored.iter().eq(committed)),
        "convergence: the disk of g{group} {} differs from the log",
        Named(replica)
    );
}
