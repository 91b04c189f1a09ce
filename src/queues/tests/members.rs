use super::*;

fn beat(stage: &mut Stage, member: &str, epoch: i32, partitions: i32) -> Result<Pulse, Denial> {
    let beat = Beat {
        member: member.into(),
        epoch,
        topics: (epoch == 0).then(|| vec!["t".into(), "missing".into()]),
        ..Beat::default()
    };
    let look_up = move |name: &str| (name == "t").then_some((SOURCE.topic, partitions));
    let echo = stage.queue().echo(&beat, look_up);
    let before = stage.queue();
    let pulse = stage.edit(move |queue| queue.heartbeat(&steward("ann"), beat, look_up));
    assert!(echo.is_none() || (echo == pulse.clone().ok() && before == stage.queue()));
    pulse
}

#[test]
fn every_member_has_every_partition_and_hears_of_new_ones() {
    let mut stage = Stage::new(&[]);
    let (a, b) = (
        beat(&mut stage, "a", 0, 2).unwrap(),
        beat(&mut stage, "b", 0, 2).unwrap(),
    );
    assert_eq!(a.assignment, Some(vec![(SOURCE.topic, 2)]));
    assert_eq!((b.epoch, b.assignment), (a.epoch + 1, a.assignment));
    stage.fail_over();
    assert_eq!(beat(&mut stage, "b", b.epoch, 2).unwrap().assignment, None);

    let grown = beat(&mut stage, "b", b.epoch, 3).unwrap();
    assert_eq!(grown.assignment, Some(vec![(SOURCE.topic, 3)]));
    // The reply was lost.
    assert_eq!(beat(&mut stage, "b", b.epoch, 3), Ok(grown.clone()));
    assert_eq!(
        beat(&mut stage, "b", grown.epoch + 1, 3),
        Err(Denial::FencedEpoch)
    );
    assert_eq!(beat(&mut stage, "c", 1, 3), Err(Denial::UnknownMember));
}

#[test]
fn a_queue_with_members_cannot_be_moved_or_deleted() {
    let mut stage = Stage::new(&[]);
    stage.write([None; 3]);
    stage.receive(1, 9);
    beat(&mut stage, "a", 0, 1).unwrap();
    let seek = |queue: &mut Edit<'_>| queue.seek(&steward("ann"), &[(SOURCE, Offset(1))]);
    assert_eq!(stage.edit(seek), Err(Denial::Live(1)));
    assert_eq!(stage.edit(|queue| queue.delete()), Err(Denial::Live(1)));
    beat(&mut stage, "a", -1, 1).unwrap();
    stage.edit(seek).unwrap();
    assert_eq!(
        stage.settle(1, stretch(1, 2), Verdict::Accept),
        [stretch(1, 2)]
    );
    assert_eq!(stage.receive(2, 9), [(1, 1), (2, 1)]);
}
