//! Fetch sessions, and fairness between partitions.

use std::collections::BTreeSet;
use std::ops::Range;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::write;
use crate::harness::Cluster;
use crate::kafka::wire::*;

fn naming(places: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = places.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(name(TOPIC));
    FetchRequest::default()
        .with_min_bytes(1)
        .with_topics(vec![topic.with_partitions(partitions.collect())])
}

fn from_the_start(partitions: Range<i32>) -> FetchRequest {
    naming(partitions.map(|partition| (partition, 0)))
}

fn answers(response: FetchResponse) -> Vec<PartitionData> {
    assert_eq!(error(response.error_code), None);
    let topics = response.responses.into_iter();
    topics.flat_map(|topic| topic.partitions).collect()
}

fn indexes(answers: &[PartitionData]) -> Vec<i32> {
    answers.iter().map(|it| it.partition_index).collect()
}

struct Session {
    wire: Wire,
    id: i32,
    epoch: i32,
}

impl Session {
    fn open(cluster: &Cluster, partitions: Range<i32>) -> Self {
        let mut wire = Wire::to_leader(cluster.node(1));
        let request = from_the_start(partitions.clone()).with_session_epoch(0);
        let response = wire.call(BY_NAME, &request);
        let id = response.session_id;
        assert_ne!(id, 0);
        assert_eq!(indexes(&answers(response)), Vec::from_iter(partitions));
        Self { wire, id, epoch: 0 }
    }

    fn send(&mut self, request: FetchRequest) -> i32 {
        self.epoch += 1;
        let request = request.with_session_id(self.id);
        (self.wire).send(BY_NAME, &request.with_session_epoch(self.epoch))
    }

    fn next(&mut self, request: FetchRequest) -> Vec<PartitionData> {
        let sent = self.send(request);
        answers(self.wire.receive(BY_NAME, sent))
    }
}

fn one_node(partitions: u32, flags: &[&str]) -> Cluster {
    let cluster = Cluster::start_with(1, flags);
    cluster.create_topic(TOPIC, partitions);
    cluster
}

#[test]
fn a_session_hears_only_of_the_partitions_that_have_news() {
    let cluster = one_node(200, &[]);
    let mut session = Session::open(&cluster, 0..200);
    assert!(session.next(naming([])).is_empty());

    let waiting = session.send(naming([]).with_max_wait_ms(30_000));
    write(cluster.node(1), TOPIC, 137, "one");
    let news = answers(session.wire.receive(BY_NAME, waiting));
    assert_eq!(indexes(&news), [137]);
    assert_eq!(values(&news[0]), ["one"]);

    let again = session.next(naming([]));
    assert_eq!(values(&again[0]), ["one"], "the client has not moved on");
    assert!(session.next(naming([(137, 1)])).is_empty());

    let forgotten = ForgottenTopic::default().with_topic(name(TOPIC));
    let forgotten = vec![forgotten.with_partitions(vec![5])];
    session.next(naming([]).with_forgotten_topics_data(forgotten));
    write(cluster.node(1), TOPIC, 5, "unheard");
    write(cluster.node(1), TOPIC, 137, "two");
    assert_eq!(indexes(&session.next(naming([]))), [137]);
    let news = session.next(naming([(137, 2), (5, 0)]));
    assert_eq!(values(&news[0]), ["unheard"]);
}

#[test]
fn a_request_out_of_step_with_its_session_is_refused() {
    let cluster = one_node(1, &[]);
    let Session { mut wire, id, .. } = Session::open(&cluster, 0..1);
    let mut ask = |version, id, epoch| {
        let request = FetchRequest::default().with_session_id(id);
        error(
            wire.call(version, &request.with_session_epoch(epoch))
                .error_code,
        )
    };
    assert_eq!(ask(BY_NAME, id, 2), Some(InvalidFetchSessionEpoch));
    assert_eq!(ask(BY_NAME, id ^ 1, 1), Some(FetchSessionIdNotFound));
    assert_eq!(ask(13, id, 1), Some(FetchSessionTopicIdError));
    assert_eq!(ask(BY_NAME, id, 1), None);
    assert_eq!(ask(BY_NAME, id, -1), None);
    assert_eq!(ask(BY_NAME, id, 2), Some(FetchSessionIdNotFound));
}

#[test]
fn a_session_finds_a_topic_empty_once_it_has_been_deleted_and_created_again() {
    let cluster = one_node(1, &[]);
    write(cluster.node(1), TOPIC, 0, "old");
    let mut session = Session::open(&cluster, 0..1);
    assert!(session.next(naming([(0, 1)])).is_empty());

    let waiting = session.send(naming([]).with_max_wait_ms(30_000));
    cluster.node(1).delete("/v1/topics/events").expect(200);
    assert_ne!(
        answers(session.wire.receive(BY_NAME, waiting))[0].error_code,
        0
    );
    let code = |news: Vec<PartitionData>| error(news[0].error_code);
    assert_eq!(
        code(session.next(naming([]))),
        Some(UnknownTopicOrPartition)
    );

    cluster.create_topic(TOPIC, 1);
    Wire::to_leader(cluster.node(1));
    assert_eq!(code(session.next(naming([]))), Some(OffsetOutOfRange));
    write(cluster.node(1), TOPIC, 0, "new");
    assert_eq!(values(&session.next(naming([(0, 0)]))[0]), ["new"]);
}

#[test]
fn partitions_take_turns_when_a_reply_has_room_for_only_one() {
    let cluster = one_node(4, &[]);
    let mut session = Session::open(&cluster, 0..4);
    for partition in 0..4 {
        write(cluster.node(1), TOPIC, partition, "backlog");
    }
    let served = (0..8).map(|_| {
        let mut news = session.next(naming([]).with_max_bytes(1));
        news.retain(|answer| !values(answer).is_empty());
        indexes(&news)
    });
    assert_eq!(Vec::from_iter(served).concat(), [0, 1, 2, 3, 0, 1, 2, 3]);
}

#[test]
fn a_client_that_asks_for_more_than_a_node_sends_starves_no_partition() {
    let cluster = one_node(12, &[]);
    for partition in 0..12 {
        write(cluster.node(1), TOPIC, partition, vec![7; 1_000_000]);
    }
    let mut wire = Wire::to(cluster.node(1));
    let mut served = BTreeSet::new();
    for _ in 0..100 {
        let mut all = answers(wire.call(BY_NAME, &from_the_start(0..12)));
        assert_eq!(indexes(&all), Vec::from_iter(0..12));
        all.retain(|answer| answer.records.as_ref().is_some_and(|it| !it.is_empty()));
        assert!(all.len() < 12);
        served.extend(indexes(&all));
        if served.len() == 12 {
            return;
        }
    }
    panic!("only {served:?} were served");
}

#[test]
fn a_client_that_finds_no_room_for_a_session_is_served_without_one() {
    let cluster = one_node(1, &["--memory-budget", "128MiB"]);
    let mut wire = Wire::to_leader(cluster.node(1));
    let mut open = |closing| {
        let request = from_the_start(0..12_000).with_session_id(closing);
        let response = wire.call(BY_NAME, &request.with_session_epoch(0));
        let id = response.session_id;
        assert_eq!(answers(response).len(), 12_000);
        id
    };
    let first = open(0);
    assert_ne!(first, 0);
    assert_eq!(open(0), 0);
    assert_ne!(open(first), 0);
}
