//! Topic settings, under Kafka's names. A topic's own value comes first, then the cluster-wide
//! default, then the built-in one.

mod alteration;
mod table;
#[cfg(test)]
mod tests;
mod typed;

use std::collections::BTreeMap;

pub use alteration::{Alteration, Edit};
pub(super) use alteration::{Scope, check_together};
pub use table::SETTINGS;

pub use crate::config::TopicSettings;

/// The values that were given, checked and in their plain spelling, by [`Setting::name`].
pub type Given = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// What Kafka calls its cluster-wide default, where that differs. Either name sets it.
    pub cluster_name: Option<&'static str>,
    pub kind: Kind,
    pub default: &'static str,
    pub support: Support,
    pub help: &'static str,
}

/// The values that Kafka allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    /// The least and the most.
    Int(i64, i64),
    /// The least.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    Word(&'static [&'static str]),
    /// Some of these words, with commas.
    List(&'static [&'static str]),
    AnyList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Works,
    /// Plait already does what any value asks for.
    Satisfied,
    /// Satisfied by any number up to a majority of the topic's replicas, and refused above.
    UpToMajority,
    /// Any other value is refused, for this reason.
    OnlyDefault(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Cluster,
    BuiltIn,
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// The value in force, and where it comes from.
    pub fn resolve<'a>(&self, topic: &'a Given, cluster: &'a Given) -> (&'a str, Source) {
        match (topic.get(self.name), cluster.get(self.name)) {
            (Some(value), _) => (value, Source::Topic),
            (None, Some(value)) => (value, Source::Cluster),
            (None, None) => (self.default, Source::BuiltIn),
        }
    }

    /// Returns the value in its plain spelling, or why it is refused.
    fn check(&self, value: &str) -> Result<String, String> {
        let name = self.name;
        let Some(plain) = self.kind.plain(value.trim()) else {
            let value: String = value.chars().take(100).collect();
            return Err(format!("{name} takes {}, not {value:?}", self.kind.takes()));
        };
        match self.support {
            Support::OnlyDefault(why) if plain != self.default => {
                Err(format!("{name} can only be {:?}: {why}", self.default))
            }
            _ => Ok(plain),
        }
    }
}

impl Kind {
    fn plain(self, value: &str) -> Option<String> {
        let number = |range: std::ops::RangeInclusive<i64>| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.map(|number: i64| number.to_string())
        };
        match self {
            Self::Boolean => Self::Word(&["true", "false"]).plain(&value.to_lowercase()),
            Self::Int(least, most) => number(least..=most),
            Self::Long(least) => number(least..=i64::MAX),
            Self::Ratio => {
                let ratio = value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
                ratio.map(|ratio: f64| format!("{ratio:?}"))
            }
            Self::Word(words) => words.contains(&value).then(|| value.to_owned()),
            Self::List(words) => {
                let mut chosen = Vec::new();
                for item in items(value) {
                    if !words.contains(&item) {
                        return None;
                    } else if !chosen.contains(&item) {
                        chosen.push(item);
                    }
                }
                Some(chosen.join(","))
            }
            Self::AnyList => Some(Vec::from_iter(items(value)).join(",")),
        }
    }

    /// In words, to follow "takes".
    pub fn takes(self) -> String {
        match self {
            Self::Boolean => "true or false".into(),
            Self::Int(least, most) => format!("a whole number from {least} to {most}"),
            Self::Long(i64::MIN) => "a whole number".into(),
            Self::Long(least) => format!("a whole number of at least {least}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::Word(words) => format!("one of {}", words.join(", ")),
            Self::List(words) => format!("a list of {}", words.join(" and ")),
            Self::AnyList => "a list".into(),
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    let items = list.split(',').map(str::trim);
    items.filter(|item| !item.is_empty())
}
