//! A deleted key stays deleted, whatever a replica has missed.

use std::collections::BTreeMap;
use std::time::Duration;

use plait::config::TopicSettings;
use plait::ids::Timestamp;
use plait::partition::{Chore, Effort, Pass, Request};
use plait::record::Record;
use plait::replica::Input;

use super::stage::{A, B, C, Stage};
use crate::cluster::Ticket;

fn put(stage: &mut Stage, key: &'static str, value: Option<&'static str>) {
    let record = Record {
        key: Some(key.into()),
        value: value.map(Into::into),
        ..Default::default()
    };
    stage.append(A, record);
    stage.pass(500);
}

/// Plays one pass of a node's cleaner, if one is due.
fn clean(stage: &mut Stage, node: usize) {
    let (status, group) = (stage.core(node).status(), stage.core(node).group());
    if !status.view.0.needs_cleaning(status.rows) {
        return;
    }
    let effort = Effort {
        memory_bytes: 1 << 10,
        step_bytes: 1 << 20,
    };
    let mut pass = Pass::new(group, &status.view.0, status.rows, effort);
    while let Some(read) = pass.read() {
        let rewrite = pass.step(stage.read(node, &read)).unwrap();
        let (workload, tag) = (0, 0);
        stage.give(
            node,
            Input::Rewrite(rewrite, Ticket::Workload { workload, tag }),
        );
    }
}

/// Plays the sweep of A, which leads, and the cleaners of these nodes. Tombstones need not wait.
fn compact(stage: &mut Stage, nodes: &[usize]) {
    let given = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];
    let given = given.map(|(name, value)| (name.into(), value.into()));
    let settings = TopicSettings::resolve(&given.into(), &BTreeMap::new());
    let (expiry, now) = (Duration::from_secs(60), Timestamp(1_000_000));
    for _ in 0..10 {
        for &node in nodes {
            clean(stage, node);
            let (id, status) = (stage.core(node).id(), stage.core(node).status());
            if let Some(report) = status.view.0.report(id, status.rows.cleaned) {
                stage.ask(A, Request::Order(report));
            }
        }
        let status = stage.core(A).status();
        let view = status.view.0;
        for chore in view.chores(status.span, status.is_complete, &settings, expiry, now) {
            let Chore::Order(command) = chore else {
                panic!("nothing is cut from a topic without retention");
            };
            stage.ask(A, Request::Order(command));
        }
        stage.pass(300);
    }
}

/// C holds a key and goes away. A move takes it out of the group, and then the key is deleted.
fn delete_behind_the_back_of_c() -> Stage {
    let mut stage = Stage::new(3);
    stage.pass(100);
    put(&mut stage, "gone", Some("old"));
    put(&mut stage, "kept", Some("kept"));
    stage.isolate(C);
    stage.begin_move(&[A, B]);
    stage.pass(500);
    assert_eq!(stage.core(A).status().view.0.voters().len(), 2);
    put(&mut stage, "gone", None);
    compact(&mut stage, &[A, B]);
    stage
}

#[test]
fn a_replica_that_a_reversed_move_brings_back_does_not_bring_a_deleted_key_with_it() {
    let mut stage = delete_behind_the_back_of_c();
    stage.begin_move(&[A, B, C]);
    stage.reunite();
    stage.pass(3000);
    assert_eq!(stage.in_sync(), 3);
    stage.end_move();
    compact(&mut stage, &[A, B, C]);
    assert_eq!([A, B, C].map(|node| stage.records(node)), [["kept"]; 3]);
}

#[test]
fn a_tombstone_waits_for_a_replica_that_has_left_only_until_the_move_ends() {
    let mut stage = delete_behind_the_back_of_c();
    assert_eq!(stage.records(A), ["kept", "-gone"]);
    stage.end_move();
    compact(&mut stage, &[A, B]);
    assert_eq!(stage.records(A), ["kept"]);
}

#[test]
fn a_controller_that_has_forgotten_a_move_does_not_bring_a_deleted_key_back() {
    let mut stage = delete_behind_the_back_of_c();
    stage.end_move();
    compact(&mut stage, &[A, B]);
    assert_eq!(stage.records(C), ["old", "kept"]);
    stage.forget_moves(A);
    stage.reunite();
    stage.pass(3000);
    assert_eq!(stage.in_sync(), 3);
    compact(&mut stage, &[A, B, C]);
    assert_eq!([A, B, C].map(|node| stage.records(node)), [["kept"]; 3]);
}
