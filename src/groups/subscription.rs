//! Turns members' topic names and regular expressions into the topics that exist.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::{Regex, RegexBuilder};

use super::limits::{PATTERN_BYTES, check_size};
use super::{Catalog, Denial, Group};
use crate::ids::TopicId;

const COMPILED_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    /// The partitions of each topic that some member wants.
    pub partitions: BTreeMap<TopicId, i32>,
    /// The different sets of topics that members want. Mostly there is one.
    pub kinds: Vec<BTreeSet<TopicId>>,
    /// For each of [`Group::consumers`], its place in `kinds`.
    pub members: Vec<usize>,
}

/// An expression must match a topic's whole name, as in Kafka.
pub(super) fn compile(pattern: &str) -> Result<Regex, Denial> {
    check_size("the regular expression", pattern.len(), PATTERN_BYTES)?;
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .size_limit(COMPILED_BYTES)
            .build()
    };
    // Checked alone first, or `a)(b` would pass.
    let whole = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
    whole.map_err(|error| Denial::InvalidPattern(error.to_string()))
}

impl Subscriptions {
    pub fn resolve(group: &Group, catalog: &dyn Catalog) -> Self {
        let mut resolved = Self::default();
        let mut places = BTreeMap::new();
        for (_, _, own) in group.consumers() {
            let place = places
                .entry((&own.topics, &own.pattern))
                .or_insert_with(|| {
                    let mut wanted =
                        Vec::from_iter(own.topics.iter().filter_map(|name| catalog.named(name)));
                    if let Some(Ok(pattern)) = own.pattern.as_deref().map(compile) {
                        wanted.extend(
                            catalog
                                .all()
                                .into_iter()
                                .filter(|topic| pattern.is_match(topic.name)),
                        );
                    }
                    resolved
                        .partitions
                        .extend(wanted.iter().map(|topic| (topic.id, topic.partitions)));
                    resolved
                        .kinds
                        .push(wanted.iter().map(|topic| topic.id).collect());
                    resolved.kinds.len() - 1
                });
            resolved.members.push(*place);
        }
        resolved
    }

    pub fn digest(&self) -> u32 {
        let each = self.partitions.iter();
        let bytes = each.flat_map(|(topic, count)| topic.0.into_iter().chain(count.to_be_bytes()));
        crc_fast::crc32_iscsi(&Vec::from_iter(bytes))
    }
}
