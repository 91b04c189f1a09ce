//! What nodes say to each other about drills. Each request is a greeting at the peer port, so it
//! needs no session, and passes the cuts that a drill makes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use minicbor::{Decode, Encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::client::drills::FaultKind;
use crate::ids::{ClusterId, GroupId, NodeId, Offset, Term};
use crate::paxos::{Ballot, lease, log};
use crate::replica::to_cbor;

const MOST_UNPACKED_BYTES: u64 = 16 << 20;

/// Carries a request to the node at a peer address, and brings its reply.
pub type Courier =
    Arc<dyn Fn(String, Vec<u8>) -> BoxFuture<'static, io::Result<Vec<u8>>> + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Contact {
    pub node: NodeId,
    pub peer_address: String,
    pub http_address: String,
}

/// A document as compressed JSON.
#[derive(Clone, Debug, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct Packed(#[cbor(n(0), with = "minicbor::bytes")] pub Vec<u8>);

pub(super) fn pack(document: &impl Serialize) -> Packed {
    let json = serde_json::to_vec(document).expect("documents serialise");
    Packed(zstd::encode_all(&json[..], 1).expect("a vector takes any write"))
}

pub(super) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Option<T> {
    use io::Read;
    let mut json = Vec::new();
    let mut decoder = zstd::Decoder::new(packed).ok()?.take(MOST_UNPACKED_BYTES);
    decoder.read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

/// A number that stands alone is a drill's id.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) enum Request {
    #[n(0)]
    Lease(#[n(0)] lease::Request),
    #[n(1)]
    Log(#[n(0)] u64, #[n(1)] log::Request<Packed>),
    #[n(2)]
    Look(#[n(0)] Option<Subject>),
    /// A packed [`Order`], from the holder of the lease with this ballot.
    #[n(3)]
    Strike(#[n(0)] Ballot, #[n(1)] Packed),
    /// A victim asks the conductor how much longer the fault of a step may last.
    #[n(4)]
    HowLong(#[n(0)] u64, #[n(1)] usize),
    /// The canary writes in the node's own replica, up to an offset.
    #[n(5)]
    Read(#[n(0)] GroupId, #[n(1)] Offset),
    /// The report so far, which only the conductor gives.
    #[n(6)]
    Report(#[n(0)] u64),
    #[n(7)]
    Abort(#[n(0)] u64),
    /// The conductor has given up the lease, and this node is to take it.
    #[n(8)]
    TakeOver,
}

#[derive(Clone, Debug, Encode, Decode)]
pub(super) enum Reply {
    #[n(0)]
    No(#[n(0)] String),
    #[n(1)]
    Done,
    #[n(2)]
    Lease(#[n(0)] lease::Reply),
    #[n(3)]
    Log(#[n(0)] log::Reply<Packed>),
    #[n(4)]
    Look(#[n(0)] Look),
    /// When the fault begins, on the victim's clock.
    #[n(5)]
    Struck(#[n(0)] Duration),
    #[n(6)]
    Left(#[n(0)] Duration),
    /// The offset and id of each.
    #[n(7)]
    Records(#[n(0)] Vec<(Offset, u64)>),
    #[n(8)]
    Report(#[n(0)] Packed),
}

/// What a node's witness is to watch.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(super) struct Subject {
    #[n(0)]
    pub drill: u64,
    #[n(1)]
    pub canary: GroupId,
    #[n(2)]
    pub aim: Option<GroupId>,
    /// How many of its sightings the asker has.
    #[n(3)]
    pub seen: usize,
}

/// How a node is doing.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct Look {
    /// Drawn at random when the process starts.
    #[n(0)]
    pub run: u64,
    /// On its own clock, as the times of its sightings are.
    #[n(1)]
    pub now: Duration,
    #[n(2)]
    pub allows_drills: bool,
    /// It is process 1, which cannot be stopped from within.
    #[n(3)]
    pub is_init: bool,
    #[n(4)]
    pub is_ready: bool,
    /// The first thing that it finds wrong with the cluster.
    #[n(5)]
    pub problem: Option<String>,
    #[n(6)]
    pub trusts: Vec<NodeId>,
    /// It restarted less than a lease ago, and does not vote on leases yet.
    #[n(7)]
    pub sits_out: bool,
    /// The last drill that it has entries of.
    #[n(8)]
    pub last_drill: u64,
    /// The last drill that it was asked to abort.
    #[n(9)]
    pub aborted_drill: u64,
    /// The last drill and step whose fault it has felt.
    #[n(10)]
    pub felt: Option<(u64, usize)>,
    #[n(11)]
    pub sightings: Vec<(Duration, Sighting)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum Sighting {
    /// Its session with a node ended.
    #[n(0)]
    Lost(#[n(0)] NodeId),
    /// In the canary partition, as the next two are.
    #[n(1)]
    Voted(#[n(0)] Term, #[n(1)] NodeId),
    #[n(2)]
    Leads(#[n(0)] Term),
    #[n(3)]
    SteppedDown(#[n(0)] Term),
    #[n(4)]
    Controls(#[n(0)] Term),
    #[n(5)]
    LeadsAim(#[n(0)] Term),
}

/// A fault for the node that gets it to throw on itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Order {
    pub fault: FaultKind,
    pub delay: Duration,
    /// The nodes that are not victims.
    pub others: Vec<NodeId>,
    pub tether: Tether,
}

/// Ties a fault to the lease. The victim keeps asking the conductor how much longer it may last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tether {
    pub cluster: [u8; 16],
    pub conductor_address: String,
    pub drill: u64,
    pub step: usize,
    /// How long it may last without an answer.
    pub granted: Duration,
}

pub(super) async fn send(
    courier: &Courier,
    cluster: ClusterId,
    address: &str,
    request: Request,
    limit: Duration,
) -> io::Result<Reply> {
    let carried = courier(address.into(), to_cbor(&(cluster, request)).into());
    let reply = tokio::time::timeout(limit, carried).await??;
    minicbor::decode(&reply).map_err(|error| io::Error::other(error.to_string()))
}
