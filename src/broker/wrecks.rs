//! Finds the groups that have lost their majority for good, and the best survivor of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use minicbor::bytes::ByteVec;
use tokio::time::timeout;

use super::calls::Call;
use super::routing::PATIENCE;
use super::{Broker, Error, Loss, StaleReplica};
use crate::cluster::{ClusterState, Controller, Recovery, Slot};
use crate::ids::{GroupId, NodeId, PartitionIndex, ReplicaId, Serial, Term, Timestamp};
use crate::replica::{Extent, Machine};

/// The lost replicas may have reached later terms than any survivor, and clients remember those.
const SKIPPED_TERMS: u64 = 1000;

/// A group that cannot elect a leader.
pub(super) struct Wreck {
    pub group: GroupId,
    /// The controller has none.
    pub slot: Option<Slot>,
    pub survivor: Option<Extent>,
    /// In which it is to be revived.
    pub term: Term,
}

/// Whether a group needs help, with the survivor that holds all that any knows to be committed.
fn best_of(survivors: &[Extent]) -> (bool, Option<&Extent>) {
    let filled = survivors.iter().filter(|it| !it.voters.is_empty());
    let Some(best) = filled.max_by_key(|it| (it.last, it.replica)) else {
        return (true, None);
    };
    let present = survivors
        .iter()
        .filter(|it| best.voters.contains(&it.replica));
    // One that is alone leads already, but a lost leader's later term may hide it.
    let is_stuck = present.count() * 2 <= best.voters.len() || best.voters == [best.replica];
    (is_stuck, Some(best))
}

/// The replicas that are placed, and that the best survivors of their groups have cast out.
fn outcasts(
    state: &ClusterState,
    survivors: &BTreeMap<GroupId, Vec<Extent>>,
) -> Vec<(Slot, ReplicaId)> {
    let mut outcasts = Vec::new();
    for (slot, placement) in state.slots() {
        if let Some(best) = survivors.get(&placement.group).and_then(|it| best_of(it).1) {
            let cast_out = (placement.all()).filter(|&id| best.has_cast_out(id, placement.epoch()));
            outcasts.extend(cast_out.map(|id| (slot, id)));
        }
    }
    outcasts
}

/// Those of the `outcasts` that a surviving node still holds. The others have nothing to lose.
fn stale_replicas(
    state: &ClusterState,
    survivors: &BTreeMap<GroupId, Vec<Extent>>,
    outcasts: &[(Slot, ReplicaId)],
) -> Vec<StaleReplica> {
    let describe = |&(slot, outcast): &(Slot, ReplicaId)| {
        let placement = state.placement(slot)?;
        let mut held = survivors.get(&placement.group)?.iter();
        let topic = slot.topic.and_then(|id| state.topic(id));
        held.any(|it| it.replica == outcast).then(|| StaleReplica {
            name: state.name_of(slot),
            topic: topic.map(|topic| topic.name.clone()),
            partition: topic.map(|_| PartitionIndex(slot.index as i32)),
            node: outcast.node(),
            refilled: placement.replicas.contains(&outcast),
        })
    };
    outcasts.iter().filter_map(describe).collect()
}

impl Wreck {
    pub fn describe(&self, state: &ClusterState) -> Loss {
        let topic = self.slot.and_then(|slot| state.topic(slot.topic?));
        let end_offset = self.survivor.as_ref().map(|it| it.end_offset);
        let at_risk = match (&self.survivor, topic, self.slot) {
            (Some(survivor), Some(_), _) => {
                let written = Some(survivor.written_at).filter(|&at| at != Timestamp::NONE);
                let written = written.and_then(|at| jiff::Timestamp::from_millisecond(at.0).ok());
                let after = written.map(|at| format!(", written after {at:.3}"));
                let (end, after) = (survivor.end_offset, after.unwrap_or_default());
                format!("any records from offset {end} on{after}")
            }
            (None, Some(_), _) => "every record; offsets begin again at 0".into(),
            (Some(_), None, Some(_)) => "its latest changes, such as commits".into(),
            (None, None, Some(_)) => "all that it held, such as commits".into(),
            (_, None, None) => "the latest changes to topics, settings, users and nodes".into(),
        };
        Loss {
            name: (self.slot).map_or("the controller".into(), |slot| state.name_of(slot)),
            topic: topic.map(|topic| topic.name.clone()),
            partition: topic
                .and(self.slot)
                .map(|it| PartitionIndex(it.index as i32)),
            survivor: self.survivor.as_ref().map(|it| it.replica.node()),
            end_offset: topic.map(|_| end_offset.unwrap_or_default()),
            at_risk,
        }
    }
}

impl Broker {
    /// The cluster as the controller has it, or will once it is revived. This node may be behind,
    /// and even the best survivor need not know how much of its log has committed.
    pub(super) async fn final_state(&self) -> Result<Arc<ClusterState>, Error> {
        if self.leader(GroupId::CONTROLLER).is_some() {
            self.spread_decisions().await;
            return Ok(self.hosted.state());
        }
        let mut survivors = self.survivors(vec![GroupId::CONTROLLER]).await?;
        let survivors = survivors.remove(&GroupId::CONTROLLER).unwrap_or_default();
        let Some(best) = best_of(&survivors).1.map(|it| it.replica.node()) else {
            let why = "no node that is running has a copy of the controller; start one that has";
            return Err(Error::Unsafe(why.into()));
        };
        let keys = match best == self.node() {
            true => self.foresee_here().await?,
            false => self.ask(best, Call::Foresee).await?,
        };
        let bytes = |bytes: ByteVec| Vec::from(bytes).into();
        let keys = Vec::from_iter(keys.into_iter().map(|(key, it)| (bytes(key), bytes(it))));
        Ok(Controller::restore(&keys).map_err(Error::Damaged)?.view())
    }

    pub(super) async fn foresee_here(&self) -> Result<Vec<(ByteVec, ByteVec)>, Error> {
        let unreadable = |_| Error::Damaged("the controller's state cannot be read".into());
        let keys = self.hosted.controller.foresee().await.map_err(unreadable)?;
        let keys = keys
            .iter()
            .map(|(key, it)| (key.to_vec().into(), it.to_vec().into()));
        Ok(keys.collect())
    }

    /// What every node in reach holds of these groups, wherever the controller wants them.
    async fn survivors(
        &self,
        groups: Vec<GroupId>,
    ) -> Result<BTreeMap<GroupId, Vec<Extent>>, Error> {
        let sessions = self.hosted.site.sessions.load_full();
        let nodes = sessions.trusted.keys().copied().chain([self.node()]);
        let asking = try_join_all(nodes.map(|node| self.extents_on(node, groups.clone())));
        let late = |_| Error::Unavailable("a node did not say in time what it holds".into());
        let mut survivors = BTreeMap::<GroupId, Vec<Extent>>::new();
        for (extent, _) in timeout(PATIENCE, asking).await.map_err(late)??.concat() {
            survivors.entry(extent.group).or_default().push(extent);
        }
        Ok(survivors)
    }

    /// Every node must be either named or reachable, or a better survivor could be overlooked.
    fn check_lost(
        &self,
        state: &ClusterState,
        lost: &[NodeId],
    ) -> Result<Vec<(NodeId, Serial)>, Error> {
        let mut serials = Vec::new();
        for &id in lost {
            if state.nodes.contains_key(&id) || !state.roster.removed.contains_key(&id) {
                serials.push((id, state.node(id)?.serial));
            }
            if id == self.node() || self.is_alive(id) {
                return Err(Error::Unsafe(format!(
                    "node {id} is running, so it is not lost"
                )));
            }
        }
        let sessions = self.hosted.site.sessions.load();
        let is_here = |id: &NodeId| *id == self.node() || sessions.trusted.contains_key(id);
        match (state.nodes.keys()).find(|id| !lost.contains(id) && !is_here(id)) {
            Some(id) => Err(Error::Unsafe(format!(
                "node {id} cannot be reached, and may hold what the others lack; start it, or \
                 name it among the lost"
            ))),
            None => Ok(serials),
        }
    }

    /// Also returns the replicas that are to be emptied, and what the controller is to be told.
    pub(super) async fn find_wrecks(
        &self,
        state: &ClusterState,
        lost: &[NodeId],
    ) -> Result<(Vec<Wreck>, Vec<StaleReplica>, Recovery), Error> {
        let placed = state.slots().map(|(slot, it)| (it.group, Some(slot)));
        let mut leaderless =
            Vec::from_iter([(GroupId::CONTROLLER, None)].into_iter().chain(placed));
        // A group that has a leader may have an outcast too.
        let groups = Vec::from_iter(leaderless.iter().map(|&(group, _)| group));
        leaderless.retain(|&(group, _)| self.leader(group).is_none());
        let sessions = self.hosted.site.sessions.load_full();
        let serials = self.check_lost(state, lost)?;
        let survivors = self.survivors(groups).await?;
        if sessions.trusted != self.hosted.site.sessions.load().trusted {
            return Err(Error::Unavailable("a node came or went meanwhile".into()));
        }

        let leaders = self.hosted.site.leaders.read();
        let wrecks = leaderless.into_iter().filter_map(|(group, slot)| {
            let survivors = survivors.get(&group).map_or(&[][..], |found| found);
            let (is_stuck, best) = best_of(survivors);
            let claimed = leaders.get(group).map(|reign| reign.claim.term);
            let latest = survivors.iter().map(|it| it.term).chain(claimed).max();
            is_stuck.then(|| Wreck {
                group,
                slot,
                survivor: best.cloned(),
                term: Term(latest.unwrap_or_default().0 + SKIPPED_TERMS),
            })
        });
        let wrecks = Vec::from_iter(wrecks);
        let emptied = wrecks.iter().filter(|wreck| wreck.survivor.is_none());
        let recovery = Recovery {
            id: rand::random(),
            lost: serials,
            emptied: emptied.filter_map(|wreck| wreck.slot).collect(),
            outcasts: outcasts(state, &survivors),
        };
        let stale = stale_replicas(state, &survivors, &recovery.outcasts);
        Ok((wrecks, stale, recovery))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{LogIndex, Offset};

    fn survivor(node: u32, last: (u64, u64), voters: &[u32]) -> Extent {
        let id = |&node: &u32| ReplicaId::new(NodeId(node), Serial(1));
        Extent {
            group: GroupId(2),
            replica: id(&node),
            term: Term(last.0),
            last: (Term(last.0), LogIndex(last.1)),
            end_offset: Offset(0),
            end_bytes: 0,
            written_at: Timestamp::NONE,
            voters: voters.iter().map(id).collect(),
            learners: Vec::new(),
            sealed: None,
        }
    }

    #[test]
    fn a_replica_is_cast_out_only_by_a_seal_that_the_controller_has_not_gone_beyond() {
        let id = |node| ReplicaId::new(NodeId(node), Serial(1));
        let mut best = survivor(1, (3, 90), &[2]);
        assert!(!best.has_cast_out(id(4), Serial(0)));
        (best.learners, best.sealed) = (vec![id(3)], Some(Serial(7)));
        let verdicts = |epoch| [1, 2, 3, 4].map(|node| best.has_cast_out(id(node), Serial(epoch)));
        assert_eq!([0, 7].map(verdicts), [[false, false, false, true]; 2]);
        assert_eq!(verdicts(8), [false; 4], "it is wanted back, and waited for");
    }

    #[test]
    fn the_best_survivor_has_the_latest_term_and_then_the_longest_log() {
        let verdict = |survivors: &[Extent]| {
            let (is_stuck, best) = best_of(survivors);
            (is_stuck, best.map(|it| it.replica.node().0))
        };
        let five = [1, 2, 3, 4, 5];
        let (long, late) = (survivor(2, (3, 90), &five), survivor(1, (4, 50), &five));
        assert_eq!(verdict(&[long.clone(), late.clone()]), (true, Some(1)));
        let later = survivor(3, (4, 51), &five);
        assert_eq!(verdict(&[long, late, later]), (false, Some(3)));
        assert_eq!(verdict(&[survivor(1, (0, 0), &[])]), (true, None));
    }
}
