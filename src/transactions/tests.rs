use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::*;
use crate::ids::{LogIndex, ProducerId, Term, Timestamp};
use crate::record::Marker;
use crate::replica::{Draft, Machine};
use crate::storage::{Entry, Span};

const TIMEOUT: Duration = Duration::from_secs(60);
const COMMIT: bool = true;
const ABORT: bool = false;

/// A leader whose entries commit at once, and which hands over to a restored copy after each.
#[derive(Default)]
struct Stage {
    leader: Coordinator,
    disk: BTreeMap<Bytes, Bytes>,
    now: Timestamp,
    written: Option<Marker>,
    last_spare: i64,
}

fn group(name: &str) -> Target {
    Target::Group(name.into())
}

impl Stage {
    fn decide(&mut self, id: &str, action: Action, draft: &mut Draft) -> Reply {
        self.last_spare += 1;
        let request = Request {
            id: id.into(),
            action,
            now: self.now,
            written: self.written,
            spare: Some(ProducerId(self.last_spare)),
        };
        self.leader.decide(request, draft)
    }

    fn commit(&mut self, draft: Draft) {
        for (kind, span, payload) in draft.into_entries() {
            let (index, term) = (LogIndex(2), Term(2));
            self.leader.apply(&Entry {
                index,
                term,
                kind,
                span,
                payload,
            });
        }
        for (key, value) in self.leader.take_changes() {
            self.disk.remove(&key);
            self.disk.extend(value.map(|value| (key, value)));
        }
        assert_eq!(self.disk, BTreeMap::from_iter(self.leader.dump()));
        let heir = Coordinator::restore(&Vec::from_iter(self.disk.clone())).unwrap();
        assert_eq!(*heir.view().read(), *self.leader.view().read());
        self.leader = heir;
    }

    fn act(&mut self, action: Action) -> Result<Identity, Denial> {
        let mut draft = Draft::new(Term(2), Span::START);
        let reply = self.decide("t", action, &mut draft);
        self.commit(draft);
        reply.outcome.map(|grant| grant.identity)
    }

    fn init(&mut self, held: Option<Identity>) -> Result<Identity, Denial> {
        let timeout = TIMEOUT;
        self.act(Action::Init { timeout, held })
    }

    fn enrol(&mut self, by: Identity, name: &str) -> Result<Identity, Denial> {
        self.act(Action::Enrol(by, vec![group(name)]))
    }

    fn end(&mut self, by: Identity, commits: bool, bumps: bool) -> Result<Identity, Denial> {
        self.act(Action::End { by, commits, bumps })
    }

    fn known(&self) -> Transactor {
        Transactor::clone(self.leader.view().read().get("t").unwrap())
    }

    /// The epoch, serial and outcome of each marker that is due.
    fn due(&self, name: &str) -> Vec<(i16, u64, bool)> {
        let markers = markers_for(&self.known().endings, &group(name));
        Vec::from_iter(markers.iter().map(|it| (it.epoch, it.serial, it.commits)))
    }

    fn write_markers(&mut self) {
        self.written = self.known().endings.last().map(|ending| ending.marker);
    }
}

#[test]
fn the_next_transaction_opens_before_the_last_ones_markers_are_written_but_a_third_waits() {
    let mut stage = Stage::default();
    let mut by = stage.init(None).unwrap();
    for (name, commits) in [("a", COMMIT), ("b", ABORT)] {
        stage.enrol(by, name).unwrap();
        stage.enrol(by, "both").unwrap();
        by = stage.end(by, commits, true).unwrap();
    }
    assert_eq!(stage.due("a"), [(1, 1, COMMIT)]);
    assert_eq!(stage.due("both"), [(1, 1, COMMIT), (2, 2, ABORT)]);
    assert_eq!(stage.known().phase(), Phase::PrepareAbort);
    assert_eq!(stage.enrol(by, "a"), Err(Denial::Busy));
    let asked = ["a", "b", "neither"].map(|name| (by.producer, group(name)));
    assert_eq!(stage.leader.view().read().claimed(&asked), [0, 1]);

    stage.write_markers();
    assert_eq!(stage.enrol(by, "a"), Ok(by));
    assert_eq!(stage.due("both"), []);
}

#[test]
fn a_new_producer_aborts_what_is_open_and_starts_only_once_that_is_written() {
    let mut stage = Stage::default();
    let old = stage.init(None).unwrap();
    stage.enrol(old, "a").unwrap();
    for _ in 0..2 {
        assert_eq!(stage.init(None), Err(Denial::Busy));
        assert_eq!(stage.due("a"), [(1, 1, ABORT)]);
    }
    assert_eq!(stage.init(Some(old)), Err(Denial::Fenced));
    stage.write_markers();
    assert_eq!(stage.init(None), Ok(Identity { epoch: 2, ..old }));
    assert_eq!(stage.enrol(old, "a"), Err(Denial::Fenced));
    for (commits, bumps) in [(COMMIT, false), (COMMIT, true), (ABORT, true)] {
        assert_eq!(stage.end(old, commits, bumps), Err(Denial::Fenced));
    }
}

#[test]
fn a_commit_whose_answer_was_lost_is_never_reported_as_aborted() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    stage.enrol(by, "a").unwrap();
    let next = stage.end(by, COMMIT, true).unwrap();
    for is_fenced in [false, true] {
        if is_fenced {
            stage.write_markers();
            stage.init(None).unwrap();
        }
        assert_eq!(stage.end(by, COMMIT, true), Ok(next));
        assert_eq!(stage.end(by, ABORT, true), Err(Denial::WrongState));
        assert_eq!(stage.enrol(by, "late"), Err(Denial::Fenced));
    }

    let older = stage.init(None).unwrap();
    stage.enrol(older, "a").unwrap();
    for _ in 0..2 {
        assert_eq!(stage.end(older, COMMIT, false), Ok(older));
        assert_eq!(stage.end(older, ABORT, false), Err(Denial::WrongState));
    }
    assert_eq!(stage.due("a"), [(older.epoch, 2, COMMIT)]);
}

#[test]
fn an_overdue_transaction_is_aborted_and_its_producer_can_recover_but_not_commit() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    stage.enrol(by, "a").unwrap();
    stage.now.0 += 59_999;
    stage.enrol(by, "b").unwrap();
    assert_eq!(stage.act(Action::Tidy), Ok(by));
    stage.now.0 += 1;
    let next = stage.act(Action::Tidy).unwrap();
    assert_eq!(stage.due("b"), [(1, 1, ABORT)]);
    assert_eq!(stage.end(by, COMMIT, true), Err(Denial::Fenced));
    assert_eq!(stage.end(by, ABORT, true), Ok(next));
    stage.write_markers();
    assert_eq!(stage.init(Some(by)), Ok(next));
}

#[test]
fn a_write_is_verified_only_where_its_transaction_is_open() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    let verify = |stage: &mut Stage, name| stage.act(Action::Verify(by, vec![group(name)]));
    assert_eq!(verify(&mut stage, "a"), Err(Denial::NotEnrolled));
    stage.enrol(by, "a").unwrap();
    assert_eq!(verify(&mut stage, "a"), Ok(by));
    assert_eq!(verify(&mut stage, "b"), Err(Denial::NotEnrolled));
    stage.end(by, COMMIT, false).unwrap();
    assert_eq!(verify(&mut stage, "a"), Err(Denial::NotEnrolled));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id_and_the_old_one_is_fenced() {
    let mut stage = Stage::default();
    let mut by = stage.init(None).unwrap();
    let mut draft = Draft::new(Term(2), Span::START);
    while by.epoch < i16::MAX - 1 {
        let (commits, bumps) = (ABORT, true);
        let reply = stage.decide("t", Action::End { by, commits, bumps }, &mut draft);
        by = reply.outcome.unwrap().identity;
    }
    stage.commit(draft);
    stage.enrol(by, "a").unwrap();
    let next = stage.end(by, COMMIT, true).unwrap();
    assert!(next.producer != by.producer && next.epoch == 0);
    assert_eq!(stage.known().endings[0].marker.producer, by.producer);
    assert_eq!(stage.due("a"), [(i16::MAX, 1, COMMIT)]);
    assert_eq!(stage.end(by, COMMIT, true), Ok(next));
    assert_eq!(stage.enrol(by, "a"), Err(Denial::Fenced));
}

#[test]
fn an_idle_id_is_forgotten_but_not_while_it_owes_a_marker() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    stage.enrol(by, "a").unwrap();
    stage.end(by, COMMIT, false).unwrap();
    stage.now.0 += limits::ID_LIFETIME.as_millis() as i64;
    stage.act(Action::Tidy).unwrap();
    stage.write_markers();
    stage.act(Action::Tidy).unwrap();
    assert_eq!(*stage.leader.view().read(), State::default());
    assert_eq!(stage.enrol(by, "a"), Err(Denial::UnknownProducer));
}

#[test]
fn a_full_coordinator_takes_no_new_id_and_still_serves_those_that_it_has() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    let mut draft = Draft::new(Term(2), Span::START);
    let (timeout, held) = (TIMEOUT, None);
    let refused = (0..30_000).find_map(|number| {
        let init = Action::Init { timeout, held };
        let reply = stage.decide(&format!("{number:>1024}"), init, &mut draft);
        reply.outcome.err()
    });
    assert_eq!(refused, Some(Denial::Full));
    let enrol = Action::Enrol(by, vec![group("a")]);
    assert!(stage.decide("t", enrol, &mut draft).outcome.is_ok());

    stage.leader.forget_drafts();
    assert_eq!(stage.end(by, COMMIT, false), Err(Denial::WrongState));
}

#[test]
fn the_stored_state_has_exactly_these_bytes() {
    let mut stage = Stage::default();
    let by = stage.init(None).unwrap();
    stage.enrol(by, "a").unwrap();
    stage.end(by, COMMIT, true).unwrap();
    let (before, after) = ([0x82, 1, 0], [0x82, 1, 1]);
    let times = [0x82, 0x18, 60, 0, 4, 1, 0, 0];
    let head = [
        &[0x82, 0, 0x81, 0x88][..],
        &after,
        &before,
        &times,
        &[0x82],
        &before,
        &after,
    ];
    let targets = [0x82, 1, 0x81, 0x81, 0x82, 1, 0x81, 0x61, b'a'];
    let marker = [0x82, 2, 0x81, 0x84, 1, 1, 1, 0xf5];
    let value = [&[0x83][..], &head.concat(), &targets, &marker].concat();
    assert_eq!(
        stage.leader.dump(),
        [(Bytes::from("t"), Bytes::from(value))]
    );
}
