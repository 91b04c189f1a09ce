use super::*;
use crate::groups::classic::{Admitted, Join, Joining, Sync};
use crate::groups::membership::{Delete, Leave};
use crate::groups::offsets::{Commit, Forget, Mark, Seek};
use crate::ids::Offset;

/// A subscription to `orders`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x06orders";

/// The client `name` gets the member id `name-1`.
pub fn join(name: &str, member: &str) -> Join {
    Join {
        who: who(member, -1),
        nonce: "1".into(),
        wants_invitation: false,
        client: Client {
            id: name.into(),
            host: "h".into(),
        },
        session_timeout: secs(10),
        rebalance_timeout: secs(60),
        protocol_type: "consumer".into(),
        strategies: strategies(&["range"]),
    }
}

fn strategies(names: &[&str]) -> Vec<Strategy> {
    let each = names.iter().map(|name| Strategy {
        name: name.to_string(),
        metadata: SUBSCRIPTION.into(),
    });
    each.collect()
}

fn static_join(instance: &str, nonce: &str) -> Join {
    let mut join = join("c", "");
    (join.who.instance, join.nonce) = (Some(instance.into()), nonce.into());
    join
}

impl Stage {
    fn admit(&mut self, join: Join) -> Admitted {
        match self.act(join).unwrap() {
            Joining::Admitted(admitted) => admitted,
            invited => panic!("{invited:?}"),
        }
    }

    /// Each member is assigned its own id.
    fn sync(&mut self, who: Who) -> Result<(), Denial> {
        let ids = self.group().members.into_keys();
        self.act(Sync {
            who,
            protocol_type: None,
            strategy: None,
            assignments: ids.map(|id| (id.clone(), id.into_bytes())).collect(),
        })
    }

    /// Generation 1, led by the first.
    fn stable(joins: Vec<Join>) -> Self {
        let mut stage = Self::new();
        let members = Vec::from_iter(joins.into_iter().map(|join| stage.admit(join).who));
        stage.pass(secs(1), &[]);
        stage.sync(members[0].clone()).unwrap();
        assert_eq!(stage.standing(), (Phase::Stable, 1, members.len()));
        stage
    }

    fn standing(&self) -> (Phase, i32, usize) {
        let group = self.group();
        (group.phase(), group.head.epoch, group.members.len())
    }

    fn commit_as(&mut self, who: Who) -> Result<(), Denial> {
        let marks = vec![Mark::at(slot(ORDERS, 0), Offset(5))];
        self.act(Commit {
            who,
            knows_epochs: true,
            marks,
        })
        .map(drop)
    }
}

fn pair() -> Stage {
    Stage::stable(vec![join("a", ""), join("b", "")])
}

#[test]
fn a_lone_member_is_invited_and_then_leads_a_generation_within_a_moment() {
    let mut stage = Stage::new();
    let invited = stage.act(Join {
        wants_invitation: true,
        ..join("a", "")
    });
    assert!(matches!(invited, Ok(Joining::Invited(id)) if id == "a-1"));
    assert_eq!(
        stage.act(join("a", "made-up")).unwrap_err(),
        Denial::UnknownMember
    );

    let me = stage.admit(join("a", "a-1")).who;
    assert_eq!(stage.group().joined(&me), None);
    stage.pass(millis(50), &[]);
    let generation = stage.group().joined(&me).unwrap().unwrap();
    assert_eq!((generation.number, &*generation.leader), (1, "a-1"));
    assert_eq!(
        generation.members,
        [("a-1".into(), None, SUBSCRIPTION.into())]
    );
    stage.sync(me.clone()).unwrap();
    assert_eq!(
        stage.group().synced(&me).unwrap().unwrap().assignment,
        b"a-1"
    );
}

#[test]
fn a_fleet_that_starts_over_two_seconds_forms_one_generation() {
    let mut stage = Stage::new();
    for number in 0..100 {
        stage.admit(join(&format!("m{number}"), ""));
        stage.pass(millis(20), &[]);
    }
    stage.pass(secs(1), &[]);
    assert_eq!(stage.standing(), (Phase::CompletingRebalance, 1, 100));
}

#[test]
fn a_newcomer_waits_for_the_others_to_rejoin_and_they_may_commit_meanwhile() {
    let mut stage = pair();
    let newcomer = stage.admit(join("c", "")).who;
    assert_eq!(
        stage.group().heartbeat(&who("a-1", 1)),
        Err(Denial::Rebalancing)
    );
    assert_eq!(stage.commit_as(who("a-1", 1)), Ok(()));
    stage.admit(join("a", "a-1"));
    stage.pass(secs(2), &[]);
    assert_eq!(stage.group().joined(&newcomer), None);

    stage.admit(join("b", "b-1"));
    assert!(
        stage
            .group()
            .joined(&newcomer)
            .unwrap()
            .unwrap()
            .members
            .is_empty()
    );
    assert_eq!(stage.commit_as(who("a-1", 1)), Err(Denial::WrongGeneration));
    assert_eq!(stage.commit_as(who("a-1", 2)), Err(Denial::Rebalancing));
    stage.sync(newcomer.clone()).unwrap();
    assert_eq!(
        stage.group().synced(&newcomer),
        None,
        "only the leader assigns"
    );
    stage.sync(who("a-1", 2)).unwrap();
    assert_eq!(
        stage.group().synced(&newcomer).unwrap().unwrap().assignment,
        b"c-1"
    );
}

#[test]
fn a_failover_forces_no_rebalance_and_starts_each_session_afresh() {
    let mut stage = pair();
    let entries = stage.entries;
    stage.pass(secs(8), &[]);
    stage.fail_over();
    stage.pass(secs(9), &[]);
    stage.pass(secs(60), &["a-1", "b-1"]);
    assert_eq!(stage.group().heartbeat(&who("b-1", 1)), Ok(()));
    assert_eq!(stage.entries, entries, "heartbeats write nothing");

    stage.pass(secs(10), &["a-1"]);
    assert_eq!(
        stage.group().heartbeat(&who("b-1", 1)),
        Err(Denial::UnknownMember)
    );
    assert_eq!(stage.standing(), (Phase::PreparingRebalance, 1, 1));
}

#[test]
fn a_rebalance_goes_on_where_it_was_after_a_failover() {
    let mut stage = pair();
    stage.admit(join("a", "a-1"));
    stage.fail_over();
    stage.admit(join("b", "b-1"));
    stage.fail_over();
    assert_eq!(
        stage.admit(join("a", "a-1")).who.epoch,
        2,
        "it missed the answer"
    );
    assert_eq!(stage.standing(), (Phase::CompletingRebalance, 2, 2));
}

#[test]
fn a_member_that_beats_but_does_not_rejoin_and_a_leader_that_does_not_assign_are_dropped() {
    let mut stage = pair();
    stage.admit(join("c", ""));
    stage.admit(join("b", "b-1"));
    stage.pass(secs(60), &["a-1", "b-1", "c-1"]);
    assert_eq!(stage.standing(), (Phase::CompletingRebalance, 2, 2));
    assert_eq!(stage.group().head.leader.unwrap(), "b-1");
    stage.pass(secs(60), &["b-1", "c-1"]);
    assert_eq!(stage.standing(), (Phase::PreparingRebalance, 2, 1));
    assert_eq!(
        stage.group().synced(&who("c-1", 2)),
        Some(Err(Denial::Rebalancing))
    );
}

#[test]
fn a_static_member_that_restarts_keeps_its_assignment_and_fences_its_former_self() {
    let mut stage = Stage::stable(vec![static_join("x", "1"), static_join("y", "1")]);
    let again = stage.admit(static_join("x", "2"));
    assert_eq!(again.predecessor.as_deref(), Some("x-1"));
    assert_eq!(stage.standing(), (Phase::Stable, 1, 2));
    assert_eq!(
        stage
            .group()
            .synced(&again.who)
            .unwrap()
            .unwrap()
            .assignment,
        b"x-1"
    );
    let former = Who {
        member: "x-1".into(),
        ..again.who
    };
    assert_eq!(
        stage.group().heartbeat(&former),
        Err(Denial::FencedInstance)
    );

    let by_instance = Who {
        member: String::new(),
        ..former
    };
    assert_eq!(
        stage.act(Leave(vec![by_instance, who("z", -1)])),
        Ok(vec![Ok(()), Err(Denial::UnknownMember)])
    );
    assert_eq!(stage.standing(), (Phase::PreparingRebalance, 1, 1));
}

#[test]
fn the_strategy_is_the_favourite_among_those_that_all_support() {
    let with = |name, names| Join {
        strategies: strategies(names),
        ..join(name, "")
    };
    let mut stage = Stage::stable(vec![
        with("a", &["range", "sticky", "own"]),
        with("b", &["own", "sticky", "range"]),
        with("c", &["sticky", "range"]),
    ]);
    assert_eq!(stage.group().head.strategy.unwrap(), "sticky");
    let connect = Join {
        protocol_type: "connect".into(),
        ..join("d", "")
    };
    for stranger in [with("d", &["own"]), connect] {
        assert_eq!(stage.act(stranger).unwrap_err(), Denial::NoCommonProtocol);
    }
}

#[test]
fn a_live_group_keeps_its_offsets_from_outsiders_and_names_its_members() {
    let mut stage = pair();
    stage.commit_as(who("a-1", 1)).unwrap();
    let live = Err(Denial::Live(r#""a-1", "b-1""#.into()));
    assert_eq!(stage.act(Seek(Vec::new())), live);
    assert_eq!(stage.act(Delete), live);
    assert_eq!(stage.commit_as(who("", -1)), Err(Denial::UnknownMember));
    assert_eq!(
        stage.act(Forget(vec![slot(ORDERS, 0)])),
        Ok(vec![Err(Denial::Subscribed)])
    );

    stage
        .act(Leave(vec![who("a-1", -1), who("b-1", -1)]))
        .unwrap();
    assert_eq!(stage.standing(), (Phase::Empty, 2, 0));
    assert_eq!(stage.act(Delete), Ok(()));
    stage.fail_over();
    assert!(stage.disk.is_empty());
}

#[test]
fn a_join_past_a_limit_is_refused_and_writes_nothing() {
    let mut stage = Stage::new();
    let mut large = join("a", "");
    large.strategies[0].metadata = vec![0; limits::MEMBER_BYTES];
    assert!(matches!(stage.act(large), Err(Denial::Invalid(_))));
    let brief = Join {
        session_timeout: secs(5),
        ..join("a", "")
    };
    assert_eq!(stage.act(brief).unwrap_err(), Denial::InvalidSession);
    assert_eq!(stage.entries, 0);

    let mut draft = Draft::new(Term(2), Span::START);
    let mut invite = |number: usize| {
        let join = Join {
            wants_invitation: true,
            ..join(&number.to_string(), "")
        };
        stage.decide(GROUP, join, &mut draft).map(drop)
    };
    assert_eq!((0..limits::MEMBERS).try_for_each(&mut invite), Ok(()));
    assert_eq!(invite(limits::MEMBERS), Err(Denial::GroupFull));
    stage.commit(draft);
    stage.ring();
    stage.pass(secs(600), &[]);
    assert!(
        !stage.group().exists,
        "invitations lapse, and then the group"
    );
}
