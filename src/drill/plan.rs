//! Chooses a drill's victims, and decides whether the cluster can spare them. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::record::MOST_WRITES;
use super::scenario::{MOST_STEPS, Scenario, Step, Target};
use super::words;
use crate::client::drills::{Affected, DrillPlan, FaultKind, PlannedStep};
use crate::cluster::DEFAULT_REPLICAS;
use crate::ids::NodeId;

const NAMES_SHOWN: usize = 8;
const LONGEST_NAME_SHOWN: usize = 80;
/// About what it takes to recover from a fault, and to begin or end a drill.
const OVERHEAD: Duration = Duration::from_secs(1);

/// The cluster, as far as a plan depends on it.
#[derive(Clone, Debug, Default)]
pub(super) struct Survey {
    /// With their racks.
    pub nodes: BTreeMap<NodeId, Option<String>>,
    pub controller: Option<NodeId>,
    pub partitions: Vec<Quorum>,
    /// The controller and the coordinators.
    pub internal: Vec<Quorum>,
    /// Consumer groups, with their coordinators.
    pub groups: Vec<(String, Option<NodeId>)>,
}

/// A Raft group.
#[derive(Clone, Debug)]
pub(super) struct Quorum {
    pub name: String,
    pub voters: Vec<NodeId>,
    pub leader: Option<NodeId>,
}

impl Quorum {
    /// Its nodes, the leader first.
    fn lineup(&self) -> Vec<NodeId> {
        let mut nodes = self.voters.clone();
        nodes.sort_by_key(|node| Some(*node) != self.leader);
        nodes
    }

    /// A slowed node counts as lost, since a long enough delay loses it.
    fn survives(&self, step: &PlannedStep) -> bool {
        let size = self.voters.len();
        let struck = self.voters.iter().filter(|it| step.victims.contains(it));
        let struck = struck.count();
        // Victims of a cut still reach each other, and so may be a group's majority themselves.
        let is_intact_among_victims =
            step.fault == FaultKind::Cut && size >= DEFAULT_REPLICAS && struck > size / 2;
        step.fault == FaultKind::Transfer || size - struck > size / 2 || is_intact_among_victims
    }
}

impl Survey {
    /// The first safe plan, or else the first, with its refusals. `aim` is a user's partition,
    /// and `node` one that the first step must strike.
    pub fn plan(
        &self,
        scenario: &Scenario,
        aim: Option<&Quorum>,
        node: Option<NodeId>,
    ) -> DrillPlan {
        let lineups = match aim {
            Some(aim) => {
                let turned = |turn| {
                    let mut lineup = aim.lineup();
                    lineup[1..].rotate_left(turn);
                    lineup
                };
                (0..aim.voters.len().max(2) - 1).map(turned).collect()
            }
            None => self.lineups(scenario.steps[0].target),
        };
        let strikes = |plan: &DrillPlan| {
            let first = plan.steps.first();
            node.is_none_or(|node| first.is_some_and(|step| step.victims.contains(&node)))
        };
        let mut chosen: Option<DrillPlan> = None;
        for lineup in &lineups {
            let mut plan = self.plan_on(scenario, lineup);
            if strikes(&plan) {
                plan.refusals.extend(self.dangers(&plan.steps));
                let is_safe = plan.refusals.is_empty();
                if is_safe || chosen.is_none() {
                    chosen = Some(plan);
                }
                if is_safe {
                    break;
                }
            }
        }
        let mut plan = chosen.unwrap_or_else(|| DrillPlan {
            refusals: vec![match node {
                Some(node) => {
                    format!("node {node} does not have the role that the first step targets")
                }
                None => "the cluster has no nodes yet".into(),
            }],
            ..outline(scenario)
        });
        self.count_affected(&mut plan);
        plan
    }

    /// The nodes that the canary partition could have, the most telling first.
    fn lineups(&self, first: Target) -> Vec<Vec<NodeId>> {
        let mut led = BTreeMap::<NodeId, usize>::new();
        for leader in self.partitions.iter().filter_map(|it| it.leader) {
            *led.entry(leader).or_default() += 1;
        }
        let mut leaders = Vec::from_iter(self.nodes.keys().copied());
        leaders.sort_by_key(|&node| {
            let is_target = match first {
                Target::Controller => Some(node) == self.controller,
                Target::Node(named) => node == named,
                _ => false,
            };
            std::cmp::Reverse((is_target, led.get(&node).copied()))
        });
        let lineup = |leader: NodeId| {
            let mut lineup = vec![leader];
            while lineup.len() < DEFAULT_REPLICAS {
                let others = self.nodes.keys().filter(|&node| !lineup.contains(node));
                let best = others.min_by_key(|&&node| {
                    let rack_mates = lineup.iter().filter(|&&it| self.share_rack(it, node));
                    (rack_mates.count(), node < leader)
                });
                let Some(&best) = best else { break };
                lineup.push(best);
            }
            lineup
        };
        leaders.into_iter().map(lineup).collect()
    }

    fn share_rack(&self, one: NodeId, other: NodeId) -> bool {
        let rack = |node| self.nodes.get(&node).and_then(Option::as_ref);
        one == other || (rack(one).is_some() && rack(one) == rack(other))
    }

    /// The victims of each time that a step is taken.
    fn victims(&self, target: Target, lineup: &[NodeId]) -> Result<Vec<Vec<NodeId>>, String> {
        let (leader, all) = (lineup[0], self.nodes.keys().copied());
        let others = all.clone().filter(|node| !lineup.contains(node));
        Ok(match target {
            Target::Leader => vec![vec![leader]],
            Target::Follower => vec![vec![*lineup.get(1).ok_or("the partition has no follower")?]],
            Target::Controller => vec![vec![self.controller.ok_or("there is no controller")?]],
            Target::Rack => vec![all.filter(|&node| self.share_rack(leader, node)).collect()],
            Target::Minority => {
                let company = others.take(((self.nodes.len() - 1) / 2).saturating_sub(1));
                vec![Vec::from_iter(BTreeSet::from_iter(company.chain([leader])))]
            }
            Target::EachNode => {
                let each = lineup.iter().copied().chain(others);
                each.map(|node| vec![node]).collect()
            }
            Target::Node(node) if self.nodes.contains_key(&node) => vec![vec![node]],
            Target::Node(node) => return Err(format!("there is no node {node}")),
        })
    }

    fn plan_on(&self, scenario: &Scenario, lineup: &[NodeId]) -> DrillPlan {
        let mut plan = outline(scenario);
        plan.canary_replicas = lineup.to_vec();
        for step in &scenario.steps {
            match self.victims(step.target, lineup) {
                Ok(turns) => {
                    let each = turns
                        .into_iter()
                        .map(|victims| planned(step, victims, lineup[0]));
                    plan.steps.extend(each);
                }
                Err(why) => plan.refusals.push(why),
            }
        }
        let uses_racks = scenario.steps.iter().any(|it| it.target == Target::Rack);
        if uses_racks && self.nodes.get(&lineup[0]).is_some_and(Option::is_none) {
            let why = format!(
                "node {} has no rack setting, so it counts as a rack of one",
                lineup[0]
            );
            plan.warnings.push(why);
        }
        let victims = plan
            .steps
            .iter()
            .flat_map(|step| step.victims.iter().copied());
        plan.victims = Vec::from_iter(BTreeSet::from_iter(victims));

        let each = |step: &PlannedStep| {
            Duration::from_millis(step.duration_ms) + scenario.settle + OVERHEAD
        };
        let total = scenario.baseline + OVERHEAD + plan.steps.iter().map(each).sum::<Duration>();
        plan.duration_ms = total.as_millis() as u64;
        if plan.steps.len() > MOST_STEPS {
            let why = format!(
                "it would take more than {MOST_STEPS} steps; name the nodes, a few at a time"
            );
            plan.refusals.push(why);
        } else if total.as_secs() * u64::from(scenario.writes_per_second) > MOST_WRITES as u64 / 2 {
            plan.refusals.push(format!(
                "it would make more than {} writes; shorten it, or lower writes_per_second",
                MOST_WRITES / 2
            ));
        }
        if lineup.len() < 2 && self.nodes.len() >= DEFAULT_REPLICAS {
            plan.refusals
                .push("the partition has one replica, so it cannot fail over".into());
        }
        plan
    }

    /// Why the first step that the cluster cannot spare is unsafe. Nothing overrides these.
    pub fn dangers(&self, steps: &[PlannedStep]) -> Vec<String> {
        let size = self.nodes.len();
        if size < DEFAULT_REPLICAS {
            return vec![format!(
                "a drill needs three nodes, and the cluster has {size}"
            )];
        }
        let of_step = |step: &PlannedStep| {
            let cost = |what: String| format!("to {} would cost {what}", step.text);
            let mut dangers = Vec::new();
            let mut lost = self.partitions.iter().filter(|it| !it.survives(step));
            dangers.extend(lost.next().map(|first| match lost.count() {
                0 => cost(format!("partition {} its majority", first.name)),
                more => cost(format!(
                    "{} and {more} more partitions their majority",
                    first.name
                )),
            }));
            let lost = self.internal.iter().find(|it| !it.survives(step));
            dangers.extend(lost.map(|it| cost(format!("{} its majority", it.name))));
            if dangers.is_empty() && step.victims.len() * 2 >= size {
                dangers.push(cost("the cluster half of its nodes or more".into()));
            }
            dangers
        };
        let mut each = steps.iter().map(of_step);
        each.find(|dangers| !dangers.is_empty()).unwrap_or_default()
    }

    fn count_affected(&self, plan: &mut DrillPlan) {
        let strikes = plan
            .steps
            .iter()
            .filter(|it| it.fault != FaultKind::Transfer);
        let struck = BTreeSet::from_iter(strikes.flat_map(|step| step.victims.iter().copied()));
        let is_struck = |node: Option<NodeId>| node.is_some_and(|node| struck.contains(&node));
        for partition in &self.partitions {
            if is_struck(partition.leader) {
                count(&mut plan.partitions_led, &partition.name);
            } else if partition.voters.iter().any(|node| struck.contains(node)) {
                count(&mut plan.partitions_followed, &partition.name);
            }
        }
        for (name, _) in self.groups.iter().filter(|(_, node)| is_struck(*node)) {
            count(&mut plan.groups, name);
        }
    }
}

pub(super) fn count(affected: &mut Affected, name: &str) {
    affected.count += 1;
    if affected.names.len() < NAMES_SHOWN {
        let shown = name.chars().take(LONGEST_NAME_SHOWN);
        affected.names.push(shown.collect());
    }
}

fn outline(scenario: &Scenario) -> DrillPlan {
    DrillPlan {
        scenario: scenario.name.clone(),
        description: scenario.description.clone(),
        objectives: scenario.objectives(),
        ..DrillPlan::default()
    }
}

fn planned(step: &Step, victims: Vec<NodeId>, leader: NodeId) -> PlannedStep {
    let [duration, delay] = [step.duration, step.delay].map(Option::unwrap_or_default);
    PlannedStep {
        fault: step.fault,
        text: words::step(step.fault, &victims, delay, duration),
        leader: (step.target == Target::Follower || victims.contains(&leader)).then_some(leader),
        victims,
        duration_ms: duration.as_millis() as u64,
        delay_ms: delay.as_millis() as u64,
    }
}
