//! What a running node does in the background: follow the controller, and keep its notes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::assembly::create;
use super::host::halt;
use super::identity::{Contact, DataDir};
use super::reconcile::{Order, Reconciler};
use crate::broker::Broker;
use crate::cluster::{ClusterState, Request};
use crate::ids::{GroupId, Moment, ReplicaId};
use crate::replica::Input;
use crate::storage::{Store, TailCache};
use crate::with_machine;

/// How far each peer's journal was seen to reach.
pub(super) const WITNESSES: &str = "witnesses";
const WITNESS_EVERY: Duration = Duration::from_secs(2);
const RECHECK: Duration = Duration::from_millis(500);

pub(super) fn start(
    broker: &Broker,
    dir: &Arc<DataDir>,
    mut reconciler: Reconciler,
    cache: Arc<TailCache>,
) {
    let (follower, own_dir) = (broker.clone(), dir.clone());
    actix::spawn(async move {
        let changed = Arc::new(Notify::new());
        loop {
            let state = follower.hosted().controller.watch(&changed).view;
            meet_nodes(&follower, &own_dir, &state);
            carry_out(&follower, reconciler.reconcile(&state), &state, &cache).await;
            changed.notified().await;
        }
    });
    actix::spawn(broker.clone().keep_group_timers());
    actix::spawn(broker.clone().keep_room_for_groups());
    actix::spawn(broker.clone().look_after_partitions());
    actix::spawn(broker.clone().log_leadership());
    actix::spawn(broker.clone().keep_balance());
    actix::spawn(broker.clone().keep_transactions());
    actix::spawn(broker.clone().abort_orphans());
    actix::spawn(broker.clone().keep_queues());
    actix::spawn(settle_in(broker.clone(), dir.clone()));
}

fn meet_nodes(broker: &Broker, dir: &DataDir, state: &ClusterState) {
    for (&node, &serial) in &state.roster.removed {
        broker.hosted().site.peers.forget(node, serial);
    }
    let contacts = Contact::all_but(broker.settings().node_id, state);
    if state.nodes.is_empty() || contacts == dir.identity().contacts {
        return;
    }
    let is_gone = |id: ReplicaId| {
        state
            .nodes
            .get(&id.node())
            .is_some_and(|it| it.serial > id.serial())
    };
    (broker.hosted().site.leaders).change(|known| known.depose(is_gone));
    for contact in &contacts {
        let peers = &broker.hosted().site.peers;
        peers.introduce(contact.node, contact.serial, &contact.address);
    }
    if let Err(error) = dir.update(|identity| identity.contacts = contacts) {
        tracing::warn!("{error:#}");
    }
}

async fn carry_out(
    broker: &Broker,
    orders: Vec<Order>,
    state: &ClusterState,
    cache: &Arc<TailCache>,
) {
    let hosted = broker.hosted();
    let store = &hosted.site.store;
    // A replica's actor deletes it, and that must not fall on a successor in the same group.
    let mut going = BTreeMap::<_, oneshot::Receiver<()>>::new();
    for order in orders {
        match order {
            Order::Create(write, desired) => {
                if let Some(gone) = going.remove(&write.group) {
                    let _ = gone.await;
                }
                with_machine!(write.group, M => {
                    let core = create::<M>(write, store, cache);
                    let mut core = core.unwrap_or_else(|error| halt(&error.to_string()));
                    core.step(Input::Desired(desired), Moment::now());
                    hosted.start(core);
                });
            }
            Order::Steer(group, desired) => hosted.steer(group, desired),
            Order::Destroy(group) => going.extend(hosted.destroy(group).map(|gone| (group, gone))),
            Order::Write(write) => store.write(write, None),
        }
    }
    if !going.is_empty() {
        for gone in going.into_values() {
            let _ = gone.await;
        }
        let placed: BTreeSet<_> = state.placements().map(|placed| placed.group).collect();
        let exists = |group| {
            group == GroupId::CONTROLLER || group > state.counters.group || placed.contains(&group)
        };
        hosted.site.leaders.change(|known| known.retain(exists));
    }
}

/// Tells the controller of changed addresses, and deletes old files once they are not needed.
async fn settle_in(broker: Broker, dir: Arc<DataDir>) {
    let me = dir.member(broker.settings());
    loop {
        let state = broker.hosted().state();
        let known = state.nodes.get(&me.node).map(|node| &node.member);
        if known == Some(&me) && broker.is_ready() {
            break;
        }
        if known != Some(&me) && broker.is_ready() {
            let _ = broker.ask_controller(Request::Readdress(me.clone())).await;
        }
        sleep(RECHECK / 10).await;
    }
    while !broker.is_refilled() {
        sleep(RECHECK).await;
    }
    let discard = tokio::task::spawn_blocking(move || Store::discard_set_aside(&dir.path));
    if let Ok(Err(error)) = discard.await {
        tracing::warn!("cannot delete the files that were set aside: {error}");
    }
}

/// Kept outside the journal, or two idle nodes would keep each other writing. Returns once they
/// are saved for a planned stop.
pub(super) async fn keep_witnesses(broker: Broker, dir: Arc<DataDir>) {
    let peers = &broker.hosted().site.peers;
    let (mut kept, mut is_stopping) = (Default::default(), false);
    while !is_stopping {
        is_stopping = timeout(WITNESS_EVERY, broker.stopping()).await.is_ok();
        let seen = peers.witnesses();
        if seen != kept {
            kept = seen.clone();
            let dir = dir.clone();
            let write = tokio::task::spawn_blocking(move || dir.write(WITNESSES, &seen));
            if let Ok(Err(error)) = write.await {
                tracing::warn!("{error:#}");
            }
        }
    }
}
