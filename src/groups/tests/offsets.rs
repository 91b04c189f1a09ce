use super::*;
use crate::groups::expiry::Expire;
use crate::groups::offsets::{Commit, Mark, Seek};
use crate::ids::Offset;

fn commit(slot: Slot, offset: i64) -> Commit {
    Commit {
        who: who("", -1),
        knows_epochs: true,
        marks: vec![Mark::at(slot, Offset(offset))],
    }
}

#[test]
fn commits_that_arrive_together_share_an_entry_and_a_lost_term_leaves_no_trace() {
    let mut stage = Stage::new();
    let mut lost = Draft::new(Term(2), Span::START);
    stage
        .decide(GROUP, classic::join("a", ""), &mut lost)
        .unwrap();
    let refused = stage.decide(GROUP, commit(slot(ORDERS, 0), 1), &mut lost);
    assert_eq!(
        refused,
        Err(Denial::UnknownMember),
        "the leader counts its drafts"
    );
    stage.leader.forget_drafts();

    let mut draft = Draft::new(Term(3), Span::START);
    for name in [GROUP, "h", "i"] {
        assert_eq!(
            stage.decide(name, commit(slot(ORDERS, 0), 9), &mut draft),
            Ok(vec![Ok(())])
        );
    }
    stage.commit(draft);
    stage.fail_over();
    assert_eq!(
        (stage.entries, stage.leader.view().read().groups().count()),
        (1, 3)
    );
}

#[test]
fn a_group_that_commits_for_ever_stays_the_same_size() {
    let mut stage = Stage::new();
    stage.act(commit(slot(ORDERS, 0), 0)).unwrap();
    let weight_bytes = stage.group().weight_bytes;
    (0..2000).for_each(|offset| drop(stage.act(commit(slot(ORDERS, 0), offset))));
    assert_eq!(
        (
            stage.group().weight_bytes,
            stage.leader.take_changes().len()
        ),
        (weight_bytes, 2)
    );
}

#[test]
fn an_offset_outlasts_a_long_pause_but_not_its_topic() {
    let mut stage = Stage::new();
    stage.act(commit(slot(ORDERS, 1), 5)).unwrap();
    stage.pass(secs(3600), &[]);
    assert_eq!(stage.group().offset(slot(ORDERS, 1)), Some(Offset(5)));

    let current = std::mem::take(&mut stage.topics);
    stage.pass(secs(1200), &[]);
    let read = stage.group().check_reader(&who("", -1), &stage.topics);
    assert_eq!(
        read,
        Err(Denial::Loading),
        "a node that is behind neither denies it nor drops it"
    );

    stage.topics = current;
    stage.set_topic(ORDERS, None);
    stage.set_topic(2, Some(("orders", 4)));
    assert_eq!(stage.group().offset(slot(2, 1)), None);
    stage.pass(secs(600), &[]);
    assert!(!stage.group().exists);
}

#[test]
fn a_commit_is_judged_by_partition_and_a_seek_as_a_whole() {
    let mut stage = Stage::new();
    let good = Mark::at(slot(ORDERS, 0), Offset(1));
    let wordy = Mark {
        metadata: "m".repeat(4097),
        ..good.clone()
    };
    let marks = vec![good, Mark::at(slot(ORDERS, 4), Offset(1)), wordy];
    assert_eq!(
        stage.act(Seek(marks.clone())),
        Err(Denial::UnknownPartition)
    );
    assert!(!stage.group().exists);
    let each = stage.act(Commit {
        marks,
        ..commit(slot(ORDERS, 0), 0)
    });
    assert_eq!(
        each,
        Ok(vec![
            Ok(()),
            Err(Denial::UnknownPartition),
            Err(Denial::MetadataTooLarge)
        ])
    );
}

#[test]
fn a_full_coordinator_refuses_new_groups_and_goes_on_with_the_old() {
    let (mut stage, mut draft) = (Stage::new(), Draft::new(Term(2), Span::START));
    let mut commit_in = |name: usize| {
        stage
            .decide(&name.to_string(), commit(slot(ORDERS, 0), 1), &mut draft)
            .unwrap()
            .remove(0)
    };
    assert_eq!((0..limits::GROUPS).try_for_each(&mut commit_in), Ok(()));
    assert_eq!(commit_in(limits::GROUPS), Err(Denial::CoordinatorFull));
    assert_eq!(commit_in(0), Ok(()));
}

#[test]
fn a_coordinator_that_throwaway_groups_have_filled_lets_members_join_the_old() {
    let (mut stage, mut draft) = (Stage::new(), Draft::new(Term(2), Span::START));
    let mut wordy = commit(slot(ORDERS, 0), 1);
    wordy.marks[0].metadata = "m".repeat(limits::OFFSET_METADATA_BYTES);
    let mut commit_in = |name: usize| {
        let each = stage.decide(&name.to_string(), wordy.clone(), &mut draft);
        each.unwrap().remove(0)
    };
    let refused = (0..limits::GROUPS).try_for_each(&mut commit_in);
    assert_eq!(refused, Err(Denial::CoordinatorFull));
    let mut join = |name| stage.decide(name, classic::join("a", ""), &mut draft).err();
    assert_eq!(
        (join("new"), join("0")),
        (Some(Denial::CoordinatorFull), None)
    );
}

#[test]
fn an_idle_group_expires_only_when_retention_has_left_it_nothing_to_resume() {
    for (idle_since, first, second, expires) in [
        (7, 9..9, Some(9..9), true),
        (7, 6..6, Some(5..5), true),
        (6, 9..9, Some(9..9), false),
        (7, 9..9, Some(6..9), false),
        (7, 9..9, Some(5..9), false),
        (7, 9..9, Some(0..5), false),
        (7, 5..5, Some(5..5), false),
        (7, 9..9, None, false),
    ] {
        let mut stage = Stage::new();
        let slots = [0, 1].map(|partition| slot(ORDERS, partition));
        slots
            .iter()
            .for_each(|&slot| drop(stage.act(commit(slot, 5))));
        let kept = std::iter::once(first).chain(second);
        let kept = kept.map(|kept| Offset(kept.start)..Offset(kept.end));
        let expire = Expire {
            idle_since: Timestamp(idle_since),
            kept: slots.into_iter().zip(kept).collect(),
        };
        assert_eq!(stage.act(expire.clone()), Ok(expires), "{expire:?}");
        assert_eq!(stage.group().offsets.len(), if expires { 0 } else { 2 });
    }
}

#[test]
fn retention_never_passes_the_offset_that_means_none() {
    for (start, expires) in [(5, false), (6, true)] {
        let mut stage = Stage::new();
        let (unread, read) = (slot(ORDERS, 0), slot(ORDERS, 1));
        stage.act(commit(unread, -1)).unwrap();
        stage.act(commit(read, 5)).unwrap();
        let kept = [(unread, 0..9), (read, start..start)];
        let kept = kept.map(|(slot, kept)| (slot, Offset(kept.start)..Offset(kept.end)));
        let expire = Expire {
            idle_since: Timestamp(7),
            kept: kept.into(),
        };
        assert_eq!(stage.act(expire), Ok(expires));
    }
}

#[test]
fn a_group_with_a_member_never_expires() {
    let mut stage = Stage::new();
    stage.act(commit(slot(ORDERS, 0), 5)).unwrap();
    stage.act(classic::join("a", "")).unwrap();
    let expire = Expire {
        idle_since: Timestamp(7),
        kept: [(slot(ORDERS, 0), Offset(6)..Offset(6))].into(),
    };
    assert_eq!(stage.act(expire), Ok(false));
}

#[test]
fn the_stored_records_have_exactly_these_bytes() {
    let mut stage = Stage::new();
    stage.act(commit(slot(ORDERS, 2), 300)).unwrap();
    stage.act(classic::join("a", "")).unwrap();
    let stored = Vec::from_iter(
        stage
            .leader
            .dump()
            .into_iter()
            .map(|(key, value)| (key.to_vec(), value.to_vec())),
    );
    let topic = [ORDERS; 16];
    let head = b"\x82\x00\x81\x89\x00\x00\x00\x01\x68consumer\xf6\x63a-1\x00\x00";
    let member = [
        &b"\x82\x01\x82\x63a-1\x85\xf6\x82\x61a\x61h\x82\x0a\x00\x82\x18\x3c\x00"[..],
        b"\x82\x00\x81\x83\x01\x81\x82\x65range\x4e\0\0\0\0\0\x01\0\x06orders\x40",
    ];
    let offset = [
        &b"\x82\x03\x82\x82\x50"[..],
        &topic,
        b"\x02\x85\x19\x01\x2c\x20\x60\x07\x01",
    ];
    let expected = [
        (b"\0\x01g\0".to_vec(), head.to_vec()),
        (b"\0\x01g\x01a-1".to_vec(), member.concat()),
        (
            [&b"\0\x01g\x03"[..], &topic, b"\0\0\0\x02"].concat(),
            offset.concat(),
        ),
    ];
    assert_eq!(stored, expected);
}
