//! The node as its transport sees it, and the two ways that it ends without being asked.

use std::os::unix::process::CommandExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::identity::DataDir;
use crate::broker::Broker;
use crate::ids::NodeId;
use crate::peer::{Disowned, Host, Outgoing, Sessions};
use crate::replica::Message;

pub(super) struct NodeHost {
    pub broker: Broker,
    pub dir: Arc<DataDir>,
}

impl Host for NodeHost {
    fn receive(&self, from: NodeId, message: Bytes) -> Result<(), String> {
        let hosted = self.broker.hosted();
        match Message::decode(message).map_err(|error| error.to_string())? {
            Message::Envelope(envelope) => hosted.deliver(envelope),
            Message::Claim(claim) => hosted.site.leaders.change(|known| known.hear(from, claim)),
        }
        Ok(())
    }

    fn room(&self) -> BoxFuture<'_, ()> {
        self.broker.hosted().site.store.room().boxed()
    }

    fn answer(&self, _: NodeId, request: Bytes) -> BoxFuture<'static, Outgoing> {
        let broker = self.broker.clone();
        async move { broker.answer(request).await }.boxed()
    }

    fn sessions_changed(&self, sessions: Arc<Sessions>) {
        self.broker.hosted().sessions_changed(sessions);
    }

    fn disowned(&self, why: Disowned) {
        let why = match why {
            Disowned::Removed => return self.dir.retire(),
            Disowned::WentBackwards { seen_by } => {
                format!("node {seen_by} has seen this node hold more than its disk holds now")
            }
            Disowned::Superseded { told_by } => {
                format!("node {told_by} says that a later data directory has taken this node's id")
            }
        };
        start_afresh(&self.dir, &why);
    }

    fn synced_frame(&self) -> u64 {
        self.broker.hosted().site.store.synced_frame()
    }

    fn is_full(&self) -> bool {
        !self.broker.hosted().site.store.has_space()
    }

    fn is_ready(&self) -> bool {
        self.broker.is_ready()
    }
}

/// Restarts the process as a new incarnation, which refills from its peers before it votes.
pub(super) fn start_afresh(dir: &DataDir, why: &str) -> ! {
    tracing::error!("{why}; restarting to refill from the other nodes");
    if let Err(error) = dir.renounce() {
        halt(&format!("{error:#}"));
    }
    let error = match std::env::current_exe() {
        Ok(program) => std::process::Command::new(program)
            .args(std::env::args_os().skip(1))
            .exec(),
        Err(error) => error,
    };
    halt(&format!("cannot restart by itself: {error}"))
}

/// Stops at once, with no flush, because going on could break a promise.
pub(super) fn halt(why: &str) -> ! {
    tracing::error!("the node is stopping: {why}");
    exit(1)
}

/// Ends the process without running C++ destructors, which RocksDB's threads could trip over.
pub(super) fn exit(code: i32) -> ! {
    // SAFETY: `_exit` takes any status, and touches no memory of this process.
    unsafe { libc::_exit(code) }
}
