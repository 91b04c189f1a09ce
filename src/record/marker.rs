//! What a transaction's coordinator tells the partitions and groups in it: that it is open there,
//! and how it ended.

use bytes::{BufMut, Bytes, BytesMut};
use minicbor::{Decode, Encode};

use super::batch::{ATTRIBUTES, CONTROL, TRANSACTIONAL, seal};
use super::{Batch, Record, Sequence};
use crate::ids::{ProducerId, Timestamp};

/// A control record's key is a version, and then one of these.
const ABORT_KEY: &[u8] = &[0, 0, 0, 0];
const COMMIT_KEY: &[u8] = &[0, 0, 0, 1];
/// A version, and the coordinator's epoch, whose work the serial does here.
const VALUE: &[u8] = &[0; 6];
const SERIAL_HEADER: &[u8] = b"serial";

/// The end of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Marker {
    #[n(0)]
    pub producer: ProducerId,
    /// Writes of earlier epochs are fenced from here on.
    #[n(1)]
    pub epoch: i16,
    /// It rises with each of a producer's transactions. Epochs cannot tell two transactions of an
    /// older client apart, and this can.
    #[n(2)]
    pub serial: u64,
    #[n(3)]
    pub commits: bool,
}

/// The coordinator's word that a transaction includes a partition or a group, and so that its
/// marker will be written there. It is void once that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Permit {
    #[n(0)]
    pub serial: u64,
    /// Markers of earlier transactions that may not have arrived, oldest first. They go first.
    #[n(1)]
    pub earlier: Vec<Marker>,
}

impl Marker {
    /// As Kafka's control batch.
    pub fn to_batch(self, now: Timestamp) -> Batch {
        let key = if self.commits { COMMIT_KEY } else { ABORT_KEY };
        let serial = Bytes::copy_from_slice(&self.serial.to_be_bytes());
        let record = Record {
            timestamp: now,
            key: Some(Bytes::from_static(key)),
            value: Some(Bytes::from_static(VALUE)),
            headers: vec![(Bytes::from_static(SERIAL_HEADER), Some(serial))],
            ..Record::default()
        };
        let sequence = Sequence {
            producer: self.producer,
            epoch: self.epoch,
            first: -1,
        };
        Batch::build(&[record], Some(sequence)).with_attributes(TRANSACTIONAL | CONTROL)
    }
}

impl Batch {
    /// True of a marker too.
    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    pub fn is_marker(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    pub fn marker(&self) -> Option<Marker> {
        let sequence = self.header().sequence.filter(|_| self.is_marker())?;
        let record = self.records().next()?.ok()?;
        let serial = record.headers.first()?.1.as_deref()?;
        Some(Marker {
            producer: sequence.producer,
            epoch: sequence.epoch,
            serial: u64::from_be_bytes(serial.try_into().ok()?),
            commits: record.key? == COMMIT_KEY,
        })
    }

    /// As a transactional producer builds it.
    pub fn build_transactional(records: &[Record], sequence: Sequence) -> Self {
        Self::build(records, Some(sequence)).with_attributes(TRANSACTIONAL)
    }

    fn with_attributes(self, attributes: i16) -> Self {
        let mut bytes = BytesMut::from(&self.bytes()[..]);
        (&mut bytes[ATTRIBUTES..]).put_i16(attributes);
        Self::split_first(&mut seal(bytes)).expect("a batch that was just built is whole")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_kafkas_control_batch_with_these_bytes() {
        let marker = Marker {
            producer: ProducerId(7),
            epoch: 2,
            serial: 9,
            commits: true,
        };
        let batch = marker.to_batch(Timestamp(5));
        assert_eq!(batch.marker(), Some(marker));
        assert_eq!(batch.bytes()[ATTRIBUTES..][..2], [0, 0x30]);
        let key_and_value = [64, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 0];
        let header = [&[2, 12][..], b"serial", &[16, 0, 0, 0, 0, 0, 0, 0, 9]].concat();
        let record = [&key_and_value[..], &header].concat();
        assert_eq!(batch.bytes()[Batch::HEADER_BYTES..], record);
    }
}
