//! The consumer groups' part of `/metrics/cluster`.

use super::Quota;
use crate::broker::GroupLag;
use crate::telemetry::{Family, Labels};

pub fn families(groups: &[GroupLag], limit: usize, quotas: &mut Vec<Quota>) -> [Family; 7] {
    let mut own_quotas = ["groups", "subscriptions", "offsets"].map(|kind| Quota::new(kind, limit));
    let [group_quota, topic_quota, offset_quota] = &mut own_quotas;
    let mut families = [
        Family::gauge("kafka_consumergroup_members", "Members of a group."),
        Family::gauge(
            "kafka_consumergroup_current_offset",
            "The committed offset.",
        ),
        Family::gauge(
            "kafka_consumergroup_lag",
            "The partition's end less that offset.",
        ),
        Family::untyped(
            "kafka_consumergroup_current_offset_sum",
            "The sum of a topic's offsets.",
        ),
        Family::untyped("kafka_consumergroup_lag_sum", "The sum of a topic's lags."),
        Family::gauge(
            "plait_consumergroup_lag_seconds",
            "The age of the oldest unread record.",
        ),
        Family::gauge(
            "plait_consumergroup_retention_headroom_seconds",
            "The time until retention drops an unread record.",
        ),
    ];
    let [members, offset, lag, offset_sum, lag_sum, age, headroom] = &mut families;
    for group in groups {
        let of_group = Labels::of("consumergroup", &group.name);
        if group_quota.admits(&of_group, 1) {
            members.add(&of_group, group.members);
        }
        for read in &group.topics {
            let labels = &of_group.and("topic", &read.topic.name);
            let partitions = read.partitions.iter();
            if topic_quota.admits(labels, 1) {
                // A client may commit any offset, so the sum may be past an i64.
                let offsets = partitions
                    .clone()
                    .map(|(_, offset, _)| i128::from(offset.0));
                offset_sum.add(labels, offsets.sum::<i128>());
                let lags = partitions.clone().filter_map(|&(.., lag)| lag);
                if let Some(sum) = lags.reduce(u64::saturating_add) {
                    lag_sum.add(labels, sum);
                }
                for (family, time) in [(&mut *age, read.age), (&mut *headroom, read.headroom)] {
                    if let Some(time) = time {
                        family.add(labels, time.as_millis() as f64 / 1000.0);
                    }
                }
            }
            if offset_quota.admits(labels, partitions.len()) {
                for &(partition, committed, behind) in partitions {
                    let labels = &labels.and("partition", partition);
                    offset.add(labels, committed);
                    if let Some(behind) = behind {
                        lag.add(labels, behind);
                    }
                }
            }
        }
    }
    quotas.extend(own_quotas);
    families
}
