//! `plait cluster recover`.

use anyhow::ensure;

use super::output::{self, cell, note, plural, table};
use crate::broker::RecoveryReport;
use crate::client::{self, Client};
use crate::ids::NodeId;

/// To themselves they are a majority that has lost a node, so nothing that they hold can stop them.
const KEEP_OFF: &str = "\
    Keep them off, and empty their data directories before they start again.\n\
    If they reach each other and no survivor, they serve the old history, and what they take is lost.";

/// Go on after a majority is lost for good, which may lose acknowledged writes
///
/// First shows each group that has no majority, its best survivor, what may be lost, and any stale
/// replica that will be emptied. Use it only if the lost nodes can never return: a node that is
/// merely cut off or stopped needs no recovery. Every other node must be running. Empty the lost
/// nodes' data directories before they ever start again, or between them they may serve the old
/// history.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait cluster recover --lost 2,3 --dry-run
  plait cluster recover --lost 2,3
  plait cluster recover --yes")]
pub struct Recover {
    /// The nodes that are gone, which are removed. None, if they have rejoined with empty disks
    #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
    lost: Vec<u32>,
    /// Only show what may be lost
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask first. Required when stdin is not a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Recover {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let ask = async |confirmation| -> anyhow::Result<RecoveryReport> {
            let lost = self.lost.iter().copied().map(NodeId).collect();
            let asked = client::Recover { lost, confirmation };
            Ok(client.post_json(&["v1", "recovery"], &asked).await?)
        };
        let plan = ask(None).await?;
        if self.dry_run {
            return output::show(&plan, json, describe);
        }
        note(describe(&plan));
        if !self.yes {
            let unasked = "nothing was changed; add --yes to accept these losses";
            let agrees = output::agrees("Accept these losses, and recover?", unasked)?;
            ensure!(agrees, "nothing was changed");
        }
        let done = ask(Some(plan.confirmation)).await?;
        output::show(&done, json, |done| {
            let led = done.groups.len() - done.leaderless;
            format!("Recovered {led} of {}.", plural(done.groups.len(), "group"))
        })?;
        ensure!(
            done.leaderless == 0,
            "some groups have no leader yet; if `plait cluster health` still says so in a \
             minute, run this again"
        );
        Ok(())
    }
}

fn describe(plan: &RecoveryReport) -> String {
    let rows =
        (plan.groups.iter()).map(|it| [it.name.clone(), cell(it.survivor), it.at_risk.clone()]);
    let mut text = table(["WITHOUT A MAJORITY", "SURVIVOR", "MAY BE LOST"], rows);
    if !plan.stale_replicas.is_empty() {
        let rows = plan.stale_replicas.iter().map(|it| {
            let fate = match it.refilled {
                true => "emptied, and filled again from its group",
                false => "deleted, as its move intended",
            };
            [it.name.clone(), it.node.to_string(), fate.into()]
        });
        let table = table(["STALE AFTER A MOVE", "NODE", "WILL BE"], rows);
        text = format!("{text}\n\n{table}");
    }
    match plan.lost.is_empty() {
        true => text,
        false => format!(
            "{text}\nNodes to remove for good: {}.\n{KEEP_OFF}",
            cell(&plan.lost)
        ),
    }
}
