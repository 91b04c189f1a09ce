//! The HTTP API as a client sees it: the shapes on the wire, which the server shares, and a client
//! that finds a node and retries what is safe to. Uses only `record` and `ids`.

mod connection;
mod groups;
mod json_record;
mod records;
mod shapes;
mod start;

pub use connection::{Client, Error, NodeUrl};
pub use groups::*;
pub use json_record::{JsonRecord, NewRecord, write_stored};
pub use records::{Page, Reader, Unwritten};
pub use shapes::*;
pub use start::Start;
