//! A queue's settings. They have Kafka's names, where Kafka has them.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::{Denial, limits};

pub const START: &str = "share.auto.offset.reset";
pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
const LEASE: &str = "share.record.lock.duration.ms";
const ATTEMPTS: &str = "share.delivery.count.limit";
const MOST_LEASED: &str = "share.partition.max.record.locks";
const BACKOFF: &str = "share.retry.backoff.ms";
const LONGEST_BACKOFF: &str = "share.retry.backoff.max.ms";
const SESSION: &str = "share.session.timeout.ms";
const HEARTBEAT: &str = "share.heartbeat.interval.ms";

const DAY_MS: u32 = 86_400_000;
const DEAD_LETTER_SUFFIX: &str = ".dlq";
/// With a hash and the suffix, this much of a queue's name fits in a topic's.
const STEM_CHARS: usize = 230;

pub struct Setting {
    pub name: &'static str,
    pub kind: ValueKind,
    pub default: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum ValueKind {
    Number(u32, u32),
    Origin,
    /// The broker checks it, since it knows the rules of topics.
    Topic,
    /// Plait always behaves as the default says.
    Fixed,
}

const fn setting(
    name: &'static str,
    kind: ValueKind,
    default: &'static str,
    help: &'static str,
) -> Setting {
    Setting {
        name,
        kind,
        default,
        help,
    }
}

pub static SETTINGS: [Setting; 11] = [
    setting(
        LEASE,
        ValueKind::Number(*limits::LEASE_MS.start(), *limits::LEASE_MS.end()),
        "30000",
        "How long a worker has a record, unless it asks for another time.",
    ),
    setting(
        ATTEMPTS,
        ValueKind::Number(1, i16::MAX as u32),
        "5",
        "How often a record is delivered before it becomes a dead letter.",
    ),
    setting(
        BACKOFF,
        ValueKind::Number(0, DAY_MS),
        "500",
        "How long a released record waits. It doubles with each delivery.",
    ),
    setting(
        LONGEST_BACKOFF,
        ValueKind::Number(0, 7 * DAY_MS),
        "300000",
        "Where the doubling stops.",
    ),
    setting(
        DEAD_LETTER_TOPIC,
        ValueKind::Topic,
        "",
        "Where dead letters go. If empty, the queue's name and .dlq.",
    ),
    setting(
        MOST_LEASED,
        ValueKind::Number(1, 100_000),
        "20000",
        "How many records of one partition may be leased at once.",
    ),
    setting(
        START,
        ValueKind::Origin,
        "latest",
        "Where the queue begins in a topic: earliest, latest, or by_duration:PT1H. \
         Unless it is given, HTTP begins at the earliest.",
    ),
    setting(
        SESSION,
        ValueKind::Number(1_000, 1_800_000),
        "45000",
        "How long a silent Kafka member stays in the queue.",
    ),
    setting(
        HEARTBEAT,
        ValueKind::Number(100, 600_000),
        "5000",
        "How often a Kafka member reports.",
    ),
    setting(
        "share.isolation.level",
        ValueKind::Fixed,
        "read_committed",
        "A queue delivers only committed records.",
    ),
    setting(
        "errors.deadletterqueue.copy.record.enable",
        ValueKind::Fixed,
        "true",
        "A dead letter always has its record's key, value and headers.",
    ),
];

/// Where a queue begins in a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Origin {
    #[n(0)]
    Earliest,
    #[n(1)]
    Latest,
    #[n(2)]
    Ago(#[n(0)] Duration),
}

impl Origin {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => {
                let span: jiff::Span = text.strip_prefix("by_duration:")?.parse().ok()?;
                let exact = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
                exact.ok()?.try_into().ok().map(Self::Ago)
            }
        }
    }
}

impl Setting {
    pub fn named(name: &str) -> Result<&'static Self, Denial> {
        SETTINGS.iter().find(|it| it.name == name).ok_or_else(|| {
            let name: String = name.chars().take(100).collect();
            let names = SETTINGS.iter().map(|setting| setting.name);
            let nearest = names.min_by_key(|known| strsim::levenshtein(known, &name));
            Denial::InvalidSetting(format!(
                "there is no queue setting {name:?}; the nearest is {}",
                nearest.unwrap_or_default()
            ))
        })
    }

    /// The value as it is kept.
    pub(super) fn check(&self, value: &str) -> Result<String, Denial> {
        let (name, value) = (self.name, value.trim());
        let is_within = |least, most| value.parse().is_ok_and(|n: u32| least <= n && n <= most);
        let why = match self.kind {
            ValueKind::Number(least, most) if !is_within(least, most) => {
                format!("{name} is a whole number from {least} to {most}")
            }
            ValueKind::Origin if Origin::parse(value).is_none() || value.len() > 100 => {
                format!("{name} is earliest, latest, or a duration such as by_duration:PT1H")
            }
            ValueKind::Fixed if !value.eq_ignore_ascii_case(self.default) => {
                format!("{name} can only be {}. {}", self.default, self.help)
            }
            _ => return Ok(value.to_owned()),
        };
        Err(Denial::InvalidSetting(why))
    }
}

/// The values in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub lease_ms: u32,
    pub attempts: u16,
    pub most_leased: u64,
    backoff_ms: u32,
    longest_backoff_ms: u32,
    pub origin: Option<Origin>,
    dead_letter_topic: Option<String>,
    pub session: Duration,
    pub heartbeat: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self::resolve(&BTreeMap::new())
    }
}

impl Settings {
    /// What was given has been checked.
    pub fn resolve(given: &BTreeMap<String, String>) -> Self {
        let number = |name| -> u32 {
            let default = Setting::named(name).map_or("", |setting| setting.default);
            let value = given.get(name).map_or(default, String::as_str);
            value.parse().unwrap_or_default()
        };
        Self {
            lease_ms: number(LEASE),
            attempts: number(ATTEMPTS) as u16,
            most_leased: number(MOST_LEASED).into(),
            backoff_ms: number(BACKOFF),
            longest_backoff_ms: number(LONGEST_BACKOFF),
            origin: given.get(START).and_then(|text| Origin::parse(text)),
            dead_letter_topic: (given.get(DEAD_LETTER_TOPIC).cloned()).filter(|it| !it.is_empty()),
            session: Duration::from_millis(number(SESSION).into()),
            heartbeat: Duration::from_millis(number(HEARTBEAT).into()),
        }
    }

    pub(super) fn check_together(&self) -> Result<(), Denial> {
        if self.heartbeat >= self.session {
            let why = format!("{HEARTBEAT} must be below {SESSION}");
            return Err(Denial::InvalidSetting(why));
        }
        Ok(())
    }

    /// How long a record waits once it is released from this delivery.
    pub(super) fn backoff_ms(&self, delivery: u16) -> u32 {
        let doubled = u64::from(self.backoff_ms) << delivery.saturating_sub(1).min(31);
        doubled.min(self.longest_backoff_ms.max(self.backoff_ms).into()) as u32
    }

    /// A queue's name that cannot be part of a topic's is told from others by a hash.
    pub fn dead_letter_topic(&self, queue: &str) -> String {
        self.dead_letter_topic.clone().unwrap_or_else(|| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            let stem = queue.chars().map(|c| if is_allowed(c) { c } else { '_' });
            let mut stem = String::from_iter(stem.take(STEM_CHARS));
            if stem != queue {
                stem += &format!("-{:08x}", crc_fast::crc32_iscsi(queue.as_bytes()));
            }
            stem + DEAD_LETTER_SUFFIX
        })
    }
}
