//! The role that votes, and whose memory makes a choice final.

use minicbor::{Decode, Encode};

use super::{Ballot, Proposal, Reply, Request};

/// All that an acceptor must remember across a restart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Acceptor<V> {
    /// Never falls, and is at least the ballot of `accepted`.
    #[n(0)]
    promised: Option<Ballot>,
    #[n(1)]
    accepted: Option<Proposal<V>>,
}

impl<V> Default for Acceptor<V> {
    fn default() -> Self {
        Self {
            promised: None,
            accepted: None,
        }
    }
}

impl<V: Clone> Acceptor<V> {
    /// Votes. Unless the reply is a rejection, the caller must sync `self` before sending it.
    pub fn answer(&mut self, request: Request<V>) -> Reply<V> {
        let ballot = match &request {
            Request::Prepare(ballot) => *ballot,
            Request::Accept(proposal) => proposal.ballot,
        };
        if let Some(promised) = self.promised.filter(|promised| *promised > ballot) {
            return Reply::Rejected { promised };
        }
        self.promised = Some(ballot);
        match request {
            Request::Prepare(_) => Reply::Promised {
                ballot,
                accepted: self.accepted.clone(),
            },
            Request::Accept(proposal) => {
                self.accepted = Some(proposal);
                Reply::Accepted(ballot)
            }
        }
    }

    pub fn promised(&self) -> Option<Ballot> {
        self.promised
    }
}
