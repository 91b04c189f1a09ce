//! Turns members' topic names and regular expressions into the topics that exist.

use std::collections::{BTreeMap, BTreeSet};

use super::{Catalog, Group};
use crate::ids::TopicId;

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    /// The partitions of each topic that some member wants.
    pub partitions: BTreeMap<TopicId, i32>,
    /// The different sets of topics that members want. Mostly there is one.
    pub kinds: Vec<BTreeSet<TopicId>>,
    /// For each of [`Group::consumers`], its place in `kinds`.
    pub members: Vec<usize>,
}

impl Subscriptions {
    /// `None` if a member has an expression that the catalog has not been matched with.
    pub fn resolve(group: &Group, catalog: &dyn Catalog) -> Option<Self> {
        let mut resolved = Self::default();
        let mut places = BTreeMap::new();
        for (_, _, own) in group.consumers() {
            let matched = match &own.pattern {
                Some(pattern) => catalog.matching(pattern)?,
                None => &[],
            };
            let place = places
                .entry((&own.topics, &own.pattern))
                .or_insert_with(|| {
                    let named = own.topics.iter().filter_map(|name| catalog.named(name));
                    let matched = matched.iter().filter_map(|&id| catalog.with_id(id));
                    let wanted = Vec::from_iter(named.chain(matched));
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
        Some(resolved)
    }

    pub fn digest(&self) -> u32 {
        let each = self.partitions.iter();
        let bytes = each.flat_map(|(topic, count)| topic.0.into_iter().chain(count.to_be_bytes()));
        crc_fast::crc32_iscsi(&Vec::from_iter(bytes))
    }
}
