//! Writes a queue's dead letters to their topics again, for that queue alone.
//!
//! The queue remembers how far it has come in the dead-letter topic, and each record has an
//! idempotency key, so a redrive that is cut short or run twice at once repeats nothing.

use std::sync::Arc;

use futures_util::future::join_all;

use super::QueueCall;
use super::burial::{Found, LETTER_BYTES};
use crate::auth::{Operation, Principal, Resource};
use crate::broker::{Broker, Error, Landmark, Reach, Topic};
use crate::ids::{Offset, PartitionIndex, Timestamp};
use crate::queues::letters::{self, Reading};
use crate::queues::{Denial, Settings, Source, Stretch, Summary};
use crate::record::Batch;
use crate::replica::to_cbor;

/// One step of a redrive.
#[derive(Debug, Default)]
pub struct Redriven {
    pub redriven: u64,
    /// Letters with no record in them, or whose topic the queue no longer consumes.
    pub skipped: u64,
    /// The records of the dead-letter topic that it went through, and that are still to come.
    pub read: u64,
    pub remaining: u64,
}

impl Broker {
    /// Takes the oldest letters, up to `limit` and to a few hundred.
    pub async fn redrive(
        &self,
        who: &Principal,
        name: &str,
        limit: u64,
    ) -> Result<Redriven, Error> {
        self.check_worker(who, name)?;
        let found: Option<Summary> = self.at_queue(name, QueueCall::Describe).await?;
        let queue = found.ok_or(Denial::UnknownQueue)?;
        let grave = Settings::resolve(&queue.config).dead_letter_topic(name);
        self.authorize(who, Operation::Read, Resource::Topic(&grave))?;
        let mut step = Redriven::default();
        let Some(grave) = self.hosted.state().topic_named(&grave).cloned() else {
            return Ok(step);
        };
        for partition in (0..grave.partition_count()).map(PartitionIndex) {
            let (topic, grave) = (grave.id, &grave);
            let source = Source { topic, partition };
            let find = |landmark| async move {
                let found = self.locate(who, grave, partition, landmark, None, Reach::Anywhere);
                Ok::<_, Error>(found.await?.map(|it| it.offset).unwrap_or_default())
            };
            let from = queue.redriven_to.get(&source).copied();
            let start = find(Landmark::Start).await?.max(from.unwrap_or_default());
            let mut left = Stretch::new(start, find(Landmark::Stable).await?);
            if step.read == 0 && left.count() > 0 {
                let next = self.redrive_some(who, &queue, source, left, limit, &mut step);
                left.first = next.await?;
                step.read = Stretch::new(start, left.first).count();
                let noted = QueueCall::Redrove(source, from, left.first, step.redriven);
                self.at_queue::<()>(name, noted).await?;
            }
            step.remaining += left.count();
        }
        Ok(step)
    }

    /// Returns the offset to go on from.
    async fn redrive_some(
        &self,
        who: &Principal,
        queue: &Summary,
        source: Source,
        left: Stretch,
        limit: u64,
        step: &mut Redriven,
    ) -> Result<Offset, Error> {
        let memory = Arc::new(self.admission.request(LETTER_BYTES).await);
        let grave = self.topic_of(source)?;
        let read = self.read_committed(who, &grave, source, left.first, LETTER_BYTES / 4);
        let batches = read.await?;
        let spanned = batches.last().map(|last| last.header().end_offset());
        let (found, are_all) = self.take_records(batches, vec![left]).await?;
        let (mut next, mut revived) = (left.first, Vec::new());
        let count = found.len();
        let mut found = found.into_iter();
        while (revived.len() as u64) < limit
            && let Some(letter) = found.next()
        {
            let offset = letter.0;
            next = Offset(offset.0 + 1);
            revived.extend(
                self.open_letter(who, queue, letter, step)?
                    .map(|it| (offset, it)),
            );
        }
        if are_all && (count == 0 || found.next().is_none()) {
            next = spanned.map_or(next, |end| end.min(left.end));
        }
        let writes = revived.iter().map(|(offset, (topic, partition, batch))| {
            let key = to_cbor(&("redriven", &queue.name, queue.created_at, source, offset));
            self.write_once(topic, Some(*partition), &key, batch.clone(), &memory)
        });
        let written = join_all(Vec::from_iter(writes)).await;
        written.into_iter().collect::<Result<(), _>>()?;
        step.redriven = revived.len() as u64;
        Ok(next)
    }

    /// Anyone who may write to the dead-letter topic can make a letter up, so one leads only to a
    /// partition that the queue consumes and the caller may write to.
    fn open_letter(
        &self,
        who: &Principal,
        queue: &Summary,
        (_, letter): Found,
        step: &mut Redriven,
    ) -> Result<Option<(Arc<Topic>, PartitionIndex, Batch)>, Error> {
        let reading = letter.map(|letter| letters::read(&queue.name, letter, Timestamp::now()));
        let revived = match reading {
            None | Some(Reading::Foreign) => return Ok(None),
            Some(Reading::Hollow) => None,
            Some(Reading::Revived(topic, partition, record)) => {
                let topic = self.hosted.state().topic_named(&topic).cloned();
                let is_consumed = |topic: &Arc<Topic>| {
                    let (topic, positions) = (topic.id, &queue.positions);
                    let source = Source { topic, partition };
                    (positions.binary_search_by_key(&source, |it| it.source)).is_ok()
                };
                (topic.filter(is_consumed)).map(|it| (it, partition, Batch::build(&[record], None)))
            }
        };
        let fits = |(topic, _, batch): &(Arc<Topic>, _, Batch)| {
            batch.bytes().len() <= self.layout(topic).max_batch_bytes
        };
        let revived = revived.filter(fits);
        match &revived {
            Some((topic, ..)) => {
                self.authorize(who, Operation::Write, Resource::Topic(&topic.name))?;
                if topic.settings.compacts {
                    return Err(Error::AgainstPolicy(format!(
                        "topic {:?} is compacted, so a redriven record could replace a newer \
                         value of its key; read the letters, and write those that still apply",
                        topic.name
                    )));
                }
            }
            None => step.skipped += 1,
        }
        Ok(revived)
    }
}
