//! A connection after its handshake.
//!
//! rustls would copy each byte three times on its way in, and once on its way out. Here a record
//! is opened straight into its reader's buffer, and sealed straight from its writer's.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use rustls::pki_types::CertificateDer;
use rustls::{AlertDescription, ContentType};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::broken;
use super::cipher::{Cipher, MAX_TEXT_BYTES, MAX_WRAPPING_BYTES, Refusal, record_bytes};
use super::handshake::{Agreement, Keys};

/// A read from the socket asks for as much as the reader wants, within these.
const LEAST_READ_BYTES: usize = 4 << 10;
const MOST_READ_BYTES: usize = 256 << 10;
/// How much is sealed for one write to the socket.
const WRITE_BYTES: usize = 256 << 10;
/// A shorter piece shares a record with its neighbours, at the cost of a copy.
const GATHER_BELOW_BYTES: usize = 4 << 10;
/// So many records in a row may carry no data. Each costs time, and is charged to no quota.
const MAX_IDLE_RECORDS: u8 = 32;

/// The one handshake message that may follow the handshake. The second asks for one in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_REQUEST: [u8; 5] = [24, 0, 0, 1, 1];
const WARNING: u8 = 1;
const FATAL: u8 = 2;
const CLOSE_NOTIFY: [u8; 2] = [WARNING, 0];

pub fn is_key_update(text: &[u8]) -> bool {
    text == KEY_UPDATE || text == KEY_UPDATE_REQUEST
}

/// What is written to it must be flushed. An idle one has no buffer.
pub struct Session<S> {
    pub socket: S,
    pub certificates: Option<Vec<CertificateDer<'static>>>,
    /// Until the other end is known, only a little is read ahead.
    pub is_trusted: bool,
    keys: Box<dyn Keys>,
    inward: Inward,
    outward: Outward,
}

struct Inward {
    cipher: Cipher,
    /// From the socket. The records in `..taken` have been opened.
    read: Vec<u8>,
    taken: usize,
    /// Text for which the reader had no room.
    opened: Bytes,
    idle_records: u8,
    /// After this, nothing more is opened.
    end: Option<Result<(), String>>,
}

struct Outward {
    cipher: Cipher,
    most_records: u64,
    /// The other end has asked for a new key.
    owes_key: bool,
    unsent: Bytes,
    /// After this, nothing more is sealed.
    is_closed: bool,
}

impl<S> Session<S> {
    pub fn new(socket: S, agreement: Agreement) -> Self {
        Self {
            socket,
            certificates: agreement.certificates,
            is_trusted: false,
            keys: agreement.keys,
            inward: Inward {
                cipher: agreement.opener,
                read: agreement.ahead,
                taken: 0,
                opened: Bytes::new(),
                idle_records: 0,
                end: None,
            },
            outward: Outward {
                cipher: agreement.sealer,
                most_records: agreement.most_records,
                owes_key: false,
                unsent: Bytes::new(),
                is_closed: false,
            },
        }
    }

    /// Ends what is sent, and returns the record that says so, unless others have yet to leave.
    pub fn goodbye(&mut self) -> Option<Bytes> {
        let outward = &mut self.outward;
        let is_due = !outward.is_closed && outward.unsent.is_empty();
        (is_due && outward.close(CLOSE_NOTIFY).is_ok()).then(|| std::mem::take(&mut outward.unsent))
    }

    /// Opens the next record, and says whether it had all arrived.
    fn open(&mut self, into: &mut ReadBuf<'_>) -> Result<bool, Refusal> {
        let inward = &mut self.inward;
        let unopened = &inward.read[inward.taken..];
        let Some(length) = record_bytes(unopened) else {
            return Ok(false);
        };
        let room_bytes = inward.cipher.room_bytes(length)?;
        let Some(record) = unopened.get(..length) else {
            return Ok(false);
        };
        inward.taken += length;
        let mut aside = Vec::new();
        let room = if room_bytes <= into.remaining() {
            into.initialize_unfilled_to(room_bytes)
        } else {
            aside.resize(room_bytes, 0);
            &mut aside
        };
        let (kind, text_bytes) = inward.cipher.open(record, room)?;
        if kind != ContentType::ApplicationData || text_bytes == 0 {
            return self.heed(kind, &room[..text_bytes]).map(|()| true);
        }
        inward.idle_records = 0;
        match aside.is_empty() {
            true => into.advance(text_bytes),
            false => inward.opened = Bytes::from(aside).slice(..text_bytes),
        }
        Ok(true)
    }

    /// Acts on a record that carries no data.
    fn heed(&mut self, kind: ContentType, text: &[u8]) -> Result<(), Refusal> {
        let unexpected = |why: &str| Err(Refusal(AlertDescription::UnexpectedMessage, why.into()));
        let inward = &mut self.inward;
        inward.idle_records += 1;
        if inward.idle_records > MAX_IDLE_RECORDS {
            return unexpected("it sends TLS records with no data in them");
        }
        let is_tls13 = inward.cipher.is_tls13();
        match (kind, text) {
            (ContentType::ApplicationData, _) => {}
            (ContentType::Alert, &[level, what]) => match (level, what.into()) {
                (_, AlertDescription::CloseNotify) => inward.end = Some(Ok(())),
                // Java says this before it closes. TLS 1.3 has no other warning.
                (WARNING, AlertDescription::UserCanceled) => {}
                (WARNING, _) if !is_tls13 => {}
                (_, what) => {
                    inward.end = Some(Err(rustls::Error::AlertReceived(what).to_string()));
                    self.outward.is_closed = true;
                }
            },
            (ContentType::Handshake, _) if is_tls13 && is_key_update(text) => {
                inward.cipher = (self.keys.next_to_open().map_err(broken))
                    .and_then(|key| Cipher::new(key, true))
                    .map_err(|error| Refusal(AlertDescription::InternalError, error.to_string()))?;
                self.outward.owes_key |= text == KEY_UPDATE_REQUEST;
            }
            _ => return unexpected("it sent a TLS message that has no place after a handshake"),
        }
        Ok(())
    }

    /// Appends a record of data to `out`, under a new key if one is due.
    fn seal(&mut self, text: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let outward = &mut self.outward;
        let is_worn = outward.cipher.records() + 1 >= outward.most_records;
        if is_worn && !outward.cipher.is_tls13() {
            return Err(broken("TLS 1.2 allows no more records; connect again"));
        }
        if std::mem::take(&mut outward.owes_key) || is_worn {
            (outward.cipher).seal(ContentType::Handshake, &KEY_UPDATE, out)?;
            outward.cipher = Cipher::new(self.keys.next_to_seal().map_err(broken)?, true)?;
        }
        (outward.cipher).seal(ContentType::ApplicationData, text, out)
    }

    /// Seals the start of `slices`, and returns how many bytes that was.
    fn seal_some(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let total_bytes = WRITE_BYTES.min(slices.iter().map(|slice| slice.len()).sum());
        let wrapping_bytes = (1 + total_bytes / MAX_TEXT_BYTES) * MAX_WRAPPING_BYTES;
        let mut out = Vec::with_capacity(total_bytes + wrapping_bytes);
        let (mut gathered, mut left_bytes) = (Vec::new(), total_bytes);
        for slice in slices {
            let slice = &slice[..slice.len().min(left_bytes)];
            left_bytes -= slice.len();
            for piece in slice.chunks(MAX_TEXT_BYTES) {
                let is_short = piece.len() < GATHER_BELOW_BYTES;
                if !gathered.is_empty()
                    && (!is_short || gathered.len() + piece.len() > MAX_TEXT_BYTES)
                {
                    self.seal(&gathered, &mut out)?;
                    gathered.clear();
                }
                match is_short {
                    true => gathered.extend_from_slice(piece),
                    false => self.seal(piece, &mut out)?,
                }
            }
        }
        if !gathered.is_empty() {
            self.seal(&gathered, &mut out)?;
        }
        self.outward.unsent = out.into();
        Ok(total_bytes)
    }
}

impl Inward {
    /// Keeps what is unopened, in a buffer with exactly this much more room.
    fn make_room(&mut self, room_bytes: usize) {
        let unopened = &self.read[std::mem::take(&mut self.taken)..];
        let mut fresh = Vec::with_capacity(unopened.len() + room_bytes);
        fresh.extend_from_slice(unopened);
        self.read = fresh;
    }

    /// The reader may be long in coming back, and must not hold a large buffer meanwhile.
    fn rest(&mut self) {
        if self.read.capacity() > 2 * (self.read.len() - self.taken) {
            self.make_room(0);
        }
    }
}

impl Outward {
    /// Puts the last record behind whatever is unsent.
    fn close(&mut self, alert: [u8; 2]) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_closed, true) {
            let mut out = self.unsent.to_vec();
            self.cipher.seal(ContentType::Alert, &alert, &mut out)?;
            self.unsent = out.into();
        }
        Ok(())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Session<S> {
    /// Ends both directions, and tells the other end why if the socket has room.
    fn refuse(&mut self, context: &mut Context<'_>, Refusal(alert, why): Refusal) {
        self.inward.end = Some(Err(why));
        // With bytes unsent a writer may be waiting, and the socket wakes only the last to ask.
        let is_free = self.outward.unsent.is_empty();
        if self.outward.close([FATAL, alert.into()]).is_ok() && is_free {
            let _ = Pin::new(self).poll_flush(context);
        }
    }

    /// Reads from the socket, for a reader that wants so much. Returns how much came.
    fn poll_fill(&mut self, context: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        let inward = &mut self.inward;
        let unopened = &inward.read[inward.taken..];
        let missing_bytes = record_bytes(unopened).map_or(0, |length| length - unopened.len());
        let ahead_bytes = match self.is_trusted {
            true => wanted.clamp(LEAST_READ_BYTES, MOST_READ_BYTES),
            false => LEAST_READ_BYTES,
        };
        let room_bytes = ahead_bytes.max(missing_bytes);
        inward.make_room(room_bytes);
        let mut room = (&mut inward.read).limit(room_bytes);
        pin!(self.socket.read_buf(&mut room)).poll(context)
    }

    fn poll_text(
        &mut self,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        while into.remaining() > 0 {
            let has_some = into.filled().len() > before;
            let opened = &mut self.inward.opened;
            if !opened.is_empty() {
                into.put_slice(&opened.split_to(opened.len().min(into.remaining())));
            } else if let Some(end) = &self.inward.end {
                return Poll::Ready(if has_some {
                    Ok(())
                } else {
                    end.clone().map_err(broken)
                });
            } else {
                match self.open(into) {
                    Err(refusal) => self.refuse(context, refusal),
                    Ok(true) => {}
                    // Few clients say goodbye, and frames show by their lengths if they are whole.
                    Ok(false)
                        if has_some || ready!(self.poll_fill(context, into.remaining()))? == 0 =>
                    {
                        break;
                    }
                    Ok(false) => {}
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Session<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let outcome = this.poll_text(context, into);
        this.inward.rest();
        outcome
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Session<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        if self.outward.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let sealed = self.seal_some(slices);
        // Records were numbered and never sent, so no later one could be opened.
        self.outward.is_closed = sealed.is_err();
        let _ = self.poll_flush(context)?;
        Poll::Ready(sealed)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let unsent = &mut this.outward.unsent;
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut this.socket).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent_bytes => unsent.advance(sent_bytes),
            }
        }
        *unsent = Bytes::new();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        self.outward.close(CLOSE_NOTIFY)?;
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests;
