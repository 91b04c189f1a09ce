use std::collections::BTreeSet;

use rand::prelude::*;

use super::*;
use crate::groups::subscription::Subscriptions;

/// Topic `n` has `partitions[n]`, and each member names its topics.
fn assign(
    assignor: Assignor,
    partitions: &[i32],
    members: &[Vec<u8>],
    previous: &[BTreeSet<Slot>],
) -> Vec<BTreeSet<Slot>> {
    let kinds = Vec::from_iter(BTreeSet::from_iter(members));
    let topics = members.iter().flatten();
    let wanted = Subscriptions {
        partitions: topics
            .map(|&n| (TopicId([n; 16]), partitions[n as usize]))
            .collect(),
        members: members
            .iter()
            .map(|own| kinds.binary_search(&own).unwrap())
            .collect(),
        kinds: kinds
            .iter()
            .map(|own| own.iter().map(|&n| TopicId([n; 16])).collect())
            .collect(),
    };
    let none = BTreeSet::new();
    let previous =
        Vec::from_iter((0..members.len()).map(|place| previous.get(place).unwrap_or(&none)));
    let targets = assignor.assign(&wanted, &previous);
    let all = Vec::from_iter(targets.iter().flatten());
    assert_eq!(all.len() as i32, wanted.partitions.values().sum::<i32>());
    assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
    targets
}

#[test]
fn range_gives_like_topics_the_same_runs() {
    let targets = assign(Assignor::Range, &[3, 3], &[vec![0, 1], vec![0, 1]], &[]);
    assert_eq!(targets[1], BTreeSet::from([slot(0, 2), slot(1, 2)]));
}

#[test]
fn uniform_moves_only_what_each_newcomer_takes() {
    let mut previous = Vec::new();
    for count in 1..=40 {
        let targets = assign(
            Assignor::Uniform,
            &[6, 50, 1, 43],
            &vec![vec![0, 1, 2, 3]; count],
            &previous,
        );
        assert!(
            previous
                .iter()
                .zip(&targets)
                .all(|(before, after)| after.is_subset(before))
        );
        assert!(
            targets
                .iter()
                .all(|own| (100 / count..=100usize.div_ceil(count)).contains(&own.len()))
        );
        previous = targets;
    }
    let after_one_left = assign(
        Assignor::Uniform,
        &[6, 50, 1, 43],
        &vec![vec![0, 1, 2, 3]; 39],
        &previous,
    );
    assert!(
        previous
            .iter()
            .zip(&after_one_left)
            .all(|(before, after)| before.is_subset(after))
    );
}

#[test]
fn uniform_leaves_no_partition_that_a_much_emptier_member_could_take() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let partitions = Vec::from_iter((0..5).map(|_| rng.random_range(1..12)));
        let mut targets = Vec::new();
        for _ in 0..3 {
            let count = rng.random_range(1..8);
            let members =
                Vec::from_iter((0..count).map(|_| Vec::from_iter((0..5).filter(|_| rng.random()))));
            targets = assign(Assignor::Uniform, &partitions, &members, &targets);
            for (own, topics) in targets.iter().zip(&members) {
                assert!(
                    own.iter().all(|slot| topics.contains(&slot.topic.0[0])),
                    "seed {seed}"
                );
                let mut fuller = targets
                    .iter()
                    .filter(|other| other.len() >= own.len() + 2)
                    .flatten();
                assert!(
                    fuller.all(|slot| !topics.contains(&slot.topic.0[0])),
                    "seed {seed}"
                );
            }
        }
    }
}
