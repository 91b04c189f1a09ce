use std::collections::BTreeMap;

use super::*;
use crate::ids::LogIndex;
use crate::partition::{Command, Guard, Partition, Request};
use crate::record::{Batch, Record};
use crate::replica::{Draft, Machine};
use crate::storage::Span;

const NOW: Timestamp = Timestamp(7);

fn key(number: usize) -> Key {
    Key {
        digest: (number as u128).to_be_bytes(),
        fingerprint: 1,
        layout: Layout {
            partitions: 3,
            max_batch_bytes: 100,
        },
    }
}

fn write(key: Key, expected_offset: Option<i64>) -> Request {
    let guard = Guard {
        key,
        expected_offset: expected_offset.map(Offset),
    };
    Request::Guarded(guard, Some(Batch::build(&[Record::default()], None)), NOW)
}

/// A leader, with its checkpoint as the store would hold it.
struct Leader {
    machine: Partition,
    stored: BTreeMap<Bytes, Bytes>,
    term: Term,
    span: Span,
}

impl Leader {
    fn new() -> Self {
        Self {
            machine: Partition::default(),
            stored: BTreeMap::from_iter(Partition::default().dump()),
            term: Term(2),
            span: Span::START,
        }
    }

    fn propose(&mut self, requests: Vec<Request>) -> (Vec<Result<i64, Rejection>>, Vec<Entry>) {
        let mut draft = Draft::new(self.term, self.span);
        let decide = |request| Ok(self.machine.decide(request, &mut draft)?.0);
        let replies = requests.into_iter().map(decide).collect();
        let entries = draft.into_entries().map(|(kind, span, payload)| Entry {
            index: LogIndex(0),
            term: self.term,
            kind,
            span,
            payload,
        });
        (replies, entries.collect())
    }

    fn apply(&mut self, entry: &Entry) {
        self.machine.apply(entry);
        self.span = entry.span;
    }

    fn commit(&mut self, request: Request) -> Result<i64, Rejection> {
        let (replies, entries) = self.propose(vec![request]);
        entries.iter().for_each(|entry| self.apply(entry));
        replies[0]
    }

    fn restart(&mut self) {
        for (name, value) in self.machine.take_changes() {
            match value {
                Some(value) => self.stored.insert(name, value),
                None => self.stored.remove(&name),
            };
        }
        assert_eq!(self.stored, BTreeMap::from_iter(self.machine.dump()));
        self.machine = Partition::restore(&Vec::from_iter(self.stored.clone())).unwrap();
        self.term.0 += 1;
    }
}

#[test]
fn writes_that_arrive_together_share_two_entries_and_are_judged_against_each_other() {
    let other_body = Key {
        fingerprint: 2,
        ..key(1)
    };
    let mut wider = key(1);
    wider.layout.partitions = 4;
    let (replies, entries) = Leader::new().propose(vec![
        write(key(1), Some(0)),
        write(key(2), Some(0)),
        write(key(2), Some(1)),
        write(key(1), Some(0)),
        write(other_body, None),
        write(wider, None),
    ]);
    let (expected, end) = (Offset(0), Offset(1));
    let fates = [
        Ok(0),
        Err(Rejection::UnexpectedOffset { expected, end }),
        Ok(1),
        Ok(0),
        Err(Rejection::KeyReused),
        Err(Rejection::OtherLayout(key(1).layout)),
    ];
    assert_eq!((replies, entries.len()), (fates.to_vec(), 2));
}

#[test]
fn a_key_whose_records_were_cut_from_the_log_is_not_remembered() {
    let mut leader = Leader::new();
    let (_, entries) = leader.propose(vec![write(key(1), None)]);
    leader.apply(&entries[0]);
    leader.restart();
    let unkeyed = Request::Append(Batch::build(&[Record::default()], None), NOW);
    assert_eq!(leader.commit(unkeyed), Ok(0));
    assert_eq!(leader.commit(write(key(1), None)), Ok(1));
}

#[test]
fn a_checkpoint_between_a_key_and_its_records_loses_neither() {
    let mut leader = Leader::new();
    let (_, entries) = leader.propose(vec![write(key(1), None)]);
    for entry in &entries {
        leader.apply(entry);
        leader.restart();
    }
    assert_eq!(leader.commit(write(key(1), None)), Ok(0));
    assert_eq!(leader.span.end_offset, Offset(1));
}

#[test]
fn a_key_that_has_expired_is_new_again() {
    let mut leader = Leader::new();
    leader.commit(write(key(1), None)).unwrap();
    for (through, offset) in [(6, 0), (7, 1), (7, 2)] {
        let expiry = Request::Order(Command::ExpireKeys(Timestamp(through)));
        leader.commit(expiry).unwrap();
        leader.restart();
        assert_eq!(leader.commit(write(key(1), None)), Ok(offset));
    }
}

#[test]
fn a_node_short_of_memory_sheds_the_oldest_keys_but_none_that_is_young() {
    let mut leader = Leader::new();
    (0..5).for_each(|number| assert!(leader.commit(write(key(number), None)).is_ok()));
    let later = Timestamp(NOW.0 + LEAST_LIFETIME_MS as i64);
    let view = leader.machine.view();
    assert_eq!(view.shed_keys(2, Timestamp(later.0 - 1)), None);
    let shed = Request::Order(view.shed_keys(2, later).unwrap());
    leader.commit(shed).unwrap();
    leader.restart();
    assert_eq!(leader.machine.view().shed_keys(2, later), None);
    assert_eq!(leader.commit(write(key(3), None)), Ok(3));
    assert_eq!(leader.commit(write(key(2), None)), Ok(5));
}

#[test]
fn a_node_with_no_room_for_keys_still_answers_a_retry() {
    let mut leader = Leader::new();
    (0..2).for_each(|number| assert!(leader.commit(write(key(number), None)).is_ok()));
    let mut recall = |number| leader.commit(Request::Recall(key(number), NOW));
    assert_eq!((recall(1), recall(2)), (Ok(1), Err(Rejection::TooManyKeys)));
    assert_eq!(leader.commit(write(key(2), None)), Ok(2));
}

fn claim(number: usize) -> Remembered {
    Remembered {
        key: key(number),
        offset: Offset(9),
        at: NOW,
        has_records: false,
    }
}

#[test]
fn a_full_partition_refuses_new_keys_until_its_oldest_may_go() {
    let mut keys = Keys::default();
    (0..MOST_KEYS).for_each(|number| keys.announce(claim(number), Term(2)));
    let later = Timestamp(NOW.0 + LEAST_LIFETIME_MS as i64);
    assert_eq!(keys.judge(&key(0), NOW), Ok(Some(Offset(9))));
    let refusal = Err(Rejection::TooManyKeys);
    assert_eq!(keys.judge(&key(MOST_KEYS), NOW), refusal);
    assert_eq!(keys.judge(&key(MOST_KEYS), later), Ok(None));
    keys.announce(claim(MOST_KEYS), Term(2));
    assert_eq!(keys.judge(&key(0), later), Ok(None));
    assert_eq!(keys.judge(&key(1), later), Ok(Some(Offset(9))));
}

#[test]
fn the_stored_keys_have_exactly_these_bytes() {
    let mut keys = Keys::default();
    keys.announce(claim(5), Term(2));
    let fields = [5, 1, 0x82, 3, 0x18, 100, 9, 7, 0xf4];
    let value = [&[0x84, 0x83, 0x50][..], &[0; 15], &fields].concat();
    let rows = [
        (vec![2], vec![0x83, 0, 0x80, 0]),
        (vec![2, 0, 0, 0, 0, 0, 0, 0, 0], value.clone()),
    ];
    assert_eq!(keys.dump(), rows.map(|(k, v)| (k.into(), v.into())));
    let command = to_cbor(&Command::Remember(claim(5)));
    assert_eq!(command, [&[0x82, 3, 0x81][..], &value].concat());
}
