//! `/metrics`, `/metrics/cluster` and the logs. `tests/interop` puts a real Prometheus to them.

mod page;
mod reference;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::page::Page;
use crate::harness::{Cluster, Node, wait_for, wait_until};

fn write(node: &Node, topic: &str, partition: u32, count: usize) {
    let line = format!("{}\n", json!({"partition": partition, "value": "record"}));
    let path = format!("/v1/topics/{topic}/records/batch");
    node.post(&path, line.repeat(count)).expect(200);
}

/// Gives a group an offset in each partition of a topic. `group` is percent-encoded.
fn seek(node: &Node, group: &str, topic: &str, to: &str) {
    let body = json!({"topic": topic, "to": to}).to_string();
    node.post(&format!("/v1/groups/{group}/seek"), body)
        .expect(200);
}

/// A page that nothing is missing from, as it may be for a moment on a busy machine.
fn whole(node: &Node) -> Page {
    wait_for("a whole page", || {
        let page = Page::of(node, "/metrics/cluster");
        match page.sum("plait_metrics_missing") {
            Some(0.0) => Ok(page),
            missing => Err(missing),
        }
    })
}

fn over_nodes(cluster: &Cluster, series: &str) -> f64 {
    cluster.running().map(|node| node.metric(series)).sum()
}

#[test]
fn any_node_reports_the_cluster_and_series_end_with_their_subject() {
    let cluster = Cluster::start(3);
    let first = cluster.node(1);
    cluster.create_topic("t", 3);
    cluster.wait_until_healthy();
    (0..3).for_each(|partition| write(first, "t", partition, 10));
    seek(first, "a%22b%5C%0A", "t", "4");
    first
        .delete("/v1/topics/t/partitions/2/records?before=3")
        .expect(200);
    first
        .get("/v1/topics/t/records?partition=1&from=8")
        .expect(200);

    for node in &cluster.nodes {
        let page = whole(node);
        let (last, group) = (r#"topic="t",partition="2""#, r#"consumergroup="a\"b\\\n""#);
        for (series, expected) in [
            ("kafka_brokers".to_owned(), 3),
            (r#"kafka_topic_partitions{topic="t"}"#.into(), 3),
            (
                format!("kafka_topic_partition_current_offset{{{last}}}"),
                10,
            ),
            (format!("kafka_topic_partition_oldest_offset{{{last}}}"), 3),
            (
                format!("kafka_topic_partition_in_sync_replica{{{last}}}"),
                3,
            ),
            (format!("kafka_consumergroup_members{{{group}}}"), 0),
            (
                format!("kafka_consumergroup_current_offset{{{group},{last}}}"),
                4,
            ),
            (format!("kafka_consumergroup_lag{{{group},{last}}}"), 6),
            (
                format!(r#"kafka_consumergroup_lag_sum{{{group},topic="t"}}"#),
                18,
            ),
        ] {
            assert_eq!(page.sum(&series), Some(expected.into()), "{series}");
        }
    }
    assert_eq!(
        over_nodes(&cluster, "plait_topic_written_records_total"),
        30.0
    );
    assert_eq!(over_nodes(&cluster, "plait_topic_read_records_total"), 2.0);
    let speaks = |node: &&Node| {
        !node
            .get("/metrics/cluster?if_controller=true")
            .body
            .is_empty()
    };
    assert_eq!(cluster.nodes.iter().filter(speaks).count(), 1);

    // Once a node leads nothing, it says nothing of leading.
    let (victim, failovers) = (cluster.leader("t", 0), "plait_failover_seconds_count");
    let other = cluster.other_than(victim.id);
    let before = over_nodes(&cluster, failovers) - victim.metric(failovers);
    victim.kill();
    wait_until("the failover to show", || {
        let page = whole(other);
        page.sum("kafka_topic_partition_in_sync_replica") == Some(6.0)
            && over_nodes(&cluster, "plait_topic_leaders") == 3.0
            && over_nodes(&cluster, failovers) > before
    });
    write(other, "t", 0, 1);
    let lacking = format!(r#"plait_replica_lag_entries{{peer="{}"}}"#, victim.id);
    assert!(over_nodes(&cluster, &lacking) > 0.0);
    assert_eq!(whole(other).sum("kafka_brokers"), Some(2.0));
    assert_eq!(other.metric("plait_partitions_under_replicated"), 3.0);

    // With no leader anywhere, a replica that is left gives no end, since it may be behind.
    let third = cluster.running().find(|node| node.id != other.id).unwrap();
    third.kill();
    wait_until("the loss of the majority to show", || {
        let own = Page::of(other, "/metrics");
        let page = Page::of(other, "/metrics/cluster");
        own.sum("plait_partitions_unwritable") == Some(3.0)
            && own.sum("plait_has_controller") == Some(0.0)
            && own.sum("plait_topic_leaders").is_none()
            && own.sum("plait_replica_lag_entries").is_none()
            && page.sum("kafka_topic_partition_current_offset").is_none()
            && page.sum(r#"plait_metrics_missing{kind="coordinators"}"#) == Some(12.0)
    });

    cluster.start_all();
    first.delete("/v1/topics/t").expect(200);
    for node in &cluster.nodes {
        for path in ["/metrics", "/metrics/cluster"] {
            assert!(!node.get(path).text().contains(r#"topic="t""#), "{path}");
        }
    }
}

#[test]
fn lag_in_seconds_is_the_age_of_the_first_unread_record_even_on_disk() {
    const RETENTION_SECONDS: f64 = 3600.0;
    let cluster = Cluster::start(1);
    let node = cluster.node(1);
    let topic = json!({"name": "t", "config": {"retention.ms": "3600000"}});
    node.post("/v1/topics", topic.to_string()).expect(201);
    write(node, "t", 0, 5);
    // Lets each write's time be told from the others'.
    let pause = || std::thread::sleep(Duration::from_millis(200));
    pause();
    let not_before = Instant::now();
    write(node, "t", 0, 5);
    let not_after = Instant::now();
    pause();
    write(node, "t", 0, 5);
    for (group, to) in [("behind", "7"), ("current", "end"), ("overtaken", "start")] {
        seek(node, group, "t", to);
    }
    node.delete("/v1/topics/t/partitions/0/records?before=2")
        .expect(200);

    // From the cache, from the index, and from what the last scrape found there.
    for round in 0..3 {
        if round == 1 {
            // This checkpoints the records, so that they are not applied again into the cache.
            await_sleep(&cluster);
            node.terminate();
            cluster.start_all();
        }
        let least = not_after.elapsed().as_secs_f64() - 0.01;
        let page = whole(node);
        let most = not_before.elapsed().as_secs_f64() + 0.01;
        let times = |group| {
            ["lag", "retention_headroom"].map(|name| {
                let labels = format!(r#"consumergroup="{group}",topic="t""#);
                page.sum(&format!("plait_consumergroup_{name}_seconds{{{labels}}}"))
                    .unwrap()
            })
        };
        let [age, headroom] = times("behind");
        assert!((least..=most).contains(&age), "{least} {age} {most}");
        assert!((age + headroom - RETENTION_SECONDS).abs() < 0.01);
        assert_eq!(times("current"), [0.0, RETENTION_SECONDS]);
        assert_eq!(times("overtaken")[1], 0.0);
    }
    assert!(node.metric("plait_storage_read_seconds_count") > 0.0);
}

/// Returns how often replicas have woken, once that has stood still for longer than any timer
/// of theirs is set in a healthy group.
fn await_sleep(cluster: &Cluster) -> f64 {
    let wakeups = || over_nodes(cluster, "plait_replica_wakeups_total");
    let mut last = (wakeups(), Instant::now());
    wait_until("every group to sleep", || {
        let now = wakeups();
        if now != last.0 {
            last = (now, Instant::now());
        }
        last.1.elapsed() > Duration::from_millis(1200)
    });
    last.0
}

#[test]
fn a_scrape_wakes_no_group() {
    let cluster = Cluster::start(3);
    cluster.create_topic("t", 6);
    (0..6).for_each(|partition| write(cluster.node(1), "t", partition, 2));
    seek(cluster.node(1), "g", "t", "1");
    // An election or a return to the preferred leader may fall in a round. A scrape that woke a
    // group would spoil them all.
    let asleep = wait_for("scrapes that wake nothing", || {
        let before = await_sleep(&cluster);
        for node in &cluster.nodes {
            assert_eq!(whole(node).sum("kafka_consumergroup_lag"), Some(6.0));
            node.get("/metrics").expect(200);
        }
        let after = over_nodes(&cluster, "plait_replica_wakeups_total");
        (after == before).then_some(after).ok_or(after - before)
    });
    // A listing of groups must be certain, so it does wake their coordinators.
    cluster.node(1).get("/v1/groups").expect(200);
    assert!(over_nodes(&cluster, "plait_replica_wakeups_total") > asleep);
}

#[test]
fn what_is_past_the_limit_is_left_out_whole_and_counted() {
    let cluster = Cluster::start_with(1, &["--metrics-limit=2"]);
    let node = cluster.node(1);
    for (name, partitions) in [("a", 3), ("b", 2), ("c", 1)] {
        cluster.create_topic(name, partitions);
        seek(node, name, name, "start");
    }
    let page = whole(node);
    for (kind, omitted) in [
        ("topics", 1.0),
        ("partitions", 4.0),
        ("groups", 1.0),
        ("subscriptions", 1.0),
        ("offsets", 4.0),
    ] {
        let series = format!(r#"plait_metrics_omitted{{kind="{kind}"}}"#);
        assert_eq!(page.sum(&series), Some(omitted), "{kind}");
    }
    assert_eq!(page.sum("kafka_topic_partition_replicas"), Some(2.0));
    assert_eq!(node.metric("plait_metrics_omitted"), 1.0);
    assert_eq!(node.metric("plait_partitions"), 6.0);
}

#[test]
fn a_disk_with_no_room_makes_its_partitions_unwritable() {
    let cluster = Cluster::plan(1, &["--disk-reserve=1000TiB"]);
    let node = cluster.node(1);
    node.restart();
    cluster.create_topic("t", 2);
    assert_eq!(node.metric("plait_partitions_unwritable"), 2.0);
    assert_eq!(node.metric("plait_topic_leaders"), 2.0);
}

fn a_failover_is_a_few_lines_of_json(partitions: u32) {
    let cluster = Cluster::start_with(3, &["--log-format=json"]);
    for topic in 0..partitions.div_ceil(1000) {
        cluster.create_topic(&format!("t{topic}"), partitions.min(1000));
    }
    cluster.wait_until_healthy();
    let survivor = cluster.node(1);
    let before = survivor.log().lines().count();
    cluster.node(3).kill();
    wait_until("new leaders", || {
        over_nodes(&cluster, "plait_topic_leaders") == f64::from(partitions)
    });
    await_sleep(&cluster);
    let log = survivor.log();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str(line).expect(line));
    let lines: Vec<Value> = lines.skip(before).collect();
    let messages = Vec::from_iter(lines.iter().map(|line| line["message"].as_str().unwrap()));
    println!("{partitions} partitions: {messages:#?}");
    assert!(messages.contains(&"a session with a peer ended"));
    assert!(messages.contains(&"the number of Raft groups led here changed"));
    assert!(messages.len() <= 20);
}

#[test]
fn a_failover_of_many_partitions_is_a_few_lines_of_the_log() {
    a_failover_is_a_few_lines_of_json(300);
}

#[test]
#[ignore = "it takes an optimised build"]
fn a_failover_of_ten_thousand_partitions_is_a_few_lines_of_the_log() {
    a_failover_is_a_few_lines_of_json(10_000);
}
