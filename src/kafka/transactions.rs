//! AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit and EndTxn.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::Closed;
use super::api::Answer;
use super::call::Call;
use super::membership::who;
use super::outbox::Reply;
use crate::auth::{Operation, Resource};
use crate::broker::{Claim, Error};
use crate::groups::offsets::{Commit, Mark};
use crate::groups::{self, Slot};
use crate::ids::{self, Offset, PartitionIndex};
use crate::transactions::{Denial, Identity, Target};

/// Of AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
const FIRST_WITH_FENCED: i16 = 2;
const FIRST_END_THAT_BUMPS: i16 = 5;
const FIRST_COMMIT_WITH_ABORTABLE: i16 = 4;
const FIRST_COMMIT_THAT_ENROLS: i16 = 5;
/// It also has the errors of KIP-848's groups.
const FIRST_COMMIT_WITH_TOPIC_IDS: i16 = 6;

pub fn identity(producer: ProducerId, epoch: i16) -> Identity {
    let producer = ids::ProducerId(producer.0);
    Identity { producer, epoch }
}

/// The code for an error, for a client that may be too old to know `PRODUCER_FENCED`.
pub fn fail(call: &Call, error: &Error, first_with_fenced: i16) -> i16 {
    match error {
        Error::Transaction(Denial::Fenced) if call.version < first_with_fenced => {
            call.refuse(ResponseError::InvalidProducerEpoch)
        }
        _ => call.fail(error),
    }
}

/// Kafka says this before anything about a request's topics or group.
fn check_writer(call: &Call, id: &str) -> Result<(), Error> {
    (call.broker()).authorize(&call.who, Operation::Write, Resource::TransactionalId(id))
}

async fn add(call: &Call, id: &str, by: Identity, targets: Vec<Target>) -> i16 {
    let added = (call.broker()).add_to_transaction(&call.who, id, by, targets);
    (added.await).map_or_else(|error| fail(call, &error, FIRST_WITH_FENCED), |()| 0)
}

impl Answer for AddPartitionsToTxnRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let id = &self.v3_and_below_transactional_id;
        let by = identity(
            self.v3_and_below_producer_id,
            self.v3_and_below_producer_epoch,
        );
        let (allowed, mut found) = (check_writer(call, id), Vec::new());
        for sent in &self.v3_and_below_topics {
            let name = Some(sent.name.as_str());
            let topic = allowed
                .clone()
                .and_then(|()| call.topic_to(Operation::Write, name, Uuid::nil()));
            found.extend(sent.partitions.iter().map(|&index| {
                let topic = topic.as_ref().map_err(Error::clone)?;
                (call.broker()).partition_target(&call.who, topic, PartitionIndex(index))
            }));
        }
        // All are added, or none.
        let code = match found.iter().cloned().collect() {
            Ok(targets) => add(call, id, by, targets).await,
            Err(_) => ResponseError::OperationNotAttempted.code(),
        };
        let mut found = found.into_iter();
        let topics = self.v3_and_below_topics.into_iter().map(|sent| {
            let partitions = sent.partitions.iter().zip(&mut found).map(|(&index, own)| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(own.map_or_else(|it| call.fail(&it), |_| code))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(sent.name)
        });
        let response = AddPartitionsToTxnResponse::default();
        call.reply(&response.with_results_by_topic_v3_and_below(topics.collect()))
    }
}

impl Answer for AddOffsetsToTxnRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let (id, by) = (
            &self.transactional_id,
            identity(self.producer_id, self.producer_epoch),
        );
        let target = || call.broker().group_target(&call.who, &self.group_id);
        let code = match check_writer(call, id).and_then(|()| target()) {
            Ok(target) => add(call, id, by, vec![target]).await,
            Err(error) => call.fail(&error),
        };
        let mut reply = call.reply(&AddOffsetsToTxnResponse::default().with_error_code(code))?;
        if code == 0 {
            let sessions = call.broker().hosted().site.sessions.load();
            reply.is_last = (call.nudges().lock()).is_due(&sessions.trusted, id, &self.group_id);
        }
        Ok(reply)
    }
}

impl Answer for EndTxnRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let by = identity(self.producer_id, self.producer_epoch);
        let (id, bumps) = (&self.transactional_id, call.version >= FIRST_END_THAT_BUMPS);
        let ended = (call.broker()).end_transaction(&call.who, id, by, self.committed, bumps);
        let response = EndTxnResponse::default();
        call.reply(&match ended.await {
            Ok(next) if bumps => response
                .with_producer_id(ProducerId(next.producer.0))
                .with_producer_epoch(next.epoch),
            Ok(_) => response,
            Err(error) => response.with_error_code(fail(call, &error, FIRST_WITH_FENCED)),
        })
    }
}

impl Answer for TxnOffsetCommitRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let (broker, by_name) = (call.broker(), call.version < FIRST_COMMIT_WITH_TOPIC_IDS);
        let allowed = check_writer(call, &self.transactional_id)
            .and_then(|()| broker.group_target(&call.who, &self.group_id));
        let (mut marks, mut found) = (Vec::new(), Vec::new());
        for sent in &self.topics {
            let topic = allowed.clone().and_then(|_| {
                call.topic_to(
                    Operation::Read,
                    by_name.then_some(&sent.name),
                    sent.topic_id,
                )
            });
            found.extend(sent.partitions.iter().map(|own| {
                let topic = topic.as_ref().map_err(Error::clone)?;
                let partition = PartitionIndex(own.partition_index);
                (topic.partition(partition)).ok_or(Error::UnknownPartition(partition))?;
                let topic = topic.id;
                marks.push(Mark {
                    slot: Slot { topic, partition },
                    offset: Offset(own.committed_offset),
                    leader_epoch: own.committed_leader_epoch,
                    metadata: own.committed_metadata.as_deref().unwrap_or("").to_owned(),
                });
                Ok(())
            }));
        }
        let claim = Claim {
            id: self.transactional_id.to_string(),
            by: identity(self.producer_id, self.producer_epoch),
            enrols: call.version >= FIRST_COMMIT_THAT_ENROLS,
        };
        let epoch = self.generation_id_or_member_epoch;
        let commit = Commit {
            who: who(&self.member_id, &self.group_instance_id, epoch),
            knows_epochs: true,
            marks,
        };
        let staged = match commit.marks.is_empty() {
            true => Ok(Vec::new()),
            false => (broker.commit_offsets_in(&call.who, &claim, &self.group_id, commit)).await,
        };
        let mut staged = staged.map(Vec::into_iter);
        let mut codes = found.into_iter().map(|own| match (own, &mut staged) {
            (Err(error), _) => call.fail(&error),
            (Ok(()), Ok(each)) => each.next().map_or(0, |outcome| call.code(outcome)),
            (Ok(()), Err(error)) => fail_commit(call, error),
        });
        let topics = self.topics.into_iter().map(|sent| {
            let partitions = sent.partitions.iter().zip(&mut codes).map(|(own, code)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(own.partition_index)
                    .with_error_code(code)
            });
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(sent.name)
                .with_topic_id(sent.topic_id)
        });
        call.reply(&TxnOffsetCommitResponse::default().with_topics(topics.collect()))
    }
}

fn fail_commit(call: &Call, error: &Error) -> i16 {
    match error {
        Error::Group(groups::Denial::StaleEpoch | groups::Denial::UnknownGroup)
            if call.version < FIRST_COMMIT_WITH_TOPIC_IDS =>
        {
            call.refuse(ResponseError::IllegalGeneration)
        }
        Error::Transaction(Denial::NotEnrolled) if call.version < FIRST_COMMIT_WITH_ABORTABLE => {
            call.refuse(ResponseError::InvalidTxnState)
        }
        _ => call.fail(error),
    }
}
