//! A receipt names a record and the receive that leased it, so any node can take it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};

use crate::ids::{Offset, PartitionIndex, TopicId};
use crate::queues::Source;

/// It also keeps a receipt from beginning with a dash, which a command line takes for an option.
const VERSION: u8 = 1;
const BODY_BYTES: usize = 37;
/// The rest is a check on the body and the queue's name.
const BYTES: usize = BODY_BYTES + 2;
const CHARS: usize = BYTES / 3 * 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub worker: u64,
    pub source: Source,
    pub offset: Offset,
}

/// Writes and reads the receipts of one queue.
#[derive(Clone, Copy)]
pub struct Receipts(u32);

impl Receipts {
    pub fn of(queue: &str) -> Self {
        Self(crc_fast::crc32_iscsi(queue.as_bytes()))
    }

    fn check(self, body: &[u8]) -> u16 {
        twox_hash::XxHash3_64::oneshot_with_seed(self.0.into(), body) as u16
    }

    pub fn write(self, receipt: Receipt) -> [u8; CHARS] {
        let (mut bytes, mut text) = ([0; BYTES], [0; CHARS]);
        let mut body = &mut bytes[..];
        body.put_u8(VERSION);
        body.put_slice(&receipt.source.topic.0);
        body.put_i32(receipt.source.partition.0);
        body.put_i64(receipt.offset.0);
        body.put_u64(receipt.worker);
        let check = self.check(&bytes[..BODY_BYTES]);
        bytes[BODY_BYTES..].copy_from_slice(&check.to_be_bytes());
        (URL_SAFE_NO_PAD.encode_slice(bytes, &mut text)).expect("the text is long enough");
        text
    }

    pub fn read(self, text: &str) -> Option<Receipt> {
        let mut bytes = [0; BYTES];
        let length = URL_SAFE_NO_PAD.decode_slice(text, &mut bytes).ok()?;
        let (mut body, mut check) = bytes.split_at(BODY_BYTES);
        if (length, check.get_u16()) != (BYTES, self.check(body)) || body.get_u8() != VERSION {
            return None;
        }
        let source = Source {
            topic: TopicId(body.get_u128().to_be_bytes()),
            partition: PartitionIndex(body.get_i32()),
        };
        Some(Receipt {
            source,
            offset: Offset(body.get_i64()),
            worker: body.get_u64(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_is_good_only_whole_and_for_its_own_queue() {
        let receipt = Receipt {
            worker: 7,
            source: Source {
                topic: TopicId([0xfb; 16]),
                partition: PartitionIndex(3),
            },
            offset: Offset(1 << 40),
        };
        let text = Receipts::of("a").write(receipt);
        let text = str::from_utf8(&text).unwrap();
        assert_eq!(Receipts::of("a").read(text), Some(receipt));
        assert_eq!(Receipts::of("b").read(text), None);
        for odd in ["", &text[..48], &text.repeat(2), &text.replace('A', "B")] {
            assert_eq!(Receipts::of("a").read(odd), None, "{odd}");
        }
    }
}
