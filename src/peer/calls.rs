//! Requests that expect a reply. Each travels on its sender's call lane.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::link::Link;
use super::wire::{self, Track};
use super::{CallError, Host, Outgoing, SessionId};

/// In progress between two nodes, in each direction.
pub const MAX_CALLS: usize = 16_384;
/// A call that is being answered counts as at least this, since its task takes memory too.
const LEAST_HELD_BYTES: usize = 4 << 10;

const REQUEST: u8 = 0;
const REPLY: u8 = 1;
/// The request was not looked at.
const BUSY: u8 = 2;
/// The request was begun, and will get no reply.
const FAILED: u8 = 3;

fn prefix(kind: u8, id: u64) -> [u8; 9] {
    let mut prefix = [kind; 9];
    prefix[1..].copy_from_slice(&id.to_be_bytes());
    prefix
}

type Outcome = Result<Bytes, CallError>;

/// The calls in progress with one peer.
pub struct Calls {
    next_id: AtomicU64,
    awaited: Mutex<FxHashMap<u64, (SessionId, oneshot::Sender<Outcome>)>>,
    answering: AtomicUsize,
    /// The requests being answered, and the replies that wait for room.
    held_bytes: AtomicUsize,
}

impl Calls {
    pub fn new() -> Self {
        Self {
            // A reply meant for an earlier run of this node must match nothing.
            next_id: AtomicU64::new(rand::random()),
            awaited: Mutex::default(),
            answering: AtomicUsize::new(0),
            held_bytes: AtomicUsize::new(0),
        }
    }

    /// Fails the calls of every session but this one.
    pub fn keep_only(&self, current: Option<SessionId>) {
        let mut awaited = self.awaited.lock();
        awaited.retain(|_, (session, _)| Some(*session) == current);
    }

    fn settle(&self, id: u64, outcome: Outcome) {
        if let Some((_, caller)) = self.awaited.lock().remove(&id) {
            let _ = caller.send(outcome);
        }
    }
}

/// Whether the node has room for so much more of the calls to and from a peer.
fn has_room(link: &Link, more_bytes: usize) -> bool {
    let own_bytes = link.calls.held_bytes.load(Relaxed) + link.outbox(Track::Calls).waiting_bytes();
    link.budget.has_room_for_call(own_bytes, more_bytes)
}

/// The same, for what is held to answer it, which must also be below `most_bytes`.
fn may_hold(link: &Link, more_bytes: usize, most_bytes: usize) -> bool {
    link.calls.held_bytes.load(Relaxed) < most_bytes && has_room(link, more_bytes)
}

fn count_refusal() {
    metrics::counter!("plait_peer_calls_refused_total").increment(1);
}

/// A call that this node makes. Dropping it forgets the call.
pub struct Call {
    link: Arc<Link>,
    id: u64,
    outcome: oneshot::Receiver<Outcome>,
}

impl Call {
    pub fn begin(link: Arc<Link>, session: SessionId) -> Option<Self> {
        let id = link.calls.next_id.fetch_add(1, Relaxed);
        let (sender, outcome) = oneshot::channel();
        let mut awaited = link.calls.awaited.lock();
        if awaited.len() >= MAX_CALLS {
            return None;
        }
        awaited.insert(id, (session, sender));
        drop(awaited);
        Some(Self { link, id, outcome })
    }

    pub async fn make(mut self, request: Outgoing) -> Outcome {
        if !has_room(&self.link, request.len_bytes()) {
            count_refusal();
            return Err(CallError::NotSent);
        }
        let prefix = prefix(REQUEST, self.id);
        let outbox = self.link.outbox(Track::Calls);
        tokio::select! {
            biased;
            _ = &mut self.outcome => return Err(CallError::NotSent),
            sent = outbox.push_patiently(&prefix, request) => sent.or(Err(CallError::NotSent))?,
        }
        (&mut self.outcome).await.unwrap_or(Err(CallError::Lost))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.link.calls.awaited.lock().remove(&self.id);
    }
}

/// A call that this node answers. The caller hears of it even if the answer panics.
struct Duty {
    link: Arc<Link>,
    id: u64,
    held_bytes: usize,
    replied: bool,
}

impl Duty {
    fn accept(link: &Arc<Link>, id: u64, request_bytes: usize) -> Option<Self> {
        let (calls, request_bytes) = (&link.calls, request_bytes.max(LEAST_HELD_BYTES));
        if calls.answering.load(Relaxed) >= MAX_CALLS
            || !may_hold(link, request_bytes, link.budget.most_for_requests())
        {
            return None;
        }
        calls.answering.fetch_add(1, Relaxed);
        let mut duty = Self {
            link: link.clone(),
            id,
            held_bytes: 0,
            replied: false,
        };
        duty.hold(request_bytes);
        Some(duty)
    }

    fn hold(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.held_bytes, bytes);
        let (peer, node) = (&self.link.calls.held_bytes, &self.link.budget.calls);
        peer.fetch_add(bytes, Relaxed);
        peer.fetch_sub(before, Relaxed);
        node.add(bytes);
        node.remove(before);
    }

    async fn reply(mut self, reply: Outgoing) {
        // Small requests may all have been accepted before the first of their large replies came.
        let reply_bytes = reply.len_bytes().max(LEAST_HELD_BYTES);
        let more_bytes = reply_bytes.saturating_sub(self.held_bytes);
        if more_bytes > 0 && !may_hold(&self.link, more_bytes, self.link.budget.most_for_replies())
        {
            return count_refusal();
        }
        self.hold(reply_bytes);
        let outbox = self.link.outbox(Track::Calls);
        let sent = outbox.push_patiently(&prefix(REPLY, self.id), reply).await;
        self.replied = sent.is_ok();
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.hold(0);
        self.link.calls.answering.fetch_sub(1, Relaxed);
        if !self.replied {
            // If the lane is down, the end of the session tells the caller.
            let outbox = self.link.outbox(Track::Calls);
            let _ = outbox.push_notice(&prefix(FAILED, self.id));
        }
    }
}

/// Takes a message from a peer's call lane.
pub fn receive(link: &Arc<Link>, host: &dyn Host, mut message: Bytes) -> io::Result<()> {
    let (Ok(kind), Ok(id)) = (message.try_get_u8(), message.try_get_u64()) else {
        return Err(wire::invalid("a call is cut short"));
    };
    match kind {
        REQUEST => match Duty::accept(link, id, message.len()) {
            Some(duty) => {
                let answer = host.answer(link.node, message);
                tokio::spawn(async move { duty.reply(answer.await).await });
            }
            None => {
                count_refusal();
                let refusal = link.outbox(Track::Calls).push_notice(&prefix(BUSY, id));
                refusal.map_err(io::Error::other)?;
            }
        },
        REPLY => link.calls.settle(id, Ok(message)),
        BUSY => link.calls.settle(id, Err(CallError::NotSent)),
        FAILED => link.calls.settle(id, Err(CallError::Lost)),
        _ => return Err(wire::invalid(format!("a call is of unknown kind {kind}"))),
    }
    Ok(())
}
