//! Reads a connection's request frames, each under a lease.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::Closed;
use super::api::Api;
use super::run::Run;
use crate::broker::{Admission, Lease};
use crate::config::Settings;

const SIZE_BYTES: usize = 4;
/// The API, the version and the correlation id, with which every frame begins.
const PREFIX_BYTES: usize = 8;
/// How much is read without a lease. A client that stalls within it holds none.
const READ_AHEAD_BYTES: usize = 4 << 10;
/// Charged beside a frame's own bytes, for the state of a request in flight.
const OVERHEAD_BYTES: usize = 1 << 10;
/// A produce also has its reply, its timer and its place in a replica.
pub const PRODUCE_OVERHEAD_BYTES: usize = 2 << 10;
/// How much is read before the replicas on the same thread get a turn.
const TURN_BYTES: usize = 1 << 20;

pub struct Frame {
    pub api: &'static Api,
    pub version: i16,
    pub correlation_id: i32,
    /// The header and the body.
    pub bytes: Bytes,
    pub lease: Lease,
}

pub struct Inbox<R> {
    reader: R,
    /// Read, and not yet part of a frame. An idle connection has no buffer.
    ahead: Bytes,
    turn_bytes: usize,
}

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            ahead: Bytes::new(),
            turn_bytes: 0,
        }
    }

    /// Begins with bytes that have been read from it already.
    pub fn after(self, ahead: Bytes) -> Self {
        Self { ahead, ..self }
    }

    /// `None` once the client has closed its side. The `run` is left on only if it covers the frame
    /// after this one, and that is a produce which has arrived.
    pub async fn next(
        &mut self,
        run: &mut Run,
        settings: &Settings,
        admission: &Admission,
    ) -> Result<Option<Frame>, Closed> {
        if self.ahead.is_empty() && self.read_ahead().await? == 0 {
            return Ok(None);
        }
        self.fill(SIZE_BYTES).await?;
        let size = self.ahead.get_i32();
        let most_bytes = settings
            .max_produce_request_bytes
            .max(settings.max_request_bytes);
        let size = checked_size(size.into(), most_bytes)?;

        self.fill(PREFIX_BYTES).await?;
        let mut prefix = &self.ahead[..];
        let (key, version, correlation_id) = (prefix.get_i16(), prefix.get_i16(), prefix.get_i32());
        let api = Api::find(key, version)?;
        let is_produce = key == ApiKey::Produce as i16;
        let (most_bytes, overhead_bytes) = match is_produce {
            true => (settings.max_produce_request_bytes, PRODUCE_OVERHEAD_BYTES),
            false => (settings.max_request_bytes, OVERHEAD_BYTES),
        };
        checked_size(size as i64, most_bytes)?;

        self.fill(size.min(READ_AHEAD_BYTES - SIZE_BYTES)).await?;
        let may_run = is_produce && size < self.ahead.len().min(READ_AHEAD_BYTES);
        let lease = run.lease(admission, size + overhead_bytes, may_run).await;
        let bytes = match size <= self.ahead.len() {
            true => self.ahead.split_to(size),
            false => self.read_rest(size, &lease).await?,
        };
        run.keep_if(|left_bytes| self.holds_produce_within(left_bytes));
        if self.ahead.is_empty() {
            self.ahead = Bytes::new();
        }
        Ok(Some(Frame {
            api,
            version,
            correlation_id,
            bytes,
            lease,
        }))
    }

    /// Whether the next frame is a produce that has arrived whole, and costs no more than this.
    fn holds_produce_within(&mut self, bytes: usize) -> bool {
        let whole_size = |ahead: &[u8]| {
            let size = ahead
                .first_chunk()
                .map(|size| u32::from_be_bytes(*size) as usize);
            size.filter(|&size| size <= ahead.len() - SIZE_BYTES)
        };
        if whole_size(&self.ahead).is_none() && self.ahead.len() < READ_AHEAD_BYTES {
            // A socket that has failed says so again, or ends, at the next read.
            let _ = self.read_ahead().now_or_never();
        }
        let key = (ApiKey::Produce as i16).to_be_bytes();
        whole_size(&self.ahead).is_some_and(|size| {
            size + PRODUCE_OVERHEAD_BYTES <= bytes && self.ahead[SIZE_BYTES..].starts_with(&key)
        })
    }

    /// Waits for the client to close its side.
    pub async fn discard_the_rest(&mut self) -> Result<(), Closed> {
        while self.read_ahead().await? > 0 {
            self.ahead.clear();
        }
        Ok(())
    }

    async fn fill(&mut self, bytes: usize) -> io::Result<()> {
        while self.ahead.len() < bytes {
            if self.read_ahead().await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Reads onto the stack, so that nothing is allocated until something arrives.
    fn read_ahead(&mut self) -> impl Future<Output = io::Result<usize>> {
        poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_AHEAD_BYTES];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.reader).poll_read(context, &mut read))?;
            self.ahead = [&self.ahead, read.filled()].concat().into();
            Poll::Ready(Ok(read.filled().len()))
        })
    }

    async fn read_rest(&mut self, size: usize, lease: &Lease) -> Result<Bytes, Closed> {
        let mut frame = Vec::with_capacity(size);
        frame.extend_from_slice(&std::mem::take(&mut self.ahead));
        while frame.len() < size {
            if self.turn_bytes >= TURN_BYTES {
                self.turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            let missing_bytes = size - frame.len();
            let mut space = (&mut frame).limit(missing_bytes);
            let read_bytes = tokio::select! {
                biased;
                read = self.reader.read_buf(&mut space) => read?,
                () = lease.stalled() => return Err(Closed::Stalled),
            };
            if read_bytes == 0 {
                return Err(Closed::Socket(io::ErrorKind::UnexpectedEof.into()));
            }
            lease.progress(read_bytes);
            self.turn_bytes += read_bytes;
        }
        Ok(frame.into())
    }
}

fn checked_size(size: i64, most_bytes: usize) -> Result<usize, Closed> {
    let fits = |size: &usize| (PREFIX_BYTES..=most_bytes).contains(size);
    usize::try_from(size).ok().filter(fits).ok_or_else(|| {
        Closed::BadRequest(format!(
            "its request claims to be {size} bytes, and may be {PREFIX_BYTES} to {most_bytes}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use tokio::io::AsyncWriteExt;
    use tokio::time::timeout;

    use super::*;
    use crate::kafka::run::PATIENCE;

    fn frame(size: i32, key: ApiKey, version: i16) -> Vec<u8> {
        let mut frame = Vec::new();
        frame.put_i32(size);
        frame.put_i16(key as i16);
        frame.put_i16(version);
        frame.put_i32(7);
        frame
    }

    #[tokio::test]
    async fn frames_come_whole_however_the_network_cuts_them() {
        let (settings, admission) = (Settings::default(), Admission::new(1 << 20, 1));
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let sent: Vec<_> = (0..20)
                .map(|_| {
                    let size = *[8, 9, 100, 4091, 4092, 4093, 20_000]
                        .choose(&mut rng)
                        .unwrap();
                    let mut frame = frame(size, ApiKey::Produce, 9);
                    frame.resize(SIZE_BYTES + size as usize, rng.random());
                    frame
                })
                .collect();
            let (mut client, server) = tokio::io::duplex(3 << rng.random_range(1..14));
            let stream = sent.concat();
            tokio::spawn(async move { client.write_all(&stream).await });

            let (mut inbox, mut run) = (Inbox::new(server), Run::default());
            for sent in &sent {
                let frame = inbox
                    .next(&mut run, &settings, &admission)
                    .await
                    .unwrap()
                    .unwrap();
                assert!(frame.bytes == sent[SIZE_BYTES..], "seed {seed}");
            }
            assert!(
                inbox
                    .next(&mut run, &settings, &admission)
                    .await
                    .unwrap()
                    .is_none()
            );
        }
    }

    fn whole(key: ApiKey) -> Vec<u8> {
        [frame(208, key, 9), vec![0; 200]].concat()
    }

    fn held_bytes(admission: &Admission) -> usize {
        admission.pressures()[0].1.held_bytes
    }

    /// Reads a small frame, which first has to queue behind a full lane.
    async fn after_queueing(
        inbox: &mut Inbox<&[u8]>,
        run: &mut Run,
        admission: &Admission,
    ) -> Frame {
        let full = Vec::from_iter(std::iter::from_fn(|| admission.try_request(1000)));
        let settings = Settings::default();
        let (frame, ()) = tokio::join!(inbox.next(run, &settings, admission), async { drop(full) });
        frame.unwrap().unwrap()
    }

    #[tokio::test]
    async fn small_produces_that_must_queue_are_let_in_as_a_run_which_keeps_nothing_spare() {
        let (settings, admission) = (Settings::default(), Admission::new(128 << 20, 1));
        for after in [
            whole(ApiKey::Metadata),
            frame(208, ApiKey::Produce, 9),
            Vec::new(),
        ] {
            let sent = [whole(ApiKey::Produce).repeat(30), after].concat();
            let (mut inbox, mut run) = (Inbox::new(&sent[..]), Run::default());
            let mut frames = vec![after_queueing(&mut inbox, &mut run, &admission).await];

            let others = Vec::from_iter(std::iter::from_fn(|| admission.try_request(1000)));
            let mut rival = Box::pin(admission.request_run());
            assert!(rival.as_mut().now_or_never().is_none());
            while run.is_on() {
                let next = inbox.next(&mut run, &settings, &admission).now_or_never();
                frames.extend(next.expect("a run does not queue again").unwrap());
            }
            drop((rival, others));
            assert_eq!(frames.len(), 30);
            assert_eq!(held_bytes(&admission), 30 * (208 + PRODUCE_OVERHEAD_BYTES));
        }
    }

    #[tokio::test]
    async fn a_run_is_given_back_while_a_request_waits_for_something_else() {
        let (sent, admission) = (
            whole(ApiKey::Produce).repeat(9),
            Admission::new(128 << 20, 1),
        );
        let (mut inbox, mut run) = (Inbox::new(&sent[..]), Run::default());
        after_queueing(&mut inbox, &mut run, &admission).await;
        run.wait_for(std::future::ready(())).await;
        assert!(held_bytes(&admission) > 0);

        let until_freed = std::pin::pin!(async {
            while held_bytes(&admission) > 0 {
                tokio::time::sleep(PATIENCE / 10).await;
            }
        });
        let waited = timeout(300 * PATIENCE, run.wait_for(until_freed)).await;
        assert!(waited.is_ok(), "it kept its run");
    }

    #[tokio::test]
    async fn a_frame_that_cannot_be_served_is_refused_before_its_body_is_read() {
        let (settings, admission) = (Settings::default(), Admission::new(1 << 20, 1));
        for (sent, cause) in [
            (frame(-1, ApiKey::Produce, 9), "-1 bytes"),
            (frame(7, ApiKey::Produce, 9), "7 bytes"),
            (frame(33 << 20, ApiKey::Produce, 9), "to 33554432"),
            (frame(9 << 20, ApiKey::Metadata, 9), "to 8388608"),
            (frame(100, ApiKey::Produce, 2), "version 2 of Produce"),
            (frame(100, ApiKey::Vote, 0), "API 52"),
        ] {
            let refusal = Inbox::new(&sent[..])
                .next(&mut Run::default(), &settings, &admission)
                .await
                .err();
            assert!(
                matches!(&refusal, Some(Closed::BadRequest(why)) if why.contains(cause)),
                "{refusal:?}"
            );
        }
    }
}
