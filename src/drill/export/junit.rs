//! JUnit XML, for a CI server: one test case for the verdict, and one for each check.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::client::drills::{DrillReport, Verdict};
use crate::drill::words;

/// A test case's name, the element that says how it did not pass, and why.
type Case = (String, Option<&'static str>, String);

fn cases(report: &DrillReport) -> Vec<Case> {
    let verdict = report.summary.verdict;
    let outcome = match verdict {
        Some(Verdict::Pass) => None,
        Some(Verdict::Fail) => Some("failure"),
        // The drill proved nothing, which a pipeline must not take for a pass.
        _ => Some("error"),
    };
    let said = [
        words::verdict(verdict).to_owned(),
        report.reasons.join("; "),
    ];
    let checks = report.checks.iter().map(|check| {
        let outcome = match check.passed {
            Some(true) => None,
            Some(false) => outcome,
            None => Some("skipped"),
        };
        (check.name.clone(), outcome, check.detail.clone())
    });
    let first = ("verdict".to_owned(), outcome, said.join(": "));
    [first].into_iter().chain(checks).collect()
}

/// XML cannot carry these at all, even escaped.
fn plain(text: &str) -> String {
    let is_barred = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(is_barred, " ")
}

fn write(report: &DrillReport, xml: &mut Writer<Vec<u8>>) -> io::Result<()> {
    let (summary, cases) = (&report.summary, cases(report));
    let count = |kind| cases.iter().filter(|case| case.1 == Some(kind)).count();
    let suite = plain(&format!("plait.drill.{}", summary.scenario));
    let started_at = jiff::Timestamp::from_millisecond(summary.started_at.0).unwrap_or_default();
    let attributes = [
        ("name", suite.clone()),
        ("tests", cases.len().to_string()),
        ("failures", count("failure").to_string()),
        ("errors", count("error").to_string()),
        ("skipped", count("skipped").to_string()),
        ("time", format!("{:.3}", summary.elapsed_ms as f64 / 1000.0)),
        (
            "timestamp",
            started_at.strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        ),
    ];
    let timeline = report.timeline.iter();
    let timeline =
        timeline.map(|event| format!("{:8.3} s  {}\n", event.at_ms / 1000.0, event.text));
    let timeline = plain(&String::from_iter(timeline));
    let contents = |xml: &mut Writer<Vec<u8>>| {
        for (name, outcome, why) in &cases {
            let case = xml.create_element("testcase");
            let case = case.with_attributes([("classname", &*suite), ("name", name.as_str())]);
            match outcome {
                None => case.write_empty()?,
                Some(kind) => case.write_inner_content(|xml| {
                    let element = xml.create_element(*kind);
                    let element = element.with_attribute(("message", &*plain(why)));
                    element.write_empty().map(drop)
                })?,
            };
        }
        let output = xml.create_element("system-out");
        output
            .write_text_content(BytesText::new(&timeline))
            .map(drop)
    };
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            let attributes = attributes.iter().map(|(key, value)| (*key, value.as_str()));
            let suite = xml.create_element("testsuite").with_attributes(attributes);
            suite.write_inner_content(contents).map(drop)
        })?;
    Ok(())
}

pub fn junit(report: &DrillReport) -> String {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    write(report, &mut xml).expect("a vector takes any write");
    String::from_utf8_lossy(&xml.into_inner()).into_owned() + "\n"
}
