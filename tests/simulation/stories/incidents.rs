//! What seeds have found, cut down to the few steps that matter.

use plait::ids::Term;

use super::stage::{A, B, C, Stage, is_pre_vote};

#[test]
fn a_node_that_is_wiped_again_at_any_point_of_its_refill_costs_no_majority() {
    for hops in 0..30 {
        let mut stage = Stage::new(3);
        stage.pass(100);
        stage.write(A, "before");
        stage.pass(200);

        stage.wipe(C);
        for _ in 0..hops {
            if !stage.hop(|_| true) {
                stage.time_out(A);
            }
        }
        stage.wipe(C);
        stage.pass(2000);

        let write = stage.write(A, "after");
        stage.pass(10);
        assert_eq!(stage.outcome(write), Some(Ok(())), "after {hops} hops");
        assert_eq!(stage.records(C), ["before", "after"]);
    }
}

#[test]
fn a_restarted_candidate_does_not_hide_the_leader_of_an_earlier_term() {
    // A stands twice, and its requests for votes are lost both times.
    let mut stage = Stage::new(3);
    stage.deliver(is_pre_vote);
    stage.time_out(A);
    stage.deliver(is_pre_vote);
    assert_eq!(stage.term(A), Term(3));

    // It restarts, resigns whatever it may have led, and is not heard from again.
    stage.restart(A);
    stage.pass(1000);
    assert_eq!((stage.leading(), stage.term(B)), (vec![B], Term(2)));
    assert_eq!(stage.announced(), Some(B));
}
