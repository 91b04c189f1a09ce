//! A reader's place in a topic. The client keeps it, so any node can serve the next read.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use minicbor::{Decode, Encode};

use super::Failure;
use super::caller::{Caller, existing_partition};
use crate::broker::{Start, Topic};
use crate::client::MAX_READ_PARTITIONS;
use crate::ids::{Offset, PartitionIndex, TopicId};

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Cursor {
    #[n(0)]
    version: u8,
    /// Offsets mean nothing in another topic, even one of the same name.
    #[n(1)]
    topic: TopicId,
    #[n(2)]
    first_partition: u32,
    /// The next offset of each partition, from the first on. Never empty.
    #[n(3)]
    offsets: Vec<Offset>,
    /// The place in `offsets` to read first, so that a busy partition cannot starve the rest.
    #[n(4)]
    turn: u16,
    /// Whether it takes in the partitions that are added to the topic.
    #[n(5)]
    is_open: bool,
}

impl Cursor {
    pub async fn at(
        Caller { broker, who }: &Caller,
        topic: &Arc<Topic>,
        first: i32,
        last: Option<i32>,
        start: Start,
    ) -> Result<Self, Failure> {
        let (count, is_open) = (topic.partition_count(), last.is_none());
        let first = existing_partition(first, count)?;
        let last = existing_partition(last.unwrap_or(count - 1), count)?;
        check_width(last.0 - first.0 + 1)?;
        let partitions = (first.0..=last.0).map(PartitionIndex);
        Ok(Self {
            version: VERSION,
            topic: topic.id,
            first_partition: first.0 as u32,
            offsets: broker.offsets_at(who, topic, partitions, start).await?,
            turn: 0,
            is_open,
        })
    }

    /// Checks that it is this topic's, and takes in new partitions from their beginning.
    pub fn fit(&mut self, topic: &Topic) -> Result<(), Failure> {
        if self.topic != topic.id {
            let message = "the cursor is for another topic, or for one that has been deleted";
            return Err(Failure::new(
                410,
                "stale_cursor",
                message,
                "Begin again with from=.",
            ));
        }
        let width = i64::from(topic.partition_count()) - i64::from(self.first_partition);
        if width < self.offsets.len() as i64 {
            return Err(Failure::invalid(
                "the cursor names partitions that the topic lacks",
            ));
        }
        if self.is_open {
            check_width(width as i32)?;
            self.offsets.resize(width as usize, Offset(0));
        }
        Ok(())
    }

    pub fn partition_count(&self) -> usize {
        self.offsets.len()
    }

    /// Each partition's next offset, beginning with the one whose turn it is.
    pub fn positions(&self) -> impl Iterator<Item = (PartitionIndex, Offset)> {
        let turn = usize::from(self.turn);
        let places = (turn..self.offsets.len()).chain(0..turn);
        let first = self.first_partition as i32;
        places.map(move |place| (PartitionIndex(first + place as i32), self.offsets[place]))
    }

    pub fn offset(&self, partition: PartitionIndex) -> Offset {
        self.offsets[self.place(partition)]
    }

    fn place(&self, partition: PartitionIndex) -> usize {
        partition.0 as usize - self.first_partition as usize
    }

    /// Records that a partition has been read up to `next`, and has had its turn.
    pub fn advance(&mut self, partition: PartitionIndex, next: Offset) {
        let place = self.place(partition);
        self.offsets[place] = next;
        self.turn = ((place + 1) % self.offsets.len()) as u16;
    }

    pub fn give_turn(&mut self, partition: PartitionIndex) {
        self.turn = self.place(partition) as u16;
    }
}

fn check_width(partitions: i32) -> Result<(), Failure> {
    if (1..=MAX_READ_PARTITIONS).contains(&partitions) {
        return Ok(());
    }
    let message = format!("a read takes from 1 to {MAX_READ_PARTITIONS} partitions");
    Err(Failure::invalid(message).hint("Name a range, such as partition=0-999."))
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A stream spells one for each record, so the buffer is made large enough at once.
        let mut bytes = Vec::with_capacity(32 + 9 * self.offsets.len());
        minicbor::encode(self, &mut bytes).map_err(|_| fmt::Error)?;
        f.write_str(&URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_sound = |cursor: &Self| {
            cursor.version == VERSION
                && cursor.offsets.len() <= MAX_READ_PARTITIONS as usize
                && usize::from(cursor.turn) < cursor.offsets.len()
                && cursor.offsets.iter().all(|offset| offset.0 >= 0)
        };
        let bytes = URL_SAFE_NO_PAD.decode(text).ok();
        let cursor = bytes.and_then(|bytes| minicbor::decode(&bytes).ok());
        cursor
            .filter(is_sound)
            .ok_or("pass it exactly as a read returned it")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cursor() -> Cursor {
        Cursor {
            version: VERSION,
            topic: TopicId([7; 16]),
            first_partition: 2,
            offsets: vec![Offset(0), Offset(300)],
            turn: 0,
            is_open: true,
        }
    }

    #[test]
    fn a_cursor_that_a_client_has_stored_keeps_its_meaning() {
        let bytes = [
            &[0x86, 1, 0x50][..],
            &[7; 16],
            &[2, 0x82, 0, 0x19, 1, 0x2c, 0, 0xf5],
        ]
        .concat();
        let text = URL_SAFE_NO_PAD.encode(bytes);
        assert_eq!(cursor().to_string(), text);
        assert_eq!(text.parse(), Ok(cursor()));
    }

    #[test]
    fn a_partition_that_was_read_goes_to_the_back() {
        let mut cursor = cursor();
        cursor.advance(PartitionIndex(2), Offset(5));
        let expected = [
            (PartitionIndex(3), Offset(300)),
            (PartitionIndex(2), Offset(5)),
        ];
        assert_eq!(Vec::from_iter(cursor.positions()), expected);
    }

    #[test]
    fn a_made_up_cursor_is_refused() {
        for unsound in [
            Cursor {
                version: 2,
                ..cursor()
            },
            Cursor {
                turn: 2,
                ..cursor()
            },
            Cursor {
                offsets: Vec::new(),
                ..cursor()
            },
            Cursor {
                offsets: vec![Offset(-1)],
                ..cursor()
            },
        ] {
            assert!(
                unsound.to_string().parse::<Cursor>().is_err(),
                "{unsound:?}"
            );
        }
        assert!("nonsense".parse::<Cursor>().is_err());
    }
}
