//! Who is asking, and the broker that they may ask.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::dev::Payload;
use actix_web::{FromRequest, HttpMessage, HttpRequest};

use super::{Failure, Joined};
use crate::auth::Principal;
use crate::broker::{Broker, Error, Topic, TopicRef};
use crate::config::nearest;
use crate::ids::PartitionIndex;

/// The client id that quotas know all of HTTP by.
pub const QUOTA_CLIENT: &str = "http";
/// Bounds the work that a mistyped name can cause.
const MOST_NAMES_COMPARED: usize = 2000;

pub struct Caller {
    pub broker: Broker,
    pub who: Principal,
}

impl FromRequest for Caller {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(
            match request.app_data::<Joined>().and_then(|joined| joined.get()) {
                Some(broker) => Ok(Self {
                    broker: broker.clone(),
                    who: request
                        .extensions()
                        .get()
                        .cloned()
                        .unwrap_or(Principal::Anonymous),
                }),
                None => Err(Failure::joining()),
            },
        )
    }
}

impl Caller {
    pub fn topic(&self, name: &str) -> Result<Arc<Topic>, Failure> {
        let topic = self.broker.topic(&self.who, TopicRef::Name(name));
        topic.map_err(|error| self.explain(error))
    }

    pub async fn topic_for_use(&self, name: &str) -> Result<Arc<Topic>, Failure> {
        let topic = self.broker.topic_for_use(&self.who, name).await;
        topic.map_err(|error| self.explain(error))
    }

    /// Adds what this node knows to an error about a topic's name.
    pub fn explain(&self, error: Error) -> Failure {
        let Error::UnknownTopic(name) = &error else {
            return error.into();
        };
        if !self.broker.is_ready() {
            // The topic may only be missing from what this node has learnt so far.
            return Failure::not_ready();
        }
        let topics = self.broker.topics(&self.who);
        let names = topics
            .iter()
            .take(MOST_NAMES_COMPARED)
            .map(|topic| topic.name.as_str());
        match nearest(name, names) {
            Some(name) => Failure::from(error).hint(format!("Did you mean {name:?}?")),
            None => error.into(),
        }
    }

    pub fn max_batch_bytes(&self, topic: &Topic) -> usize {
        self.broker.layout(topic).max_batch_bytes
    }
}

pub fn existing_partition(index: i32, partitions: i32) -> Result<PartitionIndex, Failure> {
    match (0..partitions).contains(&index) {
        true => Ok(PartitionIndex(index)),
        false => Err(Error::UnknownPartition(PartitionIndex(index)).into()),
    }
}
