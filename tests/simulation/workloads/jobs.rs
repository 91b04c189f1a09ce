//! One work queue, whose workers finish, release, reject and forget jobs. It also plays the log
//! that the queue consumes, and its dead-letter topic.

use std::collections::BTreeSet;

use plait::ids::{GroupId, Offset, PartitionIndex, Service, Term, Timestamp, TopicId};
use plait::queues::{
    Claim, Demand, Denial, Dispatcher, Due, Edit, Finding, Grant, Holder, Mark, Request, Source,
    Stretch, Survey, Verdict,
};
use plait::replica::{Ask, Draft, Machine, Refusal};
use plait::storage::{Entry, EntryKind, Span};
use rand::Rng;

use super::{Me, Workload, reply_of};
use crate::agenda::{MS, Time};
use crate::cluster::{Cluster, Outcome, Ticket};
use crate::counts::Count;
use crate::plan::{Planted, pick};

const QUEUE: &str = "q";
const SOURCE: Source = Source {
    topic: TopicId([8; 16]),
    partition: PartitionIndex(0),
};
const LEASE_MS: u32 = 400;
/// The tag of a burial. A worker's tag is its place.
const BURIAL: u64 = u64::MAX;

#[derive(Default)]
struct Worker {
    id: u64,
    /// Offsets that it has been given.
    held: Vec<i64>,
    asked: Option<Asked>,
}

enum Asked {
    /// With the acknowledgements that had been confirmed by then.
    Receive(BTreeSet<i64>),
    Settle(i64, Verdict),
}

#[derive(Default)]
pub struct Jobs {
    workers: [Worker; 3],
    /// Of the log.
    end: i64,
    /// The queue as its committed entries make it.
    committed: Dispatcher,
    term: Term,
    has_failed_over: bool,
    /// Jobs that a worker has done, or that are in the dead-letter topic.
    done: BTreeSet<i64>,
    confirmed: BTreeSet<i64>,
}

fn shard() -> GroupId {
    Service::Queues.shard_for(QUEUE)
}

fn offsets(stretch: Stretch) -> std::ops::Range<i64> {
    stretch.first.0..stretch.end.0
}

/// Each node has a clock of its own.
fn send<R: Send + 'static>(
    cluster: &mut Cluster,
    ticket: Ticket,
    edit: impl FnOnce(&mut Edit<'_>) -> Result<R, Denial> + Send + 'static,
) {
    let node = cluster.route(shard());
    let now = Timestamp(cluster.moment(node).0.as_millis() as i64);
    let request = Ask::Change(Request::new(QUEUE, now, edit));
    cluster.ask::<Dispatcher>(node, shard(), request, ticket);
}

/// Takes in the log up to `end`, and leases from it. Every fifth job is delayed.
fn receive(
    demand: Demand,
    end: i64,
    overlooked: Option<i64>,
) -> impl FnOnce(&mut Edit<'_>) -> Result<Vec<Grant>, Denial> + Send {
    move |queue| {
        queue.begin(&Default::default(), &[(SOURCE, Offset(0))])?;
        let mut survey = Survey::new(Offset(0), Offset(0));
        survey.covered.end = Offset(end);
        let jobs = (0..end).filter(|&offset| Some(offset) != overlooked);
        survey.marks.extend(jobs.map(|offset| Mark {
            offsets: Stretch::of(Offset(offset)),
            due: match offset % 5 {
                0 => Due::At(Timestamp(offset * 60)),
                _ => Due::Now,
            },
        }));
        queue.take_in(Finding::AtFront(SOURCE, survey));
        Ok(queue.lease(&demand).each)
    }
}

fn demand(worker: u64, limit: u32) -> Demand {
    Demand {
        sources: vec![SOURCE],
        holder: Holder { worker, ticket: 0 },
        limit,
        max_bytes: u64::MAX,
        lease_ms: Some(LEASE_MS),
    }
}

fn dead(machine: &Dispatcher) -> Vec<(Stretch, Timestamp)> {
    let view = machine.view();
    let state = view.read();
    let dead = state.queue(QUEUE).ledgers.values().flat_map(|it| it.dead());
    dead.map(|(stretch, _, death)| (stretch, death.at))
        .collect()
}

impl Jobs {
    /// Drains a copy of the committed queue, long after every lease and delay.
    fn audit(&self) {
        let mut copy = Dispatcher::restore(&self.committed.dump()).expect("it is readable");
        let (end, much_later) = (self.end, Timestamp(1 << 50));
        let drain = Request::new(QUEUE, much_later, move |queue| {
            let mut left = Vec::new();
            loop {
                let grants = receive(demand(0, u32::MAX), end, None)(queue)?;
                if grants.is_empty() {
                    left.extend(queue.ledgers[&SOURCE].dead().map(|(stretch, ..)| stretch));
                    return Ok(BTreeSet::from_iter(left.into_iter().flat_map(offsets)));
                }
                left.extend(grants.iter().map(|grant| grant.offsets));
            }
        });
        let reply = copy.decide(drain, &mut Draft::new(Term(0), Span::START));
        let left: BTreeSet<i64> = reply.to().expect("it was not refused");
        let lost = (0..end).find(|job| !left.contains(job) && !self.done.contains(job));
        assert!(
            lost.is_none(),
            "no lost job: {lost:?} is gone, and was not done"
        );
        let undone = self.confirmed.intersection(&left).next();
        assert!(
            undone.is_none(),
            "jobs stay done: {undone:?} is still in the queue"
        );
    }

    fn work(&mut self, cluster: &mut Cluster, place: usize, ticket: Ticket) {
        let worker = &mut self.workers[place];
        let Some(job) = worker.held.pop() else {
            worker.id = cluster.rng.random();
            worker.asked = Some(Asked::Receive(self.confirmed.clone()));
            let overlooked = (cluster.plan.planted == Some(Planted::OverlookJob)).then_some(7);
            let demand = demand(worker.id, cluster.rng.random_range(1..5));
            return send(cluster, ticket, receive(demand, self.end, overlooked));
        };
        let verdict = match pick(&mut cluster.rng, &[0, 0, 0, 0, 1, 2, 3, 4]) {
            0 => Verdict::Accept,
            1 => Verdict::Release(Some(50)),
            2 => Verdict::Reject(None),
            3 => Verdict::Extend(Some(LEASE_MS)),
            _ => return,
        };
        self.done
            .extend((verdict == Verdict::Accept).then_some(job));
        let claim = Claim {
            source: SOURCE,
            offsets: Stretch::of(Offset(job)),
            worker: worker.id,
            verdict: verdict.clone(),
        };
        worker.asked = Some(Asked::Settle(job, verdict));
        send(cluster, ticket, |queue| {
            Ok(queue.settle(&[claim], false)[0].is_empty())
        });
    }
}

impl Workload for Jobs {
    fn act(&mut self, cluster: &mut Cluster, me: Me, winding_down: bool) -> Option<Time> {
        let has_failed_over = std::mem::take(&mut self.has_failed_over);
        if has_failed_over && !self.confirmed.is_empty() {
            cluster.counts.note(Count::QueueFailovers);
        }
        if has_failed_over || winding_down {
            self.audit();
        }
        if winding_down {
            return None;
        }
        self.end += cluster.rng.random_range(0..4);
        for place in 0..self.workers.len() {
            if self.workers[place].asked.is_none() {
                self.work(cluster, place, me.ticket(place as u64));
            }
        }
        if let Some((stretch, died_at)) = dead(&self.committed).pop() {
            self.done.extend(offsets(stretch));
            cluster.counts.note(Count::DeadLetters);
            send(cluster, me.ticket(BURIAL), move |queue| {
                queue.buried(SOURCE, stretch, died_at, false);
                Ok(())
            });
        }
        Some(cluster.up_to(160 * MS))
    }

    fn answered(&mut self, cluster: &mut Cluster, tag: u64, outcome: Outcome) {
        let Some(worker) = self.workers.get_mut(tag as usize) else {
            return;
        };
        let reply = reply_of::<Dispatcher>(outcome);
        match (worker.asked.take().expect("it had asked"), reply) {
            (Asked::Receive(confirmed), Ok(reply)) => {
                let grants: Vec<Grant> = reply.to().expect("it was not refused");
                worker.held = grants.iter().flat_map(|it| offsets(it.offsets)).collect();
                let again = worker.held.iter().find(|job| confirmed.contains(job));
                assert!(
                    again.is_none(),
                    "jobs stay done: {again:?} was delivered again"
                );
                if grants.iter().any(|grant| grant.delivery > 1) {
                    cluster.counts.note(Count::Redeliveries);
                }
            }
            (Asked::Settle(job, Verdict::Accept), reply) => {
                let is_hasty = cluster.plan.planted == Some(Planted::ConfirmInDoubt);
                let in_doubt = |refusal| is_hasty && refusal == Refusal::Unknown;
                if reply.map_or_else(in_doubt, |reply| reply.to() == Ok(true)) {
                    self.confirmed.insert(job);
                    cluster.counts.note(Count::JobsDone);
                }
            }
            (Asked::Settle(job, Verdict::Extend(_)), _) => worker.held.push(job),
            _ => {}
        }
    }

    fn committed(&mut self, group: GroupId, entry: &Entry) {
        if group == shard() {
            self.has_failed_over |= std::mem::replace(&mut self.term, entry.term) != entry.term;
            if entry.kind == EntryKind::Command {
                self.committed.apply(entry);
            }
        }
    }
}
