//! `/metrics/cluster`. The names that begin with `kafka_`, and their labels, are kafka_exporter's.

use super::{Quota, groups, queues};
use crate::broker::{ClusterFigures, NodeHealth, TopicSurvey};
use crate::telemetry::{Family, Labels};

pub fn families(figures: &ClusterFigures, limit: usize) -> Vec<Family> {
    let mut quotas = Vec::new();
    let mut families = nodes(&figures.nodes);
    families.extend(topics(&figures.topics, limit, &mut quotas));
    families.extend(partitions(&figures.topics, limit, &mut quotas));
    families.extend(groups::families(&figures.groups, limit, &mut quotas));
    families.extend(queues::families(&figures.queues, limit, &mut quotas));
    families.extend([Quota::report(quotas), missing(figures)]);
    families
}

fn nodes(nodes: &[NodeHealth]) -> Vec<Family> {
    let up = nodes.iter().filter(|node| node.up);
    let mut info = Family::gauge("kafka_broker_info", "1 for each node that is up.");
    for node in up.clone() {
        let labels = Labels::of("address", &node.kafka_address).and("id", node.id);
        info.add(&labels, 1);
    }
    vec![
        info,
        Family::gauge("kafka_brokers", "Nodes that are up.").of(up.count()),
        Family::gauge("plait_node_leaders", "Partitions that a node leads.")
            .by("node", nodes.iter().map(|node| (node.id, node.leaders))),
        Family::gauge(
            "plait_node_replicas",
            "Partition replicas placed on a node.",
        )
        .by("node", nodes.iter().map(|node| (node.id, node.replicas))),
    ]
}

fn topics(surveys: &[TopicSurvey], limit: usize, quotas: &mut Vec<Quota>) -> [Family; 2] {
    let mut quota = Quota::new("topics", limit);
    let mut count = Family::gauge("kafka_topic_partitions", "Partitions of a topic.");
    let mut size = Family::gauge("plait_topic_size_bytes", "One copy of a topic's records.");
    for TopicSurvey { topic, partitions } in surveys {
        let labels = Labels::of("topic", &topic.name);
        if quota.admits(&labels, 1) {
            count.add(&labels, partitions.len());
            let sizes = partitions
                .iter()
                .map(|(_, held)| held.map(|it| it.size_bytes));
            if let Some(size_bytes) = sizes.sum::<Option<u64>>() {
                size.add(&labels, size_bytes);
            }
        }
    }
    quotas.push(quota);
    [count, size]
}

fn partitions(surveys: &[TopicSurvey], limit: usize, quotas: &mut Vec<Quota>) -> [Family; 7] {
    let mut quota = Quota::new("partitions", limit);
    let mut families = [
        (
            "kafka_topic_partition_current_offset",
            "The offset after the last record.",
        ),
        (
            "kafka_topic_partition_oldest_offset",
            "The first offset that is kept.",
        ),
        ("kafka_topic_partition_leader", "The node that leads."),
        (
            "kafka_topic_partition_leader_is_preferred",
            "1 if that is the first replica's.",
        ),
        ("kafka_topic_partition_replicas", "Replicas."),
        (
            "kafka_topic_partition_in_sync_replica",
            "Replicas that are up and have caught up.",
        ),
        (
            "kafka_topic_partition_under_replicated_partition",
            "1 if some replica is not.",
        ),
    ]
    .map(|(name, help)| Family::gauge(name, help));
    let [end, start, leader, preferred, replicas, in_sync, short] = &mut families;
    for TopicSurvey { topic, partitions } in surveys {
        let of_topic = Labels::of("topic", &topic.name);
        if !quota.admits(&of_topic, partitions.len()) {
            continue;
        }
        for (view, holding) in partitions {
            let labels = &of_topic.and("partition", view.index);
            // Dashboards take the rate of the end, so it must never go back.
            if let Some(holding) = holding.filter(|holding| holding.is_current) {
                end.add(labels, holding.end);
                start.add(labels, holding.start);
            }
            if let Some(node) = view.leader {
                leader.add(labels, node);
            }
            preferred.add(
                labels,
                u8::from(view.leader == view.replicas.first().copied()),
            );
            replicas.add(labels, view.replicas.len());
            in_sync.add(labels, view.in_sync.len());
            short.add(labels, u8::from(view.is_short));
        }
    }
    quotas.push(quota);
    families
}

fn missing(figures: &ClusterFigures) -> Family {
    let partitions = figures.topics.iter().flat_map(|survey| &survey.partitions);
    let lags = figures.groups.iter().flat_map(|group| &group.topics);
    let counts = [
        ("coordinators", figures.missing_coordinators),
        (
            "partitions",
            partitions.filter(|(_, held)| held.is_none()).count(),
        ),
        ("ages", lags.map(|lag| lag.missing_ages).sum()),
    ];
    let help = "Things that are left out, because no node reported them in time.";
    Family::gauge("plait_metrics_missing", help).by("kind", counts)
}
