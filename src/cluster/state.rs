//! What the controller holds, and the commands that change it.

use std::collections::BTreeMap;
use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::member::Member;
use super::placement::{DEFAULT_REPLICAS, place_shards};
use super::settings::{Given, TopicSettings};
use super::topic::{Placement, Topic};
use crate::ids::{
    GroupId, NodeId, PartitionIndex, ProducerId, ReplicaId, Serial, Service, TopicId,
};
use crate::replica::Desired;

/// The serial of a cluster's founders.
pub const FOUNDING_SERIAL: Serial = Serial(1);
/// More voters would only slow the controller down. The other nodes follow it as learners.
const MOST_VOTERS: usize = 5;
const FEWEST_SAFE_VOTERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Node {
    #[n(0)]
    pub member: Member,
    /// When this incarnation joined. All its replicas have this serial or a later one.
    #[n(1)]
    pub serial: Serial,
    /// Whether it votes in the controller group.
    #[n(2)]
    pub votes: bool,
}

impl Node {
    pub fn controller_replica(&self) -> ReplicaId {
        ReplicaId::new(self.member.node, self.serial)
    }
}

/// The last of each kind of id that has been handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Counters {
    #[n(0)]
    pub serial: Serial,
    #[n(1)]
    pub group: GroupId,
    #[n(2)]
    pub producer: ProducerId,
}

/// An entry of the controller's log. Each was checked against the state that it applies to.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) enum Command {
    /// Adds a node, or changes its addresses, or replaces it with a new incarnation.
    #[n(0)]
    Register(#[n(0)] Member),
    #[n(1)]
    CreateTopic {
        #[n(0)]
        id: TopicId,
        #[n(1)]
        name: String,
        #[n(2)]
        config: Given,
        /// The nodes of each partition, the preferred leader first.
        #[n(3)]
        nodes: Vec<Vec<NodeId>>,
    },
    #[n(2)]
    DeleteTopic(#[n(0)] TopicId),
    #[n(3)]
    ReserveProducerIds(#[n(0)] i64),
    #[n(10)]
    ConfigureTopic(#[n(0)] TopicId, #[n(1)] Given),
    #[n(11)]
    ConfigureDefaults(#[n(0)] Given),
    /// The nodes of each new partition.
    #[n(30)]
    GrowTopic(#[n(0)] TopicId, #[n(1)] Vec<Vec<NodeId>>),
    #[n(31)]
    Prefer(#[n(0)] TopicId, #[n(1)] PartitionIndex, #[n(2)] NodeId),
}

/// A part of the state that is stored under one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Counters,
    Node(NodeId),
    Topic(TopicId),
    Defaults,
    Shards,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterState {
    pub counters: Counters,
    pub nodes: BTreeMap<NodeId, Node>,
    defaults: Given,
    /// Of every service.
    pub shards: Vec<Placement>,
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    by_name: BTreeMap<Arc<str>, Arc<Topic>>,
}

impl ClusterState {
    pub(super) fn founded_by(founders: &[Member]) -> Self {
        let nodes = founders.iter().enumerate().map(|(place, member)| {
            let node = Node {
                member: member.clone(),
                serial: FOUNDING_SERIAL,
                votes: place < MOST_VOTERS,
            };
            (member.node, node)
        });
        let mut state = Self {
            counters: Counters {
                serial: FOUNDING_SERIAL,
                group: GroupId::CONTROLLER,
                producer: ProducerId(0),
            },
            nodes: nodes.collect(),
            ..Default::default()
        };
        for service in Service::ALL {
            for (group, nodes) in service.shards().into_iter().zip(place_shards(&state)) {
                let founder = |node| ReplicaId::new(node, FOUNDING_SERIAL);
                let replicas = nodes.into_iter().map(founder).collect();
                state.shards.push(Placement::new(group, replicas));
            }
        }
        state
    }

    /// In order of name.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub fn topic_named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Of partitions alone.
    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.topics().flat_map(|topic| &topic.partitions)
    }

    /// Of partitions and shards.
    pub fn all_placements(&self) -> impl Iterator<Item = &Placement> {
        self.placements().chain(&self.shards)
    }

    /// The members that the controller group should have.
    pub fn controller(&self) -> Desired {
        let replicas = |votes| {
            let nodes = self.nodes.values().filter(|node| node.votes == votes);
            nodes.map(Node::controller_replica).collect()
        };
        Desired {
            voters: replicas(true),
            learners: replicas(false),
            prefers_first: false,
        }
    }

    /// The cluster-wide defaults of topic settings.
    pub fn defaults(&self) -> &Given {
        &self.defaults
    }

    pub(super) fn set_defaults(&mut self, defaults: Given) {
        self.defaults = defaults;
        for topic in Vec::from_iter(self.topics().cloned()) {
            self.insert_topic(Arc::unwrap_or_clone(topic));
        }
    }

    pub(super) fn insert_topic(&mut self, mut topic: Topic) {
        topic.settings = TopicSettings::resolve(&topic.config, &self.defaults);
        let topic = Arc::new(topic);
        self.by_name
            .insert(topic.name.as_str().into(), topic.clone());
        self.by_id.insert(topic.id, topic);
    }

    /// Carries out a command, and returns the parts that it changed.
    pub(super) fn execute(&mut self, command: Command) -> Vec<Part> {
        let mut changed = vec![Part::Counters];
        match command {
            Command::Register(member) => self.register(member, &mut changed),
            Command::CreateTopic {
                id,
                name,
                config,
                nodes,
            } => {
                let replicas = nodes.first().map_or(0, Vec::len) as u16;
                let first_partition_count = nodes.len() as i32;
                let partitions = self.new_partitions(nodes);
                self.insert_topic(Topic {
                    id,
                    name,
                    replicas,
                    config,
                    partitions,
                    first_partition_count,
                    settings: TopicSettings::default(),
                });
                changed.push(Part::Topic(id));
            }
            Command::DeleteTopic(id) => {
                if let Some(topic) = self.by_id.remove(&id) {
                    self.by_name.remove(topic.name.as_str());
                }
                changed.push(Part::Topic(id));
            }
            Command::ConfigureTopic(id, config) => {
                changed.extend(self.edit_topic(id, |topic| topic.config = config));
            }
            Command::GrowTopic(id, nodes) => {
                let more = self.new_partitions(nodes);
                changed.extend(self.edit_topic(id, |topic| topic.partitions.extend(more)));
            }
            Command::Prefer(id, index, node) => changed.extend(self.edit_topic(id, |topic| {
                if let Some(placement) = topic.partitions.get_mut(index.0 as usize) {
                    placement.prefer(node);
                }
            })),
            Command::ConfigureDefaults(defaults) => {
                self.set_defaults(defaults);
                changed.push(Part::Defaults);
            }
            Command::ReserveProducerIds(count) => self.counters.producer.0 += count,
        }
        changed
    }

    fn edit_topic(&mut self, id: TopicId, edit: impl FnOnce(&mut Topic)) -> Option<Part> {
        let mut topic = (**self.topic(id)?).clone();
        edit(&mut topic);
        self.insert_topic(topic);
        Some(Part::Topic(id))
    }

    fn new_partitions(&mut self, nodes: Vec<Vec<NodeId>>) -> Vec<Placement> {
        let serial = self.next_serial();
        let partitions = nodes.into_iter().map(|nodes| {
            self.counters.group.0 += 1;
            let replicas = nodes.into_iter().map(|node| ReplicaId::new(node, serial));
            Placement::new(self.counters.group, replicas.collect())
        });
        partitions.collect()
    }

    fn next_serial(&mut self) -> Serial {
        self.counters.serial.0 += 1;
        self.counters.serial
    }

    fn register(&mut self, member: Member, changed: &mut Vec<Part>) {
        let id = member.node;
        changed.push(Part::Node(id));
        if let Some(known) = self.nodes.get_mut(&id)
            && known.member.incarnation == member.incarnation
        {
            known.member = member;
            return;
        }

        let serial = self.next_serial();
        let votes = self.nodes.get(&id).is_some_and(|known| known.votes);
        let node = Node {
            member,
            serial,
            votes,
        };
        self.nodes.insert(id, node);

        // The replicas of its last incarnation are gone, and new ones join in their place.
        let hosts = |topic: &&Arc<Topic>| topic.partitions.iter().any(|p| p.on(id).is_some());
        let hosted: Vec<_> = self.topics().filter(hosts).cloned().collect();
        for topic in hosted {
            let mut topic = Arc::unwrap_or_clone(topic);
            for placement in &mut topic.partitions {
                placement.replace(ReplicaId::new(id, serial));
            }
            changed.push(Part::Topic(topic.id));
            self.insert_topic(topic);
        }

        self.renew_shards(ReplicaId::new(id, serial));
        changed.push(Part::Shards);

        // Two voters survive no more than one does, so the group grows only when it can reach three.
        if self.nodes.len() >= FEWEST_SAFE_VOTERS {
            let voters = self.nodes.values().filter(|node| node.votes).count();
            let learners = self.nodes.values_mut().filter(|node| !node.votes);
            for node in learners.take(FEWEST_SAFE_VOTERS.saturating_sub(voters)) {
                node.votes = true;
                changed.push(Part::Node(node.member.node));
            }
        }
    }

    /// Replaces a node's replicas of shards. A cluster that was founded with fewer than three
    /// nodes copies its shards to all three when it reaches that size.
    fn renew_shards(&mut self, newcomer: ReplicaId) {
        for (turn, shard) in self.shards.iter_mut().enumerate() {
            shard.replace(newcomer);
            if self.nodes.len() == DEFAULT_REPLICAS && shard.replicas.len() < DEFAULT_REPLICAS {
                for &node in self.nodes.keys() {
                    if shard.on(node).is_none() {
                        shard.add(ReplicaId::new(node, newcomer.serial()));
                    }
                }
                shard.replicas.sort();
                shard.replicas.rotate_left(turn % DEFAULT_REPLICAS);
            }
        }
    }
}
