//! librdkafka, as an application would use it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::harness::{Cluster, PATIENCE};

/// What became of each record: its partition and offset, or its error.
#[derive(Default)]
pub struct Deliveries(pub Mutex<Vec<Result<(i32, i64), KafkaError>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.lock().push(match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            Err((error, _)) => Err(error.clone()),
        });
    }
}

pub fn config(cluster: &Cluster) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap())
        .set("reconnect.backoff.max.ms", "500");
    config
}

pub fn producer(cluster: &Cluster, settings: &[(&str, &str)]) -> ThreadedProducer<Deliveries> {
    let mut config = config(cluster);
    for (name, value) in settings {
        config.set(*name, *value);
    }
    config.create_with_context(Deliveries::default()).unwrap()
}

/// Reads a topic's first partitions from their start to their end.
pub fn read_all(cluster: &Cluster, topic: &str, partitions: i32) -> Vec<OwnedMessage> {
    // librdkafka wants a group's name even for partitions that are assigned.
    let consumer: BaseConsumer = config(cluster)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "error")
        .set("check.crcs", "true")
        .set("fetch.wait.max.ms", "20")
        .set("fetch.queue.backoff.ms", "10")
        .create()
        .unwrap();
    let mut assigned = TopicPartitionList::new();
    for partition in 0..partitions {
        assigned
            .add_partition_offset(topic, partition, Offset::Beginning)
            .unwrap();
    }
    consumer.assign(&assigned).unwrap();

    let (mut messages, mut ended, mut last_error) = (Vec::new(), 0, None);
    let deadline = Instant::now() + PATIENCE;
    while ended < partitions {
        assert!(Instant::now() < deadline, "gave up reading: {last_error:?}");
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => messages.push(message.detach()),
            Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
            // It reports each node that is down, and goes on.
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    messages
}
