//! DescribeConfigs and ListConfigResources. A broker's settings are the node's own, which are
//! read-only, and the cluster-wide defaults of topics, under Kafka's names for those.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Described, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::api::Answer;
use super::call::Call;
use super::outbox::Reply;
use super::{Closed, codes, share};
use crate::broker::{Error, Topic};
use crate::cluster::DEFAULT_REPLICAS;
use crate::cluster::settings::{Given, Kind, SETTINGS, Setting};

/// Kinds of resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
/// Broker loggers and client metrics, which have no settings in Plait.
const WITHOUT_SETTINGS: [i8; 2] = [8, 16];

/// Where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_CLUSTER: i8 = 3;
const FROM_NODE: i8 = 4;
pub const BUILT_IN: i8 = 5;

/// Types of value.
const BOOLEAN: i8 = 1;
pub const STRING: i8 = 2;
pub const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;

/// About what a described setting takes in memory, until its reply is encoded.
const SETTING_BYTES: usize = 400;
/// A request of a few bytes a topic asks for far more, so the reply has a limit.
const MOST_SETTINGS: usize = 400_000;

impl Answer for DescribeConfigsRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let most = self.resources.iter().map(|resource| {
            let named = resource.configuration_keys.as_ref().map(Vec::len);
            named.filter(|&count| count > 0).unwrap_or(SETTINGS.len())
        });
        let most = most.sum::<usize>().min(MOST_SETTINGS);
        let lease = call.broker().admission().reply(most * SETTING_BYTES).await;
        let mut of_groups = Vec::new();
        let groups = self.resources.iter();
        let groups = groups.filter(|resource| resource.resource_type == share::GROUP);
        for group in groups.take(MOST_SETTINGS / SETTINGS.len()) {
            of_groups.push(share::describe_settings(call, &group.resource_name).await);
        }
        let (mut count, mut of_groups) = (0, of_groups.into_iter());
        let results = self.resources.into_iter().map(|resource| {
            let described = match resource.resource_type {
                _ if count >= MOST_SETTINGS => None,
                share::GROUP => of_groups.next(),
                _ => Some(describe(call, &resource)),
            };
            let described = described.unwrap_or_else(|| {
                Err(Error::InvalidRequest(format!(
                    "one reply has at most {MOST_SETTINGS} settings; ask about fewer resources"
                )))
            });
            let result = DescribeConfigsResult::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name);
            let mut configs = match described {
                Ok(configs) => configs,
                Err(error) => {
                    return result
                        .with_error_code(call.fail(&error))
                        .with_error_message(codes::message(&error));
                }
            };
            let named = HashSet::<_>::from_iter(resource.configuration_keys.into_iter().flatten());
            configs.retain(|config| named.is_empty() || named.contains(&config.name));
            configs.shrink_to_fit();
            for config in &mut configs {
                config
                    .documentation
                    .take_if(|_| !self.include_documentation);
                if !self.include_synonyms {
                    config.synonyms = Vec::new();
                }
            }
            count += configs.len();
            result.with_error_message(None).with_configs(configs)
        });
        let response = DescribeConfigsResponse::default().with_results(results.collect());
        call.reply_with(&response, Vec::new(), Some(lease))
    }
}

fn describe(call: &Call, resource: &DescribeConfigsResource) -> Result<Vec<Described>, Error> {
    let name = resource.resource_name.as_str();
    let of_cluster = || {
        let defaults = call.broker().defaults(&call.who)?;
        Ok::<_, Error>(SETTINGS.iter().map(move |setting| {
            let described = of_setting(setting, &Given::new(), &defaults);
            described.with_name(cluster_name(setting).into())
        }))
    };
    match resource.resource_type {
        TOPIC => {
            Topic::check_name(name)?;
            let (topic, defaults) = call.broker().topic_settings(&call.who, name)?;
            Ok(of_topic(&topic, &defaults))
        }
        BROKER if name.is_empty() => Ok(Vec::from_iter(
            of_cluster()?.filter(|it| it.config_source == FROM_CLUSTER),
        )),
        BROKER => {
            let own = call.broker().settings().node_id;
            if name.parse() != Ok(own.0) {
                return Err(Error::InvalidRequest(format!(
                    "this is node {own}, and cannot speak for {name:?}"
                )));
            }
            Ok(of_cluster()?.chain(of_node(call)).collect())
        }
        other => Err(without_settings(other)),
    }
}

pub fn without_settings(resource_type: i8) -> Error {
    Error::InvalidRequest(format!(
        "only topics, brokers and groups have settings, and not resources of type {resource_type}"
    ))
}

pub fn of_topic(topic: &Topic, defaults: &Given) -> Vec<Described> {
    let each = SETTINGS.iter();
    Vec::from_iter(each.map(|setting| of_setting(setting, &topic.config, defaults)))
}

fn cluster_name(setting: &Setting) -> &'static str {
    setting.cluster_name.unwrap_or(setting.name)
}

/// Its synonyms are every value that it has, the one in force first.
fn of_setting(setting: &'static Setting, topic: &Given, defaults: &Given) -> Described {
    let given = |values: &Given| values.get(setting.name).cloned().map(StrBytes::from);
    let layers = [
        (setting.name, given(topic), FROM_TOPIC),
        (cluster_name(setting), given(defaults), FROM_CLUSTER),
        (
            cluster_name(setting),
            Some(setting.default.into()),
            BUILT_IN,
        ),
    ];
    let layers = layers.into_iter().filter(|(_, value, _)| value.is_some());
    let synonyms = Vec::from_iter(layers.map(|(name, value, from)| synonym(name, value, from)));
    let config_type = match setting.kind {
        Kind::Boolean => BOOLEAN,
        Kind::Int(..) => INT,
        Kind::Long(_) => LONG,
        Kind::Ratio => DOUBLE,
        Kind::Word(_) => STRING,
        Kind::List(_) | Kind::AnyList => LIST,
    };
    described(setting.name, config_type, setting.help, synonyms)
}

/// The node's settings under its own names, and those that Kafka's tools look for under Kafka's.
fn of_node(call: &Call) -> Vec<Described> {
    let settings = call.broker().settings();
    let fixed = |name, config_type, help, value: Option<String>, source| {
        let synonyms = vec![synonym(name, value.map(StrBytes::from), source)];
        described(name, config_type, help, synonyms).with_read_only(true)
    };
    let mut all = Vec::new();
    for own in settings.written.iter() {
        let source = if own.is_given { FROM_NODE } else { BUILT_IN };
        let text = Some(own.text.clone()).filter(|text| !text.is_empty());
        all.push(fixed(own.name, STRING, own.help, text.clone(), source));
        let protocol = settings.security.kafka_protocol();
        let listener = |address: &dyn std::fmt::Display| Some(format!("{protocol}://{address}"));
        let (names, config_type, value): (&[_], _, _) = match own.name {
            "node_id" => (&["node.id", "broker.id"], INT, text),
            "rack" => (&["broker.rack"], STRING, text),
            "data_dir" => (&["log.dirs"], LIST, text),
            "max_connections" => (&["max.connections"], INT, text),
            "kafka_listen" => (&["listeners"], LIST, listener(&settings.kafka_listen)),
            "kafka_advertise" => {
                let address = listener(&settings.kafka_advertise);
                (&["advertised.listeners"], LIST, address)
            }
            "auto_create_topics" => {
                let value = Some(settings.auto_create_topics.to_string());
                (&["auto.create.topics.enable"], BOOLEAN, value)
            }
            _ => continue,
        };
        let alias = |&name| fixed(name, config_type, own.help, value.clone(), source);
        all.extend(names.iter().map(alias));
    }
    let nodes = call.broker().hosted().state().nodes.len();
    let replicas = DEFAULT_REPLICAS.min(nodes).to_string();
    let constants = [
        ("num.partitions", INT, "1"),
        ("default.replication.factor", INT, &replicas),
        ("delete.topic.enable", BOOLEAN, "true"),
    ];
    all.extend(constants.map(|(name, config_type, value)| {
        let help = "This is how Plait behaves. It cannot be set.";
        fixed(name, config_type, help, Some(value.into()), BUILT_IN)
    }));
    all
}

pub fn synonym(name: &'static str, value: Option<StrBytes>, source: i8) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default()
        .with_name(name.into())
        .with_value(value)
        .with_source(source)
}

pub fn described(
    name: &'static str,
    config_type: i8,
    help: &'static str,
    synonyms: Vec<DescribeConfigsSynonym>,
) -> Described {
    Described::default()
        .with_name(name.into())
        .with_value(synonyms[0].value.clone())
        .with_config_source(synonyms[0].source)
        .with_config_type(config_type)
        .with_documentation(Some(help.into()))
        .with_synonyms(synonyms)
}

impl Answer for ListConfigResourcesRequest {
    async fn answer(self, call: &Call) -> Result<Reply, Closed> {
        let (broker, types) = (call.broker(), &self.resource_types);
        let mut response = ListConfigResourcesResponse::default();
        let is_known =
            |it: &i8| [TOPIC, BROKER, share::GROUP].contains(it) || WITHOUT_SETTINGS.contains(it);
        if !types.iter().all(is_known) {
            response.error_code = call.refuse(ResponseError::UnsupportedVersion);
            return call.reply(&response);
        }
        if let Err(error) = broker.defaults(&call.who) {
            return call.reply(&response.with_error_code(call.fail(&error)));
        }
        // The first version asks only about client metrics.
        let wants = |kind| call.version > 0 && (types.is_empty() || types.contains(&kind));
        let mut list = |kind, name: String| {
            let resource = ConfigResource::default().with_resource_name(name.into());
            let resource = resource.with_resource_type(kind);
            response.config_resources.push(resource);
        };
        if wants(BROKER) {
            for member in broker.cluster(&call.who).live_nodes {
                list(BROKER, member.node.to_string());
            }
        }
        if wants(TOPIC) {
            for topic in broker.topics(&call.who) {
                list(TOPIC, topic.name.clone());
            }
        }
        if wants(share::GROUP) {
            match share::configured_queues(call).await {
                Ok(names) => names.into_iter().for_each(|name| list(share::GROUP, name)),
                Err(error) => response.error_code = call.fail(&error),
            }
        }
        call.reply(&response)
    }
}
