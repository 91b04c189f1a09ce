//! What a caller's idempotency key means for where its records go.
//!
//! A key belongs to a topic, and a retry with another body may be bound for other partitions. So
//! each key has a home partition, which judges it before anything is written.

use twox_hash::{XxHash3_64, XxHash3_128};

use super::Topic;
use crate::auth::Principal;
use crate::ids::PartitionIndex;
use crate::partition::{Key, Layout};

#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey {
    digest: u128,
    fingerprint: u64,
}

impl IdempotencyKey {
    /// `request` is everything that a retry must repeat.
    pub fn new(who: &Principal, key: &[u8], request: &[Option<&[u8]>]) -> Self {
        let fingerprint = request.iter().fold(0, |sum: u64, part| match part {
            Some(bytes) => XxHash3_64::oneshot_with_seed(sum, bytes),
            None => sum.wrapping_add(1),
        });
        let scope = XxHash3_64::oneshot(who.name().as_bytes());
        Self {
            digest: XxHash3_128::oneshot_with_seed(scope, key),
            fingerprint,
        }
    }

    /// For a write that needs a key, and came without one.
    pub(super) fn random() -> Self {
        Self {
            digest: rand::random(),
            fingerprint: 0,
        }
    }

    /// Where records without a key of their own go: home, unless partitions have been added.
    pub fn partition_among(&self, partitions: i32) -> PartitionIndex {
        PartitionIndex((self.digest as u64 % partitions as u64) as i32)
    }

    pub(super) fn home(&self, topic: &Topic) -> PartitionIndex {
        self.partition_among(topic.first_partition_count)
    }

    /// What the home partition remembers.
    pub(super) fn at_home(&self, layout: Layout) -> Key {
        self.numbered(0, layout)
    }

    /// What a partition remembers of its batch in this place, in a request that takes two steps.
    pub(super) fn of_batch(&self, place: usize, layout: Layout) -> Key {
        self.numbered(place as u128 + 1, layout)
    }

    fn numbered(&self, number: u128, layout: Layout) -> Key {
        Key {
            digest: self.digest.wrapping_add(number).to_be_bytes(),
            fingerprint: self.fingerprint,
            layout,
        }
    }
}
