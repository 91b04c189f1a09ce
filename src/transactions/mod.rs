//! Transactions: the state machine of one coordinator. Uses `replica`, `record`, `storage` and
//! `ids`.
//!
//! An [`Action`] looks at a transactional id and emits records, and replaying records is the only
//! way that one changes. A transaction that has ended leaves an [`Ending`]: markers that the leader
//! must write. The next transaction does not wait for them. It takes them along in its permits.

mod denial;
pub mod limits;
mod machine;
mod rules;
mod state;
#[cfg(test)]
mod tests;

pub use denial::Denial;
pub use machine::{Applied, Coordinator, Reply, Request};
pub use rules::{Action, Grant};
pub use state::{Ending, Identity, Phase, State, Target, Transactor, markers_for};
