//! PaxosLease: at most one holder at any time, with no disk and no synchronised clocks.
//!
//! A bidder counts its lease from before it asks, and an acceptor counts a longer time from when
//! it grants, so the holder is always the first to believe that it is over. An acceptor that
//! restarts has forgotten its grant, and so sits out for as long as that could have lasted.

use std::collections::BTreeSet;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::Ballot;
use crate::ids::Moment;

/// No clock may run faster than another by more than one part in this many.
const DRIFT_PARTS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Request {
    #[n(0)]
    Prepare(#[n(0)] Ballot),
    #[n(1)]
    Propose(#[n(0)] Ballot),
    /// Gives up what this bidder was granted under lower ballots.
    #[n(2)]
    Release(#[n(0)] Ballot),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    #[n(0)]
    Promised(#[n(0)] Ballot),
    #[n(1)]
    Granted(#[n(0)] Ballot),
    #[n(2)]
    Rejected {
        #[n(0)]
        promised: Ballot,
    },
    /// Another bidder has the lease, or may have had it when the acceptor restarted.
    #[n(3)]
    Taken,
    #[n(4)]
    Released,
}

#[derive(Clone, Debug)]
pub struct Acceptor {
    /// The lease's length, and a margin for drift.
    guard: Duration,
    awake_at: Moment,
    promised: Option<Ballot>,
    grant: Option<(Ballot, Moment)>,
}

impl Acceptor {
    /// Any earlier life of this acceptor ended before `started_at`.
    pub fn new(length: Duration, started_at: Moment) -> Self {
        let guard = length + length / DRIFT_PARTS;
        Self {
            guard,
            awake_at: started_at + guard,
            promised: None,
            grant: None,
        }
    }

    pub fn sits_out(&self, now: Moment) -> bool {
        now < self.awake_at
    }

    /// The grant in force, and when it ends.
    pub fn grant(&self, now: Moment) -> Option<(Ballot, Moment)> {
        self.grant.filter(|(_, until)| now < *until)
    }

    pub fn answer(&mut self, request: Request, now: Moment) -> Reply {
        let (Request::Prepare(ballot) | Request::Propose(ballot) | Request::Release(ballot)) =
            request;
        // Also for a proposal, which may be an old one whose promises were lost in restarts.
        let is_anothers = |(held, _): (Ballot, _)| held.proposer != ballot.proposer;
        if self.sits_out(now) || self.grant(now).is_some_and(is_anothers) {
            return Reply::Taken;
        }
        if let Some(promised) = self.promised.filter(|promised| *promised > ballot) {
            return Reply::Rejected { promised };
        }
        self.promised = Some(ballot);
        match request {
            Request::Prepare(_) => Reply::Promised(ballot),
            Request::Propose(_) => {
                self.grant = Some((ballot, now + self.guard));
                Reply::Granted(ballot)
            }
            Request::Release(_) => {
                self.grant = None;
                Reply::Released
            }
        }
    }
}

/// Takes the lease, and extends it by taking it again. Acceptors are known to it by number.
#[derive(Clone, Debug)]
pub struct Bidder {
    id: u64,
    quorum: usize,
    length: Duration,
    /// The highest round used or heard of.
    round: u64,
    bid: Option<Bid>,
    held: Option<(Ballot, Moment)>,
}

#[derive(Clone, Debug)]
struct Bid {
    request: Request,
    began: Moment,
    votes: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Send this to every acceptor.
    Prepared(Request),
    Won,
    /// A new bid will have a ballot that is high enough.
    Outbid,
}

impl Bidder {
    /// No two bidders share an `id`, not even across a restart.
    pub fn new(id: u64, quorum: usize, length: Duration) -> Self {
        Self {
            id,
            quorum,
            length,
            round: 0,
            bid: None,
            held: None,
        }
    }

    /// The ballot under which this bidder holds the lease, and until when.
    pub fn held(&self, now: Moment) -> Option<(Ballot, Moment)> {
        self.held.filter(|(_, until)| now < *until)
    }

    /// Begins a bid, in place of any other. Returns what to send to every acceptor.
    pub fn bid(&mut self, now: Moment) -> Request {
        let request = Request::Prepare(self.next_ballot());
        self.bid = Some(Bid {
            request,
            began: now,
            votes: BTreeSet::new(),
        });
        request
    }

    /// Gives the lease up. Returns what to send to every acceptor, to spare the next bidder a wait.
    pub fn release(&mut self) -> Request {
        (self.bid, self.held) = (None, None);
        Request::Release(self.next_ballot())
    }

    /// For a rejection that comes too late to matter to its bid. Without this, an acceptor that is
    /// always among the slowest would never grant this bidder the lease.
    pub fn bid_above(&mut self, promised: Ballot) {
        self.round = self.round.max(promised.round);
    }

    pub fn receive(&mut self, acceptor: usize, reply: Reply) -> Option<Progress> {
        let bid = self.bid.as_mut()?;
        let ballot = match (bid.request, reply) {
            (Request::Prepare(own), Reply::Promised(ballot))
            | (Request::Propose(own), Reply::Granted(ballot))
                if ballot == own =>
            {
                ballot
            }
            (Request::Prepare(own) | Request::Propose(own), Reply::Rejected { promised })
                if promised > own =>
            {
                self.bid = None;
                self.bid_above(promised);
                return Some(Progress::Outbid);
            }
            _ => return None,
        };
        bid.votes.insert(acceptor);
        if bid.votes.len() < self.quorum {
            return None;
        }
        if bid.request == Request::Prepare(ballot) {
            bid.request = Request::Propose(ballot);
            bid.votes.clear();
            return Some(Progress::Prepared(bid.request));
        }
        self.held = Some((ballot, bid.began + self.length));
        self.bid = None;
        Some(Progress::Won)
    }

    fn next_ballot(&mut self) -> Ballot {
        self.round = self.round.saturating_add(1);
        Ballot {
            round: self.round,
            proposer: self.id,
        }
    }
}
