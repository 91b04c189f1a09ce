//! The receiving end of a lane.

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::Notify;

use super::inbox::Inbox;
use super::keep_alive::Silence;
use super::link::lane_counter;
use super::liveness::Heartbeat;
use super::mesh::{Attachment, Severed};
use super::wire::{self, Track};
use super::{Host, calls};
use crate::ids::Moment;
use crate::tls::Stream;

/// Serves a connection on the runtime that polls this, until it ends.
pub async fn serve(mut stream: Stream, attachment: Attachment, severed: Severed) {
    let serving = async {
        stream.move_here()?;
        stream.trust();
        let (reader, writer) = tokio::io::split(stream);
        let (silence, due) = (Silence::default(), Notify::new());
        tokio::select! {
            biased;
            _ = severed => Ok(()),
            outcome = silence.watch(|| due.notify_one()) => outcome,
            // If this fails the connection is dead, which the reader will see.
            Ok(()) = send_keep_alives(writer, &due) => Ok(()),
            outcome = read(reader, &attachment, &silence) => outcome,
        }
    };
    let outcome = serving.await;
    attachment.end(outcome);
}

async fn send_keep_alives(mut socket: WriteHalf<Stream>, due: &Notify) -> io::Result<()> {
    loop {
        due.notified().await;
        socket.write_all(&[0]).await?;
        socket.flush().await?;
    }
}

async fn read(
    socket: ReadHalf<Stream>,
    attachment: &Attachment,
    silence: &Silence,
) -> io::Result<()> {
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
