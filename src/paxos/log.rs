//! Multi-Paxos: a leader prepares once for every slot, and then appends with accepts alone.
//!
//! A leader proposes for a slot only once the one before it is chosen. So the log has no holes,
//! and of all that a new leader finds, only the last entry can be in doubt.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};

use super::{Ballot, Proposal};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Request<V> {
    #[n(0)]
    Prepare(#[n(0)] Ballot),
    /// For a slot, counted from 0.
    #[n(1)]
    Accept(#[n(0)] usize, #[n(1)] Proposal<V>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Reply<V> {
    /// With what the acceptor has in each slot.
    #[n(0)]
    Promised(#[n(0)] Ballot, #[n(1)] BTreeMap<usize, Proposal<V>>),
    #[n(1)]
    Accepted(#[n(0)] Ballot, #[n(1)] usize),
    /// With the higher ballot that was promised.
    #[n(2)]
    Rejected(#[n(0)] Ballot),
}

/// All that an acceptor must remember across a restart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Acceptor<V> {
    /// One promise covers every slot. It never falls.
    #[n(0)]
    promised: Option<Ballot>,
    #[n(1)]
    accepted: BTreeMap<usize, Proposal<V>>,
}

impl<V> Default for Acceptor<V> {
    fn default() -> Self {
        Self {
            promised: None,
            accepted: BTreeMap::new(),
        }
    }
}

impl<V: Clone> Acceptor<V> {
    /// Votes. Unless the reply is a rejection, the caller must sync `self` before sending it.
    pub fn answer(&mut self, request: Request<V>) -> Reply<V> {
        let (Request::Prepare(ballot) | Request::Accept(_, Proposal { ballot, .. })) = request;
        if let Some(promised) = self.promised.filter(|promised| *promised > ballot) {
            return Reply::Rejected(promised);
        }
        self.promised = Some(ballot);
        match request {
            Request::Prepare(_) => Reply::Promised(ballot, self.accepted.clone()),
            Request::Accept(slot, proposal) => {
                self.accepted.insert(slot, proposal);
                Reply::Accepted(ballot, slot)
            }
        }
    }

    /// What it has accepted, up to the first slot that it missed. These need not be chosen.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        (0..).map_while(|slot| Some(&self.accepted.get(&slot)?.value))
    }
}

/// Leads under one ballot. Acceptors are known to it by number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leader<V> {
    ballot: Ballot,
    quorum: usize,
    chosen: Vec<V>,
    stage: Stage<V>,
    /// The acceptors that have agreed in this stage.
    votes: BTreeSet<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stage<V> {
    /// With the proposal of the highest ballot that has been reported for each slot.
    Preparing(BTreeMap<usize, Proposal<V>>),
    /// For the slot after the last chosen.
    Proposing(V),
    Idle,
}

/// What a reply brought about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A quorum has agreed. If there is a new request, it is for every acceptor.
    Agreed,
    /// This leader is done for. A new one needs a ballot above this.
    Outbid(Ballot),
}

impl<V: Clone> Leader<V> {
    /// No two leaders share a ballot, and any two quorums overlap.
    pub fn new(ballot: Ballot, quorum: usize) -> Self {
        Self {
            ballot,
            quorum,
            chosen: Vec::new(),
            stage: Stage::Preparing(BTreeMap::new()),
            votes: BTreeSet::new(),
        }
    }

    /// The log, as far as it is known to be chosen.
    pub fn chosen(&self) -> &[V] {
        &self.chosen
    }

    /// What the acceptors have yet to agree to. It may be sent any number of times.
    pub fn request(&self) -> Option<Request<V>> {
        let ballot = self.ballot;
        match &self.stage {
            Stage::Preparing(_) => Some(Request::Prepare(ballot)),
            Stage::Proposing(value) => {
                let value = value.clone();
                Some(Request::Accept(
                    self.chosen.len(),
                    Proposal { ballot, value },
                ))
            }
            Stage::Idle => None,
        }
    }

    /// # Panics
    /// If there is still a [`Leader::request`].
    pub fn append(&mut self, value: V) {
        assert!(matches!(self.stage, Stage::Idle), "one entry at a time");
        self.stage = Stage::Proposing(value);
    }

    pub fn receive(&mut self, acceptor: usize, reply: Reply<V>) -> Option<Progress> {
        match (reply, &mut self.stage) {
            (Reply::Rejected(promised), _) if promised > self.ballot => {
                return Some(Progress::Outbid(promised));
            }
            (Reply::Promised(ballot, accepted), Stage::Preparing(found))
                if ballot == self.ballot =>
            {
                for (slot, proposal) in accepted {
                    if found
                        .get(&slot)
                        .is_none_or(|it| it.ballot < proposal.ballot)
                    {
                        found.insert(slot, proposal);
                    }
                }
            }
            (Reply::Accepted(ballot, slot), Stage::Proposing(_))
                if (ballot, slot) == (self.ballot, self.chosen.len()) => {}
            _ => return None,
        }
        self.votes.insert(acceptor);
        if self.votes.len() < self.quorum {
            return None;
        }
        self.votes.clear();
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Preparing(mut found) => {
                let values = (0..).map_while(|slot| Some(found.remove(&slot)?.value));
                self.chosen = values.collect();
                self.stage = self.chosen.pop().map_or(Stage::Idle, Stage::Proposing);
            }
            Stage::Proposing(value) => self.chosen.push(value),
            Stage::Idle => {}
        }
        Some(Progress::Agreed)
    }
}
