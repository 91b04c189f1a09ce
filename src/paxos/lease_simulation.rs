//! Runs the lease's real roles from a seed, on clocks that drift, with nodes that restart and a
//! network that loses, delays, doubles and reorders.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::lease::{Acceptor, Bidder, Progress, Reply, Request};
use crate::ids::Moment;

const LENGTH: Duration = Duration::from_millis(1000);
const STEP_MS: usize = 5;
const RUN_MS: u64 = 30_000;
const SEEDS: u64 = 100;

#[derive(Clone, Copy)]
struct World {
    /// How much faster than the slowest clock the fastest runs.
    drift: f64,
    /// Whether a restarted acceptor sits out, as it must.
    sits_out: bool,
}

const SOUND: World = World {
    drift: 0.1,
    sits_out: true,
};

struct Node {
    rate: f64,
    acceptor: Acceptor,
    bidder: Bidder,
}

enum Message {
    Request(Request),
    Reply(Reply),
}

struct Network {
    rng: SmallRng,
    /// By time of arrival and number, with the sender and the receiver.
    on_the_way: BTreeMap<(u64, usize), (usize, usize, Message)>,
    sent: usize,
}

impl Network {
    fn send(&mut self, now_ms: u64, from: usize, to: usize, message: impl Fn() -> Message) {
        let copies = [0, 1, 1, 1, 1, 1, 1, 1, 1, 2][self.rng.random_range(0..10)];
        for _ in 0..copies {
            let most_ms = if self.rng.random_bool(0.05) { 4000 } else { 15 };
            let arrival = now_ms + self.rng.random_range(1..most_ms);
            self.sent += 1;
            self.on_the_way
                .insert((arrival, self.sent), (from, to, message()));
        }
    }

    fn broadcast(&mut self, now_ms: u64, from: usize, size: usize, request: Request) {
        (0..size).for_each(|to| self.send(now_ms, from, to, || Message::Request(request)));
    }
}

fn clock(rate: f64, now_ms: u64) -> Moment {
    Moment(Duration::from_secs(100) + Duration::from_millis(now_ms).mul_f64(rate))
}

/// Returns how often the lease changed hands, or when two nodes held it.
fn run(world: World, seed: u64) -> Result<usize, String> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let size = if seed.is_multiple_of(2) { 3 } else { 5 };
    let start = |rate, now_ms, id| {
        let started_at = world.sits_out.then(|| clock(rate, now_ms));
        Node {
            rate,
            acceptor: Acceptor::new(LENGTH, started_at.unwrap_or_default()),
            bidder: Bidder::new(id, size / 2 + 1, LENGTH),
        }
    };
    let mut nodes = Vec::from_iter((0..size).map(|_| {
        let rate = 1.0 + world.drift * f64::from(rng.random_range(0..=1));
        start(rate, 0, rng.random())
    }));
    let mut network = Network {
        rng: SmallRng::seed_from_u64(rng.random()),
        on_the_way: BTreeMap::new(),
        sent: 0,
    };
    let (mut last_holder, mut changes) = (None, 0);
    for now_ms in (0..RUN_MS).step_by(STEP_MS) {
        for (place, node) in nodes.iter_mut().enumerate() {
            let now = clock(node.rate, now_ms);
            // A holder is slow to renew, so that leases often run to their very end.
            let bids = if node.bidder.held(now).is_some() {
                2
            } else {
                60
            };
            match rng.random_range(0..1500) {
                0 => *node = start(node.rate, now_ms, rng.random()),
                1 => network.broadcast(now_ms, place, size, node.bidder.release()),
                draw if draw < 2 + bids => {
                    network.broadcast(now_ms, place, size, node.bidder.bid(now));
                }
                _ => {}
            }
        }
        while let Some(next) = network.on_the_way.first_entry()
            && next.key().0 <= now_ms
        {
            let (from, to, message) = next.remove();
            let node = &mut nodes[to];
            match message {
                Message::Request(request) => {
                    let reply = node.acceptor.answer(request, clock(node.rate, now_ms));
                    network.send(now_ms, to, from, || Message::Reply(reply));
                }
                Message::Reply(reply) => {
                    if let Some(Progress::Prepared(next)) = node.bidder.receive(from, reply) {
                        network.broadcast(now_ms, to, size, next);
                    }
                }
            }
        }
        let holds = |node: &Node| node.bidder.held(clock(node.rate, now_ms)).is_some();
        match Vec::from_iter((0..size).filter(|&place| holds(&nodes[place])))[..] {
            [] => {}
            [only] => changes += usize::from(last_holder.replace(only) != Some(only)),
            ref many => return Err(format!("seed {seed}: {many:?} hold it at {now_ms} ms")),
        }
    }
    Ok(changes)
}

#[test]
fn two_nodes_never_hold_the_lease_under_drift_and_restarts() {
    let changes: usize = (0..SEEDS).map(|seed| run(SOUND, seed).unwrap()).sum();
    assert!(
        changes > 3 * SEEDS as usize,
        "only {changes} changes of hand"
    );
}

#[test]
fn two_can_hold_it_if_a_restarted_acceptor_does_not_sit_out() {
    let hasty = World {
        sits_out: false,
        ..SOUND
    };
    assert!((0..SEEDS).any(|seed| run(hasty, seed).is_err()));
}

#[test]
fn two_can_hold_it_if_clocks_drift_beyond_the_margin() {
    let wild = World {
        drift: 0.5,
        ..SOUND
    };
    assert!((0..SEEDS).any(|seed| run(wild, seed).is_err()));
}

#[test]
fn an_acceptor_whose_rejection_came_after_the_quorum_grants_the_next_renewal() {
    let now = clock(1.0, 0);
    let mut acceptors = [(); 3].map(|()| Acceptor::new(LENGTH, Moment::default()));
    let promised = super::Ballot {
        round: 40,
        proposer: 9,
    };
    acceptors[2].answer(Request::Release(promised), now);
    let mut bidder = Bidder::new(1, 2, LENGTH);
    for is_granted_by_all in [false, true] {
        let mut next = Some(bidder.bid(now));
        while let Some(request) = next.take() {
            let [first, second, late] = acceptors.each_mut().map(|it| it.answer(request, now));
            bidder.receive(0, first);
            if let Some(Progress::Prepared(proposal)) = bidder.receive(1, second) {
                next = Some(proposal);
            }
            if let Reply::Rejected { promised } = late {
                bidder.bid_above(promised);
            }
        }
        assert!(bidder.held(now).is_some());
        assert_eq!(acceptors[2].grant(now).is_some(), is_granted_by_all);
    }
}
