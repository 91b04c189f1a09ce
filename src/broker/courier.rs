//! Carries writes to a partition's leader, again and again until their outcome is known.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use minicbor::{Decode, Encode};
use tokio::time::{Instant, timeout_at};

use super::calls::Call;
use super::routing::{RETRY, no_leader};
use super::{Broker, Error};
use crate::ids::{GroupId, Offset, Timestamp};
use crate::partition::{Guard, Request};
use crate::record::Batch;

/// How long a batch waits for an earlier one of its producer's, which it has overtaken.
const OVERTAKING: Duration = Duration::from_secs(1);

pub(super) type Outcome = Result<Offset, Error>;

/// One write. By the time it is delivered it has a guard or a sequence number, so that repeating
/// it is safe.
#[derive(Clone)]
pub(super) struct Parcel {
    pub guard: Option<Guard>,
    pub batch: Option<Batch>,
}

/// What a call says of a parcel. The batches follow the call.
#[derive(Debug, Encode, Decode)]
pub(super) struct Label {
    #[n(0)]
    guard: Option<Guard>,
    #[n(1)]
    has_batch: bool,
}

impl Parcel {
    pub fn size_bytes(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.bytes().len())
    }

    fn into_request(self, now: Timestamp) -> Result<Request, Error> {
        match (self.guard, self.batch) {
            (Some(guard), batch) => Ok(Request::Guarded(guard, batch, now)),
            (None, Some(batch)) => Ok(Request::Append(batch, now)),
            (None, None) => Err(Error::InvalidRequest("there is no batch".into())),
        }
    }
}

/// What is known of a parcel so far.
struct Tracking {
    outcome: Outcome,
    is_settled: bool,
    /// Some attempt got no answer.
    is_in_doubt: bool,
    overtook_at: Option<Instant>,
}

impl Tracking {
    const NEW: Self = Self {
        outcome: Err(Error::OutcomeUnknown),
        is_settled: false,
        is_in_doubt: false,
        overtook_at: None,
    };

    fn note(&mut self, outcome: Outcome, now: Instant) {
        self.is_in_doubt |= outcome == Err(Error::OutcomeUnknown);
        self.is_settled = match &outcome {
            Ok(_) => true,
            Err(Error::OutcomeUnknown) => false,
            Err(Error::OutOfOrderSequence { .. }) => {
                now >= *self.overtook_at.get_or_insert(now) + OVERTAKING
            }
            Err(error) => !error.calls_for_another_leader(),
        };
        self.outcome = outcome;
    }

    /// A refusal ends a doubt only if the attempt in doubt is bound to be refused as well.
    fn verdict(self) -> Outcome {
        match self.outcome {
            Ok(_) | Err(Error::KeyReused | Error::OtherLayout(_)) => self.outcome,
            Err(Error::UnexpectedOffset { expected, end }) if end > expected => self.outcome,
            Err(_) if self.is_in_doubt => Err(Error::OutcomeUnknown),
            Err(Error::NotLeader(_)) => Err(no_leader()),
            Err(_) => self.outcome,
        }
    }
}

impl Broker {
    /// One outcome for each parcel. They need not be written in order.
    pub(super) async fn deliver(
        &self,
        group: GroupId,
        parcels: &[Parcel],
        deadline: Instant,
    ) -> Vec<Outcome> {
        let mut tracked = Vec::from_iter(parcels.iter().map(|parcel| (parcel, Tracking::NEW)));
        loop {
            let news = self.hosted.site.leaders.changed();
            let open = tracked.iter().filter(|(_, known)| !known.is_settled);
            let open = Vec::from_iter(open.map(|&(parcel, _)| parcel.clone()));
            let outcomes = self.attempt(group, open, deadline).await;
            let now = Instant::now();
            let mut outcomes = outcomes.map(Vec::into_iter);
            for (_, known) in tracked.iter_mut().filter(|(_, known)| !known.is_settled) {
                let outcome = match &mut outcomes {
                    Ok(each) => each.next().unwrap_or(Err(Error::OutcomeUnknown)),
                    Err(error) => Err(error.clone()),
                };
                known.note(outcome, now);
            }
            if tracked.iter().all(|(_, known)| known.is_settled) || now + RETRY >= deadline {
                let verdicts = tracked.into_iter().map(|(_, known)| known.verdict());
                return verdicts.collect();
            }
            metrics::counter!("plait_write_retries_total").increment(1);
            let _ = timeout_at(now + RETRY, news).await;
        }
    }

    async fn attempt(
        &self,
        group: GroupId,
        parcels: Vec<Parcel>,
        deadline: Instant,
    ) -> Result<Vec<Outcome>, Error> {
        let node = self.leader(group).ok_or_else(no_leader)?.node;
        let limit = deadline - Instant::now();
        if node == self.node() {
            return Ok(self.append_parcels(group, parcels, limit).await);
        }
        let labels = parcels.iter().map(|parcel| Label {
            guard: parcel.guard,
            has_batch: parcel.batch.is_some(),
        });
        let call = Call::Produce(group, limit, labels.collect());
        let batches = parcels.iter().filter_map(|parcel| parcel.batch.as_ref());
        let payloads = batches.map(|batch| batch.bytes().clone()).collect();
        let answer = timeout_at(deadline, self.call(node, call, payloads)).await;
        Ok(answer.map_err(|_| Error::OutcomeUnknown)??.0)
    }

    /// Takes another node's parcels.
    pub(super) async fn receive(
        &self,
        group: GroupId,
        limit: Duration,
        labels: Vec<Label>,
        batches: Bytes,
    ) -> Result<Vec<Outcome>, Error> {
        let mut batches = Batch::split(batches);
        let parcels = labels.into_iter().map(|Label { guard, has_batch }| {
            let missing = || Error::InvalidRequest("a batch is missing".into());
            let batch = match has_batch {
                true => Some(batches.next().ok_or_else(missing)??),
                false => None,
            };
            Ok(Parcel { guard, batch })
        });
        let parcels = parcels.collect::<Result<_, Error>>()?;
        Ok(self.append_parcels(group, parcels, limit).await)
    }

    async fn append_parcels(
        &self,
        group: GroupId,
        parcels: Vec<Parcel>,
        limit: Duration,
    ) -> Vec<Outcome> {
        let now = Timestamp::now();
        let appends = parcels.into_iter().map(|parcel| {
            let request = match parcel.guard {
                Some(guard) if !self.has_room_for_key(group) => Ok(Request::Recall(guard.key, now)),
                _ => parcel.into_request(now),
            };
            let queued = request.and_then(|request| self.append(group, request, limit));
            async move { Ok(queued?.await?.base_offset) }
        });
        join_all(appends).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(outcomes: &[Outcome]) -> Outcome {
        let mut tracking = Tracking::NEW;
        for outcome in outcomes {
            assert!(!tracking.is_settled);
            tracking.note(outcome.clone(), Instant::now());
        }
        tracking.verdict()
    }

    #[test]
    fn a_write_that_was_once_in_doubt_is_never_called_unwritten_by_mistake() {
        let (lost, full) = (Err(Error::OutcomeUnknown), Err(Error::DiskFull("".into())));
        let (expected, end) = (Offset(1), Offset(2));
        let overtaken = Err(Error::UnexpectedOffset { expected, end });
        assert_eq!(verdict(&[Err(no_leader()), full.clone()]), full);
        assert_eq!(verdict(&[lost.clone(), full]), lost);
        assert_eq!(verdict(&[lost.clone(), Err(no_leader())]), lost);
        assert_eq!(verdict(&[lost.clone(), overtaken.clone()]), overtaken);
        assert_eq!(verdict(&[lost, Ok(Offset(3))]), Ok(Offset(3)));
    }
}
