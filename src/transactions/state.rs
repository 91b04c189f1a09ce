//! The transactional ids of one coordinator, and how records are replayed into them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};

use super::limits;
use crate::ids::{GroupId, PartitionIndex, ProducerId, Timestamp, TopicId};
use crate::record::{Marker, Sequence};

/// About what each takes in memory, apart from its name.
const TRANSACTOR_BYTES: usize = 320;
const TARGET_BYTES: usize = 64;

/// Who may use a transactional id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Identity {
    #[n(0)]
    pub producer: ProducerId,
    #[n(1)]
    pub epoch: i16,
}

/// Somewhere that a transaction may write.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Target {
    #[n(0)]
    Partition(#[n(0)] TopicId, #[n(1)] PartitionIndex, #[n(2)] GroupId),
    /// A consumer group's offsets.
    #[n(1)]
    Group(#[n(0)] String),
}

/// Named as Kafka names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Phase {
    #[default]
    #[n(0)]
    Empty,
    #[n(1)]
    Ongoing,
    #[n(2)]
    PrepareCommit,
    #[n(3)]
    PrepareAbort,
    #[n(4)]
    CompleteCommit,
    #[n(5)]
    CompleteAbort,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Head {
    #[n(0)]
    pub identity: Identity,
    /// Who asked for that identity, and may ask again if the answer was lost.
    #[n(1)]
    pub(super) former: Option<Identity>,
    #[n(2)]
    pub timeout: Duration,
    /// Never one of the two that prepare, which follow from the endings.
    #[n(3)]
    pub(super) phase: Phase,
    /// Of the latest transaction.
    #[n(4)]
    pub(super) serial: u64,
    #[n(5)]
    pub began_at: Option<Timestamp>,
    #[n(6)]
    pub(super) changed_at: Timestamp,
    /// Who last committed and moved on an epoch, and what they became. They are told so again
    /// even once they are fenced, or they could take a commit for a failure.
    #[n(7)]
    pub(super) last_commit: Option<(Identity, Identity)>,
}

/// A marker that is still to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub marker: Marker,
    pub targets: Arc<BTreeSet<Target>>,
}

/// One transactional id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transactor {
    pub head: Head,
    /// Of the open transaction.
    pub(super) targets: BTreeSet<Target>,
    /// Oldest first.
    pub endings: Vec<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum Record {
    /// Creates the id if there is none.
    #[n(0)]
    Head(#[n(0)] Head),
    #[n(1)]
    Enrol(#[n(0)] Vec<Target>),
    /// Makes an ending of the open transaction's targets.
    #[n(2)]
    End(#[n(0)] Marker),
    /// The oldest ending is written everywhere.
    #[n(3)]
    Settle,
    /// Of an id with no targets and no endings.
    #[n(4)]
    Forget,
}

/// The markers that are due at a target, oldest first.
pub fn markers_for(endings: &[Ending], target: &Target) -> Vec<Marker> {
    let due = endings.iter().filter(|it| it.targets.contains(target));
    due.map(|ending| ending.marker).collect()
}

impl From<Sequence> for Identity {
    fn from(
        Sequence {
            producer, epoch, ..
        }: Sequence,
    ) -> Self {
        Self { producer, epoch }
    }
}

impl Target {
    pub fn partition(&self) -> Option<GroupId> {
        match self {
            Self::Partition(.., group) => Some(*group),
            Self::Group(_) => None,
        }
    }

    fn weight_bytes(&self) -> usize {
        match self {
            Self::Partition(..) => TARGET_BYTES,
            Self::Group(name) => TARGET_BYTES + name.len(),
        }
    }
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
        }
    }
}

impl Transactor {
    pub fn is_open(&self) -> bool {
        self.head.phase == Phase::Ongoing
    }

    pub fn phase(&self) -> Phase {
        match self.head.phase {
            Phase::CompleteCommit if !self.endings.is_empty() => Phase::PrepareCommit,
            Phase::CompleteAbort if !self.endings.is_empty() => Phase::PrepareAbort,
            phase => phase,
        }
    }

    /// Where the open transaction may write, or else where the last one's marker is due.
    pub fn targets(&self) -> &BTreeSet<Target> {
        match self.endings.last() {
            Some(ending) if !self.is_open() => &ending.targets,
            _ => &self.targets,
        }
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.is_open() && self.head.began_at <= Some(now.minus(self.head.timeout))
    }

    fn is_active(&self) -> bool {
        self.is_open() || !self.endings.is_empty()
    }

    /// The records that would make it from nothing.
    pub(super) fn records(&self) -> Vec<Record> {
        let enrol = |targets: &BTreeSet<Target>| Record::Enrol(targets.iter().cloned().collect());
        let mut records = vec![Record::Head(self.head.clone())];
        for ending in &self.endings {
            records.extend([enrol(&ending.targets), Record::End(ending.marker)]);
        }
        records.extend((!self.targets.is_empty()).then(|| enrol(&self.targets)));
        records
    }
}

/// Cheap to clone: a copy shares each id until it changes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    transactors: BTreeMap<Arc<str>, Arc<Transactor>>,
    /// Those with an open transaction or an ending.
    active: BTreeSet<Arc<str>>,
    pub(super) weight_bytes: usize,
}

impl State {
    pub fn get(&self, id: &str) -> Option<&Arc<Transactor>> {
        self.transactors.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Transactor)> {
        self.transactors.iter().map(|(id, known)| (id, &**known))
    }

    /// The ids with an open transaction, or with markers to write.
    pub fn active(&self) -> impl Iterator<Item = (&Arc<str>, &Transactor)> {
        let active = self.active.iter();
        active.filter_map(|id| Some((id, &**self.get(id)?)))
    }

    /// The places of the producers that are owed a marker at their target, or will be.
    pub fn claimed(&self, asked: &[(ProducerId, Target)]) -> Vec<usize> {
        let mut claims = BTreeMap::<_, Vec<&BTreeSet<Target>>>::new();
        for (_, known) in self.active() {
            let ended = (known.endings.iter()).map(|it| (it.marker.producer, &*it.targets));
            for (producer, targets) in ended.chain([(known.head.identity.producer, &known.targets)])
            {
                claims.entry(producer).or_default().push(targets);
            }
        }
        let is_claimed = |&place: &usize| {
            let (producer, target) = &asked[place];
            let mut own = claims.get(producer).into_iter().flatten();
            own.any(|targets| targets.contains(target))
        };
        (0..asked.len()).filter(is_claimed).collect()
    }

    /// Whether an id has been idle for long enough to be forgotten.
    pub fn is_stale(&self, transactor: &Transactor, now: Timestamp) -> bool {
        let lifetime = match self.weight_bytes > limits::NEW_ID_STATE_BYTES / 2 {
            true => limits::CROWDED_ID_LIFETIME,
            false => limits::ID_LIFETIME,
        };
        !transactor.is_active() && transactor.head.changed_at <= now.minus(lifetime)
    }

    pub(super) fn replay(&mut self, id: &Arc<str>, record: Record) {
        let own_bytes = TRANSACTOR_BYTES + id.len();
        let known = self.transactors.entry(id.clone()).or_insert_with(|| {
            self.weight_bytes += own_bytes;
            Arc::default()
        });
        let known = Arc::make_mut(known);
        match record {
            Record::Head(head) => known.head = head,
            Record::Enrol(targets) => {
                for target in targets {
                    let weight_bytes = target.weight_bytes();
                    self.weight_bytes += usize::from(known.targets.insert(target)) * weight_bytes;
                }
            }
            Record::End(marker) => {
                let targets = Arc::new(std::mem::take(&mut known.targets));
                known.endings.push(Ending { marker, targets });
            }
            Record::Settle => {
                let oldest = known.endings.len().min(1);
                for ending in known.endings.drain(..oldest) {
                    let weights = ending.targets.iter().map(Target::weight_bytes);
                    self.weight_bytes -= weights.sum::<usize>();
                }
            }
            Record::Forget => {
                self.transactors.remove(id);
                self.weight_bytes -= own_bytes;
                return;
            }
        }
        match known.is_active() {
            true => self.active.insert(id.clone()),
            false => self.active.remove(id),
        };
    }
}
