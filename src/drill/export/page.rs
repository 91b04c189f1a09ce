//! One HTML page that needs nothing else: no script, no font and no request.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::chart;
use crate::client::drills::{DrillReport, EventKind, Verdict};
use crate::drill::words::{self, span};

fn tone(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Pass) => "good",
        Some(Verdict::Fail) => "bad",
        Some(_) => "warn",
        None => "info",
    }
}

fn figures(report: &DrillReport) -> Markup {
    let (summary, objectives) = (&report.summary, report.plan.objectives);
    let was_read = report.replicas.iter().any(|it| it.records.is_some());
    let timed = |label, ms: Option<u64>, most_ms: u64| {
        let tone = ms.map_or("", |ms| if ms <= most_ms { "good" } else { "bad" });
        let value = ms.map_or("–".into(), |ms| span(ms as f64));
        (
            label,
            value,
            format!("objective {}", span(most_ms as f64)),
            tone,
        )
    };
    let counted = |label, count: u64| match (was_read, count) {
        (false, _) => (label, "–".into(), "not read back".into(), ""),
        (_, 0) => (label, "0".into(), "on any replica".into(), "good"),
        _ => (label, count.to_string(), "on some replica".into(), "bad"),
    };
    let others = format!(
        "{} unknown, {} refused",
        summary.unknown, report.not_written
    );
    let all: [(&str, String, String, &str); 6] = [
        timed(
            "Write gap",
            Some(summary.write_gap_ms),
            objectives.max_write_gap_ms,
        ),
        timed("Recovery", report.recovery_ms, objectives.max_recovery_ms),
        ("Acknowledged", summary.acknowledged.to_string(), others, ""),
        counted("Lost", summary.lost),
        counted("Duplicated", summary.duplicated),
        counted("Reordered", summary.reordered),
    ];
    html! {
        section.figures {
            @for (label, value, note, tone) in all {
                div class={ "card " (tone) } { h3 { (label) } strong { (value) } small { (note) } }
            }
        }
    }
}

fn timeline(report: &DrillReport) -> Markup {
    html! {
        ol.timeline {
            @for event in &report.timeline {
                @let tone = match event.kind {
                    EventKind::Fault => "bad key",
                    EventKind::Trouble => "warn key",
                    EventKind::Detected | EventKind::SteppedDown => "warn",
                    EventKind::Leader => "info key",
                    EventKind::Candidate | EventKind::Vote | EventKind::Election => "info",
                    EventKind::FirstWrite | EventKind::CaughtUp => "good key",
                    _ => "",
                };
                li class=(tone) {
                    time { (format!("{:.3} s", event.at_ms / 1000.0)) }
                    span { (event.text) }
                }
            }
        }
    }
}

fn checks(report: &DrillReport) -> Markup {
    html! {
        ul.checks {
            @for check in &report.checks {
                @let (tone, mark) = match check.passed {
                    Some(true) => ("good", "✓"),
                    Some(false) => ("bad", "✕"),
                    None => ("", "–"),
                };
                li class=(tone) { i { (mark) } b { (check.name) } span { (check.detail) } }
            }
        }
    }
}

fn plan(report: &DrillReport) -> Markup {
    let plan = &report.plan;
    html! {
        dl {
            @for (place, step) in plan.steps.iter().enumerate() {
                dt { "Step " (place + 1) } dd { (step.text) }
            }
            @if let Some((topic, partition)) = plan.topic.as_ref().zip(plan.partition) {
                dt { "Aimed at" } dd { (topic) "/" (partition.0) }
            }
            dt { "Leaders moved" } dd { (words::affected(&plan.partitions_led)) }
            dt { "Followers struck" } dd { (words::affected(&plan.partitions_followed)) }
            dt { "Groups" } dd { (words::affected(&plan.groups)) }
            @for warning in &plan.warnings { dt { "Warning" } dd { (warning) } }
        }
    }
}

pub fn html(report: &DrillReport) -> String {
    let (summary, verdict) = (&report.summary, words::verdict(report.summary.verdict));
    let started_at = jiff::Timestamp::from_millisecond(summary.started_at.0).unwrap_or_default();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (summary.scenario) ": " (verdict) " · Plait drill" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    div {
                        small {
                            "Plait drill"
                            @if summary.id > 0 { " " (summary.id) }
                            " · " (started_at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string())
                            " · " (span(summary.elapsed_ms as f64))
                        }
                        h1 { (summary.scenario) }
                        p { (report.plan.description) }
                    }
                    div class={ "verdict " (tone(summary.verdict)) } { (verdict) }
                }
                @for reason in &report.reasons {
                    p class={ "reason " (tone(summary.verdict)) } { (reason) }
                }
                @if !report.latency.is_empty() {
                    (figures(report))
                    section.card {
                        div.heading {
                            h2 { "Write latency, and who led" }
                            ul.legend {
                                li { i.median {} "median" }
                                li { i.band {} "slowest" }
                                li { i.failed {} "not acknowledged" }
                                li { i.struck {} "fault" }
                            }
                        }
                        (chart(report))
                    }
                }
                div.columns {
                    @if !report.timeline.is_empty() {
                        section.card { h2 { "Timeline" } (timeline(report)) }
                    }
                    div {
                        @if !report.checks.is_empty() {
                            section.card { h2 { "Checks" } (checks(report)) }
                        }
                        section.card { h2 { "Plan" } (plan(report)) }
                    }
                }
            }
        }
    };
    page.into_string()
}
