//! The bounds on an HTTP write: its time, and the memory of its key.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Cluster, Node, request, wait_for};

#[test]
fn a_write_that_waits_for_memory_and_then_for_a_majority_is_refused_within_ten_seconds() {
    let cluster = Cluster::start_with(3, &["--memory-budget", "128MiB"]);
    cluster.create_topic("t", 1);
    cluster.node(2).kill();
    cluster.node(3).kill();
    let node = cluster.node(1);
    let post_after = |seconds, bytes| {
        sleep(Duration::from_secs(seconds));
        let (body, began) = (vec![b'x'; bytes], Instant::now());
        let reply = node.try_request("POST", "/v1/topics/t/records", &body);
        (reply, began.elapsed())
    };
    // The first four fill their share of memory for eight seconds. The late one gets some after
    // five of its own, and must then queue behind the last, which has more time left.
    let large = (0, 2 << 20);
    let others = [large, large, large, (0, 600_000), (7, 60_000)];
    let ((reply, took), lost) = std::thread::scope(|scope| {
        for (seconds, bytes) in others {
            scope.spawn(move || post_after(seconds, bytes));
        }
        let late = scope.spawn(move || post_after(3, 220_000));
        let lost = time_lost_until(node, || late.is_finished());
        node.kill();
        (late.join().unwrap(), lost)
    });
    reply.unwrap().expect(503);
    assert!(
        took < Duration::from_secs(10) + lost,
        "{took:?}, with {lost:?} lost to a busy machine"
    );
}

/// For how long this process or the node was kept from running. It adds up the delays of many
/// requests that wait for nothing, so it outgrows what a busy machine adds to any one request.
fn time_lost_until(node: &Node, is_done: impl Fn() -> bool) -> Duration {
    const PAUSE: Duration = Duration::from_millis(250);
    let (began, mut pauses) = (Instant::now(), 0);
    while !is_done() {
        sleep(PAUSE);
        pauses += 1;
        node.get("/health/live").expect(200);
    }
    began.elapsed() - PAUSE * pauses
}

#[test]
#[ignore = "for make soak"]
fn a_flood_of_idempotency_keys_stays_in_its_budget_and_spares_a_quiet_topic() {
    const MOST_KEYS: f64 = ((128 << 20) / 12 / 150) as f64;
    let cluster = Cluster::start_with(1, &["--memory-budget", "128MiB"]);
    cluster.create_topic("busy", 50);
    cluster.create_topic("quiet", 1);
    let node = cluster.node(1);
    let post = |topic: &str, key: &str, body: &str| {
        let url = node.url(&format!("/v1/topics/{topic}/records/batch"));
        request("POST", &url, &[("idempotency-key", key)], body.as_bytes()).unwrap()
    };
    let first = post("quiet", "key", "{}").expect(200).json();
    // A request takes a key in each partition.
    let body = String::from_iter((0..50).map(|index| format!("{}\n", json!({"partition": index}))));
    let flood = |writer| {
        for number in 0..150 {
            wait_for("room for a key", || {
                let reply = post("busy", &format!("{writer} {number}"), &body);
                (reply.status == 200).then_some(()).ok_or(reply)
            });
            let keys = node.metric("plait_idempotency_keys");
            assert!(keys < MOST_KEYS * 1.25, "{keys}");
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|writer| drop(scope.spawn(move || flood(writer)))));
    wait_for("the keys to be shed", || {
        let keys = node.metric("plait_idempotency_keys");
        (keys <= MOST_KEYS * 0.75).then_some(()).ok_or(keys)
    });
    assert_eq!(post("quiet", "key", "{}").expect(200).json(), first);
}
