//! The HTTP API, given bad requests and bad clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Cluster, Node, PATIENCE, request, wait_until};

fn end_offset(node: &Node) -> i64 {
    node.get("/v1/topics/t").json()["partitions"][0]["end_offset"]
        .as_i64()
        .unwrap()
}

fn send(node: &Node, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(node.http).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

fn status(socket: &mut TcpStream) -> String {
    let mut line = [0; 12];
    socket.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

#[test]
fn a_bad_request_is_told_what_is_wrong_and_stores_nothing() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    node.post(
        "/v1/topics",
        r#"{"name": "t", "config": {"max.message.bytes": "200"}}"#,
    )
    .expect(201);
    cluster.create_topic("events", 1);
    let large = "x".repeat(199);
    let large_second = format!("{{}}\n{{\"value\": \"{large}\"}}");
    for (call, body, status, said) in [
        ("POST /v1/topics", "name=t", 400, "JSON object"),
        (
            "POST /v1/topics",
            r#"{"name": "u", "partition": 2}"#,
            400,
            "unknown field",
        ),
        (
            "POST /v1/topics",
            r#"{"name": "a/b"}"#,
            400,
            "invalid_topic_name",
        ),
        (
            "POST /v1/topics",
            r#"{"name": "u", "replicas": 2}"#,
            400,
            "invalid_replicas",
        ),
        (
            "POST /v1/topics",
            r#"{"name": "u", "config": {"colour": 1}}"#,
            400,
            "colour",
        ),
        ("POST /v1/topics/evnets/records", "x", 404, "Did you mean"),
        (
            "POST /v1/topics/t/records?partition=1",
            "x",
            404,
            "unknown_partition",
        ),
        (
            "POST /v1/topics/t/records?partiton=0",
            "x",
            400,
            "Did you mean partition?",
        ),
        ("POST /v1/topics/t/records", &large, 413, "too_large"),
        (
            "POST /v1/topics/t/records/batch",
            "{}\n{\"value\": 1}",
            400,
            "line 2",
        ),
        (
            "POST /v1/topics/t/records/batch",
            &large_second,
            413,
            "line 2",
        ),
        (
            "POST /v1/faults",
            r#"{"fault": "hang_disk", "duration_ms": 1}"#,
            400,
            "allow-drills",
        ),
        ("PUT /v1/topics/t", "", 405, "wrong_method"),
        ("GET /v1/topics/t/records?cursor=abc", "", 400, "cursor"),
        (
            "GET /v1/topics/t/records?from=yesterday",
            "",
            400,
            "expected start, end",
        ),
        ("GET /v1/topics/t/records?limit=0", "", 400, "limit"),
        (
            "GET /v1/topics/t/partitions/0/records/-1",
            "",
            400,
            "the offset",
        ),
        ("GET /v2", "", 404, "unknown_path"),
    ] {
        let (method, path) = call.split_once(' ').unwrap();
        let reply = node
            .try_request(method, path, body.as_bytes())
            .unwrap()
            .expect(status);
        assert!(reply.text().contains(said), "{call}: {}", reply.text());
        let problem = reply.json();
        assert_eq!(problem["retriable"], false);
        assert!(
            problem["hint"]
                .as_str()
                .is_some_and(|hint| !hint.is_empty())
        );
        assert_eq!(
            problem["outcome"].as_str(),
            (method != "GET").then_some("not_written")
        );
    }
    assert_eq!(end_offset(node), 0);
}

#[test]
fn a_body_that_is_cut_short_or_absurdly_long_stores_nothing() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let post = "POST /v1/topics/t/records HTTP/1.1\r\nHost: localhost\r\nContent-Length:";
    let mut absurd = send(node, &format!("{post} 999999999999\r\n\r\n"));
    assert_eq!(status(&mut absurd), "413");
    let mut short = send(node, &format!("{post} 10\r\n\r\nhalf"));
    short.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(status(&mut short), "400");
    assert_eq!(end_offset(node), 0);
}

#[test]
fn an_empty_parameter_is_not_taken_for_a_missing_one() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    node.post("/v1/groups/g/poll", r#"{"topic": "t"}"#)
        .expect(200);
    for (method, path) in [
        ("GET", "topics/t/records?cursor="),
        ("GET", "topics/t/records?from="),
        ("POST", "topics/t/records?partition="),
        ("DELETE", "groups/g?dry_run="),
    ] {
        let reply = node.try_request(method, &format!("/v1/{path}"), b"");
        assert!(reply.unwrap().expect(400).text().contains("is empty"));
    }
}

#[test]
fn a_proxy_may_use_a_name_that_is_listed() {
    let cluster = Cluster::start_with(1, &["--http-hosts", "Proxy.Example"]);
    let url = cluster.node(1).url("/v1/topics");
    let status = |host| request("GET", &url, &[("host", host)], b"").unwrap().status;
    assert_eq!(["proxy.example", "rebound.example"].map(status), [200, 403]);
}

#[test]
fn a_web_page_elsewhere_can_neither_write_nor_read() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let url = node.url("/v1/topics/t/records");
    for header in [
        ("origin", "https://page.example"),
        ("host", "rebound.example"),
    ] {
        request("POST", &url, &[header], b"x").unwrap().expect(403);
        request("GET", &url, &[header], b"").unwrap().expect(403);
    }
    assert_eq!(end_offset(node), 0);
    request("POST", &url, &[("origin", &node.url(""))], b"x")
        .unwrap()
        .expect(200);
}

#[test]
fn a_connection_past_the_limit_is_refused_until_one_closes() {
    let cluster = Cluster::start_with(1, &["--max-connections", "8"]);
    let node = cluster.node(1);
    let mut open = Vec::new();
    wait_until("a refusal", || {
        let mut socket = send(node, "GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let is_refused = status(&mut socket) == "503";
        open.extend((!is_refused).then_some(socket));
        is_refused
    });
    assert!(open.len() <= 8);
    drop(open);
    node.wait_until_ready();
}

#[test]
fn clients_that_stall_neither_stop_others_nor_exhaust_memory() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let value = vec![0xff; 6 << 20];
    node.post("/v1/topics/t/records", &value).expect(200);

    let tail = "/v1/topics/t/records HTTP/1.1\r\nHost: localhost\r\n";
    let half_sent = format!("POST {tail}Content-Length: 8000000\r\n\r\nhalf");
    let stalled = (0..100).flat_map(|_| {
        [
            send(node, &half_sent),
            send(node, &format!("GET {tail}\r\n")),
        ]
    });
    let stalled = Vec::from_iter(stalled);
    let mut most_bytes = 0;
    wait_until("stalled clients to be cut off", || {
        let offset = node
            .post("/v1/topics/t/records", "small")
            .expect(200)
            .json()["offset"]
            .take();
        let page = node
            .get(&format!("/v1/topics/t/records?from={offset}"))
            .expect(200)
            .json();
        assert_eq!(page["records"][0]["value"], "small");
        most_bytes = most_bytes.max(node.resident_bytes());
        node.metric("plait_stalled_clients_closed_total") >= 40.0
    });
    assert!(most_bytes < 512 << 20, "{} MiB", most_bytes >> 20);
    drop(stalled);
    assert!(node.wait_for_ok("/v1/topics/t/partitions/0/records/0").body == value);
}
