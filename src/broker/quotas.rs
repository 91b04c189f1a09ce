//! Byte-rate quotas: setting them, and holding callers to them on this node.
//!
//! A front end calls [`Broker::await_quota`] before it moves records, and [`Broker::charge`] with
//! what it moved.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Broker, Error};
use crate::auth::Operation::{AlterConfigs, DescribeConfigs};
use crate::auth::{Access, Change, Direction, Entity, Principal, Rates, Resource};
use crate::ids::Moment;

const LONGEST_HOLD: Duration = Duration::from_secs(5);
/// The quota may be raised meanwhile.
const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Broker {
    pub fn quotas(&self, who: &Principal) -> Result<Arc<BTreeMap<Entity, Rates>>, Error> {
        self.authorize(who, DescribeConfigs, Resource::Cluster)?;
        Ok(self.with_access(|access| access.quotas.clone()))
    }

    /// `None` removes a rate.
    pub async fn set_quota(
        &self,
        who: &Principal,
        entity: Entity,
        rates: Vec<(Direction, Option<u64>)>,
        validate_only: bool,
    ) -> Result<(), Error> {
        self.authorize(who, AlterConfigs, Resource::Cluster)?;
        let mut action = format!("set the quota of {entity}");
        action.extend(rates.iter().map(|(direction, rate)| match rate {
            Some(rate) => format!(", {direction:?}: {rate} bytes a second"),
            None => format!(", {direction:?}: none"),
        }));
        let change = Change::SetQuota(entity, rates);
        match validate_only {
            true => Ok(self.with_access(Access::clone).check(&change)?),
            false => self.change_access(who, change, action).await,
        }
    }

    /// Waits until the caller has paid for what they have moved, but only for a few seconds.
    /// Returns the most bytes that are worth moving at once.
    pub async fn await_quota(
        &self,
        who: &Principal,
        client: &str,
        direction: Direction,
    ) -> Result<usize, Error> {
        let mut deadline = None;
        while let Some((rate, wait)) = self.meter(who, client, direction, 0) {
            if wait.is_zero() {
                return Ok(rate.try_into().unwrap_or(usize::MAX));
            }
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + LONGEST_HOLD) {
                return Err(Error::OverQuota { rate, wait });
            }
            sleep(wait.min(LOOK_EVERY)).await;
        }
        Ok(usize::MAX)
    }

    /// Returns how long the caller must now pause.
    pub fn charge(
        &self,
        who: &Principal,
        client: &str,
        direction: Direction,
        bytes: usize,
    ) -> Duration {
        let (_, wait) = self
            .meter(who, client, direction, bytes)
            .unwrap_or_default();
        if !wait.is_zero() {
            let direction = if direction == Direction::Produce {
                "produce"
            } else {
                "consume"
            };
            metrics::counter!("plait_quota_throttled_requests_total", "direction" => direction)
                .increment(1);
        }
        wait
    }

    fn meter(
        &self,
        who: &Principal,
        client: &str,
        direction: Direction,
        bytes: usize,
    ) -> Option<(u64, Duration)> {
        let quotas = self.with_access(|it| (!it.quotas.is_empty()).then(|| it.quotas.clone()));
        let quotas = quotas.filter(|_| *who != Principal::Node)?;
        (self.meter.lock()).charge(
            &quotas,
            (who.name(), client),
            direction,
            bytes,
            Moment::now(),
        )
    }
}
