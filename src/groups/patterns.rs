//! Regular expressions in subscriptions.
//!
//! Matching one against every topic can take long, so no action does. It is done beforehand, on
//! another thread, and the action is handed the outcome with its catalog. An action that finds an
//! expression unmatched leaves the assignment to the timers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};

use super::limits::{PATTERN_BYTES, check_size};
use super::{Catalog, Denial, Group, Listing};
use crate::ids::{LogIndex, TopicId};

const COMPILED_BYTES: usize = 1 << 20;
/// A search takes about the compiled size once more for each pair of brackets.
const SEARCH_BYTES: usize = 32 << 20;

/// A catalog that knows what some expressions match.
pub struct Matched {
    pub catalog: Arc<dyn Catalog>,
    pub topics: BTreeMap<String, Vec<TopicId>>,
}

impl Catalog for Matched {
    fn version(&self) -> LogIndex {
        self.catalog.version()
    }

    fn named(&self, name: &str) -> Option<Listing<'_>> {
        self.catalog.named(name)
    }

    fn with_id(&self, id: TopicId) -> Option<Listing<'_>> {
        self.catalog.with_id(id)
    }

    fn all(&self) -> Vec<Listing<'_>> {
        self.catalog.all()
    }

    fn matching(&self, pattern: &str) -> Option<&[TopicId]> {
        self.topics.get(pattern).map(Vec::as_slice)
    }
}

/// One expression's way through one catalog.
pub struct Search {
    pub pattern: String,
    pub found: Vec<TopicId>,
    tried: usize,
}

impl Search {
    pub fn new(pattern: String) -> Self {
        Self {
            pattern,
            found: Vec::new(),
            tried: 0,
        }
    }

    /// Tries topics until it `must_pause`, and at least one. Says whether that was all of them. It
    /// compiles afresh each time, so that a search which waits holds little memory.
    pub fn advance(
        &mut self,
        catalog: &dyn Catalog,
        must_pause: impl Fn() -> bool,
    ) -> Result<bool, Denial> {
        let (regex, topics) = (compile(&self.pattern)?, catalog.all());
        for topic in &topics[self.tried..] {
            self.found
                .extend(regex.is_match(topic.name).then_some(topic.id));
            self.tried += 1;
            if must_pause() {
                break;
            }
        }
        Ok(self.tried == topics.len())
    }
}

/// An expression must match a topic's whole name, as in Kafka.
fn compile(pattern: &str) -> Result<Regex, Denial> {
    check_size("the regular expression", pattern.len(), PATTERN_BYTES)?;
    let build = |pattern: &str, limit_bytes| {
        let built = RegexBuilder::new(pattern).size_limit(limit_bytes).build();
        built.map_err(|error| Denial::InvalidPattern(error.to_string()))
    };
    // Checked alone first, or `a)(b` would pass.
    let captures = build(pattern, COMPILED_BYTES)?.captures_len();
    build(
        &format!("^(?:{pattern})$"),
        COMPILED_BYTES.min(SEARCH_BYTES / captures),
    )
}

impl Group {
    /// The different expressions that its members subscribe by.
    pub fn patterns(&self) -> BTreeSet<String> {
        let each = self
            .consumers()
            .filter_map(|(_, _, own)| own.pattern.as_ref());
        BTreeSet::from_iter(each).into_iter().cloned().collect()
    }
}
