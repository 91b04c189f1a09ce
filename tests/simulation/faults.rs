//! What goes wrong. Each seed has only some kinds of fault, so that no kind drowns out another.

use plait::peer::Lane;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::agenda::{MS, SECOND, Time};
use crate::cluster::Cluster;
use crate::counts::Count;
use crate::plan::pick;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    PowerCut,
    FailDisk,
    Leave,
    Pause,
    Isolate,
    Split,
    CutOneLink,
    BreakLane,
    SlowNetwork,
    SlowDisk,
    HangDisk,
    FillDisk,
    Wipe,
    Rot,
}

use Fault::*;

const ALL: [Fault; 17] = [
    Crash,
    Crash,
    PowerCut,
    FailDisk,
    Leave,
    Pause,
    Isolate,
    Isolate,
    Split,
    CutOneLink,
    BreakLane,
    SlowNetwork,
    SlowDisk,
    HangDisk,
    FillDisk,
    Wipe,
    Rot,
];

pub fn draw(cluster: &mut Cluster) -> Vec<Fault> {
    let count = cluster.rng.random_range(2..=ALL.len());
    let chosen = ALL.choose_multiple(&mut cluster.rng, count);
    chosen.copied().collect()
}

impl Fault {
    pub fn strike(self, cluster: &mut Cluster) {
        // Half the faults go for a leader.
        let mut groups = cluster.groups();
        if cluster.rng.random_ratio(3, 4) {
            groups.retain(|group| group.service().is_none());
        }
        let group = pick(&mut cluster.rng, &groups);
        let (leader, other) = (cluster.route(group), cluster.any_node());
        let node = pick(&mut cluster.rng, &[leader, other]);
        let peer = cluster.any_node();
        let longest = pick(&mut cluster.rng, &[50 * MS, 600 * MS, SECOND, 2 * SECOND]);
        let duration = cluster.up_to(longest);
        let unnoticed = pick(&mut cluster.rng, &[MS, MS, 1500 * MS]);
        let fragile = cluster.plan.fragile.choose(&mut cluster.rng).copied();
        trace!(cluster, "fault: {self:?}");
        match (self, fragile) {
            (Crash, _) => {
                cluster.counts.note(Count::Crashes);
                cluster.crash(node, unnoticed, duration);
            }
            (PowerCut, _) => {
                cluster.counts.note(Count::PowerCuts);
                for node in 0..cluster.nodes.len() {
                    let down_for = cluster.up_to(duration / 4);
                    cluster.crash(node, unnoticed, down_for);
                }
            }
            (FailDisk, _) => cluster.fail_disk(node),
            (Leave, _) => {
                cluster.counts.note(Count::Leaves);
                cluster.leave(node);
            }
            (Pause, _) => {
                cluster.counts.note(Count::Pauses);
                cluster.pause(node, duration);
            }
            (Isolate, _) => cut_off(cluster, &[node], duration),
            (Split, _) => cut_off(cluster, &[node, peer], duration),
            (CutOneLink, _) => cut(cluster, node, peer, duration),
            (BreakLane, _) => {
                cluster.counts.note(Count::BrokenConnections);
                let lanes = [None, Some(Lane::Control), Some(Lane::Data)];
                let lane = pick(&mut cluster.rng, &lanes);
                let (from, to) = pick(&mut cluster.rng, &[(node, peer), (peer, node)]);
                cluster.break_lane(from, to, lane, unnoticed);
            }
            (SlowNetwork, _) => {
                cluster.network.slow_until = cluster.now() + duration;
                cluster.stir();
            }
            (SlowDisk, _) => cluster.nodes[node].disk_slow_until = cluster.now() + duration,
            (HangDisk, _) => {
                cluster.counts.note(Count::HungDisks);
                cluster.hang_disk(node, 2 * duration);
            }
            (FillDisk, _) => {
                cluster.counts.note(Count::FullDisks);
                cluster.nodes[node].disk_full_until = cluster.now() + 2 * duration;
                cluster.stir();
            }
            (Wipe, Some(node)) => {
                cluster.counts.note(Count::Wipes);
                cluster.wipe(node, duration / 4);
            }
            (Rot, Some(node)) => {
                let flushes = cluster.rng.random();
                cluster.rot(node, flushes);
                if cluster.rng.random() {
                    cluster.scrub(node);
                }
            }
            (Wipe | Rot, None) => {}
        }
    }
}

/// Cuts a link in one direction or both.
fn cut(cluster: &mut Cluster, one: usize, other: usize, duration: Time) {
    cluster.counts.note(Count::Cuts);
    let ways = cluster.rng.random_range(0..4);
    if ways != 0 {
        cluster.cut(one, other, duration);
    }
    if ways != 1 {
        cluster.cut(other, one, duration);
    }
}

pub fn cut_off(cluster: &mut Cluster, side: &[usize], duration: Time) {
    for outside in (0..cluster.nodes.len()).filter(|node| !side.contains(node)) {
        for &inside in side {
            cut(cluster, inside, outside, duration);
        }
    }
}

/// Puts a node out of service for `duration`, in one of the ways that its peers must get round.
pub fn take_out(cluster: &mut Cluster, node: usize, duration: Time) {
    cluster.nodes[node].is_kept_down = true;
    match cluster.rng.random_range(0..7) {
        0 => cluster.crash(node, MS, 0),
        1 => cluster.crash(node, SECOND, 0),
        2 => cluster.leave(node),
        3 => cluster.pause(node, duration),
        4 => cluster.hang_disk(node, duration),
        5 => cut_off(cluster, &[node], duration),
        _ => {
            for peer in 0..cluster.nodes.len() {
                if cluster.rng.random() {
                    cut(cluster, node, peer, duration);
                }
            }
        }
    }
}
