//! Groups over HTTP and on the command line.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, Node, Process, Reply, plait, wait_for, wait_until};
use crate::kafka_groups::{EAGER, Member};

pub fn post(node: &Node, action: &str, body: Value) -> Reply {
    node.post(&format!("/v1/groups/g/{action}"), body.to_string())
}

pub fn poll(node: &Node, mut body: Value) -> Value {
    body["topic"] = "t".into();
    post(node, "poll", body).expect(200).json()
}

pub fn commit(node: &Node, page: &Value) -> Reply {
    post(node, "commit", json!({"lease": page["lease"]}))
}

pub fn values(page: &Value) -> Vec<String> {
    let records = page["records"].as_array().unwrap().iter();
    records
        .map(|record| record["value"].as_str().unwrap().into())
        .collect()
}

/// The topic `t`, whose partition `p` holds `p0`, `p1` and so on.
pub fn filled(nodes: u32, partitions: u32, each: u32) -> Cluster {
    let cluster = Cluster::start(nodes);
    cluster.create_topic("t", partitions);
    for partition in 0..partitions {
        let lines = String::from_iter((0..each).map(|n| format!("{partition}{n}\n")));
        cluster
            .cli(
                &["produce", "t", "-p", &partition.to_string()],
                lines.as_bytes(),
            )
            .success();
    }
    cluster
}

pub fn describe(cluster: &Cluster) -> Value {
    serde_json::from_slice(
        &cluster
            .cli(&["group", "describe", "g", "--json"], b"")
            .success()
            .stdout,
    )
    .unwrap()
}

#[test]
fn pollers_share_partitions_and_what_is_not_committed_comes_again() {
    let cluster = filled(3, 2, 3);
    let [one, two, three] = [1, 2, 3].map(|id| cluster.node(id));
    let first = poll(one, json!({"limit": 3}));
    let second = poll(two, json!({"lease_ms": 3_600_000}));
    let mut all = [values(&first), values(&second)].concat();
    all.sort();
    assert_eq!(all, ["00", "01", "02", "10", "11", "12"]);
    assert_eq!(
        poll(three, json!({})),
        json!({"records": [], "lease": null, "caught_up": false})
    );

    commit(three, &first).expect(200);
    commit(one, &first).expect(200);
    let partition = &second["records"][0]["partition"];
    let part = |offset| json!({"lease": second["lease"], "offsets": [{"partition": partition, "offset": offset}]});
    post(one, "commit", part(4)).expect(400);
    post(one, "commit", part(1)).expect(200);

    let lapsing = poll(one, json!({"limit": 1, "lease_ms": 100}));
    let rest = poll(two, json!({"wait_ms": 60_000}));
    assert_eq!(
        (values(&rest), &rest["caught_up"]),
        (values(&second)[1..].to_vec(), &json!(true))
    );
    assert_eq!(
        commit(three, &lapsing).expect(409).json()["code"],
        "lease_lost"
    );
    commit(three, &rest).expect(200);
    assert_eq!(describe(&cluster)["lag"], 0);
}

#[test]
fn a_lease_and_its_offsets_outlive_their_coordinator() {
    let cluster = filled(3, 1, 4);
    let page = poll(cluster.node(1), json!({"limit": 2, "lease_ms": 3_600_000}));
    let coordinator = describe(&cluster)["coordinator"].as_u64().unwrap() as u32;
    cluster.node(coordinator).kill();
    let survivor = cluster.other_than(coordinator);
    assert!(values(&poll(survivor, json!({}))).is_empty());
    commit(survivor, &page).expect(200);
    assert_eq!(values(&poll(survivor, json!({}))), ["02", "03"]);
}

#[test]
fn a_group_skips_nothing_while_each_node_is_killed_in_turn() {
    let cluster = filled(3, 3, 9);
    let mut read = Vec::new();
    let mut read_a_page = |node: &Node| {
        let page = poll(node, json!({"limit": 4, "lease_ms": 3_600_000}));
        if !page["lease"].is_null() {
            commit(node, &page).expect(200);
        }
        read.extend(values(&page));
        read.len()
    };
    for id in 1..=3 {
        cluster.node(id).kill();
        read_a_page(cluster.other_than(id));
        cluster.node(id).start();
        cluster.wait_until_healthy();
    }
    wait_until("the rest is read", || read_a_page(cluster.node(1)) >= 27);

    // A stable sort, so each partition's records stay in the order that they were read.
    read.sort_by_key(|value| value.as_bytes()[0]);
    let written = (0..3).flat_map(|partition| (0..9).map(move |n| format!("{partition}{n}")));
    assert_eq!(read, Vec::from_iter(written));
}

#[test]
fn a_change_that_times_out_is_in_doubt_and_an_empty_condition_is_refused() {
    let cluster = filled(3, 1, 1);
    let node = cluster.node(1);
    let refusal = node.post("/v1/topics/t/records?expected_offset=", "x");
    assert_eq!(refusal.expect(400).json()["outcome"], "not_written");

    cluster.node(2).kill();
    cluster.node(3).kill();
    let doubt = node.post("/v1/topics", json!({"name": "u"}).to_string());
    assert_eq!(doubt.expect(503).json()["outcome"], "unknown");
}

#[test]
fn kafka_members_take_over_from_http_ones_and_keep_them_out() {
    let cluster = filled(1, 1, 4);
    let node = cluster.node(1);
    assert_eq!(
        cluster
            .cli(&["consume", "t", "-g", "g", "-n", "2"], b"")
            .success()
            .text(),
        "00\n01\n"
    );
    let unfinished = poll(node, json!({}));
    let member = Member::join(&cluster, "t", EAGER);
    wait_until("it reads the rest", || member.values() == ["02", "03"]);

    for refused in [
        post(node, "poll", json!({"topic": "t"})),
        commit(node, &unfinished),
    ] {
        assert_eq!(
            refused.expect(409).json()["code"],
            "group_has_kafka_members"
        );
    }
    let id = describe(&cluster)["partitions"][0]["member"]
        .as_str()
        .unwrap()
        .to_owned();
    for command in [
        "seek g --to start",
        "seek g --to start --dry-run",
        "delete g --yes",
        "delete g --dry-run",
    ] {
        let ran = cluster.cli(
            &Vec::from_iter(["group"].into_iter().chain(command.split(' '))),
            b"",
        );
        assert!(
            ran.code == Some(1) && ran.stderr.contains(&id),
            "{}",
            ran.stderr
        );
    }
    drop(member);
    let page = wait_for("it to leave", || {
        let reply = post(node, "poll", json!({"topic": "t"}));
        (reply.status == 200)
            .then(|| reply.json())
            .ok_or(reply.text())
    });
    assert_eq!(
        page,
        json!({"records": [], "lease": null, "caught_up": true})
    );
}

#[test]
fn a_group_is_listed_sought_and_deleted() {
    let cluster = filled(1, 2, 3);
    let run = |line: &str| cluster.cli(&Vec::from_iter(line.split(' ')), b"");
    let words = |line: &str| {
        Vec::from_iter(
            run(line)
                .success()
                .text()
                .split_whitespace()
                .map(String::from),
        )
        .join(" ")
    };
    assert!(
        run("group seek g --to end")
            .stderr
            .contains(r#"there is no group "g""#)
    );
    assert_eq!(words("consume t -g g -o end -e"), "");
    assert_eq!(
        words("group seek g --to -1 --dry-run"),
        "TOPIC PARTITION FROM TO t 0 3 2 t 1 3 2"
    );
    assert!(words("group list").ends_with("g http Empty 0 0 1"));
    words("group seek g --to 1 -p 1");
    assert!(words("group describe g").ends_with("t 0 3 3 0 - t 1 1 3 2 -"));
    assert_eq!(words("consume t -g g -e"), "11 12");
    assert!(words("group seek g --to 99").ends_with("t 1 3 3"));

    assert_eq!(run("group delete g").code, Some(2));
    assert_eq!(
        words("group delete g --dry-run"),
        "Would delete group g, with 2 offsets."
    );
    words("group delete g --yes");
    assert_eq!(words("group list --json"), r#"{"groups":[]}"#);
}

#[test]
fn consume_commits_only_what_it_has_printed_and_leaves_when_it_is_stopped() {
    let cluster = filled(1, 1, 2);
    let consume = |stdout: Stdio| {
        let mut command = plait();
        command.args(["consume", "t", "-g", "g", "--url", &cluster.node(1).url("")]);
        Process(command.stdout(stdout).spawn().unwrap())
    };
    let (_, unread) = std::io::pipe().unwrap();
    assert!(consume(unread.into()).wait().success());
    assert_eq!(describe(&cluster)["lag"], 2);

    let mut follower = consume(Stdio::piped());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(1).unwrap().unwrap(), "01");
    assert!(
        cluster
            .cli(&["group", "seek", "g", "--to", "end"], b"")
            .stderr
            .contains("plait-")
    );
    follower.signal(Signal::TERM);
    assert!(follower.wait().success());
    let group = describe(&cluster);
    assert_eq!((&group["lag"], &group["members"]), (&json!(0), &json!([])));
}

#[test]
fn consume_notices_on_a_quiet_topic_that_its_reader_has_gone() {
    let cluster = filled(1, 1, 2);
    for arguments in [&["consume", "t"][..], &["consume", "t", "-g", "g"]] {
        let mut consumer = crate::cli::spawn(&cluster, arguments);
        let mut lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.nth(1).unwrap().unwrap(), "01");
        drop(lines);
        assert!(consumer.wait().success());
    }
    let group = describe(&cluster);
    assert_eq!((&group["lag"], &group["members"]), (&json!(0), &json!([])));
}

#[test]
fn commits_go_on_when_the_disk_is_at_its_reserve() {
    let mut cluster = filled(1, 1, 2);
    cluster.kill_all();
    cluster.nodes[0].flags = vec!["--disk-reserve".into(), "1000TiB".into()];
    let node = cluster.node(1);
    node.start();
    node.wait_until_ready();
    wait_until("records are refused", || {
        node.post("/v1/topics/t/records", "v").status == 507
    });
    commit(node, &poll(node, json!({}))).expect(200);
    assert_eq!(describe(&cluster)["lag"], 0);
}

#[test]
fn a_bad_poll_or_commit_is_refused_with_its_cause() {
    let cluster = filled(1, 1, 1);
    let node = cluster.node(1);
    let lease = poll(node, json!({}))["lease"].clone();
    for (path, body, status, cause) in [
        ("g/poll", json!({}), 400, "topic"),
        ("g/poll", json!({"topic": "u"}), 404, "no topic"),
        (
            "g/poll",
            json!({"topic": "t", "lease_ms": 1}),
            400,
            "a lease lasts",
        ),
        ("g/poll", json!({"topic": "t", "from": "soon"}), 400, "from"),
        ("g/poll", json!({"topic": "t", "wait": 1}), 400, "wait"),
        (
            &format!("{}/poll", "g".repeat(1025)),
            json!({"topic": "t"}),
            400,
            "1024 bytes",
        ),
        ("g/commit", json!({"lease": "nonsense"}), 400, "not a lease"),
        (
            "other/commit",
            json!({"lease": lease}),
            400,
            "not a lease of this group",
        ),
    ] {
        let reply = node
            .post(&format!("/v1/groups/{path}"), body.to_string())
            .expect(status);
        assert!(reply.text().contains(cause), "{}", reply.text());
    }
}
