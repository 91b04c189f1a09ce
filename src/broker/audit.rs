//! The audit log: who was refused what, and who administered what.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use metrics::counter;
use parking_lot::Mutex;

use super::{Broker, Error};
use crate::auth::{Operation, Principal, Resource, User};
use crate::ids::Moment;
use crate::telemetry::AUDIT;

/// Clients ask again and again, so a refusal is written once in this time.
const PERIOD: Duration = Duration::from_secs(10);
/// The most refusals, and apart from those the most failed sign-ins, that are written in it.
const MOST_IN_PERIOD: usize = 500;

#[derive(Default)]
pub(super) struct Auditor {
    refusals: Sieve,
    failures: Sieve,
}

#[derive(Default)]
struct Sieve {
    keys: RandomState,
    /// When the period began, what was written in it, and how much has been left out.
    seen: Mutex<(Moment, HashSet<u64>, u64)>,
}

impl Sieve {
    /// If the event is to be written, how many were left out before it.
    fn passes(&self, event: (&str, Option<IpAddr>, &str)) -> Option<u64> {
        let (key, now) = (self.keys.hash_one(event), Moment::now());
        let (began, written, left_out) = &mut *self.seen.lock();
        if now - *began > PERIOD {
            *began = now;
            written.clear();
        }
        if written.len() < MOST_IN_PERIOD && written.insert(key) {
            return Some(std::mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}

fn host_of(who: &Principal) -> Option<IpAddr> {
    who.login().map(|login| login.host)
}

/// A caller's text is a field, which is quoted, and never part of the message.
fn write(outcome: &str, (user, host, action): (&str, Option<IpAddr>, &str), left_out: u64) {
    let (host, left_out) = (
        host.map(tracing::field::display),
        (left_out > 0).then_some(left_out),
    );
    tracing::info!(target: AUDIT, user, host, action, left_out, "{outcome}");
}

fn record(outcome: &str, who: &Principal, action: &str) {
    write(outcome, (who.name(), host_of(who), action), 0);
}

impl Auditor {
    pub fn allowed(&self, who: &Principal, operation: Operation, resource: Resource<'_>) {
        // Without authentication there is nobody to name, and the other log says what was done.
        if *who != Principal::Anonymous {
            record("allowed", who, &format!("{operation} {resource}"));
        }
    }

    pub fn refused(&self, who: &Principal, action: &str) {
        counter!("plait_auth_refusals_total").increment(1);
        let event = (who.name(), host_of(who), action);
        if let Some(left_out) = self.refusals.passes(event) {
            write("refused", event, left_out);
        }
    }

    /// `user` is `None` if there is no such user: the name may be a password in the wrong field.
    pub fn failed(&self, user: Option<&User>, host: IpAddr, means: &'static str) {
        counter!("plait_auth_failures_total", "means" => means).increment(1);
        let action = format!("sign in by {means}");
        let event = (
            user.map_or("(unknown)", |it| &it.name),
            Some(host),
            &*action,
        );
        if let Some(left_out) = self.failures.passes(event) {
            write("refused", event, left_out);
        }
    }
}

impl Broker {
    /// Records a change that has been made, where its operation and resource do not say enough.
    pub fn audit(&self, who: &Principal, action: impl Display) {
        record("done", who, &action.to_string());
    }

    /// Records a change before it is tried, since neither the caller nor this node may see it
    /// end, and again with what came of it.
    pub(super) async fn audited<R>(
        &self,
        who: &Principal,
        action: String,
        change: impl Future<Output = Result<R, Error>>,
    ) -> Result<R, Error> {
        self.audited_together(who, &[action], change).await
    }

    /// The same for one change of many parts, which each get their own lines.
    pub(super) async fn audited_together<R>(
        &self,
        who: &Principal,
        actions: &[String],
        change: impl Future<Output = Result<R, Error>>,
    ) -> Result<R, Error> {
        let record_all = |word| actions.iter().for_each(|it| record(word, who, it));
        record_all("asked");
        let outcome = change.await;
        record_all(match outcome {
            Ok(_) => "done",
            Err(Error::Unavailable(_) | Error::OutcomeUnknown) => "unknown",
            Err(_) => "failed",
        });
        outcome
    }
}
