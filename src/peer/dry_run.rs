//! What reads a peer's bytes, with no mesh behind it. For the fuzzer.

use bytes::Bytes;
use metrics::Counter;
use tokio::io::AsyncRead;

use super::inbox::Inbox;
use super::keep_alive::Silence;
use super::wire::{self, Answer, Hello};

/// The messages of a lane, until it ends or would be closed.
pub async fn messages(lane: impl AsyncRead + Unpin) -> Vec<Bytes> {
    let (silence, counter) = (Silence::default(), Counter::noop());
    let (mut inbox, mut found) = (Inbox::new(lane, &silence, &counter), Vec::new());
    while inbox.refill().await.is_ok() {
        while let Some(next) = inbox.next().await.transpose() {
            match next {
                Ok(message) => found.push(message),
                Err(_) => return found,
            }
        }
    }
    found
}

/// Whether it is either half of a handshake.
pub fn is_handshake(message: &[u8]) -> bool {
    wire::decode::<Hello>(message).is_ok() | wire::decode::<Answer>(message).is_ok()
}
