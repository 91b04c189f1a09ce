//! The checker must fail on each fault that is planted in a sound history.

use super::Outcome::{Acknowledged, Implied, NotWritten, Unknown};
use super::*;

/// Writes 0 and 1 overlap, 2 and 3 are pipelined, 4 is refused, and 5 lands after 6.
fn sound() -> (History, Log) {
    let mut history = History::default();
    let mut write = |batch: &[(Client, Outcome)]| {
        let begun = batch.iter().map(|(client, _)| history.begin(client, 0, 0));
        for (number, (_, outcome)) in Vec::from_iter(begun).into_iter().zip(batch) {
            history.end(number, *outcome);
        }
    };
    let at = |offset| Acknowledged { offset };
    write(&[("a", at(1)), ("b", at(0))]);
    write(&[("a", Implied), ("a", at(3))]);
    write(&[("b", NotWritten)]);
    write(&[("b", Unknown)]);
    write(&[("b", at(4))]);
    let values = [1, 0, 2, 3, 6, 5].map(|number| history.writes[number].value.clone());
    for (offset, value) in values.iter().enumerate().take(2) {
        history.read("reader", 0, offset, value.clone());
    }
    (history, vec![values.to_vec(), Vec::new()])
}

/// Swaps two records, and the offsets that their clients were told.
fn swap(history: &mut History, log: &mut Log, one: usize, other: usize) {
    log[0].swap(one, other);
    for offset in [one, other] {
        let mut writes = history.writes.iter_mut();
        let write = writes.find(|write| write.value == log[0][offset]).unwrap();
        write.outcome = Acknowledged { offset };
    }
}

#[test]
fn the_checker_passes_a_sound_history_and_names_each_planted_fault() {
    let (history, log) = sound();
    assert_eq!(history.check(&log), []);

    type Plant = fn(&mut History, &mut Log);
    let faults: [(Kind, Plant); 12] = [
        (Kind::Lost, |_, log| log[0].truncate(4)),
        (Kind::Lost, |_, log| log[0].swap(4, 5)),
        (Kind::Lost, |history, _| history.writes[4].outcome = Implied),
        (Kind::Doubled, |_, log| log[0].push("a-2-".into())),
        (Kind::Reordered, |history, log| swap(history, log, 2, 3)),
        (Kind::Reordered, |history, log| {
            history.writes[6].client = "c";
            swap(history, log, 3, 4);
        }),
        (Kind::Vanished, |history, _| {
            history.read("reader", 0, 2, "b-5-".into());
        }),
        (Kind::Skipped, |history, _| {
            history.read("reader", 0, 3, "a-3-".into());
        }),
        (Kind::Appeared, |_, log| log[0].push("b-4-".into())),
        (Kind::Invented, |_, log| log[0][5].push('!')),
        (Kind::Invented, |_, log| log[1].push("b-5-".into())),
        (Kind::GaveUp, |history, _| history.gave_up("a", "fenced")),
    ];
    for (kind, plant) in faults {
        let (mut history, mut log) = sound();
        plant(&mut history, &mut log);
        let found = history.check(&log);
        assert!(
            matches!(&found[..], [(only, _)] if *only == kind),
            "{kind:?}: {found:?}"
        );
    }
}
