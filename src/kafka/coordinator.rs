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
use super::transactions::{fail, identity};
use crate::broker::Error;
use crate::ids::Service;
use crate::transactions::Identity;

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_INIT_WITH_FENCED: i16 = 4;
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
        TRANSACTION => Service::Transactions,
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
            let Endpoint { id, host, port, .. } = Endpoint::of(call, &node);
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
        let held =
            (self.producer_id.0 != -1).then(|| identity(self.producer_id, self.producer_epoch));
        let timeout = Duration::from_millis(self.transaction_timeout_ms.max(0) as u64);
        let (broker, who) = (call.broker(), &call.who);
        let issued = match self.transactional_id {
            _ if half_known => Err(Error::InvalidRequest("the id or epoch is missing".into())),
            Some(id) => {
                let issued = broker.init_transactions(who, &id, timeout, held).await;
                if issued.is_ok() && held.is_none() {
                    let sessions = broker.hosted().site.sessions.load();
                    call.nudges().lock().started(&sessions.trusted, &id);
                }
                issued
            }
            None => {
                (broker.new_producer_id(who).await).map(|producer| Identity { producer, epoch: 0 })
            }
        };
        let response = InitProducerIdResponse::default();
        call.reply(&match issued {
            Ok(own) => response
                .with_producer_id(ProducerId(own.producer.0))
                .with_producer_epoch(own.epoch),
            Err(error) => response
                .with_error_code(fail(call, &error, FIRST_INIT_WITH_FENCED))
                .with_producer_epoch(-1),
        })
    }
}
