//! Holds the docs, the dashboards and the rules to the metrics that the code has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;

use super::{Page, seek, whole, write};
use crate::harness::Cluster;

const NAME: &str = "(?:plait|kafka_(?:broker|topic|consumergroup))[a-z]*(?:_[a-z0-9]+)*";

/// The text of a file, or of all those under a folder.
fn text_of(path: &Path) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    match std::fs::read_dir(&path) {
        Ok(entries) => String::from_iter(entries.map(|entry| text_of(&entry.unwrap().path()))),
        Err(_) => String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned(),
    }
}

fn captured(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text).map(|found| found[1].to_owned());
    found.filter(|name| name.contains('_')).collect()
}

/// Each metric's type and labels, as the manual has them.
fn reference() -> BTreeMap<String, (String, BTreeSet<String>)> {
    let row = Regex::new(r"(?m)^\| `(\w+)` \| (counter|gauge|histogram|untyped) \|([^|]*)\|");
    let manual = text_of(Path::new("docs/monitoring.md"));
    let row = row.unwrap();
    let rows = row.captures_iter(&manual).map(|row| {
        let labels = row[3].split('`').skip(1).step_by(2).map(str::to_owned);
        (row[1].to_owned(), (row[2].to_owned(), labels.collect()))
    });
    rows.collect()
}

#[test]
fn the_manual_lists_the_metrics_in_the_code_and_nothing_uses_another() {
    let in_code = captured(&format!("\"({NAME})\""), &text_of(Path::new("src")));
    let mut listed = BTreeSet::from_iter(reference().into_keys());
    listed.retain(|name| !name.starts_with("process_"));
    let odd = Vec::from_iter(in_code.symmetric_difference(&listed));
    assert!(odd.is_empty(), "src and docs/monitoring.md differ: {odd:?}");

    for place in ["dashboards", "configs/prometheus", "docs/runbook.md"] {
        for name in captured(&format!(r"\b({NAME})\b"), &text_of(Path::new(place))) {
            let mut stems = ["", "_bucket", "_count", "_sum"].into_iter();
            let is_known = |end| name.strip_suffix(end).is_some_and(|it| listed.contains(it));
            assert!(stems.any(is_known), "{place} uses {name}");
        }
    }
}

#[test]
fn each_metric_has_help_and_the_type_and_labels_that_the_manual_says() {
    let cluster = Cluster::start(2);
    let node = cluster.node(1);
    let topic = r#"{"name": "t", "partitions": 2, "config": {"retention.ms": "3600000"}}"#;
    node.post("/v1/topics", topic).expect(201);
    write(node, "t", 0, 1);
    seek(node, "g", "t", "start");
    let text = Page::of(node, "/metrics").0 + &whole(node).0;

    let (reference, mut family) = (reference(), "");
    let label = Regex::new(r#"[{,](\w+)=""#).unwrap();
    for line in text.lines().filter(|line| !line.is_empty()) {
        if let Some((name, kind)) = line
            .strip_prefix("# TYPE ")
            .and_then(|it| it.split_once(' '))
        {
            let listed = reference.get(name).map(|(kind, _)| kind.as_str());
            assert_eq!(listed, Some(kind), "{name} in docs/monitoring.md");
            assert!(
                text.contains(&format!("# HELP {name} ")),
                "{name} has no help"
            );
            family = name;
        } else if !line.starts_with('#') {
            let labels = label.captures_iter(line).map(|found| found[1].to_owned());
            let labels = BTreeSet::from_iter(labels.filter(|label| label != "le"));
            assert_eq!(labels, reference[family].1, "{line}");
        }
    }
    assert!(text.contains("plait_consumergroup_retention_headroom_seconds{"));
}
