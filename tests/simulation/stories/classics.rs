//! The cases that the Raft paper turns on.

use plait::ids::Term;
use plait::replica::Refusal;
use raft::eraftpb::MessageType::{
    MsgRequestPreVoteResponse, MsgRequestVote, MsgRequestVoteResponse,
};

use super::stage::{A, B, C, D, E, Stage, ends, is_pre_vote, kind};

#[test]
fn a_split_vote_among_four_nodes_resolves() {
    // A and B stand without hearing each other, and C and D encourage both.
    let mut stage = Stage::new(4);
    stage.time_out(B);
    stage.lose(|message| matches!(ends(message), (A, B) | (B, A)));
    stage.deliver(is_pre_vote);
    assert_eq!((stage.term(A), stage.term(B)), (Term(2), Term(2)));

    // C votes for A, and D for B.
    stage.hop(|message| matches!(ends(message), (A, C) | (B, D)));
    stage.deliver(|message| matches!(kind(message), Some(MsgRequestVote | MsgRequestVoteResponse)));
    assert_eq!([C, D].map(|node| stage.term(node)), [Term(2); 2]);
    assert!(stage.leading().is_empty());

    stage.pass(200);
    assert_eq!((stage.leading(), stage.term(A)), (vec![A], Term(3)));
}

#[test]
fn five_nodes_split_two_and_three_and_only_the_majoritys_write_stands() {
    let mut stage = Stage::new(5);
    stage.pass(100);
    stage.write(A, "before");
    stage.pass(200);

    // The leader's write reaches B alone.
    let doomed = stage.write(A, "doomed");
    stage.deliver(|message| matches!(ends(message), (A, B) | (B, A)));
    stage.split(&[&[A, B], &[C, D, E]]);
    stage.pass(200);
    assert_eq!(stage.records(B), ["before", "doomed"]);
    assert_eq!(stage.outcome(doomed), Some(Err(Refusal::Unknown)));

    assert_eq!(stage.leading(), [C]);
    let stands = stage.write(C, "stands");
    stage.pass(10);
    assert_eq!(stage.outcome(stands), Some(Ok(())));

    stage.reunite();
    stage.pass(500);
    for node in [A, B, C, D, E] {
        assert_eq!(stage.records(node), ["before", "stands"]);
    }
}

#[test]
fn a_candidate_with_a_stale_log_cannot_win() {
    // A comes first in the order of preference, but misses a write.
    let mut stage = Stage::new(3);
    stage.isolate(A);
    stage.pass(100);
    let write = stage.write(B, "acknowledged");
    stage.pass(10);
    assert_eq!(stage.outcome(write), Some(Ok(())));

    // However often it stands while C keeps quiet, C refuses it.
    stage.split(&[&[A, C]]);
    for _ in 0..10 {
        stage.time_out(A);
        stage.hop(|message| ends(message) == (A, C));
        stage.hop(|message| kind(message) == Some(MsgRequestPreVoteResponse));
        stage.lose(|_| true);
        assert!(stage.leading().is_empty());
        assert_eq!(stage.term(A), Term(2), "it never gets past the pre-vote");
    }

    stage.pass(5000);
    assert_eq!(stage.leading(), [C]);
    assert_eq!(stage.records(A), ["acknowledged"]);
}

#[test]
fn an_entry_of_an_older_term_is_not_committed_by_counting_copies() {
    // A takes a write in term 2, and is cut off before it has sent it.
    let mut stage = Stage::new(3);
    stage.pass(200);
    let committed = stage.status(A).applied;
    let write = stage.write(A, "old");
    stage.split(&[&[B, C]]);

    // C wins term 3, and is cut off with an entry of its own in that place.
    stage.elect(C);
    stage.split(&[&[A, B]]);

    // A wins term 4, copies its old entry to B, and hears that B has it.
    stage.elect(A);
    for _probe_refusal_append_and_acknowledgement in 0..4 {
        stage.hop(|_| true);
    }
    assert_eq!([A, B].map(|node| stage.records(node)), [["old"], ["old"]]);
    assert_eq!(stage.status(A).applied, committed);

    // It was right to wait: C's last entry is newer, so C can still win, and replace it.
    stage.split(&[&[B, C]]);
    stage.elect(C);
    stage.pass(200);
    stage.reunite();
    stage.pass(500);
    assert!([A, B, C].iter().all(|&node| stage.records(node).is_empty()));
    assert_ne!(stage.outcome(write), Some(Ok(())));
}
