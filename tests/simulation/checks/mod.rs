//! What must hold of every group, whatever its state machine. A check that fails panics, and its
//! message begins with the name of the property.

mod raft;
mod retained;
mod settled;

pub use raft::Raft;
pub use retained::check_retained;
pub use settled::check_settled;
