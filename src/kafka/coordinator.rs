//! FindCoordinator and InitProducerId.
//!
//! There are no coordinators. FindCoordinator is served because librdkafka compresses with LZ4
//! only for a broker that advertises it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, InitProducerIdRequest,
    InitProducerIdResponse, ProducerId,
};

use super::Closed;
use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;

const FIRST_WITH_MANY_KEYS: i16 = 4;
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// On any code but an authorisation failure, librdkafka retries in silence.
const NO_TRANSACTIONS: ResponseError = ResponseError::TransactionalIdAuthorizationFailed;

impl Answer for FindCoordinatorRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let (error, message) = match self.key_type {
            // Not fatal: consumers that assign their own partitions often name a group too.
            GROUP => (
                ResponseError::CoordinatorNotAvailable,
                "Plait does not support consumer groups: assign partitions instead",
            ),
            TRANSACTION => (
                NO_TRANSACTIONS,
                "Plait does not support transactions: unset transactional.id",
            ),
            _ => (
                ResponseError::InvalidRequest,
                "Plait has no such kind of coordinator",
            ),
        };
        let code = call.refuse(error);
        let response = FindCoordinatorResponse::default();
        call.reply(&if call.version >= FIRST_WITH_MANY_KEYS {
            let refusal = Coordinator::default()
                .with_error_code(code)
                .with_error_message(Some(message.into()))
                .with_node_id(BrokerId(-1))
                .with_port(-1);
            let keys = self.coordinator_keys.into_iter();
            response.with_coordinators(keys.map(|key| refusal.clone().with_key(key)).collect())
        } else {
            response
                .with_error_code(code)
                .with_error_message(Some(message.into()))
                .with_node_id(BrokerId(-1))
                .with_port(-1)
        })
    }
}

impl Answer for InitProducerIdRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        // As in Kafka, a producer without a transactional id gets a new id, even if it has one.
        let issued = match self.transactional_id {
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
