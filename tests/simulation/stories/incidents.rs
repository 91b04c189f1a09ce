//! What seeds have found, cut down to the few steps that matter.

use plait::ids::{Service, Term};
use plait::replica::{Body, Envelope};
use raft::eraftpb::MessageType::MsgTimeoutNow;

use super::stage::{A, B, C, Stage, ends, is_pre_vote, kind};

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
fn a_founder_whose_sessions_begin_a_moment_late_still_leads_its_coordinators() {
    let leader_if_late_by = |millis| {
        let mut stage = Stage::apart(Service::Groups.shards()[0], 3);
        stage.isolate(A);
        stage.pass(millis);
        stage.reunite();
        stage.pass(100);
        stage.leading()
    };
    assert_eq!(leader_if_late_by(200), [A]);
    assert_eq!(leader_if_late_by(1000), [B], "it is not awaited for ever");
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

#[test]
fn a_snapshot_that_meets_a_full_lane_goes_on_as_soon_as_there_is_room() {
    let is_offer = |message: &Envelope| matches!(message.body, Body::Offer { .. });
    let is_chunk = |message: &Envelope| matches!(message.body, Body::Chunk { .. });

    // C falls behind the floor.
    let mut stage = Stage::new(3);
    stage.pass(100);
    stage.isolate(C);
    for _ in 0..20 {
        stage.write(A, "missed");
        stage.pass(10);
    }

    // Other groups' data crowds out first its offer, and then a chunk.
    stage.reunite();
    stage.deliver(|message| !is_offer(message));
    stage.turn_back(is_offer);
    stage.deliver(|message| !is_chunk(message));
    stage.turn_back(is_chunk);

    // No timer is needed.
    stage.deliver(|_| true);
    assert_eq!(stage.status(C).applied, stage.status(A).applied);
    assert_eq!(stage.records(C).len(), 20);
}

#[test]
fn a_follower_that_is_many_entries_behind_for_a_moment_needs_no_snapshot() {
    let mut stage = Stage::new(3);
    stage.pass(1000);

    // C's session lasts, but its appends are lost until it is far more than the kept entries behind.
    for _ in 0..20 {
        stage.write(A, "missed");
        stage.deliver(|message| ends(message).1 != C);
        stage.lose(|_| true);
    }
    stage.write(A, "arrives");
    stage.deliver(|message| !matches!(message.body, Body::Offer { .. }));
    assert_eq!(stage.records(C).len(), 21);
}

#[test]
fn stale_word_that_a_follower_is_absent_does_not_leave_it_out_of_sync() {
    let mut stage = Stage::new(3);
    stage.pass(1000);

    // C's node said this before it had created the replica.
    stage.arrive_late(C, A, Body::Absent);
    assert_eq!(stage.in_sync(), 2);

    stage.pass(3000);
    assert_eq!(stage.in_sync(), 3);
}

#[test]
fn a_restarted_follower_that_is_greeted_before_its_session_begins_needs_no_timer() {
    let mut stage = Stage::new(3);
    stage.pass(1000);
    stage.restart(C);

    stage.trust(A, C);
    stage.deliver(|_| true);
    assert_eq!(stage.in_sync(), 2);

    stage.trust(C, A);
    stage.deliver(|_| true);
    assert_eq!(stage.in_sync(), 3);
}

#[test]
fn a_learner_that_catches_up_during_a_failed_hand_over_is_promoted_when_it_ends() {
    // C's successor has been added as a learner, and has yet to hear of it.
    let mut stage = Stage::new(3);
    stage.pass(100);
    stage.wipe(C);
    stage.deliver(|message| ends(message).1 != C);
    stage.wait(A, 11_000);

    // B does not take up the hand-over. Meanwhile C catches up.
    stage.prefer(B);
    stage.deliver(|message| kind(message) != Some(MsgTimeoutNow));
    stage.lose(|_| true);
    let before = stage.status(A).applied;
    assert_eq!((stage.status(C).applied, stage.in_sync()), (before, 2));

    stage.wait(A, 500);
    stage.deliver(|_| true);
    assert_eq!(stage.status(A).applied, before.next());
    stage.pass(500);
    assert_eq!(stage.in_sync(), 3);
}
