//! A poll in a group: reads from its offsets in the partitions that nobody holds, and leases what
//! it returns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::auth::Principal;
use crate::broker::start::in_each;
use crate::broker::{Broker, Error, Setback, Start, Topic};
use crate::groups::Denial;
use crate::groups::leases::{Poller, Stretch};
use crate::ids::{Offset, PartitionIndex};

/// How long a poll waits for records before it looks at the group again; and the same while
/// other members hold partitions, which they may give back.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY_WHILE_SHARED: Duration = Duration::from_millis(100);
/// A poll that loses its partitions to another member tries again, for this long past its wait.
const CONTEST: Duration = Duration::from_secs(1);

type Position = (PartitionIndex, Offset);

/// The group's offsets that are outside their logs, each with the error that a read from there
/// gets. A poll goes on with the other partitions.
pub type Outside = BTreeMap<Position, Error>;

pub struct Polling {
    pub group: String,
    pub topic: Arc<Topic>,
    pub poller: Poller,
    /// It remains a member between polls.
    pub stays: bool,
    /// Counts only in partitions that the group has no offset for.
    pub start: Start,
    pub wait: Duration,
}

/// What a poll may read now.
pub struct Round<'a> {
    /// The group's offsets, in the order to read them in.
    pub positions: &'a [Position],
    /// No partition is left out.
    pub is_whole: bool,
    /// How long to wait for a record.
    pub wait: Duration,
    pub outside: &'a Outside,
}

pub enum Polled<P> {
    /// Its records, if it has any, are leased.
    Page(P),
    /// Other members kept taking what was read.
    Outrun,
    /// There is nothing to return, and these offsets need a seek.
    Stuck(Outside),
}

impl Broker {
    /// `read` makes a page, and says which records are in it; or else `None`, if an offset is
    /// outside its log. A page that cannot be leased is dropped, and another is read.
    pub async fn poll_group<P, E: From<Setback>>(
        &self,
        who: &Principal,
        polling: &Polling,
        read: impl AsyncFn(Round<'_>) -> Result<Option<(P, Vec<Stretch>)>, E>,
    ) -> Result<Polled<P>, E> {
        let (deadline, mut outside) = (Instant::now() + polling.wait, Outside::new());
        loop {
            let standings = self.standings(who, polling).await?;
            let free = standings.iter().filter(|own| !own.is_leased);
            let mut positions =
                Vec::from_iter(free.filter_map(|own| Some((own.slot.partition, own.committed?))));
            let is_shared = positions.len() < standings.len();
            // Those that the group has moved from are forgotten.
            outside.retain(|position, _| positions.binary_search(position).is_ok());
            let turn = rand::random_range(0..positions.len().max(1));
            positions.rotate_left(turn);
            positions.retain(|position| !outside.contains_key(position));

            let is_stranded = !outside.is_empty() && positions.is_empty() && !is_shared;
            let patience = match is_shared {
                true => LOOK_EVERY_WHILE_SHARED,
                false => LOOK_EVERY,
            };
            let wait = (patience.min(polling.poller.lease / 2)).min(deadline - Instant::now());
            if positions.is_empty() && !is_stranded {
                sleep(wait).await;
            }
            let round = Round {
                positions: &positions,
                is_whole: positions.len() == standings.len(),
                wait: positions.first().map_or(Duration::ZERO, |_| wait),
                outside: &outside,
            };
            let Some((page, stretches)) = read(round).await? else {
                // If none is found, the log has grown to the offset since.
                outside.extend(self.find_outside(who, &polling.topic, &positions).await?);
                continue;
            };

            if !stretches.is_empty() {
                return match self.take_lease(who, polling, stretches).await {
                    Ok(()) => Ok(Polled::Page(page)),
                    Err(Error::Group(Denial::LeaseLost)) if Instant::now() < deadline + CONTEST => {
                        continue;
                    }
                    Err(Error::Group(Denial::LeaseLost)) => Ok(Polled::Outrun),
                    Err(error) => Err(Setback::from(error).into()),
                };
            } else if is_stranded || Instant::now() >= deadline {
                return Ok(match outside.is_empty() {
                    true => Polled::Page(page),
                    false => Polled::Stuck(outside),
                });
            }
        }
    }

    /// Finds all of them at once, where a read reports only the first.
    async fn find_outside(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        positions: &[Position],
    ) -> Result<Outside, Setback> {
        let edges = async |partition| self.edges(who, topic, partition).await;
        let edges = in_each(positions.iter().map(|position| position.0), edges).await?;
        let each = positions
            .iter()
            .zip(edges)
            .filter_map(|(&position, (start, end))| {
                let is_outside = !(start..=end).contains(&position.1);
                is_outside.then_some((position, Error::OffsetOutOfRange { start, end }))
            });
        Ok(each.collect())
    }
}
