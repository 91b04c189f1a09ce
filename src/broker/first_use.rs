//! Creating a topic when a client first uses it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Broker, Error, NewTopic, Topic, TopicRef};
use crate::auth::Principal;

/// Clients ask again several times a second, so refusals are logged no more often than this.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// When a refusal was last logged, and how many have not been since.
#[derive(Default)]
pub(super) struct Refusals(Mutex<(Option<Instant>, u64)>);

impl Refusals {
    fn log(&self, topic: &str, why: &dyn std::fmt::Display) {
        let mut held = self.0.lock();
        if held.0.is_some_and(|at| at.elapsed() < LOG_EVERY) {
            held.1 += 1;
            return;
        }
        let (_, unlogged) = std::mem::replace(&mut *held, (Some(Instant::now()), 0));
        drop(held);
        tracing::warn!(topic, unlogged, "not creating a topic on first use: {why}");
    }
}

impl Broker {
    /// Finds a topic, or creates it with every default if `auto_create_topics` allows.
    pub async fn topic_for_use(&self, who: &Principal, name: &str) -> Result<Arc<Topic>, Error> {
        let unknown = match self.topic(who, TopicRef::Name(name)) {
            Err(unknown @ Error::UnknownTopic(_)) => unknown,
            found => return found,
        };
        // A drill's last writes may arrive after it has deleted its topic.
        if name.starts_with(super::CANARY_PREFIX) {
            return Err(unknown);
        }
        if !self.settings.auto_create_topics {
            if self.is_ready() && Topic::check_name(name).is_ok() {
                self.refusals.log(name, &"auto_create_topics is false");
            }
            return Err(unknown);
        }
        Topic::check_name(name)?;
        let new = NewTopic {
            name: name.to_owned(),
            ..NewTopic::default()
        };
        match self.create_topic(who, new).await {
            // Another client was first.
            Err(Error::TopicExists(_)) => {
                self.spread_decisions().await;
                let topic = self.topic(who, TopicRef::Name(name))?;
                self.await_topic_everywhere(topic.id, true).await;
                Ok(topic)
            }
            created => created.inspect_err(|error| self.refusals.log(name, error)),
        }
    }
}
