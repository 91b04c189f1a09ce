//! Both ends of a connection, with fixed keys and no handshake. For the fuzzer.

use std::io;

use rustls::{ConnectionTrafficSecrets as Secrets, ContentType};
use tokio::io::AsyncRead;

use super::cipher::Cipher;
use super::handshake::{Agreement, Keys, NextKey};
use super::session::{Session, is_key_update};

#[derive(Clone, Copy)]
pub struct Suite {
    pub is_tls13: bool,
    pub is_aes: bool,
}

/// Each key is made from the number of those before it.
struct Counted {
    suite: Suite,
    count: u8,
}

impl Counted {
    fn next(&mut self) -> (u64, Secrets) {
        self.count = self.count.wrapping_add(1);
        let (key, iv) = ([self.count; 32].into(), [!self.count; 12].into());
        match self.suite.is_aes {
            true => (0, Secrets::Aes256Gcm { key, iv }),
            false => (0, Secrets::Chacha20Poly1305 { key, iv }),
        }
    }

    fn cipher(&mut self) -> io::Result<Cipher> {
        Cipher::new(self.next(), self.suite.is_tls13)
    }
}

impl Keys for Counted {
    fn next_to_seal(&mut self) -> NextKey {
        Err(rustls::Error::General("a dry run sends no data".into()))
    }

    fn next_to_open(&mut self) -> NextKey {
        Ok(self.next())
    }
}

/// Seals whatever it is given, and takes the next key when it has said that it will.
pub struct Sender {
    keys: Counted,
    cipher: Cipher,
}

impl Sender {
    pub fn new(suite: Suite) -> io::Result<Self> {
        let mut keys = Counted { suite, count: 0 };
        let cipher = keys.cipher()?;
        Ok(Self { keys, cipher })
    }

    /// Appends a record to `wire`. With TLS 1.3, kind 0 pads a text that ends in its own kind.
    pub fn seal(&mut self, kind: u8, text: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        self.cipher.seal(kind.into(), text, wire)?;
        if ContentType::from(kind) == ContentType::Handshake && is_key_update(text) {
            self.cipher = self.keys.cipher()?;
        }
        Ok(())
    }
}

/// What reads a [`Sender`]'s records from `wire`.
pub fn reader(
    suite: Suite,
    is_trusted: bool,
    wire: impl AsyncRead + Unpin,
) -> io::Result<impl AsyncRead + Unpin> {
    let Sender { keys, cipher } = Sender::new(suite)?;
    let agreement = Agreement {
        sealer: Sender::new(suite)?.cipher,
        opener: cipher,
        keys: Box::new(keys),
        most_records: u64::MAX,
        certificates: None,
        ahead: Vec::new(),
    };
    let mut session = Session::new(tokio::io::join(wire, tokio::io::sink()), agreement);
    session.is_trusted = is_trusted;
    Ok(session)
}
