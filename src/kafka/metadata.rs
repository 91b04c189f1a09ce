//! Metadata and DescribeCluster: where the nodes are, and which of them leads what.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
    TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::acls::authorized_operations;
use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use super::topics::AT_ONCE;
use super::{Closed, codes};
use crate::auth::Resource;
use crate::broker::{ClusterView, PartitionView, Topic};
use crate::cluster::Member;
use crate::ids::NodeId;

const FIRST_WITH_NULL_NAMES: i16 = 12;
const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;
/// A smaller reply is built without waiting for a lease.
const FREE_REPLY_BYTES: usize = 8 << 10;

/// A node as clients are told of it. Each response has a type of its own for this.
pub struct Endpoint {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl Endpoint {
    pub fn of(call: &Call, member: &Member) -> Self {
        // The address was checked when its node started.
        let (host, port) = call
            .side()
            .address(member)
            .rsplit_once(':')
            .unwrap_or_default();
        Self {
            id: codes::broker_id(member.node),
            host: host.trim_matches(['[', ']']).to_owned().into(),
            port: port.parse().unwrap_or(-1),
            rack: member.rack.clone().map(StrBytes::from),
        }
    }

    pub fn of_nodes(call: &Call, nodes: &[NodeId]) -> Vec<Self> {
        if nodes.is_empty() {
            return Vec::new();
        }
        let live = call.broker().cluster(&call.who).live_nodes;
        let named = live.iter().filter(|member| nodes.contains(&member.node));
        named.map(|member| Self::of(call, member)).collect()
    }
}

/// The addresses of the leaders that a response hints at, as its own `NodeEndpoint`s.
macro_rules! endpoints {
    ($type:ty, $call:expr, $nodes:expr) => {
        $crate::kafka::metadata::Endpoint::of_nodes($call, &$nodes)
            .into_iter()
            .map(|node| {
                <$type>::default()
                    .with_node_id(node.id)
                    .with_host(node.host)
                    .with_port(node.port)
                    .with_rack(node.rack)
            })
            .collect()
    };
}
pub(super) use endpoints;

impl Answer for MetadataRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let broker = call.broker();
        if self.allow_auto_topic_creation {
            create_missing(call, self.topics.as_deref().unwrap_or_default()).await;
        }
        // The first version has no null, and asks for all topics by naming none.
        let (topics, unknown) = match self.topics {
            Some(named) if call.version > 0 || !named.is_empty() => resolve(call, named),
            _ => (broker.topics(&call.who), Vec::new()),
        };
        // A client that is told of no leader backs off for far longer than an election takes.
        broker.await_leaders(&topics).await;
        let bytes = topics.iter().map(|topic| encoded_bytes(topic)).sum();
        let lease = match bytes > FREE_REPLY_BYTES {
            true => Some(broker.admission().reply(bytes).await),
            false => None,
        };

        let cluster = broker.cluster(&call.who);
        let brokers = cluster.live_nodes.iter().map(|member| {
            let node = Endpoint::of(call, member);
            MetadataResponseBroker::default()
                .with_node_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_rack(node.rack)
        });
        let known = topics.iter().map(|topic| {
            let (asked, resource) = (
                self.include_topic_authorized_operations,
                Resource::Topic(&topic.name),
            );
            describe(call, topic)
                .with_topic_authorized_operations(authorized_operations(call, asked, resource))
        });
        let unknown = unknown.into_iter().map(|topic| {
            let is_missing = topic.error_code == ResponseError::UnknownTopicOrPartition.code();
            let asked = self.include_topic_authorized_operations && is_missing;
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            let operations = authorized_operations(call, asked, Resource::Topic(name));
            topic.with_topic_authorized_operations(operations)
        });
        let asked = self.include_cluster_authorized_operations;
        let response = MetadataResponse::default()
            .with_cluster_authorized_operations(authorized_operations(
                call,
                asked,
                Resource::Cluster,
            ))
            .with_cluster_id(Some(cluster.id.to_string().into()))
            .with_controller_id(controller(call, &cluster))
            .with_brokers(brokers.collect())
            .with_topics(known.chain(unknown).collect());
        // Clients keep asking the node that they are connected to. Closing sends them to another.
        let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        let is_last = cluster.is_cut_off && partitions.any(|partition| partition.leader_id.0 < 0);
        let reply = call.reply_with(&response, Vec::new(), lease)?;
        Ok(Reply { is_last, ..reply })
    }
}

/// The broker logs a creation that fails. The client is told that the topic is unknown, and asks
/// again, as it does for those past the limit.
async fn create_missing(call: &Call, named: &[MetadataRequestTopic]) {
    let by_name = named.iter().filter(|sent| sent.topic_id.is_nil());
    let names = by_name.filter_map(|sent| sent.name.as_ref());
    let missing = names.filter(|name| {
        Topic::check_name(name).is_ok() && call.topic(Some(name), Uuid::nil()).is_err()
    });
    let create = |name| call.broker().topic_for_use(&call.who, name);
    let creations = Vec::from_iter(missing.take(AT_ONCE).map(|name| create(name.as_str())));
    join_all(creations).await;
}

/// Each topic comes once, however often it is named.
fn resolve(
    call: &Call,
    named: Vec<MetadataRequestTopic>,
) -> (Vec<Arc<Topic>>, Vec<MetadataResponseTopic>) {
    let (mut topics, mut unknown) = (Vec::new(), Vec::new());
    let (mut seen, mut seen_unknown) = (HashSet::new(), HashSet::new());
    for sent in named {
        // The Java client sends an empty name beside an id.
        let name = sent.name.filter(|_| sent.topic_id.is_nil());
        match call.topic(name.as_ref().map(|name| name.as_str()), sent.topic_id) {
            Ok(topic) if seen.insert(topic.id) => topics.push(topic),
            Err(error) if seen_unknown.insert((name.clone(), sent.topic_id)) => {
                let misnamed = name.as_ref().and_then(|it| Topic::check_name(it).err());
                let error = misnamed.map_or(error, Into::into);
                let needs_name = call.version < FIRST_WITH_NULL_NAMES;
                unknown.push(
                    MetadataResponseTopic::default()
                        .with_error_code(call.fail(&error))
                        .with_name(name.or(needs_name.then(TopicName::default)))
                        .with_topic_id(sent.topic_id),
                );
            }
            _ => {}
        }
    }
    (topics, unknown)
}

/// At most.
fn encoded_bytes(topic: &Topic) -> usize {
    let partition_bytes = 26 + 12 * usize::from(topic.replicas);
    32 + topic.name.len() + topic.partition_count() as usize * partition_bytes
}

fn describe(call: &Call, topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: Vec<NodeId>| nodes.into_iter().map(codes::broker_id).collect();
    let partition = |view: PartitionView| {
        let leaderless = || call.refuse(ResponseError::LeaderNotAvailable);
        MetadataResponsePartition::default()
            .with_error_code(view.leader.map_or_else(leaderless, |_| 0))
            .with_partition_index(view.index.0)
            .with_leader_id(view.leader.map_or(BrokerId(-1), codes::broker_id))
            .with_leader_epoch(codes::epoch(view.term))
            .with_replica_nodes(ids(view.replicas))
            .with_isr_nodes(ids(view.in_sync))
            .with_offline_replicas(ids(view.offline))
    };
    let partitions = call.broker().partitions(topic).into_iter().map(partition);
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone().into())))
        .with_topic_id(Uuid::from_bytes(topic.id.0))
        .with_partitions(partitions.collect())
}

/// Clients send admin requests to this node. Any node takes them, so one is always named.
fn controller(call: &Call, cluster: &ClusterView) -> BrokerId {
    let live = |node: &NodeId| cluster.live_nodes.iter().any(|live| live.node == *node);
    let here = call.broker().settings().node_id;
    codes::broker_id(cluster.controller.filter(live).unwrap_or(here))
}

impl Answer for DescribeClusterRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let error = match self.endpoint_type {
                CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
                _ => ResponseError::UnsupportedEndpointType,
            };
            let response = DescribeClusterResponse::default()
                .with_error_code(call.refuse(error))
                .with_error_message(Some("Plait has only broker endpoints".into()));
            return call.reply(&response);
        }
        let cluster = call.broker().cluster(&call.who);
        let brokers = cluster.live_nodes.iter().map(|member| {
            let node = Endpoint::of(call, member);
            DescribeClusterBroker::default()
                .with_broker_id(node.id)
                .with_host(node.host)
                .with_port(node.port)
                .with_rack(node.rack)
        });
        let asked = self.include_cluster_authorized_operations;
        let response = DescribeClusterResponse::default()
            .with_cluster_authorized_operations(authorized_operations(
                call,
                asked,
                Resource::Cluster,
            ))
            .with_error_message(None)
            .with_cluster_id(cluster.id.to_string().into())
            .with_controller_id(controller(call, &cluster))
            .with_brokers(brokers.collect());
        call.reply(&response)
    }
}
