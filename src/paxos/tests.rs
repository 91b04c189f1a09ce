//! The classic cases, among three acceptors of which two are a quorum.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{Acceptor, Progress, Proposer};

type Acceptors = [Acceptor<char>; 3];

const ALL: &[usize] = &[0, 1, 2];

fn proposing(id: u64, value: char) -> Proposer<char> {
    let mut proposer = Proposer::new(id, 2, 0);
    proposer.propose(value);
    proposer
}

/// Carries the proposer's current request to some acceptors, and their replies back.
fn ask(
    proposer: &mut Proposer<char>,
    acceptors: &mut Acceptors,
    reached: &[usize],
) -> Option<Progress<char>> {
    let replies: Vec<_> = reached
        .iter()
        .filter_map(|&at| Some((at, acceptors[at].answer(proposer.request_for(at)?))))
        .collect();
    replies
        .into_iter()
        .find_map(|(at, reply)| proposer.receive(at, reply))
}

fn finish(proposer: &mut Proposer<char>, acceptors: &mut Acceptors, reached: &[usize]) -> char {
    assert_eq!(ask(proposer, acceptors, reached), Some(Progress::Prepared));
    match ask(proposer, acceptors, reached) {
        Some(Progress::Chosen(value)) => value,
        other => panic!("nothing was chosen: {other:?}"),
    }
}

#[test]
fn proposers_one_after_the_other_learn_the_first_value() {
    let mut acceptors = Acceptors::default();
    for (id, value) in [(1, 'a'), (2, 'b'), (3, 'c')] {
        assert_eq!(finish(&mut proposing(id, value), &mut acceptors, ALL), 'a');
    }
}

#[test]
fn of_two_proposers_that_cross_the_higher_wins_and_the_lower_follows() {
    let mut acceptors = Acceptors::default();
    let (mut low, mut high) = (proposing(1, 'a'), proposing(2, 'b'));
    ask(&mut low, &mut acceptors, &[0, 1]);
    ask(&mut high, &mut acceptors, &[1, 2]);

    let outcome = ask(&mut low, &mut acceptors, &[0, 1]);
    assert_eq!(outcome, Some(Progress::Outbid));
    let outcome = ask(&mut high, &mut acceptors, &[1, 2]);
    assert_eq!(outcome, Some(Progress::Chosen('b')));

    // One acceptor holds 'a' and the other 'b'. The later ballot decides.
    low.propose('a');
    assert_eq!(finish(&mut low, &mut acceptors, &[0, 1]), 'b');
}

/// Three proposers start a third of an attempt apart. Returns what they learn, a tick at a time.
fn duel(mut wait_ticks: impl FnMut(&Proposer<char>) -> u64) -> Vec<char> {
    const PHASE_TICKS: u64 = 3;
    let mut acceptors = Acceptors::default();
    let mut rivals = [(1, 'a'), (2, 'b'), (3, 'c')].map(|(id, v)| (proposing(id, v), v, id));
    let mut learned = Vec::new();
    for now in 0..10_000 {
        for (proposer, value, due) in rivals.iter_mut().filter(|rival| rival.2 == now) {
            match ask(proposer, &mut acceptors, ALL) {
                Some(Progress::Chosen(chosen)) => learned.push(chosen),
                Some(Progress::Outbid) => {
                    *due += wait_ticks(proposer);
                    proposer.propose(*value);
                }
                _ => *due += PHASE_TICKS,
            }
        }
    }
    learned
}

#[test]
fn three_proposers_duel_until_random_back_off_ends_the_livelock() {
    assert!(duel(|_| 1).is_empty(), "a fixed wait never ends the duel");
    for seed in 0..20 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let tick = Duration::from_millis(1);
        let learned = duel(|proposer| proposer.back_off(tick, &mut rng).as_millis() as u64);
        assert_eq!(learned, [learned[0]; 3], "seed {seed}");
    }
}

#[test]
fn a_late_proposer_adopts_the_chosen_value_from_a_single_witness() {
    let mut acceptors = Acceptors::default();
    assert_eq!(finish(&mut proposing(1, 'a'), &mut acceptors, &[0, 1]), 'a');
    assert_eq!(finish(&mut proposing(2, 'b'), &mut acceptors, &[2, 1]), 'a');
}

#[test]
fn an_acceptor_that_restarts_keeps_its_promise() {
    let mut acceptors = Acceptors::default();
    let (mut low, mut high) = (proposing(1, 'a'), proposing(2, 'b'));
    ask(&mut low, &mut acceptors, &[0, 1]);
    ask(&mut high, &mut acceptors, &[1, 2]);

    let stored = minicbor::to_vec(&acceptors[1]).unwrap();
    acceptors[1] = minicbor::decode(&stored).unwrap();

    let outcome = ask(&mut low, &mut acceptors, &[0, 1]);
    assert_eq!(outcome, Some(Progress::Outbid));
}

#[test]
fn a_doubled_vote_counts_once() {
    let mut acceptors = Acceptors::default();
    assert_eq!(ask(&mut proposing(1, 'a'), &mut acceptors, &[0, 0]), None);
}

#[test]
fn an_acceptor_is_stored_as_these_bytes() {
    let mut acceptors = Acceptors::default();
    finish(&mut proposing(7, 'a'), &mut acceptors, ALL);
    assert_eq!(
        minicbor::to_vec(&acceptors[0]).unwrap(),
        [0x82, 0x82, 1, 7, 0x82, 0x82, 1, 7, 0x18, b'a']
    );
}
