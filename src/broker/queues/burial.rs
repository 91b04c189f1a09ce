//! Copies a queue's dead records to its dead-letter topic, and only then finishes them.
//!
//! Each letter has an idempotency key of its own, so a leader that does this again after another
//! writes none twice.

use std::sync::Arc;

use futures_util::future::join_all;

use super::reading::covers;
use super::shard_for;
use crate::auth::{Operation, Principal, Resource};
use crate::broker::{Broker, Error, IdempotencyKey, Layout, Lease, NewTopic, Submission, Topic};
use crate::ids::{Offset, PartitionIndex};
use crate::queues::letters::Obituary;
use crate::queues::{Death, Source, Steward, Stretch};
use crate::record::{Batch, Record, Unpacked};
use crate::replica::to_cbor;

/// Of one step.
pub(super) const LETTERS: u64 = 512;
pub(super) const LETTER_BYTES: usize = 2 << 20;
/// Before the queue's other chores get a turn.
const STEPS: usize = 32;

type Dead = Vec<(Stretch, u16, Death)>;

/// A record, unless it is too large to hold.
pub(super) type Found = (Offset, Option<Record>);

impl Broker {
    /// Goes on to the other partitions when one fails.
    pub(super) async fn bury(&self, name: &str) -> Result<(), Error> {
        let (mut failed, mut outcome) = (Vec::new(), Ok(()));
        for _ in 0..STEPS {
            let applied = self.applied_queues(shard_for(name))?;
            let (steward, grave, work) = {
                let state = applied.read();
                let queue = state.queue(name);
                let mut ledgers = queue.ledgers.iter().filter(|it| !failed.contains(it.0));
                let work = ledgers.find_map(|(&source, ledger)| {
                    let dead = first_dead(ledger.dead());
                    (!dead.is_empty()).then_some((source, dead))
                });
                let steward = queue
                    .steward()
                    .map_or(Principal::Anonymous, Steward::principal);
                (steward, queue.settings.dead_letter_topic(name), work)
            };
            let Some((source, dead)) = work else {
                break;
            };
            let grave = self.grave(&steward, &grave).await?;
            if let Err(error) = self.bury_some(name, &steward, &grave, source, dead).await {
                failed.push(source);
                outcome = Err(error);
            }
        }
        outcome
    }

    async fn grave(&self, steward: &Principal, name: &str) -> Result<Arc<Topic>, Error> {
        self.authorize(steward, Operation::Write, Resource::Topic(name))?;
        let known = self.hosted.state().topic_named(name).cloned();
        let new = NewTopic {
            name: name.to_owned(),
            config: vec![("cleanup.policy".into(), "delete".into())],
            ..NewTopic::default()
        };
        let topic = match known {
            Some(topic) => topic,
            None => self.create_topic(steward, new).await?,
        };
        if topic.settings.compacts {
            let why = format!("topic {name:?} is compacted, which would remove some; name another");
            return Err(Error::AgainstPolicy(why));
        }
        Ok(topic)
    }

    async fn bury_some(
        &self,
        name: &str,
        steward: &Principal,
        grave: &Topic,
        source: Source,
        dead: Dead,
    ) -> Result<(), Error> {
        let topic = self.topic_of(source)?;
        self.authorize(steward, Operation::Read, Resource::Topic(&topic.name))?;
        if topic.id == grave.id {
            let why = format!("they come from topic {:?} itself; name another", grave.name);
            return Err(Error::AgainstPolicy(why));
        }
        let memory = Arc::new(self.admission.request(LETTER_BYTES).await);
        let wanted = Vec::from_iter(dead.iter().map(|(offsets, ..)| *offsets));
        let reading = self.read_offsets(&Principal::Node, source, &wanted, 1 << 10, LETTER_BYTES);
        let mut reading = reading.await?;
        let mut finished = Vec::new();
        for (offsets, _, death) in &dead {
            let (_, gone, _) = reading.divide(*offsets);
            finished.extend(gone.into_iter().map(|gone| (gone, death.at, true)));
        }

        let most_bytes = self.layout(grave).max_batch_bytes;
        let batches = std::mem::take(&mut reading.batches);
        let (found, _) = self.take_records(batches, wanted.clone()).await?;
        let writes = found.into_iter().map(|(offset, record)| {
            let (_, deliveries, death) = &dead[wanted.partition_point(|it| it.end <= offset)];
            let obituary = Obituary {
                queue: name,
                topic: &topic.name,
                partition: source.partition,
                offset,
                deliveries: *deliveries,
                death,
            };
            let mut batch = Batch::build(&[obituary.letter(record)], None);
            if batch.bytes().len() > most_bytes {
                batch = Batch::build(&[obituary.letter(None)], None);
            }
            let key = to_cbor(&("dead", name, source, offset, death.at));
            let (written, at) = (self.write_once(grave, None, &key, batch, &memory), death.at);
            async move { written.await.map(|()| (Stretch::of(offset), at, false)) }
        });
        let mut outcome = Ok(());
        for written in join_all(Vec::from_iter(writes)).await {
            match (written, finished.last_mut()) {
                (Ok(next), Some(last))
                    if (last.0.end, last.1, false) == (next.0.first, next.1, last.2) =>
                {
                    last.0.end = next.0.end;
                }
                (Ok(next), _) => finished.push(next),
                (Err(error), _) => outcome = Err(error),
            }
        }
        let noted = self.edit_queue(name, move |queue| {
            for (offsets, died_at, is_gone) in finished {
                queue.buried(source, offsets, died_at, is_gone);
            }
            Ok(())
        });
        noted.await.and(outcome)
    }

    /// The first of the wanted records, up to one step's worth. Says whether those are all.
    pub(super) async fn take_records(
        &self,
        batches: Vec<Batch>,
        wanted: Vec<Stretch>,
    ) -> Result<(Vec<Found>, bool), Error> {
        let most_bytes = self.settings.max_batch_bytes;
        let is_slow = batches.iter().any(Batch::is_compressed);
        let take = move || {
            let (mut found, mut held_bytes) = (Vec::new(), 0);
            for record in batches.iter().flat_map(|batch| batch.unpack(most_bytes)) {
                let record = record?;
                if !covers(&wanted, record.offset()) {
                    continue;
                }
                if held_bytes >= LETTER_BYTES || found.len() as u64 >= LETTERS {
                    return Ok((found, false));
                }
                found.push(match record {
                    Unpacked::Whole(whole) => {
                        held_bytes += whole.payload_bytes();
                        (whole.offset, Some(whole))
                    }
                    Unpacked::Large(outline) => (outline.offset, None),
                });
            }
            Ok((found, true))
        };
        self.unpack(is_slow, take).await
    }

    /// Writes a batch unless one was written with this key. The caller has authorised it.
    pub(super) fn write_once<'a>(
        &'a self,
        topic: &'a Topic,
        partition: Option<PartitionIndex>,
        key: &[u8],
        batch: Batch,
        memory: &Arc<Lease>,
    ) -> impl Future<Output = Result<(), Error>> + use<'a> {
        let key = IdempotencyKey::new(&Principal::Node, key, &[]);
        let submission = Submission {
            shares: vec![(partition.unwrap_or_else(|| key.home(topic)), vec![batch])],
            // The same for a repeat, whatever has become of the topic.
            layout: Layout {
                partitions: topic.first_partition_count,
                max_batch_bytes: 0,
            },
            key: Some(key),
            expected_offset: None,
            lease: memory.clone(),
            began: tokio::time::Instant::now(),
        };
        async move {
            let receipt = self.submit(&Principal::Node, topic, submission).await?;
            receipt.failure.map_or(Ok(()), |(_, error)| Err(error))
        }
    }
}

fn first_dead<'a>(dead: impl Iterator<Item = (Stretch, u16, &'a Death)>) -> Dead {
    let mut left = LETTERS;
    let some = dead.map_while(|(offsets, deliveries, death)| {
        let offsets = offsets.at_most(left);
        left -= offsets.count();
        (offsets.count() > 0).then(|| (offsets, deliveries, death.clone()))
    });
    some.collect()
}
