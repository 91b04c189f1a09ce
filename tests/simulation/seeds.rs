//! The tests that run seeds.

use std::ops::Range;
use std::panic::catch_unwind;

use crate::counts::Counts;
use crate::plan::Planted;
use crate::scenario::run;
use crate::trace::Trace;

const USUAL_SEEDS: u64 = 300;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} takes a number, not {text:?}")),
    )
}

fn seeds() -> Range<u64> {
    let first = setting("PLAIT_FIRST_SEED").unwrap_or(0);
    first..first + setting("PLAIT_SEEDS").unwrap_or(USUAL_SEEDS)
}

#[test]
fn every_promise_holds_through_a_storm_of_faults() {
    if let Some(seed) = setting("PLAIT_SEED") {
        return print!("{}", run(seed, None, Trace::Printed).counts);
    }
    let (mut counts, mut failed) = (Counts::new(), Vec::new());
    for seed in seeds() {
        match catch_unwind(|| run(seed, None, Trace::Off).counts) {
            Ok(reached) => counts.add(&reached),
            Err(_) => {
                eprintln!(
                    "seed {seed} failed; replay it with\n    \
                     PLAIT_SEED={seed} cargo test --test simulation every_promise -- --nocapture"
                );
                failed.push(seed);
            }
        }
    }
    print!("seeds {:?} reached\n{counts}", seeds());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let unreached = counts.unreached();
    assert!(unreached.is_empty(), "no seed reached {unreached:?}");
}

#[test]
fn a_seed_replays_identically() {
    let trace = |seed| match run(seed, None, Trace::Kept(Vec::new())).trace {
        Trace::Kept(lines) => lines,
        _ => unreachable!("the trace was kept"),
    };
    for seed in 0..5 {
        assert!(trace(seed) == trace(seed), "seed {seed} took two courses");
    }
    assert!(trace(0) != trace(1));
}

/// Some seed must fail with the planted fault, for one of these properties, and pass without it.
fn is_caught(planted: Planted, properties: &[&str]) {
    let caught = (0..USUAL_SEEDS).find(|&seed| {
        let failure = catch_unwind(|| drop(run(seed, Some(planted), Trace::Off))).err();
        let why = failure.and_then(|failure| failure.downcast::<String>().ok());
        why.is_some_and(|why| properties.iter().any(|property| why.contains(property)))
    });
    let seed = caught.unwrap_or_else(|| panic!("no seed catches {planted:?}"));
    println!("seed {seed} catches {planted:?}");
    run(seed, None, Trace::Off);
}

#[test]
fn an_acknowledgement_sent_before_the_sync_is_caught() {
    let properties = ["durability:", "leader completeness:"];
    is_caught(Planted::AcknowledgeBeforeSync, &properties);
}

#[test]
fn a_job_that_is_lost_or_confirmed_while_in_doubt_is_caught() {
    is_caught(Planted::OverlookJob, &["no lost job:"]);
    is_caught(Planted::ConfirmInDoubt, &["jobs stay done:"]);
}

#[test]
fn a_vote_that_is_not_persisted_is_caught() {
    is_caught(
        Planted::ForgetVotes,
        &["durable votes:", "election safety:"],
    );
}

#[test]
fn a_sleeping_group_that_never_wakes_is_caught() {
    is_caught(Planted::NeverWake, &["progress:"]);
}

#[test]
fn a_move_that_is_finished_before_its_group_has_let_go_is_caught() {
    is_caught(Planted::FinishMovesEarly, &["which is in use"]);
}

#[test]
fn a_write_that_falls_into_the_transaction_before_its_own_is_caught() {
    is_caught(Planted::WriteBeforeMarkers, &["aborted read:"]);
    is_caught(Planted::WriteBeforeMarkers, &["torn transaction:"]);
}
