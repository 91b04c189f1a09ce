//! Keeps actix from reading much more of a connection than its handler has asked for.
//!
//! Left alone, it takes hundreds of KiB from each connection whose request waits for memory, which
//! no lease covers, and spins while its buffer is full. So the socket is read in portions. One
//! is given when the connection has no request in hand, and when a handler waits for its body.
//!
//! A portion may end within a pipelined head, which is no fault of the client's. So heads are timed
//! here, and only with no request in hand. actix's timer would cut off the request before.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use actix_web::HttpMessage;
use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::middleware::Next;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::time::{Sleep, sleep};

/// With less than a KiB of its first 8 KiB free, actix grows its buffer.
const LEAST_BYTES: usize = 7 << 10;
/// A body's portions grow to this. An idle connection keeps a buffer of about this size.
const MOST_BYTES: usize = 60 << 10;

pub struct Pace {
    left_bytes: Cell<usize>,
    /// Requests whose replies have not been handed over in full.
    in_hand: Cell<usize>,
    /// Set while a read waits for a portion.
    reader: Cell<Option<Waker>>,
    /// Since the portion ran out, actix has had a turn to find a request in what it has read.
    has_yielded: Cell<bool>,
    head_limit: Duration,
    /// Runs from connecting, or from a byte read with no request in hand, until the next request.
    head_timer: RefCell<Option<Pin<Box<Sleep>>>>,
}

impl Pace {
    pub fn new(head_limit: Duration) -> Self {
        Self {
            left_bytes: Cell::new(LEAST_BYTES),
            in_hand: Cell::new(0),
            reader: Cell::new(None),
            has_yielded: Cell::new(false),
            head_limit,
            head_timer: RefCell::new(Some(Box::pin(sleep(head_limit)))),
        }
    }

    /// To be asked before each read. If it is not late yet, the task is woken when it is.
    pub fn is_head_late(&self, context: &mut Context<'_>) -> bool {
        let mut timer = self.head_timer.borrow_mut();
        (timer.as_mut()).is_some_and(|timer| timer.as_mut().poll(context).is_ready())
    }

    pub fn poll_read(
        &self,
        socket: &mut (impl AsyncRead + Unpin),
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_idle = self.in_hand.get() == 0;
        if self.left_bytes.get() == 0 {
            if !is_idle {
                self.reader.set(Some(context.waker().clone()));
                return Poll::Pending;
            }
            if !self.has_yielded.replace(true) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.top_up(LEAST_BYTES);
        }
        self.has_yielded.set(false);

        let mut portion = socket.take(self.left_bytes.get() as u64);
        let read = Pin::new(&mut portion).poll_read(context, into);
        let left_bytes = portion.limit() as usize;
        if self.left_bytes.replace(left_bytes) > left_bytes && is_idle {
            let mut timer = self.head_timer.borrow_mut();
            timer.get_or_insert_with(|| Box::pin(sleep(self.head_limit)));
        }
        if read.is_pending() && is_idle {
            self.top_up(LEAST_BYTES);
        }
        read
    }

    fn top_up(&self, bytes: usize) {
        self.left_bytes.set(self.left_bytes.get().max(bytes));
    }

    fn wake_reader(&self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

/// Counts a request as in hand, until it is dropped.
struct InHand(Rc<Pace>);

impl InHand {
    fn new(pace: Rc<Pace>) -> Self {
        pace.in_hand.set(pace.in_hand.get() + 1);
        *pace.head_timer.borrow_mut() = None;
        Self(pace)
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.in_hand.set(self.0.in_hand.get() - 1);
        self.0.wake_reader();
    }
}

/// The body of a reply, which keeps its request in hand.
pub struct Answer {
    body: BoxBody,
    _request: InHand,
}

impl MessageBody for Answer {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(context)
    }
}

/// Tells a connection's pace what its request is doing.
pub async fn track(
    mut request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse<Answer>> {
    let pace = request.conn_data::<Rc<Pace>>();
    let pace = pace.expect("every connection has a pace").clone();
    let in_hand = InHand::new(pace.clone());
    let mut body = request.take_payload();
    if !matches!(body, Payload::None) {
        let mut taken_bytes = 0_usize;
        let asking = stream::poll_fn(move |context| {
            let chunk = body.poll_next_unpin(context);
            match &chunk {
                Poll::Ready(Some(Ok(chunk))) => taken_bytes += chunk.len(),
                Poll::Ready(_) => {}
                Poll::Pending => {
                    pace.top_up(taken_bytes.clamp(LEAST_BYTES, MOST_BYTES));
                    pace.wake_reader();
                }
            }
            chunk
        });
        request.set_payload(Payload::Stream {
            payload: Box::pin(asking),
        });
    }
    let response = next.call(request).await?;
    Ok(response.map_body(|_, body| Answer {
        body,
        _request: in_hand,
    }))
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use actix_http::HttpService;
    use actix_service::{Service, ServiceFactory, map_config};
    use actix_web::dev::AppConfig;
    use actix_web::middleware::from_fn;
    use actix_web::{App, web};
    use futures_util::FutureExt;
    use tokio::io::{AsyncWriteExt, DuplexStream, Join, ReadHalf, WriteHalf, duplex};
    use tokio::sync::Semaphore;
    use tokio::task::{spawn_local, yield_now};

    use super::*;

    struct Paced(ReadHalf<DuplexStream>, Rc<Pace>);

    impl AsyncRead for Paced {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            into: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let Self(socket, pace) = self.get_mut();
            pace.poll_read(socket, context, into)
        }
    }

    #[actix_web::test]
    async fn a_head_is_timed_only_while_no_request_is_in_hand() {
        const LIMIT: Duration = Duration::from_millis(5);
        async fn is_late_after(pace: &Pace, mut sent: &[u8]) -> bool {
            let mut bytes = [0; 16];
            let mut into = ReadBuf::new(&mut bytes);
            let read = poll_fn(|context| pace.poll_read(&mut sent, context, &mut into));
            read.await.unwrap();
            sleep(LIMIT * 3).await;
            poll_fn(|context| Poll::Ready(pace.is_head_late(context))).await
        }
        let pace = Rc::new(Pace::new(LIMIT));
        assert!(is_late_after(&pace, b"").await);
        let request = InHand::new(pace.clone());
        assert!(!is_late_after(&pace, b"GET /").await);
        drop(request);
        assert!(!is_late_after(&pace, b"").await);
        assert!(is_late_after(&pace, b"health").await);
    }

    #[actix_web::test]
    async fn a_connection_is_hardly_read_while_its_request_waits_and_is_served_whole_afterwards() {
        const SOCKET_BYTES: usize = 1 << 10;
        for (count, head_bytes, body_bytes) in [(3, 20, 200_000), (2000, 20, 10), (30, 5000, 0)] {
            let room = Rc::new(Semaphore::new(0));
            let awaited = room.clone();
            let measure = move |body: web::Payload| {
                let room = awaited.clone();
                async move {
                    drop(room.acquire().await);
                    format!("<{}>", body.to_bytes().await.unwrap().len())
                }
            };
            let app = App::new()
                .wrap(from_fn(track))
                .default_service(web::to(measure));
            let pace = Rc::new(Pace::new(Duration::MAX));
            let known = pace.clone();
            let http = HttpService::build()
                .on_connect_ext(move |_: &Join<Paced, WriteHalf<DuplexStream>>, data| {
                    drop(data.insert(known.clone()))
                })
                .h1(map_config(app, |()| AppConfig::default()));
            let (mut caller, socket) = duplex(SOCKET_BYTES);
            let (reader, writer) = tokio::io::split(socket);
            let line = tokio::io::join(Paced(reader, pace), writer);
            let served = http.new_service(()).await.unwrap().call((line, None));
            spawn_local(served);

            let (padding, body) = ("h".repeat(head_bytes), "b".repeat(body_bytes));
            let sent = format!(
                "POST / HTTP/1.1\r\nhost: {padding}\r\ncontent-length: {body_bytes}\r\n\r\n{body}"
            );
            let sent = sent.repeat(count).into_bytes();
            let mut taken_bytes = 0;
            for _ in 0..300 {
                let written = caller.write(&sent[taken_bytes..]).now_or_never();
                taken_bytes += written.map_or(0, Result::unwrap);
                yield_now().await;
            }
            assert!(
                taken_bytes <= 2 * LEAST_BYTES + SOCKET_BYTES,
                "{taken_bytes} bytes"
            );

            room.add_permits(1);
            let (mut reader, mut writer) = tokio::io::split(caller);
            let send_the_rest = async {
                writer.write_all(&sent[taken_bytes..]).await?;
                writer.shutdown().await
            };
            let mut replies = String::new();
            let both =
                async { tokio::try_join!(send_the_rest, reader.read_to_string(&mut replies)) };
            let ended = tokio::time::timeout(Duration::from_secs(30), both).await;
            ended.expect("the connection hung").unwrap();
            assert_eq!(replies.matches(&format!("<{body_bytes}>")).count(), count);
        }
    }
}
