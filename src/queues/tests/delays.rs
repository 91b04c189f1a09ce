use rand::prelude::*;

use super::*;

#[test]
fn a_record_waits_for_its_header_and_one_that_cannot_be_read_is_a_dead_letter() {
    let mut stage = Stage::new(&[]);
    let with = |name: &'static str, value: &'static str| Record {
        timestamp: Timestamp(1_000_000),
        headers: vec![(name.into(), Some(value.into()))],
        ..Record::default()
    };
    stage.append(&[
        with("plait-deliver-at", "1970-01-01T01:16:42+01:00"),
        with("Plait-Delay-Ms", " 1000\r\n"),
        with("plait-deliver-at", "tomorrow"),
        with("plait-deliver-at", "5"),
        with("other", "tomorrow"),
    ]);
    assert_eq!(stage.receive(1, 9), [(3, 1), (4, 1)]);
    assert_eq!(stage.position().counts.delayed, 2);
    assert!(stage.dead()[0].0 == stretch(2, 3) && stage.dead()[0].2.contains("cannot be read"));
    for due in [1, 0] {
        stage.now.0 += 999;
        assert_eq!(stage.receive(1, 9), []);
        stage.now.0 += 1;
        assert_eq!(stage.receive(1, 9), [(due, 1)]);
    }
}

#[test]
fn a_million_delayed_records_take_little_room_and_hold_up_no_other() {
    let (mut stage, mut rng) = (Stage::new(&[]), StdRng::seed_from_u64(1));
    let soonest = stage.now.0 + 3_600_000;
    // Reading a million headers takes a debug build long, so the surveys are made up.
    for first in (0..1_000_000).step_by(8000) {
        let marks = (first..first + 8000).map(|offset| Mark {
            offsets: Stretch::of(Offset(offset)),
            due: Due::At(Timestamp(soonest + rng.random_range(0..86_400_000))),
        });
        let survey = Survey {
            covered: stretch(first, first + 8000),
            log_start: Offset(0),
            marks: marks.collect(),
            record_bytes: 200,
        };
        let admit = |queue: &mut Edit<'_>| {
            queue.take_in(Finding::AtFront(SOURCE, survey));
            Ok(())
        };
        stage.edit(admit).unwrap();
    }
    stage.log.push(Batch::gap(Offset(0), Offset(1_000_000)));
    stage.write([None]);
    assert_eq!(stage.receive(1, 9), [(1_000_000, 1)]);
    assert_eq!(stage.position().counts.delayed, 1_000_000);
    assert!(stage.queue().weight_bytes < 64 << 10);
}

#[test]
fn a_shelf_is_not_read_again_for_each_of_its_records() {
    let mut stage = Stage::new(&[]);
    let began = stage.now.0;
    stage.write((1..=6000).map(|place| Some(began + place * 7 % 6000 + 1)));
    let mut count = 0;
    while count < 6000 {
        let jobs = stage.receive(1, 100);
        stage.accept(1, &jobs);
        (count, stage.now.0) = (count + jobs.len(), stage.now.0 + 5);
    }
    assert!(stage.surveyed < 100 * 6000, "{}", stage.surveyed);
}

/// The clock also goes back, as it does when a leader's is behind the last one's.
#[test]
fn each_record_comes_once_when_it_is_due_whatever_the_mix_and_the_clock() {
    let mut shelved = 0;
    for seed in 0..24 {
        let (mut stage, mut rng) = (Stage::new(&[]), StdRng::seed_from_u64(seed));
        let mut waiting = BTreeMap::new();
        for step in 0..40 {
            let spread = *[3, 300, 30_000].choose(&mut rng).unwrap();
            let count = if step < 30 {
                rng.random_range(0..120)
            } else {
                0
            };
            let times = (0..count).map(|_| {
                let time = stage.now.0 + rng.random_range(-spread / 3..spread);
                rng.random_bool(0.8).then_some(time)
            });
            let times = Vec::from_iter(times);
            waiting.extend((stage.end().0..).zip(times.iter().copied()));
            if count > 0 {
                stage.write(times);
            }
            let drains = step >= 30 || rng.random_bool(0.7);
            loop {
                let jobs = stage.receive(1, 50);
                stage.accept(1, &jobs);
                for (offset, _) in &jobs {
                    let time = waiting.remove(offset);
                    let time = time.unwrap_or_else(|| panic!("seed {seed}: {offset} came twice"));
                    // It may have been found due by a clock that has since gone back.
                    assert!(
                        time <= Some(stage.now.0 + 400),
                        "seed {seed}: {offset} is early"
                    );
                }
                if jobs.is_empty() || !drains {
                    break;
                }
            }
            let is_late = |time: &Option<i64>| drains && *time <= Some(stage.now.0);
            assert!(!waiting.values().any(is_late), "seed {seed}: one is late");
            if drains {
                assert_eq!(stage.position().counts.total(), waiting.len() as u64);
            }
            shelved += stage.queue().ledgers[&SOURCE].shelves.len();
            if rng.random_bool(0.2) {
                stage.fail_over();
            }
            stage.now.0 += if step < 30 {
                rng.random_range(-100..400)
            } else {
                4000
            };
        }
        assert!(waiting.is_empty(), "seed {seed}");
        assert_eq!(stage.position().tally.expired, 0);
    }
    assert!(shelved > 100, "{shelved}");
}
