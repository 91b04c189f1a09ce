//! The partitions in which a group's offset is outside the log. A poll goes on with the others,
//! and names these until the group is sought.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Failure;
use super::caller::Caller;
use super::cursor::{LOOKUPS_AT_ONCE, bounds};
use super::stored::unreadable;
use crate::broker::{Error, Topic};
use crate::client::Stuck;
use crate::ids::{Offset, PartitionIndex};

const NAMED_PARTITIONS: usize = 10;

type Position = (PartitionIndex, Offset);

/// Each with the error that a read from there gets.
#[derive(Default)]
pub struct Outside(BTreeMap<Position, Error>);

impl Outside {
    pub fn explains(failure: &Failure) -> bool {
        matches!(
            &*failure.problem.code,
            "offset_gone" | "offset_out_of_range"
        )
    }

    /// Finds all of them at once, where a read reports only the first.
    pub async fn find(
        &mut self,
        caller: &Caller,
        topic: &Arc<Topic>,
        positions: Vec<Position>,
    ) -> Result<(), Failure> {
        let each = stream::iter(positions).map(async |(partition, offset)| {
            let found = bounds(caller, topic, partition).await;
            let (start, end) =
                found.map_err(|error| Failure::from(error).in_partition(partition))?;
            let is_outside = !(start..=end).contains(&offset);
            let error = Error::OffsetOutOfRange { start, end };
            Ok::<_, Failure>(is_outside.then_some(((partition, offset), error)))
        });
        let found: Vec<_> = each.buffered(LOOKUPS_AT_ONCE).try_collect().await?;
        self.0.extend(found.into_iter().flatten());
        Ok(())
    }

    /// Takes its own out of `positions`, and forgets those that the group has moved from.
    pub fn set_aside(&mut self, positions: &mut Vec<Position>) {
        let mut known = std::mem::take(&mut self.0);
        positions.retain(|position| {
            let found = known.remove_entry(position);
            let is_readable = found.is_none();
            self.0.extend(found);
            is_readable
        });
    }

    /// The error of a poll that has nothing else to return.
    pub fn failure(&self, group: &str, topic: &Topic) -> Option<Failure> {
        let (&(partition, offset), error) = self.0.first_key_value()?;
        let to = match *error {
            Error::OffsetOutOfRange { start, .. } if offset < start => "start",
            _ => "end",
        };
        let mut failure = unreadable(error.clone(), offset).in_partition(partition);
        let others = self.0.keys().skip(1).take(NAMED_PARTITIONS);
        let mut others = Vec::from_iter(others.map(|(partition, _)| partition.to_string()));
        others.extend((self.0.len() > 1 + NAMED_PARTITIONS).then(|| "and more".into()));
        if !others.is_empty() {
            failure.problem.message +=
                &format!("; other partitions are stuck too: {}", others.join(", "));
        }
        // The hint will be pasted into a shell.
        let is_plain = Topic::check_name(group).is_ok() && !group.starts_with('-');
        let group = if is_plain { group } else { "GROUP" };
        Some(failure.hint(format!(
            "Stop the group's members, and run `plait group seek {group} -t {} -p {partition} --to {to}`.",
            topic.name
        )))
    }

    /// The same, to go beside the records of other partitions.
    pub fn report(&self, group: &str, topic: &Topic) -> Option<Stuck> {
        let problem = self.failure(group, topic)?.problem;
        Some(Stuck {
            partitions: self.0.keys().map(|&(partition, _)| partition).collect(),
            message: problem.message,
            hint: problem.hint,
        })
    }
}
