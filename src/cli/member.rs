//! `plait consume -g`: poll, print, and only then commit.

use std::cell::Cell;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::output::{self, note};
use super::view::Printer;
use crate::client::{Client, Error, GroupMember, Start};

/// How long the partitions of a process that was killed are kept from the next.
const LEASE: Duration = Duration::from_secs(10);
/// A poll that is still waiting would make the member rejoin, so a stop lets it end first.
const POLL_WAIT: Duration = Duration::from_millis(500);
/// How long a stop waits for the page in hand to be printed and committed, and then to leave.
const STOP_LIMIT: Duration = Duration::from_secs(2);

pub fn join<'a>(
    client: &'a Client,
    group: &'a str,
    topic: &'a str,
    start: Start,
) -> GroupMember<'a> {
    GroupMember {
        client,
        group,
        topic,
        name: format!("plait-{}-{:08x}", std::process::id(), rand::random::<u32>()),
        start,
        lease: LEASE,
    }
}

/// Prints what is wanted, and leaves the group however that ends.
pub async fn consume(
    member: GroupMember<'_>,
    mut printer: Printer,
    exits: bool,
) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let stops = Cell::new(false);
    let stopped = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = output::closed() => {}
        }
        stops.set(true);
        sleep(STOP_LIMIT).await;
    };
    let pages = async {
        let (mut wait, mut has_warned) = (Duration::ZERO, false);
        while printer.left() > 0 && !stops.get() {
            // A page is committed whole, so it must hold no more than can be printed.
            let (page, lease, stuck) = member.poll(printer.left(), wait).await?;
            if let Some(stuck) = stuck.filter(|_| !has_warned) {
                note(format_args!("warning: {}. {}", stuck.message, stuck.hint));
                has_warned = true;
            }
            wait = if exits && lease.is_some() {
                Duration::ZERO
            } else {
                POLL_WAIT
            };
            if let Some(lease) = lease {
                let text = printer.page(&page);
                tokio::task::spawn_blocking(move || output::bytes(&text)).await??;
                commit(&member, lease).await?;
            }
            if exits && page.caught_up {
                break;
            }
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = pages => outcome,
        () = stopped => Ok(()),
    };
    // If this fails, the lease runs out by itself.
    let _ = timeout(STOP_LIMIT, member.leave()).await;
    outcome
}

async fn commit(member: &GroupMember<'_>, lease: String) -> anyhow::Result<()> {
    match member.commit(lease).await {
        Ok(_) => {}
        Err(Error::Refused(problem)) if problem.code == "lease_lost" => {
            note("warning: stdout was slow, and another member may print the last records again");
        }
        Err(error) => {
            let context = "the last records were printed, and may not be committed";
            return Err(anyhow::Error::new(error).context(context));
        }
    }
    Ok(())
}
