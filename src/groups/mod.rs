//! Consumer groups: the state machine of one coordinator, and its leader's timers. Uses `replica`,
//! `record`, `storage` and `ids`.
//!
//! An [`Action`] looks at a group and emits records, and replaying records is the only way that a
//! group changes. Members, generations, assignments and offsets are all replicated. When each
//! member was last heard from is not: a new leader starts every session afresh.

mod assignor;
mod catalog;
pub mod classic;
pub mod consumer;
mod denial;
mod embedded;
pub mod expiry;
mod group;
pub mod leases;
mod limits;
mod machine;
mod member;
pub mod membership;
pub mod offsets;
pub mod patterns;
mod record;
mod state;
mod subscription;
mod summary;
#[cfg(test)]
mod tests;
mod timers;
pub mod transactional;

pub use assignor::Assignor;
pub use catalog::{Catalog, Listing};
pub use denial::{Denial, roll_call};
pub use group::{Committed, Group, Phase, Protocol, Slot};
pub use limits::check_name;
pub use machine::{Applied, Coordinator, Reply, Request};
pub use member::{Client, Member, Strategy, Who};
pub use state::{Action, State};
pub use summary::{MemberSummary, Summary};
pub use timers::{Alarm, Timers};
