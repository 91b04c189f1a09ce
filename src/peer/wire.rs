//! The bytes that open a connection, and how messages are framed on it.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use minicbor::{Decode, Encode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::heartbeat::{Identity, Verdict};
use crate::ids::{ClusterId, NodeId};
use crate::tls::{Stream, Tls};

const MAGIC: [u8; 4] = *b"PLAT";
/// A release keeps speaking the versions of those that it may share a cluster with.
pub const VERSIONS: RangeInclusive<u16> = 1..=1;
pub const GREETING_LANE: u8 = 0;
/// Stands where a message's length would.
pub const KEEP_ALIVE: u32 = u32::MAX;
pub const LENGTH_BYTES: usize = size_of::<u32>();
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// The most that is read from a node that has not shown itself to be a member.
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;
/// The most that is read from a node that this one chose to dial. A drill's log is the longest.
const MAX_ANSWER_BYTES: usize = 16 << 20;
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// The lanes between members, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Heartbeat = 1,
    Control = 2,
    Data = 3,
    Calls = 4,
}

impl Track {
    pub const ALL: [Self; 4] = [Self::Heartbeat, Self::Control, Self::Data, Self::Calls];

    pub fn name(self) -> &'static str {
        match self {
            Self::Heartbeat => "heartbeat",
            Self::Control => "control",
            Self::Data => "data",
            Self::Calls => "calls",
        }
    }
}

/// The dialler's first bytes, which are the same in every version.
pub struct Preamble {
    pub version: u16,
    pub lane: u8,
    pub sender: NodeId,
}

impl Preamble {
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut bytes = [0; 11];
        stream.read_exact(&mut bytes).await?;
        let [magic @ .., v0, v1, lane, n0, n1, n2, n3] = bytes;
        if magic != MAGIC {
            return Err(invalid(match magic {
                [0x16, 3, ..] => "it speaks TLS, and this node has no peer_ca",
                _ => "it does not speak Plait's peer protocol",
            }));
        }
        Ok(Self {
            version: u16::from_be_bytes([v0, v1]),
            lane,
            sender: NodeId(u32::from_be_bytes([n0, n1, n2, n3])),
        })
    }
}

/// Follows the preamble on a lane between members.
#[derive(Debug, Encode, Decode)]
pub struct Hello {
    #[n(0)]
    pub cluster: ClusterId,
    #[n(1)]
    pub receiver: NodeId,
    #[n(2)]
    pub sender: Identity,
    #[n(3)]
    pub advertise: String,
}

/// The listener's one answer.
#[derive(Debug, Encode, Decode)]
pub enum Answer {
    #[n(0)]
    Refused(#[n(0)] String),
    #[n(1)]
    Welcome(#[n(0)] Identity),
    #[n(2)]
    Disowned(#[n(0)] Verdict),
    /// The refusal will pass by itself.
    #[n(3)]
    NotNow(#[n(0)] String),
    #[n(4)]
    Greeting(#[cbor(n(0), with = "minicbor::bytes")] Vec<u8>),
    /// The listener's oldest and newest versions, which do not take in the dialler's. It is the
    /// same in every version.
    #[n(5)]
    Speaks(#[n(0)] u16, #[n(1)] u16),
}

/// Dials in our newest version, and if that is turned down, in the newest that both ends speak.
pub async fn agree<T, F: Future<Output = io::Result<(T, Answer)>>>(
    ours: RangeInclusive<u16>,
    dial: impl Fn(u16) -> F,
) -> io::Result<(T, Answer)> {
    let (our_oldest, our_newest) = ours.into_inner();
    let (oldest, newest) = match dial(our_newest).await? {
        (_, Answer::Speaks(oldest, newest)) => (oldest, newest),
        answered => return Ok(answered),
    };
    if (our_oldest..our_newest).contains(&newest) {
        return dial(newest).await;
    }
    let problem = format!(
        "it speaks peer protocols {oldest} to {newest}, and this node {our_oldest} to \
         {our_newest}; upgrade the older of the two"
    );
    Err(io::Error::new(io::ErrorKind::PermissionDenied, problem))
}

/// Connects, and sends the preamble and the first frame.
pub async fn open(
    tls: &Tls,
    address: &str,
    version: u16,
    lane: u8,
    sender: NodeId,
    first: &[u8],
) -> io::Result<Stream> {
    let (version, sender) = (version.to_be_bytes(), sender.0.to_be_bytes());
    let first = frame(first, MAX_HANDSHAKE_BYTES)?;
    let opening = [&MAGIC[..], &version, &[lane], &sender, &first].concat();
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let mut stream = tls.connect(socket).await?;
    stream.write_all(&opening).await?;
    stream.flush().await?;
    Ok(stream)
}

pub async fn write_answer(stream: &mut Stream, answer: &Answer) -> io::Result<()> {
    let answer = frame(&encode(answer), MAX_ANSWER_BYTES)?;
    stream.write_all(&answer).await?;
    stream.flush().await
}

pub async fn read_answer(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Answer> {
    decode(&read_up_to(stream, MAX_ANSWER_BYTES).await?)
}

/// Reads one frame of a handshake, and not a byte beyond it.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    read_up_to(stream, MAX_HANDSHAKE_BYTES).await
}

async fn read_up_to(
    stream: &mut (impl AsyncRead + Unpin),
    limit_bytes: usize,
) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    let mut body = vec![0; check_length(length as usize, limit_bytes)?];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

fn frame(body: &[u8], limit_bytes: usize) -> io::Result<Vec<u8>> {
    let length = check_length(body.len(), limit_bytes)? as u32;
    Ok([&length.to_be_bytes(), body].concat())
}

pub fn check_length(length: usize, limit: usize) -> io::Result<usize> {
    if length > limit {
        let problem = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(invalid(problem));
    }
    Ok(length)
}

pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("writing to a vector cannot fail")
}

pub fn decode<'a, T: Decode<'a, ()>>(bytes: &'a [u8]) -> io::Result<T> {
    minicbor::decode(bytes).map_err(|error| invalid(format!("a message is malformed: {error}")))
}

pub fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(late()))
}
