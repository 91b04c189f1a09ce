//! Who is asking, and the broker that they may ask.

use std::future::{Ready, ready};
use std::sync::Arc;

use actix_web::dev::Payload;
use actix_web::http::StatusCode;
use actix_web::http::header::ContentType;
use actix_web::{FromRequest, HttpMessage, HttpRequest, HttpResponse};
use serde::Serialize;

use super::{Failure, Joined, Reply, transfer};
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
        ready(Self::of(request))
    }
}

impl Caller {
    pub fn of(request: &HttpRequest) -> Result<Self, Failure> {
        let broker = request.app_data::<Joined>().and_then(|joined| joined.get());
        let who = request.extensions().get::<Principal>().cloned();
        Ok(Self {
            broker: broker.ok_or_else(Failure::joining)?.clone(),
            who: who.unwrap_or(Principal::Anonymous),
        })
    }

    pub fn ok(&self, document: &impl Serialize) -> Reply {
        self.reply(StatusCode::OK, document)
    }

    /// A JSON reply, charged to the budget if it is large.
    pub fn reply(&self, status: StatusCode, document: &impl Serialize) -> Reply {
        let json = serde_json::to_vec(document).expect("documents serialise");
        Ok(HttpResponse::build(status)
            .content_type(ContentType::json())
            .body(transfer::charged(&self.broker, vec![json.into()])))
    }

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
        // The topic may only be missing from what this node has learnt so far, or had when it looked.
        let exists = || self.broker.topic(&self.who, TopicRef::Name(name)).is_ok();
        if !self.broker.is_ready() || exists() {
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
}

pub fn existing_partition(index: i32, partitions: i32) -> Result<PartitionIndex, Failure> {
    match (0..partitions).contains(&index) {
        true => Ok(PartitionIndex(index)),
        false => Err(Error::UnknownPartition(PartitionIndex(index)).into()),
    }
}
