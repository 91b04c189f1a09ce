//! The course of one seed: a storm of faults, healing, and an outage of a minority.

use plait::ids::{GroupId, Term};
use rand::rngs::SmallRng;
use rand::seq::index;
use rand::{Rng, SeedableRng};

use crate::agenda::{MS, SECOND, Time};
use crate::checks::check_settled;
use crate::cluster::{Cluster, Event, Notice, place_of};
use crate::counts::Count;
use crate::faults::{self, Fault};
use crate::plan::{Plan, Planted, pick};
use crate::trace::Trace;
use crate::workloads::{self, Me, Probe, Workload};

/// For a healed cluster to fall asleep. Leadership alone takes ten seconds to drift back.
const SETTLE_LIMIT: Time = 60 * SECOND;
/// For a majority to take a write.
const PROGRESS_LIMIT: Time = 10 * SECOND;
/// The same when the cluster was at rest. A hung disk, seen by a slow clock, takes longest.
const FAILOVER_LIMIT: Time = 2500 * MS;

/// The situations that a fault lies in wait for.
const CUES: [Count; 9] = [
    Count::Rewrites,
    Count::Elections,
    Count::HandOvers,
    Count::Truncations,
    Count::StagedChunks,
    Count::StagedChunks,
    Count::DivergedSnapshots,
    Count::Snapshots,
    Count::MemberChanges,
];

struct Simulation {
    cluster: Cluster,
    /// Each with whether it still acts.
    workloads: Vec<(Box<dyn Workload>, bool)>,
    /// Workloads do nothing before this.
    rests_until: Time,
    is_winding_down: bool,
}

/// Panics if a check fails.
pub fn run(seed: u64, planted: Option<Planted>, trace: Trace) -> Cluster {
    let mut rng = SmallRng::seed_from_u64(seed);
    let plan = Plan::draw(&mut rng, planted);
    let mut simulation = Simulation {
        cluster: Cluster::new(plan, rng, trace),
        workloads: Vec::new(),
        rests_until: 0,
        is_winding_down: false,
    };
    for workload in workloads::draw(&mut simulation.cluster) {
        simulation.add(workload);
    }
    simulation.storm();
    if simulation.cluster.plan.reckless {
        simulation.cluster.heal();
        simulation.run(SECOND, |_| false);
        return simulation.cluster;
    }

    // Writes would prod groups that are stuck, so the cluster must first settle without them.
    simulation.is_winding_down = true;
    let plan = &simulation.cluster.plan;
    let is_whole = plan.fragile.is_empty() && plan.founders == plan.nodes && !plan.early_faults;
    if is_whole && !plan.has_operator && simulation.cluster.rng.random() {
        simulation.outage(false);
    }
    simulation.settle();
    let before = simulation.reigns();
    let out = simulation.outage(true);
    simulation.settle();
    for ((group, leader, term), after) in before.into_iter().zip(simulation.reigns()) {
        let is_spared = !out.contains(&leader) && has_majority(&simulation.cluster, group, &out);
        assert!(
            !is_spared || after.2 == term,
            "stability: g{group} held an election for the loss of a follower"
        );
    }
    simulation.cluster
}

impl Simulation {
    fn add(&mut self, workload: Box<dyn Workload>) -> usize {
        let place = self.workloads.len();
        self.workloads.push((workload, true));
        self.cluster.agenda.after(0, Event::Wake(place));
        place
    }

    /// Runs until `is_done`, and says whether that came within `limit`.
    fn run(&mut self, limit: Time, is_done: impl Fn(&Self) -> bool) -> bool {
        let until = self.cluster.now() + limit;
        loop {
            while let Some(notice) = self.cluster.notices.pop_front() {
                self.pass_on(notice);
            }
            if is_done(self) {
                return true;
            }
            if !self.cluster.step(until) {
                return false;
            }
        }
    }

    fn pass_on(&mut self, notice: Notice) {
        let cluster = &mut self.cluster;
        match notice {
            Notice::Wake(place) if cluster.now() < self.rests_until => {
                cluster
                    .agenda
                    .after(self.rests_until - cluster.now(), Event::Wake(place));
            }
            Notice::Wake(place) => {
                let (workload, acts) = &mut self.workloads[place];
                match workload.act(cluster, Me(place), self.is_winding_down) {
                    Some(delay) => cluster.agenda.after(delay, Event::Wake(place)),
                    None => *acts = false,
                }
            }
            Notice::Answer(place, tag, outcome) => {
                self.workloads[place].0.answered(cluster, tag, outcome);
            }
            Notice::Committed(group, index) => {
                let entry = cluster.raft.committed(group, index).expect("it committed");
                for (workload, _) in &mut self.workloads {
                    workload.committed(group, entry);
                }
            }
        }
    }

    fn storm(&mut self) {
        let plan = self.cluster.plan.clone();
        if !plan.early_faults {
            let is_open = |it: &Self| {
                let mut nodes = it.cluster.nodes.iter();
                it.cluster.state.topics().next().is_some()
                    && nodes.all(|node| node.process.is_some())
            };
            assert!(self.run(PROGRESS_LIMIT, is_open), "progress: no topic");
        }
        let faults = faults::draw(&mut self.cluster);
        self.cluster.network.treachery = plan.treachery;
        self.strike(&faults, plan.storm);
        if self.cluster.rng.random_ratio(1, 8) {
            // After a lull, leadership drifts back, and more faults meet the hand-overs.
            self.cluster.heal();
            self.rests_until = self.cluster.now() + 8 * SECOND;
            self.run(8 * SECOND, |_| false);
            self.run_to_next(Count::HandOvers, 3 * SECOND);
            self.strike(&faults, 500 * MS);
        }
        self.run(20 * MS, |_| false);
        self.cluster.end_treachery();
    }

    fn strike(&mut self, faults: &[Fault], duration: Time) {
        let until = self.cluster.now() + duration;
        while self.cluster.now() < until {
            pick(&mut self.cluster.rng, faults).strike(&mut self.cluster);
            // Faults come in clusters, so that one meets the recovery from another.
            let tenths = pick(&mut self.cluster.rng, &[1, 20, 20, 30]);
            let pause = self
                .cluster
                .up_to(tenths * self.cluster.plan.between_faults / 10);
            let cue = pick(&mut self.cluster.rng, &CUES);
            self.run_to_next(cue, pause);
        }
    }

    /// Stops just after the next such situation, or at the limit.
    fn run_to_next(&mut self, cue: Count, limit: Time) {
        let before = self.cluster.counts.of(cue);
        if self.run(limit, |it| it.cluster.counts.of(cue) > before) {
            let delay = self
                .cluster
                .up_to(self.cluster.plan.latency + self.cluster.plan.sync);
            self.run(delay, |_| false);
        }
    }

    /// Heals everything, and waits until nothing at all is left to happen.
    fn settle(&mut self) {
        self.cluster.heal();
        // The first pass of the scrub may meet a node that is not yet running.
        for _ in 0..2 {
            (0..self.cluster.nodes.len()).for_each(|node| self.cluster.scrub(node));
            if !self.run(SETTLE_LIMIT, |it| it.cluster.agenda.is_empty()) {
                check_settled(&mut self.cluster);
                panic!("sleep: the cluster never comes to rest");
            }
        }
        trace!(self.cluster, "settled");
        check_settled(&mut self.cluster);
    }

    /// Each group of a settled cluster, with its leader's node and its term.
    fn reigns(&self) -> Vec<(GroupId, usize, Term)> {
        let groups = self.cluster.groups().into_iter();
        let reigns = groups.filter_map(|group| {
            let reign = self.cluster.running(0)?.leaders.get(group)?;
            Some((group, place_of(reign.node), reign.claim.term))
        });
        reigns.collect()
    }

    /// Takes a minority of the nodes out, and returns them once every group with a majority left
    /// has taken a write.
    fn outage(&mut self, is_settled: bool) -> Vec<usize> {
        let limit = if is_settled {
            FAILOVER_LIMIT
        } else {
            PROGRESS_LIMIT
        };
        let cluster = &mut self.cluster;
        let nodes = cluster.nodes.len();
        let count = cluster.rng.random_range(1..=2).min((nodes - 1) / 2);
        let out = index::sample(&mut cluster.rng, nodes, count).into_vec();
        cluster.heal();
        for &node in &out {
            cluster.counts.note(Count::Outages);
            faults::take_out(cluster, node, limit);
        }
        cluster.is_leaving_easy = is_settled && count == 1;
        let mut groups = cluster.groups();
        groups.retain(|&group| has_majority(cluster, group, &out));
        let by = cluster.now() + limit;
        let probe = self.add(Box::new(Probe { groups, by }));
        self.run(2 * limit, |it| !it.workloads[probe].1);
        // Long enough, at times, for the sessions of a silent node to end.
        let longer = self.cluster.up_to(600 * MS);
        self.run(longer, |_| false);
        out
    }
}

fn has_majority(cluster: &Cluster, group: GroupId, out: &[usize]) -> bool {
    let placed = cluster.state.all_placements().find(|it| it.group == group);
    let voters = placed.map_or_else(
        || cluster.state.controller().voters,
        |it| it.replicas.clone(),
    );
    // A node that is cut from the controller's leader does not hear of a replica to create.
    let nodes = voters.iter().map(|id| place_of(id.node()));
    let lost = nodes.filter(|&node| out.contains(&node) || cluster.replica(node, group).is_none());
    2 * lost.count() < voters.len()
}
