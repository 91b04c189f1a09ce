//! Decodes a request within a limit on what it may become.
//!
//! `kafka-protocol` reserves an array as soon as it has read the length, and trusts any length up
//! to the bytes that remain, though an element can be a hundred times larger in memory. It is
//! given a buffer that owns up to no more bytes than there may be elements, and that runs dry
//! after a fixed number of fields. That bounds every API, with no schema of our own.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Request, StrBytes};

use super::Closed;

const MAX_ELEMENTS: usize = 100_000;
/// Enough to fetch from 70,000 partitions at once.
const MAX_FIELDS: usize = 500_000;
/// About what a field costs once it is decoded.
const FIELD_BYTES: usize = 32;

pub struct Decoded<R> {
    pub request: R,
    pub client_id: Option<StrBytes>,
    /// Roughly, and apart from the frame that it refers to.
    pub memory_bytes: usize,
}

pub fn decode<R: Request>(frame: Bytes, version: i16) -> Result<Decoded<R>, Closed> {
    let mut rationed = Rationed {
        bytes: frame,
        fields: 0,
    };
    let (client_id, request) = RequestHeader::decode(&mut rationed, R::header_version(version))
        .and_then(|header| Ok((header.client_id, R::decode(&mut rationed, version)?)))
        .map_err(|error| {
            Closed::BadRequest(format!(
                "its request (API {}, version {version}) is malformed, or has more than \
                 {MAX_ELEMENTS} elements in an array or {MAX_FIELDS} fields: {error}",
                R::KEY
            ))
        })?;
    Ok(Decoded {
        request,
        client_id,
        memory_bytes: rationed.fields * FIELD_BYTES,
    })
}

struct Rationed {
    bytes: Bytes,
    fields: usize,
}

impl Buf for Rationed {
    fn remaining(&self) -> usize {
        match self.fields < MAX_FIELDS {
            true => self.bytes.len().min(MAX_ELEMENTS),
            false => 0,
        }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, bytes: usize) {
        self.fields += 1;
        self.bytes.advance(bytes);
    }
}

impl ByteBuf for Rationed {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    /// Strings and records are shared with the frame, so they may be as long as it is.
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use bytes::{BufMut, BytesMut};
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::Encodable;
    use rand::prelude::*;

    use super::*;

    fn frame<R: Request>(request: &R, version: i16) -> BytesMut {
        let mut frame = BytesMut::new();
        let header = RequestHeader::default();
        header
            .encode(&mut frame, R::header_version(version))
            .unwrap();
        request.encode(&mut frame, version).unwrap();
        frame
    }

    fn produce(topics: usize, partitions: usize, records: Bytes) -> ProduceRequest {
        let partition = PartitionProduceData::default().with_records(Some(records));
        let topic = TopicProduceData::default().with_partition_data(vec![partition; partitions]);
        ProduceRequest::default().with_topic_data(vec![topic; topics])
    }

    #[test]
    fn records_of_any_size_are_shared_with_the_frame() {
        for version in [3, 12] {
            let sent = produce(1, 1, vec![1; 1 << 20].into());
            let frame = frame(&sent, version).freeze();
            let decoded = decode::<ProduceRequest>(frame.clone(), version)
                .unwrap()
                .request;
            assert!(decoded == sent);
            let records = decoded.topic_data[0].partition_data[0].records.as_ref();
            assert!(frame.as_ptr_range().contains(&records.unwrap().as_ptr()));
        }
    }

    #[test]
    fn an_array_as_long_as_its_frame_is_refused_before_it_is_reserved() {
        let mut frame = frame(&MetadataRequest::default(), 1);
        frame.truncate(frame.len() - 4);
        frame.put_i32(4_000_000);
        frame.put_bytes(0, 8_000_000);
        let refusal = decode::<MetadataRequest>(frame.freeze(), 1).err().unwrap();
        assert!(
            refusal.to_string().contains("Array length (4000000)"),
            "{refusal}"
        );
    }

    #[test]
    fn many_modest_arrays_are_refused_too() {
        let decode = |topics| {
            let frame = frame(&produce(topics, 10_000, Bytes::new()), 3);
            decode::<ProduceRequest>(frame.freeze(), 3)
        };
        assert!(decode(2).unwrap().memory_bytes > 1 << 20);
        assert!(decode(26).is_err());
    }

    #[test]
    fn a_damaged_request_is_decoded_or_refused_without_a_panic() {
        let mut refused = 0;
        for seed in 0..5000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let version = rng.random_range(3..=13);
            let mut frame = frame(&produce(2, 2, "records".into()), version);
            let at = rng.random_range(0..frame.len());
            frame[at] = rng.random();
            let frame = frame.freeze();
            refused += usize::from(decode::<ProduceRequest>(frame.clone(), version).is_err());
            let _ = decode::<FetchRequest>(frame.clone(), version + 5);
            let _ = decode::<MetadataRequest>(frame.clone(), version);
            let _ = decode::<CreateTopicsRequest>(frame, version / 2 + 1);
        }
        assert!((500..4500).contains(&refused), "{refused} were refused");
    }
}
