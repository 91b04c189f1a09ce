//! Where a read begins: `from=` over HTTP, and `-o` on the command line.

use std::fmt;
use std::str::FromStr;

use crate::ids::{Offset, Timestamp};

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
