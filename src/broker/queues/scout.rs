//! Looks through partitions for a queue, at their leaders, so that only what is found is sent.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use minicbor::{Decode, Encode};

use super::QueueCall;
use crate::auth::Principal;
use crate::broker::routing::no_leader;
use crate::broker::topics::group_of;
use crate::broker::{Broker, Error};
use crate::ids::{NodeId, Offset};
use crate::partition::View;
use crate::queues::{Finding, Outlook, Shelf, Source, Survey};
use crate::record::Batch;
use crate::storage::Span;

/// From one partition's front, and from all of one node's.
const FRONT_BYTES: usize = 2 << 20;
const NODE_BYTES: usize = 8 << 20;
/// From all of one node's fronts. Each may become a run.
const MARKS: usize = 8192;

#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(in crate::broker) enum Errand {
    #[n(0)]
    Front(#[n(0)] Source, #[n(1)] Offset),
    #[n(1)]
    Shelf(#[n(0)] Source, #[n(1)] Shelf),
    /// As `Front`, but only as far as the first job.
    #[n(2)]
    Skim(#[n(0)] Source, #[n(1)] Offset),
}

/// Of those errands that found something, or failed.
type Reports = Vec<(Errand, Result<Survey, Error>)>;

impl Errand {
    fn source(self) -> Source {
        let (Self::Front(source, _) | Self::Shelf(source, _) | Self::Skim(source, _)) = self;
        source
    }
}

impl Broker {
    pub(super) fn leader_of_source(&self, source: Source) -> Result<NodeId, Error> {
        let group = group_of(&*self.topic_of(source)?, source.partition)?;
        Ok(self.leader(group).ok_or_else(no_leader)?.node)
    }

    /// Returns what was found, with shelves before their fronts, and one thing that went wrong.
    pub(super) async fn scout(
        &self,
        name: &str,
        outlook: &Outlook,
    ) -> (Vec<Finding>, Option<Error>) {
        let shelves = (outlook.shelves.iter()).map(|&(source, shelf)| Errand::Shelf(source, shelf));
        let fronts = (outlook.fronts.iter()).map(|&(source, next)| Errand::Front(source, next));
        self.run_errands(name, Vec::from_iter(shelves.chain(fronts)))
            .await
    }

    pub(super) async fn run_errands(
        &self,
        name: &str,
        errands: Vec<Errand>,
    ) -> (Vec<Finding>, Option<Error>) {
        let (mut by_node, mut failure) = (BTreeMap::<NodeId, Vec<Errand>>::new(), None);
        let mut fail = |error| match error {
            Error::UnknownTopicId => {}
            error => failure = Some(error),
        };
        for errand in errands {
            match self.leader_of_source(errand.source()) {
                Ok(node) => by_node.entry(node).or_default().push(errand),
                Err(error) => fail(error),
            }
        }
        let asked = by_node.into_iter().map(|(node, errands)| {
            self.ask_about_queue::<Reports>(node, name, QueueCall::Scout(errands), false)
        });
        let mut findings = Vec::new();
        for reports in join_all(Vec::from_iter(asked)).await {
            for report in reports.map_err(&mut fail).unwrap_or_default() {
                match report {
                    (Errand::Front(at, _) | Errand::Skim(at, _), Ok(found)) => {
                        findings.push(Finding::AtFront(at, found));
                    }
                    (Errand::Shelf(at, shelf), Ok(found)) => {
                        findings.push(Finding::OnShelf(at, shelf, found));
                    }
                    (_, Err(error)) => fail(error),
                }
            }
        }
        (findings, failure)
    }

    pub(super) async fn scout_here(&self, name: &str, errands: Vec<Errand>) -> Reports {
        let (mut reports, mut left_bytes, mut left_marks) = (Vec::new(), NODE_BYTES, MARKS);
        for errand in errands {
            let report = match errand {
                Errand::Shelf(source, shelf) => self.survey_shelf(name, source, shelf).await,
                _ if left_bytes == 0 || left_marks == 0 => break,
                Errand::Front(source, next) | Errand::Skim(source, next) => {
                    let stable = self.peek_source(source, View::stable_offset);
                    if stable.is_some_and(|stable| stable <= next) {
                        continue;
                    }
                    let max_bytes = FRONT_BYTES.min(left_bytes);
                    let (reads, most_marks): (&[usize], _) = match errand {
                        // The first batch nearly always has a job, and then no more is read.
                        Errand::Skim(..) => (&[0, max_bytes], 1),
                        _ => (&[max_bytes], left_marks),
                    };
                    match self
                        .survey_front(name, source, next, reads, most_marks)
                        .await
                    {
                        Ok((survey, _)) if survey.covered.count() == 0 => continue,
                        surveyed => surveyed.map(|(survey, read_bytes)| {
                            left_bytes = left_bytes.saturating_sub(read_bytes);
                            left_marks = left_marks.saturating_sub(survey.marks.len());
                            survey
                        }),
                    }
                }
            };
            reports.push((errand, report));
        }
        reports
    }

    /// Looks at a partition's state, if this node leads it.
    fn peek_source<R>(&self, source: Source, look: impl FnOnce(&View, Span) -> R) -> Option<R> {
        let group = group_of(&*self.topic_of(source).ok()?, source.partition).ok()?;
        let replica = self.hosted.partition(group)?;
        replica.peek(|status| status.serving.then(|| look(&status.view, status.span)))
    }

    /// Makes reads of these sizes until one finds a job. Also returns the bytes that were read.
    async fn survey_front(
        &self,
        name: &str,
        source: Source,
        next: Offset,
        reads: &[usize],
        most_marks: usize,
    ) -> Result<(Survey, usize), Error> {
        let (mut survey, mut total_bytes) = (Survey::new(next, Offset(0)), 0);
        for &max_bytes in reads {
            let limits = (Offset(i64::MAX), max_bytes, most_marks);
            let read_bytes;
            (survey, read_bytes) = self.survey_on(name, source, survey, limits).await?;
            total_bytes += read_bytes;
            if !survey.marks.is_empty() {
                break;
            }
        }
        if survey.log_start > next {
            // A state from before the removal would not know of all that it took.
            let lost_end = self.peek_source(source, |view, span| {
                (view.start_offset() >= survey.log_start).then(|| view.lost_end(span))
            });
            survey.log_start =
                (survey.log_start).min(lost_end.flatten().unwrap_or(Offset(i64::MAX)));
        }
        Ok((survey, total_bytes))
    }

    async fn survey_shelf(
        &self,
        name: &str,
        source: Source,
        shelf: Shelf,
    ) -> Result<Survey, Error> {
        let (mut survey, end) = (
            Survey::new(shelf.offsets.first, Offset(0)),
            shelf.offsets.end,
        );
        while survey.covered.end < end {
            let from = survey.covered.end;
            let hoped_bytes = (end.0.abs_diff(from.0) as usize) * survey.record_bytes as usize;
            let limits = (end, hoped_bytes.min(FRONT_BYTES), usize::MAX);
            (survey, _) = self.survey_on(name, source, survey, limits).await?;
            if survey.covered.end == from {
                return Err(no_leader());
            }
        }
        Ok(survey)
    }

    /// Takes a survey one read further, within an end, some bytes and some marks. Also returns
    /// the bytes that were read.
    async fn survey_on(
        &self,
        name: &str,
        source: Source,
        mut survey: Survey,
        (end, max_bytes, most_marks): (Offset, usize, usize),
    ) -> Result<(Survey, usize), Error> {
        let (topic, from) = (self.topic_of(source)?, survey.covered.end);
        let memory = self.admission.reply_up_to(max_bytes).await;
        let read = self.read_committed(&Principal::Node, &topic, source, from, memory.bytes());
        let batches = match read.await {
            Err(Error::OffsetOutOfRange { start, .. }) => {
                (survey.log_start, survey.covered.end) = (start, start.max(from));
                return Ok((survey, 0));
            }
            read => read?,
        };
        let read_bytes = batches.iter().map(|batch| batch.bytes().len()).sum();
        let (name, is_slow) = (name.to_owned(), batches.iter().any(Batch::is_compressed));
        let look = move || (survey.extend(&name, &batches, end, most_marks)).map(|()| survey);
        Ok((self.unpack(is_slow, look).await?, read_bytes))
    }
}
