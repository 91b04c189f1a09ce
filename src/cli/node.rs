//! `plait node`.

use clap::builder::styling::Style;
use serde_json::json;

use super::colour::{BAD, DOUBTFUL, paint};
use super::output::{self, cell};
use crate::broker::Health;
use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Node {
    /// List the nodes, with their addresses and what they hold
    ///
    /// Exits 0 also when some are down. To check on them, use `plait cluster health`.
    #[command(after_help = "Examples:\n  plait node list\n  plait node list --json")]
    List,
}

impl Node {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let Self::List = self;
        let report: Health = client.get(&["v1", "health"], &[]).await?;
        match json {
            true => output::json(&json!({"controller": report.controller, "nodes": report.nodes})),
            false => output::line(table(&report)),
        }
    }
}

pub fn table(report: &Health) -> String {
    let rows = report.nodes.iter().map(|node| {
        [
            node.id.to_string(),
            if node.up { "up" } else { "down" }.into(),
            node.kafka_address.clone(),
            node.http_address.clone(),
            cell(&node.rack),
            node.replicas.to_string(),
            node.leaders.to_string(),
        ]
    });
    let header = [
        "NODE", "STATE", "KAFKA", "HTTP", "RACK", "REPLICAS", "LEADERS",
    ];
    let style = |line: usize| match line.checked_sub(1).and_then(|row| report.nodes.get(row)) {
        Some(node) if !node.up => BAD,
        Some(node) if node.problem.is_some() => DOUBTFUL,
        _ => Style::new(),
    };
    let table = output::table(header, rows);
    let lines = table.lines().enumerate();
    Vec::from_iter(lines.map(|(place, line)| paint(style(place), line))).join("\n")
}
