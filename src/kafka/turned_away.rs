//! The idempotent batches that one connection had refused before they reached their partitions.
//!
//! A partition takes any sequence number from a producer that it does not know. Were the batch
//! behind a refused one let through, librdkafka would count both as written.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::record::Sequence;

const MOST_PARTITIONS: usize = 1024;

/// A producer's try at writing a batch to a partition.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// A hash, since a topic that does not exist may have a long name.
    destination: u64,
    sequence: Sequence,
}

impl Attempt {
    pub fn new(partition: impl Hash, sequence: Sequence) -> Self {
        Self {
            destination: FxBuildHasher.hash_one((partition, sequence.producer)),
            sequence,
        }
    }
}

#[derive(Default)]
pub struct TurnedAway {
    /// The last to be refused for each destination.
    latest: FxHashMap<u64, Sequence>,
    has_overflowed: bool,
}

impl TurnedAway {
    pub fn note(&mut self, attempt: Attempt) {
        self.has_overflowed |= self.latest.len() == MOST_PARTITIONS;
        if !self.has_overflowed {
            self.latest.insert(attempt.destination, attempt.sequence);
        }
    }

    /// Whether this batch was sent behind a refused one. Any other shows that the client has gone
    /// back to the first that it is missing.
    pub fn holds_back(&mut self, attempt: Attempt) -> bool {
        let (refused, sent) = (self.latest.remove(&attempt.destination), attempt.sequence);
        refused.is_some_and(|refused| refused.epoch == sent.epoch && refused.first < sent.first)
    }

    /// Refusals have gone unnoted, so the connection must take no more.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ProducerId;

    fn attempt(partition: usize, producer: i64, epoch: i16, first: i32) -> Attempt {
        let sequence = Sequence {
            producer: ProducerId(producer),
            epoch,
            first,
        };
        Attempt::new(partition, sequence)
    }

    #[test]
    fn only_a_later_batch_of_the_same_partition_producer_and_epoch_is_held_back() {
        let is_held = |next| {
            let mut turned_away = TurnedAway::default();
            turned_away.note(attempt(0, 1, 0, 5));
            turned_away.holds_back(next)
        };
        assert!(is_held(attempt(0, 1, 0, 6)));
        let others = [
            (0, 1, 0, 5),
            (0, 1, 0, 4),
            (0, 1, 1, 6),
            (0, 2, 0, 6),
            (1, 1, 0, 6),
        ];
        for (partition, producer, epoch, first) in others {
            assert!(!is_held(attempt(partition, producer, epoch, first)));
        }
    }

    #[test]
    fn a_refusal_that_does_not_fit_is_owned_up_to_for_good() {
        let mut turned_away = TurnedAway::default();
        for partition in 0..=MOST_PARTITIONS {
            assert!(!turned_away.has_overflowed());
            turned_away.note(attempt(partition, 1, 0, 0));
        }
        assert!(turned_away.holds_back(attempt(0, 1, 0, 1)));
        assert!(turned_away.has_overflowed());
    }
}
