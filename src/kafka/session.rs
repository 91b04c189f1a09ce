//! One fetch session (KIP-227): a client's partitions, its place in each, and what it has been
//! told of them. A request touches only the partitions that it names, or that have news.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::call::Call;
use super::codes;
use crate::auth::Operation;
use crate::broker::{Error, FetchPartition, Fetched, Isolation, Topic, Watch};
use crate::ids::{GroupId, Offset, PartitionIndex, Term};

const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// About what each costs in memory, with the slack of the tables that hold it.
const SESSION_BYTES: usize = 1024;
const TOPIC_BYTES: usize = 256;
const PARTITION_BYTES: usize = 400;

/// A topic as the client knows it. One of the two is blank.
type Named = (TopicName, Uuid);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// Its place in `Session::topics`.
    pub topic: u32,
    pub partition: i32,
}

pub enum Outcome {
    Read(Result<Fetched, Error>),
    NotFound(ResponseError),
}

pub struct Session {
    pub watch: Watch,
    /// The user who opened it.
    pub owner: String,
    uses_ids: bool,
    rack: Option<Arc<str>>,
    isolation: Isolation,
    topics: Vec<Named>,
    topic_numbers: HashMap<Named, u32>,
    topic_bytes: usize,
    slots: HashMap<Key, Slot>,
    /// Those that are watched.
    keys: FxHashMap<GroupId, Key>,
    /// Those to look up: the request names them, or they failed and a topic may have come or gone.
    doubtful: Vec<Key>,
    not_found: Vec<(Key, ResponseError)>,
    turns: u64,
}

struct Slot {
    place: Place,
    found: Option<(Arc<Topic>, GroupId)>,
    /// The lowest is read first. A partition that gives records goes to the back.
    turn: u64,
    /// The start, last stable offset and high watermark that the client last heard.
    told: Option<[Offset; 3]>,
    is_doubtful: bool,
}

#[derive(Clone, Copy)]
struct Place {
    offset: Offset,
    max_bytes: usize,
    term: Option<Term>,
    last_fetched_term: Option<Term>,
}

pub fn size(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

impl Place {
    fn of(
        self,
        topic: &Arc<Topic>,
        key: Key,
        rack: &Option<Arc<str>>,
        isolation: Isolation,
    ) -> FetchPartition {
        FetchPartition {
            topic: topic.clone(),
            partition: PartitionIndex(key.partition),
            offset: self.offset,
            max_bytes: self.max_bytes,
            term: self.term,
            last_fetched_term: self.last_fetched_term,
            rack: rack.clone(),
            isolation,
        }
    }
}

impl Session {
    pub fn new(call: &Call) -> Self {
        Self {
            watch: Watch::new(call.broker()),
            owner: call.who.name().to_owned(),
            uses_ids: call.version >= FIRST_WITH_TOPIC_IDS,
            rack: None,
            isolation: Isolation::Uncommitted,
            topics: Vec::new(),
            topic_numbers: HashMap::new(),
            topic_bytes: 0,
            slots: HashMap::new(),
            keys: FxHashMap::default(),
            doubtful: Vec::new(),
            not_found: Vec::new(),
            turns: 0,
        }
    }

    /// Whether a request of this version names topics as the session does.
    pub fn suits(&self, version: i16) -> bool {
        self.uses_ids == (version >= FIRST_WITH_TOPIC_IDS)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn may_wait(&self) -> bool {
        !self.is_empty() && self.not_found.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        let rack_bytes = self.rack.as_deref().map_or(0, str::len);
        SESSION_BYTES + rack_bytes + self.topic_bytes + self.slots.len() * PARTITION_BYTES
    }

    pub fn topic(&self, key: Key) -> &Named {
        &self.topics[key.topic as usize]
    }

    /// Takes in the partitions that a request adds, moves and forgets.
    pub fn update(&mut self, call: &Call, request: FetchRequest) {
        let rack = Some(request.rack_id.as_str()).filter(|rack| !rack.is_empty());
        if rack != self.rack.as_deref() {
            self.rack = rack.map(Arc::from);
        }
        self.isolation = codes::isolation(request.isolation_level);
        if self.is_empty() {
            let count = request.topics.iter().map(|it| it.partitions.len()).sum();
            self.slots.reserve(count);
            self.keys.reserve(count);
        }
        for sent in request.topics {
            let topic = self.number((sent.topic, sent.topic_id));
            for sent in sent.partitions {
                let partition = sent.partition;
                let place = Place {
                    offset: Offset(sent.fetch_offset),
                    max_bytes: size(sent.partition_max_bytes),
                    term: codes::term(sent.current_leader_epoch),
                    last_fetched_term: codes::term(sent.last_fetched_epoch),
                };
                self.set(Key { topic, partition }, place);
            }
        }
        for sent in request.forgotten_topics_data {
            if let Some(&topic) = self.topic_numbers.get(&(sent.topic, sent.topic_id)) {
                for partition in sent.partitions {
                    self.forget(Key { topic, partition });
                }
            }
        }
        self.look_up(call);
    }

    fn number(&mut self, named: Named) -> u32 {
        if let Some(&number) = self.topic_numbers.get(&named) {
            return number;
        }
        // A copy, since the name as sent would keep its whole request alive.
        let named = (TopicName(named.0.to_string().into()), named.1);
        let number = self.topics.len() as u32;
        self.topic_bytes += TOPIC_BYTES + named.0.len();
        self.topic_numbers.insert(named.clone(), number);
        self.topics.push(named);
        number
    }

    fn set(&mut self, key: Key, place: Place) {
        let slot = match self.slots.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                self.turns += 1;
                new.insert(Slot {
                    place,
                    found: None,
                    turn: self.turns,
                    told: None,
                    is_doubtful: false,
                })
            }
        };
        slot.place = place;
        if !std::mem::replace(&mut slot.is_doubtful, true) {
            self.doubtful.push(key);
        }
    }

    fn forget(&mut self, key: Key) {
        if let Some((_, group)) = self.slots.remove(&key).and_then(|slot| slot.found) {
            self.keys.remove(&group);
            self.watch.remove(group);
        }
    }

    fn look_up(&mut self, call: &Call) {
        let code = |error| codes::of(&error, ApiKey::Fetch as i16);
        let mut last = None;
        for key in std::mem::take(&mut self.doubtful) {
            let Some(slot) = self.slots.get_mut(&key) else {
                continue;
            };
            slot.is_doubtful = false;
            if let Some((_, group)) = slot.found.take() {
                self.keys.remove(&group);
                self.watch.remove(group);
            }
            last.take_if(|(number, _)| *number != key.topic);
            let (_, topic) = last.get_or_insert_with(|| {
                let (name, id) = &self.topics[key.topic as usize];
                let name = (!self.uses_ids).then_some(name.as_str());
                (
                    key.topic,
                    call.topic_to(Operation::Read, name, *id).map_err(code),
                )
            });
            let found = topic.clone().and_then(|topic| {
                let partition = slot.place.of(&topic, key, &self.rack, self.isolation);
                let group = self.watch.set(&call.who, &partition).map_err(code)?;
                Ok((topic, group))
            });
            match found {
                Ok(found) => {
                    self.keys.insert(found.1, key);
                    slot.found = Some(found);
                }
                Err(code) => self.not_found.push((key, code)),
            }
        }
    }

    /// The partitions that are worth reading, in turn.
    pub fn take_active(&mut self) -> (Vec<Key>, Vec<FetchPartition>) {
        let active = self.watch.take_active().filter_map(|group| {
            let key = *self.keys.get(&group)?;
            let slot = self.slots.get(&key)?;
            Some((slot.turn, key, slot.place, &slot.found.as_ref()?.0))
        });
        let mut active = Vec::from_iter(active);
        active.sort_unstable_by_key(|&(turn, ..)| turn);
        let each = active.into_iter();
        each.map(|(_, key, place, topic)| (key, place.of(topic, key, &self.rack, self.isolation)))
            .unzip()
    }

    /// Returns what is news to the client, by topic and then in turn.
    pub fn settle(
        &mut self,
        results: impl Iterator<Item = (Key, Result<Fetched, Error>)>,
    ) -> Vec<(Key, Outcome)> {
        let read = results.map(|(key, result)| (key, Outcome::Read(result)));
        let not_found = std::mem::take(&mut self.not_found).into_iter();
        let mut news = Vec::new();
        for (key, outcome) in read.chain(not_found.map(|(key, it)| (key, Outcome::NotFound(it)))) {
            let Some(slot) = self.slots.get_mut(&key) else {
                continue;
            };
            let turn = slot.turn;
            if let (Outcome::Read(Ok(fetched)), Some((_, group))) = (&outcome, &slot.found) {
                let bounds = Some([
                    fetched.start_offset,
                    fetched.stable_offset,
                    fetched.high_watermark,
                ]);
                let is_told = std::mem::replace(&mut slot.told, bounds) == bounds;
                let is_sent_away = fetched.diverged.is_some() || fetched.nearer.is_some();
                if is_sent_away || slot.place.offset < fetched.end {
                    self.watch.stir(*group);
                }
                if !fetched.records.is_empty() {
                    self.turns += 1;
                    slot.turn = self.turns;
                } else if is_told && !is_sent_away {
                    continue;
                }
            } else {
                (slot.told, slot.is_doubtful) = (None, true);
                self.doubtful.push(key);
            }
            news.push((turn, key, outcome));
        }
        news.sort_unstable_by_key(|&(turn, key, _)| (key.topic, turn));
        let each = news.into_iter();
        each.map(|(_, key, outcome)| (key, outcome)).collect()
    }
}
