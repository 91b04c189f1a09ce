//! A Kafka client that sends exactly what a test tells it to.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use plait::ids::Timestamp;
use plait::record::{Batch, Record, Sequence};

use crate::harness::{Node, PATIENCE, wait_for};

/// The topic that the shorthands here use. They all use its first partition.
pub const TOPIC: &str = "events";
/// The last version of Produce and Fetch that names topics, and does not need their ids.
pub const BY_NAME: i16 = 12;

pub struct Wire {
    pub socket: TcpStream,
    sent: i32,
}

impl Wire {
    pub fn to(node: &Node) -> Self {
        let socket = TcpStream::connect(node.kafka).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, sent: 0 }
    }

    /// Connects to a node that has just been elected, once it serves.
    pub fn to_leader(node: &Node) -> Self {
        let mut wire = Self::to(node);
        wait_for("the leader to serve", || {
            error(wire.list_offset(-1).error_code).map_or(Ok(()), Err)
        });
        wire
    }

    /// Returns the correlation id.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> i32 {
        self.sent += 1;
        self.socket
            .write_all(&frame(version, self.sent, request))
            .unwrap();
        self.sent
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut size = [0; 4];
        self.socket.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.socket.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    #[track_caller]
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16, id: i32) -> R {
        let mut frame = self.read_frame().expect("a reply comes");
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        assert_eq!(header.correlation_id, id);
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "bytes follow the reply");
        response
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let id = self.send(version, request);
        self.receive(version, id)
    }

    /// Waits for a reply or a close, and says whether it was a close.
    pub fn is_closed(&mut self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        (self.read_frame())
            .is_err_and(|error| matches!(error.kind(), UnexpectedEof | ConnectionReset))
    }

    #[track_caller]
    pub fn produce(&mut self, batch: Bytes) -> PartitionProduceResponse {
        produced(self.call(BY_NAME, &produce(batch)))
    }

    /// Returns the base offset.
    #[track_caller]
    pub fn append(&mut self, batch: Bytes) -> i64 {
        let answer = self.produce(batch);
        assert_eq!(error(answer.error_code), None, "{answer:?}");
        answer.base_offset
    }

    #[track_caller]
    pub fn fetch(&mut self, offset: i64) -> PartitionData {
        fetched(self.call(BY_NAME, &fetch(offset, 1 << 20)))
    }

    #[track_caller]
    pub fn list_offset(&mut self, timestamp: i64) -> ListOffsetsPartitionResponse {
        let mut response = self.call(11, &list_offsets(timestamp));
        response.topics.remove(0).partitions.remove(0)
    }

    #[track_caller]
    pub fn describe(&mut self, topic: &str) -> MetadataResponseTopic {
        let topic = MetadataRequestTopic::default().with_name(Some(name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic]));
        self.call(13, &request).topics.remove(0)
    }
}

pub fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let mut body = Vec::new();
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id);
    header
        .encode(&mut body, R::header_version(version))
        .unwrap();
    request.encode(&mut body, version).unwrap();
    sized(&body)
}

pub fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

pub fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

pub fn record(value: impl Into<Bytes>, timestamp: i64) -> Record {
    Record {
        value: Some(value.into()),
        timestamp: Timestamp(timestamp),
        ..Record::default()
    }
}

pub fn batch(value: impl Into<Bytes>) -> Bytes {
    batch_of(&[record(value, 0)], None)
}

pub fn batch_of(records: &[Record], sequence: Option<Sequence>) -> Bytes {
    Batch::build(records, sequence).bytes().clone()
}

/// Of a producer that does not exist.
pub fn transactional_batch() -> Bytes {
    let sequence = Sequence {
        producer: plait::ids::ProducerId(1 << 40),
        epoch: 0,
        first: 0,
    };
    let batch = Batch::build_transactional(&[record("value", 0)], sequence);
    batch.bytes().clone()
}

pub fn batches(fetched: &PartitionData) -> Vec<Batch> {
    assert_eq!(error(fetched.error_code), None);
    let records = fetched.records.clone().expect("records are never null");
    Batch::split(records).map(Result::unwrap).collect()
}

pub fn values(fetched: &PartitionData) -> Vec<Bytes> {
    let records = batches(fetched)
        .into_iter()
        .flat_map(|batch| batch.records());
    records
        .map(|record| record.unwrap().value.unwrap())
        .collect()
}

pub fn produce(batch: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(name(TOPIC));
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(PATIENCE.as_millis() as i32)
        .with_topic_data(vec![topic.with_partition_data(vec![partition])])
}

pub fn produced(mut response: ProduceResponse) -> PartitionProduceResponse {
    response.responses.remove(0).partition_responses.remove(0)
}

pub fn fetch(offset: i64, max_bytes: i32) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_fetch_offset(offset)
        .with_partition_max_bytes(max_bytes);
    let topic = FetchTopic::default().with_topic(name(TOPIC));
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(vec![topic.with_partitions(vec![partition])])
}

pub fn fetched(mut response: FetchResponse) -> PartitionData {
    response.responses.remove(0).partitions.remove(0)
}

pub fn list_offsets(timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(name(TOPIC));
    ListOffsetsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
}
