//! Metrics that are written when they are scraped, so their series end with what they describe.

use std::fmt::{Display, Write};

/// One metric and its series, in Prometheus's text format.
pub struct Family {
    name: &'static str,
    text: String,
}

/// The labels of a series. Their values may be any text.
#[derive(Clone, Default)]
pub struct Labels(String);

impl Family {
    pub fn gauge(name: &'static str, help: &str) -> Self {
        Self::new(name, "gauge", help)
    }

    pub fn counter(name: &'static str, help: &str) -> Self {
        Self::new(name, "counter", help)
    }

    /// For a gauge whose name ends in `_sum`, which Prometheus's linter keeps for histograms.
    pub fn untyped(name: &'static str, help: &str) -> Self {
        Self::new(name, "untyped", help)
    }

    fn new(name: &'static str, kind: &str, help: &str) -> Self {
        let text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        Self { name, text }
    }

    pub fn add(&mut self, labels: &Labels, value: impl Display) {
        self.text.push_str(self.name);
        if !labels.0.is_empty() {
            self.text.extend(["{", &labels.0, "}"]);
        }
        // A string takes any write.
        let _ = writeln!(self.text, " {value}");
    }

    /// The family with one series, which has no labels.
    pub fn of(mut self, value: impl Display) -> Self {
        self.add(&Labels::default(), value);
        self
    }

    /// The family with a series for each value of one label.
    pub fn by(
        mut self,
        label: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> Self {
        for (text, value) in series {
            self.add(&Labels::of(label, text), value);
        }
        self
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

impl Labels {
    pub fn of(name: &str, value: impl Display) -> Self {
        Self::default().and(name, value)
    }

    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let mut text = String::with_capacity(self.0.len() + name.len() + 16);
        let comma = if self.0.is_empty() { "" } else { "," };
        text.extend([&self.0, comma, name, "=\""]);
        let _ = write!(Escaping(&mut text), "{value}");
        text.push('"');
        Self(text)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }
}

/// The exporter's own escaping gives one backslash and two the same spelling, which would merge
/// the series of two groups.
struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for character in text.chars() {
            match character {
                '\n' => self.0.push_str("\\n"),
                '\\' | '"' => self.0.extend(['\\', character]),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text_whatever_is_in_it() {
        let mut family = Family::gauge("lag", "Unread.").of(0.5);
        family.add(&Labels::of("group", "a\"} 1\nb\\\\é").and("part", 3), 7);
        let expected = r#"# HELP lag Unread.
# TYPE lag gauge
lag 0.5
lag{group="a\"} 1\nb\\\\é",part="3"} 7
"#;
        assert_eq!(family.into_text(), expected);
    }
}
