//! Going on after a majority is lost for good: first say what that may cost, and then revive each
//! group from its best survivor. It needs no controller, and may be repeated from any point.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::calls::Call;
use super::routing::{PATIENCE, RETRY};
use super::wrecks::Wreck;
use super::{Broker, Error};
use crate::auth::{Operation, Principal, Resource};
use crate::cluster::{Change, Recovery};
use crate::ids::{GroupId, NodeId, Offset, PartitionIndex, Term};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RecoveryReport {
    /// The nodes that are removed for good.
    pub lost: Vec<NodeId>,
    /// The groups that have lost their majority.
    pub groups: Vec<Loss>,
    /// The replicas on surviving nodes that are emptied.
    #[serde(default)]
    pub stale_replicas: Vec<StaleReplica>,
    /// Stands for exactly this plan. Send it back to carry the plan out.
    pub confirmation: String,
    /// Whether the plan was carried out.
    pub recovered: bool,
    /// How many of the groups have no leader now.
    pub leaderless: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Loss {
    /// Such as `partition events/0` or `the controller`.
    pub name: String,
    pub topic: Option<String>,
    pub partition: Option<PartitionIndex>,
    /// The node with the longest log. Without one, the group begins again, empty.
    pub survivor: Option<NodeId>,
    /// Where a partition goes on from.
    pub end_offset: Option<Offset>,
    /// What may be lost, in words for an operator.
    pub at_risk: String,
}

/// A replica that a move took out of its group, though the controller does not know that the move
/// ended. It may hold records that the group has since deleted, so all that it holds is dropped.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StaleReplica {
    /// Of its group, such as `partition events/0`.
    pub name: String,
    pub topic: Option<String>,
    pub partition: Option<PartitionIndex>,
    pub node: NodeId,
    /// Whether its node gets a fresh copy from the group. If not, the move stands.
    pub refilled: bool,
}

impl Broker {
    /// Says what going on without the `lost` nodes may cost. With that report's `confirmation`,
    /// goes on without them, unless the cost has changed.
    pub async fn recover(
        &self,
        who: &Principal,
        mut lost: Vec<NodeId>,
        confirmation: Option<String>,
    ) -> Result<RecoveryReport, Error> {
        self.authorize(who, Operation::Alter, Resource::Cluster)?;
        lost.sort_unstable();
        lost.dedup();
        let state = self.final_state().await?;
        let (wrecks, stale_replicas, recovery) = self.find_wrecks(&state, &lost).await?;
        if wrecks.is_empty() {
            return Err(Error::Unsafe(
                "no group has lost its majority, so there is nothing to recover; to take a node \
                 out of the cluster, use `plait node remove`"
                    .into(),
            ));
        }
        let survivors = wrecks.iter().map(|wreck| {
            let survivor = wreck.survivor.as_ref();
            (wreck.group, survivor.map(|it| (it.replica, it.last)))
        });
        // The others go with their moves in any case, and a live controller ends those at any time.
        let refilled = stale_replicas.iter().filter(|it| it.refilled);
        let refilled = Vec::from_iter(refilled.map(|it| (&it.name, it.node)));
        let fingerprint =
            FxBuildHasher.hash_one((&recovery.lost, Vec::from_iter(survivors), refilled));
        let mut report = RecoveryReport {
            lost,
            groups: wrecks.iter().map(|it| it.describe(&state)).collect(),
            stale_replicas,
            confirmation: format!("{fingerprint:016x}"),
            recovered: false,
            leaderless: wrecks.len(),
        };
        match confirmation {
            None => return Ok(report),
            Some(given) if given == report.confirmation => {}
            Some(_) => {
                let why = "that is not the confirmation of the plan as it now stands; ask for \
                           the plan again";
                return Err(Error::Unsafe(why.into()));
            }
        }
        let mut actions = Vec::new();
        for loss in &report.groups {
            let (survivor, at_risk) = (loss.survivor.map(|node| node.0), &loss.at_risk);
            actions.push(format!("revive {:?}", loss.name));
            tracing::warn!(group = loss.name, survivor, at_risk, "reviving a group");
        }
        for StaleReplica { name, node, .. } in &report.stale_replicas {
            actions.push(format!("empty {name:?} on node {node}"));
            tracing::warn!(group = name, node = node.0, "emptying a stale replica");
        }
        // It is not left half done because its caller went away.
        let (broker, who) = (self.clone(), who.clone());
        let reviving = tokio::spawn(async move {
            let reviving = broker.revive_all(&who, recovery, wrecks);
            broker.audited_together(&who, &actions, reviving).await
        });
        report.leaderless = reviving.await.map_err(|_| Error::OutcomeUnknown)??;
        report.recovered = true;
        Ok(report)
    }

    /// Returns how many are still without a leader.
    async fn revive_all(
        &self,
        who: &Principal,
        recovery: Recovery,
        wrecks: Vec<Wreck>,
    ) -> Result<usize, Error> {
        self.revive(wrecks.iter().filter(|it| it.slot.is_none()))
            .await?;
        let nodes = Vec::from_iter(recovery.lost.iter().map(|(node, _)| node.0));
        let action = format!("recover without nodes {nodes:?}");
        self.change_membership(who, Change::Recover(recovery), action)
            .await?;
        // A group that begins again may not have been created when it is first told.
        let deadline = Instant::now() + PATIENCE;
        let mut left = Vec::from_iter(&wrecks);
        while !left.is_empty() && Instant::now() < deadline {
            self.revive(left.iter().copied()).await?;
            let is_led = |it: &Wreck| self.leader(it.group).is_some_and(|led| led.term > it.term);
            self.until(RETRY * 10, || left.iter().all(|it| is_led(it)))
                .await;
            left.retain(|it| !is_led(it));
        }
        Ok(left.len())
    }

    async fn revive(&self, wrecks: impl Iterator<Item = &Wreck>) -> Result<(), Error> {
        let state = self.hosted.state();
        let mut orders = BTreeMap::<NodeId, Vec<(GroupId, Term)>>::new();
        for wreck in wrecks {
            let founder = || state.placement(wreck.slot?)?.replicas.first().copied();
            if let Some(replica) = wreck
                .survivor
                .as_ref()
                .map(|it| it.replica)
                .or_else(founder)
            {
                let order = (wreck.group, wreck.term);
                orders.entry(replica.node()).or_default().push(order);
            }
        }
        for (node, orders) in orders {
            match node == self.node() {
                true => self.revive_here(orders),
                false => self.ask(node, Call::Revive(orders)).await?,
            }
        }
        Ok(())
    }

    pub(super) fn revive_here(&self, orders: Vec<(GroupId, Term)>) {
        for (group, term) in orders {
            self.hosted.revive(group, term);
        }
    }
}
