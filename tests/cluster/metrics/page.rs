//! One scrape.

use crate::harness::Node;

pub struct Page(pub String);

impl Page {
    pub fn of(node: &Node, path: &str) -> Self {
        Self(node.get(path).expect(200).text())
    }

    /// The sum of the series that have this name, or this name and labels. `None` if none has.
    pub fn sum(&self, series: &str) -> Option<f64> {
        let lines = self.0.lines().filter_map(|line| line.strip_prefix(series));
        let lines = lines.filter(|rest| rest.starts_with([' ', '{']));
        let values = lines.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value)
    }
}
