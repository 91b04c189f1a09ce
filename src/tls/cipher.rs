//! Seals or opens the records of one direction, under one key. The formats are those of RFC 8446
//! section 5.2 for TLS 1.3, and of RFC 5288 and RFC 7905 for TLS 1.2.

use std::io;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::AlertDescription::{self, BadRecordMac, RecordOverflow, UnexpectedMessage};
use rustls::crypto::cipher::{Iv, Nonce, make_tls12_aad};
use rustls::{ConnectionTrafficSecrets as Secrets, ContentType, ProtocolVersion};

use super::broken;

pub const HEADER_BYTES: usize = 5;
pub const MAX_TEXT_BYTES: usize = 16 << 10;
/// The most that a record may have beyond its text.
pub const MAX_WRAPPING_BYTES: usize = HEADER_BYTES + 256;
const TAG_BYTES: usize = 16;
/// With AES in TLS 1.2, each record begins with this much of the end of its nonce.
const SHOWN_NONCE_BYTES: usize = 8;

/// Why a record is refused: the alert that tells its sender, and the words that tell its reader.
pub struct Refusal(pub AlertDescription, pub String);

pub struct Cipher {
    key: LessSafeKey,
    iv: Iv,
    is_tls13: bool,
    shown_nonce_bytes: usize,
    /// The next record's number. It only rises, so no nonce is used twice.
    sequence: u64,
}

/// The length of the record with which `bytes` begin, once its header is there.
pub fn record_bytes(bytes: &[u8]) -> Option<usize> {
    let &[.., high, low] = bytes.first_chunk::<HEADER_BYTES>()?;
    Some(HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
}

impl Cipher {
    pub fn new((sequence, secrets): (u64, Secrets), is_tls13: bool) -> io::Result<Self> {
        let (algorithm, key, iv, shown_nonce_bytes) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv, SHOWN_NONCE_BYTES),
            Secrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv, SHOWN_NONCE_BYTES),
            Secrets::Chacha20Poly1305 { key, iv } => (&aead::CHACHA20_POLY1305, key, iv, 0),
            _ => return Err(broken("its cipher is not known here")),
        };
        Ok(Self {
            key: LessSafeKey::new(UnboundKey::new(algorithm, key.as_ref()).map_err(broken)?),
            iv,
            is_tls13,
            shown_nonce_bytes: if is_tls13 { 0 } else { shown_nonce_bytes },
            sequence,
        })
    }

    pub fn is_tls13(&self) -> bool {
        self.is_tls13
    }

    pub fn records(&self) -> u64 {
        self.sequence
    }

    /// Appends a record to `out`. `text` is [`MAX_TEXT_BYTES`] at most.
    pub fn seal(&mut self, kind: ContentType, text: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let (sequence, nonce) = self.advance();
        // TLS 1.3 hides a record's kind at the end of its text.
        let (shown_kind, hidden_kind): (_, &[u8]) = match self.is_tls13 {
            true => (ContentType::ApplicationData, &[kind.into()]),
            false => (kind, &[]),
        };
        let length = self.shown_nonce_bytes + text.len() + hidden_kind.len() + TAG_BYTES;
        let [high, low] = (length as u16).to_be_bytes();
        let header = [shown_kind.into(), 3, 3, high, low];
        out.extend_from_slice(&header);
        out.extend_from_slice(&nonce[nonce.len() - self.shown_nonce_bytes..]);
        let older = make_tls12_aad(sequence, kind, ProtocolVersion::TLSv1_2, text.len());
        let vouched = Aad::from(if self.is_tls13 { &header[..] } else { &older });
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        (self.key)
            .seal_out_of_place_append(nonce, vouched, text, hidden_kind, out)
            .map_err(broken)
    }

    /// How much room it takes to open a record of this length.
    pub fn room_bytes(&self, record_bytes: usize) -> Result<usize, Refusal> {
        let most_bytes = MAX_TEXT_BYTES + usize::from(self.is_tls13);
        let least_bytes = HEADER_BYTES + self.shown_nonce_bytes + TAG_BYTES;
        let alert = match record_bytes.checked_sub(least_bytes) {
            Some(bytes) if bytes <= most_bytes => return Ok(bytes),
            Some(_) => RecordOverflow,
            None => BadRecordMac,
        };
        let why = format!("no TLS record can have {record_bytes} bytes");
        Err(Refusal(alert, why))
    }

    /// Opens a whole record into exactly its [room](Self::room_bytes), and returns its kind and
    /// the length of its text.
    pub fn open(
        &mut self,
        record: &[u8],
        room: &mut [u8],
    ) -> Result<(ContentType, usize), Refusal> {
        let (header, rest) = record.split_at(HEADER_BYTES);
        let (shown_nonce, rest) = rest.split_at(self.shown_nonce_bytes);
        let (sealed, tag) = rest.split_at(room.len());
        let (sequence, mut nonce) = self.advance();
        nonce[aead::NONCE_LEN - shown_nonce.len()..].copy_from_slice(shown_nonce);
        let version = u16::from_be_bytes([header[1], header[2]]).into();
        let older = make_tls12_aad(sequence, header[0].into(), version, sealed.len());
        let vouched = Aad::from(if self.is_tls13 { header } else { &older });
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        (self.key)
            .open_separate_gather(nonce, vouched, sealed, tag, room)
            .map_err(|_| Refusal(BadRecordMac, "a TLS record was changed on its way".into()))?;
        if !self.is_tls13 {
            return Ok((header[0].into(), room.len()));
        }
        // Zeros may follow the kind.
        match room.iter().rposition(|&byte| byte != 0) {
            Some(end) if ContentType::from(header[0]) == ContentType::ApplicationData => {
                Ok((room[end].into(), end))
            }
            _ => Err(Refusal(
                UnexpectedMessage,
                "a TLS record is of no known kind".into(),
            )),
        }
    }

    fn advance(&mut self) -> (u64, [u8; aead::NONCE_LEN]) {
        let sequence = self.sequence;
        self.sequence += 1;
        (sequence, Nonce::new(&self.iv, sequence).0)
    }
}
