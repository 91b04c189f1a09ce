//! The peer port: its thread, and the handshake of whoever dials in.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::dial::GREETING_TIMEOUT;
use super::mesh::{Attachment, Mesh, Severed};
use super::receive;
use super::wire::{
    self, Answer, GREETING_LANE, HANDSHAKE_TIMEOUT, Hello, Preamble, Track, VERSIONS,
};
use crate::ids::NodeId;
use crate::tls::{self, Tls};

/// Connections that have not finished a handshake or a greeting. A newer one evicts the oldest.
pub const MAX_STRANGERS: usize = 128;
const MAX_REMEMBERED_COMPLAINTS: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);

/// Answers a node that may not be a member yet, in up to 15 MiB. It runs on the thread that beats,
/// so it must not block.
pub type Greeter = Arc<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// The peer port. It serves greetings at once, and members once [`super::Peers::start`] has run.
///
/// It closes when this is dropped and the transport, if started, has stopped.
pub struct Port {
    pub(super) thread: Arc<PortThread>,
    pub(super) door: Arc<Door>,
}

/// Dropping it ends the thread.
pub struct PortThread {
    pub runtime: Handle,
    _keep_running: oneshot::Sender<()>,
}

pub struct Door {
    pub mesh: ArcSwapOption<Mesh>,
    greeter: Greeter,
    tls: Tls,
    complaints: Mutex<BTreeSet<String>>,
}

impl Port {
    /// Takes a bound listener, and starts the thread that accepts and beats.
    pub fn open(listener: std::net::TcpListener, greeter: Greeter, tls: Tls) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let registered = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)
        };
        let listener = match registered {
            Ok(listener) => listener,
            Err(error) => {
                // A plain drop would panic if the caller is itself asynchronous.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let door = Arc::new(Door {
            mesh: ArcSwapOption::empty(),
            greeter,
            tls,
            complaints: Mutex::default(),
        });
        let (_keep_running, ended) = oneshot::channel();
        let thread = Arc::new(PortThread {
            runtime: runtime.handle().clone(),
            _keep_running,
        });
        runtime.spawn(door.clone().accept(listener));
        let named = std::thread::Builder::new().name("plait-peer".into());
        named.spawn(move || runtime.block_on(ended))?;
        Ok(Self { thread, door })
    }
}

impl Door {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut strangers: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let accepted = listener.accept().await;
            strangers.retain(|stranger| !stranger.is_finished());
            if (accepted.is_err() || strangers.len() >= MAX_STRANGERS)
                && let Some(oldest) = strangers.pop_front()
            {
                oldest.abort();
            }
            match accepted {
                Ok((stream, from)) => {
                    strangers.push_back(tokio::spawn(self.clone().meet(stream, from.ip())));
                    // Lets a burst of honest diallers finish before they can be evicted.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    self.complain(format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn meet(self: Arc<Self>, stream: TcpStream, from: IpAddr) {
        if let Err(error) = self.shake_hands(stream, from).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            self.refuse(from, &error.to_string());
        }
    }

    async fn shake_hands(&self, socket: TcpStream, from: IpAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let accepting = self.tls.accept(tls::Port::Peer, socket);
        let mut stream = wire::within(HANDSHAKE_TIMEOUT, accepting).await?;
        let preamble = wire::within(HANDSHAKE_TIMEOUT, Preamble::read(&mut stream)).await?;
        let first = wire::within(HANDSHAKE_TIMEOUT, wire::read_frame(&mut stream)).await;
        let mut admitted = None;
        let answer = if !VERSIONS.contains(&preamble.version) {
            Answer::Speaks(*VERSIONS.start(), *VERSIONS.end())
        } else if preamble.lane == GREETING_LANE {
            let reply = (self.greeter)(first?.into());
            wire::within(GREETING_TIMEOUT, async {
                Ok(Answer::Greeting(reply.await.into()))
            })
            .await?
        } else if self.is_cut_from(preamble.sender) {
            return Ok(());
        } else {
            match self.admit(&preamble, wire::decode(&first?)?) {
                Ok(entry) => Answer::Welcome(admitted.insert(entry).0.mesh.me),
                Err(objection) => objection,
            }
        };
        match &answer {
            Answer::Refused(why) => self.refuse(from, why),
            Answer::Disowned(why) => self.refuse(from, &format!("node {}: {why}", preamble.sender)),
            // A newer node may yet dial again in a version that this one speaks.
            Answer::Speaks(oldest, newest) => self.complain(format!(
                "{from} dialled in peer protocol {}, and this node speaks {oldest} to {newest}",
                preamble.version
            )),
            Answer::Welcome(_) | Answer::NotNow(_) | Answer::Greeting(_) => {}
        }
        wire::within(HANDSHAKE_TIMEOUT, wire::write_answer(&mut stream, &answer)).await?;
        if let Some((attachment, severed)) = admitted {
            let (mesh, here) = (attachment.mesh.clone(), Handle::current());
            let runtime = mesh.runtime(attachment.link.node, attachment.track, &here);
            runtime.spawn(receive::serve(stream, attachment, severed));
        }
        Ok(())
    }

    fn is_cut_from(&self, node: NodeId) -> bool {
        let link = self.mesh.load_full().and_then(|mesh| mesh.link(node));
        link.is_some_and(|link| link.is_cut())
    }

    fn admit(&self, preamble: &Preamble, hello: Hello) -> Result<(Attachment, Severed), Answer> {
        let Some(mesh) = self.mesh.load_full() else {
            return Err(Answer::NotNow("the node is starting".into()));
        };
        let (me, cluster, sender) = (mesh.me.node, mesh.options.cluster, preamble.sender);
        let track = Track::ALL.into_iter().find(|it| *it as u8 == preamble.lane);
        Err(Answer::Refused(match track {
            None => format!("there is no lane {}", preamble.lane),
            Some(_) if hello.cluster != cluster => format!(
                "node {sender} is of cluster {}, and node {me} of cluster {cluster}",
                hello.cluster
            ),
            Some(_) if hello.receiver != me => format!(
                "node {sender} dialled node {}, and reached node {me}",
                hello.receiver
            ),
            Some(_) if hello.sender.node != sender => format!("node {sender} gave two ids"),
            Some(_) if sender == me => format!("both ends have node id {me}"),
            Some(track) => return mesh.attach(hello.sender, track, Some(&hello.advertise)),
        }))
    }

    fn refuse(&self, from: IpAddr, why: &str) {
        metrics::counter!("plait_peer_refusals_total").increment(1);
        self.complain(format!("refused a connection from {from}: {why}"));
    }

    /// Logs each problem once, since a dialler keeps trying.
    fn complain(&self, problem: String) {
        let mut complaints = self.complaints.lock();
        if complaints.len() >= MAX_REMEMBERED_COMPLAINTS {
            complaints.clear();
        }
        if !complaints.contains(&problem) {
            tracing::warn!(problem, "trouble at the peer port");
            complaints.insert(problem);
        }
    }
}
