//! A receive, at the queue's coordinator: finds records, waits for them, and leases their offsets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use minicbor::{Decode, Encode};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::reading::place;
use super::shard_for;
use crate::auth::Principal;
use crate::broker::{Broker, Error, Landmark, Reach};
use crate::ids::{Offset, PartitionIndex, Timestamp};
use crate::queues::{Applied, Demand, Grants, Origin, Outlook, Source, Steward};

const LOOKUPS_AT_ONCE: usize = 64;
/// After a wait that ended for nothing, so that a loop of them cannot spin.
const FALSE_ALARM_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Encode, Decode)]
pub(in crate::broker) struct Wish {
    #[n(0)]
    pub demand: Demand,
    #[n(1)]
    pub wait: Duration,
    /// Who makes the queue, if there is none.
    #[n(2)]
    pub user: Steward,
    /// Where to begin in a new topic, unless the queue's settings say.
    #[n(3)]
    pub origin: Origin,
}

#[derive(Debug, Encode, Decode)]
pub(super) struct Offer {
    #[n(0)]
    pub grants: Grants,
    /// There was nothing to lease, and nothing left to look through.
    #[n(1)]
    pub is_drained: bool,
}

impl Broker {
    pub(super) async fn dispatch(
        &self,
        name: &str,
        mut wish: Wish,
        is_repeat: bool,
    ) -> Result<Offer, Error> {
        let applied = self.applied_queues(shard_for(name))?;
        // The caller's node has heard of their creation or their end, and this one has not.
        (wish.demand.sources).retain(|&source| self.topic_of(source).is_ok());
        let (demand, deadline) = (Arc::new(wish.demand), Instant::now() + wish.wait);
        if is_repeat {
            let (demand, holder) = (demand.clone(), demand.holder);
            let taken_back = self.edit_queue(name, move |queue| {
                queue.take_back(&demand.sources, holder.worker, Some(holder.ticket));
                Ok(())
            });
            taken_back.await?;
        }
        let nothing = |is_drained| {
            let (each, lease_ms) = (Vec::new(), applied.read().queue(name).settings.lease_ms);
            let grants = Grants { each, lease_ms };
            Ok(Offer { grants, is_drained })
        };
        if demand.sources.is_empty() {
            sleep(wish.wait).await;
            return nothing(true);
        }
        let (mut turn, mut was_woken) = (None, false);
        loop {
            let outlook = applied.read().outlook(name, &demand, Timestamp::now());
            if !outlook.unbegun.is_empty() {
                let origin = applied.read().queue(name).settings.origin;
                let origin = origin.unwrap_or(wish.origin);
                let begun =
                    self.begin_queue(name, &applied, outlook.unbegun, origin, wish.user.clone());
                begun.await?;
                continue;
            }
            let is_short = outlook.ready < u64::from(demand.limit);
            if is_short && turn.is_none() {
                let line = self.line_for(name, &demand.sources);
                turn = line.clone().try_lock_owned().ok();
                if turn.is_none() && outlook.ready == 0 && !wish.wait.is_zero() {
                    match timeout_at(deadline, line.lock_owned()).await {
                        Ok(own) => turn = Some(own),
                        Err(_) => return nothing(true),
                    }
                    continue;
                }
            }
            let (findings, failure) = match is_short && (turn.is_some() || outlook.ready == 0) {
                true => self.scout(name, &outlook).await,
                false => (Vec::new(), None),
            };
            if outlook.ready > 0 || !findings.is_empty() {
                // Those behind wait only for what is being taken in, so that leases share entries.
                turn.take_if(|_| findings.is_empty());
                let demand = demand.clone();
                let leased = self.edit_queue(name, move |queue| {
                    findings.into_iter().for_each(|found| queue.take_in(found));
                    Ok(queue.lease(&demand))
                });
                let (grants, is_drained) = (leased.await?, false);
                if !grants.each.is_empty() || Instant::now() >= deadline {
                    return Ok(Offer { grants, is_drained });
                }
                was_woken = false;
                continue;
            }
            // A partition that cannot be read must not look like an empty one.
            failure.map_or(Ok(()), Err)?;
            if was_woken {
                sleep(FALSE_ALARM_PAUSE).await;
            }
            let wait = deadline - Instant::now();
            if wait.is_zero() {
                return nothing(true);
            }
            tokio::select! {
                () = self.await_arrivals(&outlook, wait) => was_woken = true,
                () = await_change(&applied, name, &demand, &outlook) => was_woken = false,
            }
            self.applied_queues(shard_for(name))?;
            if Instant::now() >= deadline {
                return nothing(true);
            }
        }
    }

    fn line_for(&self, name: &str, sources: &[Source]) -> Arc<Mutex<()>> {
        // The same whichever source comes first.
        let key = sources.iter().fold(0, |sum: u64, source| {
            let mut hasher = DefaultHasher::new();
            (name, source).hash(&mut hasher);
            sum.wrapping_add(hasher.finish())
        });
        let mut turns = self.desks.turns.lock();
        turns.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if turns.len() == turns.capacity() {
                turns.retain(|_, line| line.strong_count() > 0);
            }
            let line = Arc::default();
            turns.insert(key, Arc::downgrade(&line));
            line
        })
    }

    async fn await_arrivals(&self, outlook: &Outlook, wait: Duration) {
        let fronts = outlook.fronts.iter().filter_map(|&(source, next)| {
            Some(place(
                &self.topic_of(source).ok()?,
                source.partition,
                next,
                1,
            ))
        });
        let fronts = Vec::from_iter(fronts);
        if fronts.is_empty() {
            return sleep(wait).await;
        }
        (self.await_records(&Principal::Node, &fronts, 1, wait, Reach::Anywhere)).await;
    }

    async fn begin_queue(
        &self,
        name: &str,
        applied: &Applied,
        sources: Vec<Source>,
        origin: Origin,
        user: Steward,
    ) -> Result<(), Error> {
        let mut wanted = Vec::new();
        for some in sources.chunk_by(|a, b| a.topic == b.topic) {
            let topic = self.topic_of(some[0])?;
            let (state, id) = (applied.read(), topic.id);
            let is_new = |source: &Source| !state.queue(name).ledgers.contains_key(source);
            let all = (0..topic.partition_count()).map(|index| Source {
                topic: id,
                partition: PartitionIndex(index),
            });
            let is_consumed = !all.clone().all(|source| is_new(&source));
            // All that is in a partition which was added since is work that must not be skipped.
            wanted.extend(all.filter(is_new).map(|source| {
                let is_added = is_consumed && source.partition.0 >= topic.first_partition_count;
                (source, if is_added { Origin::Earliest } else { origin })
            }));
        }
        wanted.sort_by_key(|&(source, _)| source);
        wanted.dedup_by_key(|&mut (source, _)| source);
        let starts = stream::iter(wanted).map(|(source, origin)| async move {
            Ok::<_, Error>((source, self.locate_origin(source, origin).await?))
        });
        let starts: Vec<_> = starts.buffered(LOOKUPS_AT_ONCE).try_collect().await?;
        (self.edit_queue(name, move |queue| queue.begin(&user, &starts))).await
    }

    async fn locate_origin(&self, source: Source, origin: Origin) -> Result<Offset, Error> {
        let topic = &self.topic_of(source)?;
        let find = |landmark| async move {
            let (who, index) = (&Principal::Node, source.partition);
            let found = self.locate(who, topic, index, landmark, None, Reach::Anywhere);
            Ok::<_, Error>(found.await?.map(|found| found.offset))
        };
        let edge = match origin {
            Origin::Earliest => find(Landmark::Start).await?,
            Origin::Latest | Origin::Ago(_) => find(Landmark::Stable).await?,
        };
        let timed = match origin {
            Origin::Ago(span) => find(Landmark::Time(Timestamp::now().minus(span))).await?,
            _ => None,
        };
        Ok(timed.or(edge).unwrap_or_default())
    }
}

/// Resolves when the queue has more to offer, or somewhere else to look.
async fn await_change(applied: &Applied, name: &str, demand: &Demand, seen: &Outlook) {
    loop {
        let bell = applied.bell(name);
        let rung = bell.notified();
        let now = Timestamp::now();
        let outlook = applied.read().outlook(name, demand, now);
        if outlook.ready > 0 || (&outlook.fronts, &outlook.shelves) != (&seen.fronts, &seen.shelves)
        {
            return;
        }
        match outlook.changes_at {
            Some(time) => drop(timeout(Duration::from_millis(time.0.abs_diff(now.0)), rung).await),
            None => rung.await,
        }
    }
}
