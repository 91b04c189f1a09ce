//! The receiving end of a lane.

use std::io;

use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

use super::inbox::Inbox;
use super::keep_alive::Silence;
use super::link::lane_counter;
use super::liveness::Heartbeat;
use super::mesh::{Attachment, Severed};
use super::wire::{self, Track};
use super::{Host, calls};
use crate::ids::Moment;

/// Serves a connection on the runtime that polls this, until it ends.
pub async fn serve(stream: std::net::TcpStream, attachment: Attachment, severed: Severed) {
    let serving = async {
        let mut stream = TcpStream::from_std(stream)?;
        let (reader, writer) = stream.split();
        let silence = Silence::default();
        // If this fails the connection is dead or clogged, which the reader or the peer will see.
        let keep_alive = || drop(writer.try_write(&[0]));
        tokio::select! {
            biased;
            _ = severed => Ok(()),
            outcome = silence.watch(keep_alive) => outcome,
            outcome = read(reader, &attachment, &silence) => outcome,
        }
    };
    let outcome = serving.await;
    attachment.end(outcome);
}

async fn read(socket: ReadHalf<'_>, attachment: &Attachment, silence: &Silence) -> io::Result<()> {
    let Some(host) = attachment.mesh.host.get() else {
        return Ok(());
    };
    let (node, track) = (attachment.link.node, attachment.track);
    let received_bytes = lane_counter("plait_peer_received_bytes_total", node, track);
    let mut inbox = Inbox::new(socket, silence, &received_bytes);
    loop {
        if track == Track::Data {
            silence.excuse(host.room()).await;
        }
        inbox.refill().await?;
        while let Some(message) = inbox.next().await? {
            attachment.link.inward.pass().await;
            deliver(attachment, host.as_ref(), message)?;
        }
    }
}

fn deliver(attachment: &Attachment, host: &dyn Host, message: Bytes) -> io::Result<()> {
    let Attachment { mesh, link, .. } = attachment;
    match attachment.track {
        Track::Control | Track::Data => host.receive(link.node, message).map_err(wire::invalid),
        Track::Calls => calls::receive(link, host, message),
        Track::Heartbeat => {
            let heartbeat: Heartbeat = wire::decode(&message)?;
            if heartbeat.from != attachment.peer {
                return Err(wire::invalid("a heartbeat names another sender"));
            }
            mesh.change(|state| state.liveness.receive(heartbeat, Moment::now()));
            Ok(())
        }
    }
}
