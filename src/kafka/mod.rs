//! The Kafka protocol, translated to broker operations. No rules live here. Uses `broker`, and the
//! types of the folders below it.
//!
//! `listener` accepts connections. A `connection` takes frames from its `inbox`, looks each up in
//! the table in `api`, and puts the replies in its `outbox`. To serve another API, implement
//! `Answer` for its request and add it to that table.

mod acls;
mod alter;
mod api;
mod call;
mod codes;
mod commits;
mod configs;
mod connection;
mod coordinator;
mod credentials;
mod decode;
mod delete_records;
#[doc(hidden)]
pub mod dry_run;
mod encode;
mod fetch;
mod groups;
mod inbox;
mod listener;
mod membership;
mod metadata;
mod nudges;
mod offsets;
mod outbox;
mod partitions;
mod produce;
mod quotas;
mod reassignments;
mod repeats;
mod run;
mod sasl;
mod session;
mod sessions;
mod share;
mod sides;
mod spare;
mod topics;
mod transactions;
mod transactors;
mod turned_away;

pub use listener::serve;
pub use sides::Listeners;

/// Why a connection is closed without the client having asked.
#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error("{0}")]
    Socket(#[from] std::io::Error),
    #[error("{0}")]
    BadRequest(String),
    #[error("it stalled in the middle of a transfer while other clients waited for memory")]
    Stalled,
    /// Closing is the only way to tell a client that expects no reply.
    #[error("a write with acks=0 failed: {0}")]
    UnacknowledgedWrite(String),
    /// Told of a gap, librdkafka sends all that is unacknowledged under a new epoch, so a batch that
    /// timed out but was written would be written twice. After a close it keeps its epoch.
    #[error("a batch passed one that was turned away, so the client must send both again")]
    Overtaken,
    #[error("it had batches turned away for too many partitions to keep them in order")]
    TooManyRefusals,
    #[error("its reply could not be encoded: {0}")]
    BadReply(String),
    #[error("it did not sign in: {0}")]
    SignIn(String),
    #[error("its user or password was revoked")]
    Revoked,
    #[error("it finished no request or reply within max_idle")]
    Idle,
}

impl Closed {
    fn label(&self) -> &'static str {
        match self {
            Self::Socket(_) => "socket",
            Self::BadRequest(_) => "bad_request",
            Self::Stalled => "stalled",
            Self::UnacknowledgedWrite(_) => "unacknowledged_write",
            Self::Overtaken | Self::TooManyRefusals => "out_of_order",
            Self::BadReply(_) => "bad_reply",
            Self::SignIn(_) => "sign_in",
            Self::Revoked => "revoked",
            Self::Idle => "idle",
        }
    }
}
