//! What a coordinator needs to know of topics.

use crate::ids::{LogIndex, TopicId};

#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    pub id: TopicId,
    pub name: &'a str,
    pub partitions: i32,
}

/// The cluster's topics, as far as the leader's node has heard.
pub trait Catalog: Send + Sync {
    /// A new leader may have heard less than the last one. What rests on the catalog is stored
    /// with this number, so that an older catalog never undoes it.
    fn version(&self) -> LogIndex;
    fn named(&self, name: &str) -> Option<Listing<'_>>;
    fn with_id(&self, id: TopicId) -> Option<Listing<'_>>;
    fn all(&self) -> Vec<Listing<'_>>;

    /// The topics that a regular expression matches, if that has been
    /// [worked out](super::patterns) for this catalog.
    fn matching(&self, _pattern: &str) -> Option<&[TopicId]> {
        None
    }
}
