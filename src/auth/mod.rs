//! Who is asking, and what they may do. Every broker operation takes a [`Principal`]. Uses only
//! `ids`.
//!
//! [`Access`] holds the users, tokens, rules and quotas. The controller replicates it, and a
//! [`Change`] is the only way that it changes. Nothing here does I/O.

mod access;
mod action;
mod change;
mod quota;
mod rule;
mod scram;
#[cfg(test)]
mod tests;
mod user;

pub use access::{Access, Shelf};
pub use action::{Operation, Pattern, Permission, Resource, ResourceType};
pub use change::{Change, Denial, UserEdit};
pub use quota::{Direction, Entity, Meter, Party, Rates};
pub use rule::{Rule, RuleFilter};
pub use scram::{Challenge, Credential, Mechanism, Opening};
pub use user::{Login, Principal, Proof, Secret, Token, TokenId, User};
