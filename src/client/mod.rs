//! The HTTP API as a client sees it: the shapes on the wire, which the server shares, and a client
//! that finds a node and retries what is safe to. Uses `record`, `auth`, `ids`, and the
//! broker's own shapes, such as its report of health.

mod access;
mod bundle;
mod connection;
pub mod drills;
mod error;
mod escaping;
mod groups;
mod json_record;
mod membership;
mod node_url;
mod producer;
mod queues;
mod records;
mod shapes;

pub use access::*;
pub use bundle::{BUNDLE_TYPE, Bundle, Manifest, Run};
pub use connection::{Client, Via, http_builder};
pub use error::Error;
pub use escaping::{escape, escaped_bytes, escapes_badly};
pub use groups::*;
pub use json_record::{Fields, JsonRecord, write_fields, write_stored};
pub use membership::{MovePartition, Recover, SetReplicas};
pub use node_url::NodeUrl;
pub use producer::{Load, Packer, Unwritten};
pub use queues::*;
pub use records::{Batches, Page, Reader};
pub use shapes::*;

pub use crate::broker::Start;
