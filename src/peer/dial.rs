//! The sending end of a lane.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::AsyncReadExt;

use super::keep_alive::Silence;
use super::link::Link;
use super::mesh::{Attachment, Mesh, Severed};
use super::wire::{self, Answer, GREETING_LANE, HANDSHAKE_TIMEOUT, Hello, Track, VERSIONS};
use crate::ids::NodeId;
use crate::tls::{Stream, Tls};

const MIN_REDIAL: Duration = Duration::from_millis(10);
const MAX_REDIAL: Duration = Duration::from_millis(500);
/// A greeter may have to wait for the controller.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends one request of up to 64 KiB to `host:port` on a connection of its own, and returns the
/// reply. Gives up after 2 s without a connection, or 10 s without a reply.
pub async fn greet(tls: &Tls, address: &str, request: Bytes) -> io::Result<Bytes> {
    let (nobody, request) = (NodeId::default(), &request[..]);
    let dial = |version: u16| async move {
        let opening = wire::open(tls, address, version, GREETING_LANE, nobody, request);
        let mut stream = wire::within(HANDSHAKE_TIMEOUT, opening).await?;
        let answer = wire::within(GREETING_TIMEOUT, wire::read_answer(&mut stream)).await?;
        io::Result::Ok(((), answer))
    };
    match wire::agree(VERSIONS, dial).await?.1 {
        Answer::Greeting(reply) => Ok(reply.into()),
        other => Err(refusal(other)),
    }
}

/// Dials, writes and dials again, for as long as the mesh runs.
pub async fn keep_connected(mesh: Arc<Mesh>, link: Arc<Link>, track: Track) {
    let mut addresses = link.address.subscribe();
    let mut pause = MIN_REDIAL;
    while mesh.keeps(&link) {
        let address = addresses.borrow_and_update().clone();
        match wire::within(
            HANDSHAKE_TIMEOUT,
            connect(&mesh, link.node, track, &address),
        )
        .await
        {
            Ok((stream, attachment, severed)) => {
                let began = Instant::now();
                let outcome = send(stream, &attachment, severed).await;
                attachment.end(outcome);
                if began.elapsed() > MAX_REDIAL {
                    pause = MIN_REDIAL;
                }
            }
            Err(error) => note_failure(&mesh, link.node, track, &address, &error),
        }
        match tokio::time::timeout(pause, addresses.changed()).await {
            Ok(_) => pause = MIN_REDIAL,
            Err(_) => pause = MAX_REDIAL.min(pause * 2),
        }
    }
}

async fn connect(
    mesh: &Arc<Mesh>,
    node: NodeId,
    track: Track,
    address: &str,
) -> io::Result<(Stream, Attachment, Severed)> {
    if mesh.link(node).is_some_and(|link| link.is_cut()) {
        return Err(io::ErrorKind::HostUnreachable.into());
    }
    let hello = wire::encode(&Hello {
        cluster: mesh.options.cluster,
        receiver: node,
        sender: mesh.me,
        advertise: mesh.options.advertise.clone(),
    });
    let (tls, me, hello) = (&mesh.options.tls, mesh.me.node, &hello[..]);
    let dial = |version: u16| async move {
        let mut stream = wire::open(tls, address, version, track as u8, me, hello).await?;
        let answer = wire::read_answer(&mut stream).await?;
        io::Result::Ok((stream, answer))
    };
    let (stream, answer) = wire::agree(VERSIONS, dial).await?;
    match answer {
        Answer::Welcome(peer) if peer.node == node => {
            let (attachment, severed) = mesh.attach(peer, track, None).map_err(refusal)?;
            Ok((stream, attachment, severed))
        }
        Answer::Disowned(verdict) => {
            mesh.change(|state| state.liveness.disown(node, verdict));
            Err(io::Error::other("it has disowned this node"))
        }
        other => Err(refusal(other)),
    }
}

fn refusal(answer: Answer) -> io::Error {
    let denied = |why: String| io::Error::new(io::ErrorKind::PermissionDenied, why);
    match answer {
        Answer::Refused(why) => denied(why),
        Answer::Disowned(verdict) => denied(verdict.to_string()),
        Answer::NotNow(why) => io::Error::other(why),
        Answer::Welcome(_) | Answer::Greeting(_) | Answer::Speaks(..) => {
            wire::invalid("its answer makes no sense")
        }
    }
}

fn note_failure(mesh: &Mesh, node: NodeId, track: Track, address: &str, error: &io::Error) {
    // The other lanes would only repeat what this one finds.
    if track != Track::Heartbeat {
        return;
    }
    let problem = format!("dialling {address}: {error}");
    let mut state = mesh.state.lock();
    let noted = &mut state.routes.entry(node).or_default().dial_error;
    let is_news = noted.replace(problem.clone()).as_ref() != Some(&problem);
    drop(state);
    if is_news
        && matches!(
            error.kind(),
            io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData
        )
    {
        tracing::warn!(peer = node.0, problem, "cannot work with a peer");
    }
}

async fn send(stream: Stream, attachment: &Attachment, severed: Severed) -> io::Result<()> {
    let outbox = attachment.link.outbox(attachment.track);
    let (mut reader, writer) = tokio::io::split(stream);
    let silence = Silence::default();
    let hear_keep_alives = async {
        loop {
            silence.note_read(reader.read(&mut [0; 64]).await?)?;
        }
    };
    let keep_alive = || {
        if attachment.track != Track::Heartbeat {
            outbox.keep_alive();
        }
    };
    tokio::select! {
        biased;
        _ = severed => Ok(()),
        outcome = hear_keep_alives => outcome,
        outcome = silence.watch(keep_alive) => outcome,
        outcome = outbox.write_to(writer) => outcome,
    }
}
