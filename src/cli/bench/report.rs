//! What was measured, as JSON and for people.

use std::time::Duration;

use bytesize::ByteSize;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

use crate::cli::colour::{ACCENT, paint};
use crate::cli::output::{plural, table};

const BAR_WIDTH: u64 = 40;

#[derive(Serialize)]
pub struct Report {
    pub partitions: i32,
    pub replicas: u16,
    pub value_bytes: u64,
    pub batch: u64,
    pub connections: usize,
    pub rate: Option<u64>,
    /// Records that were due, but still waiting when time ran out.
    pub unsent: u64,
    pub reached_limit: bool,
    pub write: Throughput,
    pub read: Throughput,
    pub latency_ms: Latency,
}

#[derive(Serialize)]
pub struct Throughput {
    records: u64,
    seconds: f64,
    records_per_second: u64,
    bytes_per_second: u64,
}

#[derive(Serialize)]
pub struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
    histogram: Vec<Bucket>,
}

/// The records that took longer than those of the bucket before, and at most `up_to`.
#[derive(Debug, PartialEq, Serialize)]
struct Bucket {
    up_to: f64,
    records: u64,
}

impl Throughput {
    pub fn new(records: u64, value_bytes: u64, time: Duration) -> Self {
        let seconds = time.as_secs_f64();
        let per_second = |count: u64| (count as f64 / seconds).round() as u64;
        Self {
            records,
            seconds,
            records_per_second: per_second(records),
            bytes_per_second: per_second(records * value_bytes),
        }
    }

    fn row(&self, phase: &str) -> [String; 5] {
        [
            phase.into(),
            HumanCount(self.records).to_string(),
            format!("{:.2}", self.seconds),
            HumanCount(self.records_per_second).to_string(),
            format!("{}/s", ByteSize(self.bytes_per_second)),
        ]
    }
}

impl Latency {
    pub fn new(micros: &Histogram<u64>) -> Self {
        let ms = |micros: u64| micros as f64 / 1000.0;
        let at = |quantile| ms(micros.value_at_quantile(quantile));
        let bounds = (1..12).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let (mut histogram, mut counted) = (Vec::new(), 0);
        for bound in bounds {
            let within = micros.count_between(0, bound);
            if within > 0 && counted < micros.len() {
                histogram.push(Bucket {
                    up_to: ms(bound),
                    records: within - counted,
                });
            }
            counted = within;
        }
        Self {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: ms(micros.max()),
            histogram,
        }
    }

    fn render(&self) -> String {
        let figures = [self.p50, self.p90, self.p99, self.p999, self.max];
        let percentiles = table(
            ["P50", "P90", "P99", "P99.9", "MAX"],
            [figures.map(|ms| format!("{ms:.2} ms"))],
        );
        let counts = self.histogram.iter().map(|bucket| bucket.records);
        let (most, all) = (counts.clone().max().unwrap_or(1), counts.sum::<u64>());
        let rows = self.histogram.iter().map(|bucket| {
            let width = (bucket.records * BAR_WIDTH).div_ceil(most);
            [
                format!("{} ms", bucket.up_to),
                HumanCount(bucket.records).to_string(),
                format!("{:5.1}%", 100.0 * bucket.records as f64 / all as f64),
                paint(ACCENT, "█".repeat(width as usize)),
            ]
        });
        let histogram = table(["UP TO", "RECORDS", " SHARE", ""], rows);
        format!("{percentiles}\n\n{histogram}")
    }
}

impl Report {
    /// Why the figures may not be what was asked for.
    pub fn caveat(&self) -> Option<String> {
        let reached = self.write.records_per_second;
        if self.unsent > 0 {
            let unsent = plural(self.unsent, "record");
            Some(format!(
                "the rate was not kept up, and time ran out with {unsent} unsent, so the true \
                 latency is worse than this"
            ))
        } else if self.rate.is_some_and(|rate| reached < rate * 9 / 10) {
            Some("the rate was not kept up, so much of this latency is spent queueing".into())
        } else {
            let early = "the run ended at --limit; raise that for a longer one";
            self.reached_limit.then(|| early.into())
        }
    }

    pub fn render(&self) -> String {
        let (pace, since) = match self.rate {
            Some(rate) => (format!("At {} records a second", HumanCount(rate)), "due"),
            None => ("As fast as possible".into(), "sent"),
        };
        format!(
            "Values of {}, in {} with {}.\n{pace}, on {}, up to {} a request.\n\n{}\n\n\
             From when a record was {since} until it was acknowledged:\n\n{}",
            ByteSize(self.value_bytes),
            plural(self.partitions, "partition"),
            plural(self.replicas, "replica"),
            plural(self.connections, "connection"),
            plural(self.batch, "record"),
            table(
                ["PHASE", "RECORDS", "SECONDS", "RECORDS/S", "THROUGHPUT"],
                [self.write.row("write"), self.read.row("read")]
            ),
            self.latency_ms.render(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_histogram_spans_the_quickest_to_the_slowest_and_counts_each_once() {
        let mut micros = Histogram::new(3).unwrap();
        micros.record_n(1000, 98).unwrap();
        micros.record_n(7000, 2).unwrap();
        let latency = Latency::new(&micros);
        let buckets = [(1.0, 98), (2.0, 0), (5.0, 0), (10.0, 2)];
        assert_eq!(
            latency.histogram,
            buckets.map(|(up_to, records)| Bucket { up_to, records })
        );
        assert_eq!((latency.p90, latency.p99.round()), (1.0, 7.0));
    }
}
