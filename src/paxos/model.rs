//! Checks every interleaving of two proposers and three acceptors, using the real roles.

use std::collections::BTreeSet;

use stateright::{Checker, Model, Property};

use super::{Acceptor, Progress, Proposer, Reply, Request};

const AGREEMENT: &str = "at most one value is chosen";

struct Synod {
    quorum: usize,
    /// Whether the first acceptor may lose its state.
    forgetful: bool,
}

/// Messages stay in the network once delivered, so any may arrive late, twice or never.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    proposers: [Proposer<usize>; 2],
    acceptors: [Acceptor<usize>; 3],
    requests: BTreeSet<(usize, Request<usize>)>,
    replies: BTreeSet<(usize, usize, Reply<usize>)>,
    learned: [Option<usize>; 2],
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Ask(usize, usize, Request<usize>),
    Answer(usize, usize, Reply<usize>),
    Forget,
}

impl State {
    /// Drops the replies that their proposer has moved past, which only multiply the states.
    fn prune(&mut self) {
        self.replies.retain(|(proposer, acceptor, reply)| {
            let mut after = self.proposers[*proposer].clone();
            after.receive(*acceptor, reply.clone());
            after != self.proposers[*proposer]
        });
    }

    fn broadcast(&mut self, proposer: usize) {
        let request = self.proposers[proposer].request_for(0);
        self.requests.extend(request.map(|it| (proposer, it)));
    }
}

impl Model for Synod {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let mut state = State {
            proposers: [0, 1].map(|id| Proposer::new(id, self.quorum, 0)),
            acceptors: Default::default(),
            requests: BTreeSet::new(),
            replies: BTreeSet::new(),
            learned: [None; 2],
        };
        for proposer in 0..2 {
            state.proposers[proposer].propose(proposer);
            state.broadcast(proposer);
        }
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (proposer, request) in &state.requests {
            actions.extend((0..3).map(|at| Action::Ask(*proposer, at, request.clone())));
        }
        for (proposer, acceptor, reply) in state.replies.iter().cloned() {
            actions.push(Action::Answer(proposer, acceptor, reply));
        }
        actions.extend(self.forgetful.then_some(Action::Forget));
    }

    fn next_state(&self, before: &State, action: Action) -> Option<State> {
        let mut state = before.clone();
        match action {
            Action::Ask(proposer, acceptor, request) => {
                let reply = state.acceptors[acceptor].answer(request);
                // A rejection only makes a proposer stop, as losing the reply would.
                if !matches!(reply, Reply::Rejected { .. }) {
                    state.replies.insert((proposer, acceptor, reply));
                }
            }
            Action::Answer(proposer, acceptor, reply) => {
                match state.proposers[proposer].receive(acceptor, reply) {
                    Some(Progress::Prepared) => state.broadcast(proposer),
                    Some(Progress::Chosen(value)) => state.learned[proposer] = Some(value),
                    Some(Progress::Outbid) | None => {}
                }
            }
            Action::Forget => state.acceptors[0] = Acceptor::default(),
        }
        state.prune();
        (state != *before).then_some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(AGREEMENT, |_, state: &State| match state.learned {
                [Some(first), Some(second)] => first == second,
                _ => true,
            }),
            Property::sometimes("the later proposer adopts", |_, state: &State| {
                state.learned == [Some(0); 2]
            }),
            Property::sometimes("the later proposer wins", |_, state: &State| {
                state.learned[1] == Some(1)
            }),
        ]
    }
}

fn check(quorum: usize, forgetful: bool) -> impl Checker<Synod> {
    Synod { quorum, forgetful }.checker().spawn_dfs().join()
}

#[test]
fn a_majority_never_chooses_two_values() {
    check(2, false).assert_properties();
}

#[test]
fn a_majority_can_choose_two_values_if_an_acceptor_forgets() {
    let path = check(2, true).assert_any_discovery(AGREEMENT);
    assert!(path.into_actions().contains(&Action::Forget));
}

#[test]
fn a_quorum_of_all_survives_an_acceptor_that_forgets() {
    check(3, true).assert_properties();
}
