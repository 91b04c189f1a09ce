//! The HTTP API, used as it is meant to be.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, PATIENCE, request, wait_until};

pub fn values(page: &Value) -> Vec<&str> {
    let records = page["records"].as_array().unwrap().iter();
    records
        .map(|record| record["value"].as_str().unwrap())
        .collect()
}

pub fn read(node: &Node, query: &str) -> Value {
    node.get(&format!("/v1/topics/t/records?{query}"))
        .expect(200)
        .json()
}

pub fn cursor(page: &Value) -> String {
    format!("cursor={}", page["cursor"].as_str().unwrap())
}

pub fn write(node: &Node, records: impl IntoIterator<Item = Value>) -> Value {
    let lines = String::from_iter(records.into_iter().map(|record| format!("{record}\n")));
    node.post("/v1/topics/t/records/batch", lines)
        .expect(200)
        .json()
}

/// The body of a followed read. HTTP/1.0 spares the test the chunked encoding.
pub fn follow(node: &Node, query: &str, headers: &str) -> impl Iterator<Item = String> + use<> {
    let mut socket = TcpStream::connect(node.http).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(
        socket,
        "GET /v1/topics/t/records?{query} HTTP/1.0\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("200"));
    lines.find(String::is_empty);
    lines
}

#[test]
fn a_topic_is_served_by_every_node_from_its_creation_to_its_deletion() {
    let cluster = Cluster::start(3);
    let [a, b, c] = [1, 2, 3].map(|id| cluster.node(id));
    let asked = r#"{"name": "t", "partitions": 2, "config": {"max.message.bytes": 5000}}"#;
    let topic = a.post("/v1/topics", asked).expect(201).json();
    assert_eq!(
        (&topic["replicas"], &topic["max_batch_bytes"]),
        (&json!(3), &json!(5000))
    );
    assert_eq!(
        b.post("/v1/topics", asked).expect(409).json()["code"],
        "topic_exists"
    );
    assert_eq!(c.get("/v1/topics").json(), json!({"topics": [topic]}));

    for (offset, node) in cluster.nodes.iter().enumerate() {
        let written = node
            .post("/v1/topics/t/records?partition=1", "x")
            .expect(200);
        assert_eq!(written.json(), json!({"partition": 1, "offset": offset}));
        assert!(
            cluster
                .nodes
                .iter()
                .all(|node| values(&read(node, "")).len() == offset + 1)
        );
    }
    let partition = b.get("/v1/topics/t").json()["partitions"][1].take();
    assert_eq!(
        (&partition["start_offset"], &partition["end_offset"]),
        (&json!(0), &json!(3))
    );
    assert!(
        partition["replicas"]
            .as_array()
            .unwrap()
            .contains(&partition["leader"])
    );

    let old = cursor(&read(a, ""));
    c.delete("/v1/topics/t").expect(200);
    c.get("/v1/topics/t/records").expect(404);
    cluster.create_topic("t", 2);
    assert_eq!(values(&read(b, "")), [""; 0]);
    b.get(&format!("/v1/topics/t/records?{old}")).expect(410);
}

#[test]
fn bytes_nulls_and_repeated_headers_come_back_unchanged() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let value = b"<script>\xff\x00\r\n";
    node.post("/v1/topics/t/records?key=%FF%2B+", value)
        .expect(200);
    let raw = node.get("/v1/topics/t/partitions/0/records/0").expect(200);
    assert_eq!(raw.body, &value[..]);
    assert_eq!(raw.headers["content-type"], "application/octet-stream");
    assert_eq!(raw.headers["x-content-type-options"], "nosniff");
    assert_eq!(read(node, "")["records"][0]["key_base64"], "/ysg");

    let headers = json!([
        {"key": "h", "value": "1"}, {"key": "h", "value": null}, {"key": "", "value_base64": "/w=="},
    ]);
    let records = [
        json!({"partition": 0, "offset": 1, "timestamp": 5, "key": "", "value": null, "headers": headers}),
        json!({"partition": 0, "offset": 2, "timestamp": 4, "key": null, "value": "", "headers": []}),
    ];
    let ranges = json!([{"partition": 0, "offset": 1, "count": 2}]);
    assert_eq!(
        write(node, records.clone()),
        json!({"written": 2, "ranges": ranges})
    );
    assert_eq!(read(node, "from=1")["records"], json!(records));
    for (offset, status) in [(1, 204), (2, 200), (3, 404), (4, 404)] {
        node.get(&format!("/v1/topics/t/partitions/0/records/{offset}"))
            .expect(status);
    }
}

#[test]
fn a_read_begins_where_it_is_asked_to() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let records = [("a", 1000), ("b", 2000), ("c", 3000)];
    write(
        node,
        records.map(|(value, time)| json!({"value": value, "timestamp": time})),
    );
    for (from, expected) in [
        ("start", "abc"),
        ("end", ""),
        ("1", "bc"),
        ("-1", "c"),
        ("-9", "abc"),
        ("@1001", "bc"),
        ("@1970-01-01T00:00:03Z", "c"),
        ("@3001", ""),
    ] {
        assert_eq!(
            values(&read(node, &format!("from={from}"))).concat(),
            expected,
            "{from}"
        );
    }
    node.get("/v1/topics/t/records?from=4").expect(416);
}

#[test]
fn a_cursor_passed_from_node_to_node_reads_each_record_once_and_each_key_in_order() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 5);
    let record = |n: usize| json!({"key": (n % 20).to_string(), "value": n.to_string()});
    write(cluster.node(1), (0..200).map(record));
    let mut seen = Vec::new();
    let mut position = String::new();
    for node in cluster.nodes.iter().cycle() {
        let page = read(node, &format!("limit=7&{position}"));
        seen.extend(
            values(&page)
                .iter()
                .map(|value| value.parse::<usize>().unwrap()),
        );
        position = cursor(&page);
        if page["caught_up"] == true {
            break;
        }
    }
    let mut expected = Vec::from_iter(0..200);
    expected.sort_by_key(|n| n % 20);
    seen.sort_by_key(|n| n % 20);
    assert_eq!(seen, expected);
}

#[test]
fn a_long_poll_on_a_follower_returns_the_next_record() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let leader = cluster.leader("t", 0);
    let follower = cluster.other_than(leader.id);
    let position = cursor(&read(follower, "from=end&wait_ms=50"));
    std::thread::scope(|scope| {
        let poll = scope.spawn(|| read(follower, &format!("{position}&wait_ms=50000")));
        leader.post("/v1/topics/t/records", "news").expect(200);
        assert_eq!(values(&poll.join().unwrap()), ["news"]);
    });
}

#[test]
fn json_lines_follow_the_log_until_their_limit() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    node.post("/v1/topics/t/records", "old").expect(200);
    let lines = follow(node, "limit=2", "Accept: application/x-ndjson");
    let mut records = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
    assert_eq!(records.next().unwrap()["value"], "old");
    write(node, ["new", "unread"].map(|value| json!({"value": value})));
    assert_eq!(records.next().unwrap()["value"], "new");
    assert_eq!(records.next(), None);

    let url = node.url("/v1/topics/t/records?wait_ms=0");
    let all = request("GET", &url, &[("accept", "application/x-ndjson")], b"").unwrap();
    assert_eq!(all.text().lines().count(), 3);
}

#[test]
fn an_event_stream_resumes_after_the_last_event_that_was_seen() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let mut events = follow(node, "from=end", "Accept: text/event-stream");
    write(node, ["a", "b"].map(|value| json!({"value": value})));
    let first = events.find(|line| line.starts_with("data: ")).unwrap();
    assert!(first.contains(r#""value":"a""#), "{first}");
    let id = events.next().unwrap().replace("id: ", "Last-Event-ID: ");
    assert_eq!(events.next().unwrap(), "");

    let mut events = follow(
        node,
        "from=end",
        &format!("Accept: text/event-stream\r\n{id}"),
    );
    let next = events.find(|line| line.starts_with("data: ")).unwrap();
    assert!(next.contains(r#""value":"b""#), "{next}");
    assert!(node.terminate().success());
    assert!(events.any(|line| line == "event: error"));
}

#[test]
fn a_partition_that_is_down_is_an_error_and_never_the_end() {
    let cluster = Cluster::start(3);
    let asked = r#"{"name": "t", "partitions": 3, "replicas": 1}"#;
    cluster.node(1).post("/v1/topics", asked).expect(201);
    let lost = cluster.leader("t", 1);
    let node = cluster.other_than(lost.id);
    let position = cursor(&read(node, ""));
    lost.kill();
    wait_until("the loss to be seen", || node.leader_of("t", 1).is_none());

    std::thread::scope(|scope| {
        for query in ["", &position] {
            scope.spawn(move || {
                let problem = node
                    .get(&format!("/v1/topics/t/records?{query}"))
                    .expect(503)
                    .json();
                assert!(
                    problem["message"]
                        .as_str()
                        .unwrap()
                        .starts_with("partition 1: ")
                );
            });
        }
        scope.spawn(|| {
            let consumed = node.cli(&["consume", "t", "-e", "--retry-for", "0s"], b"");
            assert_eq!(consumed.code, Some(1));
            assert!(consumed.stderr.contains("partition 1"), "{consumed:?}");
        });
        let lines = "{\"partition\": 0}\n{\"partition\": 1}\n";
        let problem = node
            .post("/v1/topics/t/records/batch", lines)
            .expect(503)
            .json();
        let expected = json!([
            {"outcome": "written", "partition": 0, "offset": 0},
            {"outcome": "not_written", "partition": 1},
        ]);
        assert_eq!(
            (&problem["records"], &problem["outcome"]),
            (&expected, &json!("unknown"))
        );
    });
    let described = node.get("/v1/topics/t").expect(200).json();
    assert_eq!(described["partitions"][0]["end_offset"], 1);
    assert_eq!(described["partitions"][1]["end_offset"], Value::Null);
}

#[test]
fn a_write_without_a_majority_is_refused() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let leader = cluster.leader("t", 0);
    cluster
        .nodes
        .iter()
        .filter(|node| node.id != leader.id)
        .for_each(Node::kill);
    let problem = leader.post("/v1/topics/t/records", "x").expect(503).json();
    assert_eq!(problem["retriable"], true);
    assert!(["unknown", "not_written"].contains(&problem["outcome"].as_str().unwrap()));
    wait_until("the node to stop being ready", || {
        leader.get("/health/ready").status == 503
    });
}

#[test]
fn a_body_of_unknown_length_is_taken_whole() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let mut socket = TcpStream::connect(node.http).unwrap();
    let head = "POST /v1/topics/t/records HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n";
    write!(socket, "{head}Transfer-Encoding: chunked\r\n\r\n").unwrap();
    let chunk = "x".repeat(0x10000);
    (0..48).for_each(|_| write!(socket, "10000\r\n{chunk}\r\n").unwrap());
    write!(socket, "0\r\n\r\n").unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert!(node.get("/v1/topics/t/partitions/0/records/0").body == chunk.repeat(48));
}

#[test]
fn an_injected_panic_stops_a_node_that_allows_drills() {
    let cluster = Cluster::start_with(1, &["--allow-drills"]);
    let fault = br#"{"fault": "panic_actor", "duration_ms": 0}"#;
    // The node may be gone before it has replied.
    let _ = cluster.node(1).try_request("POST", "/v1/faults", fault);
    assert!(!cluster.node(1).wait_for_exit().success());
}

#[test]
fn metrics_count_requests_by_route_and_describe_the_process() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    node.get("/v1/topics/secret-name").expect(404);
    let text = node.get("/metrics").text();
    assert!(text.contains(r#"route="/v1/topics/{topic}""#) && !text.contains("secret-name"));
    assert!(node.metric("process_start_time_seconds") > 0.0);
}
