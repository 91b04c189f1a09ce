//! A connection, with or without TLS.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// Room for a long chain of certificates. rustls alone would hold four times as much.
const HANDSHAKE_BYTES: usize = 16 << 10;
/// rustls reads this much at a time.
const PIECE_BYTES: usize = 4 << 10;
const READ_AHEAD_BYTES: usize = 128 << 10;
/// How much is encrypted for one write to the socket.
const WRITE_BYTES: usize = 256 << 10;

/// What is written to it must be flushed.
pub enum Stream {
    Plain(TcpStream),
    Secure(Box<TlsStream<Socket>>),
}

impl Stream {
    pub(super) fn secure(mut stream: TlsStream<Socket>) -> Self {
        stream.get_mut().0.stage = Stage::Unproven;
        match &mut stream {
            TlsStream::Client(it) => it.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
            TlsStream::Server(it) => it.get_mut().1.set_buffer_limit(Some(WRITE_BYTES)),
        }
        Self::Secure(Box::new(stream))
    }

    /// Lets it use large buffers, now that the other end is known.
    pub fn trust(&mut self) {
        if let Self::Secure(stream) = self {
            stream.get_mut().0.stage = Stage::Trusted;
        }
    }

    /// What the other end showed in the handshake.
    pub fn certificates(&self) -> Option<&[CertificateDer<'static>]> {
        match self {
            Self::Plain(_) => None,
            Self::Secure(stream) => stream.get_ref().1.peer_certificates(),
        }
    }

    /// Has the calling runtime watch the socket, in place of the one that accepted it.
    pub fn move_here(&mut self) -> io::Result<()> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => &mut stream.get_mut().0.tcp,
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(socket) => Pin::new(socket),
            Self::Secure(stream) => Pin::new(stream),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(context, into),
            Self::Secure(stream) => match ready!(Pin::new(stream).poll_read(context, into)) {
                // Few clients say goodbye, and frames show by their lengths whether they are whole.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
                outcome => Poll::Ready(outcome),
            },
        }
    }
}

/// Implements `AsyncWrite` by passing everything to `writer()`.
macro_rules! passes_writes {
    ($type:ty) => {
        impl AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write(context, bytes)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().writer().poll_write_vectored(context, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_flush(context)
            }

            fn poll_shutdown(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                self.get_mut().writer().poll_shutdown(context)
            }
        }
    };
}

passes_writes!(Stream);
passes_writes!(Socket);

/// The socket beneath TLS. While much is arriving it reads ahead, which saves thirty system calls
/// in thirty-two. An idle one has no buffer.
pub struct Socket {
    tcp: TcpStream,
    stage: Stage,
    ahead: Vec<u8>,
    taken: usize,
}

enum Stage {
    /// With the bytes that have been read.
    Handshake(usize),
    Unproven,
    Trusted,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Self {
        Self {
            tcp,
            stage: Stage::Handshake(0),
            ahead: Vec::new(),
            taken: 0,
        }
    }
}

impl Socket {
    fn writer(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.tcp)
    }

    fn poll_directly(
        &mut self,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.tcp).poll_read(context, into))?;
        let count = into.filled().len() - before;
        match &mut self.stage {
            Stage::Handshake(total) if *total + count > HANDSHAKE_BYTES => {
                let why = format!("its TLS handshake is over {HANDSHAKE_BYTES} bytes");
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, why)));
            }
            Stage::Handshake(total) => *total += count,
            Stage::Trusted if count >= PIECE_BYTES => self.ahead.reserve_exact(READ_AHEAD_BYTES),
            Stage::Trusted | Stage::Unproven => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.ahead.capacity() == 0 {
            return this.poll_directly(context, into);
        }
        if this.taken == this.ahead.len() {
            this.ahead.clear();
            this.taken = 0;
            let read = std::pin::pin!(this.tcp.read_buf(&mut this.ahead)).poll(context)?;
            if read.is_pending() {
                this.ahead = Vec::new();
                return Poll::Pending;
            }
        }
        let count = into.remaining().min(this.ahead.len() - this.taken);
        into.put_slice(&this.ahead[this.taken..][..count]);
        this.taken += count;
        Poll::Ready(Ok(()))
    }
}
