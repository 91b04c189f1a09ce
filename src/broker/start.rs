//! Where a read begins, as `from=` over HTTP and `-o` on the command line spell it, and the
//! offsets that this comes to.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Broker, Error, Landmark, Reach, Setback, Topic};
use crate::auth::Principal;
use crate::groups::Slot;
use crate::groups::offsets::Mark;
use crate::ids::{Offset, PartitionIndex, Timestamp};

pub const LOOKUPS_AT_ONCE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    /// This many records before the end of each partition.
    Last(i64),
    /// The first record at or after a time.
    Time(Timestamp),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |digits: &str| digits.parse::<i64>().ok().filter(|number| *number >= 0);
        let start = if let Some(time) = text.strip_prefix('@') {
            let spelled = || {
                Some(
                    time.parse::<jiff::Timestamp>()
                        .ok()?
                        .as_millisecond()
                        .max(0),
                )
            };
            number(time)
                .or_else(spelled)
                .map(|time| Self::Time(Timestamp(time)))
        } else if let Some(count) = text.strip_prefix('-') {
            number(count).map(Self::Last)
        } else {
            match text {
                "start" => Some(Self::Beginning),
                "end" => Some(Self::End),
                offset => number(offset).map(|offset| Self::Offset(Offset(offset))),
            }
        };
        start.ok_or_else(|| {
            "expected start, end, an offset, -N for the last N, or a time such as \
             @2026-01-31T09:00:00Z or @1769850000000"
                .into()
        })
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Beginning => write!(f, "start"),
            Self::End => write!(f, "end"),
            Self::Offset(offset) => write!(f, "{offset}"),
            Self::Last(count) => write!(f, "-{count}"),
            Self::Time(time) => write!(f, "@{time}"),
        }
    }
}

impl Broker {
    /// Where `start` lies in each partition. An offset stays as it is, even outside one.
    pub async fn offsets_at(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partitions: impl IntoIterator<Item = PartitionIndex>,
        start: Start,
    ) -> Result<Vec<Offset>, Setback> {
        let find = async |partition| self.offset_at(who, topic, partition, start).await;
        in_each(partitions, find).await
    }

    /// The same, to be committed. An offset outside a partition becomes its nearer end.
    pub async fn marks_at(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partitions: impl IntoIterator<Item = PartitionIndex>,
        start: Start,
    ) -> Result<Vec<Mark>, Setback> {
        let mark = async |partition| {
            let mut offset = self.offset_at(who, topic, partition, start).await?;
            if let Start::Offset(_) = start {
                let (first, end) = self.edges(who, topic, partition).await?;
                offset = offset.min(end).max(first);
            }
            let topic = topic.id;
            Ok(Mark::at(Slot { topic, partition }, offset))
        };
        in_each(partitions, mark).await
    }

    /// A partition's first offset, and the one that its next record will get.
    pub async fn edges(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
    ) -> Result<(Offset, Offset), Error> {
        let edge = |landmark| self.edge(who, topic, partition, landmark);
        Ok((edge(Landmark::Start).await?, edge(Landmark::End).await?))
    }

    async fn offset_at(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        start: Start,
    ) -> Result<Offset, Error> {
        let edge = |landmark| self.edge(who, topic, partition, landmark);
        match start {
            Start::Offset(offset) => Ok(offset),
            Start::Beginning => edge(Landmark::Start).await,
            Start::End => edge(Landmark::Stable).await,
            Start::Last(count) => {
                let (start, end) = (edge(Landmark::Start).await?, edge(Landmark::Shown).await?);
                Ok(start.max(Offset(end.0 - count)))
            }
            Start::Time(time) => {
                // The end comes first, or a record that arrived between the two would be skipped.
                let (end, time) = (edge(Landmark::Stable).await?, Landmark::Time(time));
                let located = self.locate(who, topic, partition, time, None, Reach::Anywhere);
                Ok(located.await?.map_or(end, |located| located.offset))
            }
        }
    }

    async fn edge(
        &self,
        who: &Principal,
        topic: &Arc<Topic>,
        partition: PartitionIndex,
        landmark: Landmark,
    ) -> Result<Offset, Error> {
        let located = self.locate(who, topic, partition, landmark, None, Reach::Anywhere);
        let offset = located.await?.map(|located| located.offset);
        offset.ok_or_else(|| Error::Unavailable("its leader did not give its offsets".into()))
    }
}

/// Looks something up in many partitions at once, and keeps their order.
pub(super) async fn in_each<T>(
    partitions: impl IntoIterator<Item = PartitionIndex>,
    find: impl AsyncFn(PartitionIndex) -> Result<T, Error>,
) -> Result<Vec<T>, Setback> {
    let each = stream::iter(partitions)
        .map(async |partition| (find(partition).await).map_err(|error| error.within(partition)));
    each.buffered(LOOKUPS_AT_ONCE).try_collect().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_survives_the_trip_to_the_server() {
        for text in ["start", "end", "0", "17", "-0", "-5", "@1769850000000"] {
            assert_eq!(text.parse::<Start>().unwrap().to_string(), text);
        }
        let with_zone = "@2026-01-31T10:00:00+01:00".parse();
        assert_eq!(with_zone, Ok(Start::Time(Timestamp(1_769_850_000_000))));
    }

    #[test]
    fn a_time_without_a_zone_is_not_guessed_at() {
        for text in ["@2026-01-31T09:00:00", "@2026-01-31", "--1", "", "1.5"] {
            assert!(text.parse::<Start>().is_err(), "{text}");
        }
    }
}
