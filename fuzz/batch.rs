//! Record batches. The first byte says how much is put right before the batch is validated.

use std::io::Write;

use bytes::Bytes;
use plait::ids::{ProducerId, Timestamp};
use plait::record::{Batch, Limits, Record, Sequence, Unpacked};

use crate::Target;

pub const TARGET: Target = Target {
    name: "batch",
    seeds,
    run,
};

const AS_SENT: u8 = 0;
/// The length and the checksum are filled in.
const SEALED: u8 = 1;
/// Before that, the records are compressed with the codec that the batch names.
const COMPRESSED: u8 = 2;

const ATTRIBUTES: usize = 21;
const CODEC: usize = 22;
const LIMITS: Limits = Limits {
    batch_bytes: 1 << 20,
    decompressed_bytes: 1 << 20,
};

pub fn sample() -> Batch {
    let record = |key: Option<&'static str>, value: Option<&'static str>, time| Record {
        timestamp: Timestamp(time),
        key: key.map(Bytes::from),
        value: value.map(Bytes::from),
        headers: Vec::from_iter(key.map(|name| (name.into(), value.map(Bytes::from)))),
        ..Record::default()
    };
    let records = [
        record(Some("key"), Some("value value value value"), 1_000),
        record(Some("key"), None, 900),
        record(None, Some(""), -1),
    ];
    Batch::build(&records, None)
}

fn seeds() -> Vec<Vec<u8>> {
    let sequence = Sequence {
        producer: ProducerId(7),
        epoch: 1,
        first: 5,
    };
    let mut seeds = vec![[&[AS_SENT], &sample().bytes()[..]].concat()];
    for codec in 0..5 {
        let mut batch = sample().with_sequence(sequence).bytes().to_vec();
        batch[CODEC] = codec;
        seeds.push([&[COMPRESSED], &batch[..]].concat());
        compress(&mut batch);
        seeds.push([&[SEALED], &batch[..]].concat());
    }
    // Java's clients frame Snappy, and the broker does the same when it drops a record.
    let snappy = Batch::validate(prepare(&seeds[5]).unwrap(), LIMITS).unwrap();
    let framed = snappy
        .retain(|record| record.key.is_some())
        .unwrap()
        .unwrap();
    let mut framed = [&[SEALED], &framed.bytes()[..]].concat();
    framed[1 + CODEC + 4] = 1; // The last offset delta, now that a record is gone.
    seeds.push(framed);
    seeds
}

fn compress(batch: &mut Vec<u8>) {
    let records = batch.split_off(Batch::HEADER_BYTES);
    batch.extend(match batch[CODEC] & 0b111 {
        1 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            gzip.write_all(&records).unwrap();
            gzip.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(&records).unwrap(),
        3 => {
            let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
            lz4.write_all(&records).unwrap();
            lz4.finish().unwrap()
        }
        4 => zstd::bulk::compress(&records, 1).unwrap(),
        _ => records,
    });
}

fn prepare(input: &[u8]) -> Option<Bytes> {
    let (mode, batch) = input.split_first()?;
    let mut batch = batch.to_vec();
    if mode % 3 != AS_SENT && batch.len() >= Batch::HEADER_BYTES {
        if mode % 3 == COMPRESSED {
            compress(&mut batch);
        }
        let (length, crc) = (
            batch.len() - 12,
            crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]),
        );
        batch[8..12].copy_from_slice(&(length as u32).to_be_bytes());
        batch[17..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    }
    Some(batch.into())
}

fn run(input: &[u8]) -> bool {
    let Some(bytes) = prepare(input) else {
        return false;
    };
    // A batch from a peer has only its framing checked.
    Batch::split(bytes.clone()).for_each(drop);
    let validated = Batch::validate(bytes, LIMITS);
    validated.inspect(check_readers).is_ok()
}

/// Whatever a producer may write, each reader must read, and read alike.
fn check_readers(sent: &Batch) {
    let mut stored = bytes::BytesMut::new();
    sent.stamp_into(&mut stored, plait::ids::Offset(40), plait::ids::Term(1));
    let batch = Batch::split(stored.freeze()).next().unwrap().unwrap();
    let read = |batch: &Batch| Vec::from_iter(batch.records().map(Result::unwrap));
    let records = read(&batch);
    assert_eq!(records.len(), batch.header().offset_count as usize);
    let latest = records.iter().map(|record| record.timestamp).max();
    assert_eq!(latest, Some(batch.header().max_timestamp));

    for (unpacked, record) in batch.unpack(16).zip(&records).take(4) {
        match unpacked.unwrap() {
            Unpacked::Whole(whole) => assert_eq!(&whole, record),
            Unpacked::Large(outline) => {
                let value = outline.value.clone().map(|mut extent| {
                    let (mut source, mut out) = (outline.unfold_to(0).unwrap(), Vec::new());
                    source.read(&mut extent, usize::MAX, &mut out).unwrap();
                    Bytes::from(out)
                });
                assert_eq!(value, record.value);
            }
        }
    }

    let stays = |record: &Record| record.offset.0 % 2 == 0;
    let compacted = batch.retain(stays).unwrap().unwrap();
    assert_eq!(
        read(&compacted),
        Vec::from_iter(records.into_iter().filter(stays))
    );
}
