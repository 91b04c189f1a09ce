//! Records that are easy to mangle, written through each interface and read through each.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE};
use crate::kafka::stock;

type Field = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Odd {
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(String, Field)>,
}

fn oddities() -> Vec<Odd> {
    let text = "é\"\\\r\n\0".as_bytes().to_vec();
    let fields = [None, Some(vec![]), Some((0..=255).collect()), Some(text)];
    let pairs = fields
        .iter()
        .flat_map(|key| fields.iter().map(move |value| (key, value)));
    let odd = pairs.zip(0..).map(|((key, value), place)| Odd {
        timestamp: 1_769_850_000_000 - place,
        key: key.clone(),
        value: value.clone(),
        headers: Vec::from_iter(
            fields[..place as usize % 5]
                .iter()
                .map(|it| ("h".into(), it.clone())),
        ),
    });
    odd.collect()
}

fn to_lines(records: &[Odd]) -> String {
    let base64 = |field: &Field| field.as_ref().map(|bytes| STANDARD.encode(bytes));
    let lines = records.iter().map(|record| {
        let headers = record.headers.iter();
        let headers =
            headers.map(|(key, value)| json!({"key": key, "value_base64": base64(value)}));
        let line = json!({
            "timestamp": record.timestamp,
            "key_base64": base64(&record.key),
            "value_base64": base64(&record.value),
            "headers": Vec::from_iter(headers),
        });
        format!("{line}\n")
    });
    lines.collect()
}

fn from_json(record: &Value) -> Odd {
    let field = |of: &Value, name: &str| match of[format!("{name}_base64")].as_str() {
        Some(base64) => Some(STANDARD.decode(base64).unwrap()),
        None => of.get(name).unwrap().as_str().map(Vec::from),
    };
    let headers = record["headers"].as_array().unwrap().iter();
    Odd {
        timestamp: record["timestamp"].as_i64().unwrap(),
        key: field(record, "key"),
        value: field(record, "value"),
        headers: Vec::from_iter(
            headers.map(|it| (it["key"].as_str().unwrap().into(), field(it, "value"))),
        ),
    }
}

fn write_with_kafka(cluster: &Cluster, topic: &str, records: &[Odd]) {
    let producer = stock::producer(cluster, &[("compression.type", "lz4")]);
    for odd in records {
        let headers = odd
            .headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header {
                    key,
                    value: value.as_ref(),
                })
            });
        let mut record = BaseRecord::to(topic)
            .timestamp(odd.timestamp)
            .headers(headers);
        (record.key, record.payload) = (odd.key.as_ref(), odd.value.as_ref());
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn read_with_kafka(cluster: &Cluster, topic: &str) -> Vec<Odd> {
    let messages = stock::read_all(cluster, topic, 1);
    let records = messages.iter().map(|message| {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Odd {
            timestamp: message.timestamp().to_millis().unwrap(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: Vec::from_iter(headers.map(|it| (it.key.into(), it.value.map(Vec::from)))),
        }
    });
    records.collect()
}

#[test]
fn odd_records_cross_every_pair_of_kafka_http_and_the_cli_unchanged() {
    let cluster = Cluster::start(1);
    let (node, records) = (cluster.node(1), oddities());
    let topics = ["kafka", "http", "cli"];
    topics.iter().for_each(|it| cluster.create_topic(it, 1));
    let lines = to_lines(&records);
    write_with_kafka(&cluster, "kafka", &records);
    node.post("/v1/topics/http/records/batch", &lines)
        .expect(200);
    node.cli(&["produce", "cli", "--json"], lines.as_bytes())
        .success();

    for topic in topics {
        assert_eq!(
            read_with_kafka(&cluster, topic),
            records,
            "{topic} to kafka"
        );
        let page = node.get(&format!("/v1/topics/{topic}/records")).json();
        let over_http = page["records"].as_array().unwrap().iter().map(from_json);
        assert_eq!(Vec::from_iter(over_http), records, "{topic} to http");
        let printed = node
            .cli(&["consume", topic, "-e", "--json"], b"")
            .success()
            .text();
        let printed = printed
            .lines()
            .map(|it| from_json(&serde_json::from_str(it).unwrap()));
        assert_eq!(Vec::from_iter(printed), records, "{topic} to cli");
    }
}
