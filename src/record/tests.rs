use std::io::Write;

use bytes::BytesMut;
use rand::prelude::*;

use super::batch::seal;
use super::*;
use crate::ids::Term;

const LIMITS: Limits = Limits {
    batch_bytes: 1 << 20,
    decompressed_bytes: 4 << 20,
};
const HEADER_BYTES: usize = 61;

type Compress = fn(&[u8]) -> Vec<u8>;

const CODECS: [(Codec, Compress); 6] = [
    (Codec::None, <[u8]>::to_vec),
    (Codec::Gzip, |body| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    }),
    (Codec::Snappy, raw_snappy),
    (Codec::Snappy, |body| {
        let mut out = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
        for block in body.chunks(1000).map(raw_snappy) {
            out.extend((block.len() as u32).to_be_bytes());
            out.extend(block);
        }
        out
    }),
    (Codec::Lz4, |body| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(body).unwrap();
        encoder.finish().unwrap()
    }),
    (Codec::Zstd, |body| zstd::encode_all(body, 1).unwrap()),
];

fn raw_snappy(body: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(body).unwrap()
}

/// Changes a batch as a client could: with the right length and checksum.
fn edited(batch: &[u8], edit: impl FnOnce(&mut BytesMut)) -> Bytes {
    let mut bytes = BytesMut::from(batch);
    edit(&mut bytes);
    seal(bytes)
}

fn compressed(records: &[Record], (codec, compress): (Codec, Compress)) -> Bytes {
    edited(Batch::build(records, None).bytes(), |bytes| {
        let body = bytes.split_off(HEADER_BYTES);
        bytes.extend_from_slice(&compress(&body));
        bytes[22] = codec as u8;
    })
}

fn random_records(rng: &mut StdRng, count: i64) -> Vec<Record> {
    fn field(rng: &mut StdRng) -> Option<Bytes> {
        let length = *[0, 1, 63, 64, 9000].choose(rng).unwrap();
        rng.random_bool(0.8)
            .then(|| vec![rng.random(); length].into())
    }
    let record = |offset| Record {
        offset: Offset(offset),
        timestamp: Timestamp(rng.random::<i64>() >> rng.random_range(0..64)),
        key: field(rng),
        value: field(rng),
        headers: (0..rng.random_range(0..3))
            .map(|_| (Bytes::from("repeated"), field(rng)))
            .collect(),
    };
    (0..count).map(record).collect()
}

fn three_records() -> Vec<Record> {
    random_records(&mut StdRng::seed_from_u64(0), 3)
}

fn refusal(bytes: Bytes) -> BatchError {
    Batch::validate(bytes, LIMITS).unwrap_err()
}

#[test]
fn a_stored_batch_has_exactly_these_bytes() {
    let record = Record {
        timestamp: Timestamp(0x0102),
        value: Some("v".into()),
        headers: vec![("h".into(), None)],
        ..Record::default()
    };
    let sequence = Sequence {
        producer: ProducerId(7),
        epoch: 8,
        first: 9,
    };
    let mut stored = BytesMut::new();
    Batch::build(&[record], Some(sequence)).stamp_into(&mut stored, Offset(5), Term(6));
    let checked: &[u8] = &[
        &b"\0\0\0\0\0\0"[..],
        b"\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\x01\x02",
        b"\0\0\0\0\0\0\0\x07\0\x08\0\0\0\x09\0\0\0\x01",
        b"\x14\0\0\0\x01\x02v\x02\x02h\x01",
    ]
    .concat();
    let crc = crc_fast::crc32_iscsi(checked).to_be_bytes();
    let front = b"\0\0\0\0\0\0\0\x05\0\0\0\x3c\0\0\0\x06\x02";
    assert_eq!(stored, [front, &crc[..], checked].concat());

    let batch = Batch::split(stored.freeze()).next().unwrap().unwrap();
    assert_eq!(batch.header().sequence, Some(sequence));
    assert_eq!(batch.term(), Term(6));
}

#[test]
fn records_survive_every_codec_and_storage() {
    for seed in 0..20 {
        let records = random_records(&mut StdRng::seed_from_u64(seed), 1 + seed as i64);
        let mut stored = BytesMut::new();
        for codec in CODECS {
            let sent = compressed(&records, codec);
            let batch = Batch::validate(sent.clone(), LIMITS).unwrap();
            assert_eq!((batch.bytes(), batch.codec()), (&sent, codec.0));
            batch.stamp_into(&mut stored, Offset(0), Term(1));
        }
        let read: Result<Vec<_>, _> = Batch::split(stored.freeze())
            .flat_map(|batch| batch.unwrap().records())
            .collect();
        assert!(read.unwrap() == vec![records; 6].concat(), "seed {seed}");
    }
}

#[test]
fn an_unset_max_timestamp_is_corrected_along_with_the_checksum() {
    for codec in CODECS {
        let right = compressed(&three_records(), codec);
        let batch = Batch::validate(edited(&right, |bytes| bytes[35..43].fill(0xff)), LIMITS);
        let latest = three_records().iter().map(|record| record.timestamp).max();
        assert_eq!(Some(batch.clone().unwrap().header().max_timestamp), latest);
        assert_eq!(batch.unwrap().bytes(), &right);
    }
}

#[test]
fn a_flipped_bit_is_corruption_and_a_missing_end_is_not_worth_a_retry() {
    let sound = compressed(&three_records(), CODECS[0]);
    let mut flipped = sound.to_vec();
    flipped[70] ^= 1;
    assert!(matches!(refusal(flipped.into()), BatchError::Corrupt(_)));
    for bytes in [sound.slice(..70), sound.slice(..30), Bytes::new()] {
        assert!(matches!(refusal(bytes), BatchError::Invalid(_)));
    }
}

#[test]
fn a_batch_that_breaks_a_rule_is_told_which() {
    let cases: [(&[(usize, u8)], &str); 8] = [
        (&[(16, 1)], "format 1"),
        (&[(60, 4)], "spans 3 offsets"),
        (&[(26, 3), (60, 4)], "holds 3"),
        (&[(26, 1), (60, 2)], "holds more"),
        (&[(60, 0)], "at least one"),
        (&[(22, 0x10)], "no producer id"),
        (&[(22, 0x30)], "control"),
        (&[(43, 0)], "negative epoch"),
    ];
    for codec in CODECS {
        let sound = compressed(&three_records(), codec);
        for (edits, cause) in cases {
            let edit = |bytes: &mut BytesMut| edits.iter().for_each(|&(at, to)| bytes[at] = to);
            let error = refusal(edited(&sound, edit));
            assert!(
                matches!(&error, BatchError::Invalid(why) if why.contains(cause)),
                "{error}"
            );
        }
        assert!(matches!(
            refusal(sound.repeat(2).into()),
            BatchError::Invalid(_)
        ));
    }
    let one = Batch::build(&[Record::default()], None);
    let error = refusal(edited(one.bytes(), |bytes| bytes[HEADER_BYTES + 3] = 2));
    assert!(error.to_string().contains("offset delta 1"), "{error}");
}

#[test]
fn a_bomb_is_too_large_in_every_codec() {
    let record = Record {
        value: Some(vec![0; 1 << 20].into()),
        ..Record::default()
    };
    for codec in CODECS {
        let error = refusal(compressed(&vec![record.clone(); 5], codec));
        assert!(matches!(error, BatchError::TooLarge(_)), "{error}");
    }
}

#[test]
fn a_zstd_frame_that_wants_a_huge_window_is_refused() {
    let greedy: Compress = |body| {
        let mut frame = zstd::encode_all(body, 1).unwrap();
        frame[5] = (27 - 10) << 3;
        frame
    };
    let error = refusal(compressed(&three_records(), (Codec::Zstd, greedy)));
    assert!(error.to_string().contains("too much memory"), "{error}");
}

#[test]
fn compressed_data_that_ends_early_or_late_is_refused() {
    for codec in CODECS {
        let sound = compressed(&three_records(), codec);
        let early = edited(&sound, |bytes| bytes.truncate(sound.len() - 4));
        let late = edited(&sound, |bytes| bytes.extend_from_slice(b"more"));
        for bytes in [early, late] {
            assert!(
                matches!(refusal(bytes), BatchError::Invalid(_)),
                "{:?}",
                codec.0
            );
        }
    }
}

#[test]
fn whatever_passes_validation_can_be_read_back() {
    for seed in 0..3000 {
        let mut rng = StdRng::seed_from_u64(seed);
        let sound = compressed(&random_records(&mut rng, 2), CODECS[seed as usize % 6]);
        let mutant = edited(&sound, |bytes| {
            let at = rng.random_range(21..bytes.len().min(200));
            bytes[at] = rng.random();
        });
        if let Ok(batch) = Batch::validate(mutant, LIMITS) {
            let offsets: Result<Vec<_>, _> = batch.records().map(|r| Ok(r?.offset.0)).collect();
            assert_eq!(offsets, Ok::<_, BatchError>(vec![0, 1]), "seed {seed}");
        }
    }
}

#[test]
fn a_batch_that_loses_records_keeps_its_offsets_times_and_codec() {
    let records = random_records(&mut StdRng::seed_from_u64(1), 60);
    let is_kept = |record: &Record| record.offset.0 % 3 == 1;
    let expected = Vec::from_iter(records.iter().filter(|it| is_kept(it)).cloned());
    for codec in CODECS {
        let whole = Batch::validate(compressed(&records, codec), LIMITS).unwrap();
        let part = whole.retain(is_kept).unwrap().unwrap();
        assert_eq!(Vec::from_iter(part.records().map(Result::unwrap)), expected);
        assert_eq!((part.codec(), part.header().offset_count), (codec.0, 60));
        let latest = expected.iter().map(|record| record.timestamp).max();
        assert_eq!(Some(part.header().max_timestamp), latest);

        let same = whole.retain(|_| true).unwrap().unwrap();
        assert_eq!(same.bytes(), whole.bytes());
        assert!(whole.retain(|_| false).unwrap().is_none());
    }
}
