//! Wires one node together, from its data directory to its listeners, and keeps its replicas in
//! line with the controller. May use every module but `cli`.

mod arbiters;
mod assembly;
mod chores;
mod doorkeeper;
mod drills;
mod enrolment;
mod first_admin;
mod greeting;
mod host;
mod identity;
mod machines;
mod reconcile;
mod seeds;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

use assembly::Running;
use doorkeeper::Doorkeeper;
pub use drills::keep_vigil;
use identity::DataDir;
pub use identity::was_removed;
pub use reconcile::{Order, Reconciler, controller_write};

use crate::broker::Broker;
use crate::config::Settings;
use crate::drill::Drills;
use crate::kafka::Listeners;
use crate::peer::Port;
use crate::tls::Tls;

const BACKLOG: i32 = 4096;
/// A stop goes ahead after this, even if some leadership could not be handed over.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(10);
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
/// A node that has been removed stays this long to say so, in case that was asked through it.
const FAREWELL: Duration = Duration::from_secs(2);
/// A node that is behind the controller would deny topics that exist, so Kafka clients wait in
/// the backlog until it is ready. Partitions work without a controller, hence the limit.
const READY_LIMIT: Duration = Duration::from_secs(2);

/// Runs a node until it is told to stop. Blocks, and starts its own runtime.
pub fn serve(settings: Settings) -> anyhow::Result<()> {
    // A thread that has panicked leaves its work half done. Stopping is what peers notice soonest.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        host::halt("a thread panicked");
    }));
    actix::System::new().block_on(run(settings))
}

async fn run(settings: Settings) -> anyhow::Result<()> {
    let tls = Tls::start(&settings.security)?;
    let admin = first_admin::read(&settings.security)?;
    let dir = Arc::new(DataDir::open(&settings)?);
    let outside = settings.kafka_outside_listen;
    let kafka = Listeners {
        inside: listen("kafka_listen", settings.kafka_listen)?,
        outside: outside
            .map(|at| listen("kafka_outside_listen", at))
            .transpose()?,
    };
    let http = listen("http_listen", settings.http_listen)?;
    let peer = listen("peer_listen", settings.peer_listen)?;
    let mut told_to_stop = std::pin::pin!(stop_signal()?);

    let slot = Arc::new(OnceLock::<Broker>::new());
    let (stop_http, http_stopped) = oneshot::channel::<()>();
    let stopped = async { drop(http_stopped.await) };
    let hosts = crate::http::Hosts::new(&settings);
    let guard = crate::http::Guard {
        tls: tls.clone(),
        requires_auth: settings.security.requires_auth,
    };
    let door = Doorkeeper::new(&settings, dir.clone(), slot.clone(), tls.clone())?;
    let mut http = actix::spawn(crate::http::serve(
        http,
        hosts,
        guard,
        slot.clone(),
        door.drills.clone(),
        stopped,
    ));
    let port = Port::open(peer, door.greeter(), tls).context("cannot serve the peer port")?;

    let Running { broker, runtimes } = tokio::select! {
        running = assembly::start(&settings, &dir, &door, &port, &slot) => running?,
        () = &mut told_to_stop => return Ok(()),
    };
    let drills = Drills::new(broker.clone(), drills::courier(door.tls.clone()))?;
    door.drills.get_or_init(|| drills);
    actix::spawn(broker.clone().appoint_first_admin(admin));
    actix::spawn(broker.clone().watch_for_revocations());
    let kafka = actix::spawn(serve_kafka(kafka, broker.clone(), runtimes));
    let witnesses = actix::spawn(chores::keep_witnesses(broker.clone(), dir.clone()));
    tokio::select! {
        () = &mut told_to_stop => {}
        () = dir.retired() => {
            tracing::warn!("this node has been removed from its cluster");
            tokio::time::sleep(FAREWELL).await;
        }
        stranger = door.await_foreign_seeds(&broker) => return Err(stranger),
        ended = &mut http => return Err(anyhow::anyhow!("the HTTP server stopped: {ended:?}")),
    }

    tracing::info!("stopping: handing leadership over");
    if timeout(HAND_OVER_LIMIT, broker.hosted().leave())
        .await
        .is_err()
    {
        tracing::warn!("some leadership was not handed over in time");
    }
    broker.stop();
    drop(stop_http);
    let _ = timeout(DRAIN_LIMIT, async { tokio::join!(kafka, http, witnesses) }).await;
    broker.hosted().site.store.close();
    tracing::info!("stopped");
    // RocksDB's threads must not meet the process's teardown, and nothing is left to save.
    host::exit(0)
}

async fn serve_kafka(
    listener: Listeners<TcpListener>,
    broker: Broker,
    runtimes: Vec<tokio::runtime::Handle>,
) {
    broker.until(READY_LIMIT, || broker.is_ready()).await;
    let settings = broker.settings();
    tracing::info!(
        node = settings.node_id.0,
        kafka = settings.kafka_advertise,
        kafka_outside = settings.kafka_outside_advertise,
        http = settings.http_advertise,
        security = settings.security.kafka_protocol(),
        "serving; these are the addresses that clients are told"
    );
    crate::kafka::serve(listener, broker, runtimes).await;
}

fn listen(setting: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        std::io::Result::Ok(socket.into())
    };
    bind().with_context(|| format!("cannot listen on {address}, which is {setting}"))
}

fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
