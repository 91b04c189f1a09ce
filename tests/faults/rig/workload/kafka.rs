//! librdkafka's idempotent producer and its consumer. They retry for ever, with short timeouts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode::{AutoOffsetReset, BadMessage, LogTruncation};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::{Scene, TOPIC};
use crate::harness::PATIENCE;
use crate::rig::history::{Client, Outcome};

const PAUSE: Duration = Duration::from_millis(10);
const MOST_IN_FLIGHT: i32 = 1000;

/// A client's thread. Dropping this stops it, and waits for it.
pub(super) struct Running {
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    fn spawn(work: impl FnOnce(&dyn Fn() -> bool) + Send + 'static) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let seen = stopped.clone();
        let thread = std::thread::spawn(move || work(&|| !seen.load(Ordering::Relaxed)));
        let thread = Some(thread);
        Self { stopped, thread }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        // A test that has failed need not wait for a producer to be flushed.
        if !std::thread::panicking() {
            self.thread.take().unwrap().join().unwrap();
        }
    }
}

fn config(scene: &Scene, own: &[(&str, &str)]) -> ClientConfig {
    let shared = [
        ("bootstrap.servers", scene.bootstrap.as_str()),
        ("socket.timeout.ms", "1200"),
        ("socket.connection.setup.timeout.ms", "1000"),
        ("reconnect.backoff.max.ms", "200"),
        ("retry.backoff.max.ms", "200"),
        ("topic.metadata.refresh.interval.ms", "1000"),
        ("metadata.max.age.ms", "900000"),
    ];
    let settings = shared.iter().chain(own);
    let settings = settings.map(|(key, value)| (key.to_string(), value.to_string()));
    settings.collect()
}

struct Deliveries(Scene, Client);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let mut history = self.0.history.lock();
        match result {
            Ok(record) => match usize::try_from(record.offset()) {
                Ok(offset) => history.end(number, Outcome::Acknowledged { offset }),
                Err(_) => history.end(number, Outcome::Implied),
            },
            Err((error, _)) => history.gave_up(self.1, error),
        }
    }
}

pub(super) fn keep_writing(scene: Scene, client: Client) -> Running {
    let settings = [
        ("enable.idempotence", "true"),
        ("message.timeout.ms", "0"),
        ("request.timeout.ms", "1000"),
    ];
    Running::spawn(move |is_running| {
        let deliveries = Deliveries(scene.clone(), client);
        let config = config(&scene, &settings);
        let producer: BaseProducer<_> = config.create_with_context(deliveries).unwrap();
        let mut writes = (0..).map(|n| scene.nth_write(n));
        while is_running() {
            producer.poll(PAUSE);
            if producer.in_flight_count() > MOST_IN_FLIGHT {
                continue;
            }
            let (partition, bytes) = writes.next().unwrap();
            let (number, value) = scene.begin(client, partition, bytes);
            let record = BaseRecord::<(), _, _>::with_opaque_to(TOPIC, number);
            let record = record.partition(partition as i32).payload(&value);
            if let Err((error, _)) = producer.send(record) {
                return scene.history.lock().gave_up(client, error);
            }
        }
        if let Err(error) = producer.flush(PATIENCE) {
            scene.history.lock().gave_up(client, error);
        }
    })
}

pub(super) fn keep_reading(scene: Scene, client: Client) -> Running {
    let settings = [
        ("group.id", client),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "error"),
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "100"),
        ("fetch.error.backoff.ms", "100"),
    ];
    Running::spawn(move |is_running| {
        let consumer: BaseConsumer = config(&scene, &settings).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        for partition in 0..scene.partitions as i32 {
            let added = partitions.add_partition_offset(TOPIC, partition, Offset::Offset(0));
            added.unwrap();
        }
        consumer.assign(&partitions).unwrap();
        while is_running() {
            match consumer.poll(PAUSE) {
                Some(Ok(record)) => {
                    let value = String::from_utf8_lossy(record.payload().unwrap_or_default());
                    let (partition, offset) = (record.partition(), record.offset());
                    let mut history = scene.history.lock();
                    history.read(client, partition as usize, offset as usize, value.into());
                }
                Some(Err(error)) => {
                    let code = error.rdkafka_error_code();
                    if let Some(AutoOffsetReset | BadMessage | LogTruncation) = code {
                        scene.history.lock().gave_up(client, error);
                    }
                }
                None => {}
            }
        }
    })
}
