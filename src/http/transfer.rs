//! Reads bodies and writes replies under leases, and gives up on clients that stall.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::Payload;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::Failure;
use super::body::{Body, CHUNK_BYTES};
use crate::broker::{Admission, Broker, Lease};

/// A body of unknown length is leased this much at first, then the next, then its limit.
const UNKNOWN_LENGTH_STEPS: [usize; 2] = [64 << 10, 2 << 20];
/// Leaves the work that follows the time to fail within ten seconds of the request.
pub const ROOM_TIMEOUT: Duration = Duration::from_secs(7);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A reply of known length goes to the socket uncopied, in writes of this size. Progress is noted
/// only between them, so larger ones would make a slow client look stalled.
const WRITE_BYTES: usize = 128 << 10;

tokio::task_local! {
    /// Tells the connection that is being served to close.
    static HANG_UP: Rc<Notify>;
}

/// Serves a connection until it ends, or stalls in an [`Outgoing`] reply.
pub async fn until_stalled(connection: Pin<&mut impl Future>) {
    let hang_up = Rc::new(Notify::new());
    tokio::select! {
        biased;
        () = hang_up.notified() => {}
        _ = HANG_UP.scope(hang_up.clone(), connection) => {}
    }
}

/// Waits for a lease, but not for so long that the client would rather be told.
pub async fn room(lease: impl Future<Output = Lease>) -> Result<Lease, Failure> {
    room_until(Instant::now() + ROOM_TIMEOUT, lease).await
}

async fn room_until(
    deadline: Instant,
    lease: impl Future<Output = Lease>,
) -> Result<Lease, Failure> {
    let busy = |_| Failure::not_here("busy", "this node's memory for requests is all in use");
    timeout_at(deadline, lease).await.map_err(busy)
}

/// The whole body. Keep the lease for as long as the body, or what is made of it.
///
/// It waits for memory until `room_by`, which it puts off by the time that it waits for the client.
pub async fn read_body(
    admission: &Admission,
    request: &HttpRequest,
    mut payload: Payload,
    limit_bytes: usize,
    room_by: &mut Instant,
) -> Result<(Bytes, Lease), Failure> {
    let headers = request.headers();
    if headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
    {
        let hint = "Send it uncompressed, without Content-Encoding.";
        return Err(Failure::new(
            415,
            "encoded_body",
            "the body is encoded",
            hint,
        ));
    }
    let too_large = || Failure::too_large(format!("the body is over {limit_bytes} bytes"));
    let declared = headers
        .get(CONTENT_LENGTH)
        .and_then(|text| text.to_str().ok()?.parse().ok());
    if declared.is_some_and(|bytes: usize| bytes > limit_bytes) {
        return Err(too_large());
    }
    let first_bytes = declared.unwrap_or(UNKNOWN_LENGTH_STEPS[0]);
    let mut lease = room_until(*room_by, admission.request(first_bytes)).await?;
    let mut body = Vec::with_capacity(declared.unwrap_or(0));
    loop {
        let asked_at = Instant::now();
        let chunk = next_chunk(&mut payload, &lease).await?;
        *room_by += asked_at.elapsed();
        let Some(chunk) = chunk else { break };
        let length = body.len() + chunk.len();
        if length > limit_bytes {
            return Err(too_large());
        }
        if length > lease.bytes() {
            // Each step is in a larger lane than the last, so holding one never blocks the next.
            let step = UNKNOWN_LENGTH_STEPS
                .into_iter()
                .find(|step| *step >= length);
            lease = room_until(*room_by, admission.request(step.unwrap_or(limit_bytes))).await?;
        }
        body.extend_from_slice(&chunk);
        lease.progress(chunk.len());
    }
    Ok((body.into(), lease))
}

async fn next_chunk(payload: &mut Payload, lease: &Lease) -> Result<Option<Bytes>, Failure> {
    tokio::select! {
        biased;
        chunk = payload.next() => {
            let cut_short = |error| Failure::invalid(format!("the body was cut short: {error}"));
            return chunk.transpose().map_err(cut_short);
        }
        () = lease.stalled() => {}
        () = sleep(SILENCE_TIMEOUT) => {}
    }
    Err(Failure::new(
        408,
        "stalled",
        "the body came too slowly",
        "Send it without pausing.",
    ))
}

/// A body that exists already, charged to the budget if it is large.
pub fn charged(broker: &Broker, mut pieces: Vec<Bytes>) -> BoxBody {
    match pieces.iter().map(Bytes::len).sum() {
        ..=CHUNK_BYTES if pieces.len() == 1 => BoxBody::new(pieces.remove(0)),
        ..=CHUNK_BYTES => BoxBody::new(pieces.concat()),
        length => BoxBody::new(Outgoing::new(
            Body::from_iter(pieces),
            broker.admission().overdraw_reply(length),
        )),
    }
}

/// A reply on its way to a client. If the client stalls while others wait for memory, its
/// connection is closed. Nothing less would free the reply, since the connection holds a slice.
pub struct Outgoing {
    body: Body,
    lease: Rc<Lease>,
    /// A task of its own, since a blocked connection does not poll its body.
    watchdog: JoinHandle<()>,
}

impl Outgoing {
    pub fn new(body: Body, lease: Lease) -> Self {
        let (lease, hang_up) = (Rc::new(lease), HANG_UP.get());
        let watched = lease.clone();
        let watchdog = tokio::task::spawn_local(async move {
            watched.stalled().await;
            hang_up.notify_one();
        });
        Self {
            body,
            lease,
            watchdog,
        }
    }

    fn next_chunk(&mut self, slice_bytes: usize) -> Option<io::Result<Bytes>> {
        let chunk = match self.body.next_chunk(slice_bytes) {
            Ok(chunk) => chunk,
            Err(error) => return Some(Err(io::Error::other(error))),
        };
        self.lease.progress(chunk.len());
        (!chunk.is_empty()).then_some(Ok(chunk))
    }
}

/// As part of a stream, whose chunks the connection copies.
impl Iterator for Outgoing {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk(CHUNK_BYTES)
    }
}

impl MessageBody for Outgoing {
    type Error = io::Error;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.body.total_bytes() as u64)
    }

    fn poll_next(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        Poll::Ready(self.get_mut().next_chunk(WRITE_BYTES))
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.watchdog.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::pin::pin;

    use super::*;

    #[actix_web::test]
    async fn a_stalled_reply_ends_its_connection_and_leaves_its_memory_to_the_next() {
        let (admission, lane_bytes) = (Admission::new(32 << 20, 1), 6 << 20);
        let lease = admission.reply(lane_bytes).await;
        let connection = async {
            let _reply = Outgoing::new(Body::default(), lease);
            pending::<()>().await;
        };
        let served = async { until_stalled(pin!(connection)).await };
        let both = async { tokio::join!(served, admission.reply(lane_bytes)) };
        let ended = tokio::time::timeout(Duration::from_secs(30), both).await;
        assert!(ended.is_ok(), "the connection was left open");
    }
}
