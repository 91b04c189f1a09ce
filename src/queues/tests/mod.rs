//! Stories of one queue, told to a leader with a log of real batches and a clock that the test moves.

mod delays;
mod leases;
mod members;

use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;
use crate::ids::{LogIndex, Offset, PartitionIndex, Term, Timestamp, TopicId};
use crate::record::{Batch, Record};
use crate::replica::{Draft, Machine};
use crate::storage::{Entry, Span};

const QUEUE: &str = "q";
const SOURCE: Source = Source {
    topic: TopicId([1; 16]),
    partition: PartitionIndex(0),
};

fn stretch(first: i64, end: i64) -> Stretch {
    Stretch::new(Offset(first), Offset(end))
}

fn steward(name: &str) -> Steward {
    Steward(Some((name.into(), 1, [127, 0, 0, 1].into())))
}

struct Stage {
    leader: Dispatcher,
    /// What the leader's checkpoints have left on its disk.
    disk: BTreeMap<Bytes, Bytes>,
    log: Vec<Batch>,
    log_start: Offset,
    now: Timestamp,
    /// Records that have been read to see when they are due.
    surveyed: u64,
}

impl Stage {
    fn new(settings: &[(&str, &str)]) -> Self {
        let mut stage = Self {
            leader: Dispatcher::default(),
            disk: BTreeMap::new(),
            log: Vec::new(),
            log_start: Offset(0),
            now: Timestamp(1_000_000),
            surveyed: 0,
        };
        stage.configure("ann", settings).unwrap();
        let begin = |queue: &mut Edit<'_>| queue.begin(&steward("ann"), &[(SOURCE, Offset(0))]);
        stage.edit(begin).unwrap();
        stage
    }

    fn configure(&mut self, user: &'static str, settings: &[(&str, &str)]) -> Result<(), Denial> {
        let edits = settings.iter().map(|it| (it.0.into(), Some(it.1.into())));
        let change = Reconfiguration {
            edits: edits.collect(),
            ..Reconfiguration::default()
        };
        self.edit(move |queue| queue.configure(&steward(user), &change).map(drop))
    }

    fn edit<R: Send + 'static>(
        &mut self,
        edit: impl FnOnce(&mut Edit<'_>) -> Result<R, Denial> + Send + 'static,
    ) -> Result<R, Denial> {
        let mut draft = Draft::new(Term(1), Span::START);
        let request = Request::new(QUEUE, self.now, edit);
        let reply = self.leader.decide(request, &mut draft);
        for (kind, span, payload) in draft.into_entries() {
            self.leader.apply(&Entry {
                index: LogIndex(1),
                term: Term(1),
                kind,
                span,
                payload,
            });
        }
        reply.to()
    }

    fn checkpoint(&mut self) {
        for (key, value) in self.leader.take_changes() {
            match value {
                Some(value) => drop(self.disk.insert(key, value)),
                None => assert!(self.disk.remove(&key).is_some(), "{key:?} was never stored"),
            }
        }
    }

    /// The next leader has only the checkpoints, which must come to the same as a snapshot.
    fn fail_over(&mut self) {
        self.checkpoint();
        assert_eq!(BTreeMap::from_iter(self.leader.dump()), self.disk);
        let next = Dispatcher::restore(&Vec::from_iter(self.disk.clone())).unwrap();
        assert!(*next.view().read() == *self.leader.view().read());
        self.leader = next;
    }

    fn end(&self) -> Offset {
        (self.log.last()).map_or(Offset(0), |last| last.header().end_offset())
    }

    /// One batch. Each record is due at once, or has this `plait-deliver-at`.
    fn write(&mut self, times: impl IntoIterator<Item = Option<i64>>) {
        let header = |time: i64| ("plait-deliver-at".into(), Some(time.to_string().into()));
        let records = times.into_iter().map(|time| Record {
            headers: Vec::from_iter(time.map(header)),
            ..Record::default()
        });
        self.append(&Vec::from_iter(records));
    }

    fn append(&mut self, records: &[Record]) {
        let mut stamped = bytes::BytesMut::new();
        Batch::build(records, None).stamp_into(&mut stamped, self.end(), Term(1));
        self.log.extend(Batch::split(stamped.freeze()).flatten());
    }

    fn survey(&mut self, within: Stretch, most_marks: usize) -> Survey {
        let mut survey = Survey::new(within.first, self.log_start);
        let ends_before = |batch: &Batch| batch.header().end_offset() <= within.first;
        let batches = &self.log[self.log.partition_point(ends_before)..];
        (survey.extend(QUEUE, batches, within.end, most_marks)).unwrap();
        self.surveyed += survey.covered.count();
        survey
    }

    /// As the broker does it. Returns each offset, and which delivery it is.
    fn receive(&mut self, worker: u64, limit: u32) -> Vec<(i64, u16)> {
        let demand = Demand {
            sources: vec![SOURCE],
            holder: Holder { worker, ticket: 7 },
            limit,
            max_bytes: u64::MAX,
            lease_ms: None,
        };
        loop {
            let outlook = self.leader.view().read().outlook(QUEUE, &demand, self.now);
            let mut findings = Vec::new();
            for (source, shelf) in outlook.shelves {
                let survey = self.survey(shelf.offsets, usize::MAX);
                findings.push(Finding::OnShelf(source, shelf, survey));
            }
            let end = self.end();
            for (source, next) in outlook.fronts.into_iter().filter(|it| it.1 < end) {
                let survey = self.survey(Stretch::new(next, end), 8192);
                findings.push(Finding::AtFront(source, survey));
            }
            let (demand, is_last) = (demand.clone(), findings.is_empty());
            let grants = self.edit(move |queue| {
                findings.into_iter().for_each(|found| queue.take_in(found));
                Ok(queue.lease(&demand).each)
            });
            let grants = grants.unwrap();
            if is_last || !grants.is_empty() {
                let each = |it: Grant| {
                    (it.offsets.first.0..it.offsets.end.0).map(move |at| (at, it.delivery))
                };
                return grants.into_iter().flat_map(each).collect();
            }
        }
    }

    /// Returns what the worker did not have.
    fn settle(&mut self, worker: u64, offsets: Stretch, verdict: Verdict) -> Vec<Stretch> {
        let claim = Claim {
            source: SOURCE,
            offsets,
            worker,
            verdict,
        };
        let lost = self.edit(move |queue| Ok(queue.settle(&[claim], false)));
        lost.unwrap().concat()
    }

    fn accept(&mut self, worker: u64, jobs: &[(i64, u16)]) {
        let mut stretches = Vec::new();
        (jobs.iter()).for_each(|job| Stretch::of(Offset(job.0)).join(&mut stretches));
        for offsets in stretches {
            assert_eq!(self.settle(worker, offsets, Verdict::Accept), []);
        }
    }

    fn queue(&self) -> Queue {
        self.leader.view().read().queue(QUEUE).clone()
    }

    fn position(&self) -> Position {
        let summary = self.leader.view().read().summary(QUEUE, self.now);
        summary.unwrap().positions[0]
    }

    fn dead(&self) -> Vec<(Stretch, u16, String)> {
        let queue = self.queue();
        let dead = queue.ledgers[&SOURCE].dead();
        Vec::from_iter(dead.map(|(at, nth, death)| (at, nth, death.reason.clone())))
    }
}

#[test]
fn the_stored_keys_have_exactly_these_bytes() {
    let mut stage = Stage::new(&[]);
    stage.write([None, None]);
    stage.receive(9, 2);
    stage.checkpoint();
    let source = [&[1; 16][..], &[0; 4]].concat();
    let (key, value) = stage.disk.last_key_value().unwrap();
    assert_eq!(key[..], [&b"\x01q\x03"[..], &source, &[0; 8]].concat());
    let run = [
        0, 0, 0x83, 2, 1, 0x82, 2, 0x82, 0x82, 9, 7, 0x1a, 0, 0x0f, 0xb7, 0x70,
    ];
    assert_eq!(
        value[..],
        [&[0x82, 3, 0x83, 0x82, 0x50][..], &[1; 16], &run].concat()
    );
}

#[test]
fn a_setting_that_is_wrong_says_why_and_changes_nothing() {
    let mut stage = Stage::new(&[]);
    let before = stage.queue();
    for (name, value, cause) in [
        (
            "share.delivery.count.limt",
            "3",
            "the nearest is share.delivery.count.limit",
        ),
        ("share.delivery.count.limit", "0", "from 1 to 32767"),
        (
            "share.auto.offset.reset",
            "by_duration:-PT1H",
            "earliest, latest",
        ),
        (
            "share.isolation.level",
            "read_uncommitted",
            "can only be read_committed",
        ),
        ("share.heartbeat.interval.ms", "45000", "must be below"),
    ] {
        let refusal = stage.configure("bob", &[("share.retry.backoff.ms", "1"), (name, value)]);
        assert!(refusal.unwrap_err().to_string().contains(cause), "{name}");
    }
    assert_eq!(stage.queue(), before);
    (stage.configure("bob", &[("share.auto.offset.reset", " by_duration:P1DT1S")])).unwrap();
    let ago = Origin::Ago(std::time::Duration::from_secs(86_401));
    assert_eq!(stage.queue().settings.origin, Some(ago));
}

#[test]
fn dead_letters_are_written_with_the_rights_of_whoever_named_their_topic() {
    let mut stage = Stage::new(&[]);
    stage
        .configure("bob", &[("share.retry.backoff.ms", "1")])
        .unwrap();
    assert_eq!(stage.queue().steward(), Some(&steward("ann")));
    (stage.configure("bob", &[("errors.deadletterqueue.topic.name", "x")])).unwrap();
    assert_eq!(stage.queue().steward(), Some(&steward("bob")));
    let reset = Reconfiguration {
        replaces_all: true,
        ..Reconfiguration::default()
    };
    stage
        .edit(move |queue| queue.configure(&steward("eve"), &reset))
        .unwrap();
    assert_eq!(stage.queue().steward(), Some(&steward("eve")));

    let topic = |queue: &str| Settings::default().dead_letter_topic(queue);
    assert_eq!(topic("mail-1"), "mail-1.dlq");
    assert!(topic("a b") != topic("a/b") && topic(&"é".repeat(127)).is_ascii());
    assert!(topic(&"x".repeat(255)).len() <= 249);
}

#[test]
fn a_redriven_letter_is_its_record_again_and_only_its_queue_takes_it() {
    let header = |name: &'static str, value: &'static str| (name.into(), Some(value.into()));
    let record = Record {
        key: Some("k".into()),
        headers: vec![
            header("own", "1"),
            header("Plait-Delay-Ms", "x"),
            header("__dlq.errors.topic", "forged"),
        ],
        ..Record::default()
    };
    let (at, reason) = (Timestamp(5), "why".into());
    let death = &Death { at, reason };
    let letter = |queue, record| {
        let obituary = letters::Obituary {
            queue,
            topic: "t",
            partition: PartitionIndex(2),
            offset: Offset(3),
            deliveries: 4,
            death,
        };
        obituary.letter(record)
    };
    let revive = |queue| match letters::read(queue, letter(queue, Some(record.clone())), at) {
        letters::Reading::Revived(topic, PartitionIndex(2), record) if topic == "t" => record,
        _ => panic!("it was not revived"),
    };
    let revived = revive(QUEUE);
    assert_eq!(
        revived.headers,
        [header("own", "1"), header("plait-redriven-for", "q")]
    );
    assert_eq!(revived.key, record.key);
    assert!(matches!(
        letters::read("other", letter(QUEUE, None), at),
        letters::Reading::Foreign
    ));
    assert!(matches!(
        letters::read(QUEUE, letter(QUEUE, None), at),
        letters::Reading::Hollow
    ));

    let (mut stage, long) = (Stage::new(&[]), "q".repeat(200));
    stage.append(&[revive("other"), revived, revive(&long)]);
    assert_eq!(stage.receive(1, 9), [(1, 1)]);
    let mut survey = Survey::new(Offset(0), Offset(0));
    survey.extend(&long, &stage.log, Offset(3), 9).unwrap();
    assert_eq!(
        Vec::from_iter(survey.marks.iter().map(|it| it.offsets)),
        [stretch(2, 3)]
    );
}
