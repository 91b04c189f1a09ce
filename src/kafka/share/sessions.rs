//! Share sessions: the partitions that each member fetches from this node, and its next epoch.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::GroupId;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::invalid;
use crate::broker::Error;
use crate::kafka::call::Call;
use crate::queues::{Settings, Source};

pub const OPENING: i32 = 0;
pub const CLOSING: i32 = -1;
/// As long as a UUID.
const MEMBER_BYTES: usize = 36;
/// Of all sessions together.
const LIMIT_BYTES: usize = 16 << 20;
const SESSION_BYTES: usize = 512;
const SOURCE_BYTES: usize = 40;
/// A session that has not been used for this long may be closed to make room.
const IDLE: Duration = Duration::from_secs(120);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// Whose session it is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub queue: String,
    /// A hash of the user and the member's id.
    pub worker: u64,
}

impl Owner {
    pub fn of(call: &Call, group: &Option<GroupId>, id: &Option<StrBytes>) -> Result<Self, Error> {
        let queue = group.as_ref().ok_or_else(|| invalid("name a group"))?;
        call.broker().check_worker(&call.who, queue)?;
        let id = id
            .as_ref()
            .filter(|id| (1..=MEMBER_BYTES).contains(&id.len()));
        let id = id.ok_or_else(|| invalid("a member's id has from 1 to 36 bytes"))?;
        let user = XxHash3_64::oneshot(call.who.name().as_bytes());
        Ok(Self {
            queue: queue.to_string(),
            worker: XxHash3_64::oneshot_with_seed(user, id.as_bytes()),
        })
    }
}

struct Session {
    next_epoch: i32,
    sources: BTreeSet<Source>,
    /// The queue's, when it last said.
    lease_ms: u32,
    used_at: Instant,
}

impl Session {
    fn weight_bytes(&self) -> usize {
        SESSION_BYTES + self.sources.len() * SOURCE_BYTES
    }
}

#[derive(Default)]
pub struct ShareSessions(Mutex<Table>);

#[derive(Default)]
struct Table {
    open: HashMap<Owner, Session>,
    weight_bytes: usize,
    swept_at: Option<Instant>,
}

impl Table {
    fn take(&mut self, owner: &Owner) -> Option<Session> {
        let session = self.open.remove(owner)?;
        self.weight_bytes -= session.weight_bytes();
        Some(session)
    }

    fn has_room_for(&mut self, session: &Session) -> bool {
        let fits = |table: &Self| table.weight_bytes + session.weight_bytes() <= LIMIT_BYTES;
        if !fits(self) && self.swept_at.is_none_or(|at| at.elapsed() > SWEEP_EVERY) {
            self.open.retain(|_, own| own.used_at.elapsed() < IDLE);
            self.weight_bytes = self.open.values().map(Session::weight_bytes).sum();
            self.swept_at = Some(Instant::now());
        }
        fits(self)
    }
}

impl ShareSessions {
    /// Opens, continues or closes a session, as its epoch says. Returns its partitions, and the length
    /// of lease to report if the queue is not asked.
    pub fn step(
        &self,
        owner: &Owner,
        epoch: i32,
        added: impl Iterator<Item = Source>,
        forgotten: impl Iterator<Item = Source>,
    ) -> Result<(Vec<Source>, u32), Code> {
        let mut table = self.0.lock();
        if epoch != OPENING {
            let known = table.open.get(owner).ok_or(Code::ShareSessionNotFound)?;
            if ![known.next_epoch, CLOSING].contains(&epoch) {
                return Err(Code::InvalidShareSessionEpoch);
            }
        }
        let kept = table.take(owner).filter(|_| epoch != OPENING);
        let (mut sources, lease_ms) = match kept {
            Some(kept) => (kept.sources, kept.lease_ms),
            None => (BTreeSet::new(), Settings::default().lease_ms),
        };
        sources.extend(added);
        if epoch == CLOSING {
            return Ok((Vec::from_iter(sources), lease_ms));
        }
        for source in forgotten {
            sources.remove(&source);
        }
        let session = Session {
            next_epoch: epoch.checked_add(1).unwrap_or(1),
            sources,
            lease_ms,
            used_at: Instant::now(),
        };
        if !table.has_room_for(&session) {
            return Err(Code::ShareSessionLimitReached);
        }
        let sources = Vec::from_iter(session.sources.iter().copied());
        table.weight_bytes += session.weight_bytes();
        table.open.insert(owner.clone(), session);
        Ok((sources, lease_ms))
    }

    /// Returns what to report, given what the session knew and what the queue has just said.
    pub fn note_lease(&self, owner: &Owner, known_ms: u32, heard_ms: Option<u32>) -> i32 {
        let lease_ms = heard_ms.unwrap_or(known_ms);
        if lease_ms != known_ms
            && let Some(session) = self.0.lock().open.get_mut(owner)
        {
            session.lease_ms = lease_ms;
        }
        lease_ms as i32
    }
}
