//! A connection as HTTP reads it. Until it has signed in, only a little of it is read, and the
//! rest waits in the socket. After that it is read at the `pace` of its requests.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::{FutureExt, LocalBoxFuture, MaybeDone, maybe_done};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use super::pace::Pace;
use crate::broker::Stranger;
use crate::tls::{Flushing, Holder, Stream};

const HEAD_LIMIT: Duration = Duration::from_secs(5);
const RATION_BYTES: usize = 8 << 10;
/// A wide topic's cursor makes a longer head, so this many strangers at a time may send more.
pub const LONG_HEADS: usize = 8;
/// Where actix refuses a head.
const LONG_HEAD_BYTES: usize = 128 << 10;

pub struct Line {
    stream: Stream,
    /// actix may close as soon as its own buffer is empty.
    flushing: Flushing,
    is_trusted: bool,
    pub visitor: Rc<Visitor>,
    pub pace: Rc<Pace>,
}

/// What a connection's requests know of it.
pub struct Visitor {
    pub holder: Option<Holder>,
    /// `None` once it has signed in, or if it need not.
    ration: RefCell<Option<Ration>>,
}

pub struct Ration {
    _place: Stranger,
    read_bytes: usize,
    /// Not asked for until it is needed.
    long_head: MaybeDone<LocalBoxFuture<'static, Result<OwnedSemaphorePermit, AcquireError>>>,
    /// It gets its one reply. What else it sends is dropped, so that it goes on to read that.
    is_dismissed: bool,
    reader: Option<Waker>,
}

impl Ration {
    pub fn new(place: Stranger, long_heads: Arc<Semaphore>) -> Self {
        Self {
            _place: place,
            read_bytes: 0,
            long_head: maybe_done(long_heads.acquire_owned().boxed_local()),
            is_dismissed: false,
            reader: None,
        }
    }

    fn poll_read(
        &mut self,
        stream: &mut Stream,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_dismissed {
            return poll_discard(stream, context);
        }
        let is_long =
            self.read_bytes >= RATION_BYTES && self.long_head.poll_unpin(context).is_ready();
        let most_bytes = if is_long {
            LONG_HEAD_BYTES
        } else {
            RATION_BYTES
        };
        if self.read_bytes >= most_bytes {
            self.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let mut rest = stream.take((most_bytes - self.read_bytes) as u64);
        let read = Pin::new(&mut rest).poll_read(context, into);
        self.read_bytes = most_bytes - rest.limit() as usize;
        read
    }

    fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

fn poll_discard(stream: &mut Stream, context: &mut Context<'_>) -> Poll<io::Result<()>> {
    let mut bin = [0; RATION_BYTES];
    loop {
        let mut dropped = ReadBuf::new(&mut bin);
        ready!(Pin::new(&mut *stream).poll_read(context, &mut dropped))?;
        if dropped.filled().is_empty() {
            return Poll::Ready(Ok(()));
        }
    }
}

impl Visitor {
    /// One of its requests has signed in. That is too late once some of its bytes may be gone.
    pub fn trust(&self) {
        if let Some(mut ration) = self.ration.borrow_mut().take_if(|it| !it.is_dismissed) {
            ration.wake();
        }
    }

    pub fn dismiss(&self) {
        if let Some(ration) = &mut *self.ration.borrow_mut() {
            ration.is_dismissed = true;
            // It leaves the queue, but keeps a place that it has, since it holds the bytes.
            if matches!(ration.long_head, MaybeDone::Future(_)) {
                ration.long_head = MaybeDone::Gone;
            }
            ration.wake();
        }
    }
}

impl Line {
    pub fn new(stream: Stream, holder: Option<Holder>, ration: Option<Ration>) -> Self {
        let ration = RefCell::new(ration);
        Self {
            stream,
            flushing: Flushing::default(),
            is_trusted: false,
            visitor: Rc::new(Visitor { holder, ration }),
            pace: Rc::new(Pace::new(HEAD_LIMIT)),
        }
    }
}

impl AsyncRead for Line {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.pace.is_head_late(context) {
            // As at the end of the stream, actix sends what it owes and closes.
            return Poll::Ready(Ok(()));
        }
        if !this.is_trusted {
            if let Some(ration) = &mut *this.visitor.ration.borrow_mut() {
                return ration.poll_read(&mut this.stream, context, into);
            }
            this.is_trusted = true;
            this.stream.trust();
        }
        this.pace.poll_read(&mut this.stream, context, into)
    }
}

impl AsyncWrite for Line {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        (this.flushing).poll_write(Pin::new(&mut this.stream), context, slices)
    }

    /// Without this, actix copies each piece of a reply into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
