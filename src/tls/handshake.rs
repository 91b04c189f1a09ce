//! Has rustls shake hands over a socket, and takes the keys that it agrees.

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use bytes::BufMut;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::kernel::KernelConnection;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, UnbufferedConnectionCommon, UnbufferedStatus,
};
use rustls::{
    ClientConfig, ConnectionTrafficSecrets, ExtractedSecrets, ServerConfig, SupportedCipherSuite,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::broken;
use super::cipher::{Cipher, record_bytes};

/// Room for a long chain of certificates. rustls alone would take four times as much.
const HANDSHAKE_BYTES: usize = 16 << 10;
/// While it skips early data, rustls goes over all that it has skipped each time it is called.
const HANDSHAKE_RECORDS: usize = 256;
const READ_BYTES: usize = 2 << 10;

/// What a handshake leaves.
pub struct Agreement {
    pub sealer: Cipher,
    pub opener: Cipher,
    pub keys: Box<dyn Keys>,
    /// How many records one key may seal.
    pub most_records: u64,
    /// What the other end showed.
    pub certificates: Option<Vec<CertificateDer<'static>>>,
    /// Read from the socket, beyond the handshake's end.
    pub ahead: Vec<u8>,
}

pub type NextKey = Result<(u64, ConnectionTrafficSecrets), rustls::Error>;

/// Derives each direction's next key. With TLS 1.2 there is none.
pub trait Keys: Send + Sync {
    fn next_to_seal(&mut self) -> NextKey;
    fn next_to_open(&mut self) -> NextKey;
}

impl<Data: Send + Sync> Keys for KernelConnection<Data> {
    fn next_to_seal(&mut self) -> NextKey {
        self.update_tx_secret()
    }

    fn next_to_open(&mut self) -> NextKey {
        self.update_rx_secret()
    }
}

/// What rustls has for a server and for a client, under no common trait.
trait End: Deref<Target = UnbufferedConnectionCommon<Self::Data>> {
    type Data: Send + Sync + 'static;
    fn process<'c, 'i>(&'c mut self, read: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
    fn hand_over(self) -> Result<(ExtractedSecrets, KernelConnection<Self::Data>), rustls::Error>;
}

macro_rules! is_an_end {
    ($connection:ty, $data:ty) => {
        impl End for $connection {
            type Data = $data;

            fn process<'c, 'i>(
                &'c mut self,
                read: &'i mut [u8],
            ) -> UnbufferedStatus<'c, 'i, $data> {
                self.process_tls_records(read)
            }

            fn hand_over(
                self,
            ) -> Result<(ExtractedSecrets, KernelConnection<$data>), rustls::Error> {
                self.dangerous_into_kernel_connection()
            }
        }
    };
}

is_an_end!(UnbufferedServerConnection, ServerConnectionData);
is_an_end!(UnbufferedClientConnection, ClientConnectionData);

pub async fn accept(
    config: Arc<ServerConfig>,
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Agreement> {
    let end = UnbufferedServerConnection::new(config).map_err(broken)?;
    agree(end, socket).await
}

pub async fn connect(
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Agreement> {
    let end = UnbufferedClientConnection::new(config, name).map_err(broken)?;
    agree(end, socket).await
}

async fn agree(
    mut end: impl End,
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Agreement> {
    // rustls is shown one more record at a time, so that it takes none from after the handshake.
    // Of all that has been read, it has done with `..taken`, and has been shown `..whole`.
    let (mut read, mut taken, mut whole) = (Vec::new(), 0, 0);
    let mut records = 0;
    while end.is_handshaking() {
        let next = record_bytes(&read[whole..]).map(|bytes| whole + bytes);
        let next = next.filter(|&next| next <= read.len());
        whole = next.unwrap_or(whole);
        records += usize::from(next.is_some());
        if records > HANDSHAKE_RECORDS {
            let why = format!("its TLS handshake is over {HANDSHAKE_RECORDS} records");
            return Err(broken(why));
        }
        // Part of the first record is enough for it to tell that this is not TLS. After that it
        // is not called for nothing, since each call uses up some of its patience with early data.
        if let Some(shown) = next.or((records == 0).then_some(read.len())) {
            let mut reply = Vec::new();
            let outcome = step(&mut end, &mut read[..shown], &mut taken, &mut reply);
            let sent = socket.write_all(&reply).await;
            outcome.and(sent)?;
        }
        if next.is_none() {
            read_more(socket, &mut read).await?;
        }
    }

    let certificates = end.peer_certificates().map(<[_]>::to_vec);
    let (secrets, keys) = end.hand_over().map_err(broken)?;
    let (suite, is_tls13) = match keys.negotiated_cipher_suite() {
        SupportedCipherSuite::Tls13(suite) => (&suite.common, true),
        SupportedCipherSuite::Tls12(suite) => (&suite.common, false),
    };
    Ok(Agreement {
        sealer: Cipher::new(secrets.tx, is_tls13)?,
        opener: Cipher::new(secrets.rx, is_tls13)?,
        keys: Box::new(keys),
        most_records: suite.confidentiality_limit,
        certificates,
        ahead: read[whole..].to_vec(),
    })
}

/// Goes on until rustls needs more to read. After an error, the reply says why.
fn step(
    end: &mut impl End,
    read: &mut [u8],
    taken: &mut usize,
    reply: &mut Vec<u8>,
) -> io::Result<()> {
    let mut failure = None;
    // Once it has failed, it is asked only for what it has to send.
    while failure.is_none() || end.wants_write() {
        let status = end.process(&mut read[*taken..]);
        *taken += status.discard;
        match status.state {
            Ok(ConnectionState::EncodeTlsData(data)) => encode(data, reply)?,
            Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
            Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => break,
            Ok(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(()), |error| Err(broken(error)))
}

fn encode<Data>(mut data: EncodeTlsData<'_, Data>, reply: &mut Vec<u8>) -> io::Result<()> {
    let start = reply.len();
    if let Err(EncodeError::InsufficientSize(short)) = data.encode(&mut []) {
        reply.resize(start + short.required_size, 0);
        data.encode(&mut reply[start..]).map_err(broken)?;
    }
    Ok(())
}

async fn read_more(socket: &mut (impl AsyncRead + Unpin), read: &mut Vec<u8>) -> io::Result<()> {
    let room_bytes = READ_BYTES.min(HANDSHAKE_BYTES - read.len());
    if room_bytes == 0 {
        let why = format!("its TLS handshake is over {HANDSHAKE_BYTES} bytes");
        return Err(broken(why));
    }
    read.reserve_exact(room_bytes);
    match socket.read_buf(&mut read.limit(room_bytes)).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}
