use std::collections::BTreeSet;

use rand::prelude::*;

use super::*;
use crate::groups::consumer::{Beat, LEAVING, RESTARTING};
use crate::groups::offsets::{Commit, Mark};
use crate::ids::Offset;

/// A client that does what it is told at once.
#[derive(Clone)]
struct Consumer {
    who: Who,
    pattern: Option<String>,
    owned: BTreeSet<Slot>,
}

impl Consumer {
    fn new(id: &str) -> Self {
        Self {
            who: who(id, 0),
            pattern: None,
            owned: BTreeSet::new(),
        }
    }

    fn request(&self) -> Beat {
        Beat {
            who: self.who.clone(),
            rebalance_timeout: Some(secs(30)),
            topics: Some(BTreeSet::from_iter(
                self.pattern.is_none().then(|| "orders".into()),
            )),
            pattern: self.pattern.clone(),
            owned: Some(self.owned.clone()),
            ..Beat::default()
        }
    }

    /// Takes the way that the broker does.
    fn beat(&mut self, stage: &mut Stage) -> Result<(), Denial> {
        stage.timers.heard(GROUP, &self.who.member, stage.now);
        stage.patterns = Vec::from_iter(stage.group().patterns());
        stage.patterns.extend(self.pattern.clone());
        let catalog = stage.catalog()?;
        if stage.timers.needs_refresh(GROUP, &stage.group(), &catalog) {
            stage.act(Alarm::Refresh)?;
        }
        let echo = self.request().echo(&stage.group());
        let pulse = echo.map_or_else(|| stage.act(self.request()), Ok)?;
        self.who.epoch = pulse.epoch;
        self.owned = pulse.assignment.into_iter().flatten().collect();
        Ok(())
    }
}

fn converge(stage: &mut Stage, members: &mut [&mut Consumer]) {
    for _ in 0..5 {
        members
            .iter_mut()
            .for_each(|member| member.beat(stage).unwrap());
        stage.pass(secs(1), &[]);
    }
    assert_eq!(stage.group().phase(), Phase::Stable);
}

fn pair() -> (Stage, Consumer, Consumer) {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    converge(&mut stage, &mut [&mut a, &mut b]);
    (stage, a, b)
}

#[test]
fn a_partition_passes_on_only_once_its_holder_has_let_go() {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    a.beat(&mut stage).unwrap();
    assert_eq!(
        (a.who.epoch, a.owned.len()),
        (1, 4),
        "a lone member waits for nothing"
    );
    b.beat(&mut stage).unwrap();
    stage.pass(secs(1), &[]);
    a.beat(&mut stage).unwrap();
    b.beat(&mut stage).unwrap();
    assert_eq!((a.who.epoch, a.owned.len(), b.owned.len()), (1, 2, 0));
    stage.fail_over();
    a.beat(&mut stage).unwrap();
    b.beat(&mut stage).unwrap();
    assert_eq!((a.who.epoch, b.owned.len()), (2, 2));
    assert!(a.owned.is_disjoint(&b.owned));
}

#[test]
fn a_settled_group_writes_nothing_even_across_a_failover_to_a_node_that_is_behind() {
    let (mut stage, mut a, mut b) = pair();
    let entries = stage.entries;
    stage.fail_over();
    stage.topics = Topics::default();
    converge(&mut stage, &mut [&mut a, &mut b]);
    assert_eq!((stage.entries, a.owned.len()), (entries, 2));
}

#[test]
fn a_member_that_will_not_let_go_or_falls_silent_is_dropped() {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    a.beat(&mut stage).unwrap();
    b.beat(&mut stage).unwrap();
    stage.pass(secs(1), &[]);
    stage.act(a.request()).unwrap();
    stage.pass(secs(30), &["a", "b"]);
    assert_eq!(a.beat(&mut stage), Err(Denial::UnknownMember));
    b.beat(&mut stage).unwrap();
    assert_eq!(b.owned.len(), 4);
    stage.pass(secs(45), &[]);
    assert_eq!(stage.group().phase(), Phase::Empty);
}

#[test]
fn an_old_epoch_commits_only_what_it_held_then_and_still_holds() {
    let (mut stage, mut a, mut b) = pair();
    let (before, kept, gained) = (
        a.who.clone(),
        *a.owned.first().unwrap(),
        *b.owned.first().unwrap(),
    );
    b.who.epoch = LEAVING;
    b.beat(&mut stage).unwrap();
    a.beat(&mut stage).unwrap();
    let mut commit = |who: &Who, slot| {
        let marks = vec![Mark::at(slot, Offset(1))];
        stage
            .act(Commit {
                who: who.clone(),
                knows_epochs: true,
                marks,
            })
            .map(drop)
    };
    assert_eq!(commit(&before, kept), Ok(()));
    assert_eq!(commit(&before, gained), Err(Denial::StaleEpoch));
    assert_eq!(commit(&a.who, gained), Ok(()));
    a.who.epoch += 1;
    assert_eq!(a.beat(&mut stage), Err(Denial::FencedEpoch));
}

#[test]
fn a_static_member_finds_its_partitions_waiting() {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    a.who.instance = Some("x".into());
    let mut successor = a.clone();
    successor.who.member = "a2".into();
    converge(&mut stage, &mut [&mut a, &mut b]);
    assert_eq!(successor.beat(&mut stage), Err(Denial::InstanceInUse));
    let before = a.clone();
    a.who.epoch = RESTARTING;
    a.beat(&mut stage).unwrap();
    successor.beat(&mut stage).unwrap();
    assert_eq!(
        (successor.who.epoch, &successor.owned),
        (before.who.epoch, &before.owned)
    );
    assert_eq!(before.clone().beat(&mut stage), Err(Denial::FencedInstance));
}

#[test]
fn a_regular_expression_follows_topics_as_they_come_grow_and_go() {
    let (mut stage, mut a) = (Stage::new(), Consumer::new("a"));
    // The second would take gigabytes to search with.
    for pattern in ["a)(b".into(), "()".repeat(8000)] {
        a.pattern = Some(pattern);
        assert!(matches!(a.beat(&mut stage), Err(Denial::InvalidPattern(_))));
    }
    a.pattern = Some("log-.*|order".into());
    for (topic, expected) in [
        (None, 0),
        (Some(("log-a", 2)), 2),
        (Some(("log-a", 5)), 5),
        (None, 0),
    ] {
        stage.set_topic(9, topic);
        converge(&mut stage, &mut [&mut a]);
        assert_eq!(a.owned.len(), expected);
    }
}

#[test]
fn an_action_never_matches_an_expression_itself() {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    a.pattern = Some("ord.*".into());
    assert_eq!(stage.act(a.request()), Err(Denial::Loading));
    converge(&mut stage, &mut [&mut a, &mut b]);

    stage.patterns.clear();
    b.who.epoch = LEAVING;
    stage.act(b.request()).unwrap();
    assert_eq!(stage.group().phase(), Phase::Assigning);
    converge(&mut stage, &mut [&mut a]);
    assert_eq!(a.owned.len(), 4);
}

#[test]
fn a_group_takes_only_so_many_different_expressions() {
    let mut stage = Stage::new();
    let mut join = |id: usize, pattern: usize| {
        let mut member = Consumer::new(&id.to_string());
        member.pattern = Some(pattern.to_string());
        stage.patterns = vec![pattern.to_string()];
        stage.act(member.request()).map(drop)
    };
    let most = limits::PATTERNS;
    assert_eq!((0..most).try_for_each(|id| join(id, id)), Ok(()));
    assert!(matches!(join(most, most), Err(Denial::Invalid(_))));
    assert_eq!(join(most, 0), Ok(()));
}

#[test]
fn partitions_added_while_an_assignment_is_on_its_way_are_assigned() {
    let (mut stage, mut a, mut b) = (Stage::new(), Consumer::new("a"), Consumer::new("b"));
    a.beat(&mut stage).unwrap();
    b.beat(&mut stage).unwrap();
    let mut draft = Draft::new(Term(2), Span::START);
    let settle = Alarm::Settle((Phase::Assigning, 1));
    stage.decide(GROUP, settle, &mut draft).unwrap();

    stage.set_topic(ORDERS, Some(("orders", 6)));
    a.beat(&mut stage).unwrap();
    stage.commit(draft);
    converge(&mut stage, &mut [&mut a, &mut b]);
    assert_eq!((a.owned.len(), b.owned.len()), (3, 3));
}

#[test]
fn the_two_kafka_protocols_take_turns_but_never_share_a_group() {
    let (mut stage, _, _) = pair();
    assert_eq!(
        stage.act(classic::join("c", "")).unwrap_err(),
        Denial::NoCommonProtocol
    );
    stage.pass(secs(45), &[]);
    stage.act(classic::join("c", "")).unwrap();
    assert_eq!(
        Consumer::new("d").beat(&mut stage),
        Err(Denial::ClassicGroup)
    );
}

#[test]
fn no_partition_is_owned_twice_whatever_is_lost_and_whoever_comes_or_goes() {
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut stage = Stage::new();
        stage.set_topic(ORDERS, Some(("orders", 7)));
        let mut members = Vec::from_iter(["a", "b", "c", "d"].map(Consumer::new));
        for _ in 0..150 {
            let member = members.choose_mut(&mut rng).unwrap();
            let outcome = match rng.random_range(0..12) {
                0 => member.clone().beat(&mut stage),
                1 => {
                    member.who.epoch = LEAVING;
                    member.beat(&mut stage).and(Err(Denial::UnknownMember))
                }
                _ => member.beat(&mut stage),
            };
            if outcome.is_err() {
                *member = Consumer::new(&member.who.member);
            }
            if rng.random_ratio(1, 20) {
                stage.fail_over();
            }
            stage.pass(millis(100), &[]);
            let owned = Vec::from_iter(members.iter().flat_map(|member| &member.owned));
            assert_eq!(
                BTreeSet::from_iter(&owned).len(),
                owned.len(),
                "seed {seed}"
            );
        }
    }
}
