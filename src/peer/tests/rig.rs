//! Nodes on loopback, and a relay that can drop one lane.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::fault::Vitals;
use crate::ids::{ClusterId, NodeId, Serial};
use crate::peer::{Disowned, Host, Options, Outgoing, Peers, Port, SessionId, Sessions};

pub const ONE: NodeId = NodeId(1);
pub const TWO: NodeId = NodeId(2);
pub const QUEUE_BYTES: usize = 1 << 20;

/// Echoes calls, except `hang`, `panic` and `large`. Refuses the message `poison`.
#[derive(Default)]
pub struct Recorder {
    pub received: Mutex<Vec<Bytes>>,
    pub sessions: Mutex<Arc<Sessions>>,
    pub disowned: Mutex<Vec<Disowned>>,
    pub frame: AtomicU64,
    pub clogged: watch::Sender<bool>,
    pub calls: AtomicUsize,
}

impl Host for Recorder {
    fn receive(&self, _: NodeId, message: Bytes) -> Result<(), String> {
        if message == "poison" {
            return Err("poisoned".into());
        }
        self.received.lock().push(message);
        Ok(())
    }

    fn room(&self) -> BoxFuture<'_, ()> {
        let mut clogged = self.clogged.subscribe();
        Box::pin(async move { drop(clogged.wait_for(|clogged| !clogged).await) })
    }

    fn answer(&self, _: NodeId, request: Bytes) -> BoxFuture<'static, Outgoing> {
        self.calls.fetch_add(1, SeqCst);
        Box::pin(async move {
            assert_ne!(request, "panic");
            if request.starts_with(b"hang") {
                std::future::pending::<()>().await;
            }
            if request == "large" {
                return by_reference(vec![0; 1 << 20]);
            }
            by_reference(request)
        })
    }

    fn sessions_changed(&self, sessions: Arc<Sessions>) {
        *self.sessions.lock() = sessions;
    }

    fn disowned(&self, why: Disowned) {
        self.disowned.lock().push(why);
    }

    fn synced_frame(&self) -> u64 {
        self.frame.load(SeqCst)
    }

    fn is_ready(&self) -> bool {
        true
    }
}

pub struct Node {
    pub peers: Peers,
    pub host: Arc<Recorder>,
    pub vitals: Arc<Vitals>,
    pub address: String,
}

impl Node {
    pub fn start(node: NodeId) -> Self {
        Self::start_with(node, |_| {})
    }

    pub fn start_with(node: NodeId, adjust: impl FnOnce(&mut Options)) -> Self {
        let (port, address) = open_port();
        let vitals = Arc::new(Vitals::default());
        let mut options = Options {
            cluster: ClusterId([1; 16]),
            node,
            serial: Serial(1),
            advertise: address.clone(),
            recovered_frame: 0,
            witnesses: BTreeMap::new(),
            queue_bytes: QUEUE_BYTES,
            control_bytes: 64 << 20,
            call_bytes: 160 << 20,
            vitals: vitals.clone(),
            tls: Default::default(),
            runtimes: vec![tokio::runtime::Handle::current()],
        };
        adjust(&mut options);
        let (peers, host) = (Peers::new(options), Arc::new(Recorder::default()));
        peers.start(&port, host.clone());
        Self {
            peers,
            host,
            vitals,
            address,
        }
    }

    pub fn dial(&self, node: NodeId, address: &str) {
        self.peers.introduce(node, Serial(1), address);
    }

    pub fn session(&self, peer: NodeId) -> Option<SessionId> {
        self.host.sessions.lock().trusted.get(&peer).copied()
    }

    pub async fn complains_of(&self, peer: NodeId, words: &str) {
        until(|| {
            self.peers
                .status(peer)
                .problem
                .is_some_and(|it| it.contains(words))
        })
        .await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.peers.stop();
    }
}

/// Opens a port whose greeter echoes.
pub fn open_port() -> (Port, String) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let port = Port::open(
        listener,
        Arc::new(|request| Box::pin(async { request })),
        Default::default(),
    );
    (port.unwrap(), address)
}

/// Two nodes in session. Only the first is told of the other.
pub async fn pair() -> (Node, Node) {
    let (one, two) = (Node::start(ONE), Node::start(TWO));
    one.dial(TWO, &two.address);
    sessions(&one, &two).await;
    (one, two)
}

/// Waits for a session at both ends.
pub async fn sessions(one: &Node, two: &Node) -> (SessionId, SessionId) {
    let both = || one.session(TWO).zip(two.session(ONE));
    until(|| both().is_some()).await;
    both().unwrap()
}

/// Waits until both ends have a session other than the one that they had.
pub async fn renewal(one: &Node, two: &Node, old: (SessionId, SessionId)) {
    let both = || one.session(TWO).zip(two.session(ONE));
    until(|| both().is_some_and(|new| new.0 != old.0 && new.1 != old.1)).await;
}

pub async fn until(mut reached: impl FnMut() -> bool) {
    let waiting = async {
        while !reached() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(30), waiting).await;
    outcome.expect("the condition never came");
}

pub fn by_reference(payload: impl Into<Bytes>) -> Outgoing {
    Outgoing {
        head: Vec::new(),
        payloads: vec![payload.into()],
    }
}

/// Passes connections on to `target`. Sending a lane's number stops its present connections from
/// carrying anything, without closing them.
pub async fn relay(listener: TcpListener, target: String, drops: watch::Receiver<u8>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (target, mut drops) = (target.clone(), drops.clone());
        drops.mark_unchanged();
        tokio::spawn(async move {
            let mut opening = [0; 7];
            near.read_exact(&mut opening).await?;
            let mut far = TcpStream::connect(target).await?;
            far.write_all(&opening).await?;
            let dropped =
                async { while drops.changed().await.is_ok() && *drops.borrow() != opening[6] {} };
            tokio::select! {
                outcome = tokio::io::copy_bidirectional(&mut near, &mut far) => outcome,
                () = dropped => std::future::pending().await,
            }
        });
    }
}
