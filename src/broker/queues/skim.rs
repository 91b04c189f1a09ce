//! Takes each queue up to its next job, even while no worker asks: past markers, aborted records,
//! and those redriven for other queues. Once retention had removed those, nobody could tell them
//! from jobs that were lost.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::sleep;

use super::scout::Errand;
use crate::broker::{Broker, Error};
use crate::ids::{GroupId, Offset};
use crate::queues::{Finding, Source};

const REST: Duration = Duration::from_secs(3);
/// After each queue, so that many of them cost a fixed small share of a core.
const REST_PER_QUEUE: Duration = Duration::from_millis(20);
const REST_PER_PARTITION: Duration = Duration::from_micros(200);

/// Where the last round left a queue's fronts, and whether a job was seen at each.
#[derive(Default)]
struct Fronts(BTreeMap<Source, (Offset, bool)>);

impl Fronts {
    /// Begins a round. A front that has moved has a worker, and one at a job can go no further,
    /// so neither a busy queue nor a backlog is read again and again.
    fn errands(&mut self, fronts: impl Iterator<Item = (Source, Offset)>) -> Vec<Errand> {
        let (before, mut errands) = (std::mem::take(&mut self.0), Vec::new());
        for (source, next) in fronts {
            let still = before.get(&source).copied().filter(|&(at, _)| at == next);
            if still.is_some_and(|(_, has_job)| !has_job) {
                errands.push(Errand::Skim(source, next));
            }
            self.0.insert(source, still.unwrap_or((next, false)));
        }
        errands
    }

    /// Cuts a finding down to what precedes its first job. Says whether that is anything.
    fn trim(&mut self, finding: &mut Finding) -> bool {
        let Finding::AtFront(source, survey) = finding else {
            return false;
        };
        let has_job = survey.stop_short();
        self.0.insert(*source, (survey.covered.end, has_job));
        survey.covered.count() > 0
    }
}

impl Broker {
    pub(super) async fn keep_skimming(&self, shard: GroupId) {
        let mut seen = HashMap::new();
        loop {
            sleep(REST).await;
            // Another node leads it, or a later round finds the same.
            let _ = self.skim(shard, &mut seen).await;
        }
    }

    async fn skim(&self, shard: GroupId, seen: &mut HashMap<String, Fronts>) -> Result<(), Error> {
        let applied = self.applied_queues(shard).inspect_err(|_| seen.clear())?;
        let names = Vec::from_iter(applied.read().queues().map(|(name, _)| name.clone()));
        seen.retain(|name, _| applied.read().queue(name).exists());
        for name in names {
            let fronts = seen.entry(name.clone()).or_default();
            let errands = {
                let state = applied.read();
                let ledgers = state.queue(&name).ledgers.iter();
                fronts.errands(ledgers.map(|(&source, it)| (source, it.next())))
            };
            let rest = REST_PER_QUEUE + REST_PER_PARTITION * fronts.0.len() as u32;
            let (mut findings, _) = self.run_errands(&name, errands).await;
            findings.retain_mut(|found| fronts.trim(found));
            if !findings.is_empty() {
                let taken_in = self.edit_queue(&name, move |queue| {
                    findings.into_iter().for_each(|found| queue.take_in(found));
                    Ok(())
                });
                taken_in.await?;
            }
            sleep(rest).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{PartitionIndex, TopicId};
    use crate::queues::{Due, Mark, Stretch, Survey};

    #[test]
    fn a_front_is_read_only_while_it_stands_still_and_is_not_known_to_be_at_a_job() {
        let (topic, partition) = (TopicId([1; 16]), PartitionIndex(0));
        let (source, mut fronts) = (Source { topic, partition }, Fronts::default());
        let reads = |fronts: &mut Fronts, next| {
            (fronts.errands([(source, Offset(next))].into_iter())).len()
        };
        assert_eq!([1, 2, 2, 2].map(|at| reads(&mut fronts, at)), [0, 0, 1, 1]);

        let mut survey = Survey::new(Offset(2), Offset(0));
        let (offsets, due) = (Stretch::of(Offset(5)), Due::Now);
        (survey.covered.end, survey.marks) = (Offset(8), vec![Mark { offsets, due }]);
        assert!(fronts.trim(&mut Finding::AtFront(source, survey)));
        assert_eq!([5, 5, 6, 6].map(|at| reads(&mut fronts, at)), [0, 0, 0, 1]);
    }
}
