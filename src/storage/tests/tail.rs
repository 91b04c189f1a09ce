//! The cache of recent entries.

use rand::Rng;

use super::model::{expected, random_read};
use super::*;

fn push(tail: &Tail, entries: Vec<Entry>) {
    for entry in entries {
        let base_offset = span(entry.index.0 - 1).end_offset;
        tail.push(entry, base_offset);
    }
}

#[test]
fn the_cache_answers_as_the_whole_log_would_or_not_at_all() {
    for_seeds(20, |rng| {
        let log = entries(1..=60, 100);
        let tail = TailCache::new(rng.random_range(8_000..20_000)).tail();
        push(&tail, log.clone());
        let mut hits = 0;
        for _ in 0..200 {
            let read = random_read(A, 60, rng);
            if let Some(found) = tail.read(&read) {
                assert_eq!(found, expected(log.clone(), &read), "{read:?}");
                hits += 1;
            }
        }
        assert!(0 < hits && hits < 200);
    });
}

#[test]
fn a_busy_group_pushes_out_a_quiet_one() {
    let cache = TailCache::new(100_000);
    let (quiet, busy) = (cache.tail(), cache.tail());
    push(&quiet, entries(1..=1, 10_000));
    push(&busy, entries(1..=8, 10_000));
    assert_eq!(quiet.read(&from_index(A, 1)), Some(entries(1..=1, 10_000)));

    push(&busy, entries(9..=10, 10_000));
    assert!(cache.charged_bytes() <= 100_000);
    assert_eq!(quiet.read(&from_index(A, 1)), None);
    assert_eq!(busy.read(&from_index(A, 1)), None);
    assert_eq!(busy.read(&from_index(A, 2)), Some(entries(2..=10, 10_000)));
}

#[test]
fn a_gap_drops_the_older_entries_and_their_eviction_spares_the_newer() {
    let tail = TailCache::new(25_000).tail();
    push(&tail, entries(1..=2, 10_000));
    push(&tail, entries(5..=6, 10_000));
    assert_eq!(tail.read(&from_index(A, 2)), None);
    assert_eq!(tail.read(&from_index(A, 5)), Some(entries(5..=6, 10_000)));
    tail.clear();
    assert_eq!(tail.read(&from_index(A, 5)), None);
}

#[test]
fn waiting_bytes_count_only_entries_with_records() {
    let tail = TailCache::new(100_000).tail();
    let mut command = entry(11, 1, 7);
    command.span = span(10);
    push(&tail, vec![entry(10, 1, 100), command]);
    tail.push(entry(12, 1, 1000), span(10).end_offset);

    let from = |index| tail.bytes_from(span(index).end_offset);
    assert_eq!(
        [8, 9, 10, 12].map(from),
        [None, Some(1100), Some(1000), Some(0)]
    );
}

#[test]
fn a_small_payload_does_not_keep_its_request_alive() {
    let request = Bytes::from(vec![1; 1 << 20]);
    let mut small = entry(1, 1, 0);
    small.payload = request.slice(..100);
    let tail = TailCache::new(100_000).tail();
    push(&tail, vec![small]);
    assert!(request.is_unique());
}
