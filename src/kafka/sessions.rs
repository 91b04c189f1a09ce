//! The node's fetch sessions, within a fixed share of memory. A client that finds no room goes on
//! without one, by naming all its partitions each time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::call::Call;
use super::session::Session;
use crate::auth::Principal;
use crate::config::Settings;

/// Sessions get one of this many parts of the memory budget.
const BUDGET_PARTS: usize = 16;
/// A session that has not been used for this long gives way to another, as in Kafka.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
/// Clients that were refused ask again with every fetch, and must not each cause a search.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const NO_SESSION: i32 = 0;

pub struct Sessions {
    room_bytes: Arc<Semaphore>,
    table: Mutex<Table>,
}

struct Table {
    /// `None` while a request has the session.
    kept: HashMap<i32, Option<Box<Kept>>>,
    swept_at: Instant,
}

struct Kept {
    session: Session,
    /// What its next request must carry.
    epoch: i32,
    used_at: Instant,
    room: OwnedSemaphorePermit,
}

/// The place of a session that a request has taken out. Dropping it ends the session.
pub struct Seat<'a> {
    sessions: &'a Sessions,
    id: i32,
    epoch: i32,
    /// Until it goes back with the session.
    room: Option<OwnedSemaphorePermit>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if self.room.is_some() {
            self.sessions.close(self.id);
        }
    }
}

impl Sessions {
    pub fn new(settings: &Settings) -> Self {
        Self {
            room_bytes: Arc::new(Semaphore::new(settings.memory_budget_bytes / BUDGET_PARTS)),
            table: Mutex::new(Table {
                kept: HashMap::new(),
                swept_at: Instant::now(),
            }),
        }
    }

    /// Where users sign in, one that a request has out is left to be swept: its owner is not at hand.
    pub fn close_own(&self, id: i32, who: &Principal) {
        let is_own = |kept: &Kept| kept.session.owner == who.name();
        if id != NO_SESSION
            && self
                .table
                .lock()
                .kept
                .get(&id)
                .is_some_and(|it| it.as_deref().map_or(who.login().is_none(), is_own))
        {
            self.close(id);
        }
    }

    fn close(&self, id: i32) {
        if id != NO_SESSION {
            // Bound, so that it is freed outside the lock.
            let _closed = self.table.lock().kept.remove(&id);
        }
    }

    pub fn resume(
        &self,
        id: i32,
        epoch: i32,
        call: &Call,
    ) -> Result<(Session, Seat<'_>), ResponseError> {
        let mut table = self.table.lock();
        let is_own = |kept: &Kept| kept.session.owner == call.who.name();
        let place = table
            .kept
            .get_mut(&id)
            .filter(|it| it.as_deref().is_none_or(is_own));
        let place = place.ok_or(ResponseError::FetchSessionIdNotFound)?;
        let is_next = |kept: &Kept| kept.epoch == epoch;
        let Some(kept) = place.take_if(|kept| is_next(kept) && kept.session.suits(call.version))
        else {
            return Err(match place.as_deref().is_some_and(is_next) {
                true => ResponseError::FetchSessionTopicIdError,
                false => ResponseError::InvalidFetchSessionEpoch,
            });
        };
        let seat = Seat {
            sessions: self,
            id,
            epoch,
            room: Some(kept.room),
        };
        Ok((kept.session, seat))
    }

    /// Puts a session back in its seat, or finds a new one a place. Returns its id, or 0 if it
    /// is not kept.
    pub fn keep(&self, session: Session, mut seat: Option<Seat<'_>>) -> i32 {
        // Its tables do not shrink, so neither does its charge.
        let charged = seat.as_ref().and_then(|seat| seat.room.as_ref());
        let charged_bytes = charged.map_or(0, OwnedSemaphorePermit::num_permits);
        let Some(mut room) = self.room(session.memory_bytes().saturating_sub(charged_bytes)) else {
            metrics::counter!("plait_kafka_fetch_sessions_refused_total").increment(1);
            return NO_SESSION;
        };
        if let Some(charged) = seat.as_mut().and_then(|seat| seat.room.take()) {
            room.merge(charged);
        }
        let mut table = self.table.lock();
        let (id, last_epoch) = match &seat {
            Some(seat) if table.kept.contains_key(&seat.id) => (seat.id, seat.epoch),
            Some(_) => return NO_SESSION,
            None => (table.unused_id(), 0),
        };
        let kept = Kept {
            session,
            epoch: last_epoch.checked_add(1).unwrap_or(1),
            used_at: Instant::now(),
            room,
        };
        table.kept.insert(id, Some(Box::new(kept)));
        id
    }

    fn room(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).ok()?;
        let take = || self.room_bytes.clone().try_acquire_many_owned(bytes).ok();
        take().or_else(|| {
            self.table.lock().sweep();
            take()
        })
    }
}

impl Table {
    fn unused_id(&self) -> i32 {
        loop {
            let id = rand::random_range(1..=i32::MAX);
            if !self.kept.contains_key(&id) {
                return id;
            }
        }
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if now - self.swept_at >= SWEEP_EVERY {
            self.swept_at = now;
            let is_live = |kept: &Kept| now - kept.used_at < ABANDONED_AFTER;
            self.kept.retain(|_, it| it.as_deref().is_none_or(is_live));
        }
    }
}
