//! What each request does to a transactional id.

use std::sync::Arc;
use std::time::Duration;

use super::state::{Head, Record};
use super::{Denial, Identity, Phase, State, Target, Transactor, limits};
use crate::ids::{ProducerId, Timestamp};
use crate::record::Marker;

#[derive(Clone, Debug)]
pub enum Action {
    /// Takes the id for a producer, and fences the one before. A producer that is only recovering
    /// from an error names the identity that it holds.
    Init {
        timeout: Duration,
        held: Option<Identity>,
    },
    /// Adds targets to the open transaction, or opens one.
    Enrol(Identity, Vec<Target>),
    /// Checks that the open transaction has these targets.
    Verify(Identity, Vec<Target>),
    End {
        by: Identity,
        commits: bool,
        /// The client takes a new epoch from the reply (KIP-890).
        bumps: bool,
    },
    /// Aborts a transaction that is overdue, and forgets an id that is stale.
    Tidy,
}

/// Who the producer now is, and the serial of its latest transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    pub identity: Identity,
    pub serial: u64,
}

/// One id as an action sees it: with the records that it has emitted already replayed.
pub(super) struct Edit<'a> {
    pub state: &'a mut State,
    pub id: &'a Arc<str>,
    pub now: Timestamp,
    pub spare: Option<ProducerId>,
    pub records: Vec<Record>,
}

impl Head {
    fn grant(&self) -> Grant {
        Grant {
            identity: self.identity,
            serial: self.serial,
        }
    }

    fn check(&self, by: Identity) -> Result<(), Denial> {
        let was_own = |own: Identity| own.producer == by.producer;
        if by == self.identity {
            Ok(())
        } else if was_own(self.identity) || self.former.is_some_and(was_own) {
            Err(Denial::Fenced)
        } else {
            Err(Denial::UnknownProducer)
        }
    }
}

impl Transactor {
    /// A grant is safe to act on even from a state that is out of date. A refusal is not.
    pub fn verify(&self, by: Identity, targets: &[Target]) -> Result<Grant, Denial> {
        self.head.check(by)?;
        let is_in = self.is_open() && targets.iter().all(|it| self.targets.contains(it));
        is_in.then(|| self.head.grant()).ok_or(Denial::NotEnrolled)
    }
}

impl Edit<'_> {
    pub fn handle(&mut self, action: Action) -> Result<Grant, Denial> {
        limits::check_id(self.id)?;
        match action {
            Action::Init { timeout, held } => self.init(timeout, held),
            Action::Enrol(by, targets) => self.enrol(by, targets),
            Action::Verify(by, targets) => self.known()?.verify(by, &targets),
            Action::End { by, commits, bumps } => self.end(by, commits, bumps),
            Action::Tidy => self.tidy(),
        }
    }

    /// Drops the endings up to the one with this marker.
    pub fn settle(&mut self, written: Marker) {
        let endings = self.known().map_or(&[][..], |known| &known.endings);
        if let Some(last) = endings.iter().position(|it| it.marker == written) {
            (0..=last).for_each(|_| self.emit(Record::Settle));
        }
    }

    fn known(&self) -> Result<&Transactor, Denial> {
        let known = self.state.get(self.id);
        known.map(Arc::as_ref).ok_or(Denial::UnknownProducer)
    }

    fn emit(&mut self, record: Record) {
        self.state.replay(self.id, record.clone());
        self.records.push(record);
    }

    fn put(&mut self, head: Head) -> Grant {
        let (grant, changed_at) = (head.grant(), self.now);
        self.emit(Record::Head(Head { changed_at, ..head }));
        grant
    }

    fn fresh(&self) -> Result<Identity, Denial> {
        let producer = self.spare.ok_or(Denial::NeedsProducerId)?;
        Ok(Identity { producer, epoch: 0 })
    }

    /// The last epoch is never handed out, so that there is always one to fence with.
    fn successor(&self, identity: Identity) -> Result<Identity, Denial> {
        match identity.epoch + 1 {
            i16::MAX => self.fresh(),
            epoch => Ok(Identity { epoch, ..identity }),
        }
    }

    fn init(&mut self, timeout: Duration, held: Option<Identity>) -> Result<Grant, Denial> {
        if !limits::TIMEOUT.contains(&timeout) {
            return Err(Denial::InvalidTimeout);
        }
        let Ok(known) = self.known() else {
            if self.state.weight_bytes >= limits::NEW_ID_STATE_BYTES {
                return Err(Denial::Full);
            }
            let identity = self.fresh()?;
            return Ok(self.put(Head {
                identity,
                timeout,
                ..Head::default()
            }));
        };
        let head = known.head.clone();
        let is_repeat = held.is_some() && held == head.former;
        if held.is_some_and(|held| held != head.identity) && !is_repeat {
            return Err(Denial::Fenced);
        }
        if known.is_open() {
            let next = self.successor(head.identity)?;
            self.close(head, false, Some(next), held);
            return Err(Denial::Busy);
        }
        // A producer that starts finds its predecessor's work finished.
        if !known.endings.is_empty() {
            return Err(Denial::Busy);
        }
        let identity = match is_repeat {
            true => head.identity,
            false => self.successor(head.identity)?,
        };
        Ok(self.put(Head {
            identity,
            former: held,
            timeout,
            phase: Phase::Empty,
            began_at: None,
            ..head
        }))
    }

    fn enrol(&mut self, by: Identity, mut targets: Vec<Target>) -> Result<Grant, Denial> {
        let known = self.known()?;
        known.head.check(by)?;
        targets.retain(|target| !known.targets.contains(target));
        if !targets.is_empty() && self.state.weight_bytes >= limits::STATE_BYTES {
            return Err(Denial::Full);
        }
        let grant = if known.is_open() {
            known.head.grant()
        } else if known.endings.len() < limits::ENDINGS {
            // So there is always room to end it.
            let head = Head {
                former: None,
                phase: Phase::Ongoing,
                // By the clock too, so that one which a recovery has forgotten does not come again.
                serial: (known.head.serial + 1).max(self.now.0.max(0) as u64 * 1000),
                began_at: Some(self.now),
                ..known.head.clone()
            };
            self.put(head)
        } else {
            return Err(Denial::Busy);
        };
        if !targets.is_empty() {
            self.emit(Record::Enrol(targets));
        }
        Ok(grant)
    }

    fn end(&mut self, by: Identity, commits: bool, bumps: bool) -> Result<Grant, Denial> {
        let mut head = self.known()?.head.clone();
        if let Some((_, identity)) = head.last_commit.filter(|&(asked, _)| asked == by) {
            let serial = head.serial;
            return (commits.then_some(Grant { identity, serial })).ok_or(Denial::WrongState);
        }
        if bumps && !commits && head.former == Some(by) && head.phase == Phase::CompleteAbort {
            return Ok(head.grant());
        }
        head.check(by)?;
        match (head.phase, commits, bumps) {
            // A client that aborts cannot know whether its first write opened a transaction.
            (Phase::Ongoing, _, true) | (_, false, true) => {
                let next = self.successor(by)?;
                if commits {
                    head.last_commit = Some((by, next));
                }
                Ok(self.close(head, commits, Some(next), Some(by)))
            }
            (Phase::Ongoing, _, false) => Ok(self.close(head, commits, None, None)),
            (Phase::CompleteCommit, true, false) | (Phase::CompleteAbort, false, false) => {
                Ok(head.grant())
            }
            _ => Err(Denial::WrongState),
        }
    }

    fn tidy(&mut self) -> Result<Grant, Denial> {
        let known = self.known()?;
        let head = known.head.clone();
        if known.is_overdue(self.now) {
            let (by, next) = (head.identity, self.successor(head.identity)?);
            return Ok(self.close(head, false, Some(next), Some(by)));
        }
        if self.state.is_stale(known, self.now) {
            self.emit(Record::Forget);
        }
        Ok(head.grant())
    }

    /// Decides the transaction. With a `next` identity, its markers fence the present one.
    fn close(
        &mut self,
        head: Head,
        commits: bool,
        next: Option<Identity>,
        former: Option<Identity>,
    ) -> Grant {
        if self.known().is_ok_and(|known| !known.targets.is_empty()) {
            self.emit(Record::End(Marker {
                producer: head.identity.producer,
                epoch: head.identity.epoch + i16::from(next.is_some()),
                serial: head.serial,
                commits,
            }));
        }
        self.put(Head {
            identity: next.unwrap_or(head.identity),
            former,
            phase: match commits {
                true => Phase::CompleteCommit,
                false => Phase::CompleteAbort,
            },
            began_at: match head.phase {
                Phase::Ongoing => head.began_at,
                _ => Some(self.now),
            },
            ..head
        })
    }
}
