//! What sets one seed's cluster apart from another's.

use plait::{replica, storage};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, index};

use crate::agenda::{MS, Time};

/// A mistake in the simulation's own shell, which the checks must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planted {
    AcknowledgeBeforeSync,
    ConfirmInDoubt,
    OverlookJob,
    ForgetVotes,
    NeverWake,
    FinishMovesEarly,
    /// An older client begins a transaction before the last one's markers are written.
    WriteBeforeMarkers,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub nodes: usize,
    /// The first nodes are the seeds, and the rest join.
    pub founders: usize,
    /// The nodes that may lose their data.
    pub fragile: Vec<usize>,
    /// No topic has fewer.
    pub fewest_replicas: usize,
    /// So many nodes are fragile that groups may be lost for good. Only safety is checked.
    pub reckless: bool,
    /// The share of messages that are lost, doubled or late while their session stands.
    pub treachery: f64,
    /// Faults begin while the cluster is still being founded.
    pub early_faults: bool,
    /// An operator moves replicas, and drains and removes nodes, throughout the storm.
    pub has_operator: bool,
    pub storm: Time,
    pub between_faults: Time,
    pub latency: Time,
    pub sync: Time,
    pub drifts: bool,
    pub lane_messages: usize,
    pub queued_writes: usize,
    pub cache_bytes: usize,
    pub replica: replica::Tuning,
    pub storage: storage::Tuning,
    pub planted: Option<Planted>,
}

pub fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}

impl Plan {
    pub fn draw(rng: &mut SmallRng, planted: Option<Planted>) -> Self {
        let nodes = pick(rng, &[1, 2, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5]);
        let founders = match rng.random_bool(0.25) {
            true => rng.random_range(1..=nodes),
            false => nodes,
        };
        let reckless = founders > 1 && rng.random_bool(0.05);
        let (fragile, fewest_replicas) = if reckless {
            // Once every seed is blank, founding a second cluster is right.
            ((1..nodes).collect(), 1)
        } else {
            // The coordinators have three replicas, however many nodes there are.
            let count = usize::from(founders >= 3 && rng.random_ratio(2, 3));
            (index::sample(rng, nodes, count).into_vec(), 2 * count + 1)
        };
        Self {
            nodes,
            founders,
            fragile,
            fewest_replicas,
            reckless,
            treachery: pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.02, 0.2]),
            early_faults: rng.random_bool(0.1),
            has_operator: nodes > 1 && !reckless && rng.random_ratio(2, 5),
            storm: pick(rng, &[500, 1500, 3000, 5000]) * MS,
            between_faults: pick(rng, &[60, 200, 200, 600]) * MS,
            latency: pick(rng, &[200, 2 * MS, 2 * MS, 20 * MS]),
            sync: pick(rng, &[300, 3 * MS, 20 * MS]),
            drifts: rng.random(),
            lane_messages: pick(rng, &[1, 3, 1000]),
            queued_writes: pick(rng, &[2, 1000]),
            cache_bytes: pick(rng, &[0, 2 << 10, 1 << 20]),
            replica: replica::Tuning {
                kept_entries: pick(rng, &[1, 1, 2, 6, 1000]),
                kept_command_bytes: pick(rng, &[100, 1 << 20]),
                checkpoint_entries: pick(rng, &[1, 4, 512]),
                checkpoint_bytes: pick(rng, &[500, 1 << 20]),
                append_bytes: pick(rng, &[1, 300, 1 << 20]),
                chunk_bytes: pick(rng, &[1, 1, 400, 1 << 20]),
            },
            storage: storage::Tuning {
                segment_bytes: pick(rng, &[8 << 10, 32 << 10]),
                ..storage::Tuning::TINY
            },
            planted,
        }
    }
}
