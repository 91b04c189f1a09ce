//! Watches how long nodes have been down, and has the controller's leader plan and order moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Broker;
use crate::cluster::{Change, ClusterState, Plan, Request, Survey};
use crate::ids::{GroupId, NodeId};

const IDLE_REST: Duration = Duration::from_millis(250);
const BUSY_REST: Duration = Duration::from_millis(50);
/// With nothing new, a plan is made only this often, since it visits every partition.
const RECHECK: Duration = Duration::from_secs(30);
/// Unless nodes have joined or left, nothing is evened out so soon after a topic was created or a
/// node came or went. That leaves a drill or a rolling restart in peace.
const CALM_AFTER: Duration = Duration::from_secs(60);

/// Every node keeps one, so that a new controller need not begin to count again.
struct Lookout {
    down_since: BTreeMap<NodeId, Instant>,
    /// The live nodes and the last group, and since when.
    steady: ((Vec<NodeId>, GroupId), Instant),
}

impl Broker {
    /// Runs for as long as the node does.
    pub async fn keep_balance(self) {
        let finished = metrics::counter!("plait_moves_finished_total");
        let mut lookout = Lookout {
            down_since: BTreeMap::new(),
            steady: (Default::default(), Instant::now()),
        };
        // What the last plan was made from, if it found nothing to do or to wait for.
        let mut idle: Option<(Arc<ClusterState>, Survey, Instant)> = None;
        let (mut rest, mut given_up) = (IDLE_REST, Vec::<NodeId>::new());
        loop {
            sleep(std::mem::replace(&mut rest, IDLE_REST)).await;
            let (status, began) = (self.hosted.controller.status(), Instant::now());
            let (state, survey) = (
                status.view.clone(),
                self.look_round(&mut lookout, &status.view),
            );
            let is_same = idle.as_ref().is_some_and(|(seen, surveyed, at)| {
                Arc::ptr_eq(seen, &state) && *surveyed == survey && began - *at < RECHECK
            });
            if is_same || !status.serving {
                continue;
            }
            for node in survey.dead.iter().filter(|node| !given_up.contains(*node)) {
                let why = "a node has been down for rebuild_after; unless it is drained, its \
                           replicas are rebuilt wherever there is room";
                tracing::warn!(%node, "{why}");
            }
            given_up.clone_from(&survey.dead);
            let (broker, seen, surveyed) = (self.clone(), state.clone(), survey.clone());
            let planning = tokio::task::spawn_blocking(move || {
                let plan = Plan::make(&seen, &surveyed, &|group| {
                    let reign = broker.hosted.site.leaders.read().get(group).cloned()?;
                    let is_good = reign.claim.leads() && surveyed.live.contains(&reign.node);
                    is_good.then_some(reign.claim)
                });
                let is_moving = seen.all_placements().any(|it| it.movement.is_some());
                (plan, is_moving || seen.roster.is_rebalancing)
            });
            let Ok((plan, is_busy)) = planning.await else {
                continue;
            };
            idle = (plan.is_none() && !is_busy).then(|| (state.clone(), survey, began));
            if idle.is_none() {
                rest = BUSY_REST + began.elapsed() * 10;
            }
            if let Some(plan) = plan {
                let request = Request::Membership(Change::Follow(plan.clone()));
                match self.ask_own_controller(request).await {
                    Ok(_) => finished.increment(self.note_plan(&state, &plan)),
                    Err(error) => tracing::debug!(%error, "a plan of moves was put off"),
                }
            }
        }
    }

    fn look_round(&self, lookout: &mut Lookout, state: &ClusterState) -> Survey {
        let (live, now) = (self.live_nodes(), Instant::now());
        // A node that is cut off cannot tell who is down.
        let can_tell = live.len() * 2 > state.nodes.len() || self.is_ready();
        let down = state
            .nodes
            .keys()
            .filter(|id| can_tell && !live.contains(id));
        let since = |id: &NodeId| (*id, lookout.down_since.get(id).copied().unwrap_or(now));
        lookout.down_since = down.map(since).collect();
        let scene = (live.clone(), state.counters.group);
        if lookout.steady.0 != scene {
            lookout.steady = (scene, now);
        }
        let down = lookout.down_since.iter();
        let dead = down.filter(|(_, since)| now - **since >= self.settings.rebuild_after);
        Survey {
            live,
            dead: dead.map(|(&id, _)| id).collect(),
            full: self.hosted.site.sessions.load().full.clone(),
            max_replicas: self.settings.max_replicas,
            evens_out: self.settings.rebalance,
            is_calm: now - lookout.steady.1 >= CALM_AFTER,
        }
    }

    /// Logs what came of a plan, which was ignored if it was overtaken. Counts the moves it ended.
    fn note_plan(&self, before: &ClusterState, plan: &Plan) -> u64 {
        let after = self.hosted.state();
        for (slot, nodes) in &plan.placed {
            if after
                .placement(*slot)
                .is_some_and(|it| it.nodes() == *nodes)
            {
                let to = Vec::from_iter(nodes.iter().map(|node| node.0));
                tracing::debug!(group = after.name_of(*slot), ?to, "placing replicas");
            }
        }
        for node in (plan.removed.iter()).filter(|id| !after.nodes.contains_key(id)) {
            tracing::info!(%node, "removed a node");
        }
        match (before.roster.is_rebalancing, after.roster.is_rebalancing) {
            (false, true) => tracing::info!("began to move replicas or leaders"),
            (true, false) => tracing::info!("replicas and leaders are where they should be"),
            _ => {}
        }
        let placements = plan.finished.iter().filter_map(|&it| after.placement(it));
        placements.filter(|it| it.movement.is_none()).count() as u64
    }
}
