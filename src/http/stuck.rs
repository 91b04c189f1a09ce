//! Names the partitions in which a group's offset is outside the log, and the seek that mends it.

use super::Failure;
use super::stored::unreadable;
use crate::broker::{Error, Outside, Polling, Topic};
use crate::client::Stuck;

const NAMED_PARTITIONS: usize = 10;

/// The error of a poll that has nothing else to return.
pub fn failure(outside: &Outside, Polling { group, topic, .. }: &Polling) -> Option<Failure> {
    let (&(partition, offset), error) = outside.first_key_value()?;
    let to = match *error {
        Error::OffsetOutOfRange { start, .. } if offset < start => "start",
        _ => "end",
    };
    let mut failure = unreadable(error.clone(), offset).in_partition(partition);
    let others = outside.keys().skip(1).take(NAMED_PARTITIONS);
    let mut others = Vec::from_iter(others.map(|(partition, _)| partition.to_string()));
    others.extend((outside.len() > 1 + NAMED_PARTITIONS).then(|| "and more".into()));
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
pub fn report(outside: &Outside, polling: &Polling) -> Option<Stuck> {
    let problem = failure(outside, polling)?.problem;
    Some(Stuck {
        partitions: outside.keys().map(|&(partition, _)| partition).collect(),
        message: problem.message,
        hint: problem.hint,
    })
}
