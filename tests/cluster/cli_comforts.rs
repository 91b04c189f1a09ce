//! What makes the commands pleasant: profiles, filters, colour, quiet exits and `bench`.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::spawn;
use crate::harness::{Cluster, plait, reserve_addresses, run, wait_until};

fn topics(cluster: &Cluster) -> Value {
    cluster.node(1).get("/v1/topics").json()["topics"].take()
}

#[test]
fn flags_come_before_variables_and_those_before_the_current_profile() {
    let folder = tempfile::tempdir().unwrap();
    let attempt = |line: &str, variables: &[(&str, &str)]| {
        let mut command = plait();
        command.env("XDG_CONFIG_HOME", folder.path());
        command.envs(variables.iter().copied());
        run(command.args(line.split(' ')), b"")
    };
    // Nothing listens at these, so the error says which was tried.
    let [a, b, c] = [(); 3].map(|()| reserve_addresses(1).to_string());
    attempt(&format!("profile set alpha --url {a}"), &[]).success();
    attempt(&format!("profile set beta --url {b}"), &[]).success();
    attempt("profile use alpha", &[]).success();
    let (beta, url) = (("PLAIT_PROFILE", "beta"), ("PLAIT_URL", c.as_str()));
    let overridden = format!("--profile alpha node list --url {b}");
    for (line, variables, tried) in [
        ("node list", vec![("PLAIT_URL", "")], &a),
        ("node list", vec![beta], &b),
        ("node list", vec![beta, url], &c),
        ("node list --profile alpha", vec![beta, url], &a),
        (overridden.as_str(), vec![url], &b),
    ] {
        let ran = attempt(line, &variables);
        assert!(ran.stderr.contains(tried), "{line} {variables:?}: {ran:?}");
    }
    let mistyped = attempt("node list --profile alhpa", &[]);
    assert_eq!(mistyped.code, Some(2));
    assert!(mistyped.stderr.contains("did you mean \"alpha\"?"));

    let file = folder.path().join("plait/profiles.toml");
    let from_notepad = format!("\u{feff}[profiles.x]\r\nurl = '{a}, {b}' # both\r\n");
    std::fs::write(&file, &from_notepad).unwrap();
    let both = attempt("node list --profile x", &[]).stderr;
    assert!(both.contains(&a) && both.contains(&b), "{both}");

    std::fs::write(&file, "current = 'X'\n[profiles.x]\nurl = []").unwrap();
    assert!(attempt("profile list", &[]).stderr.contains("line 3"));
    std::fs::write(&file, format!("current = 'X'\nprofiles.x.url = '{a}'")).unwrap();
    let stale = attempt("profile list", &[]).success().stderr;
    assert!(stale.contains("did you mean \"x\"?"), "{stale}");

    let broken = from_notepad + "retry_for = 30\r\n";
    std::fs::write(&file, &broken).unwrap();
    let refused = attempt("profile use x", &[]).stderr;
    assert!(
        refused.contains("line 3") && refused.contains("unit"),
        "{refused}"
    );
    assert_eq!(std::fs::read_to_string(&file).unwrap(), broken);
    assert!(attempt("node list", &[url]).stderr.contains(&c));
}

#[test]
fn time_ranges_tile_a_topic_even_where_its_times_are_out_of_order() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 12);
    let records = [(0, 10), (0, 30), (0, 15), (5, 20), (11, 19)].map(|(partition, time)| {
        json!({"partition": partition, "timestamp": time, "key": format!("k{time}")}).to_string()
    });
    let input = records.join("\n");
    cluster
        .cli(&["produce", "t", "--json"], input.as_bytes())
        .success();
    let read = |options: &[&str]| {
        let arguments = [&["consume", "t", "-f", "%p:%T "], options].concat();
        let text = cluster.cli(&arguments, b"").success().text();
        let mut words = Vec::from_iter(text.split_whitespace());
        words.sort();
        words.join(" ")
    };
    assert_eq!(read(&["--until", "20"]), "0:10 11:19");
    assert_eq!(read(&["-o", "@20", "-e"]), "0:15 0:30 5:20");
    assert_eq!(read(&["-o", "@11", "--until", "@25"]), "11:19 5:20");
    assert_eq!(read(&["-k", "k15", "-n", "1"]), "0:15");
}

#[test]
fn consume_ends_with_its_reader_though_no_more_records_come() {
    let cluster = Cluster::start(1);
    cluster.create_topic("t", 1);
    cluster.cli(&["produce", "t"], b"only\n").success();
    let mut consumer = spawn(&cluster, &["consume", "t"]);
    let first = BufReader::new(consumer.0.stdout.take().unwrap())
        .lines()
        .next();
    assert_eq!(first.unwrap().unwrap(), "only");
    assert!(consumer.wait().success());
}

#[test]
fn a_pipe_gets_colour_only_on_demand_and_json_never_does() {
    let cluster = Cluster::start(1);
    let is_coloured = |flags: &[&str], variables: &[&str]| {
        let mut command = plait();
        command.env_remove("NO_COLOR").args(["cluster", "health"]);
        command.envs(variables.iter().map(|name| (name, "1")));
        command.env("PLAIT_URL", cluster.node(1).url(""));
        run(command.args(flags), b"")
            .success()
            .stdout
            .contains(&0x1b)
    };
    assert!(!is_coloured(&[], &[]));
    assert!(is_coloured(&[], &["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&[], &["CLICOLOR_FORCE", "NO_COLOR"]));
    assert!(!is_coloured(&["--json"], &["CLICOLOR_FORCE"]));
}

#[test]
fn bench_charges_a_stall_to_every_record_that_it_held_up() {
    let cluster = Cluster::start(1);
    let line = "bench --rate 50 -d 4s -c 1 -p 1 -s 10 --json";
    let mut bench = spawn(&cluster, &Vec::from_iter(line.split(' ')));
    wait_until("the run to be under way", || {
        topics(&cluster)[0]["name"].as_str().is_some_and(|name| {
            let topic = cluster.node(1).get(&format!("/v1/topics/{name}")).json();
            topic["partitions"][0]["end_offset"].as_u64() > Some(1)
        })
    });
    bench.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    bench.signal(Signal::CONT);
    let report: Value = serde_json::from_reader(bench.0.stdout.take().unwrap()).unwrap();
    assert!(bench.wait().success());
    assert_eq!(report["write"]["records"], 200);
    // At most one request met the stall, but an eighth of the records were due in its first half.
    assert!(
        report["latency_ms"]["p90"].as_f64() > Some(200.0),
        "{report}"
    );
    assert_eq!(topics(&cluster), json!([]));
}

#[test]
fn an_interrupted_bench_removes_its_topic() {
    let cluster = Cluster::start_with(1, &["--auto-create-topics"]);
    let mut bench = spawn(&cluster, &["bench", "--rate", "500", "-d", "10m"]);
    wait_until("its topic to exist", || topics(&cluster) != json!([]));
    bench.signal(Signal::INT);
    assert_eq!(bench.wait().code(), Some(1));
    assert_eq!(topics(&cluster), json!([]));
}
