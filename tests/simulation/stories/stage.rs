//! One partition's replicas, where nothing happens until the story says so. Disks sync at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plait::ids::{GroupId, LogIndex, Moment, ReplicaId, Serial, Term, Timestamp};
use plait::partition::{Partition, Request};
use plait::peer::{SessionId, Sessions};
use plait::record::{Batch, Record};
use plait::replica::{
    Ask, Body, Desired, Envelope, Input, Leaders, Refusal, Tuning, founding_write, joining_write,
};
use plait::storage::disk::MemoryDisk;
use plait::storage::engine::Engine;
use plait::storage::{self, Entry, Read, Seek, TailCache, Write};
use raft::eraftpb::MessageType;

use crate::checks::Raft;
use crate::cluster::replica::{CoreOf, Digested, Mail, Output, Replica, Seen};
use crate::cluster::{Ticket, node_id, place_of};
use crate::counts::Counts;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
pub const D: usize = 3;
pub const E: usize = 4;

/// An append holds one entry.
const TUNING: Tuning = Tuning {
    kept_entries: 4,
    kept_command_bytes: 1 << 20,
    checkpoint_entries: 4,
    checkpoint_bytes: 1 << 20,
    append_bytes: 1,
    chunk_bytes: 1,
};

struct Player {
    core: Box<dyn Replica>,
    disk: Arc<MemoryDisk>,
    engine: Engine,
    sessions: Sessions,
}

pub struct Stage {
    group: GroupId,
    now: Moment,
    players: Vec<Player>,
    desired: Desired,
    in_flight: Vec<Envelope>,
    /// Numbers sessions, serials and writes.
    count: u32,
    outcomes: BTreeMap<u64, Result<(), Refusal>>,
    /// A table that hears every claim.
    leaders: Leaders,
    /// Until a revival, which breaks its properties on purpose.
    raft: Option<Raft>,
    counts: Counts,
}

/// A message's sender and receiver.
pub fn ends(envelope: &Envelope) -> (usize, usize) {
    (place_of(envelope.from.node()), place_of(envelope.to.node()))
}

pub fn kind(envelope: &Envelope) -> Option<MessageType> {
    match &envelope.body {
        Body::Raft(message) => Some(message.msg_type),
        _ => None,
    }
}

pub fn is_pre_vote(envelope: &Envelope) -> bool {
    use MessageType::*;
    matches!(
        kind(envelope),
        Some(MsgRequestPreVote | MsgRequestPreVoteResponse)
    )
}

impl Stage {
    /// A new group whose nodes all trust each other, and prefer to be led in order of name.
    pub fn new(size: usize) -> Self {
        let mut stage = Self::apart(GroupId(2), size);
        stage.reunite();
        stage
    }

    /// The same, before any session has begun.
    pub fn apart(group: GroupId, size: usize) -> Self {
        let ids = (0..size).map(|node| ReplicaId::new(node_id(node), Serial(1)));
        let voters: Vec<_> = ids.collect();
        let mut stage = Self {
            group,
            now: Moment::default(),
            players: Vec::new(),
            desired: Desired::default(),
            in_flight: Vec::new(),
            count: 1,
            outcomes: BTreeMap::new(),
            leaders: Leaders::default(),
            raft: Some(Raft::default()),
            counts: Counts::new(),
        };
        for &id in &voters {
            let player = stage.create(founding_write(group, id, &voters, &Partition::default()));
            stage.players.push(player);
        }
        stage.desired.voters = voters;
        stage.steer();
        stage
    }

    fn create(&mut self, write: Write) -> Player {
        let disk = MemoryDisk::new();
        let mut engine = Engine::open(disk.clone(), storage::Tuning::TINY, 7, &mut |_| {}).unwrap();
        engine.write(&[write]).and_then(|()| engine.sync()).unwrap();
        self.open(disk)
    }

    fn open(&mut self, disk: Arc<MemoryDisk>) -> Player {
        let mut stored = None;
        let mut keep = |found| stored = Some(found);
        let engine = Engine::open(disk.clone(), storage::Tuning::TINY, 7, &mut keep).unwrap();
        let (stored, tail) = (stored.unwrap(), TailCache::new(1 << 20).tail());
        let core = CoreOf::<Partition>::recover(stored.clone(), tail, TUNING, self.count.into());
        let core = Box::new(core.unwrap());
        let (id, status) = (core.id(), core.seen());
        if let Some(raft) = &mut self.raft {
            raft.opened(self.group, id, Some(&stored), &status, &mut self.counts);
        }
        self.count += 1;
        Player {
            core,
            disk,
            engine,
            sessions: Sessions::default(),
        }
    }

    fn steer(&mut self) {
        for node in 0..self.players.len() {
            self.tell(node, Mail::Desired(self.desired.clone()));
        }
    }

    fn tell(&mut self, node: usize, mail: Mail) {
        let player = &mut self.players[node];
        player.core.step(mail, self.now);
        let outputs = player.core.flush(self.now);
        let (id, status) = (player.core.id(), player.core.seen());
        if let Some(raft) = &mut self.raft {
            raft.flushed(self.group, id, &outputs, &status, &mut self.counts);
        }
        let mut results = Vec::new();
        for output in outputs {
            let engine = &mut player.engine;
            match output {
                Output::Send(envelope) => self.in_flight.push(envelope),
                Output::Write(write, token) => {
                    engine.write(&[write]).and_then(|()| engine.sync()).unwrap();
                    results.extend(token.map(Mail::Synced));
                }
                Output::Read(read, purpose) => {
                    let entries = engine.read(&read).unwrap().into_result();
                    results.push(Mail::Read(purpose, entries));
                }
                Output::Reply(Ticket::Workload { tag, .. }, outcome) => {
                    self.outcomes.insert(tag, outcome.map(drop));
                }
                Output::Announce(claim) => self.leaders.hear(node_id(node), claim),
                Output::Reply(..) | Output::LostData => panic!("no story has that"),
            }
        }
        results.into_iter().for_each(|mail| self.tell(node, mail));
    }

    /// Ends the sessions between the sides, and begins those that are missing within each. A node
    /// that is on no side is alone.
    pub fn split(&mut self, sides: &[&[usize]]) {
        let meet = |one, other| (sides.iter()).any(|it| it.contains(&one) && it.contains(&other));
        self.lose(|envelope| !meet(ends(envelope).0, ends(envelope).1));
        self.count += 1;
        let size = self.players.len();
        for node in 0..size {
            let sessions = &mut self.players[node].sessions;
            for peer in (0..size).filter(|&peer| peer != node) {
                if meet(node, peer) {
                    let session = sessions.trusted.entry(node_id(peer));
                    session.or_insert(SessionId(self.count.into()));
                } else {
                    sessions.trusted.remove(&node_id(peer));
                }
            }
            let sessions = Arc::new(sessions.clone());
            self.tell(node, Mail::Sessions(sessions));
        }
    }

    /// A session begins at one end only.
    pub fn trust(&mut self, node: usize, peer: usize) {
        self.count += 1;
        let sessions = &mut self.players[node].sessions;
        (sessions.trusted).insert(node_id(peer), SessionId(self.count.into()));
        let sessions = Arc::new(sessions.clone());
        self.tell(node, Mail::Sessions(sessions));
    }

    pub fn reunite(&mut self) {
        self.split(&[&Vec::from_iter(0..self.players.len())]);
    }

    pub fn isolate(&mut self, node: usize) {
        let others = (0..self.players.len()).filter(|&other| other != node);
        self.split(&[&Vec::from_iter(others)]);
    }

    /// The node comes back alone.
    pub fn restart(&mut self, node: usize) {
        self.isolate(node);
        self.players[node] = self.open(self.players[node].disk.clone());
        self.steer();
    }

    /// The node comes back blank, and the controller gives it a new replica.
    pub fn wipe(&mut self, node: usize) {
        self.isolate(node);
        let id = ReplicaId::new(node_id(node), Serial(self.count));
        self.players[node] = self.create(joining_write(self.group, id));
        self.desired.voters[node] = id;
        self.steer();
        self.reunite();
    }

    pub fn lose(&mut self, chosen: impl Fn(&Envelope) -> bool) {
        self.in_flight.retain(|envelope| !chosen(envelope));
    }

    /// Something that `from` said long ago arrives.
    pub fn arrive_late(&mut self, from: usize, to: usize, body: Body) {
        let envelope = Envelope {
            group: self.group,
            from: self.players[from].core.id(),
            to: self.players[to].core.id(),
            body,
        };
        self.tell(to, Mail::Message(envelope));
    }

    /// The controller wants leadership to go to this node.
    pub fn prefer(&mut self, node: usize) {
        self.desired.voters.swap(0, node);
        self.desired.prefers_first = true;
        self.steer();
    }

    /// The controller wants replicas on only these of the nodes.
    pub fn keep_only(&mut self, nodes: &[usize]) {
        self.count += 1;
        (self.desired.voters).retain(|id| nodes.contains(&place_of(id.node())));
        self.desired.epoch = Serial(self.count);
        self.steer();
    }

    /// The controller moves the group to these nodes, and keeps the replicas that they have.
    pub fn begin_move(&mut self, nodes: &[usize]) {
        self.count += 1;
        self.desired.voters = Vec::from_iter(nodes.iter().map(|&it| self.players[it].core.id()));
        (self.desired.epoch, self.desired.is_moving) = (Serial(self.count), true);
        self.steer();
    }

    pub fn end_move(&mut self) {
        self.desired.is_moving = false;
        self.steer();
    }

    /// The controller is recovered from before any move, when it wanted every node's replica.
    /// Those that the `best` survivor has cast out are replaced.
    pub fn forget_moves(&mut self, best: usize) {
        let extent = self.core(best).extent();
        let placed = Vec::from_iter(self.players.iter().map(|player| player.core.id()));
        self.count += 1;
        (self.desired.voters, self.desired.epoch) = (placed.clone(), Serial(self.count));
        for (node, id) in placed.into_iter().enumerate() {
            if extent.has_cast_out(id, Serial(0)) {
                self.wipe(node);
            }
        }
        self.steer();
    }

    /// An operator has this replica go on without a majority.
    pub fn revive(&mut self, node: usize) {
        self.raft = None;
        self.give(node, Input::Revive(Term(self.term(node).0 + 1000)));
    }

    pub fn core(&mut self, node: usize) -> &mut CoreOf<Partition> {
        self.players[node].core.core()
    }

    pub fn give(&mut self, node: usize, input: Input<Digested<Partition>, Ticket>) {
        let now = self.now;
        self.core(node).step(input, now);
        self.tell(node, Mail::Tick);
    }

    /// Moves time on in one step, for this replica alone.
    pub fn wait(&mut self, node: usize, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
        self.tell(node, Mail::Tick);
    }

    /// The chosen messages find their lane full, though only for a moment.
    pub fn turn_back(&mut self, chosen: impl Fn(&Envelope) -> bool) {
        let refused: Vec<_> = self.in_flight.extract_if(.., |it| chosen(it)).collect();
        assert!(!refused.is_empty(), "no such message is in flight");
        for envelope in refused {
            if let Some(after) = envelope.resumes_after() {
                let (from, _) = ends(&envelope);
                self.tell(from, Mail::Blocked(envelope.to, after));
                self.tell(from, Mail::Unblocked(envelope.to));
            }
        }
    }

    /// Delivers the chosen messages that are now in flight, and says whether there were any.
    pub fn hop(&mut self, chosen: impl Fn(&Envelope) -> bool) -> bool {
        let arriving: Vec<_> = self.in_flight.extract_if(.., |it| chosen(it)).collect();
        let any = !arriving.is_empty();
        for envelope in arriving {
            let (_, to) = ends(&envelope);
            if self.players[to].core.id() == envelope.to {
                self.tell(to, Mail::Message(envelope));
            } else {
                self.in_flight.extend(envelope.bounce());
            }
        }
        any
    }

    /// Delivers the chosen messages, and the chosen ones that follow from them.
    pub fn deliver(&mut self, chosen: impl Fn(&Envelope) -> bool) {
        while self.hop(&chosen) {}
    }

    /// Moves time on to this replica's deadline, if it has one. The others' timers are late.
    pub fn time_out(&mut self, node: usize) {
        let deadline = self.players[node].core.deadline();
        self.now = self.now.max(deadline.unwrap_or_default());
        self.tell(node, Mail::Tick);
    }

    /// Lets everything happen for a while.
    pub fn pass(&mut self, millis: u64) {
        for _ in 0..millis / 10 {
            self.deliver(|_| true);
            self.now = self.now + Duration::from_millis(10);
            (0..self.players.len()).for_each(|node| self.tell(node, Mail::Tick));
        }
    }

    /// Has a replica stand until it wins, unopposed. Its first appends stay in flight.
    pub fn elect(&mut self, node: usize) {
        use MessageType::*;
        for _ in 0..20 {
            self.lose(|_| true);
            self.time_out(node);
            self.deliver(|envelope| match kind(envelope) {
                Some(MsgRequestPreVote | MsgRequestVote) => ends(envelope).0 == node,
                Some(MsgRequestPreVoteResponse | MsgRequestVoteResponse) => true,
                _ => false,
            });
            if self.leading().contains(&node) {
                return self.lose(|envelope| ends(envelope).0 != node);
            }
        }
        panic!("node {node} cannot win");
    }

    /// Returns a tag for [`Stage::outcome`].
    pub fn write(&mut self, node: usize, value: &'static str) -> u64 {
        let record = Record {
            value: Some(value.into()),
            ..Default::default()
        };
        self.append(node, record)
    }

    pub fn append(&mut self, node: usize, record: Record) -> u64 {
        self.ask(
            node,
            Request::Append(Batch::build(&[record], None), Timestamp(0)),
        )
    }

    pub fn ask(&mut self, node: usize, request: Request) -> u64 {
        self.count += 1;
        let (workload, tag) = (0, self.count.into());
        let ticket = Ticket::Workload { workload, tag };
        self.give(node, Input::Ask(Ask::Change(request), ticket));
        tag
    }

    pub fn outcome(&self, tag: u64) -> Option<Result<(), Refusal>> {
        self.outcomes.get(&tag).copied()
    }

    pub fn status(&self, node: usize) -> Seen {
        self.players[node].core.seen()
    }

    pub fn term(&self, node: usize) -> Term {
        self.status(node).term
    }

    /// The replicas that believe that they lead.
    pub fn leading(&self) -> Vec<usize> {
        let leads = |&node: &usize| self.status(node).leader == Some(self.players[node].core.id());
        (0..self.players.len()).filter(leads).collect()
    }

    /// The leader that clients would be told of.
    pub fn announced(&self) -> Option<usize> {
        let reign = self.leaders.get(self.group).filter(|it| it.claim.leads());
        reign.map(|reign| place_of(reign.node))
    }

    /// How many replicas clients would be told are in sync.
    pub fn in_sync(&self) -> usize {
        self.leaders
            .get(self.group)
            .map_or(0, |it| it.claim.in_sync.len())
    }

    pub fn read(&mut self, node: usize, read: &Read) -> Vec<Entry> {
        self.players[node].engine.read(read).unwrap().entries
    }

    /// The records on a replica's disk, committed or not. A tombstone is its key after a minus.
    pub fn records(&mut self, node: usize) -> Vec<String> {
        let read = Read {
            group: self.group,
            within: LogIndex(0)..=LogIndex(u64::MAX),
            seek: Seek::First,
            max_bytes: usize::MAX,
        };
        let entries = self.read(node, &read);
        let batches = entries.into_iter().flat_map(|it| Batch::split(it.payload));
        let records = batches.flatten().flat_map(|batch| batch.records());
        let shown = records.flatten().map(|record| match record.value {
            Some(value) => value.escape_ascii().to_string(),
            None => format!("-{}", record.key.unwrap().escape_ascii()),
        });
        shown.collect()
    }
}
