//! The queues' part of `/metrics/cluster`.

use super::Quota;
use crate::broker::QueueView;
use crate::client::QueueFigures;
use crate::http::queues::admin::figures;
use crate::telemetry::{Family, Labels};

type Figure = fn(&QueueFigures) -> Option<f64>;

fn of_topics() -> [(Family, Figure); 9] {
    [
        (
            Family::gauge("plait_queue_depth", "Records that are unfinished."),
            |it| Some(it.depth? as f64),
        ),
        (
            Family::gauge(
                "plait_queue_oldest_age_seconds",
                "The age of the oldest that its producer does not delay.",
            ),
            |it| Some(it.oldest_age_ms? as f64 / 1000.0),
        ),
        (
            Family::gauge("plait_queue_in_flight", "Records that are leased."),
            |it| Some(it.in_flight as f64),
        ),
        (
            Family::gauge("plait_queue_retrying", "Records that wait out a back-off."),
            |it| Some(it.retrying as f64),
        ),
        (
            Family::gauge("plait_queue_delayed", "Records that their producers delay."),
            |it| Some(it.delayed as f64),
        ),
        (
            Family::counter("plait_queue_acknowledged_total", "Records acknowledged."),
            |it| Some(it.acknowledged as f64),
        ),
        (
            Family::counter(
                "plait_queue_retries_total",
                "Deliveries after a record's first.",
            ),
            |it| Some(it.retries as f64),
        ),
        (
            Family::counter("plait_queue_dead_letters_total", "Dead letters written."),
            |it| Some(it.dead_letters as f64),
        ),
        (
            Family::counter(
                "plait_queue_expired_total",
                "Unfinished records that retention or compaction removed.",
            ),
            // Without a partition's start this would fall, and look like a restart.
            |it| it.depth.map(|_| it.expired as f64),
        ),
    ]
}

pub fn families(queues: &[QueueView], limit: usize, quotas: &mut Vec<Quota>) -> Vec<Family> {
    let (mut quota, mut families) = (Quota::new("queues", limit), of_topics());
    let mut held_up = Family::gauge("plait_queue_held_up", "1 while a queue has a problem.");
    let mut redriven = Family::counter("plait_queue_redriven_total", "Dead letters redriven.");
    for queue in queues {
        let of_queue = Labels::of("queue", &queue.summary.name);
        let topics = || queue.partitions.chunk_by(|a, b| a.topic.id == b.topic.id);
        if !quota.admits(&of_queue, topics().count().max(1)) {
            continue;
        }
        held_up.add(&of_queue, u8::from(queue.summary.problem.is_some()));
        redriven.add(&of_queue, queue.summary.redriven);
        for backlogs in topics() {
            let labels = of_queue.and("topic", &backlogs[0].topic.name);
            let figures = figures(backlogs);
            for (family, figure) in &mut families {
                if let Some(value) = figure(&figures) {
                    family.add(&labels, value);
                }
            }
        }
    }
    quotas.push(quota);
    let families = families.into_iter().map(|(family, _)| family);
    families.chain([held_up, redriven]).collect()
}
