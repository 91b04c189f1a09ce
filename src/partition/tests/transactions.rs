use super::*;
use crate::record::{Marker, Permit};

const COMMIT: bool = true;
const ABORT: bool = false;
const UNCONFIRMED: Result<Offset, Rejection> = Err(Rejection::Unconfirmed);

/// A producer's transaction. Each has an epoch of its own, unless a test says otherwise.
#[derive(Clone, Copy)]
struct Txn {
    producer: ProducerId,
    epoch: i16,
    serial: u64,
    first: i32,
}

impl Txn {
    fn new(producer: i64, serial: u64) -> Self {
        Self {
            producer: ProducerId(producer),
            epoch: serial as i16,
            serial,
            first: 0,
        }
    }

    fn sequence(self) -> Sequence {
        Sequence {
            producer: self.producer,
            epoch: self.epoch,
            first: self.first,
        }
    }

    /// It leaves the epoch as it is, as for an older client.
    fn marker(self, commits: bool) -> Marker {
        Marker {
            producer: self.producer,
            epoch: self.epoch,
            serial: self.serial,
            commits,
        }
    }
}

impl Lone {
    fn clear(&self, txn: Txn, earlier: &[Marker]) -> Option<Clearance> {
        let (serial, earlier) = (txn.serial, earlier.to_vec());
        Some(Clearance {
            permit: Permit { serial, earlier },
            asked_at: self.span.end_offset,
        })
    }

    fn send(&mut self, txn: Txn, clearance: Option<Clearance>) -> Result<Offset, Rejection> {
        self.send_record(txn, clearance, record("key", Some("value")))
    }

    fn send_record(
        &mut self,
        txn: Txn,
        clearance: Option<Clearance>,
        record: Record,
    ) -> Result<Offset, Rejection> {
        let batch = Batch::build_transactional(&[record], txn.sequence());
        self.try_ask(Request::Transactional(batch, clearance, self.now))
    }

    fn begin(&mut self, txn: Txn) {
        self.send(txn, self.clear(txn, &[])).unwrap();
    }

    fn end(&mut self, txn: Txn, commits: bool) {
        self.ask(Request::Mark(vec![txn.marker(commits)], self.now));
    }

    fn stable(&self) -> i64 {
        self.machine.view().stable_offset(self.span).0
    }

    /// What a reader of committed records gets.
    fn committed(&self) -> Vec<Record> {
        let stable = Offset(self.stable());
        let aborted = self.machine.view().aborted(Offset(0), stable);
        let rows = (self.rows.values()).filter(|row| row.kind == EntryKind::Records);
        let batches = rows.flat_map(|row| Batch::split(row.payload.clone()).flatten());
        let shown = batches.filter(|batch| !batch.is_marker() && aborted.of(batch).is_none());
        let records = shown.flat_map(|batch| batch.records().flatten());
        records.filter(|record| record.offset < stable).collect()
    }

    fn committed_offsets(&self) -> Vec<i64> {
        Vec::from_iter(self.committed().iter().map(|record| record.offset.0))
    }

    /// Goes on from what checkpoints have stored, which must be everything.
    fn restart(&mut self, disk: &mut BTreeMap<Bytes, Bytes>) {
        for (key, value) in self.machine.take_changes() {
            disk.remove(&key);
            disk.extend(value.map(|value| (key, value)));
        }
        assert_eq!(*disk, BTreeMap::from_iter(self.machine.dump()));
        self.machine = Partition::restore(&Vec::from_iter(disk.clone())).unwrap();
        self.machine.set_members(&[ME], &[]);
    }
}

#[test]
fn a_write_that_comes_after_its_marker_opens_no_transaction() {
    let (mut log, txn) = (Lone::with(&[]), Txn::new(1, 1));
    assert_eq!(log.send(txn, None), UNCONFIRMED);
    let slow = log.clear(txn, &[]);
    log.end(txn, ABORT);
    assert_eq!(log.send(txn, slow.clone()), UNCONFIRMED);

    log.wait(2 * PRODUCER_EXPIRY.as_millis() as i64);
    assert_eq!(log.machine.view().producer_count, 0);
    assert_eq!(log.send(txn, slow), UNCONFIRMED);
    assert_eq!((log.stable(), log.span.end_offset.0), (1, 1));
}

#[test]
fn a_late_copy_of_a_marker_does_not_end_the_next_transaction() {
    for is_forgotten in [false, true] {
        let (mut log, first) = (Lone::with(&[]), Txn::new(1, 1));
        log.begin(first);
        log.end(first, COMMIT);
        if is_forgotten {
            log.wait(2 * PRODUCER_EXPIRY.as_millis() as i64);
        }
        let second = Txn {
            serial: 2,
            first: 1,
            ..first
        };
        log.begin(second);
        log.end(first, COMMIT);
        assert_eq!((log.stable(), log.span.end_offset.0), (2, 3));
        log.end(second, ABORT);
        assert_eq!((log.stable(), log.committed_offsets()), (4, vec![0]));
        assert_eq!(log.machine.view().shown_end(log.span), Offset(1));
    }
}

#[test]
fn a_write_that_overtakes_the_last_marker_brings_it_along() {
    let (mut log, first, second) = (Lone::with(&[]), Txn::new(1, 1), Txn::new(1, 2));
    log.begin(first);
    assert_eq!(log.send(second, log.clear(second, &[])), UNCONFIRMED);
    let clearance = log.clear(second, &[first.marker(ABORT)]);
    assert_eq!(log.send(second, clearance.clone()), Ok(Offset(2)));
    assert_eq!(log.send(second, clearance), Ok(Offset(2)));
    assert_eq!(log.send(first, None), Err(Rejection::StaleEpoch));
    log.end(first, ABORT);
    log.end(second, COMMIT);
    assert_eq!((log.stable(), log.committed_offsets()), (4, vec![2]));
}

#[test]
fn a_reader_is_caught_up_before_trailing_markers_but_not_before_an_open_transaction() {
    let (mut log, first, second) = (Lone::with(&[]), Txn::new(1, 1), Txn::new(1, 2));
    let caught_up_at = |log: &Lone| log.machine.view().caught_up_at(log.span).0;
    log.begin(first);
    log.end(first, COMMIT);
    assert_eq!(caught_up_at(&log), 1);
    log.begin(second);
    assert_eq!(caught_up_at(&log), 3);
    log.end(second, ABORT);
    assert_eq!(caught_up_at(&log), 1);
    let plain = Batch::build(&[Record::default()], None);
    log.ask(Request::Append(plain, log.now));
    assert_eq!(caught_up_at(&log), 5);
}

#[test]
fn only_the_transaction_that_was_found_unclaimed_is_abandoned() {
    let (mut log, first, second) = (Lone::with(&[]), Txn::new(1, 1), Txn::new(1, 2));
    log.begin(first);
    log.end(first, COMMIT);
    log.begin(second);
    log.ask(Request::Abandon(first.producer, Offset(0), log.now));
    assert_eq!(log.stable(), 2);
    log.ask(Request::Abandon(first.producer, Offset(2), log.now));
    assert_eq!((log.stable(), log.committed_offsets()), (4, vec![0]));
}

#[test]
fn an_open_transaction_outlasts_its_producers_expiry_and_takes_no_plain_batch() {
    let (mut log, txn) = (Lone::with(&[]), Txn::new(1, 1));
    log.begin(txn);
    log.wait(3 * PRODUCER_EXPIRY.as_millis() as i64);
    let next = Txn { first: 1, ..txn };
    let plain = Batch::build(&[Record::default()], Some(next.sequence()));
    let refused = log.try_ask(Request::Append(plain, log.now));
    assert_eq!(refused, Err(Rejection::OutsideTransaction));
    assert_eq!((log.send(next, None), log.stable()), (Ok(Offset(1)), 0));

    log.cut(Cut::Before(Offset(1)));
    assert_eq!(log.stable(), 1);
}

#[test]
fn aborts_go_with_their_records_and_too_many_open_transactions_are_refused() {
    let mut log = Lone::with(&[("retention.ms", "1000")]);
    let all = (0..MOST_OPEN_TRANSACTIONS as i64).map(|producer| Txn::new(producer, 1));
    all.clone().for_each(|txn| log.begin(txn));
    let extra = Txn::new(1 << 20, 1);
    let refused = log.send(extra, log.clear(extra, &[]));
    assert_eq!(refused, Err(Rejection::TooManyTransactions));
    all.for_each(|txn| log.end(txn, ABORT));
    assert_eq!((log.stable(), log.committed()), (10_000, vec![]));
    log.wait(2 * PRODUCER_EXPIRY.as_millis() as i64);
    assert_eq!(log.machine.dump().len(), 1);
}

#[test]
fn compaction_and_restarts_never_change_what_a_reader_of_committed_records_ends_up_with() {
    type Table = BTreeMap<Option<Bytes>, Option<Bytes>>;
    let table = |records: Vec<Record>| {
        let mut table = Table::from_iter(records.into_iter().map(|it| (it.key, it.value)));
        table.retain(|_, value| value.is_some());
        table
    };
    for seed in 0..20 {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let mut log = Lone::with(&[
            ("cleanup.policy", "compact"),
            ("max.compaction.lag.ms", "2000"),
            ("delete.retention.ms", "1000"),
        ]);
        log.memory_bytes = 1 << rng.random_range(0..12);
        let mut disk = BTreeMap::from_iter(log.machine.dump());
        let mut open = [0, 1, 2].map(|producer| (Txn::new(producer, 1), Vec::new()));
        let mut kept = BTreeMap::new();
        for step in 0..203 {
            let is_last = step >= 200;
            let (txn, written) = &mut open[if is_last {
                step - 200
            } else {
                rng.random_range(0..3)
            }];
            if is_last || rng.random_ratio(1, 3) {
                let commits = rng.random();
                log.end(*txn, commits);
                kept.extend(std::mem::take(written).into_iter().filter(|_| commits));
                *txn = Txn::new(txn.producer.0, txn.serial + 1);
            } else {
                let (key, value) = (rng.random_range(0..10).to_string(), step.to_string());
                let record = record(&key, rng.random_bool(0.8).then_some(&*value));
                let offset = log.send_record(*txn, log.clear(*txn, &[]), record.clone());
                written.push((offset.unwrap(), record));
                txn.first += 1;
            }
            log.wait(rng.random_range(0..1500));
            log.restart(&mut disk);
            let stable = kept.range(..Offset(log.stable())).map(|(_, it)| it.clone());
            assert_eq!(
                table(log.committed()),
                table(stable.collect()),
                "seed {seed}"
            );
        }
        (0..6).for_each(|_| log.wait(10_000));
        let left = table(log.committed()).len();
        assert_eq!(log.records().len(), left, "seed {seed} keeps a marker");
        let aborted = log.machine.view().aborted(Offset(0), log.span.end_offset);
        assert!(aborted.is_empty(), "seed {seed} remembers an abort");
    }
}
