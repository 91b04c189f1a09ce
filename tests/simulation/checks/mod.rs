//! What must hold of every group, whatever its state machine. A check that fails panics, and its
//! message begins with the name of the property.

mod raft;
mod settled;

pub use raft::Raft;
pub use settled::check_settled;
