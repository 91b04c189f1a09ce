//! What applications on librdkafka see.

use plait::record::{Codec, partition_for_key};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};

use super::stock::{producer, read_all};
use super::wire::{TOPIC, Wire, batches};
use crate::harness::{Cluster, PATIENCE};

#[test]
fn keys_headers_and_nulls_come_back_in_every_codec_still_compressed() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    let long = b"\x00\xff binary, and long enough to be worth compressing ".repeat(2000);
    let fields = [None, Some(&b""[..]), Some(&long)];
    let pairs = Vec::from_iter(
        fields
            .iter()
            .flat_map(|&key| fields.map(|value| (key, value))),
    );
    let mut wire = Wire::to_leader(cluster.preferred_leader(TOPIC, 0));

    let codecs = [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ];
    for codec in codecs {
        let start = wire.list_offset(-1).offset;
        let name = format!("{codec:?}").to_lowercase();
        let settings = [
            ("compression.codec", &*name),
            ("enable.idempotence", "true"),
        ];
        let producer = producer(&cluster, &settings);
        for (&(key, payload), timestamp) in pairs.iter().zip(1000..) {
            let headers = fields.iter().fold(OwnedHeaders::new(), |headers, &value| {
                headers.insert(Header { key: "same", value })
            });
            let record = BaseRecord::<[u8], [u8]>::to(TOPIC)
                .headers(headers)
                .timestamp(timestamp);
            assert!(
                producer
                    .send(BaseRecord {
                        key,
                        payload,
                        ..record
                    })
                    .is_ok()
            );
        }
        producer.flush(PATIENCE).unwrap();
        assert_eq!(batches(&wire.fetch(start))[0].codec(), codec);
    }

    let read = read_all(&cluster, TOPIC, 1);
    assert_eq!(read.len(), codecs.len() * pairs.len());
    for (offset, message) in read.iter().enumerate() {
        let index = offset % pairs.len();
        assert_eq!(message.offset(), offset as i64);
        assert!(
            (message.key(), message.payload()) == pairs[index],
            "at {offset}"
        );
        assert_eq!(message.timestamp().to_millis(), Some(1000 + index as i64));
        let headers = message
            .headers()
            .unwrap()
            .iter()
            .map(|header| (header.key, header.value));
        assert!(
            headers.eq(fields.map(|value| ("same", value))),
            "at {offset}"
        );
    }
}

#[test]
fn a_key_lands_where_the_java_partitioner_puts_it_and_keeps_its_order() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 7);
    let producer = producer(
        &cluster,
        &[("partitioner", "murmur2"), ("batch.num.messages", "10")],
    );
    for number in 0..2000u32 {
        let (key, value) = ("kéy".repeat(number as usize % 50), number.to_be_bytes());
        assert!(
            producer
                .send(BaseRecord::to(TOPIC).key(&key).payload(&value))
                .is_ok()
        );
    }
    producer.flush(PATIENCE).unwrap();

    let read = read_all(&cluster, TOPIC, 7);
    assert_eq!(read.len(), 2000);
    let mut last = [None; 7];
    for message in &read {
        assert_eq!(
            partition_for_key(message.key().unwrap(), 7).0,
            message.partition()
        );
        let last = &mut last[message.partition() as usize];
        assert!(message.payload() > *last);
        *last = message.payload();
    }
}
