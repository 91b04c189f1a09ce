//! The latest offset of each key in a stretch of a log, in a fixed amount of memory.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;

use crate::ids::Offset;

/// Keys are known by a hash of 96 bits. It is salted at random, so nobody can choose two that
/// collide, and by chance ten million keys have one such pair in 10^15 passes.
type Digest = [u32; 3];

const SLOT_BYTES: usize = size_of::<(Digest, u32)>();

pub(super) struct Latest {
    salts: [RandomState; 2],
    base: Offset,
    /// Offsets, counted from `base`. It never grows.
    offsets: FxHashMap<Digest, u32>,
    most_keys: usize,
}

impl Latest {
    /// For the keys of the offsets `base..end`.
    pub fn new(base: Offset, end: Offset, memory_bytes: usize) -> Self {
        // The table has a power of two slots, and fills seven in eight.
        let slots = 1 << (memory_bytes / SLOT_BYTES).max(8).ilog2();
        let most_keys = usize::try_from(end.0 - base.0)
            .unwrap_or(0)
            .min(slots / 8 * 7);
        Self {
            salts: [RandomState::new(), RandomState::new()],
            base,
            offsets: FxHashMap::with_capacity_and_hasher(most_keys, Default::default()),
            most_keys,
        }
    }

    fn digest(&self, key: &[u8]) -> Digest {
        let [first, second] = self.salts.each_ref().map(|salt| salt.hash_one(key));
        [first as u32, (first >> 32) as u32, second as u32]
    }

    /// Offsets come in order. False if there is no room for this one.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let Ok(distance) = u32::try_from(offset.0 - self.base.0) else {
            return false;
        };
        let digest = self.digest(key);
        if let Some(known) = self.offsets.get_mut(&digest) {
            *known = distance;
        } else if self.offsets.len() < self.most_keys {
            self.offsets.insert(digest, distance);
        } else {
            return false;
        }
        true
    }

    pub fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        let distance = self.offsets.get(&self.digest(key));
        distance.is_some_and(|&distance| self.base.0 + i64::from(distance) > offset.0)
    }
}
