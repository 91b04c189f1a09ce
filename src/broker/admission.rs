//! Admits connections by count, and requests and replies by bytes, before they cost anything.
//!
//! A front end does this for each client:
//!
//! 1. [`Admission::connect`] on accepting it. Without a slot, close the socket. With one,
//!    [`ConnectionSlot::fit`] it.
//! 2. [`Admission::request`] before reading a body. Keep the lease until the broker has answered,
//!    and drop it before writing the reply.
//! 3. [`Admission::reply_up_to`] before reading records, and ask for no more than was leased. The
//!    first batch comes whole, so check what came with [`Admission::cover_reply`]. Keep the lease
//!    until the reply is written.
//! 4. Whenever a lease waits on the client's socket, race that wait with [`Lease::stalled`], and
//!    report what moved with [`Lease::progress`]. Close a client that stalls.
//!
//! Requests, their decoded forms ([`Admission::workspace`]) and replies have separate budgets,
//! which are taken in that order. Nobody waits for a lease while holding another of the same kind
//! that only they can free, and a reply lease waits only on its client. So there is no deadlock.
//!
//! Each budget has three lanes, by size, so that clients who stall in large transfers do not
//! delay small ones at all. Within a lane, waiters get equal shares of bytes. A slow client is
//! closed only while somebody waits for its lane, or the lane is overdrawn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use crate::config::descriptors;

const SMALL_BYTES: usize = 64 << 10;
const MEDIUM_BYTES: usize = 2 << 20;
/// The most that [`Admission::reply_up_to`] grants.
const LARGE_REPLY_BYTES: usize = 8 << 20;
/// So many runs of small requests fill their lane.
const RUNS_AT_ONCE: usize = 5;
/// How long a client may move nothing while others wait.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same, in a lane that has just closed a stalled client: more are likely in its queue.
const SHORT_PATIENCE: Duration = Duration::from_millis(200);
/// A client that trickles more slowly than this counts as stalled.
const SLOWEST_BYTES_PER_SECOND: f64 = (256 << 10) as f64;
/// Descriptors kept for storage and peers, or half of the limit if that is less.
const RESERVED_DESCRIPTORS: u64 = 2048;
/// So many connections may have socket buffers that the kernel grows to many MiB.
const ROOMY_CONNECTIONS: usize = 32;
/// What the others ask for, each way. Linux doubles it.
const SOCKET_BUFFER_BYTES: usize = 256 << 10;

/// The limits that all front ends share.
pub struct Admission {
    connections: Arc<Semaphore>,
    max_connections: usize,
    requests: Budget,
    workspace: Budget,
    replies: Budget,
}

/// A place among the node's connections, given back when dropped.
pub struct ConnectionSlot {
    _permit: OwnedSemaphorePermit,
    is_roomy: bool,
}

impl ConnectionSlot {
    /// Bounds the socket's buffers, if the node has many. When hundreds are pushed back, their
    /// buffers would otherwise use up the kernel's memory for TCP, and it would drop the packets
    /// of every connection, those between nodes too.
    pub fn fit(&self, socket: SockRef<'_>) {
        if !self.is_roomy {
            // These fail only for a client that has gone.
            let _ = socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
            let _ = socket.set_send_buffer_size(SOCKET_BUFFER_BYTES);
        }
    }
}

/// How one budget is used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    pub held_bytes: usize,
    pub limit_bytes: usize,
    pub waiters: usize,
    /// Leases that have ever had to wait.
    pub waits: u64,
}

impl Admission {
    /// `in_flight_bytes` is the share of the memory budget for requests and replies.
    pub fn new(in_flight_bytes: usize, max_connections: usize) -> Self {
        let max_connections = max_connections
            .min(descriptors_for_clients())
            .min(Semaphore::MAX_PERMITS);
        let budget = |thirty_seconds: [usize; 3]| {
            Budget(thirty_seconds.map(|share| Lane::new(in_flight_bytes / 32 * share)))
        };
        Self {
            connections: Arc::new(Semaphore::new(max_connections)),
            max_connections,
            requests: budget([1, 5, 10]),
            workspace: budget([1, 2, 2]),
            replies: budget([1, 4, 6]),
        }
    }

    /// The setting, or what the limit on file descriptors leaves of it.
    pub fn max_connections(&self) -> usize {
        self.max_connections
    }

    pub fn pressures(&self) -> [(&'static str, Pressure); 3] {
        [
            ("requests", self.requests.pressure()),
            ("workspace", self.workspace.pressure()),
            ("replies", self.replies.pressure()),
        ]
    }

    /// `None` if the node has all the connections that it may.
    pub fn connect(&self) -> Option<ConnectionSlot> {
        let permit = self.connections.clone().try_acquire_owned().ok()?;
        let open = self.max_connections - self.connections.available_permits();
        Some(ConnectionSlot {
            _permit: permit,
            is_roomy: open <= ROOMY_CONNECTIONS,
        })
    }

    /// Waits for room for a request. One larger than its lane gets the lane to itself.
    pub async fn request(&self, bytes: usize) -> Lease {
        self.requests.lane(bytes).lease(bytes).await
    }

    /// The same, if that takes no wait.
    pub fn try_request(&self, bytes: usize) -> Option<Lease> {
        self.requests.lane(bytes).try_lease(bytes)
    }

    /// Waits for room for a run of small requests, which are then [split](Lease::split) from it.
    pub async fn request_run(&self) -> Lease {
        let lane = self.requests.lane(SMALL_BYTES);
        lane.lease(lane.capacity_bytes / RUNS_AT_ONCE).await
    }

    /// Waits for room for the decoded form of a request, which can far outweigh its bytes.
    pub async fn workspace(&self, bytes: usize) -> Lease {
        self.workspace.lane(bytes).lease(bytes).await
    }

    /// Waits for room for a reply of a known size.
    pub async fn reply(&self, bytes: usize) -> Lease {
        self.replies.lane(bytes).lease(bytes).await
    }

    /// Leases room for a reply that can be cut short. Grants less rather than wait.
    pub async fn reply_up_to(&self, wanted_bytes: usize) -> Lease {
        for most in [LARGE_REPLY_BYTES, MEDIUM_BYTES / 2] {
            let bytes = wanted_bytes.min(most);
            if let Some(lease) = self.replies.lane(bytes).try_lease(bytes) {
                return lease;
            }
        }
        self.reply(wanted_bytes.min(SMALL_BYTES)).await
    }

    /// Makes `lease` fit a reply that turned out to be `bytes` long. If there is no room, drop the
    /// reply, wait in [`Self::reply`] for that many bytes, and read it again.
    pub fn cover_reply(&self, mut lease: Lease, bytes: usize) -> Option<Lease> {
        if bytes <= lease.bytes {
            lease.lane.release(lease.bytes - bytes, None);
            lease.bytes = bytes;
            return Some(lease);
        }
        drop(lease);
        self.replies.lane(bytes).try_lease(bytes)
    }

    /// Charges for a reply that exists already and cannot be made again, even past the budget.
    pub fn overdraw_reply(&self, bytes: usize) -> Lease {
        let lane = self.replies.lane(bytes);
        let mut state = lane.state.lock();
        state.held_bytes += bytes;
        if state.held_bytes > lane.capacity_bytes {
            lane.queued.notify_waiters();
        }
        Lease::new(lane, bytes, None)
    }
}

fn descriptors_for_clients() -> usize {
    let limit = descriptors::limit().unwrap_or(u64::MAX);
    usize::try_from(limit - RESERVED_DESCRIPTORS.min(limit / 2)).unwrap_or(usize::MAX)
}

/// Bytes of a budget, given back when dropped.
pub struct Lease {
    lane: Arc<Lane>,
    bytes: usize,
    /// Set while the lease may still be in its lane's queue.
    ticket: Option<Ticket>,
    /// The time up to which the client has kept pace. Starts when it is first waited for.
    paid_until: Mutex<Option<Instant>>,
}

impl Lease {
    fn new(lane: &Arc<Lane>, bytes: usize, ticket: Option<Ticket>) -> Self {
        Self {
            lane: lane.clone(),
            bytes,
            ticket,
            paid_until: Mutex::new(None),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes some of its bytes a lease of their own, if it has so many.
    pub fn split(&mut self, bytes: usize) -> Option<Self> {
        self.bytes = self.bytes.checked_sub(bytes)?;
        Some(Self::new(&self.lane, bytes, None))
    }

    /// Records that the client sent or took some bytes.
    pub fn progress(&self, bytes: usize) {
        if let Some(paid_until) = &mut *self.paid_until.lock() {
            let earned = Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
            *paid_until = (*paid_until + earned).min(Instant::now());
        }
    }

    /// Resolves once somebody waits for this lease's lane, or has overdrawn it. A long poll should
    /// then end early.
    pub async fn contended(&self) {
        loop {
            let queued = self.lane.queued.notified();
            if self.lane.is_contended(self.bytes) {
                return;
            }
            queued.await;
        }
    }

    /// Resolves if the client falls behind while others wait. Close its connection then.
    pub async fn stalled(&self) {
        self.paid_until.lock().get_or_insert_with(Instant::now);
        loop {
            self.contended().await;
            let now = Instant::now();
            let behind = now - self.paid_until.lock().unwrap_or(now);
            if self.lane.gives_up_on(behind, now) {
                metrics::counter!("plait_stalled_clients_closed_total").increment(1);
                return;
            }
            sleep(SHORT_PATIENCE / 4).await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lane.release(self.bytes, self.ticket);
    }
}

struct Budget([Arc<Lane>; 3]);

impl Budget {
    fn pressure(&self) -> Pressure {
        let mut sum = Pressure::default();
        for lane in &self.0 {
            let state = lane.state.lock();
            sum.held_bytes += state.held_bytes;
            sum.limit_bytes += lane.capacity_bytes;
            sum.waiters += state.queue.len();
            sum.waits += state.arrivals;
        }
        sum
    }

    fn lane(&self, bytes: usize) -> &Arc<Lane> {
        &self.0[usize::from(bytes > SMALL_BYTES) + usize::from(bytes > MEDIUM_BYTES)]
    }
}

struct Lane {
    capacity_bytes: usize,
    state: Mutex<LaneState>,
    /// Told when the queue stops being empty, or the lane is overdrawn.
    queued: Notify,
}

#[derive(Default)]
struct LaneState {
    held_bytes: usize,
    queue: BTreeMap<Ticket, (usize, oneshot::Sender<()>)>,
    /// The clock of fair queueing: what each waiter would have had, were grants shared equally.
    share_bytes: u64,
    arrivals: u64,
    last_stall: Option<Instant>,
}

/// A place in a queue. A small lease passes large ones, but not for ever.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    due_at_share_bytes: u64,
    arrival: u64,
}

impl Lane {
    fn new(capacity_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity_bytes,
            state: Mutex::default(),
            queued: Notify::new(),
        })
    }

    fn has_room(&self, held_bytes: usize, bytes: usize) -> bool {
        held_bytes == 0 || held_bytes.saturating_add(bytes) <= self.capacity_bytes
    }

    fn is_contended(&self, own_bytes: usize) -> bool {
        let state = self.state.lock();
        !state.queue.is_empty() || state.held_bytes > self.capacity_bytes.max(own_bytes)
    }

    fn try_lease(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let mut state = self.state.lock();
        (state.queue.is_empty() && self.has_room(state.held_bytes, bytes)).then(|| {
            state.held_bytes += bytes;
            Lease::new(self, bytes, None)
        })
    }

    async fn lease(self: &Arc<Self>, bytes: usize) -> Lease {
        if let Some(lease) = self.try_lease(bytes) {
            return lease;
        }
        let (grant, granted) = oneshot::channel();
        let mut lease = Lease::new(self, bytes, Some(self.enqueue(bytes, grant)));
        // Only this lease's own drop removes the sender without using it.
        let _ = granted.await;
        lease.ticket = None;
        lease
    }

    fn enqueue(&self, bytes: usize, grant: oneshot::Sender<()>) -> Ticket {
        let mut state = self.state.lock();
        state.arrivals += 1;
        let ticket = Ticket {
            due_at_share_bytes: state.share_bytes.saturating_add(bytes as u64),
            arrival: state.arrivals,
        };
        state.queue.insert(ticket, (bytes, grant));
        if state.queue.len() == 1 {
            self.queued.notify_waiters();
        }
        self.grant(&mut state);
        ticket
    }

    fn release(&self, bytes: usize, ticket: Option<Ticket>) {
        let mut state = self.state.lock();
        if ticket.is_none_or(|ticket| state.queue.remove(&ticket).is_none()) {
            state.held_bytes -= bytes;
        }
        self.grant(&mut state);
    }

    fn grant(&self, state: &mut LaneState) {
        loop {
            let waiters = state.queue.len();
            let Some(first) = state.queue.first_entry() else {
                return;
            };
            if !self.has_room(state.held_bytes, first.get().0) {
                return;
            }
            let (bytes, grant) = first.remove();
            state.held_bytes += bytes;
            state.share_bytes += bytes.div_ceil(waiters) as u64;
            let _ = grant.send(());
        }
    }

    fn gives_up_on(&self, behind: Duration, now: Instant) -> bool {
        let mut state = self.state.lock();
        let wary = state.last_stall.is_some_and(|at| now - at < PATIENCE);
        let stalled = behind >= if wary { SHORT_PATIENCE } else { PATIENCE };
        if stalled {
            state.last_stall = Some(now);
        }
        stalled
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use socket2::{Domain, Socket, Type};

    use super::*;

    const MIB: usize = 1 << 20;

    fn admission() -> Admission {
        Admission::new(128 * MIB, 2)
    }

    fn at_once<T>(future: impl Future<Output = T>) -> T {
        future.now_or_never().expect("there is room")
    }

    #[test]
    fn a_connection_past_the_limit_is_refused_until_another_closes() {
        let admission = admission();
        let (first, _second) = (admission.connect().unwrap(), admission.connect().unwrap());
        assert!(admission.connect().is_none());
        drop(first);
        assert!(admission.connect().is_some());
    }

    #[test]
    fn only_a_few_sockets_keep_buffers_that_may_grow() {
        let admission = Admission::new(MIB, 100);
        let slots = Vec::from_iter((0..=ROOMY_CONNECTIONS).map(|_| admission.connect().unwrap()));
        let is_fixed = |slot: &ConnectionSlot| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            let sizes =
                || [socket.recv_buffer_size(), socket.send_buffer_size()].map(Result::unwrap);
            let before = sizes();
            slot.fit(SockRef::from(&socket));
            sizes() != before
        };
        assert_eq!(slots.iter().position(is_fixed), Some(ROOMY_CONNECTIONS));
    }

    #[test]
    fn a_queue_of_maximal_requests_delays_neither_smaller_ones_nor_replies() {
        let admission = admission();
        let _held = at_once(admission.request(32 * MIB));
        let mut waiting = pin!(admission.request(32 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        for bytes in [100, MIB, 4 * MIB] {
            at_once(admission.request(bytes));
        }
        at_once(admission.reply(32 * MIB));
    }

    #[test]
    fn a_stream_of_smaller_requests_does_not_starve_a_large_one() {
        let admission = admission();
        let mut held = at_once(admission.request(10 * MIB));
        let mut large = pin!(admission.request(32 * MIB));
        assert!(large.as_mut().now_or_never().is_none());
        let passed = (0..100)
            .map_while(|_| {
                held = admission.request(10 * MIB).now_or_never()?;
                Some(())
            })
            .count();
        assert!(passed < 10, "{passed} passed");
        drop(held);
        at_once(large);
    }

    #[test]
    fn replies_that_overdraw_their_lane_contend_though_nobody_waits() {
        let admission = admission();
        let first = admission.overdraw_reply(30 * MIB);
        let mut contended = pin!(first.contended());
        assert!(contended.as_mut().now_or_never().is_none());
        let _second = admission.overdraw_reply(30 * MIB);
        at_once(contended);
    }

    #[test]
    fn a_waiter_that_leaves_gives_back_what_it_was_granted() {
        let admission = admission();
        let held = at_once(admission.request(40 * MIB));
        let mut waiting = Box::pin(admission.request(40 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop((held, waiting));
        at_once(admission.request(40 * MIB));
    }

    #[test]
    fn fetches_shrink_as_the_budget_fills_and_a_large_batch_must_wait() {
        let admission = admission();
        let mut held: Vec<_> = (0..20)
            .map(|_| at_once(admission.reply_up_to(50 * MIB)))
            .collect();
        let sizes = [0, 3, 19].map(|i| held[i].bytes());
        assert_eq!(sizes, [8 * MIB, MIB, SMALL_BYTES]);
        assert!(admission.cover_reply(held.remove(19), 5 * MIB).is_none());
        let _shrunk = admission.cover_reply(held.remove(0), 3 * MIB).unwrap();
        at_once(admission.reply(5 * MIB));
    }

    #[tokio::test]
    async fn a_client_that_trickles_is_closed_only_once_another_waits() {
        let admission = admission();
        let held = admission.request(40 * MIB).await;
        *held.paid_until.lock() = Some(Instant::now() - 2 * PATIENCE);
        held.progress(1);
        assert!(held.stalled().now_or_never().is_none());

        let mut waiting = pin!(admission.request(8 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        held.stalled().await;
        held.progress(10 * MIB);
        assert!(held.paid_until.lock().unwrap().elapsed() < 2 * PATIENCE);
        drop(held);
        waiting.await;
    }
}
