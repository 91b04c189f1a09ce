//! Plants each kind of wrong in the record of a sound drill.

use crate::client::drills::{
    DrillReport, EventKind, FaultKind, FaultSpan, Objectives, PlannedStep, Verdict,
};
use crate::drill::checker::{Reading, check};
use crate::drill::export;
use crate::drill::record::{Fate, IDS_PER_CONDUCTOR, Record, Write};
use crate::ids::{NodeId, Offset, Term};

/// A hundred writes, 10 ms apart, each acknowledged after 2 ms.
fn sound() -> (Record, Vec<Reading>) {
    let mut record = Record::default();
    record.charter.id = 1;
    let plan = &mut record.charter.plan;
    plan.canary_replicas = [1, 2, 3].map(NodeId).into();
    plan.objectives = Objectives {
        max_write_gap_ms: 100,
        max_recovery_ms: 1000,
        max_p99_latency_ms: Some(50),
    };
    plan.steps.push(PlannedStep {
        fault: FaultKind::Crash,
        victims: vec![NodeId(1)],
        leader: Some(NodeId(1)),
        duration_ms: 300,
        delay_ms: 0,
        text: "crash node 1".into(),
    });
    record.standing.at_ms = 1000.0;
    record.standing.faults.push(FaultSpan {
        step: 0,
        from_ms: 200.0,
        to_ms: Some(500.0),
        took: true,
        recovery_ms: Some(80),
    });
    record.writes = Vec::from_iter((0..100).map(|id| Write {
        id,
        via: NodeId(1),
        sent_ms: id as f64 * 10.0,
        ended_ms: id as f64 * 10.0 + 2.0,
        fate: Fate::Written(Offset(id as i64)),
    }));
    let log = Vec::from_iter((0..100).map(|id| (Offset(id as i64), id)));
    (
        record,
        [1, 2, 3]
            .map(|node| (NodeId(node), Some(log.clone())))
            .into(),
    )
}

fn judge(plant: impl FnOnce(&mut Record, &mut [Reading])) -> DrillReport {
    let (mut record, mut readings) = sound();
    plant(&mut record, &mut readings);
    record.standing.findings = Some(check(&record.writes, &readings));
    record.final_report()
}

fn logs(readings: &mut [Reading]) -> impl Iterator<Item = &mut Vec<(Offset, u64)>> {
    readings.iter_mut().filter_map(|(_, log)| log.as_mut())
}

#[track_caller]
fn assert_verdict(report: &DrillReport, verdict: Verdict, counts: [u64; 3], reason: &str) {
    let summary = &report.summary;
    let found = [summary.lost, summary.duplicated, summary.reordered];
    assert_eq!(
        (summary.verdict, found),
        (Some(verdict), counts),
        "{:?}",
        report.reasons
    );
    assert!(
        report.reasons.join("; ").contains(reason),
        "{:?}",
        report.reasons
    );
}

#[test]
fn a_sound_drill_passes() {
    let report = judge(|_, _| {});
    assert_verdict(&report, Verdict::Pass, [0, 0, 0], "");
    assert_eq!(
        (report.summary.acknowledged, report.summary.write_gap_ms),
        (100, 10)
    );
    assert!(report.checks.iter().all(|check| check.passed == Some(true)));
}

#[test]
fn a_write_that_one_replica_has_lost_fails_even_an_aborted_drill() {
    let report = judge(|record, readings| {
        record.standing.aborted = Some("it was asked to stop".into());
        logs(readings).last().unwrap().remove(40);
    });
    assert_verdict(
        &report,
        Verdict::Fail,
        [1, 0, 0],
        "1 of 100 acknowledged writes are missing",
    );
}

#[test]
fn a_duplicate_fails() {
    let report = judge(|_, readings| logs(readings).for_each(|log| log.push((Offset(100), 7))));
    assert_verdict(&report, Verdict::Fail, [0, 1, 0], "more than once");
}

/// Writes 20 and 21 change places, and each is told the offset that it got.
fn swap(record: &mut Record, readings: &mut [Reading]) {
    logs(readings).for_each(|log| (log[20].1, log[21].1) = (21, 20));
    record.writes[20].fate = Fate::Written(Offset(21));
    record.writes[21].fate = Fate::Written(Offset(20));
}

#[test]
fn a_write_that_lands_before_one_that_was_already_acknowledged_fails() {
    assert_verdict(&judge(swap), Verdict::Fail, [0, 0, 1], "out of their place");
}

#[test]
fn writes_that_overlap_may_land_in_either_order() {
    let report = judge(|record, readings| {
        swap(record, readings);
        record.writes[21].sent_ms = 201.0;
    });
    assert_verdict(&report, Verdict::Pass, [0, 0, 0], "");
}

#[test]
fn a_write_that_is_not_at_the_offset_it_was_given_fails() {
    let report = judge(|record, _| record.writes[5].fate = Fate::Written(Offset(500)));
    assert_verdict(&report, Verdict::Fail, [0, 0, 1], "out of their place");
}

#[test]
fn a_refused_write_must_not_appear_and_an_unknown_one_may() {
    let refused = judge(|record, _| record.writes[5].fate = Fate::NotWritten);
    assert_verdict(
        &refused,
        Verdict::Fail,
        [0, 0, 0],
        "1 of 1 refused writes appear",
    );
    let unknown = judge(|record, readings| {
        (record.writes[5].fate, record.writes[99].fate) = (Fate::Unknown, Fate::Unknown);
        logs(readings).for_each(|log| log.truncate(99));
    });
    assert_verdict(&unknown, Verdict::Pass, [0, 0, 0], "");
    assert_eq!(unknown.summary.unknown, 2);
}

#[test]
fn replicas_that_differ_fail() {
    let report = judge(|record, readings| {
        record.writes[99].fate = Fate::Unknown;
        logs(readings).next().unwrap().pop();
    });
    assert_verdict(&report, Verdict::Fail, [0, 0, 0], "different records");
}

#[test]
fn each_missed_objective_fails() {
    let silence = |range: std::ops::Range<usize>| {
        judge(|record, _| {
            record.writes[range]
                .iter_mut()
                .for_each(|it| it.fate = Fate::Unknown)
        })
    };
    let gap = "writes stopped for 210 ms; the objective is 100 ms";
    assert_verdict(&silence(20..40), Verdict::Fail, [0, 0, 0], gap);
    assert_verdict(
        &silence(70..100),
        Verdict::Fail,
        [0, 0, 0],
        "stopped for 298 ms",
    );
    let slow = judge(|record, _| record.standing.faults[0].recovery_ms = Some(1001));
    assert_verdict(&slow, Verdict::Fail, [0, 0, 0], "full health took");
    let never = judge(|record, _| record.standing.unrecovered = Some("node 1 is down".into()));
    assert_verdict(&never, Verdict::Fail, [0, 0, 0], "node 1 is down");
    let late = judge(|record, _| {
        record.writes[98..]
            .iter_mut()
            .for_each(|it| it.ended_ms += 60.0)
    });
    assert_verdict(
        &late,
        Verdict::Fail,
        [0, 0, 0],
        "99% of acknowledged writes took at most 62 ms",
    );
}

#[test]
fn the_pause_between_two_conductors_is_no_gap() {
    let report = judge(|record, readings| {
        for write in &mut record.writes[50..] {
            write.id += IDS_PER_CONDUCTOR;
            (write.sent_ms, write.ended_ms) = (write.sent_ms + 500.0, write.ended_ms + 500.0);
        }
        logs(readings).for_each(|log| {
            log[50..]
                .iter_mut()
                .for_each(|it| it.1 += IDS_PER_CONDUCTOR)
        });
    });
    assert_eq!(
        (report.summary.verdict, report.summary.write_gap_ms),
        (Some(Verdict::Pass), 10)
    );
}

#[test]
fn a_drill_without_its_fault_its_load_or_a_replica_is_inconclusive() {
    let harmless = judge(|record, _| record.standing.faults[0].took = false);
    assert_verdict(
        &harmless,
        Verdict::Inconclusive,
        [0, 0, 0],
        "0 of 1 had their effect",
    );
    let idle = judge(|record, _| record.writes.clear());
    assert_verdict(
        &idle,
        Verdict::Inconclusive,
        [0, 0, 0],
        "0 writes were acknowledged",
    );
    let unread = judge(|_, readings| readings[1].1 = None);
    assert_verdict(
        &unread,
        Verdict::Inconclusive,
        [0, 0, 0],
        "2 of 3 were read",
    );
}

#[test]
fn causes_come_before_their_effects_and_a_crash_ends_a_tenure() {
    let report = judge(|record, _| {
        for (at_ms, kind, node, term) in [
            (5.0, EventKind::Leader, 1, 1),
            (207.0, EventKind::Leader, 2, 2),
            (208.0, EventKind::Vote, 3, 2),
            (209.0, EventKind::Candidate, 2, 2),
        ] {
            record.note(
                at_ms,
                kind,
                (Some(NodeId(node)), Some(Term(term))),
                String::new(),
            );
        }
    });
    assert!(
        report
            .timeline
            .iter()
            .map(|event| event.number)
            .eq([0, 3, 2, 1])
    );
    let tenures = report
        .leaders
        .iter()
        .map(|it| (it.node.0, it.from_ms, it.to_ms));
    assert_eq!(
        Vec::from_iter(tenures),
        [(1, 5.0, 200.0), (2, 207.0, 1000.0)]
    );
}

#[test]
fn a_long_record_is_logged_in_entries_that_each_fit_a_request_and_add_up_to_it() {
    let (mut record, _) = sound();
    record.writes = Vec::from_iter((0..5000).map(|id| Write {
        id,
        via: NodeId(rand::random()),
        sent_ms: f64::from(rand::random::<u32>()) / 1000.0,
        ended_ms: f64::from(rand::random::<u32>()) / 1000.0,
        fate: Fate::Written(Offset(rand::random_range(0..1_000_000))),
    }));
    let (mut entries, mut is_all) = (Vec::new(), false);
    while !is_all {
        let entry;
        (entry, record.logged, is_all) = record.next_entry();
        assert!(entry.0.len() < 48 << 10, "{}", entry.0.len());
        entries.push(entry);
    }
    let replayed = Record::replay(&entries).unwrap();
    assert!(replayed.writes.iter().map(|write| write.id).eq(0..5000));
    assert_eq!(replayed.standing.faults.len(), 1);
    // The standing must not claim more than the writes that were logged with it show.
    assert!(
        Record::replay(&entries[..1])
            .unwrap()
            .standing
            .faults
            .is_empty()
    );
}

#[test]
fn exports_keep_users_text_as_text_and_never_show_a_doubtful_drill_as_passed() {
    let hostile = "<script>\"&";
    let report = judge(|record, _| {
        record.charter.plan.scenario = hostile.into();
        record.charter.plan.groups.names = vec![hostile.into()];
        record.charter.plan.groups.count = 1;
        record.standing.aborted = Some(format!("{hostile}\u{1b}"));
    });
    let (page, xml) = (export::html(&report), export::junit(&report));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(!page.contains("http") && !page.contains("NaN"));
    assert!(
        xml.contains(r#"<error message="aborted: &lt;script&gt;&quot;&amp; "/>"#),
        "{xml}"
    );
    assert!(
        xml.contains(r#"tests="12" failures="0" errors="1""#),
        "{xml}"
    );
    let failed = export::junit(&judge(swap));
    assert!(failed.contains(r#"failures="2" errors="0""#), "{failed}");
}
