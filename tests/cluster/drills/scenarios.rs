//! Every built-in scenario passes, while a Kafka client confirms its verdict.

use serde_json::Value;

use super::outsider::{PARTITIONS, under_load};
use super::{cluster, events, saved, shortened, start, story, verdict_of};
use crate::harness::Cluster;

const CRASHES: [&str; 4] = [
    "leader-crash",
    "follower-crash",
    "controller-crash",
    "rack-loss",
];
const CUTS: [&str; 4] = [
    "leader-freeze",
    "leader-isolate",
    "one-way-cut",
    "split-brain",
];
const OTHERS: [&str; 4] = [
    "leader-transfer",
    "slow-disk",
    "slow-network",
    "rolling-crash",
];

/// Runs a scenario, aimed at a topic of the outside client's, and holds its report against what
/// can be seen from outside.
fn passes(cluster: &Cluster, name: &str, duration: &str) {
    let topic = format!("{name}-{}", rand::random::<u32>());
    cluster.create_topic(&topic, PARTITIONS as u32);
    let aim = || cluster.node(1).get(&format!("/v1/topics/{topic}")).json()["partitions"][0].take();
    let starts = || {
        let each = cluster
            .nodes
            .iter()
            .map(|node| node.log().matches("serving; these").count());
        each.sum::<usize>()
    };
    let file = saved(&shortened(name, duration));
    let mut command = vec!["drill", "run", file.to_str().unwrap(), "--yes", "--json"];
    if name != "controller-crash" {
        command.extend(["--topic", &topic]);
    }
    let (before, starts_before, ran, after) = under_load(cluster, &topic, || {
        cluster.wait_until_healthy();
        (aim(), starts(), cluster.cli(&command, b""), aim())
    });
    let report: Value = serde_json::from_slice(&ran.stdout).expect(&ran.stderr);
    let story = story(&report);
    assert_eq!(
        (ran.code, report["verdict"].as_str()),
        (Some(0), Some("pass")),
        "{story}"
    );
    assert!(report["acknowledged"].as_u64() > Some(0) && report["write_gap_ms"].is_u64());
    assert!(
        ["lost", "duplicated", "reordered"]
            .iter()
            .all(|count| report[count] == 0)
    );
    for kind in ["fault", "first_write", "caught_up", "read_back", "restored"] {
        let event = events(&report, kind)
            .next()
            .unwrap_or_else(|| panic!("no {kind} in {story}"));
        assert!(
            ran.stderr.contains(event["text"].as_str().unwrap()),
            "{}",
            ran.stderr
        );
    }

    let victims = report["victims"].as_array().unwrap().len();
    let is_crash = CRASHES.contains(&name) || name == "rolling-crash";
    assert_eq!(
        starts() - starts_before,
        if is_crash { victims } else { 0 },
        "{story}"
    );
    if name.starts_with("slow") {
        let slices = report["latency"].as_array().unwrap().iter();
        let slowest = slices
            .filter_map(|slice| slice["max_ms"].as_f64())
            .fold(0.0, f64::max);
        assert!(
            slowest >= report["plan"]["steps"][0]["delay_ms"].as_f64().unwrap(),
            "{story}"
        );
    } else if name != "follower-crash" {
        let leaders = report["leaders"].as_array().unwrap();
        assert!(
            leaders.iter().any(|it| it["node"] != leaders[0]["node"]),
            "{story}"
        );
        assert!(events(&report, "vote").next().is_some(), "{story}");
        assert!(
            name == "leader-transfer" || events(&report, "detected").next().is_some(),
            "{story}"
        );
        assert!(name == "controller-crash" || after["term"].as_u64() > before["term"].as_u64());
    }
    if name == "rolling-crash" {
        assert_eq!(victims, cluster.nodes.len());
        assert!(events(&report, "conductor").count() >= 2, "{story}");
    }
    let topics = cluster.node(1).get("/v1/topics").text();
    assert!(!topics.contains("__drill"), "{topics}");
    cluster
        .node(1)
        .delete(&format!("/v1/topics/{topic}"))
        .expect(200);
}

fn all_pass(racks: &str, names: &[&str], runs: usize) {
    let cluster = cluster(racks);
    for name in names {
        // A crash is noticed at once, and the other faults must outlast an election.
        let duration = if CUTS.contains(name) {
            "2500ms"
        } else {
            "1500ms"
        };
        (0..runs).for_each(|_| passes(&cluster, name, duration));
    }
}

#[test]
fn every_crash_passes_on_three_nodes() {
    all_pass("abc", &CRASHES, 1);
}

#[test]
fn every_freeze_and_cut_passes_on_three_nodes() {
    all_pass("abc", &CUTS, 1);
}

#[test]
fn a_transfer_slowness_and_a_rolling_crash_pass_on_three_nodes() {
    all_pass("abc", &OTHERS, 1);
}

#[test]
fn a_follower_is_a_follower_again_before_it_is_struck() {
    let cluster = cluster("abc");
    let second =
        "[[step]]\nfault = 'slow-disk'\ntarget = 'follower'\nduration = '1500ms'\ndelay = '10ms'";
    let toml = format!("{}\n{second}", shortened("leader-transfer", ""));
    let node = cluster.node(1);
    let report = verdict_of(node, start(node, toml, 2));
    let story = story(&report);
    assert_eq!(report["verdict"], "pass", "{story}");
    // The transfer is to node 3, which is then the victim.
    assert_eq!(report["plan"]["steps"][1]["victims"][0], 3);
    let leaders = events(&report, "leader");
    let leaders = Vec::from_iter(leaders.filter_map(|it| it["node"].as_u64()));
    assert!(leaders.windows(2).any(|pair| pair == [3, 2]), "{story}");
}

#[test]
fn no_scenario_is_left_out() {
    let tested = [CRASHES, CUTS, OTHERS].concat();
    assert!(
        plait::drill::built_in()
            .iter()
            .all(|it| tested.contains(&it.name.as_str()))
    );
}

/// `PLAIT_DRILL_RUNS` changes the five.
fn soak(racks: &str) {
    let runs = std::env::var("PLAIT_DRILL_RUNS").map_or(5, |runs| runs.parse().unwrap());
    std::thread::scope(|scope| {
        for names in [CRASHES, CUTS, OTHERS] {
            scope.spawn(move || all_pass(racks, &names, runs));
        }
    });
}

#[test]
#[ignore = "for `make soak`"]
fn every_scenario_passes_five_times_running_on_three_nodes() {
    soak("abc");
}

#[test]
#[ignore = "for `make soak`"]
fn every_scenario_passes_five_times_running_on_five_nodes() {
    soak("aabbc");
}
