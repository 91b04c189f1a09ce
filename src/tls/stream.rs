//! A connection, with or without TLS.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::session::Session;

/// What is written to it must be flushed.
pub enum Stream {
    Plain(TcpStream),
    Secure(Box<Session<TcpStream>>),
}

impl Stream {
    /// Lets it use large buffers, now that the other end is known.
    pub fn trust(&mut self) {
        if let Self::Secure(session) = self {
            session.is_trusted = true;
        }
    }

    /// What the other end showed in the handshake.
    pub fn certificates(&self) -> Option<&[CertificateDer<'static>]> {
        match self {
            Self::Plain(_) => None,
            Self::Secure(session) => session.certificates.as_deref(),
        }
    }

    /// Has the calling runtime watch the socket, in place of the one that accepted it.
    pub fn move_here(&mut self) -> io::Result<()> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Secure(session) => &mut session.socket,
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self {
            Self::Plain(socket) => Pin::new(socket),
            Self::Secure(session) => Pin::new(session),
        }
    }
}

/// Without a goodbye, the other end's TLS reports an error. It is not waited for.
impl Drop for Stream {
    fn drop(&mut self) {
        if let Self::Secure(session) = self
            && let Some(goodbye) = session.goodbye()
        {
            let _ = session.socket.try_write(&goodbye);
        }
    }
}

/// For a writer that must know when its bytes have reached the socket, and not only TLS.
#[derive(Default)]
pub struct Flushing {
    unflushed_bytes: usize,
}

impl Flushing {
    /// Writes and flushes. Until that is ready, each call must begin with the same bytes.
    pub fn poll_write(
        &mut self,
        mut writer: Pin<&mut impl AsyncWrite>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.unflushed_bytes == 0 {
            self.unflushed_bytes = ready!(writer.as_mut().poll_write_vectored(context, slices))?;
        }
        ready!(writer.poll_flush(context))?;
        Poll::Ready(Ok(std::mem::take(&mut self.unflushed_bytes)))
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
            Self::Secure(session) => Pin::new(session).poll_read(context, into),
        }
    }
}

impl AsyncWrite for Stream {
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

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().writer().poll_shutdown(context)
    }
}
