//! A Kafka client that knows nothing of drills, and checks for itself what they claim.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::{BaseRecord, Producer};

use crate::harness::{Cluster, PATIENCE, wait_until};
use crate::kafka::stock::{producer, read_all};

pub const PARTITIONS: usize = 3;
const PAUSE: Duration = Duration::from_millis(15);

/// Writes to an empty topic throughout `drill`. No record may fail, each must then be read once,
/// in order, at the offset that it was given, and the topic must hold nothing else.
pub fn under_load<T>(cluster: &Cluster, topic: &str, drill: impl FnOnce() -> T) -> T {
    let producer = producer(cluster, &[("enable.idempotence", "true")]);
    let deliveries = &producer.context().0;
    let (outcome, sent) = std::thread::scope(|scope| {
        // Dropped also if the drill panics.
        let (running, ended) = channel::<()>();
        let producer = &producer;
        let load = scope.spawn(move || {
            let mut sent = 0;
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let value = (sent / PARTITIONS).to_string();
                let record = BaseRecord::<(), _>::to(topic).payload(&value);
                assert!(
                    producer
                        .send(record.partition((sent % PARTITIONS) as i32))
                        .is_ok()
                );
                sent += 1;
            }
            sent
        });
        wait_until("the outside load to run", || {
            deliveries.lock().len() >= PARTITIONS
        });
        let outcome = drill();
        drop(running);
        (outcome, load.join().unwrap())
    });
    producer.flush(PATIENCE).unwrap();
    wait_until("every delivery report", || deliveries.lock().len() == sent);
    let mut next = [0; PARTITIONS];
    for delivery in deliveries.lock().iter() {
        let (partition, offset) = delivery.clone().expect("no delivery fails");
        assert_eq!(offset, next[partition as usize]);
        next[partition as usize] += 1;
    }
    let read = read_all(cluster, topic, PARTITIONS as i32);
    assert_eq!(read.len(), sent);
    for message in read {
        assert_eq!(
            message.payload_view::<str>(),
            Some(Ok(&*message.offset().to_string()))
        );
    }
    outcome
}
