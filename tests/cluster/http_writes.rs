//! Writing over HTTP exactly once: idempotency keys, expected offsets, and failovers.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Process, Reply, plait, request, wait_until};

fn post(node: &Node, path: &str, key: &str, body: &str) -> reqwest::Result<Reply> {
    let url = node.url(&format!("/v1/topics/t/records{path}"));
    let headers = Vec::from_iter((!key.is_empty()).then_some(("idempotency-key", key)));
    request("POST", &url, &headers, body.as_bytes())
}

/// Each value in the topic, with its partition and offset. None may be there twice.
fn stored(cluster: &Cluster) -> BTreeMap<String, Value> {
    let dump = cluster.cli(&["consume", "t", "-e", "--json"], b"");
    let mut places = BTreeMap::new();
    for line in dump.success().text().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        let place = json!({"partition": record["partition"], "offset": record["offset"]});
        let value = record["value"].as_str().unwrap();
        assert_eq!(places.insert(value.to_owned(), place), None, "{value}");
    }
    places
}

/// Waits until `count` has gone up by this much.
fn await_progress(count: &AtomicUsize, more: usize) {
    let goal = count.load(Relaxed) + more;
    wait_until("writes to go on", || count.load(Relaxed) >= goal);
}

/// Stops the writers even if the test fails, or their scope would never end.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_key_is_honoured_through_any_node_after_a_restart_a_refill_and_new_partitions() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 3);
    let lines = |n| {
        String::from_iter((0..9).map(|k| {
            format!(
                "{}\n",
                json!({"key": format!("{k}"), "value": format!("batch {n} {k}")})
            )
        }))
    };
    let requests = Vec::from_iter((0..4).flat_map(|n| {
        [
            (String::new(), format!("keyless {n}")),
            (format!("?key={n}"), format!("keyed {n}")),
            ("/batch".into(), lines(n)),
        ]
    }));
    let send_all = |node: &Node| {
        let each = requests.iter().enumerate().map(|(key, (path, body))| {
            let reply = post(node, path, &key.to_string(), body).unwrap();
            reply.expect(200).json()
        });
        Vec::from_iter(each)
    };
    let first = send_all(cluster.node(1));
    assert_eq!(send_all(cluster.node(2)), first);

    let more = json!({"total": 7}).to_string();
    cluster
        .node(1)
        .post("/v1/topics/t/partitions", more)
        .expect(200);
    cluster.kill_all();
    cluster.start_all();
    assert_eq!(send_all(cluster.node(3)), first);

    // A node without its data is refilled from a snapshot, and then leads.
    let wiped = cluster.node(3);
    wiped.kill();
    std::fs::remove_dir_all(&wiped.data_dir).unwrap();
    cluster.start_all();
    for partition in 0..3 {
        let path = format!("/v1/topics/t/partitions/{partition}/leader");
        wait_until("the refilled node to lead", || {
            wiped.post(&path, r#"{"node": 3}"#).status == 200
        });
    }
    assert_eq!(send_all(wiped), first);

    for (path, body) in [
        ("", "other"),
        ("?key=x", "keyless 0"),
        ("/batch", &lines(9)),
    ] {
        for key in ["0", "1", "2"] {
            let problem = post(wiped, path, key, body).unwrap().expect(422).json();
            assert_eq!(problem["outcome"], "not_written");
        }
    }
    assert_eq!(stored(&cluster).len(), 4 * 11);
}

#[test]
fn of_writers_that_expect_the_same_offset_exactly_one_wins() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 2);
    for offset in 0..3 {
        let path = &format!("?partition=1&expected_offset={offset}");
        let replies = std::thread::scope(|scope| {
            let racers = Vec::from_iter(cluster.nodes.iter().cycle().take(6).map(|node| {
                scope.spawn(move || post(node, path, "", &format!("{offset}")).unwrap())
            }));
            Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
        });
        let (won, lost): (Vec<_>, _) = replies.into_iter().partition(|it| it.status == 200);
        assert_eq!((won.len(), &won[0].json()["offset"]), (1, &json!(offset)));
        for reply in lost {
            assert_eq!(reply.expect(412).json()["end_offset"], offset + 1);
        }
    }
    let (node, lines) = (cluster.node(1), "{\"value\":\"a\"}\n{\"value\":\"b\"}");
    let batch = |query: &str| post(node, &format!("/batch?{query}"), "k", lines).unwrap();
    batch("expected_offset=3").expect(400);
    let stale = post(node, "/batch?partition=1&expected_offset=2", "other", lines);
    stale.unwrap().expect(412);
    let written = batch("partition=1&expected_offset=3").expect(200).json();
    assert_eq!(batch("partition=1&expected_offset=3").json(), written);
    assert_eq!(stored(&cluster).len(), 5);
}

#[test]
fn a_key_is_bound_to_its_expected_offset() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 1);
    let status = |query| post(cluster.node(1), query, "key", "v").unwrap().status;
    let queries = [
        "?expected_offset=0",
        "?expected_offset=0",
        "?expected_offset=1",
        "",
    ];
    assert_eq!(queries.map(status), [200, 200, 422, 422]);
}

#[test]
fn a_node_hides_the_death_of_a_leader_from_writers_without_keys() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let mut acknowledged = BTreeMap::new();
    for round in 0..3 {
        let leader = cluster.leader("t", 0);
        let node = cluster.other_than(leader.id);
        let (count, stop) = (&AtomicUsize::new(0), &AtomicBool::new(false));
        std::thread::scope(|scope| {
            let write = move || {
                let value = format!("{round} {}", count.fetch_add(1, Relaxed));
                let place = post(node, "", "", &value).unwrap().expect(200).json();
                (value, place)
            };
            let writer =
                move || Vec::from_iter(std::iter::from_fn(|| (!stop.load(Relaxed)).then(write)));
            let writers = Vec::from_iter((0..8).map(|_| scope.spawn(writer)));
            let stopper = Stop(stop);
            await_progress(count, 50);
            // A frozen leader takes writes and never answers, so their outcome is sure to be unknown.
            if round == 0 {
                leader.freeze()
            } else {
                leader.kill()
            }
            await_progress(count, 50);
            drop(stopper);
            acknowledged.extend(writers.into_iter().flat_map(|it| it.join().unwrap()));
        });
        if round == 0 {
            leader.thaw();
        }
        cluster.start_all();
    }
    assert_eq!(stored(&cluster), acknowledged);
}

#[test]
fn writers_with_keys_lose_and_repeat_nothing_whichever_node_dies() {
    let cluster = &Cluster::start(3);
    cluster.create_topic("t", 3);
    let (count, stop) = (&AtomicUsize::new(0), &AtomicBool::new(false));
    let write = move || {
        let number = count.fetch_add(1, Relaxed);
        let (path, value) = (format!("?key={}", number % 5), number.to_string());
        let mut nodes = cluster.nodes.iter().cycle().skip(number % 3).take(300);
        // Only a node that is dead or starting may fail to give an answer.
        let answer = |node| {
            let reply = post(node, &path, &value, &value).ok()?;
            let is_starting = ["joining", "not_ready"]
                .iter()
                .any(|it| reply.json()["code"] == *it);
            (!is_starting).then(|| reply.expect(200).json())
        };
        let place = nodes.find_map(answer).unwrap();
        (value, place)
    };
    let acknowledged = std::thread::scope(|scope| {
        let writer =
            move || Vec::from_iter(std::iter::from_fn(|| (!stop.load(Relaxed)).then(write)));
        let writers = Vec::from_iter((0..8).map(|_| scope.spawn(writer)));
        let stopper = Stop(stop);
        for partition in 0..3 {
            await_progress(count, 40);
            cluster.leader("t", partition).kill();
            await_progress(count, 40);
            cluster.start_all();
        }
        drop(stopper);
        BTreeMap::from_iter(writers.into_iter().flat_map(|it| it.join().unwrap()))
    });
    assert_eq!(stored(cluster), acknowledged);
}

#[test]
fn produce_rides_through_the_death_of_each_node_in_order() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 1);
    let urls = Vec::from_iter(cluster.nodes.iter().map(|node| node.url("")));
    let mut command = plait();
    command.args(["produce", "t", "--url", &urls.join(",")]);
    let mut producer = Process(command.stdin(Stdio::piped()).spawn().unwrap());
    let mut input = producer.0.stdin.take().unwrap();
    let (mut sent, mut number) = (Vec::new(), 0);
    // More than a window of requests, so that each kill finds some in flight.
    let mut send = || {
        let start = sent.len();
        for _ in 0..2000 {
            writeln!(sent, "{number:4000}").unwrap();
            number += 1;
        }
        input.write_all(&sent[start..]).unwrap();
    };
    for node in &cluster.nodes {
        send();
        node.kill();
        send();
        cluster.start_all();
    }
    drop(input);
    assert!(producer.wait().success());
    assert!(cluster.cli(&["consume", "t", "-e"], b"").success().stdout == sent);
}
