//! FindCoordinator and InitProducerId.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest,
    InitProducerIdResponse, ProducerId,
};

use super::Closed;
use super::api::Answer;
use super::call::Call;
use super::codes;
use super::metadata::Endpoint;
use super::outbox::Reply;
use crate::ids::Service;

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// On any code but an authorisation failure, librdkafka retries in silence.
const NO_TRANSACTIONS: ResponseError = ResponseError::TransactionalIdAuthorizationFailed;
/// Clients back off after an answer that names no coordinator, so waiting is quicker.
const ELECTION_HOLD: Duration = Duration::from_secs(1);

impl Answer for FindCoordinatorRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let deadline = Instant::now() + ELECTION_HOLD;
        let mut response = FindCoordinatorResponse::default();
        if call.version >= FIRST_WITH_MANY_KEYS {
            for key in self.coordinator_keys {
                let found = find(call, self.key_type, &key, deadline).await;
                response.coordinators.push(found.with_key(key));
            }
            return call.reply(&response);
        }
        let found = find(call, self.key_type, &self.key, deadline).await;
        let response = response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port);
        call.reply(&response)
    }
}

async fn find(call: &Call, key_type: i8, key: &str, deadline: Instant) -> Coordinator {
    let refusal = |code, message| {
        Coordinator::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_node_id(BrokerId(-1))
            .with_port(-1)
    };
    let service = match key_type {
        GROUP => Service::Groups,
        TRANSACTION => {
            let why = "Plait does not support transactions: unset transactional.id";
            return refusal(call.refuse(NO_TRANSACTIONS), Some(why.into()));
        }
        _ => {
            let why = "Plait has no such kind of coordinator";
            return refusal(call.refuse(ResponseError::InvalidRequest), Some(why.into()));
        }
    };
    let wait = deadline.saturating_duration_since(Instant::now());
    match call
        .broker()
        .coordinator(&call.who, service, key, wait)
        .await
    {
        Ok(node) => {
            let Endpoint { id, host, port, .. } = Endpoint::of(&node);
            Coordinator::default()
                .with_error_message(None)
                .with_node_id(id)
                .with_host(host)
                .with_port(port)
        }
        Err(error) => refusal(call.fail(&error), codes::message(&error)),
    }
}

impl Answer for InitProducerIdRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        // As in Kafka, a producer without a transactional id gets a new id, even if it has one.
        let half_known = (self.producer_id.0 == -1) != (self.producer_epoch == -1);
        let issued = match self.transactional_id {
            _ if half_known => Err(call.refuse(ResponseError::InvalidRequest)),
            Some(id) if id.is_empty() => Err(call.refuse(ResponseError::InvalidRequest)),
            Some(_) => Err(call.refuse(NO_TRANSACTIONS)),
            None => {
                (call.broker().new_producer_id(&call.who).await).map_err(|error| call.fail(&error))
            }
        };
        let response = InitProducerIdResponse::default();
        call.reply(&match issued {
            Ok(id) => response.with_producer_id(ProducerId(id.0)),
            Err(code) => response.with_error_code(code).with_producer_epoch(-1),
        })
    }
}
