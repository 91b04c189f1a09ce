use super::*;
use crate::groups::leases::{Begin, Finish, Poller, Stretch, Take};
use crate::groups::offsets::Mark;
use crate::ids::Offset;

fn stretch(committed: Option<i64>, next: i64) -> Vec<Stretch> {
    vec![Stretch {
        slot: slot(ORDERS, 0),
        committed: committed.map(Offset),
        next: Some(Offset(next)),
    }]
}

fn take(member: &str, committed: Option<i64>, next: i64) -> Take {
    let poller = Poller {
        member: member.into(),
        client: Client::default(),
        lease: secs(5),
    };
    Take {
        poller,
        stretches: stretch(committed, next),
    }
}

fn finish(member: &str, committed: Option<i64>, next: i64) -> Finish {
    Finish {
        member: member.into(),
        stays: false,
        stretches: stretch(committed, next),
    }
}

#[test]
fn a_leased_partition_is_kept_from_others_until_it_is_committed() {
    let mut stage = Stage::new();
    stage.act(take("a", None, 10)).unwrap();
    stage.fail_over();
    assert_eq!(stage.act(take("b", None, 10)), Err(Denial::LeaseLost));
    assert_eq!(stage.act(finish("a", None, 10)), Ok(()));
    assert_eq!(stage.group().phase(), Phase::Empty);
    assert_eq!(
        stage.act(take("b", None, 10)),
        Err(Denial::LeaseLost),
        "it read what is done"
    );
    assert_eq!(stage.act(take("b", Some(10), 20)), Ok(()));
    assert_eq!(stage.act(finish("a", None, 10)), Ok(()), "a repeat");
    assert!(stage.group().is_leased(slot(ORDERS, 0)));
}

#[test]
fn a_late_commit_stands_only_if_nobody_took_its_place() {
    let mut stage = Stage::new();
    stage.act(take("a", None, 10)).unwrap();
    stage.pass(secs(5), &[]);
    assert_eq!(stage.act(finish("a", None, 10)), Ok(()));

    stage.act(take("a", Some(10), 15)).unwrap();
    stage.pass(secs(5), &[]);
    stage.act(take("b", Some(10), 20)).unwrap();
    assert_eq!(stage.act(finish("a", Some(10), 15)), Err(Denial::LeaseLost));
    stage.act(finish("b", Some(10), 20)).unwrap();
    assert_eq!(stage.act(finish("a", Some(10), 15)), Err(Denial::LeaseLost));
    stage
        .act(Begin(vec![Mark::at(slot(ORDERS, 0), Offset(99))]))
        .unwrap();
    assert_eq!(stage.group().offset(slot(ORDERS, 0)), Some(Offset(20)));
}

#[test]
fn http_members_give_way_to_a_kafka_member() {
    let mut stage = Stage::new();
    stage.act(take("a", None, 10)).unwrap();
    stage.act(classic::join("k", "")).unwrap();
    let refusal = Err(Denial::KafkaMembers(r#""k-1""#.into()));
    assert_eq!(stage.act(finish("a", None, 10)), refusal);
    assert_eq!(stage.act(take("a", None, 10)), refusal);
}
