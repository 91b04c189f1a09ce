//! Work queues over HTTP and on the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use plait::ids::Timestamp;
use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Reply, wait_for, wait_until};

fn post(node: &Node, action: &str, body: Value) -> Reply {
    node.post(&format!("/v1/queues/q/{action}"), body.to_string())
}

fn receive(node: &Node, mut body: Value) -> Vec<Value> {
    body["topic"] = "t".into();
    let page = post(node, "receive", body).expect(200).json();
    page["records"].as_array().unwrap().clone()
}

/// Waits for this many, and sorts them by value.
fn gather(node: &Node, count: usize) -> Vec<Value> {
    let mut jobs = Vec::new();
    wait_until("the jobs", || {
        jobs.extend(receive(node, json!({"limit": 10_000, "wait_ms": 1000})));
        jobs.len() >= count
    });
    jobs.sort_by_key(|job| job["value"].to_string());
    jobs
}

fn settle(node: &Node, action: &str, jobs: &[Value]) -> Reply {
    post(node, action, json!({"receipts": field(jobs, "receipt")}))
}

fn field(jobs: &[Value], name: &str) -> Value {
    jobs.iter().map(|job| job[name].clone()).collect()
}

fn write(node: &Node, records: impl IntoIterator<Item = Value>) {
    let lines = String::from_iter(records.into_iter().map(|record| format!("{record}\n")));
    node.post("/v1/topics/t/records/batch", lines).expect(200);
}

fn values<const N: usize>(values: [&str; N]) -> [Value; N] {
    values.map(|value| json!({"value": value}))
}

/// Waits until the queue's description has these fields.
fn await_figures(node: &Node, wanted: Value) -> Value {
    wait_for(&format!("the queue to have {wanted}"), || {
        let queue = node.get("/v1/queues/q").json();
        let mut wanted = wanted.as_object().unwrap().iter();
        match wanted.all(|(name, value)| queue[name] == *value) {
            true => Ok(queue),
            false => Err(queue),
        }
    })
}

fn letters(cluster: &Cluster) -> Vec<Value> {
    let text = cluster
        .cli(&["consume", "q.dlq", "-e", "--json"], b"")
        .success()
        .text();
    Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()))
}

fn header<'a>(record: &'a Value, name: &str) -> &'a str {
    let mut headers = record["headers"].as_array().unwrap().iter();
    let found = headers.find(|header| header["key"] == format!("__dlq.errors.{name}"));
    found.unwrap()["value"].as_str().unwrap()
}

#[test]
fn a_job_is_leased_retried_buried_and_redriven_through_any_node() {
    let cluster = Cluster::start(3);
    let [one, two, three] = [1, 2, 3].map(|id| cluster.node(id));
    cluster.create_topic("t", 1);
    let config = json!({"config": {"share.delivery.count.limit": 2}});
    post(one, "config", config).expect(200);
    write(one, values(["a", "b", "c", "d"]));

    let a = receive(one, json!({"lease_ms": 100}));
    let rest = receive(two, json!({"limit": 3, "lease_ms": 600_000}));
    assert_eq!((a.len(), &a[0]["delivery_count"]), (1, &json!(1)));
    let (again, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|job| job["value"] == "a");
    let mut jobs = [again, rest].concat();
    jobs.extend(gather(three, 4 - jobs.len()));
    jobs.sort_by_key(|job| job["offset"].as_i64());
    assert_eq!(field(&jobs, "delivery_count"), json!([2, 1, 1, 1]));
    await_figures(two, json!({"depth": 4, "in_flight": 4, "retries": 1}));

    let late = settle(three, "ack", &[a[0].clone(), jobs[1].clone()])
        .expect(409)
        .json();
    assert_eq!(
        (&late["code"], &late["receipts"]),
        (&json!("lease_lost"), &field(&a, "receipt"))
    );
    settle(one, "ack", &jobs[1..2]).expect(200);
    settle(one, "extend", &jobs[..1]).expect(200);
    let reject = json!({"receipts": [jobs[2]["receipt"]], "reason": "no such user"});
    post(two, "reject", reject).expect(200);
    settle(two, "release", &[jobs[0].clone(), jobs[3].clone()]).expect(200);
    let retried = gather(one, 1);
    assert_eq!(
        (&retried[0]["value"], &retried[0]["delivery_count"]),
        (&json!("d"), &json!(2))
    );
    settle(three, "ack", &retried).expect(200);

    await_figures(
        one,
        json!({"depth": 0, "acknowledged": 2, "dead_letters": 2}),
    );
    let mut dead = letters(&cluster);
    dead.sort_by_key(|letter| letter["value"].to_string());
    let facts = [
        "topic",
        "partition",
        "offset",
        "group",
        "delivery.count",
        "message",
    ];
    assert_eq!(field(&dead, "value"), json!(["a", "c"]));
    assert_eq!(
        facts.map(|name| header(&dead[1], name)),
        ["t", "0", "2", "q", "1", "no such user"]
    );
    assert_eq!(header(&dead[0], "message"), "its last attempt was released");

    for (arguments, said) in [
        (&["-n", "1"][..], "1 record"),
        (&[], "1 record"),
        (&[], "0 records"),
    ] {
        let ran = cluster.cli(&[&["queue", "redrive", "q"], arguments].concat(), b"");
        assert_eq!(ran.success().text(), format!("Redrove {said}.\n"));
    }
    let revived = gather(two, 2);
    assert_eq!(field(&revived, "value"), json!(["a", "c"]));
    assert_eq!(field(&revived, "delivery_count"), json!([1, 1]));
    let other = cluster.cli(&["queue", "receive", "other", "t", "-n", "9", "--ack"], b"");
    assert_eq!(other.success().text(), "a\nb\nc\nd\n");
    let lines = ["in_flight", "depth", "dead_letters_total", "retries_total"]
        .map(|series| format!("plait_queue_{series}{{queue=\"q\",topic=\"t\"}} 2\n"));
    wait_for(&format!("a page with {lines:?}"), || {
        let page = one.get("/metrics/cluster").text();
        let has_all = lines.iter().all(|line| page.contains(line));
        has_all.then_some(()).ok_or(page)
    });
}

#[test]
fn no_job_is_lost_and_no_acknowledgement_undone_while_coordinators_are_killed() {
    const JOBS: usize = 3000;
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 3);
    let config = json!({"share.delivery.count.limit": 100, "share.retry.backoff.ms": 0});
    post(cluster.node(1), "config", json!({"config": config})).expect(200);
    let job = |n: usize| json!({"partition": n % 3, "value": n.to_string()});
    write(cluster.node(1), (0..JOBS).map(job));

    let (confirmed, is_over) = (Mutex::new(BTreeSet::new()), AtomicBool::new(false));
    let (seen, allowed) = (Mutex::new(BTreeSet::new()), Mutex::new(0));
    let number = |job: &Value| job["value"].as_str().unwrap().parse::<usize>().unwrap();
    let work = |node: &Node| {
        let ask = |action, body: Value| {
            let path = format!("/v1/queues/q/{action}");
            let reply = node.try_request("POST", &path, body.to_string().as_bytes());
            reply.ok().filter(|reply| reply.status == 200)
        };
        let before = confirmed.lock().clone();
        if before.len() > *allowed.lock() {
            return None;
        }
        let page = ask(
            "receive",
            json!({"topic": "t", "limit": 40, "lease_ms": 2000, "wait_ms": 100}),
        )?;
        let jobs = page.json()["records"].as_array()?.clone();
        assert!(
            !jobs.iter().any(|job| before.contains(&number(job))),
            "one came again"
        );
        seen.lock().extend(jobs.iter().map(number));
        let (bad, good): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| number(job) % 10 == 0);
        for (action, jobs) in [("ack", good), ("reject", bad)] {
            ask(action, json!({"receipts": field(&jobs, "receipt")}))?;
            confirmed.lock().extend(jobs.iter().map(number));
        }
        Some(())
    };
    /// Stops the workers, also when the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    std::thread::scope(|scope| {
        let (_stop, work, is_over) = (Stop(&is_over), &work, &is_over);
        for node in cluster.nodes.iter().chain(&cluster.nodes) {
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    if work(node).is_none() {
                        std::thread::sleep(std::time::Duration::from_millis(20));
                    }
                }
            });
        }
        for third in 0..3 {
            let queue = cluster.node(1).wait_for_ok("/v1/queues/q").json();
            *allowed.lock() = JOBS / 3 * (third + 1);
            wait_until("progress", || seen.lock().len() > JOBS / 3 * third + 400);
            cluster
                .node(queue["coordinator"].as_u64().unwrap_or(1) as u32)
                .kill();
            wait_until("progress", || seen.lock().len() > JOBS / 3 * third + 900);
            cluster.start_all();
        }
        let done = json!({"depth": 0, "acknowledged": JOBS / 10 * 9, "dead_letters": JOBS / 10});
        await_figures(cluster.node(1), done);
    });
    assert_eq!(seen.lock().len(), JOBS);
    let mut buried = Vec::from_iter(letters(&cluster).iter().map(number));
    buried.sort();
    assert_eq!(buried, Vec::from_iter((0..JOBS).step_by(10)));

    cluster.kill_all();
    cluster.start_all();
    assert_eq!(receive(cluster.node(2), json!({})), [] as [Value; 0]);
}

#[test]
fn delayed_records_come_when_they_are_due_and_a_waiting_worker_is_woken() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    let now = Timestamp::now().0;
    let at = |time: i64| json!({"value": time.to_string(), "headers": [{"key": "plait-deliver-at", "value": time.to_string()}]});
    let times = (0..12_000).map(|n| {
        now + if n % 20 == 0 {
            2000 + n / 20
        } else {
            86_400_000 + n
        }
    });
    write(node, times.map(at).chain(values(["now"])));
    let mut count = 0;
    wait_until("those that are due", || {
        let jobs = receive(node, json!({"limit": 1000, "wait_ms": 5000}));
        let due = |job: &Value| job["value"].as_str().unwrap().parse().unwrap_or(0);
        assert!(jobs.iter().all(|job| due(job) <= Timestamp::now().0));
        settle(node, "ack", &jobs).expect(200);
        count += jobs.len();
        count == 601
    });
    await_figures(
        node,
        json!({"depth": 11_400, "delayed": 11_400, "oldest_age_ms": 0}),
    );

    std::thread::scope(|scope| {
        let wait = || receive(node, json!({"wait_ms": 50_000}));
        let workers = [(); 3].map(|()| scope.spawn(wait));
        for value in values(["x", "y", "z"]) {
            write(node, [value]);
        }
        let jobs = workers.map(|worker| worker.join().unwrap()[0]["value"].to_string());
        assert_eq!(BTreeSet::from(jobs).len(), 3);
    });
}

#[test]
fn what_was_redriven_for_another_queue_does_not_expire_from_one_without_workers() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    assert!(receive(node, json!({})).is_empty());
    let headers = json!([{"key": "plait-redriven-for", "value": "other"}]);
    write(node, [json!({"value": "theirs", "headers": headers})]);
    write(node, values(["a", "b"]));
    await_figures(node, json!({"depth": 2}));

    let remove = |before| {
        node.delete(&format!(
            "/v1/topics/t/partitions/0/records?before={before}"
        ))
    };
    remove(1).expect(200);
    await_figures(node, json!({"depth": 2, "expired": 0}));
    remove(2).expect(200);
    await_figures(node, json!({"depth": 1, "expired": 1}));
    assert_eq!(field(&gather(node, 1), "value"), json!(["b"]));
}

#[test]
fn a_queue_follows_its_topic_as_that_is_trimmed_grown_and_deleted() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 1);
    write(node, values(["a", "b"]));
    let first = receive(node, json!({}));
    write(node, values(["c", "d"]));
    node.delete("/v1/topics/t/partitions/0/records?before=3")
        .expect(200);
    settle(node, "reject", &first).expect(200);
    assert_eq!(field(&gather(node, 1), "value"), json!(["d"]));
    await_figures(node, json!({"depth": 1, "expired": 3, "dead_letters": 0}));

    // A partition that is added is consumed from its start, wherever the queue began.
    post(
        node,
        "config",
        json!({"config": {"share.auto.offset.reset": "latest"}}),
    )
    .expect(200);
    node.post("/v1/topics/t/partitions", r#"{"total": 2}"#)
        .expect(200);
    let large = "x".repeat(3 << 20);
    write(
        node,
        [&large, &large, "y"].map(|value| json!({"partition": 1, "value": value})),
    );
    let jobs = gather(node, 3);
    assert!(field(&jobs, "value") == json!([large, large, "y"]));
    assert_eq!(field(&jobs, "delivery_count"), json!([1, 1, 1]));

    // Dead letters that cannot be written are kept, and the queue says why.
    let grave = |topic| json!({"config": {"errors.deadletterqueue.topic.name": topic}});
    post(node, "config", grave("t")).expect(200);
    settle(node, "reject", &jobs[..1]).expect(200);
    wait_until("a problem", || {
        await_figures(node, json!({"dying": 1}))["problem"]
            .to_string()
            .contains("name another")
    });
    let small = json!({"name": "small", "config": {"max.message.bytes": "1000"}});
    node.post("/v1/topics", small.to_string()).expect(201);
    post(node, "config", grave("small")).expect(200);
    await_figures(
        node,
        json!({"dying": 0, "dead_letters": 1, "problem": null}),
    );
    let step = node.post("/v1/queues/q/redrive", "").expect(200).json();
    assert_eq!(
        step,
        json!({"redriven": 0, "skipped": 1, "read": 1, "remaining": 0})
    );

    node.delete("/v1/topics/t").expect(200);
    cluster.create_topic("t", 1);
    settle(node, "ack", &jobs[1..]).expect(404);
    await_figures(node, json!({"topics": [], "depth": 0}));
    assert_eq!(receive(node, json!({})), [] as [Value; 0]);
    write(node, values(["new"]));
    assert_eq!(field(&gather(node, 1), "offset"), json!([0]));
}

#[test]
fn commands_pipe_receipts_and_bad_requests_say_what_is_wrong() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    cluster.create_topic("t", 2);
    write(node, values(["a", "b", "c"]));
    let queue = |arguments: &[&str], input: &str| {
        let ran = cluster.cli(&[&["queue"], arguments].concat(), input.as_bytes());
        ran.success().text()
    };
    let plain = queue(&["receive", "q", "t", "-n", "2"], "");
    let saved = format!("\u{feff}{}\r\n", plain.replace('\n', "\r\n"));
    assert_eq!(
        queue(&["release", "q", "--delay", "1h"], &saved),
        "Released 2 records.\n"
    );
    let last = queue(&["receive", "q", "t", "--wait", "500ms"], "");
    assert_eq!(
        queue(&["release", "q", "--delay", "0s"], &last),
        "Released 1 record.\n"
    );
    let whole = queue(&["receive", "q", "t", "-n", "9", "-w", "5s", "--json"], "");
    assert_eq!(queue(&["ack", "q", "--json"], &whole), "{\"settled\":1}\n");
    await_figures(node, json!({"depth": 2, "retrying": 2, "acknowledged": 1}));
    assert!(
        queue(&["list"], "")
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("q ")
    );
    queue(&["seek", "q", "t", "--to", "start"], "");
    assert_eq!(
        queue(&["receive", "q", "t", "-n", "9", "--ack"], "").len(),
        6
    );

    let receipt = plain.split('\t').next().unwrap();
    let refusals = BTreeMap::from([
        (
            "a lease lasts",
            ("receive", json!({"topic": "t", "lease_ms": 0})),
        ),
        ("there is no topic", ("receive", json!({"topic": "u"}))),
        (
            "unknown field",
            ("ack", json!({"receipts": [], "reason": ""})),
        ),
        (
            "receipt 2 is not",
            ("ack", json!({"receipts": [receipt, "x"]})),
        ),
        (
            "at most 256 bytes",
            ("reject", json!({"receipts": [], "reason": "x".repeat(257)})),
        ),
        (
            "the lease is over",
            ("extend", json!({"receipts": [receipt]})),
        ),
        (
            "the nearest is",
            ("config", json!({"config": {"share.lease": 1}})),
        ),
        (
            "for dead letters",
            (
                "config",
                json!({"config": {"errors.deadletterqueue.topic.name": "a b"}}),
            ),
        ),
    ]);
    for (cause, (action, body)) in refusals {
        let reply = post(node, action, body);
        assert!(
            reply.status / 100 == 4 && reply.text().contains(cause),
            "{reply:?}"
        );
    }
    assert_eq!(queue(&["delete", "q", "--yes"], ""), "Deleted queue q.\n");
    assert_eq!(
        node.get("/v1/queues/q").expect(404).json()["code"],
        "unknown_queue"
    );
    assert_eq!(node.get("/v1/queues").json(), json!({"queues": []}));
}

#[test]
fn a_queue_that_is_created_again_writes_the_letters_that_it_counts_as_redriven() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 1);
    let node = cluster.node(1);
    write(node, values(["a"]));
    settle(node, "reject", &gather(node, 1)).expect(200);
    await_figures(node, json!({"dead_letters": 1}));
    let redrive = || {
        let step = post(node, "redrive", json!({})).expect(200).json();
        assert_eq!(step["redriven"], 1);
        let jobs = gather(node, 1);
        settle(node, "ack", &jobs).expect(200);
        field(&jobs, "offset")
    };
    assert_eq!(redrive(), json!([1]));

    let deleted = cluster.cli(&["queue", "delete", "q", "--yes"], b"");
    assert_eq!(deleted.success().text(), "Deleted queue q.\n");
    settle(node, "ack", &gather(node, 2)).expect(200);
    assert_eq!(redrive(), json!([2]));
}

#[test]
fn a_letter_is_not_redriven_over_a_newer_value_in_a_compacted_topic() {
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let topic = json!({"name": "t", "config": {"cleanup.policy": "compact"}});
    node.post("/v1/topics", topic.to_string()).expect(201);
    write(node, [json!({"key": "k", "value": "old"})]);
    settle(node, "reject", &gather(node, 1)).expect(200);
    await_figures(node, json!({"dead_letters": 1}));
    write(node, [json!({"key": "k", "value": "new"})]);

    let refusal = post(node, "redrive", json!({})).expect(409).text();
    assert!(refusal.contains("is compacted"), "{refusal}");
    assert_eq!(field(&gather(node, 1), "value"), json!(["new"]));
    await_figures(node, json!({"redriven": 0}));
}
