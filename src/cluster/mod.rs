//! The controller's state machine: nodes, topics and where replicas live; and how a cluster is
//! founded. Uses `replica`, `paxos`, `storage` and `ids`.

pub mod founding;
mod member;

pub use member::Member;
