//! Encodes a reply as pieces for a vectored write, with its records spliced in by reference.
//!
//! `kafka-protocol` wants a partition's records as one slice, and copies it. So a response holds
//! a [`placeholder`] there, which is exchanged for the real runs as the crate writes it.

use std::ops::Range;

use bytes::buf::UninitSlice;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::buf::ByteBufMut;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::Closed;

/// Recognised by its address.
static PLACEHOLDER: [u8; 1] = [0];
/// A shorter run is cheaper to copy than to write as a piece of its own.
const SPLICE_BYTES: usize = 1 << 10;
const SIZE_BYTES: usize = 4;
const FLEXIBLE_HEADER: i16 = 1;

pub fn placeholder() -> Bytes {
    Bytes::from_static(&PLACEHOLDER)
}

/// `records` has the runs for each of the response's placeholders, in order.
pub fn encode<R: Encodable + HeaderVersion>(
    response: &R,
    version: i16,
    correlation_id: i32,
    records: Vec<Vec<Bytes>>,
) -> Result<Vec<Bytes>, Closed> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    let mut splicer = Splicer {
        copied: BytesMut::with_capacity(128),
        spliced: Vec::new(),
        records: records.into_iter(),
        compact: R::header_version(version) >= FLEXIBLE_HEADER,
    };
    splicer.put_bytes(0, SIZE_BYTES);
    header
        .encode(&mut splicer, R::header_version(version))
        .and_then(|()| response.encode(&mut splicer, version))
        .map_err(|error| Closed::BadReply(error.to_string()))?;
    splicer.finish()
}

struct Splicer {
    copied: BytesMut,
    /// Each run, and the place in `copied` where it belongs.
    spliced: Vec<(usize, Bytes)>,
    records: std::vec::IntoIter<Vec<Bytes>>,
    /// Lengths are varints.
    compact: bool,
}

impl Splicer {
    fn splice(&mut self) {
        let runs = self.records.next().unwrap_or_default();
        let length: usize = runs.iter().map(Bytes::len).sum();
        // The placeholder's length has just been written.
        if self.compact {
            self.copied.truncate(self.copied.len() - 1);
            let mut rest = length + 1;
            while rest >= 0x80 {
                self.copied.put_u8(rest as u8 | 0x80);
                rest >>= 7;
            }
            self.copied.put_u8(rest as u8);
        } else {
            self.copied.truncate(self.copied.len() - SIZE_BYTES);
            self.copied.put_i32(length as i32);
        }
        for run in runs {
            match run.len() < SPLICE_BYTES {
                true => self.copied.put_slice(&run),
                false => self.spliced.push((self.copied.len(), run)),
            }
        }
    }

    fn finish(mut self) -> Result<Vec<Bytes>, Closed> {
        let spliced_bytes: usize = self.spliced.iter().map(|(_, run)| run.len()).sum();
        let size = i32::try_from(self.copied.len() - SIZE_BYTES + spliced_bytes)
            .map_err(|_| Closed::BadReply("it is over 2 GiB".into()))?;
        self.copied[..SIZE_BYTES].copy_from_slice(&size.to_be_bytes());

        let mut copied = self.copied.freeze();
        let mut pieces = Vec::with_capacity(2 * self.spliced.len() + 1);
        let mut taken = 0;
        for (at, run) in self.spliced {
            if at > taken {
                pieces.push(copied.split_to(at - taken));
                taken = at;
            }
            pieces.push(run);
        }
        if !copied.is_empty() {
            pieces.push(copied);
        }
        Ok(pieces)
    }
}

// SAFETY: the three required methods are those of one `BytesMut`.
unsafe impl BufMut for Splicer {
    fn remaining_mut(&self) -> usize {
        self.copied.remaining_mut()
    }

    unsafe fn advance_mut(&mut self, bytes: usize) {
        // SAFETY: the caller has initialised that much of `chunk_mut`.
        unsafe { self.copied.advance_mut(bytes) }
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.copied.chunk_mut()
    }

    #[inline]
    fn put_slice(&mut self, slice: &[u8]) {
        match std::ptr::eq(slice, PLACEHOLDER.as_slice()) {
            true => self.splice(),
            false => self.copied.put_slice(slice),
        }
    }
}

/// Only the crate's record codec, which is not used, leaves gaps to fill in later.
impl ByteBufMut for Splicer {
    fn offset(&self) -> usize {
        self.copied.offset()
    }

    fn seek(&mut self, offset: usize) {
        self.copied.seek(offset);
    }

    fn range(&mut self, range: Range<usize>) -> &mut [u8] {
        self.copied.range(range)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchResponse;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use rand::prelude::*;

    use super::*;

    fn response(records: impl Iterator<Item = Bytes>) -> FetchResponse {
        let partitions = records.map(|bytes| PartitionData::default().with_records(Some(bytes)));
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        FetchResponse::default().with_responses(vec![topic])
    }

    #[test]
    fn a_spliced_reply_has_the_bytes_of_a_copied_one_and_shares_its_large_runs() {
        for seed in 0..150 {
            let mut rng = StdRng::seed_from_u64(seed);
            let version = 4 + (seed % 15) as i16;
            let mut records = vec![Vec::<Bytes>::new(); 4];
            for runs in &mut records {
                for _ in 0..rng.random_range(0..4) {
                    let length = *[0, 1, 126, 127, 1024, 20_000].choose(&mut rng).unwrap();
                    runs.push(vec![rng.random(); length].into());
                }
            }
            let whole = response(records.iter().map(|runs| runs.concat().into()));
            let mut expected = vec![0, 0, 0, 9];
            expected.resize(if version < 12 { 4 } else { 5 }, 0);
            whole.encode(&mut expected, version).unwrap();

            let hollow = response(records.iter().map(|_| placeholder()));
            let pieces = encode(&hollow, version, 9, records.clone()).unwrap();
            let size = (expected.len() as i32).to_be_bytes();
            assert!(
                pieces.concat() == [&size, &expected[..]].concat(),
                "seed {seed}"
            );
            for run in records
                .iter()
                .flatten()
                .filter(|run| run.len() >= SPLICE_BYTES)
            {
                assert!(pieces.iter().any(|piece| piece.as_ptr() == run.as_ptr()));
            }
        }
    }
}
