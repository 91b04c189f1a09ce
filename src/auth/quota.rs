//! Byte rates by user and client, chosen as Kafka chooses them, and the meter that holds callers
//! to them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use minicbor::{Decode, Encode};

use crate::ids::Moment;

/// What a caller who has been idle may send at once, as time at its rate.
const BURST: Duration = Duration::from_secs(1);
/// Clients choose their own ids. Past this many in debt, a user's new ones share one account.
const MOST_ACCOUNTS: usize = 50_000;

/// A user or a client id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Party {
    /// Each that has no quota of its own.
    #[n(0)]
    Default,
    #[n(1)]
    Named(#[n(0)] String),
}

/// Whom a quota is for. Callers who differ only in a part that is left out share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Entity {
    #[n(0)]
    pub user: Option<Party>,
    #[n(1)]
    pub client: Option<Party>,
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client", &self.client)].into_iter();
        let parts = parts.filter_map(|(kind, party)| match party.as_ref()? {
            Party::Default => Some(format!("each {kind}")),
            Party::Named(name) => Some(format!("{kind} {name:?}")),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum Direction {
    #[n(0)]
    Produce,
    #[n(1)]
    Consume,
}

/// Bytes a second, on each node.
pub type Rates = BTreeMap<Direction, u64>;

/// One node's accounts. Each is the time by which its rate will have paid for what it has moved.
#[derive(Default)]
pub struct Meter {
    accounts: HashMap<u64, (Moment, u64)>,
    keys: RandomState,
    swept_at: Moment,
}

impl Meter {
    /// Returns the rate and how long the caller must now wait, if it has a quota.
    pub fn charge(
        &mut self,
        quotas: &BTreeMap<Entity, Rates>,
        (user, client): (&str, &str),
        direction: Direction,
        bytes: usize,
        now: Moment,
    ) -> Option<(u64, Duration)> {
        let (entity, rate) = choose(quotas, user, client, direction)?;
        if now - self.swept_at > BURST {
            self.swept_at = now;
            self.accounts.retain(|_, (paid_by, _)| *paid_by > now);
        }
        let user = entity.user.is_some().then_some(user);
        let client = entity.client.is_some().then_some(client);
        let mut key = self.keys.hash_one((direction, user, client));
        if self.accounts.len() >= MOST_ACCOUNTS && !self.accounts.contains_key(&key) {
            key = self.keys.hash_one((direction, user, None::<&str>));
        }
        let (paid_by, old_rate) = self.accounts.entry(key).or_insert((now, rate));
        // A quota that is raised pays off a debt sooner, and one that is lowered adds nothing to it.
        let owed_bytes = (*paid_by - now).as_secs_f64() * rate.min(*old_rate) as f64 + bytes as f64;
        let owed = Duration::from_secs_f64((owed_bytes / rate as f64).min(u32::MAX.into()));
        (*paid_by, *old_rate) = (now + owed, rate);
        Some((rate, owed.saturating_sub(BURST)))
    }
}

/// The most specific quota in that direction. The user counts before the client.
fn choose<'a>(
    quotas: &'a BTreeMap<Entity, Rates>,
    user: &str,
    client: &str,
    direction: Direction,
) -> Option<(&'a Entity, u64)> {
    let choices = |name: &str| [Some(Party::Named(name.into())), Some(Party::Default), None];
    let mut wanted = Entity::default();
    for user in choices(user) {
        wanted.user = user;
        for client in choices(client) {
            wanted.client = client;
            if let Some((entity, rates)) = quotas.get_key_value(&wanted)
                && let Some(&rate) = rates.get(&direction)
            {
                return Some((entity, rate));
            }
        }
    }
    None
}
