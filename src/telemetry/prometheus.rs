//! The recorder behind the `metrics` macros.

use std::sync::OnceLock;
use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::{help, process};

/// Samples pile up until they are folded into their buckets, whether or not anyone scrapes.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

const SECONDS_BUCKETS: &[f64] = &[
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0,
];

static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();

pub fn install() -> anyhow::Result<()> {
    let handle = builder()?.install_recorder()?;
    let handle = RECORDER.get_or_init(|| handle);
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(|| {
            loop {
                std::thread::sleep(UPKEEP_INTERVAL);
                handle.run_upkeep();
            }
        })?;
    process::note_start();
    help::describe();
    metrics::describe_gauge!("plait_build_info", "Always 1; the label is the version");
    metrics::gauge!("plait_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(())
}

fn builder() -> anyhow::Result<PrometheusBuilder> {
    let powers = |base: f64, from, to| Vec::from_iter((from..=to).map(|power| base.powi(power)));
    Ok(PrometheusBuilder::new()
        .set_buckets(&powers(2.0, 0, 14))?
        .set_buckets_for_metric(Matcher::Suffix("_seconds".into()), SECONDS_BUCKETS)?
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &powers(4.0, 3, 13))?)
}

/// This node's metrics, in Prometheus's text format. Reads files, so it may block briefly.
pub fn render_metrics() -> String {
    let recorded = RECORDER.get().map(PrometheusHandle::render);
    recorded.unwrap_or_default() + &process::render()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_gets_the_buckets_of_its_unit() {
        let recorder = builder().unwrap().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            metrics::histogram!("sync_seconds").record(0.002);
            metrics::histogram!("frame_bytes").record(1000);
            metrics::histogram!("frame_entries").record(7);
        });
        let text = recorder.handle().render();
        assert!(
            text.contains("sync_seconds_bucket{le=\"0.0025\"} 1"),
            "{text}"
        );
        assert!(
            text.contains("frame_bytes_bucket{le=\"67108864\"} 1"),
            "{text}"
        );
        assert!(text.contains("frame_entries_bucket{le=\"8\"} 1"), "{text}");
    }
}
