//! Reading over HTTP: stored batches, huge records, lost cursors, and streams that outlive nodes.

use std::io::Read;
use std::net::TcpStream;

use bytes::Bytes;
use plait::client::{BUNDLE_TYPE, Bundle};
use plait::record::{Batch, Record};
use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Reply, request};
use crate::http_api::{cursor, follow, read, values, write};

fn record(value: impl Into<Bytes>) -> Record {
    Record {
        value: Some(value.into()),
        ..Record::default()
    }
}

fn zstd_batch(records: &[Record]) -> Vec<u8> {
    let plain = Batch::build(records, None);
    let (head, records) = plain.bytes().split_at(Batch::HEADER_BYTES);
    let mut batch = [head, &zstd::encode_all(records, 1).unwrap()].concat();
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[22] = 4;
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

fn post_bundle(node: &Node, runs: Value, batches: &[u8]) -> Reply {
    let body = [format!("{}\n", json!({"runs": runs})).as_bytes(), batches].concat();
    let url = node.url("/v1/topics/t/records/batch");
    request("POST", &url, &[("content-type", BUNDLE_TYPE)], &body).unwrap()
}

fn post_batch(node: &Node, batch: &[u8]) -> Reply {
    post_bundle(node, json!([{"partition": 0, "bytes": batch.len()}]), batch)
}

#[test]
fn kafka_batches_are_checked_stored_and_served_as_they_are() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 2);
    let batch = zstd_batch(&["a", "b", "c"].map(record));
    let mut damaged = batch.clone();
    *damaged.last_mut().unwrap() ^= 1;
    let run = |partition| json!({"partition": partition, "bytes": batch.len()});
    for (runs, second, status, said) in [
        (json!([run(0), run(1)]), &damaged[..], 400, "checksum"),
        (json!([run(0), run(2)]), &batch, 404, "no partition 2"),
        (json!([run(0), run(1)]), &batch[1..], 400, "the runs list"),
        (
            json!([run(0), {"bytes": -1}]),
            &batch,
            400,
            "the line before",
        ),
    ] {
        let refusal = post_bundle(node, runs, &[&batch, second].concat()).expect(status);
        assert!(refusal.text().contains(said), "{}", refusal.text());
    }
    let written = post_batch(node, &batch.repeat(2)).expect(200).json();
    assert_eq!(
        written["ranges"][1],
        json!({"partition": 0, "offset": 3, "count": 3})
    );

    let url = node.url("/v1/topics/t/records?partition=0&from=1&limit=1");
    let reply = request("GET", &url, &[("accept", BUNDLE_TYPE)], b"").unwrap();
    let bundle = Bundle::parse(reply.expect(200).body).unwrap();
    let rest = format!("cursor={}", bundle.manifest.cursor.as_ref().unwrap());
    let (run, stored) = bundle.into_runs().next().unwrap();
    assert_eq!(run.offset.unwrap().0, 1);
    assert_eq!(stored[Batch::HEADER_BYTES..], batch[Batch::HEADER_BYTES..]);
    assert_eq!(values(&read(node, &rest)), ["a", "b", "c"]);
}

#[test]
fn a_huge_compressed_record_is_read_in_every_way_within_bounded_memory() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let huge = Bytes::from(vec![7; 100_000_000]);
    post_batch(node, &zstd_batch(&[record(huge.clone())])).expect(200);
    let path = "/v1/topics/t/partitions/0/records/0";
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                let mut socket = TcpStream::connect(node.http).unwrap();
                let asked = format!("GET {path} HTTP/1.0\r\n\r\n");
                std::io::Write::write_all(&mut socket, asked.as_bytes()).unwrap();
                // On a busy machine some are refused or cut off, which also bounds memory.
                let _ = std::io::copy(&mut Read::by_ref(&mut socket), &mut std::io::sink());
            });
        }
    });
    assert!(node.wait_for_ok(path).body == huge);

    // Its characters straddle the pieces that it is sent in.
    let text = "é\"€\n".repeat(700_000);
    let mixed = Record {
        key: Some(vec![0xff; 100_000].into()),
        headers: vec![("h".into(), None), ("h".into(), Some(Bytes::new()))],
        ..record(text.clone())
    };
    let batch = zstd_batch(&[record("before"), mixed, record("after")]);
    post_batch(node, &batch).expect(200);
    let page = read(node, &cursor(&read(node, "from=1")));
    let got = &page["records"][0];
    assert!(got["value"] == text && got["key_base64"] == "////".repeat(33_333) + "/w==");
    assert_eq!(
        got["headers"],
        json!([{"key": "h", "value": null}, {"key": "h", "value": ""}])
    );
    assert_eq!(values(&read(node, &cursor(&page))), ["after"]);

    let as_json = node.get("/v1/topics/t/records").expect(200).body;
    assert!(as_json.len() > huge.len() / 3 * 4 && as_json.ends_with(b"false}\n"));
    let printed = node.cli(&["consume", "t", "-e"], b"").success().stdout;
    assert!(printed == [&huge[..], b"\nbefore\n", text.as_bytes(), b"\nafter\n"].concat());
    let peak_bytes = node.peak_resident_bytes();
    assert!(peak_bytes < 200 << 20, "{} MiB", peak_bytes >> 20);
}

#[test]
fn a_cursor_takes_in_new_partitions_and_is_gone_once_its_next_record_is() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    write(node, ["a", "b", "c"].map(|value| json!({"value": value})));
    let place = cursor(&read(node, "limit=1"));
    let more = json!({"total": 2}).to_string();
    node.post("/v1/topics/t/partitions", more).expect(200);
    write(node, [json!({"value": "new", "partition": 1})]);
    assert_eq!(values(&read(node, &place)), ["b", "c", "new"]);

    node.delete("/v1/topics/t/partitions/0/records?before=2")
        .expect(200);
    for accept in ["application/json", "text/event-stream", BUNDLE_TYPE] {
        let url = node.url(&format!("/v1/topics/t/records?{place}"));
        let reply = request("GET", &url, &[("accept", accept)], b"").unwrap();
        assert_eq!(reply.expect(410).json()["code"], "offset_gone");
    }
    for (offset, status, code) in [(1, 410, "offset_gone"), (9, 404, "unknown_offset")] {
        let reply = node.get(&format!("/v1/topics/t/partitions/0/records/{offset}"));
        assert_eq!(reply.expect(status).json()["code"], code);
    }
}

#[test]
fn json_lines_resume_from_their_header_or_from_a_line_and_can_be_written_back() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 65);
    let lines = |query: &str| {
        let url = node.url(&format!("/v1/topics/t/records?wait_ms=0&{query}"));
        let reply = request("GET", &url, &[("accept", "application/x-ndjson")], b"");
        reply.unwrap().expect(200)
    };
    let parsed = |reply: &Reply| -> Vec<Value> {
        let each = serde_json::Deserializer::from_slice(&reply.body).into_iter();
        each.map(Result::unwrap).collect()
    };
    // With more than 64 partitions, only a page's last line has a cursor.
    for (partitions, has_each) in [("0", true), ("0-", false)] {
        let nothing = lines(&format!("from=end&partition={partitions}"));
        let place = nothing.headers["plait-cursor"].to_str().unwrap();
        write(
            node,
            ["a", "b", "c"].map(|value| json!({"value": value, "partition": 0})),
        );
        let some = lines(&format!("cursor={place}&limit=2"));
        let [a, b] = &parsed(&some)[..] else {
            panic!("{some:?}")
        };
        assert_eq!(
            (&a["value"], a["cursor"].is_string()),
            (&json!("a"), has_each)
        );
        let rest = parsed(&lines(&cursor(b)));
        assert_eq!((rest.len(), &rest[0]["value"]), (1, &json!("c")));
        node.post("/v1/topics/t/records/batch", &some.body)
            .expect(200);
    }
}

#[test]
fn an_event_stream_outlives_a_leader_and_resumes_after_its_own_node() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 3);
    let (mut resume, mut seen, mut sent) = (String::new(), Vec::new(), Vec::new());
    for id in 1..=3 {
        let (node, other) = (cluster.node(id), cluster.node(id % 3 + 1));
        let mut events = follow(node, "", &format!("Accept: text/event-stream{resume}"));
        let mut send = || {
            let numbers = sent.len()..sent.len() + 9;
            sent.extend(numbers.clone());
            write(
                node,
                numbers.map(|n| json!({"value": n.to_string(), "partition": n % 3})),
            );
        };
        send();
        other.kill();
        send();
        // The rest are left for the next node to send.
        let count = if id == 3 { sent.len() } else { sent.len() - 4 };
        while seen.len() < count {
            let line = events.next().unwrap();
            assert!(!line.starts_with("event: error"));
            if let Some(data) = line.strip_prefix("data: ") {
                let record: Value = serde_json::from_str(data).unwrap();
                seen.push(record["value"].as_str().unwrap().parse::<usize>().unwrap());
                resume = events
                    .next()
                    .unwrap()
                    .replace("id: ", "\r\nLast-Event-ID: ");
            }
        }
        node.kill();
        cluster.start_all();
    }
    seen.sort_by_key(|number| number % 3);
    sent.sort_by_key(|number| number % 3);
    assert_eq!(seen, sent);
}
