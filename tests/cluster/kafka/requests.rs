//! The data APIs, request by request.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use super::wire::*;
use crate::harness::Cluster;

fn one_node() -> (Cluster, Wire) {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let wire = Wire::to_leader(cluster.node(1));
    (cluster, wire)
}

#[test]
fn every_version_of_produce_fetch_and_list_offsets_is_served() {
    let (_cluster, mut wire) = one_node();
    let id = wire.describe(TOPIC).topic_id;
    let value = "spliced".repeat(1000);
    for (offset, version) in (0..).zip(3..=13) {
        let mut request = produce(batch(value.clone()));
        request.topic_data[0].topic_id = id;
        let answer = produced(wire.call(version, &request));
        assert_eq!(
            (error(answer.error_code), answer.base_offset),
            (None, offset)
        );

        request.topic_data[0].partition_data[0].index = 1;
        let answer = produced(wire.call(version, &request));
        assert_eq!(
            (error(answer.error_code), answer.base_offset),
            (Some(UnknownTopicOrPartition), -1)
        );
    }
    for version in 4..=18 {
        let mut request = fetch(9, 1 << 20);
        request.topics[0].topic_id = id;
        let answer = fetched(wire.call(version, &request));
        assert!(values(&answer) == [value.as_str(); 2], "version {version}");
        assert_eq!((answer.high_watermark, answer.last_stable_offset), (11, 11));

        request.topics[0].topic = name("missing");
        request.topics[0].topic_id = uuid::Uuid::max();
        let answer = fetched(wire.call(version, &request.with_max_wait_ms(i32::MAX)));
        let unknown = if version < 13 {
            UnknownTopicOrPartition
        } else {
            UnknownTopicId
        };
        assert_eq!(
            (error(answer.error_code), answer.records),
            (Some(unknown), Some("".into()))
        );
    }
    for version in 1..=11 {
        assert_eq!(
            wire.call(version, &list_offsets(-1)).topics[0].partitions[0].offset,
            11
        );
    }
}

#[test]
fn every_version_of_the_discovery_apis_is_served() {
    let (cluster, mut wire) = one_node();
    let address = cluster.node(1).kafka;
    for version in 0..=13 {
        let named = [TOPIC, "missing", TOPIC, "missing"];
        let named = named.map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic))));
        let answer = wire.call(
            version,
            &MetadataRequest::default().with_topics(Some(named.into())),
        );
        let errors = Vec::from_iter(answer.topics.iter().map(|topic| error(topic.error_code)));
        assert_eq!(errors, [None, Some(UnknownTopicOrPartition)]);
        assert_eq!(answer.topics[0].partitions[0].leader_id, BrokerId(1));
        let broker = &answer.brokers[0];
        assert_eq!(
            format!("{}:{}", broker.host, broker.port),
            address.to_string()
        );

        let all = MetadataRequest::default().with_topics((version == 0).then(Vec::new));
        assert_eq!(wire.call(version, &all).topics.len(), 1);
    }
    for version in 0..=2 {
        let answer = wire.call(version, &DescribeClusterRequest::default());
        assert_eq!(
            (answer.controller_id, answer.brokers[0].port),
            (BrokerId(1), address.port().into())
        );
    }
    for version in 0..=6 {
        let keys = vec!["group".into(); usize::from(version >= 4)];
        let answer = wire.call(
            version,
            &FindCoordinatorRequest::default().with_coordinator_keys(keys),
        );
        let code = answer
            .coordinators
            .first()
            .map_or(answer.error_code, |first| first.error_code);
        assert_eq!(error(code), None);
    }
    let mut ids = Vec::new();
    for version in 0..=5 {
        let produce = &wire.call(version, &ApiVersionsRequest::default()).api_keys[0];
        assert_eq!((produce.api_key, produce.min_version), (0, 0));

        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let answer = wire.call(version, &request);
        assert!(answer.error_code == 0 && !ids.contains(&answer.producer_id));
        ids.push(answer.producer_id);
        let request = request.with_transactional_id(Some(TransactionalId("transfer".into())));
        let answer = wire.call(version, &request.with_transaction_timeout_ms(1000));
        assert_eq!((answer.error_code, answer.producer_epoch), (0, version));
    }
}

#[test]
fn a_client_from_the_future_is_told_the_versions_in_the_first_layout() {
    let (_cluster, mut wire) = one_node();
    wire.socket
        .write_all(&sized(b"\0\x12\0\x63\0\0\0\x07 unheard of"))
        .unwrap();
    let answer: ApiVersionsResponse = wire.receive(0, 7);
    assert_eq!(error(answer.error_code), Some(UnsupportedVersion));
    assert!(answer.api_keys.iter().any(|api| api.api_key == 18));

    let elsewhere = ApiVersionsRequest::default()
        .with_cluster_id(Some("other".into()))
        .with_node_id(1);
    assert_eq!(
        error(wire.call(5, &elsewhere).error_code),
        Some(RebootstrapRequired)
    );
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order_even_after_a_half_close() {
    let (_cluster, mut wire) = one_node();
    let sent = Vec::from_iter((0..1200).map(|number| number.to_string()));
    let mut stream = Vec::new();
    for (id, value) in (0..).zip(&sent) {
        let request = produce(batch(value.clone())).with_acks((id % 3 - 1) as i16);
        stream.extend(frame(BY_NAME, id, &request));
    }
    stream.extend(frame(BY_NAME, -5, &fetch(0, 1 << 20)));
    wire.socket.write_all(&stream).unwrap();
    wire.socket.shutdown(Shutdown::Write).unwrap();

    for id in (0..1200).filter(|id| id % 3 != 1) {
        assert_eq!(
            produced(wire.receive(BY_NAME, id)).base_offset,
            i64::from(id)
        );
    }
    assert_eq!(values(&fetched(wire.receive(BY_NAME, -5))), sent);
    assert!(wire.is_closed());
}

#[test]
fn a_failed_write_that_expects_no_reply_closes_the_connection() {
    let (_cluster, mut wire) = one_node();
    let answer = produced(wire.call(BY_NAME, &produce(batch("a")).with_acks(2)));
    assert_eq!(error(answer.error_code), Some(InvalidRequiredAcks));
    wire.send(BY_NAME, &produce("not a batch".into()).with_acks(0));
    assert!(wire.is_closed());
}

#[test]
fn a_fetch_waits_for_its_minimum_and_brings_the_first_batch_whole() {
    let (cluster, mut wire) = one_node();
    assert!(
        values(&fetched(
            wire.call(BY_NAME, &fetch(0, 100).with_max_wait_ms(10))
        ))
        .is_empty()
    );
    let id = wire.send(
        BY_NAME,
        &fetch(0, 1 << 20)
            .with_min_bytes(2000)
            .with_max_wait_ms(30_000),
    );
    let mut writer = Wire::to(cluster.node(1));
    writer.append(batch("short"));
    writer.append(batch(vec![7; 5000]));
    assert_eq!(values(&fetched(wire.receive(BY_NAME, id))).len(), 2);

    writer.append(batch(vec![8; 7 << 20]));
    writer.append(batch("after"));
    let answer = fetched(wire.call(BY_NAME, &fetch(2, 1).with_max_bytes(1)));
    assert!(values(&answer) == [vec![8; 7 << 20]]);
    assert_eq!(error(wire.fetch(5).error_code), Some(OffsetOutOfRange));
    let resumed = fetch(0, 1).with_session_id(9).with_session_epoch(1);
    assert_eq!(
        error(wire.call(BY_NAME, &resumed).error_code),
        Some(FetchSessionIdNotFound)
    );
}

#[test]
fn a_search_by_time_finds_a_record_though_times_are_out_of_order() {
    let (_cluster, mut wire) = one_node();
    assert_eq!(wire.list_offset(-3).offset, -1);
    for times in [
        [100, 300, 200],
        [150, 120, 110],
        [400, 900, 900],
        [500, 600, 700],
    ] {
        wire.append(batch_of(&times.map(|time| record("", time)), None));
    }
    for (asked, offset, timestamp) in [
        (-2, 0, -1),
        (-1, 12, -1),
        (-3, 7, 900),
        (-4, 0, -1),
        (-5, -1, -1),
        (0, 0, 100),
        (150, 1, 300),
        (301, 6, 400),
        (600, 7, 900),
        (901, -1, -1),
    ] {
        let answer = wire.list_offset(asked);
        assert_eq!(
            (answer.error_code, answer.offset, answer.timestamp),
            (0, offset, timestamp),
            "{asked}"
        );
    }
}

#[test]
fn a_follower_sends_clients_to_the_leader() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    let leader = cluster.leader(TOPIC, 0);
    let mut wire = Wire::to(cluster.other_than(leader.id));
    let topic = wire.describe(TOPIC);
    let hint = (BrokerId(leader.id as i32), topic.partitions[0].leader_epoch);
    let port = i32::from(leader.kafka.port());

    assert_eq!(
        error(produced(wire.call(3, &produce(batch("a")))).error_code),
        Some(NotLeaderOrFollower)
    );
    let response = wire.call(BY_NAME, &produce(batch("a")));
    assert_eq!(response.node_endpoints[0].port, port);
    let named = produced(response).current_leader;
    assert_eq!((named.leader_id, named.leader_epoch), hint);

    assert_eq!(error(wire.fetch(0).error_code), Some(NotLeaderOrFollower));
    let mut request = fetch(0, 100);
    request.topics[0].topic_id = topic.topic_id;
    let response = wire.call(16, &request);
    assert_eq!(response.node_endpoints[0].port, port);
    let named = fetched(response).current_leader;
    assert_eq!((named.leader_id, named.leader_epoch), hint);
    assert_eq!(
        error(wire.list_offset(-1).error_code),
        Some(NotLeaderOrFollower)
    );
}
