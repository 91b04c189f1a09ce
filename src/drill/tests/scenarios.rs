use std::time::Duration;

use crate::client::drills::FaultKind;
use crate::drill::built_in;
use crate::drill::scenario::{Scenario, Target};
use crate::ids::NodeId;

const CRASH: &str = "[[step]]\nfault = \"crash\"\ntarget = \"leader\"\nduration = \"3s\"\n";

#[test]
fn every_file_in_configs_is_built_in_under_its_own_name() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs/drills"));
    let names = folder
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut files = Vec::from_iter(names);
    let mut known = Vec::from_iter(built_in().into_iter().map(|it| it.name + ".toml"));
    files.sort();
    known.sort();
    assert_eq!((known.len(), &known), (12, &files));
}

#[test]
fn a_file_as_windows_saves_it_or_a_person_types_it_means_the_same() {
    let clean = Scenario::parse(CRASH).unwrap();
    let step = clean.steps[0];
    assert_eq!(
        (step.fault, step.target),
        (FaultKind::Crash, Target::Leader)
    );
    assert_eq!(step.duration, Some(Duration::from_secs(3)));
    for text in [
        format!("\u{feff}{}", CRASH.replace('\n', "\r\n\r\n")),
        CRASH
            .replace("crash", "Crash")
            .replace("leader", " LEADER "),
        CRASH.replace("3s", "3 seconds"),
        CRASH.replace("3s", "3000ms"),
    ] {
        assert_eq!(Scenario::parse(&text).as_ref(), Ok(&clean), "{text}");
    }
    let by_id = Scenario::parse(&CRASH.replace("\"leader\"", "2")).unwrap();
    assert_eq!(by_id.steps[0].target, Target::Node(NodeId(2)));
}

#[test]
fn a_wrong_file_is_refused_with_its_cause() {
    let twice = format!("{CRASH}{}", CRASH.replace("leader", "controller"));
    for (text, cause) in [
        (String::new(), "[[step]]"),
        (CRASH.replace("crash", "crsh"), "did you mean crash?"),
        (CRASH.replace("leader", "boss"), "or give a node's id"),
        (CRASH.replace("\"3s\"", "3"), "with its unit"),
        (CRASH.replace("\"3s\"", "3"), "line 4"),
        (
            CRASH.replace("3s", "3M"),
            "step 1: duration must be from 200 ms to 300 s",
        ),
        (
            CRASH.replace("duration", "durration"),
            "unknown field `durration`",
        ),
        (CRASH.replace("crash", "slow-disk"), "needs a delay"),
        (CRASH.replace("crash", "transfer"), "has no duration"),
        (format!("{CRASH}delay = \"1s\""), "only slow-disk"),
        (format!("name = \"a\\u001b[2J\"\n{CRASH}"), "one line"),
        (format!("writes_per_second = 0\n{CRASH}"), "from 10 to 1000"),
        (twice, "step 2: only the first"),
        (CRASH.repeat(65), "1 to 64 steps"),
        (CRASH.repeat(1000), "at most 16384 bytes"),
    ] {
        let why = Scenario::parse(&text).unwrap_err();
        assert!(why.contains(cause), "{why}");
    }
}
