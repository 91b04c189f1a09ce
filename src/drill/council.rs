//! A would-be conductor's dealings with all the nodes: it holds their lease, and leads their log.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Drills;
use super::messages::{Contact, Packed, Reply, Request};
use crate::ids::Moment;
use crate::paxos::Ballot;
use crate::paxos::lease::{self, Bidder};
use crate::paxos::log::{self, Leader};

/// No fault outlasts a lost conductor by more than this.
pub(super) const LEASE: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(300);
const LEASE_REPLY_LIMIT: Duration = Duration::from_secs(1);
/// A vote on the log waits for a sync.
const LOG_REPLY_LIMIT: Duration = Duration::from_secs(5);
pub(super) const RETRY: Duration = Duration::from_millis(100);

pub(super) struct Council {
    drills: Drills,
    members: Vec<Contact>,
    /// New for each council, so that no ballot is used twice.
    id: u64,
    bidder: Arc<Mutex<Bidder>>,
    leader: Mutex<Leader<Packed>>,
}

impl Council {
    pub fn new(drills: &Drills, members: Vec<Contact>) -> Self {
        let (id, quorum) = (rand::random(), members.len() / 2 + 1);
        let ballot = Ballot {
            round: 1,
            proposer: id,
        };
        Self {
            drills: drills.clone(),
            members,
            id,
            bidder: Arc::new(Mutex::new(Bidder::new(id, quorum, LEASE))),
            leader: Mutex::new(Leader::new(ballot, quorum)),
        }
    }

    /// The lease's ballot and its end, while it is held.
    pub fn lease(&self) -> Option<(Ballot, Moment)> {
        self.bidder.lock().held(Moment::now())
    }

    /// Asks every member, until `hear` has an outcome. Slower members still get the request.
    async fn canvass<T>(
        &self,
        request: Request,
        limit: Duration,
        mut hear: impl FnMut(usize, Reply) -> Option<T>,
    ) -> Option<T> {
        let (replied, mut replies) = mpsc::channel(self.members.len().max(1));
        for (place, member) in self.members.iter().cloned().enumerate() {
            let (drills, request, replied) =
                (self.drills.clone(), request.clone(), replied.clone());
            let bidder = self.bidder.clone();
            tokio::spawn(async move {
                if let Ok(reply) = drills.ask(&member, request, limit).await {
                    if let Reply::Lease(lease::Reply::Rejected { promised }) = reply {
                        bidder.lock().bid_above(promised);
                    }
                    let _ = replied.try_send((place, reply));
                }
            });
        }
        drop(replied);
        loop {
            let (place, reply) = replies.recv().await?;
            if let Some(outcome) = hear(place, reply) {
                return Some(outcome);
            }
        }
    }

    /// One attempt to take or extend the lease.
    async fn bid(&self) -> bool {
        let mut request = self.bidder.lock().bid(Moment::now());
        let mut was_outbid = false;
        loop {
            let hear = |place, reply| match reply {
                Reply::Lease(reply) => self.bidder.lock().receive(place, reply),
                _ => None,
            };
            let asked = self.canvass(Request::Lease(request), LEASE_REPLY_LIMIT, hear);
            request = match asked.await {
                Some(lease::Progress::Won) => return true,
                Some(lease::Progress::Prepared(next)) => next,
                Some(lease::Progress::Outbid) if !std::mem::replace(&mut was_outbid, true) => {
                    self.bidder.lock().bid(Moment::now())
                }
                _ => return false,
            };
        }
    }

    /// Says whether it got the lease within `patience`. It tries at least once.
    pub async fn acquire(&self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        while !self.bid().await {
            // Grants that fall short of a majority would only keep others from one.
            self.release().await;
            if Instant::now() >= deadline {
                return false;
            }
            sleep(RETRY.mul_f64(rand::random_range(0.5..1.5))).await;
        }
        true
    }

    /// Does `work` under the lease, and drops it as soon as that lapses.
    pub async fn while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let lapse = async {
            while let Some((_, until)) = self.lease() {
                sleep_until(until.instant().into()).await;
            }
        };
        let renewal = async {
            loop {
                sleep(if self.bid().await { RENEW_EVERY } else { RETRY }).await;
            }
        };
        tokio::select! {
            biased;
            () = lapse => None,
            () = renewal => None,
            outcome = work => Some(outcome),
        }
    }

    pub async fn release(&self) {
        let request = Request::Lease(self.bidder.lock().release());
        let told = self.canvass(request, LEASE_REPLY_LIMIT, |_, _| None::<()>);
        let _ = timeout(RETRY * 3, told).await;
    }

    /// Sends the leader's requests until it has none. Fails with the ballot that outbid it.
    async fn settle(&self, drill: u64) -> Result<(), Ballot> {
        loop {
            let Some(request) = self.leader.lock().request() else {
                return Ok(());
            };
            let hear = |place, reply| match reply {
                Reply::Log(reply) => self.leader.lock().receive(place, reply),
                _ => None,
            };
            let asked = self.canvass(Request::Log(drill, request), LOG_REPLY_LIMIT, hear);
            match asked.await {
                Some(log::Progress::Agreed) => {}
                Some(log::Progress::Outbid(ballot)) => return Err(ballot),
                None => sleep(RETRY).await,
            }
        }
    }

    /// The one prepare. Returns the drill's log.
    pub async fn prepare(&self, drill: u64) -> Vec<Packed> {
        while let Err(higher) = self.settle(drill).await {
            let ballot = Ballot {
                round: higher.round.saturating_add(1),
                proposer: self.id,
            };
            *self.leader.lock() = Leader::new(ballot, self.members.len() / 2 + 1);
        }
        self.leader.lock().chosen().to_vec()
    }

    /// Fails if another conductor has prepared since.
    pub async fn append(&self, drill: u64, entry: Packed) -> Result<(), Deposed> {
        self.leader.lock().append(entry);
        self.settle(drill).await.map_err(|_| Deposed)
    }
}

#[derive(Debug)]
pub(super) struct Deposed;
