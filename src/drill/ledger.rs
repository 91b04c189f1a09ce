//! This node's vote on the log of the latest drill, kept in a file of its own so that it does not
//! depend on the journal that a drill may be slowing.

use std::path::PathBuf;

use minicbor::{Decode, Encode};
use parking_lot::Mutex;

use super::messages::Packed;
use crate::paxos::log::{Acceptor, Reply, Request};
use crate::replica::to_cbor;
use crate::storage::note;

pub const FILE: &str = "drill";

/// A later drill's log replaces it, and an earlier drill's gets no more votes.
#[derive(Clone, Default, Encode, Decode)]
struct Stored {
    #[n(0)]
    drill: u64,
    #[n(1)]
    acceptor: Acceptor<Packed>,
}

pub(super) struct Ledger {
    path: PathBuf,
    /// Only ever what is on disk.
    stored: Mutex<Stored>,
    /// Held from a vote to its sync, so that no reply overtakes the promise before it.
    turn: tokio::sync::Mutex<()>,
}

impl Ledger {
    /// A damaged file counts as none. At worst, that costs one drill its report.
    pub fn open(data_dir: &std::path::Path) -> Self {
        let path = data_dir.join(FILE);
        let bytes = note::read(&path).ok().flatten();
        let stored = bytes.and_then(|bytes| minicbor::decode(&bytes).ok());
        Self {
            path,
            stored: Mutex::new(stored.unwrap_or_default()),
            turn: tokio::sync::Mutex::new(()),
        }
    }

    /// The last drill whose beginning it has accepted, or 0.
    pub fn last_drill(&self) -> u64 {
        let stored = self.stored.lock();
        let has_begun = stored.acceptor.values().next().is_some();
        if has_begun { stored.drill } else { 0 }
    }

    /// What it has accepted of a drill. The last entry may not have been chosen.
    pub fn entries(&self, drill: u64) -> Vec<Packed> {
        let stored = self.stored.lock();
        let values = stored.acceptor.values().filter(|_| stored.drill == drill);
        values.cloned().collect()
    }

    /// The caller must not drop this before it has finished.
    pub async fn vote(
        &self,
        drill: u64,
        request: Request<Packed>,
    ) -> Result<Reply<Packed>, String> {
        let _turn = self.turn.lock().await;
        let mut next = self.stored.lock().clone();
        if drill < next.drill {
            return Err(format!("drill {} has begun since", next.drill));
        }
        if drill > next.drill {
            (next.drill, next.acceptor) = (drill, Acceptor::default());
        }
        let reply = next.acceptor.answer(request);
        if !matches!(reply, Reply::Rejected(_)) {
            let (path, bytes) = (self.path.clone(), to_cbor(&next));
            let written = tokio::task::spawn_blocking(move || note::write(&path, &bytes)).await;
            let written = written.unwrap_or_else(|error| Err(error.into()));
            written.map_err(|error| format!("cannot write {}: {error}", self.path.display()))?;
            *self.stored.lock() = next;
        }
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::paxos::{Ballot, Proposal};

    #[tokio::test]
    async fn a_vote_outlives_the_process_and_a_later_drill_ends_the_earlier() {
        let folder = tempfile::tempdir().unwrap();
        let ballot = |round| Ballot { round, proposer: 3 };
        let (ballot, lower, value) = (ballot(2), ballot(1), Packed(vec![9]));
        let accept = Request::Accept(0, Proposal { ballot, value });
        Ledger::open(folder.path()).vote(7, accept).await.unwrap();
        let stored = note::read(&folder.path().join(FILE)).unwrap().unwrap();
        assert_eq!(
            stored,
            b"\x82\x07\x82\x82\x02\x03\xa1\x00\x82\x82\x02\x03\x41\x09"
        );

        let ledger = Ledger::open(folder.path());
        assert_eq!((ledger.last_drill(), ledger.entries(7).len()), (7, 1));
        let reply = ledger.vote(7, Request::Prepare(lower)).await;
        assert!(matches!(reply, Ok(Reply::Rejected(promised)) if promised == ballot));
        ledger.vote(8, Request::Prepare(lower)).await.unwrap();
        assert!(ledger.vote(7, Request::Prepare(ballot)).await.is_err());
    }
}
