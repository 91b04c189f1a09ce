//! Prometheus's standard `process_*` metrics. Those that need `/proc` are absent without it.
//!
//! They are written here, not recorded, because a `metrics` counter cannot hold a fraction.

use std::sync::OnceLock;

use super::Family;
use crate::config::descriptors;
use crate::ids::Timestamp;

/// `/proc` counts time in these, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

static STARTED: OnceLock<Timestamp> = OnceLock::new();

pub fn note_start() {
    STARTED.get_or_init(Timestamp::now);
}

pub fn render() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name: &str| {
        let rest = status.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<f64>().ok()
    };
    let resident = field("VmRSS:").map(|kib| kib * 1024.0);
    let open = std::fs::read_dir("/proc/self/fd")
        .ok()
        .map(|files| files.count() as f64);
    let most = descriptors::limit().map(|files| files as f64);
    let started = STARTED.get().map(|time| time.0 as f64 / 1000.0);

    let cpu = Family::counter("process_cpu_seconds_total", "User and system CPU time");
    let gauges = [
        ("process_resident_memory_bytes", "Resident memory", resident),
        ("process_threads", "Threads", field("Threads:")),
        ("process_open_fds", "Open file descriptors", open),
        ("process_max_fds", "The limit on file descriptors", most),
        (
            "process_start_time_seconds",
            "When the process started",
            started,
        ),
    ];
    let gauges = gauges.map(|(name, help, value)| (Family::gauge(name, help), value));
    let all = [(cpu, cpu_seconds())].into_iter().chain(gauges);
    all.filter_map(|(family, value)| Some(family.of(value?).into_text()))
        .collect()
}

fn cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The command's name, in brackets, may hold spaces. `utime` is the twelfth field after it.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut ticks = || fields.next()?.parse::<f64>().ok();
    Some((ticks()? + ticks()?) / TICKS_PER_SECOND)
}
