//! Describing and altering settings.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};

use crate::harness::Cluster;
use crate::kafka::stock::config;
use crate::kafka::wire::*;

type Resource = (i8, &'static str);
type Edit = (&'static str, i8, Option<&'static str>);

const EVENTS: Resource = (2, TOPIC);
const DEFAULT_BROKER: Resource = (4, "");
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;

fn describe(wire: &mut Wire, (kind, name): Resource) -> DescribeConfigsResult {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    wire.call(4, &request).results.remove(0)
}

/// With its source.
fn value(wire: &mut Wire, resource: Resource, name: &str) -> (String, i8) {
    let all = describe(wire, resource).configs;
    let found = all.iter().find(|it| *it.name == *name).expect(name);
    (found.value.as_deref().unwrap().into(), found.config_source)
}

fn altering((kind, name): Resource, edits: &[Edit]) -> IncrementalAlterConfigsRequest {
    let edits = edits.iter().map(|&(name, operation, value)| {
        AlterableConfig::default()
            .with_name(name.into())
            .with_config_operation(operation)
            .with_value(value.map(Into::into))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(edits.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn alter(wire: &mut Wire, resource: Resource, edits: &[Edit]) -> Option<ResponseError> {
    error(wire.call(1, &altering(resource, edits)).responses[0].error_code)
}

#[test]
fn a_setting_altered_through_one_node_is_in_force_on_all_and_survives_a_restart() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    let everywhere = |name, expected: &str, source| {
        for node in &cluster.nodes {
            let found = value(&mut Wire::to(node), EVENTS, name);
            assert_eq!(found, (expected.into(), source));
        }
    };
    let wire = &mut Wire::to(cluster.node(2));
    everywhere("retention.ms", "-1", 5);
    let default = [("log.retention.ms", SET, Some("86400000"))];
    assert_eq!(alter(wire, DEFAULT_BROKER, &default), None);
    everywhere("retention.ms", "86400000", 3);
    assert_eq!(describe(wire, DEFAULT_BROKER).configs.len(), 1);
    assert_eq!(value(wire, (4, "2"), "log.retention.ms").0, "86400000");

    let own = [
        ("retention.ms", SET, Some("3600000")),
        ("max.message.bytes", SET, Some("200")),
        ("cleanup.policy", APPEND, Some("compact")),
    ];
    assert_eq!(alter(wire, EVENTS, &own), None);
    everywhere("retention.ms", "3600000", 1);
    everywhere("cleanup.policy", "delete,compact", 1);
    let refusal = Wire::to(cluster.leader(TOPIC, 0)).produce(batch(vec![0; 300]));
    assert_eq!(error(refusal.error_code), Some(MessageTooLarge));

    assert_eq!(alter(wire, EVENTS, &[("retention.ms", DELETE, None)]), None);
    cluster.kill_all();
    cluster.start_all();
    everywhere("retention.ms", "86400000", 3);
    everywhere("max.message.bytes", "200", 1);
}

#[test]
fn a_refused_or_trial_alteration_changes_nothing() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let wire = &mut Wire::to(cluster.node(1));
    let good = ("retention.ms", SET, Some("1000"));
    let refused = [
        (EVENTS, ("retention.sm", SET, Some("1")), InvalidConfig),
        (EVENTS, ("segment.ms", SET, Some("soon")), InvalidConfig),
        (
            EVENTS,
            ("min.insync.replicas", SET, Some("2")),
            InvalidConfig,
        ),
        (EVENTS, ("segment.ms", APPEND, Some("1")), InvalidConfig),
        (EVENTS, ("segment.ms", SET, None), InvalidRequest),
        (EVENTS, ("segment.ms", 9, Some("1")), InvalidRequest),
        (EVENTS, good, InvalidRequest),
        (
            (2, "absent"),
            ("segment.ms", DELETE, None),
            UnknownTopicOrPartition,
        ),
        ((4, "1"), ("log.roll.ms", SET, Some("1")), InvalidRequest),
        (
            DEFAULT_BROKER,
            ("num.io.threads", SET, Some("1")),
            InvalidRequest,
        ),
    ];
    for (resource, edit, code) in refused {
        assert_eq!(alter(wire, resource, &[good, edit]), Some(code), "{edit:?}");
    }
    let trial = altering(EVENTS, &[good]).with_validate_only(true);
    assert_eq!(wire.call(1, &trial).responses[0].error_code, 0);
    assert_eq!(value(wire, EVENTS, "retention.ms"), ("-1".into(), 5));

    let mut code = |resource| error(describe(wire, resource).error_code);
    assert_eq!(code((2, "absent")), Some(UnknownTopicOrPartition));
    assert_eq!(code((2, "a b")), Some(InvalidTopicException));
    assert_eq!(code((4, "2")), Some(InvalidRequest));
}

#[test]
fn a_stock_client_replaces_a_topics_settings_and_reads_a_nodes() {
    let cluster = Cluster::start_with(1, &["--rack", "north"]);
    let topic = r#"{"name": "events", "config": {"segment.ms": 5000}}"#;
    cluster.node(1).post("/v1/topics", topic).expect(201);
    let admin: AdminClient<_> = config(&cluster).create().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let (runtime, options) = (runtime.unwrap(), AdminOptions::new());
    let describe = |resource| {
        let described = runtime.block_on(admin.describe_configs([&resource], &options));
        described.unwrap().remove(0).unwrap()
    };

    let new = AlterConfig::new(ResourceSpecifier::Topic(TOPIC)).set("retention.bytes", "4096");
    let altered = runtime.block_on(admin.alter_configs([&new], &options));
    altered.unwrap().remove(0).unwrap();
    let mut own = describe(ResourceSpecifier::Topic(TOPIC)).entries;
    own.retain(|entry| entry.source == ConfigSource::DynamicTopic);
    assert_eq!(
        Vec::from_iter(own.iter().map(|it| &it.name)),
        ["retention.bytes"]
    );

    let node = describe(ResourceSpecifier::Broker(1));
    for name in ["rack", "broker.rack"] {
        let entry = node.get(name).unwrap();
        assert_eq!(entry.value.as_deref(), Some("north"));
        assert!(entry.is_read_only && entry.source == ConfigSource::StaticBroker);
    }
}
