//! The controller's leader plans moves. A real node looks on a timer, and this one when something
//! has changed, so that a cluster at rest has nothing on its agenda.

use plait::cluster::{Change, Plan, Request, Survey};
use plait::ids::{GroupId, NodeId};

use super::{Cluster, Task, Ticket, node_id};
use crate::agenda::MS;
use crate::counts::Count;
use crate::plan::Planted;

impl Cluster {
    pub(super) fn plan_soon(&mut self, node: usize) {
        let controller = self.replica(node, GroupId::CONTROLLER);
        if controller.is_some_and(|it| it.status.serving)
            && !std::mem::replace(&mut self.process(node).is_plan_coming, true)
        {
            let delay = self.up_to(100 * MS);
            self.schedule(node, delay, Task::Plan);
        }
    }

    pub(super) fn plan_moves(&mut self, node: usize) {
        self.process(node).is_plan_coming = false;
        let state = self.state_on(node);
        let process = self.running(node).expect("it has just been seen to run");
        let is_live = |id: &NodeId| process.liveness.status(*id).alive;
        let (live, down) = state.nodes.keys().copied().partition(is_live);
        let survey = Survey {
            live,
            dead: if self.is_impatient { down } else { Vec::new() },
            full: process.sessions.full.clone(),
            max_replicas: 100,
            evens_out: true,
            is_calm: self.is_impatient,
        };
        let plan = Plan::make(&state, &survey, &|group| {
            let mut reign = process.leaders.get(group)?.clone();
            if self.plan.planted == Some(Planted::FinishMovesEarly)
                && let Some(placement) = state.placements().find(|it| it.group == group)
            {
                reign.claim.sealed = placement.epoch();
            }
            (reign.claim.leads() && survey.live.contains(&reign.node)).then_some(reign.claim)
        });
        let Some(plan) = plan else { return };
        trace!(self, "n{node} plans {plan:?}");
        if !plan.finished.is_empty() {
            self.counts.note(Count::MovesFinished);
        }
        if !plan.placed.is_empty() && !survey.dead.is_empty() {
            self.counts.note(Count::Rebuilds);
        }
        let request = Request::Membership(Change::Follow(plan));
        self.ask_controller_on(node, request, Ticket::Planner { node });
    }

    /// A node that has been removed stops, and its operator adds it again with an empty disk.
    pub(super) fn replace_removed_nodes(&mut self) {
        for node in 0..self.nodes.len() {
            let last = self.state.roster.removed.get(&node_id(node)).copied();
            if self.nodes[node]
                .directory
                .serial
                .is_some_and(|own| Some(own) <= last)
            {
                trace!(self, "n{node} is removed");
                self.counts.note(Count::Removals);
                self.renounce(node);
            }
        }
    }
}
