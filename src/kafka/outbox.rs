//! Writes a connection's replies, as many at a time as are ready.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::select_all;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Closed;
use super::spare::Spare;
use crate::broker::{Admission, Lease};
use crate::tls::Flushing;

const PIECES_PER_WRITE: usize = 256;
/// The kernel copies what is written, and the arbiter's replicas wait meanwhile.
const BYTES_PER_WRITE: usize = 256 << 10;
/// The spare thread may wait long for each turn, so it does more in one.
const SPARE_BYTES_PER_WRITE: usize = 1 << 20;

/// An encoded reply. It is empty if the client expects none.
#[derive(Default)]
pub struct Reply {
    pub pieces: Vec<Bytes>,
    pub lease: Option<Lease>,
    /// The connection closes once the requests that were read have been answered.
    pub is_last: bool,
    /// Nothing more is read for this long, since the client is over its quota.
    pub pause: Duration,
    /// It is for a consumer that is far behind, and is sent when a core is idle.
    pub can_wait: bool,
    /// It turns away a batch that the client will send again.
    pub asks_for_retry: bool,
    /// It says that a batch is out of sequence.
    pub reports_gap: bool,
}

pub struct Outbox<W> {
    unsent: Unsent<W>,
    /// Held until all the pieces have left.
    leases: Vec<Lease>,
    /// Small replies come without a lease, and are charged only if the socket will not take them.
    unleased_bytes: usize,
}

struct Unsent<W> {
    writer: W,
    pieces: VecDeque<Bytes>,
    flushing: Flushing,
}

impl<W: AsyncWrite + Unpin + Send + 'static> Outbox<W> {
    pub fn new(writer: W) -> Self {
        Self {
            unsent: Unsent {
                writer,
                pieces: VecDeque::new(),
                flushing: Flushing::default(),
            },
            leases: Vec::new(),
            unleased_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.pieces.is_empty()
    }

    pub fn push(&mut self, reply: Reply) {
        let bytes: usize = reply.pieces.iter().map(Bytes::len).sum();
        let leased_bytes = reply.lease.as_ref().map_or(0, Lease::bytes);
        self.unleased_bytes += bytes.saturating_sub(leased_bytes);
        self.leases.extend(reply.lease);
        match self.is_empty() {
            true => self.unsent.pieces = reply.pieces.into(),
            false => self.unsent.pieces.extend(reply.pieces),
        }
    }

    /// Lets `spare` write what the socket will take at once. The rest is left for `flush`, and so
    /// is any error, which the socket will repeat.
    pub async fn begin_in_spare_time(mut self, spare: &Spare) -> Self {
        let write = |(unsent, sent_bytes): &mut (Unsent<W>, usize)| {
            let mut context = Context::from_waker(Waker::noop());
            while !unsent.pieces.is_empty()
                && let Poll::Ready(Ok(bytes @ 1..)) =
                    unsent.poll_send(&mut context, SPARE_BYTES_PER_WRITE)
            {
                *sent_bytes += bytes;
            }
        };
        let sent_bytes;
        (self.unsent, sent_bytes) = spare.offer((self.unsent, 0), write).await;
        self.note_sent(sent_bytes);
        self
    }

    /// Writes everything. May be dropped and called again.
    pub async fn flush(&mut self, admission: &Admission) -> Result<(), Closed> {
        while !self.is_empty() {
            let stalled = async {
                if self.unleased_bytes > 0 {
                    let bytes = std::mem::take(&mut self.unleased_bytes);
                    self.leases.push(admission.overdraw_reply(bytes));
                }
                select_all(self.leases.iter().map(|lease| Box::pin(lease.stalled()))).await;
            };
            let sent_bytes = tokio::select! {
                biased;
                sent = poll_fn(|context| self.unsent.poll_send(context, BYTES_PER_WRITE)) => sent?,
                () = stalled => return Err(Closed::Stalled),
            };
            if sent_bytes == 0 {
                return Err(Closed::Socket(io::ErrorKind::WriteZero.into()));
            }
            self.note_sent(sent_bytes);
            if !self.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    pub async fn shut_down(&mut self) -> io::Result<()> {
        self.unsent.writer.shutdown().await
    }

    fn note_sent(&mut self, bytes: usize) {
        self.leases.iter().for_each(|lease| lease.progress(bytes));
        if self.is_empty() {
            self.unsent.pieces = VecDeque::new();
            self.leases.clear();
            self.unleased_bytes = 0;
        }
    }
}

impl<W: AsyncWrite + Unpin> Unsent<W> {
    /// Sends some of the pieces, and returns how many bytes.
    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        most_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); PIECES_PER_WRITE];
        let (mut count, mut room_bytes) = (0, most_bytes);
        for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
            *slice = IoSlice::new(&piece[..piece.len().min(room_bytes)]);
            (count, room_bytes) = (count + 1, room_bytes - slice.len());
            if room_bytes == 0 {
                break;
            }
        }
        let writer = Pin::new(&mut self.writer);
        let bytes = ready!(self.flushing.poll_write(writer, context, &slices[..count]))?;
        self.advance(bytes);
        Poll::Ready(Ok(bytes))
    }

    fn advance(&mut self, mut bytes: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            if bytes < piece.len() {
                return piece.advance(bytes);
            }
            bytes -= piece.len();
            self.pieces.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    fn reply(pieces: &[Bytes]) -> Reply {
        Reply {
            pieces: pieces.to_vec(),
            ..Reply::default()
        }
    }

    #[tokio::test]
    async fn replies_arrive_in_order_through_short_and_abandoned_writes() {
        let admission = Admission::new(1 << 20, 1);
        let pieces: Vec<Bytes> = (1..600).map(|n| vec![n as u8; n].into()).collect();
        let (mut client, server) = tokio::io::duplex(777);
        let mut outbox = Outbox::new(server);
        outbox.push(reply(&pieces[..99]));
        outbox = outbox.begin_in_spare_time(&Spare::patient()).await;
        assert!(outbox.unsent.pieces.len() < 99);
        for pieces in pieces[99..].chunks(3) {
            outbox.push(reply(pieces));
            outbox.flush(&admission).now_or_never();
        }
        let mut received = vec![0; pieces.concat().len()];
        let (flushed, read) =
            tokio::join!(outbox.flush(&admission), client.read_exact(&mut received));
        assert!(flushed.is_ok() && read.is_ok());
        assert!(received == pieces.concat());
        assert!(outbox.leases.is_empty());
    }

    #[tokio::test]
    async fn a_client_that_never_reads_gives_way_to_one_that_waits() {
        let admission = Admission::new(1 << 20, 1);
        let (_client, server) = tokio::io::duplex(100);
        let mut outbox = Outbox::new(server);
        outbox.push(reply(&[vec![0; 1 << 20].into()]));
        assert!(outbox.flush(&admission).now_or_never().is_none());

        let stuck = async {
            let flushed = outbox.flush(&admission).await;
            drop(outbox);
            flushed
        };
        let (flushed, _lease) = tokio::join!(stuck, admission.reply(1 << 20));
        assert!(matches!(flushed, Err(Closed::Stalled)));
    }
}
