//! The controller as a replicated state machine: which requests it takes, and how it is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};

use super::changes::Change;
use super::growth::Growth;
use super::member::Member;
use super::placement::place;
use super::reports::KeptReport;
use super::settings::{Alteration, Given, Scope, check_together};
use super::state::{Choice, ClusterState, Command, Part};
use super::topic::{NewTopic, Topic};
use crate::auth::{self, Shelf};
use crate::ids::{NodeId, PartitionIndex, ProducerId, Serial, TopicId};
use crate::replica::{Draft, Machine, to_cbor};
use crate::storage::{Entry, KeyChange};

const COUNTERS: u8 = 0;
const NODE: u8 = 1;
const TOPIC: u8 = 2;
const REPORT: u8 = 90;
const DEFAULTS: u8 = 10;
const ACCESS: u8 = 140;
const SHARDS: u8 = 3;
const ROSTER: u8 = 80;

/// Each may be repeated, after an unknown outcome, to the same effect.
#[derive(Clone, Debug, Encode, Decode)]
pub enum Request {
    /// A blank data directory asks for a node's id.
    #[n(0)]
    Join(#[n(0)] Member),
    /// A member's addresses or rack have changed.
    #[n(1)]
    Readdress(#[n(0)] Member),
    #[n(2)]
    CreateTopic(#[n(0)] TopicId, #[n(1)] NewTopic),
    #[n(3)]
    DeleteTopic(#[n(0)] TopicId),
    #[n(4)]
    ReserveProducerIds(#[n(0)] i64),
    #[n(90)]
    KeepReport(#[n(0)] KeptReport),
    #[n(140)]
    Access(#[n(0)] auth::Change),
    /// Grants the topic as altered, or `Done` if there is no such topic.
    #[n(10)]
    AlterTopic(#[n(0)] TopicId, #[n(1)] Alteration),
    /// Alters the cluster-wide defaults of topic settings.
    #[n(11)]
    AlterDefaults(#[n(0)] Alteration),
    /// With the number of partitions that the asker saw, which tells a repeat from a mistake.
    #[n(30)]
    GrowTopic(#[n(0)] TopicId, #[n(1)] i32, #[n(2)] Growth),
    /// Chooses a partition's preferred leader.
    #[n(31)]
    Prefer(#[n(0)] TopicId, #[n(1)] PartitionIndex, #[n(2)] NodeId),
    #[n(80)]
    Membership(#[n(0)] Change),
}

/// What the leader's node knows and the state does not.
#[derive(Clone, Debug)]
pub struct Circumstances {
    pub live: Vec<NodeId>,
    pub max_replicas: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Granted {
    #[n(0)]
    Done,
    #[n(1)]
    Joined(#[n(0)] Serial),
    #[n(2)]
    Topic(#[n(0)] Box<Topic>),
    /// The first of the ids.
    #[n(3)]
    ProducerIds(#[n(0)] ProducerId),
    #[n(10)]
    Defaults(#[n(0)] Given),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Name(String),
    Exists(String),
    Access(auth::Denial),
    Partitions(String),
    Replicas(String),
    Assignment(String),
    Config(String),
    Request(String),
    UnknownNode(NodeId),
    /// A change of membership that would cost a majority, or could not be finished.
    Unsafe(String),
}

#[derive(Debug, Default)]
pub struct Controller {
    applied: Arc<ClusterState>,
    /// On the leader, the state once its drafts are applied.
    drafted: Option<ClusterState>,
    changed: BTreeSet<Part>,
}

impl Controller {
    pub fn founded_by(founders: &[Member]) -> Self {
        Self {
            applied: Arc::new(ClusterState::founded_by(founders)),
            ..Default::default()
        }
    }

    fn stored(&self, part: Part) -> KeyChange {
        let state = &self.applied;
        let (key, value) = match part {
            Part::Counters => (vec![COUNTERS], Some(to_cbor(&state.counters))),
            Part::Report(drill) => (
                [&[REPORT][..], &drill.to_be_bytes()].concat(),
                state.reports.get(drill).map(to_cbor),
            ),
            Part::Access(shelf) => (
                vec![ACCESS, shelf as u8],
                state.access.stored(shelf).map(Bytes::from),
            ),
            Part::Defaults => (
                vec![DEFAULTS],
                (!state.defaults().is_empty()).then(|| to_cbor(state.defaults())),
            ),
            Part::Shards => (vec![SHARDS], Some(to_cbor(&state.shards))),
            Part::Roster => (
                vec![ROSTER],
                (state.roster != Default::default()).then(|| to_cbor(&state.roster)),
            ),
            Part::Node(id) => (
                [&[NODE][..], &id.0.to_be_bytes()].concat(),
                state.nodes.get(&id).map(to_cbor),
            ),
            Part::Topic(id) => (
                [&[TOPIC][..], &id.0].concat(),
                state.topic(id).map(|topic| to_cbor(&**topic)),
            ),
        };
        (key.into(), value)
    }
}

impl Machine for Controller {
    type Request = (Request, Circumstances);
    type Reply = Result<Granted, Denial>;
    type View = Arc<ClusterState>;

    const HOLDS_RECORDS: bool = false;

    fn restore(keys: &[(Bytes, Bytes)]) -> Result<Self, String> {
        let unreadable = |error| format!("the controller's state cannot be read: {error}");
        let mut state = ClusterState::default();
        for (key, value) in keys {
            match key.first() {
                Some(&COUNTERS) => state.counters = minicbor::decode(value).map_err(unreadable)?,
                Some(&REPORT) => {
                    let report = minicbor::decode(value).map_err(unreadable)?;
                    state.reports.keep(report);
                }
                Some(&ACCESS) => state.access.restore(&key[1..], value).map_err(unreadable)?,
                Some(&DEFAULTS) => state.set_defaults(minicbor::decode(value).map_err(unreadable)?),
                Some(&SHARDS) => state.shards = minicbor::decode(value).map_err(unreadable)?,
                Some(&ROSTER) => state.roster = minicbor::decode(value).map_err(unreadable)?,
                Some(&NODE) => {
                    let node: super::Node = minicbor::decode(value).map_err(unreadable)?;
                    state.nodes.insert(node.member.node, node);
                }
                Some(&TOPIC) => state.insert_topic(minicbor::decode(value).map_err(unreadable)?),
                _ => return Err(format!("the controller has the unknown key {key:?}")),
            }
        }
        Ok(Self {
            applied: Arc::new(state),
            ..Default::default()
        })
    }

    fn dump(&self) -> Vec<(Bytes, Bytes)> {
        let nodes = self.applied.nodes.keys().map(|&id| Part::Node(id));
        let topics = self.applied.topics().map(|topic| Part::Topic(topic.id));
        let reports = self.applied.reports.newest_first();
        let parts = [Part::Counters, Part::Defaults, Part::Roster]
            .into_iter()
            .chain(reports.map(|report| Part::Report(report.drill)))
            .chain(Shelf::ALL.map(Part::Access))
            .chain(nodes)
            .chain(topics);
        let stored = parts.chain([Part::Shards]).map(|part| self.stored(part));
        stored
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }

    fn take_changes(&mut self) -> Vec<KeyChange> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|part| self.stored(part)).collect()
    }

    fn apply(&mut self, entry: &Entry) {
        // Skipping it would leave this node with a state that no other has.
        let command = minicbor::decode(&entry.payload)
            .expect("the controller has a command from a later release; upgrade this node");
        let changed = Arc::make_mut(&mut self.applied).execute(command);
        self.changed.extend(changed);
    }

    fn decide(&mut self, request: Self::Request, draft: &mut Draft) -> Self::Reply {
        let (request, circumstances) = request;
        let state = self.drafted.get_or_insert_with(|| (*self.applied).clone());
        let mut order = |state: &mut ClusterState, command: Command| {
            draft.command(&to_cbor(&command));
            state.execute(command);
        };
        let is_registered = |state: &ClusterState, member: &Member| {
            let known = state.nodes.get(&member.node);
            known.is_some_and(|known| known.member.incarnation == member.incarnation)
        };
        match request {
            Request::Join(member) => {
                let id = member.node;
                if circumstances.live.contains(&id) && !is_registered(state, &member) {
                    let why = format!("node {id} is already running; give this one another id");
                    return Err(Denial::Request(why));
                }
                order(state, Command::Register(member));
                Ok(Granted::Joined(state.nodes[&id].serial))
            }
            Request::Readdress(member) => {
                if is_registered(state, &member) {
                    order(state, Command::Register(member));
                }
                Ok(Granted::Done)
            }
            Request::CreateTopic(id, topic) => {
                if state.topic(id).is_none() {
                    let command = creation(state, id, &topic, &circumstances)?;
                    if topic.validate_only {
                        let mut trial = state.clone();
                        trial.execute(command);
                        return Ok(granted_topic(&trial, id));
                    }
                    order(state, command);
                }
                Ok(granted_topic(state, id))
            }
            Request::DeleteTopic(id) => {
                order(state, Command::DeleteTopic(id));
                Ok(Granted::Done)
            }
            Request::KeepReport(report) => {
                order(state, Command::KeepReport(report));
                Ok(Granted::Done)
            }
            Request::AlterTopic(id, alteration) => {
                if let Some(topic) = state.topic(id) {
                    let config = topic_config(state, &topic.config, &alteration, topic.replicas)?;
                    if !alteration.validate_only {
                        order(state, Command::ConfigureTopic(id, config));
                    }
                }
                Ok(granted_topic(state, id))
            }
            Request::Access(change) => {
                state.access.check(&change).map_err(Denial::Access)?;
                order(state, Command::Access(change));
                Ok(Granted::Done)
            }
            Request::AlterDefaults(alteration) => {
                let defaults = altered_defaults(state, &alteration).map_err(Denial::Config)?;
                if !alteration.validate_only {
                    order(state, Command::ConfigureDefaults(defaults));
                }
                Ok(Granted::Defaults(state.defaults().clone()))
            }
            Request::GrowTopic(id, seen, growth) => {
                let is_done = |has| has == growth.total && has > seen;
                if let Some(topic) = state.topic(id).filter(|it| !is_done(it.partition_count())) {
                    let is_trial = growth.validate_only;
                    let nodes = growth.place(state, topic, &circumstances)?;
                    if !is_trial {
                        order(state, Command::GrowTopic(id, nodes));
                    }
                }
                Ok(granted_topic(state, id))
            }
            Request::Prefer(id, partition, node) => {
                order(state, Command::Prefer(id, partition, node));
                Ok(granted_topic(state, id))
            }
            Request::Membership(change) => {
                if let Some(edit) = change.decide(state, &circumstances)? {
                    order(state, Command::Membership(edit));
                }
                Ok(Granted::Done)
            }
            Request::ReserveProducerIds(count) => {
                let first = ProducerId(state.counters.producer.0 + 1);
                order(state, Command::ReserveProducerIds(count));
                Ok(Granted::ProducerIds(first))
            }
        }
    }

    fn forget_drafts(&mut self) {
        self.drafted = None;
    }

    fn view(&self) -> Self::View {
        self.applied.clone()
    }
}

fn granted_topic(state: &ClusterState, id: TopicId) -> Granted {
    let topic = state.topic(id);
    topic.map_or(Granted::Done, |topic| {
        Granted::Topic(Box::new((**topic).clone()))
    })
}

fn creation(
    state: &ClusterState,
    id: TopicId,
    topic: &NewTopic,
    circumstances: &Circumstances,
) -> Result<Command, Denial> {
    Topic::check_name(&topic.name)?;
    if state.topic_named(&topic.name).is_some() {
        return Err(Denial::Exists(topic.name.clone()));
    }
    let nodes = place(state, topic, circumstances)?;
    let replicas = nodes.first().map_or(0, Vec::len) as u16;
    let asked = Alteration::setting(topic.config.iter().cloned());
    Ok(Command::CreateTopic {
        id,
        name: topic.name.clone(),
        config: topic_config(state, &Given::new(), &asked, replicas)?,
        nodes,
        choice: match topic.assignment.is_empty() {
            true => topic.replicas.is_none().then_some(Choice::Nothing),
            false => Some(Choice::Nodes),
        },
    })
}

fn topic_config(
    state: &ClusterState,
    given: &Given,
    alteration: &Alteration,
    replicas: u16,
) -> Result<Given, Denial> {
    let config = alteration.of(given, Scope::Topic(state.defaults()));
    let config = config.map_err(Denial::Config)?;
    check_together(&config, state.defaults(), replicas).map_err(Denial::Config)?;
    Ok(config)
}

fn altered_defaults(state: &ClusterState, alteration: &Alteration) -> Result<Given, String> {
    let defaults = alteration.of(state.defaults(), Scope::Cluster)?;
    let most_replicas = u16::try_from(state.nodes.len()).unwrap_or(u16::MAX);
    check_together(&Given::new(), &defaults, most_replicas)?;
    for topic in state.topics() {
        check_together(&topic.config, &defaults, topic.replicas)
            .map_err(|why| format!("for topic {:?}, {why}", topic.name))?;
    }
    Ok(defaults)
}

#[cfg(test)]
pub(super) mod tests;
