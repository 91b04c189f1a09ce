//! When a replica without a leader stands for election, and whom it hears out.
//!
//! Voters stand in a fixed order of preference, and step aside for one ahead of them, so the
//! first round nearly always decides. Timing here affects availability, never safety.

use std::cmp::Ordering;
use std::time::Duration;

use raft::StateRole;
use raft::eraftpb::{self, MessageType};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::checkpoint::FOUNDING;
use super::core::Core;
use super::machine::Machine;
use super::message::{Body, Envelope};
use crate::ids::{Moment, ReplicaId, Term};

/// How long each voter leaves for the one ahead of it, when a leader is lost.
const TURN: Duration = Duration::from_millis(40);
/// The same at start-up, when the one ahead may still be starting.
const FIRST_TURN: Duration = Duration::from_millis(400);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// Time for a pre-vote that this replica granted to become an election.
const PRE_VOTE_PATIENCE: Duration = Duration::from_millis(200);
/// Time for an election, which waits for two disks, to end.
const VOTE_PATIENCE: Duration = Duration::from_millis(500);
/// After this many failed rounds, a voter stops insisting on its place in the order.
const INSISTENT_ROUNDS: u32 = 4;

pub(super) struct Election {
    pub due_at: Option<Moment>,
    rounds: u32,
    has_had_leader: bool,
    /// It has told the first voter that it exists.
    has_reported: bool,
    /// A member did not exist yet when it was last asked.
    asked_too_soon: bool,
    /// The last term that this replica was a candidate in.
    stood_in: Term,
    /// A pre-vote that was ignored for a leader's sake, and until when it is worth answering.
    deferred: Option<(Moment, Box<eraftpb::Message>)>,
    /// The last leader whose word was dropped for want of a session.
    unheard: Option<ReplicaId>,
    rng: SmallRng,
}

impl Election {
    pub fn new(seed: u64) -> Self {
        Self {
            due_at: None,
            rounds: 0,
            has_had_leader: false,
            has_reported: false,
            asked_too_soon: false,
            stood_in: Term(0),
            deferred: None,
            unheard: None,
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    pub fn start_over(&mut self) {
        (self.due_at, self.rounds) = (None, 0);
    }

    fn retry_delay(&mut self) -> Duration {
        let doubled = FIRST_RETRY * (1 << self.rounds.saturating_sub(1).min(8));
        self.jittered(doubled.min(LAST_RETRY))
    }

    fn jittered(&mut self, delay: Duration) -> Duration {
        delay.mul_f32(self.rng.random_range(1.0..1.5))
    }

    fn wait_at_least(&mut self, now: Moment, patience: Duration) {
        let until = now + self.jittered(patience);
        self.due_at = self.due_at.max(Some(until));
    }
}

impl<M: Machine, T> Core<M, T> {
    /// Stops following `replica`, if it was the leader. A replica with a leader ignores votes.
    pub(super) fn doubt(&mut self, replica: ReplicaId) {
        if self.leader() == Some(replica) && replica != self.id {
            self.raw.raft.leader_id = raft::INVALID_ID;
        }
    }

    pub(super) fn trusts_a_majority(&self) -> bool {
        let voters = &self.log().members.voters;
        let trusted = voters.iter().filter(|&&voter| self.trusts(voter));
        trusted.count() > voters.len() / 2
    }

    fn can_stand(&self) -> bool {
        self.raw.raft.promotable() && !self.leaving && self.trusts_a_majority()
    }

    /// Whether this replica has just voted for a successor, who has yet to be heard from.
    pub(super) fn awaits_heir(&self) -> bool {
        let vote = ReplicaId(self.raw.raft.vote);
        self.leader().is_none()
            && vote.0 != raft::INVALID_ID
            && vote != self.id
            && self.trusts(vote)
            && self.election.rounds == 0
    }

    /// Orders voters, the preferred first.
    pub(super) fn precedence(&self, voter: ReplicaId) -> (bool, usize, ReplicaId) {
        let place = self.desired.voters.iter().position(|&id| id == voter);
        let is_last_resort = place.is_none() || self.desired.rests(voter);
        (is_last_resort, place.unwrap_or(usize::MAX), voter)
    }

    /// How long to leave for the voters that come before this one, and are likely to stand.
    fn turn(&self) -> Duration {
        let own = self.precedence(self.id);
        let voters = self.log().members.voters.iter();
        // Every founder has just answered, so a session that is missing is about to begin. Whoever
        // took its coordinators would hand them back a few seconds later, under their clients.
        let is_founding = self.term() == FOUNDING.term && self.group().service().is_some();
        let is_awaited = |voter| is_founding || self.trusts(voter);
        let ahead = voters.filter(|&&voter| is_awaited(voter) && self.precedence(voter) < own);
        let each = if self.election.has_had_leader {
            TURN + self.slack
        } else {
            FIRST_TURN + self.slack * 2
        };
        each * ahead.count() as u32
    }

    /// The other members, as far as this replica knows them, whose nodes it trusts.
    pub(super) fn trusted_fellows(&self) -> Vec<ReplicaId> {
        let members = self.log().members.all().chain(self.desired.all());
        let mut fellows: Vec<_> = members
            .filter(|&member| member != self.id && self.trusts(member))
            .collect();
        fellows.sort_unstable();
        fellows.dedup();
        fellows
    }

    /// Keeps a replica without a leader looking for one. One that trusts nobody sleeps.
    pub(super) fn seek_leader(&mut self) {
        if self.leader().is_some() {
            self.election.has_had_leader = true;
            return self.election.start_over();
        }
        // Followers lose a leader at slightly different times, and the first need not ask twice.
        if let Some((until, request)) = self.election.deferred.take()
            && self.now < until
            && self.trusts(ReplicaId(request.from))
        {
            self.receive_raft(ReplicaId(request.from), *request);
        }
        let can_stand = self.can_stand();
        if !can_stand && self.trusted_fellows().is_empty() {
            return self.election.start_over();
        }
        if self.raw.raft.state == StateRole::Candidate && self.election.stood_in != self.term() {
            self.election.stood_in = self.term();
            self.election
                .wait_at_least(self.now, VOTE_PATIENCE + self.slack);
        }
        self.report_for_duty();
        let turn = self.turn();
        let due_at = *self.election.due_at.get_or_insert(self.now + turn);
        // The crate requires a sole voter's log to be on disk, since it wins at once.
        let all_written = self.unsynced.is_empty() && !self.raw.has_ready();
        if self.now < due_at || !all_written {
            return;
        }
        self.election.rounds = self.election.rounds.saturating_add(1);
        self.election.due_at = Some(self.now + self.election.retry_delay() + self.slack + turn);
        if can_stand {
            // This fails only for a leader.
            let _ = self.raw.campaign();
        } else {
            for fellow in self.trusted_fellows() {
                self.send(fellow, Body::Seeking);
            }
        }
    }

    /// A new group's replicas are created at slightly different times, so the first voter may
    /// already have asked this one, in vain.
    fn report_for_duty(&mut self) {
        if self.term() == FOUNDING.term
            && let Some(&first) = self.desired.voters.first()
            && !std::mem::replace(&mut self.election.has_reported, true)
        {
            self.send(first, Body::Seeking);
        }
    }

    /// A session may begin a moment sooner at the leader's end, and its first word come too early.
    pub(super) fn note_unheard(&mut self, envelope: &Envelope) {
        use MessageType::{MsgAppend, MsgHeartbeat};
        if matches!(&envelope.body, Body::Raft(it) if matches!(it.msg_type, MsgAppend | MsgHeartbeat))
        {
            self.election.unheard = Some(envelope.from);
        }
    }

    /// That leader awaits an answer, and would not ask again for a second.
    pub(super) fn answer_the_unheard(&mut self) {
        if let Some(leader) = self.election.unheard.filter(|&it| self.trusts(it)) {
            self.election.unheard = None;
            self.send(leader, Body::Seeking);
        }
    }

    pub(super) fn member_is_absent(&mut self) {
        self.election.asked_too_soon = self.term() == FOUNDING.term;
    }

    pub(super) fn member_is_seeking(&mut self) {
        let is_asking = self.raw.raft.state == StateRole::PreCandidate;
        if std::mem::take(&mut self.election.asked_too_soon) && is_asking {
            self.election.due_at = Some(self.now);
        }
    }

    /// Whether Raft should see a request for a vote or pre-vote.
    pub(super) fn hears_out(&mut self, from: ReplicaId, request: &eraftpb::Message) -> bool {
        let is_pre_vote = request.msg_type == MessageType::MsgRequestPreVote;
        if request.term <= self.term().0 {
            // Raft refuses, or repeats a vote, or casts its first in the current term.
            self.follower_is_lost(from);
            return true;
        }
        // A leader that asks for votes has resigned.
        self.doubt(from);
        let invited = !request.context.is_empty();
        match self.leader() {
            Some(_) if invited => {}
            Some(leader) => {
                self.follower_is_lost(from);
                self.send(leader, Body::StillLeading);
                if is_pre_vote && leader != self.id {
                    let until = self.now + PRE_VOTE_PATIENCE + self.slack;
                    self.election.deferred = Some((until, Box::new(request.clone())));
                }
                return false;
            }
            None => {}
        }

        let log = &self.raw.raft.raft_log;
        let theirs = (request.log_term, request.index);
        let (ours_is_longer, comes_first) = match theirs.cmp(&(log.last_term(), log.last_index())) {
            Ordering::Less => (true, true),
            Ordering::Equal => (false, self.precedence(self.id) < self.precedence(from)),
            Ordering::Greater => (false, false),
        };
        let insists = comes_first && self.can_stand() && self.election.rounds < INSISTENT_ROUNDS;
        if is_pre_vote && insists {
            if self.raw.raft.state != StateRole::Candidate {
                self.election.due_at = Some(self.now);
            }
            return ours_is_longer;
        }
        if !ours_is_longer {
            if is_pre_vote && self.raw.raft.state == StateRole::PreCandidate {
                let term = self.term().0;
                self.raw.raft.become_follower(term, raft::INVALID_ID);
            }
            let patience = if is_pre_vote {
                PRE_VOTE_PATIENCE
            } else {
                VOTE_PATIENCE
            };
            self.election.wait_at_least(self.now, patience + self.slack);
        }
        true
    }

    /// The vote may be split, so there is no point in waiting it out.
    pub(super) fn vote_refused(&mut self) {
        if self.raw.raft.state == StateRole::Candidate {
            let retry_at = self.now + self.election.retry_delay() + self.turn();
            self.election.due_at = self.election.due_at.map(|due_at| due_at.min(retry_at));
        }
    }
}
