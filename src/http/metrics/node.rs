//! The part of `/metrics` that is added up at each scrape. The rest comes from the recorder.

use super::Quota;
use crate::broker::{NodeFigures, TopicFigures};
use crate::telemetry::{Family, Labels};

pub fn families(figures: &NodeFigures, limit: usize) -> Vec<Family> {
    let mut families = health(figures);
    families.extend(topics(&figures.topics, limit));
    families.extend(load(figures));
    families
}

fn health(figures: &NodeFigures) -> Vec<Family> {
    let health = &figures.health;
    vec![
        Family::gauge(
            "plait_has_controller",
            "1 while this node knows of a controller.",
        )
        .of(u8::from(health.controller.is_some())),
        Family::gauge("plait_node_up", "1 for each node that this one can reach.").by(
            "node",
            health.nodes.iter().map(|node| (node.id, u8::from(node.up))),
        ),
        Family::gauge("plait_partitions", "Partitions in the cluster.").of(health.partitions),
        Family::gauge(
            "plait_partitions_unwritable",
            "Partitions with no leader, or no room.",
        )
        .of(figures.unwritable_partitions),
        Family::gauge(
            "plait_partitions_under_replicated",
            "Partitions with a leader, and a replica that is down or behind.",
        )
        .of(health.under_replicated_partitions),
        Family::gauge(
            "plait_replica_lag_entries",
            "Committed entries that a peer lacks, in the groups that this node leads.",
        )
        .by("peer", &figures.lacking_entries),
    ]
}

fn topics(topics: &[TopicFigures], limit: usize) -> Vec<Family> {
    let mut quota = Quota::new("topics", limit);
    let mut leaders = Family::gauge("plait_topic_leaders", "Partitions that this node leads.");
    let mut counters = [
        (
            "plait_topic_written_records_total",
            "Records committed as the leader.",
        ),
        ("plait_topic_written_bytes_total", "Bytes of their batches."),
        (
            "plait_topic_read_records_total",
            "Records read for consumers.",
        ),
        ("plait_topic_read_bytes_total", "Bytes of their batches."),
    ]
    .map(|(name, help)| Family::counter(name, help));
    for figures in topics {
        let (labels, tally) = (Labels::of("topic", &figures.topic.name), figures.tally);
        if !quota.admits(&labels, 1) {
            continue;
        }
        if figures.leaders > 0 {
            leaders.add(&labels, figures.leaders);
        }
        let counts = [
            tally.written_records,
            tally.written_bytes,
            tally.read_records,
            tally.read_bytes,
        ];
        for (counter, count) in counters.iter_mut().zip(counts) {
            counter.add(&labels, count);
        }
    }
    Vec::from_iter(
        counters
            .into_iter()
            .chain([leaders, Quota::report([quota])]),
    )
}

fn load(figures: &NodeFigures) -> Vec<Family> {
    let (total, budgets) = (figures.total, figures.budgets);
    vec![
        Family::gauge("plait_cache_bytes", "Recent entries held in memory.")
            .of(figures.cache_bytes),
        Family::gauge("plait_cache_limit_bytes", "The most that the cache holds.")
            .of(figures.cache_limit_bytes),
        Family::counter(
            "plait_cache_lookups_total",
            "Reads that the cache could or could not serve.",
        )
        .by(
            "result",
            [("hit", total.cache_hits), ("miss", total.cache_misses)],
        ),
        Family::counter(
            "plait_replica_wakeups_total",
            "Times that a replica's actor ran.",
        )
        .of(total.wakeups),
        Family::gauge(
            "plait_mailbox_messages",
            "Messages that wait for replicas' actors.",
        )
        .of(figures.mailbox_messages),
        Family::gauge(
            "plait_budget_held_bytes",
            "Memory leased to requests and replies.",
        )
        .by("budget", budgets.map(|(name, it)| (name, it.held_bytes))),
        Family::gauge("plait_budget_limit_bytes", "The most that is leased.")
            .by("budget", budgets.map(|(name, it)| (name, it.limit_bytes))),
        Family::gauge("plait_budget_waiters", "Clients that wait for a lease.")
            .by("budget", budgets.map(|(name, it)| (name, it.waiters))),
        Family::counter(
            "plait_budget_waits_total",
            "Times that a client had to wait for a lease.",
        )
        .by("budget", budgets.map(|(name, it)| (name, it.waits))),
    ]
}
