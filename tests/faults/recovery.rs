//! Going on after a majority is lost for good.

use rand::distr::{Alphanumeric, SampleString};
use rand::{SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

use crate::harness::{Cluster, Node, wait_for, wait_until};
use crate::rig::files::wipe;
use crate::rig::workload::{TOPIC, Workload};
use crate::rig::{health, wait_until_settled};

fn write(node: &Node, topic: &str, value: &str) -> Value {
    let path = format!("/v1/topics/{topic}/records");
    node.post(&path, value).expect(200).json()["offset"].take()
}

fn read(node: &Node, topic: &str) -> String {
    node.cli(&["consume", topic, "-e"], b"").success().text()
}

fn create_on(node: &Node, topic: &str, nodes: &str) {
    let replicas = nodes.split(',').count().to_string();
    (node.cli(&["topic", "create", topic, "-r", &replicas], b"")).success();
    (node.cli(&["partition", "move", topic, "0", "--to", nodes], b"")).success();
}

fn plan(node: &Node, lost: &[u32]) -> Value {
    wait_for("a plan of recovery", || {
        let reply = node.post("/v1/recovery", json!({"lost": lost}).to_string());
        (reply.status == 200).then(|| reply.json()).ok_or(reply)
    })
}

fn entry<'a>(plan: &'a Value, name: &str) -> &'a Value {
    let mut groups = plan["groups"].as_array().unwrap().iter();
    let found = groups.find(|group| group["name"] == name);
    found.unwrap_or_else(|| panic!("{name} is not in {plan}"))
}

#[test]
fn one_survivor_of_three_says_what_is_lost_goes_on_alone_and_grows_back() {
    let cluster = Cluster::start(3);
    let [survivor, second, third] = [1, 2, 3].map(|id| cluster.node(id));
    cluster.create_topic("events", 1);
    create_on(survivor, "elsewhere", "2");
    write(survivor, "elsewhere", "only on node 2");
    write(survivor, "events", "kept");
    let consume = ["consume", "events", "-e", "-g", "readers"];
    assert_eq!(survivor.cli(&consume, b"").success().text(), "kept\n");
    let refused = survivor.cli(&["cluster", "recover", "--lost", "2,3", "--yes"], b"");
    assert!(refused.stderr.contains("node 2 is running"));

    // A node that restarts is in sync again only once it has all that was committed.
    survivor.kill();
    cluster.start_all();
    survivor.kill();
    wait_until("two nodes to go on", || {
        second.post("/v1/topics/events/records", "lost").status == 200
    });
    cluster.kill_all();
    survivor.start();
    survivor.wait_for_ok("/v1/health");

    let shown = plan(survivor, &[2, 3]);
    let events = entry(&shown, "partition events/0");
    assert_eq!([&events["survivor"], &events["end_offset"]], [1, 1]);
    assert!(entry(&shown, "partition elsewhere/0")["survivor"].is_null());
    assert_eq!(entry(&shown, "the controller")["survivor"], 1);
    assert_eq!(shown["stale_replicas"], json!([]));
    let forged = json!({"lost": [2, 3], "confirmation": "0"}).to_string();
    survivor.post("/v1/recovery", forged).expect(409);
    let partial = survivor.cli(&["cluster", "recover", "--lost", "2", "--yes"], b"");
    assert!(partial.stderr.contains("node 3 cannot be reached"));
    let unasked = survivor.cli(&["cluster", "recover", "--lost", "2,3"], b"");
    assert_eq!(unasked.code, Some(2));
    assert!(unasked.stderr.contains("any records from offset 1 on"));
    assert!(health(survivor)["controller"].is_null());

    (survivor.cli(&["cluster", "recover", "--lost", "2,3", "--yes"], b"")).success();
    wait_until_settled(&cluster);
    assert_eq!(write(survivor, "events", "after"), 1);
    assert_eq!(write(survivor, "elsewhere", "again"), 0);
    assert_eq!(survivor.cli(&consume, b"").success().text(), "after\n");
    survivor.restart();

    // One that was not lost after all must not bring the old history back.
    second.start();
    assert!(second.wait_for_exit().success());
    for node in [second, third] {
        wipe(node);
        node.start();
    }
    assert_eq!(wait_until_settled(&cluster).iter().sum::<u64>(), 4);
    survivor.kill();
    assert_eq!(read(third, "events"), "kept\nafter\n");
}

#[test]
fn of_two_survivors_the_one_with_more_is_chosen_and_nothing_that_it_had_is_lost() {
    let cluster = Cluster::start(5);
    let body = json!({"name": TOPIC, "partitions": 2, "replicas": 5}).to_string();
    let [behind, ahead] = [1, 2].map(|id| cluster.node(id));
    behind.post("/v1/topics", body).expect(201);
    let mut workload = Workload::on_existing_topic(&cluster, 2);
    workload.write();
    cluster.wait_until_healthy();
    // With two nodes down, each of the others has whatever is acknowledged.
    behind.kill();
    cluster.node(5).kill();
    workload.write();
    wait_until("a topic that node 1 does not know of", || {
        ahead
            .post("/v1/topics", r#"{"name": "late", "replicas": 1}"#)
            .status
            != 503
    });
    cluster.kill_all();
    for id in 3..=5 {
        wipe(cluster.node(id));
    }
    // Blank nodes under the lost ids are already waiting to join.
    cluster.nodes.iter().for_each(Node::start);
    behind.wait_for_ok("/v1/health");

    let shown = plan(behind, &[3, 4, 5]);
    for name in ["the controller", "partition ledger/0", "partition ledger/1"] {
        assert_eq!(entry(&shown, name)["survivor"], 2, "{name}");
    }
    (behind.cli(&["cluster", "recover", "--lost", "3,4,5", "--yes"], b"")).success();
    wait_until_settled(&cluster);
    behind.get("/v1/topics/late").expect(200);
    workload.write();
    ahead.kill();
    workload.write();
    workload.verify();
}

#[test]
fn partitions_of_one_and_two_replicas_are_revived_after_their_node_was_wiped() {
    let cluster = Cluster::start(3);
    let (node, wiped) = (cluster.node(1), cluster.node(3));
    for (topic, nodes) in [("single", "3"), ("double", "3,2")] {
        create_on(node, topic, nodes);
        write(node, topic, "before");
    }
    let needless = node.cli(&["cluster", "recover", "--yes"], b"");
    assert!(needless.stderr.contains("nothing to recover"));
    wiped.kill();
    wipe(wiped);
    wiped.start();
    wiped.wait_until_ready();
    wait_until("only those two to have no leader", || {
        plan(node, &[])["groups"].as_array().unwrap().len() == 2
    });

    node.cli(&["cluster", "recover", "--yes"], b"").success();
    wait_until_settled(&cluster);
    assert_eq!(write(node, "single", "after"), 0);
    assert_eq!(write(node, "double", "after"), 1);
    assert_eq!(read(wiped, "double"), "before\nafter\n");
}

#[test]
fn a_replica_that_a_forgotten_move_took_out_is_named_and_then_filled_afresh() {
    // Only the founders vote in the controller, so a partition can have a majority while it has none.
    let mut cluster = Cluster::start_with(3, &["--rebalance=false"]);
    for id in [4, 5] {
        cluster.add_node(id).flags = vec!["--rebalance=false".into()];
    }
    cluster.start_all();
    wait_until_settled(&cluster);
    let [stale, second, third, heir, fifth] = [1, 2, 3, 4, 5].map(|id| cluster.node(id));
    let body = json!({"name": "events", "partitions": 1, "replicas": 5}).to_string();
    fifth.post("/v1/topics", body).expect(201);
    let large = Alphanumeric.sample_string(&mut SmallRng::seed_from_u64(0), 512 << 10);
    // Smaller than the record, even compressed, and far larger than all else that is sent.
    let most_of_it = (large.len() / 2) as f64;
    let acknowledged = |value: &str| {
        wait_until("a write", || {
            fifth.post("/v1/topics/events/records", value).status == 200
        });
    };
    acknowledged(&large);
    for node in [stale, heir] {
        wait_until("the record to be stored", || {
            node.metric("plait_retained_bytes") > most_of_it
        });
    }

    // Neither of those that will survive hears of the move.
    stale.kill();
    heir.kill();
    let to = json!({"nodes": [2, 3, 4, 5]}).to_string();
    wait_for("the move to begin", || {
        let reply = fifth.post("/v1/topics/events/partitions/0/move", &to);
        (reply.status == 202).then_some(()).ok_or(reply)
    });
    wait_for("the move to end", || {
        let topic = fifth.get("/v1/topics/events").json();
        let replicas = topic["partitions"][0]["replicas"].as_array();
        let has_ended = replicas.is_some_and(|all| all.len() == 4)
            && fifth.get("/v1/moves?topic=events").json()["moving"] == 0;
        has_ended.then_some(()).ok_or(topic)
    });

    // The heir catches up with the partition alone: after a restart, nobody leads the controller.
    third.kill();
    second.kill();
    second.start();
    heir.start();
    // Each needs the heir, and the second tells it that all before has committed.
    acknowledged("one");
    acknowledged("two");
    second.kill();
    fifth.kill();
    stale.start();
    stale.wait_for_ok("/v1/health");

    let listed = json!([{
        "name": "partition events/0", "topic": "events", "partition": 0, "node": 1, "refilled": true
    }]);
    wait_for("the plan to name the stale replica", || {
        let shown = plan(heir, &[2, 3, 5]);
        (shown["stale_replicas"] == listed)
            .then_some(())
            .ok_or(shown)
    });
    let recover = |flags: &[&str]| {
        let arguments = [&["cluster", "recover", "--lost", "2,3,5"], flags].concat();
        wait_for("the command to succeed", || {
            let ran = heir.cli(&arguments, b"");
            // A recovery that is slow to elect exits with an error, but cannot be made twice.
            let is_done = ran.code == Some(0) || ran.text().contains("Recovered");
            is_done.then(|| ran.text()).ok_or(ran.stderr)
        })
    };
    let shown: Value = serde_json::from_str(&recover(&["--dry-run", "--json"])).unwrap();
    assert_eq!(shown["stale_replicas"], listed);
    let text = recover(&["--dry-run"]);
    let row = "partition events/0  1     emptied, and filled again from its group";
    assert!(text.contains(row), "{text}");

    let received = || stale.metric("plait_peer_received_bytes_total");
    let before = received();
    recover(&["--yes"]);
    wait_for("the audit log to say done only after the recovery", || {
        let log = heir.log();
        let place = |word: &str, action: &str| {
            let word = format!("audit: {word}");
            let is_it = |line: &str| line.contains(&word) && line.contains(action);
            log.lines().position(is_it)
        };
        let places = [
            place("asked", "action=\"empty "),
            place("done", "recover without nodes"),
            place("done", "action=\"empty "),
        ];
        let is_in_order = places[0].is_some() && places.is_sorted();
        is_in_order.then_some(()).ok_or(places)
    });
    wait_until_settled(&cluster);
    wait_until("the record that it had to be sent again", || {
        received() - before > most_of_it
    });
    let records = read(stale, "events");
    assert!(records.starts_with(&large) && records.ends_with("two\n"));
}
