//! Checks every interleaving of rival leaders and three acceptors on a short log, using the real
//! roles.

use std::collections::BTreeSet;

use stateright::{Checker, Model, Property};

use super::Ballot;
use super::log::{Acceptor, Leader, Progress, Reply, Request};

const AGREEMENT: &str = "of any two logs, one begins the other";

/// A value is the number of the leader that first proposed it.
struct Parliament {
    leaders: usize,
    slots: usize,
    /// Whether the first acceptor may lose its state.
    forgetful: bool,
}

/// Messages stay in the network once delivered, so any may arrive late, twice or never.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    leaders: Vec<Leader<usize>>,
    acceptors: [Acceptor<usize>; 3],
    requests: BTreeSet<(usize, Request<usize>)>,
    replies: BTreeSet<(usize, usize, Reply<usize>)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Ask(usize, usize, Request<usize>),
    /// A leader hears from a quorum. Hearing from fewer changes nothing that others can see.
    Hear(usize, [(usize, Reply<usize>); 2]),
    Forget,
}

impl State {
    fn broadcast(&mut self, leader: usize) {
        let request = self.leaders[leader].request();
        self.requests.extend(request.map(|it| (leader, it)));
    }

    /// Drops the replies that their leader ignores, which only multiply the states.
    fn prune(&mut self) {
        self.replies.retain(|(leader, acceptor, reply)| {
            let mut after = self.leaders[*leader].clone();
            after.receive(*acceptor, reply.clone());
            after != self.leaders[*leader]
        });
    }
}

impl Model for Parliament {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let leader = |proposer| Leader::new(Ballot { round: 1, proposer }, 2);
        let mut state = State {
            leaders: (0..self.leaders as u64).map(leader).collect(),
            acceptors: Default::default(),
            requests: BTreeSet::new(),
            replies: BTreeSet::new(),
        };
        (0..self.leaders).for_each(|leader| state.broadcast(leader));
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (leader, request) in &state.requests {
            actions.extend((0..3).map(|at| Action::Ask(*leader, at, request.clone())));
        }
        for (leader, first, one) in &state.replies {
            let fellows = state.replies.iter();
            for (_, second, other) in fellows.filter(|it| it.0 == *leader && it.1 != *first) {
                let quorum = [(*first, one.clone()), (*second, other.clone())];
                actions.push(Action::Hear(*leader, quorum));
            }
        }
        actions.extend(self.forgetful.then_some(Action::Forget));
    }

    fn next_state(&self, before: &State, action: Action) -> Option<State> {
        let mut state = before.clone();
        match action {
            Action::Ask(leader, acceptor, request) => {
                let reply = state.acceptors[acceptor].answer(request);
                state.replies.insert((leader, acceptor, reply));
            }
            Action::Hear(place, quorum) => {
                let leader = &mut state.leaders[place];
                let outcomes = quorum.map(|(acceptor, reply)| leader.receive(acceptor, reply));
                assert_eq!(outcomes, [None, Some(Progress::Agreed)]);
                if leader.request().is_none() && leader.chosen().len() < self.slots {
                    leader.append(place);
                }
                state.broadcast(place);
            }
            Action::Forget => state.acceptors[0] = Acceptor::default(),
        }
        state.prune();
        (state != *before).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(AGREEMENT, |_, state: &State| {
                let logs = || state.leaders.iter().map(Leader::chosen);
                logs().all(|a| logs().all(|b| a.starts_with(b) || b.starts_with(a)))
            }),
            Property::sometimes("a successor adopts an entry", |_, state: &State| {
                state.leaders[1].chosen().first() == Some(&0)
            }),
            Property::sometimes("a successor appends its own", |_, state: &State| {
                state.leaders[1].chosen().last() == Some(&1)
            }),
        ]
    }
}

fn check(leaders: usize, slots: usize, forgetful: bool) -> impl Checker<Parliament> {
    let model = Parliament {
        leaders,
        slots,
        forgetful,
    };
    model.checker().spawn_dfs().join()
}

#[test]
fn two_leaders_never_disagree_on_a_log_of_two() {
    check(2, 2, false).assert_properties();
}

#[test]
fn three_leaders_never_disagree_on_an_entry() {
    check(3, 1, false).assert_properties();
}

#[test]
fn leaders_can_disagree_if_an_acceptor_forgets() {
    let path = check(2, 2, true).assert_any_discovery(AGREEMENT);
    assert!(path.into_actions().contains(&Action::Forget));
}
