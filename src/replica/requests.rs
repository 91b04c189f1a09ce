//! Requests, from arrival to reply: parked until there is a leader, proposed together, and
//! answered when their entry commits.

use std::collections::VecDeque;
use std::time::Duration;

use raft::ReadState;
use raft::eraftpb::{self, MessageType};

use super::core::{Core, Effect};
use super::log::to_raft;
use super::machine::{Draft, Machine};
use crate::ids::{LogIndex, Moment, Term};
use crate::storage::Entry;

/// How long requests wait for an election, or for the fate of a former leader's entries.
const PATIENCE: Duration = Duration::from_secs(1);
/// A leader that has committed nothing for this long, or holds this much uncommitted, takes no
/// more. Callers that time out and retry would otherwise fill its memory.
const STALL_LIMIT: Duration = Duration::from_secs(3);
const UNCOMMITTED_LIMIT_BYTES: u64 = 160 << 20;

pub enum Ask<R> {
    /// A request to the state machine.
    Change(R),
    /// Proves to a majority that this replica still leads. Once it is answered, the status
    /// reflects every write that was acknowledged before it was asked.
    Confirm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing was written.
    NotLeader,
    /// Nothing was written: the leader cannot commit what it already has.
    Stalled,
    /// The request was proposed, and may or may not commit.
    Unknown,
}

/// A reply that holds if the entry at `index` commits with this `term`.
struct Proposed<R, T> {
    index: LogIndex,
    term: Term,
    at: Moment,
    reply: R,
    ticket: T,
}

/// Confirmations that share one round of heartbeats.
struct Round<T> {
    number: u64,
    /// The commit index when the round began, once a majority has answered.
    index: Option<LogIndex>,
    tickets: Vec<T>,
}

pub(super) struct Requests<M: Machine, T> {
    parked: Vec<(Ask<M::Request>, T)>,
    parked_until: Option<Moment>,
    /// When the last proposal's [`Machine::GATHER`] ends, and whether requests shared it.
    gathering: (Moment, bool),
    /// In order of index, and of term.
    proposed: VecDeque<Proposed<M::Reply, T>>,
    /// Set when a term ends with entries in doubt.
    proposed_until: Option<Moment>,
    rounds: VecDeque<Round<T>>,
    round_count: u64,
}

impl<M: Machine, T> Default for Requests<M, T> {
    fn default() -> Self {
        Self {
            parked: Vec::new(),
            parked_until: None,
            gathering: Default::default(),
            proposed: VecDeque::new(),
            proposed_until: None,
            rounds: VecDeque::new(),
            round_count: 0,
        }
    }
}

impl<M: Machine, T> Requests<M, T> {
    pub fn park(&mut self, ask: Ask<M::Request>, ticket: T) {
        self.parked.push((ask, ticket));
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.parked_until
            .into_iter()
            .chain(self.proposed_until)
            .min()
    }

    pub fn shrink(&mut self) {
        self.proposed.shrink_to_fit();
        self.rounds.shrink_to_fit();
    }
}

impl<M: Machine, T> Core<M, T> {
    fn refuse(&mut self, ticket: T, refusal: Refusal) {
        self.effects.push(Effect::Reply(ticket, Err(refusal)));
    }

    pub(super) fn serve(&mut self) {
        if self
            .requests
            .proposed_until
            .is_some_and(|at| self.now >= at)
        {
            self.give_up_on_writes();
        }
        if self.requests.parked.is_empty() {
            return;
        }
        let refusal = if self.is_serving() && self.raw.raft.lead_transferee.is_none() {
            let (until, was_shared) = self.requests.gathering;
            if self.now < until && (was_shared || !self.requests.proposed.is_empty()) {
                self.requests.parked_until = Some(until);
                return;
            }
            self.requests.gathering = (self.now + M::GATHER, self.requests.parked.len() > 1);
            self.is_stalled().then_some(Refusal::Stalled)
        } else {
            let follows = self.leader().is_some_and(|leader| leader != self.id);
            let until = *self
                .requests
                .parked_until
                .get_or_insert(self.now + PATIENCE);
            if !follows && self.trusts_a_majority() && self.now < until {
                return;
            }
            Some(Refusal::NotLeader)
        };
        self.requests.parked_until = None;
        let asks = std::mem::take(&mut self.requests.parked);
        match refusal {
            Some(refusal) => {
                for (ask, ticket) in asks {
                    if let Ask::Change(request) = &ask {
                        self.machine.turned_away(request);
                    }
                    self.refuse(ticket, refusal);
                }
            }
            None => self.propose(asks),
        }
    }

    fn is_stalled(&self) -> bool {
        let log = self.log();
        let oldest = self.requests.proposed.front();
        oldest.is_some_and(|oldest| self.now - oldest.at > STALL_LIMIT)
            || log.last_span().end_bytes - log.applied_span.end_bytes > UNCOMMITTED_LIMIT_BYTES
    }

    fn propose(&mut self, asks: Vec<(Ask<M::Request>, T)>) {
        // Each proposal is followed by a ready, so the log has every entry that holds records.
        let mut draft = Draft::new(self.term(), self.log().last_span());
        let last = self.raw.raft.raft_log.last_index();
        let (mut changes, mut tickets) = (false, Vec::new());
        for (ask, ticket) in asks {
            let Ask::Change(request) = ask else {
                tickets.push(ticket);
                continue;
            };
            let reply = self.machine.decide(request, &mut draft);
            changes = true;
            self.requests.proposed.push_back(Proposed {
                index: LogIndex(last + draft.entry_count().max(1) as u64),
                term: draft.term(),
                at: self.now,
                reply,
                ticket,
            });
        }
        if changes {
            // Even a refusal waits for a commit, which shows that this replica still leads.
            if draft.entry_count() == 0 {
                draft.command(&[]);
            }
            self.append(draft);
        }
        if !tickets.is_empty() {
            self.requests.round_count += 1;
            let number = self.requests.round_count;
            self.raw.read_index(number.to_be_bytes().to_vec());
            self.requests.rounds.push_back(Round {
                number,
                index: None,
                tickets,
            });
        }
    }

    fn append(&mut self, draft: Draft) {
        let entries = draft.into_entries().map(|(kind, span, payload)| {
            to_raft(&Entry {
                index: LogIndex(0),
                term: Term(0),
                kind,
                span,
                payload,
            })
        });
        let proposal = eraftpb::Message {
            msg_type: MessageType::MsgPropose,
            from: self.id.0,
            entries: entries.collect(),
            ..Default::default()
        };
        self.raw
            .step(proposal)
            .expect("a leader that is not handing over takes every proposal");
    }

    /// Answers the writes whose fate this applied entry decides.
    pub(super) fn settle_writes(&mut self, index: LogIndex, term: Term) {
        while let Some(write) = self.requests.proposed.pop_front() {
            if write.index > index && write.term >= term {
                self.requests.proposed.push_front(write);
                return;
            }
            let stands = (write.index, write.term) == (index, term);
            if stands {
                self.notes.commit_wait.get_or_insert(self.now - write.at);
            }
            let outcome = stands.then_some(Some(write.reply));
            self.effects.push(Effect::Reply(
                write.ticket,
                outcome.ok_or(Refusal::NotLeader),
            ));
        }
        self.requests.proposed_until = None;
    }

    pub(super) fn confirm(&mut self, confirmed: Vec<ReadState>) {
        for state in confirmed {
            let mut rounds = self.requests.rounds.iter_mut();
            if let Some(round) = rounds.find(|r| state.request_ctx == r.number.to_be_bytes()) {
                round.index = Some(LogIndex(state.index));
            }
        }
        let applied = self.log().applied;
        let rounds = &mut self.requests.rounds;
        let reached = |round: &&Round<T>| round.index.is_some_and(|index| index <= applied);
        let done = rounds.iter().take_while(reached).count();
        let tickets = rounds.drain(..done).flat_map(|round| round.tickets);
        self.effects
            .extend(tickets.map(|ticket| Effect::Reply(ticket, Ok(None))));
    }

    /// The next leader will soon settle the entries in doubt, so their callers wait a little.
    pub(super) fn term_ended(&mut self) {
        let rounds = std::mem::take(&mut self.requests.rounds);
        for ticket in rounds.into_iter().flat_map(|round| round.tickets) {
            self.refuse(ticket, Refusal::NotLeader);
        }
        if !self.requests.proposed.is_empty() {
            self.requests.proposed_until = Some(self.now + PATIENCE);
        }
    }

    /// Tells the callers of every former term that their outcome is unknown.
    pub(super) fn give_up_on_writes(&mut self) {
        self.requests.proposed_until = None;
        let current = self.leading.is_some().then(|| self.term());
        let proposed = &mut self.requests.proposed;
        let former = proposed.partition_point(|write| Some(write.term) != current);
        let tickets = proposed.drain(..former).map(|write| write.ticket);
        self.effects
            .extend(tickets.map(|ticket| Effect::Reply(ticket, Err(Refusal::Unknown))));
    }
}
