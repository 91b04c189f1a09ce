//! DeleteRecords.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::Closed;
use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use crate::auth::Operation;
use crate::broker::{Reach, TopicRef};
use crate::ids::{Offset, PartitionIndex};

const HIGH_WATERMARK: i64 = -1;
const PARTITIONS_AT_ONCE: usize = 64;

impl Answer for DeleteRecordsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let mut response = DeleteRecordsResponse::default();
        for asked in self.topics {
            let topic =
                &call
                    .broker()
                    .topic_to(&call.who, Operation::Delete, TopicRef::Name(&asked.name));
            let answers = stream::iter(asked.partitions).map(|sent| async move {
                let partition = PartitionIndex(sent.partition_index);
                let before = (sent.offset != HIGH_WATERMARK).then_some(Offset(sent.offset));
                let start = async {
                    let (broker, topic) = (call.broker(), topic.clone()?);
                    broker
                        .delete_records(&call.who, &topic, partition, before, Reach::Here)
                        .await
                };
                let answer =
                    DeleteRecordsPartitionResult::default().with_partition_index(partition.0);
                match start.await {
                    Ok(start) => answer.with_low_watermark(start.0),
                    Err(error) => answer
                        .with_low_watermark(-1)
                        .with_error_code(call.fail(&error)),
                }
            });
            let answers = answers.buffered(PARTITIONS_AT_ONCE).collect().await;
            let answers = DeleteRecordsTopicResult::default().with_partitions(answers);
            response.topics.push(answers.with_name(asked.name));
        }
        call.reply(&response)
    }
}
