//! Who is asking, and what they ask to do. Every broker operation takes a [`Principal`]. Uses
//! only `ids`.

mod action;

pub use action::{Operation, Resource, ResourceType};

/// The caller of a broker operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// A caller who has not said who they are.
    Anonymous,
    /// A node at work of its own, which may do anything. Never use it on a client's behalf.
    Node,
}

impl Principal {
    /// As Kafka spells it after `User:`.
    pub fn name(&self) -> &str {
        match self {
            Self::Anonymous => "ANONYMOUS",
            Self::Node => "NODE",
        }
    }
}
