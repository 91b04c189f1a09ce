//! TLS on every port, from files that may be replaced while the node runs. Uses only `config`.
//!
//! A certificate from `peer_ca` makes its holder a node, and one from `tls_client_ca` names a
//! user. The configurations that rustls is given never change: they look up the current
//! `material` in each handshake. rustls shakes hands and derives every key, and a `session` seals
//! and opens the records.

mod authority;
mod cipher;
#[doc(hidden)]
pub mod dry_run;
mod handshake;
mod material;
mod session;
mod stream;
mod verify;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;

pub use authority::{Authority, Issued};
use material::Material;
pub use material::provider;
use session::Session;
pub use stream::{Flushing, Stream};
use verify::{NODE_PROTOCOL, Porter};

use crate::config::Security;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Kafka,
    Http,
    Peer,
}

/// Who a client's certificate says that they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Node,
    /// The certificate's common name.
    User(String),
}

/// By default, no port has TLS.
#[derive(Clone, Default)]
pub struct Tls(Option<Arc<Configs>>);

struct Configs {
    material: Arc<ArcSwap<Material>>,
    /// By [`Port`].
    servers: [Option<Arc<ServerConfig>>; 3],
    to_nodes: Option<Arc<ClientConfig>>,
}

impl Tls {
    /// Reads the files, and starts a thread that reads them again when they change.
    pub fn start(security: &Security) -> anyhow::Result<Self> {
        let (for_clients, for_peers) = (security.tls.is_some(), security.peer_tls.is_some());
        if !for_clients && !for_peers {
            return Ok(Self(None));
        }
        let seen = material::fingerprint(security);
        let material = Arc::new(ArcSwap::from_pointee(Material::load(security)?));
        let porter = |port| Arc::new(Porter::new(material.clone(), port, security));
        let server = |port, is_on: bool| is_on.then(|| server(porter(port))).transpose();
        let configs = Configs {
            servers: [
                server(Port::Kafka, for_clients)?,
                server(Port::Http, for_clients)?,
                server(Port::Peer, for_peers)?,
            ],
            to_nodes: for_peers.then(|| client(porter(Port::Peer))).transpose()?,
            material: material.clone(),
        };
        let security = security.clone();
        let named = std::thread::Builder::new().name("plait-tls".into());
        named.spawn(move || keep_fresh(&security, &material, seen))?;
        Ok(Self(Some(Arc::new(configs))))
    }

    pub fn server(&self, port: Port) -> Option<&Arc<ServerConfig>> {
        self.0.as_ref()?.servers[port as usize].as_ref()
    }

    /// For reaching another node's HTTP port as a node, which may do anything there.
    pub fn for_nodes_http(&self) -> Option<ClientConfig> {
        let mut config = ClientConfig::clone(self.0.as_ref()?.to_nodes.as_ref()?);
        config.alpn_protocols = vec![b"http/1.1".into(), NODE_PROTOCOL.into()];
        Some(config)
    }

    /// Shakes hands, if the port has TLS. The caller limits the time.
    pub async fn accept(&self, port: Port, mut socket: TcpStream) -> io::Result<Stream> {
        let Some(config) = self.server(port) else {
            return Ok(Stream::Plain(socket));
        };
        let agreement = Box::pin(handshake::accept(config.clone(), &mut socket)).await?;
        Ok(Stream::Secure(Box::new(Session::new(socket, agreement))))
    }

    /// The same, for a connection to another node's peer port.
    pub async fn connect(&self, mut socket: TcpStream) -> io::Result<Stream> {
        let Some(config) = self.0.as_ref().and_then(|it| it.to_nodes.clone()) else {
            return Ok(Stream::Plain(socket));
        };
        let name = ServerName::from(socket.peer_addr()?.ip());
        let agreement = Box::pin(handshake::connect(config, name, &mut socket)).await?;
        Ok(Stream::Secure(Box::new(Session::new(socket, agreement))))
    }

    /// `chain` is what a client showed in a handshake that passed.
    pub fn holder(&self, chain: Option<&[CertificateDer<'_>]>) -> Option<Holder> {
        self.0.as_ref()?.material.load().holder(chain?)
    }
}

/// The other end does not speak TLS, or has broken its rules.
fn broken(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// Sessions are never resumed, so each connection is judged by the CAs of the moment.
fn server(porter: Arc<Porter>) -> anyhow::Result<Arc<ServerConfig>> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(porter.clone())
        .with_cert_resolver(porter);
    config.ignore_client_order = true;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.enable_secret_extraction = true;
    Ok(Arc::new(config))
}

fn client(porter: Arc<Porter>) -> anyhow::Result<Arc<ClientConfig>> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(porter.clone())
        .with_client_cert_resolver(porter);
    config.resumption = Resumption::disabled();
    config.enable_secret_extraction = true;
    Ok(Arc::new(config))
}

/// Compares contents, since Kubernetes and others replace files by way of links.
fn keep_fresh(security: &Security, material: &ArcSwap<Material>, mut seen: u64) {
    loop {
        std::thread::sleep(LOOK_EVERY);
        let now = material::fingerprint(security);
        if std::mem::replace(&mut seen, now) == now {
            continue;
        }
        let outcome = match Material::load(security) {
            Ok(fresh) => {
                material.store(Arc::new(fresh));
                tracing::info!("reloaded the certificates");
                "done"
            }
            Err(error) => {
                tracing::warn!("keeping the old certificates: {error:#}");
                "failed"
            }
        };
        metrics::counter!("plait_tls_reloads_total", "outcome" => outcome).increment(1);
    }
}
