//! The operations that every front end calls: each admits, routes to a leader, and retries where
//! that is safe. Uses the state machines and everything below them.

mod access;
mod accumulator;
mod admission;
mod alter;
mod audit;
mod backlog;
mod balancer;
mod calls;
mod cleaning;
mod courier;
mod error;
mod fetch;
mod figures;
mod first_use;
mod gather;
mod groups;
mod health;
mod hosted;
mod idempotency;
mod isolation;
mod key_budget;
mod lag;
mod leadership;
mod locate;
mod moves;
mod nearby;
mod nodes;
mod produce;
mod queues;
mod quotas;
mod recovery;
mod rehearsal;
mod replicas;
mod retention;
mod roster;
mod routing;
mod sign_in;
mod space;
mod start;
mod strangers;
mod submit;
mod survey;
mod sweep;
mod topics;
mod transactions;
mod usage;
mod users;
mod watch;
mod wrecks;

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::sync::watch::Sender;
use tokio::sync::{Mutex, Semaphore};

pub use admission::{Admission, ConnectionSlot, Lease};
#[doc(hidden)]
pub use calls::is_call;
pub use error::{Error, Leader, Setback};
pub use fetch::{FetchPartition, Fetched};
pub use figures::{NodeFigures, TopicFigures};
pub use groups::{GroupView, OffsetMove, Outside, Polled, Polling, Progress, Round};
pub use health::{Health, NodeHealth};
pub use hosted::Hosted;
pub use idempotency::IdempotencyKey;
pub use isolation::Isolation;
pub use lag::{ClusterFigures, GroupLag};
pub use leadership::Transfer;
pub use locate::{Landmark, Located, TermEnd};
pub use moves::{MoveInfo, Moves};
pub use nodes::{ClusterView, Fault};
pub use produce::Appended;
pub use queues::{Backlog, Delivery, QueueView, Receive};
pub use recovery::{Loss, RecoveryReport, StaleReplica};
pub use rehearsal::CANARY_PREFIX;
pub use roster::{NodeReport, NodeState};
pub use routing::Reach;
pub use start::{LOOKUPS_AT_ONCE, Start};
pub use strangers::{Stranger, Strangers};
pub use submit::{Fates, Receipt, Submission};
pub use survey::{Holding, TopicSurvey};
pub use topics::{PartitionView, TopicRef};
pub use transactions::{Claim, Clearances};
pub use usage::Volume;
pub use watch::Watch;

use crate::cluster::founding::Charter;
pub use crate::cluster::{NewTopic, Topic};
use crate::config::Settings;
use crate::fault::Switches;
use crate::ids::ClusterId;
pub use crate::partition::Layout;
use crate::tls::Tls;

/// A handle to one node's operations.
#[derive(Clone)]
pub struct Broker(Arc<Shared>);

pub struct Shared {
    settings: Settings,
    cluster_id: ClusterId,
    hosted: Hosted,
    switches: Arc<Switches>,
    admission: Admission,
    tls: Tls,
    auditor: audit::Auditor,
    reception: sign_in::Reception,
    meter: parking_lot::Mutex<crate::auth::Meter>,
    /// Producer ids that the controller has set aside for this node.
    producer_ids: Mutex<Range<i64>>,
    decompressions: Arc<Semaphore>,
    bookmarks: backlog::Bookmarks,
    ledger: figures::Ledger,
    lanes: accumulator::Lanes,
    seats: groups::Seats,
    flights: transactions::Flights,
    desks: queues::Desks,
    matcher: groups::Matcher,
    /// How full the fullest group coordinator was last found.
    coordinator_percent: AtomicUsize,
    /// A partition that has more idempotency keys than this takes no new ones.
    key_share: AtomicUsize,
    /// On this node, with their sizes, as of the last sweep.
    largest_topics: parking_lot::Mutex<Vec<(Arc<Topic>, u64)>>,
    refusals: first_use::Refusals,
    stopping: Sender<bool>,
}

impl Deref for Broker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Broker {
    pub fn new(
        settings: Settings,
        charter: &Charter,
        hosted: Hosted,
        switches: Arc<Switches>,
        admission: Admission,
        tls: Tls,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Arc::new(Shared {
            settings,
            cluster_id: charter.cluster,
            hosted,
            switches,
            admission,
            tls,
            auditor: Default::default(),
            reception: sign_in::Reception::new(charter.secret()),
            meter: Default::default(),
            producer_ids: Mutex::new(0..0),
            decompressions: Arc::new(Semaphore::new(cores.max(2))),
            bookmarks: Default::default(),
            ledger: Default::default(),
            lanes: Default::default(),
            seats: Default::default(),
            flights: Default::default(),
            desks: Default::default(),
            matcher: Default::default(),
            coordinator_percent: AtomicUsize::new(0),
            key_share: AtomicUsize::new(usize::MAX),
            largest_topics: Default::default(),
            refusals: Default::default(),
            stopping: Sender::new(false),
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn admission(&self) -> &Admission {
        &self.admission
    }

    pub fn tls(&self) -> &Tls {
        &self.tls
    }

    pub fn hosted(&self) -> &Hosted {
        &self.hosted
    }

    /// Tells the front ends to finish.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Resolves on a planned stop, once leadership has been handed over. Front ends then finish
    /// what they hold, and close.
    pub async fn stopping(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.stopping.subscribe().wait_for(|&stop| stop).await;
    }
}
