//! The transport, as the rest of the node uses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::calls::Call;
use super::liveness::Verdict;
use super::mesh::Mesh;
use super::wire::Track;
use super::{CallError, Host, Lane, Outgoing, PeerStatus, Port, SendError, Witness, pulse};
use crate::fault::Vitals;
use crate::ids::{ClusterId, NodeId, Serial};

pub struct Options {
    pub cluster: ClusterId,
    pub node: NodeId,
    /// The serial that this data directory joined with. A higher one supersedes a lower.
    pub serial: Serial,
    pub advertise: String,
    /// The last synced frame when this process started.
    pub recovered_frame: u64,
    pub witnesses: BTreeMap<NodeId, Witness>,
    /// The data lane to a peer accepts a message while less than this waits. More than two peers
    /// divide twice this between them.
    pub queue_bytes: usize,
    /// What may wait in all the control lanes together.
    pub control_bytes: usize,
    /// What the calls to and from all peers may hold together. A fifth more is kept in reserve.
    pub call_bytes: usize,
    pub vitals: Arc<Vitals>,
    pub tls: crate::tls::Tls,
    /// Where the control, data and call lanes run. Heartbeats have the port's thread.
    pub runtimes: Vec<tokio::runtime::Handle>,
}

/// A handle to the transport. A node is not connected to itself.
#[derive(Clone)]
pub struct Peers {
    pub(super) mesh: Arc<Mesh>,
}

impl Peers {
    /// Makes the handle. Nothing is sent or received before [`Peers::start`].
    pub fn new(options: Options) -> Self {
        let mesh = Arc::new(Mesh::new(options));
        Self { mesh }
    }

    /// Begins to dial and beat, and stops any earlier transport on the port.
    ///
    /// # Panics
    /// If this transport has been started before.
    pub fn start(&self, port: &Port, host: Arc<dyn Host>) {
        let mesh = &self.mesh;
        assert!(mesh.host.set(host.clone()).is_ok(), "started twice");
        mesh.start(port.thread.clone());
        if let Some(earlier) = port.door.mesh.swap(Some(mesh.clone())) {
            earlier.stop();
        }
        port.thread.runtime.spawn(pulse::run(mesh.clone(), host));
    }

    /// Closes every connection for good. Whatever is still queued is dropped.
    pub fn stop(&self) {
        self.mesh.stop();
    }

    /// Names a node to keep connected to. What a node says of itself when it dials in wins over
    /// this, unless `serial` is higher.
    pub fn introduce(&self, node: NodeId, serial: Serial, address: &str) {
        self.mesh.introduce(node, serial, address);
    }

    /// Says where a node is now, on the word of one that is in touch with it. That wins over what
    /// is known here, unless this node is in touch with it too.
    pub fn redirect(&self, node: NodeId, serial: Serial, address: &str) {
        self.mesh.redirect(node, serial, address);
    }

    /// The peers that have dialled this node and are still connected, with the addresses they gave.
    pub fn in_touch(&self) -> Vec<(NodeId, Serial, String)> {
        self.mesh.in_touch()
    }

    /// Drops a node that was removed with this serial, and tells it so if it dials again.
    pub fn forget(&self, node: NodeId, serial: Serial) {
        self.mesh.forget(node, serial);
    }

    /// Queues a message of up to 256 MiB. Once accepted, it arrives or the session ends.
    ///
    /// It takes only a connection, not a session: the peer's session may begin a moment before this
    /// node's, and a reply sent in that moment must not be dropped.
    pub fn send(&self, to: NodeId, lane: Lane, message: Outgoing) -> Result<(), SendError> {
        let links = self.mesh.links.load();
        let link = links.get(&to).ok_or(SendError::NotConnected)?;
        match lane {
            Lane::Data => link.outbox(Track::Data).push(message),
            Lane::Control => {
                self.mesh.make_room_for_control();
                link.outbox(Track::Control).push(message).map_err(|error| {
                    if error == SendError::Full {
                        self.mesh.sever(to, Track::Control);
                    }
                    SendError::NotConnected
                })
            }
        }
    }

    /// Waits until the data lane to a node is under half full, or is not connected.
    pub async fn room(&self, to: NodeId) {
        if let Some(link) = self.mesh.link(to) {
            link.outbox(Track::Data).room().await;
        }
    }

    /// Fails as soon as the session ends. Dropping the future forgets the call.
    pub async fn call(&self, to: NodeId, request: Outgoing) -> Result<Bytes, CallError> {
        let call = self.begin_call(to).ok_or(CallError::NotSent)?;
        call.make(request).await
    }

    fn begin_call(&self, to: NodeId) -> Option<Call> {
        let link = self.mesh.link(to)?;
        // Held until the call is entered, so that the session's end cannot miss it.
        let state = self.mesh.state.lock();
        Call::begin(link, state.liveness.session(to)?)
    }

    pub fn status(&self, node: NodeId) -> PeerStatus {
        let state = self.mesh.state.lock();
        let mut status = state.liveness.status(node);
        let dial_error = state
            .routes
            .get(&node)
            .and_then(|it| it.dial_error.as_ref());
        if let (Some(problem), Some(dial_error)) = (&mut status.problem, dial_error) {
            *problem = format!("{problem} ({dial_error})");
        }
        status
    }

    /// Whether this node has learnt that the cluster has removed it.
    pub fn is_removed(&self) -> bool {
        self.mesh.state.lock().liveness.verdict() == Some(Verdict::Removed)
    }

    pub fn witnesses(&self) -> BTreeMap<NodeId, Witness> {
        self.mesh.state.lock().liveness.witnesses().clone()
    }
}
