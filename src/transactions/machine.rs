//! A coordinator as a replicated state machine.
//!
//! An entry is a run of CBOR items: an id, an array of its records, the next id, and so on. In a
//! checkpoint the id is the key, and the value is the array that would make it from nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decoder, decode};
use parking_lot::RwLock;

use super::rules::Edit;
use super::state::Record;
use super::{Action, Denial, Ending, Grant, State, Transactor};
use crate::ids::{ProducerId, Timestamp};
use crate::record::Marker;
use crate::replica::{Draft, Machine, to_cbor};
use crate::storage::{Entry, KeyChange};

/// An action on an id, with what the leader's node knows and the state does not.
#[derive(Clone, Debug)]
pub struct Request {
    pub id: Arc<str>,
    pub action: Action,
    pub now: Timestamp,
    /// This marker, and those before it, are written everywhere. Saying so needs no entry of its
    /// own while the producer is busy.
    pub written: Option<Marker>,
    /// A producer id that nobody has.
    pub spare: Option<ProducerId>,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub outcome: Result<Grant, Denial>,
    /// Whatever the outcome, these are decided, and are to be written.
    pub endings: Vec<Ending>,
    /// The request ended a transaction, and whether by committing it.
    pub ended: Option<bool>,
}

/// The applied state, which other threads read in place. Nothing is applied meanwhile.
pub type Applied = RwLock<State>;

#[derive(Default)]
pub struct Coordinator {
    applied: Arc<Applied>,
    /// On the leader, the state once its drafts are applied.
    drafted: Option<State>,
    changed: BTreeSet<Arc<str>>,
}

fn key(id: &str) -> Bytes {
    Bytes::copy_from_slice(id.as_bytes())
}

fn value(transactor: &Transactor) -> Bytes {
    to_cbor(&transactor.records())
}

fn replay(state: &mut State, id: &Arc<str>, records: &mut Decoder) -> Result<(), decode::Error> {
    for record in records.array_iter::<Record>()? {
        state.replay(id, record?);
    }
    Ok(())
}

impl Machine for Coordinator {
    type Request = Request;
    type Reply = Reply;
    type View = Arc<Applied>;

    const HOLDS_RECORDS: bool = false;
    const FOLLOWERS_ACT: bool = false;

    fn restore(keys: &[(Bytes, Bytes)]) -> Result<Self, String> {
        let mut state = State::default();
        for (key, value) in keys {
            let id = str::from_utf8(key)
                .map_err(|_| format!("a transaction coordinator has the unknown key {key:?}"))?;
            replay(&mut state, &id.into(), &mut Decoder::new(value))
                .map_err(|error| format!("transactional id {id:?} cannot be read: {error}"))?;
        }
        Ok(Self {
            applied: Arc::new(RwLock::new(state)),
            ..Self::default()
        })
    }

    fn dump(&self) -> Vec<(Bytes, Bytes)> {
        let state = self.applied.read();
        let all = state.all();
        all.map(|(id, known)| (key(id), value(known))).collect()
    }

    fn take_changes(&mut self) -> Vec<KeyChange> {
        let (state, changed) = (self.applied.read(), std::mem::take(&mut self.changed));
        let change = |id: &Arc<str>| (key(id), state.get(id).map(|known| value(known)));
        changed.iter().map(change).collect()
    }

    fn apply(&mut self, entry: &Entry) {
        // Skipping it would leave this node with a state that no other has.
        let later = "a transaction has a record from a later release; upgrade this node";
        let (mut state, mut items) = (self.applied.write(), Decoder::new(&entry.payload));
        while items.position() < entry.payload.len() {
            let id: Arc<str> = items.str().expect(later).into();
            replay(&mut state, &id, &mut items).expect(later);
            self.changed.insert(id);
        }
    }

    fn decide(&mut self, request: Request, draft: &mut Draft) -> Reply {
        let state = (self.drafted).get_or_insert_with(|| self.applied.read().clone());
        let mut edit = Edit {
            state,
            id: &request.id,
            now: request.now,
            spare: request.spare,
            records: Vec::new(),
        };
        if let Some(written) = request.written {
            edit.settle(written);
        }
        let (outcome, records) = (edit.handle(request.action), edit.records);
        if !records.is_empty() {
            draft.shared_command(&[to_cbor(&&*request.id), to_cbor(&records)].concat());
        }
        let known = state.get(&request.id);
        Reply {
            outcome,
            endings: known.map_or(Vec::new(), |known| known.endings.clone()),
            ended: records.iter().find_map(|record| match record {
                Record::End(marker) => Some(marker.commits),
                _ => None,
            }),
        }
    }

    fn forget_drafts(&mut self) {
        self.drafted = None;
    }

    fn view(&self) -> Self::View {
        self.applied.clone()
    }
}
