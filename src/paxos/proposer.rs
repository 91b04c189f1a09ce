//! The role that gathers votes, and learns what was chosen.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::Rng;

use super::{Ballot, Proposal, Reply, Request};

const MAX_DOUBLINGS: u32 = 5;

/// Tries to have a value chosen. Acceptors are known to it by number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposer<V> {
    id: u64,
    quorum: usize,
    /// The highest round used or heard of.
    round: u64,
    defeats: u32,
    attempt: Option<Attempt<V>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Attempt<V> {
    proposal: Proposal<V>,
    phase: Phase,
    /// The acceptors that have agreed in this phase.
    votes: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// `adopted` is the ballot of the accepted value that has replaced the proposer's own.
    Preparing {
        adopted: Option<Ballot>,
    },
    Accepting,
}

/// What a reply brought about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress<V> {
    /// A quorum has promised, so there is a new request for every acceptor.
    Prepared,
    Chosen(V),
    /// A higher ballot is about. Wait for [`Proposer::back_off`] before proposing again.
    Outbid,
}

impl<V: Clone> Proposer<V> {
    /// No two proposers share an `id`, and any two quorums overlap. A proposer that restarts must
    /// pass a `used_round` at least as high as any in which it asked for acceptance.
    pub fn new(id: u64, quorum: usize, used_round: u64) -> Self {
        Self {
            id,
            quorum,
            round: used_round,
            defeats: 0,
            attempt: None,
        }
    }

    /// Begins an attempt under a fresh ballot, in place of any other.
    pub fn propose(&mut self, value: V) {
        self.round = self.round.saturating_add(1);
        let ballot = Ballot {
            round: self.round,
            proposer: self.id,
        };
        self.attempt = Some(Attempt {
            proposal: Proposal { ballot, value },
            phase: Phase::Preparing { adopted: None },
            votes: BTreeSet::new(),
        });
    }

    pub fn abandon(&mut self) {
        self.attempt = None;
    }

    pub fn is_proposing(&self) -> bool {
        self.attempt.is_some()
    }

    /// What an acceptor has yet to agree to. It may be sent any number of times.
    pub fn request_for(&self, acceptor: usize) -> Option<Request<V>> {
        let attempt = self.attempt.as_ref()?;
        (!attempt.votes.contains(&acceptor)).then(|| match attempt.phase {
            Phase::Preparing { .. } => Request::Prepare(attempt.proposal.ballot),
            Phase::Accepting => Request::Accept(attempt.proposal.clone()),
        })
    }

    pub fn receive(&mut self, acceptor: usize, reply: Reply<V>) -> Option<Progress<V>> {
        let attempt = self.attempt.as_mut()?;
        let current = attempt.proposal.ballot;
        match (reply, &mut attempt.phase) {
            (Reply::Rejected { promised }, _) if promised > current => {
                self.round = self.round.max(promised.round);
                self.defeats = self.defeats.saturating_add(1);
                self.attempt = None;
                return Some(Progress::Outbid);
            }
            (Reply::Promised { ballot, accepted }, Phase::Preparing { adopted })
                if ballot == current =>
            {
                if let Some(prior) = accepted.filter(|prior| Some(prior.ballot) > *adopted) {
                    *adopted = Some(prior.ballot);
                    attempt.proposal.value = prior.value;
                }
            }
            (Reply::Accepted(ballot), Phase::Accepting) if ballot == current => {}
            _ => return None,
        }
        attempt.votes.insert(acceptor);
        if attempt.votes.len() < self.quorum {
            return None;
        }
        if attempt.phase == Phase::Accepting {
            return Some(Progress::Chosen(self.attempt.take()?.proposal.value));
        }
        attempt.phase = Phase::Accepting;
        attempt.votes.clear();
        Some(Progress::Prepared)
    }

    /// A random wait of at least `least`, whose range doubles with each defeat, so that one of
    /// several rivals soon has time to finish.
    pub fn back_off(&self, least: Duration, rng: &mut impl Rng) -> Duration {
        let most = least * (1 << self.defeats.min(MAX_DOUBLINGS));
        rng.random_range(least..=most)
    }
}
