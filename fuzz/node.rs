//! Kafka's requests, all the way: a node runs in this process, and each input is sent to it as one
//! request. The node keeps its state, so a finding may need earlier inputs to come about again.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use plait::config::Settings;

use crate::{Target, sized};

pub const TARGET: Target = Target {
    name: "node",
    seeds,
    run,
};

/// A fetch or a join may ask to be held for minutes, so the fuzzer does not wait for its answer.
const PATIENCE: Duration = match cfg!(test) {
    true => Duration::from_secs(60),
    false => Duration::from_millis(50),
};

static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(start);

/// A folder that is removed once this process has ended, however it ends.
fn data_dir() -> PathBuf {
    let folder = tempfile::tempdir().unwrap().keep();
    let mut janitor = Command::new("sh");
    janitor.args(["-c", r#"trap '' INT; read -r _; rm -rf "$0""#]);
    janitor.arg(&folder).stdin(Stdio::piped());
    let mut janitor = janitor.spawn().unwrap();
    std::thread::spawn(move || {
        let _held_open = janitor.stdin.take();
        janitor.wait()
    });
    folder
}

fn start() -> SocketAddr {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [kafka, http, peer] = listeners.map(|listener| listener.local_addr().unwrap());
    let settings = Settings {
        data_dir: data_dir(),
        kafka_listen: kafka,
        http_listen: http,
        peer_listen: peer,
        kafka_advertise: kafka.to_string(),
        http_advertise: http.to_string(),
        peer_advertise: peer.to_string(),
        seeds: vec![peer.to_string()],
        max_replicas: 200,
        ..Settings::default()
    };
    std::thread::spawn(|| plait::node::serve(settings).unwrap());
    // The node takes no request until it is ready.
    while !send(kafka, &requests()[0], Duration::from_secs(60)) {
        std::thread::sleep(Duration::from_millis(50));
    }
    kafka
}

/// Says whether it was answered.
fn send(address: SocketAddr, request: &[u8], patience: Duration) -> bool {
    let exchange = || {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(&sized(request))?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_to_end(&mut Vec::new())
    };
    exchange().is_ok_and(|reply_bytes| reply_bytes > 0)
}

fn run(input: &[u8]) -> bool {
    send(*ADDRESS, input, PATIENCE)
}

/// Only the fuzzer gets the made-up requests, of which some are rightly never answered.
fn seeds() -> Vec<Vec<u8>> {
    let made_up = (!cfg!(test))
        .then(crate::kafka::samples)
        .into_iter()
        .flatten();
    requests().into_iter().chain(made_up).collect()
}

fn frame<R: Request>(version: i16, request: R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version);
    let mut out = Vec::new();
    header.encode(&mut out, R::header_version(version)).unwrap();
    request.encode(&mut out, version).unwrap();
    out
}

/// Requests about a topic and a group that exist. The first creates the topic.
pub fn requests() -> Vec<Vec<u8>> {
    let text = StrBytes::from_static_str;
    let (topic, group) = (|| TopicName(text("t")), || GroupId(text("g")));
    let create = create_topics_request::CreatableTopic::default()
        .with_name(topic())
        .with_num_partitions(2)
        .with_replication_factor(1);
    let records = produce_request::PartitionProduceData::default()
        .with_records(Some(crate::batch::sample().bytes().clone()));
    let produce = produce_request::TopicProduceData::default()
        .with_name(topic())
        .with_partition_data(vec![records]);
    let partition = fetch_request::FetchPartition::default().with_partition_max_bytes(1000);
    let fetch = fetch_request::FetchTopic::default()
        .with_topic(topic())
        .with_partitions(vec![partition]);
    let list = list_offsets_request::ListOffsetsTopic::default()
        .with_name(topic())
        .with_partitions(vec![Default::default()]);
    let commit = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(topic())
        .with_partitions(vec![Default::default()]);
    let trim = delete_records_request::DeleteRecordsTopic::default()
        .with_name(topic())
        .with_partitions(vec![Default::default()]);
    let setting = incremental_alter_configs_request::AlterableConfig::default()
        .with_name(text("retention.ms"))
        .with_value(Some(text("100000")));
    let alter = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("t"))
        .with_configs(vec![setting]);
    let grow = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(topic())
        .with_count(3)
        .with_assignments(None);
    let join = JoinGroupRequest::default()
        .with_group_id(GroupId(text("classic")))
        .with_session_timeout_ms(6000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![Default::default()]);
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(text("new")))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![topic()]))
        .with_subscribed_topic_regex(Some(text("t.*")))
        .with_topic_partitions(Some(Vec::new()));
    vec![
        frame(5, CreateTopicsRequest::default().with_topics(vec![create])),
        frame(
            9,
            ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(5000)
                .with_topic_data(vec![produce]),
        ),
        frame(12, FetchRequest::default().with_topics(vec![fetch])),
        frame(7, ListOffsetsRequest::default().with_topics(vec![list])),
        frame(
            8,
            OffsetCommitRequest::default()
                .with_group_id(group())
                .with_topics(vec![commit]),
        ),
        frame(
            6,
            OffsetFetchRequest::default()
                .with_group_id(group())
                .with_topics(None),
        ),
        frame(2, DeleteRecordsRequest::default().with_topics(vec![trim])),
        frame(
            1,
            IncrementalAlterConfigsRequest::default().with_resources(vec![alter]),
        ),
        frame(
            3,
            CreatePartitionsRequest::default().with_topics(vec![grow]),
        ),
        frame(12, MetadataRequest::default().with_topics(None)),
        frame(6, join),
        frame(1, beat),
    ]
}
