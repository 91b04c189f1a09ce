//! Holds the idempotency keys of all of a node's replicas to a share of its memory.
//!
//! The keys are replicated, so a node cannot just drop some. It has the partitions with the most
//! forget their oldest, and as a last resort refuses new ones for them. A partition that has few
//! is never touched.

use std::sync::atomic::Ordering;

use super::Broker;
use crate::ids::{GroupId, Timestamp};
use crate::partition::{Chore, KEY_BYTES};

const MEMORY_DIVISOR: usize = 12;

impl Broker {
    /// Takes the number of keys in each replica that has any, and returns what to do about them.
    pub(super) fn budget_keys(&self, mut counts: Vec<(usize, GroupId)>) -> Vec<(GroupId, Chore)> {
        counts.sort_unstable();
        let total: usize = counts.iter().map(|&(count, _)| count).sum();
        metrics::gauge!("plait_idempotency_keys").set(total as f64);
        let most = self.settings.memory_budget_bytes / MEMORY_DIVISOR / KEY_BYTES;
        let (hard, soft) = (share(&counts, most), share(&counts, most / 4 * 3));
        self.key_share.store(hard, Ordering::Relaxed);
        let over = counts.into_iter().filter(|&(count, _)| count > soft);
        let now = Timestamp::now();
        let chores = over.filter_map(|(count, group)| {
            let status = self.hosted.partition(group)?.status();
            // A follower speaks up only when its leader, which may have more room, does not.
            let is_own_task = status.serving || count > hard;
            // Going a little further lets one entry forget many.
            let order = status.view.shed_keys(soft - soft / 8, now);
            Some((group, Chore::Order(order.filter(|_| is_own_task)?)))
        });
        chores.collect()
    }

    pub(super) fn has_room_for_key(&self, group: GroupId) -> bool {
        let share = self.key_share.load(Ordering::Relaxed);
        let is_over = share < usize::MAX
            && (self.hosted.partition(group))
                .is_some_and(|replica| replica.peek(|status| status.view.key_count > share));
        !is_over
    }
}

/// The most that each may keep, if all together are to have no more than `most`. `counts` rise.
fn share<T>(counts: &[(usize, T)], most: usize) -> usize {
    let mut left = most;
    for (place, (count, _)) in counts.iter().enumerate() {
        let even = left / (counts.len() - place);
        if *count > even {
            return even;
        }
        left -= count;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_small_partitions_leave_is_shared_evenly_among_the_large() {
        let counts = [10, 20, 500, 900].map(|count| (count, ()));
        let shares = [1430, 1429, 630, 40, 3].map(|most| share(&counts, most));
        assert_eq!(shares, [usize::MAX, 899, 300, 10, 0]);
    }
}
