//! Liveness on a simulated network, in steps of a millisecond.

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

fn id(node: usize) -> NodeId {
    NodeId(node as u32)
}

struct Node {
    core: Liveness,
    condition: Condition,
    frozen: bool,
    reported: Sessions,
    disowned: Vec<Disowned>,
}

struct World {
    nodes: Vec<Node>,
    /// When it arrives, where, and what.
    network: Vec<(u64, usize, Heartbeat)>,
    cuts: BTreeSet<(usize, usize)>,
    delay_ms: std::ops::RangeInclusive<u64>,
    /// The chance that a heartbeat is lost, and that it is doubled.
    mishap: f64,
    now_ms: u64,
    rng: SmallRng,
}

impl World {
    /// Three nodes that trust each other.
    fn new(seed: u64) -> Self {
        let mut world = Self {
            nodes: Vec::new(),
            network: Vec::new(),
            cuts: BTreeSet::new(),
            delay_ms: 1..=1,
            mishap: 0.0,
            now_ms: 0,
            rng: SmallRng::seed_from_u64(seed),
        };
        world.nodes = [A, B, C].map(|node| world.boot(node, 1, 0)).into();
        world.within(3, World::all_trust);
        world
    }

    fn boot(&mut self, node: usize, serial: u32, recovered_frame: u64) -> Node {
        let me = Identity {
            node: id(node),
            serial: Serial(serial),
            run: self.rng.random(),
            recovered_frame,
        };
        let mut core = Liveness::new(me, BTreeMap::new());
        for peer in [A, B, C] {
            core.set_connected(id(peer), true);
        }
        Node {
            core,
            condition: Condition {
                synced_frame: recovered_frame,
                ..Condition::default()
            },
            frozen: false,
            reported: Sessions::default(),
            disowned: Vec::new(),
        }
    }

    /// Replaces a node's process, without its peers seeing a connection close.
    fn restart(&mut self, node: usize, serial: u32, recovered_frame: u64) {
        self.nodes[node] = self.boot(node, serial, recovered_frame);
    }

    fn reconnect(&mut self, node: usize, peer: usize) {
        self.nodes[node].core.set_connected(id(peer), false);
        self.nodes[node].core.set_connected(id(peer), true);
    }

    fn step(&mut self) {
        self.now_ms += 1;
        let now = Moment(Duration::from_millis(self.now_ms));
        for (index, node) in self.nodes.iter_mut().enumerate() {
            if node.frozen {
                continue;
            }
            if node.core.deadline() <= now {
                node.core.tick(now, node.condition.clone());
            }
            let is_due = |it: &mut (u64, usize, _)| it.0 <= self.now_ms && it.1 == index;
            for (_, _, heartbeat) in self.network.extract_if(.., is_due) {
                node.core.receive(heartbeat, now);
            }
            for event in node.core.take_events() {
                match event {
                    Event::Sessions(sessions) => node.reported = sessions,
                    Event::Disowned(why) => node.disowned.push(why),
                    Event::Beat { to, heartbeat } => {
                        let to = to.0 as usize;
                        for _ in 0..=u8::from(self.rng.random_bool(self.mishap)) {
                            let at = self.now_ms + self.rng.random_range(self.delay_ms.clone());
                            let lost = self.rng.random_bool(self.mishap);
                            if !lost && !self.cuts.contains(&(index, to)) {
                                self.network.push((at, to, heartbeat.clone()));
                            }
                        }
                    }
                }
            }
        }
    }

    fn run(&mut self, duration_ms: u64) {
        (0..duration_ms).for_each(|_| self.step());
    }

    #[track_caller]
    fn within(&mut self, limit_ms: u64, reached: impl Fn(&Self) -> bool) {
        let came = (0..limit_ms).any(|_| {
            self.step();
            reached(self)
        });
        assert!(came, "not within {limit_ms} ms");
    }

    fn session(&self, node: usize, peer: usize) -> Option<SessionId> {
        self.nodes[node].reported.trusted.get(&id(peer)).copied()
    }

    fn apart(&self, one: usize, other: usize) -> bool {
        self.session(one, other)
            .or(self.session(other, one))
            .is_none()
    }

    fn all_trust(&self) -> bool {
        self.nodes.iter().all(|it| it.reported.trusted.len() == 2)
    }

    fn all_sessions(&self) -> Vec<Sessions> {
        self.nodes.iter().map(|it| it.reported.clone()).collect()
    }

    fn problem(&self, node: usize, peer: usize) -> String {
        self.nodes[node].core.status(id(peer)).problem.unwrap()
    }
}

#[test]
fn a_slow_and_lossy_network_ends_no_session() {
    let mut world = World::new(0);
    let before = world.all_sessions();
    (world.delay_ms, world.mishap) = (40..=90, 0.05);
    world.run(60_000);
    assert_eq!(world.all_sessions(), before);
}

#[test]
fn a_frozen_node_loses_trust_and_returns_under_new_sessions() {
    let mut world = World::new(0);
    let before = (world.session(A, B), world.session(B, A));
    world.nodes[A].frozen = true;
    world.within(410, |it| it.session(B, A).or(it.session(C, A)).is_none());
    assert_eq!(world.problem(B, A), "it sends no heartbeats");
    world.run(5);
    assert!(!world.nodes[B].core.status(id(A)).alive);

    world.nodes[A].frozen = false;
    world.within(5, World::all_trust);
    assert_ne!(world.session(A, B), before.0);
    assert_ne!(world.session(B, A), before.1);
}

#[test]
fn a_pause_of_the_whole_machine_ends_no_session() {
    let mut world = World::new(0);
    let before = world.all_sessions();
    world.run(20);
    world.now_ms += 5_000;
    world.run(1_000);
    assert_eq!(world.all_sessions(), before);
}

#[test]
fn a_one_way_cut_ends_the_session_at_both_ends_and_no_other() {
    let mut world = World::new(0);
    let bystander = world.nodes[C].reported.clone();
    world.cuts.insert((A, B));
    world.within(410, |it| it.apart(A, B));
    assert_eq!(world.problem(A, B), "it does not hear node 0");
    assert!(world.nodes[B].core.status(id(A)).alive, "C trusts it");

    world.cuts.clear();
    world.within(55, World::all_trust);
    assert_eq!(world.nodes[C].reported, bystander);
}

#[test]
fn a_connection_that_closes_and_reopens_at_once_renews_both_ends() {
    let mut world = World::new(0);
    let before = world.session(B, A);
    world.reconnect(A, B);
    assert_eq!(world.nodes[A].core.session(id(B)), None);
    world.within(4, World::all_trust);
    assert_ne!(world.session(B, A), before);
}

#[test]
fn a_stalled_node_says_so_and_has_no_session_until_it_moves() {
    let mut world = World::new(0);
    world.nodes[A].condition.stalled = Some("journal".into());
    world.within(55, |it| it.apart(A, B) && it.apart(A, C));
    assert_eq!(world.problem(B, A), r#"it has stalled in "journal""#);
    assert_eq!(world.problem(A, A), world.problem(B, A));

    world.nodes[A].condition.stalled = None;
    world.within(55, World::all_trust);
}

#[test]
fn a_node_restored_from_an_old_copy_is_disowned_until_it_takes_a_new_serial() {
    let mut world = World::new(0);
    world.nodes[A].condition.synced_frame = 90;
    world.run(60);
    world.restart(A, 1, 89);
    world.within(55, |it| !it.nodes[A].disowned.is_empty());
    world.run(1_000);
    assert!(matches!(
        world.nodes[A].disowned[..],
        [Disowned::WentBackwards { .. }]
    ));
    assert!(world.apart(A, B) && world.apart(A, C));

    world.restart(A, 2, 0);
    world.within(5, World::all_trust);
}

#[test]
fn a_witness_remembers_across_its_own_restart() {
    let mut world = World::new(0);
    world.nodes[A].condition.synced_frame = 90;
    world.run(60);
    let (a, b) = (world.nodes[A].core.me, &world.nodes[B].core);
    let restarted = Liveness::new(b.me, b.witnesses().clone());
    let rerun = |recovered_frame| Identity {
        run: !a.run,
        recovered_frame,
        ..a
    };
    assert_eq!(restarted.judge(&a), None);
    assert_eq!(restarted.judge(&rerun(90)), None);
    assert_eq!(restarted.judge(&rerun(89)), Some(Verdict::WentBackwards));
}

#[test]
fn a_node_whose_id_was_taken_over_is_told_so() {
    let mut world = World::new(0);
    world.nodes[B].core.introduce(id(A), Serial(2));
    world.within(55, |it| it.apart(A, B) && it.apart(A, C));
    let told = Disowned::Superseded { told_by: id(B) };
    assert_eq!(world.nodes[A].disowned, [told]);
}

#[test]
fn a_witness_is_stored_as_these_bytes() {
    let witness = Witness {
        serial: Serial(1),
        run: 2,
        frame: 3,
    };
    assert_eq!(minicbor::to_vec(witness).unwrap(), [0x83, 1, 2, 3]);
}

/// Each session at one end must face at most one at the other, or an end could miss a break.
#[test]
fn whatever_happens_a_break_at_one_end_reaches_the_other() {
    let mut pairings = 0;
    for seed in 0..40 {
        let mut world = World::new(seed);
        (world.delay_ms, world.mishap) = (1..=150, 0.1);
        // Every session that an end has held. It may never hold one again.
        let mut held = BTreeSet::new();
        let mut before: [[Option<(SessionId, BTreeSet<_>)>; 3]; 3] = Default::default();
        for _ in 0..6_000 {
            let node = world.rng.random_range(0..3);
            let peer = (node + world.rng.random_range(1..3)) % 3;
            let frame = world.nodes[node].condition.synced_frame;
            match world.rng.random_range(0..3_000) {
                0 => world.restart(node, 1, frame),
                1 => drop(world.cuts.insert((node, peer))),
                2..=4 => world.cuts.clear(),
                5 => world.nodes[node].frozen = true,
                6..=9 => world.nodes[node].frozen = false,
                10..=11 => world.reconnect(node, peer),
                12..=99 => world.nodes[node].condition.synced_frame += 1,
                _ => {}
            }
            world.step();
            for (node, peer) in [(A, B), (B, A), (A, C), (C, A), (B, C), (C, B)] {
                let core = &world.nodes[node].core;
                let view = &core.peers[&id(peer)];
                // A session is named, at both ends alike, by the two runs and their epochs.
                let ends = view
                    .echo
                    .map(|echo| BTreeSet::from([echo, (core.me.run, view.epoch)]));
                let now = view.session.zip(ends);
                if now != before[node][peer] {
                    if let (Some(old), Some(new)) = (&before[node][peer], &now) {
                        assert!(old.0 != new.0 && old.1 != new.1, "seed {seed}");
                    }
                    if let Some((_, ends)) = &now {
                        assert!(held.insert((node, ends.clone())), "seed {seed}: revived");
                        pairings += 1;
                    }
                    before[node][peer] = now;
                }
            }
        }
        (world.delay_ms, world.mishap) = (1..=1, 0.0);
        world.cuts.clear();
        world.nodes.iter_mut().for_each(|it| it.frozen = false);
        world.run(1_000);
        assert!(world.all_trust(), "seed {seed}");
        let innocent = world.nodes.iter().all(|it| it.disowned.is_empty());
        assert!(innocent, "seed {seed}");
    }
    assert!(pairings > 500, "only {pairings} sessions were tried");
}
