//! How large groups may grow.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Denial;

/// On each of the coordinators.
pub const GROUPS: usize = 20_000;
/// On each of the coordinators. A snapshot of this much fits in one message between nodes.
pub const STATE_BYTES: usize = 48 << 20;
/// Past this no group is created, so that those which exist still have room to grow.
pub const NEW_GROUP_STATE_BYTES: usize = 40 << 20;
pub const MEMBERS: usize = 2_000;
/// A group's name, and each id that a member has.
pub const NAME_BYTES: usize = 1 << 10;
/// A member's subscription, and its assignment.
pub const MEMBER_BYTES: usize = 1 << 20;
pub const STRATEGIES: usize = 32;
pub const PATTERN_BYTES: usize = 16 << 10;
/// A group's different subscriptions that have a regular expression. Each may take in every topic.
pub const PATTERNS: usize = 100;
pub const OFFSET_METADATA_BYTES: usize = 4 << 10;
pub const SESSION: RangeInclusive<Duration> = Duration::from_secs(6)..=Duration::from_secs(1800);
pub const LEASE: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

pub fn check_name(name: &str) -> Result<(), Denial> {
    match name.len() {
        1..=NAME_BYTES => Ok(()),
        _ => Err(Denial::InvalidName),
    }
}

pub fn check_size(what: &str, bytes: usize, limit_bytes: usize) -> Result<(), Denial> {
    if bytes > limit_bytes {
        let why = format!("{what} has {bytes} bytes, and the limit is {limit_bytes}");
        return Err(Denial::Invalid(why));
    }
    Ok(())
}
