//! Drives the liveness core from the port's thread, and tells the host what comes of it.

use std::sync::Arc;

use metrics::{counter, gauge};

use super::liveness::{Condition, Event, STALL_LIMIT};
use super::mesh::Mesh;
use super::wire::{self, Track};
use super::{Host, Outgoing, Sessions};
use crate::ids::Moment;

pub async fn run(mesh: Arc<Mesh>, host: Arc<dyn Host>) {
    let mut reported = Arc::new(Sessions::default());
    let mut timer = std::pin::pin!(tokio::time::sleep_until(Moment::now().instant().into()));
    loop {
        tokio::select! {
            biased;
            () = &mut timer => tick(&mesh, host.as_ref()),
            () = mesh.stirred.notified() => {}
        }
        let (events, deadline, running) = {
            let mut state = mesh.state.lock();
            let events = state.liveness.take_events();
            // Calls begin under this lock, so none of a later session can exist yet.
            if events.iter().any(|it| matches!(it, Event::Sessions(_))) {
                for link in mesh.links.load().values() {
                    link.calls.keep_only(state.liveness.session(link.node));
                }
            }
            (events, state.liveness.deadline(), state.is_running())
        };
        for event in events {
            match event {
                Event::Beat { to, heartbeat } => {
                    if let Some(link) = mesh.link(to) {
                        let beat = Outgoing::from(wire::encode(&heartbeat));
                        // Liveness allows for lost heartbeats.
                        let _ = link.outbox(Track::Heartbeat).push(beat);
                    }
                }
                Event::Sessions(sessions) => {
                    let before = std::mem::replace(&mut reported, Arc::new(sessions));
                    host.sessions_changed(reported.clone());
                    record(&mesh, &before, &reported);
                }
                Event::Disowned(why) => host.disowned(why),
            }
        }
        if !running {
            return mesh.stop();
        }
        let deadline = deadline.instant().into();
        if timer.is_elapsed() || timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
    }
}

fn tick(mesh: &Mesh, host: &dyn Host) {
    let condition = Condition {
        synced_frame: host.synced_frame(),
        ready: host.is_ready(),
        full: host.is_full(),
        stalled: mesh.options.vitals.stalled(Moment::now(), STALL_LIMIT),
    };
    let stalled = condition.stalled.clone();
    let mut state = mesh.state.lock();
    let was_stalled = state.liveness.is_stalled();
    state.liveness.tick(Moment::now(), condition);
    drop(state);
    match stalled {
        Some(part) if !was_stalled => {
            counter!("plait_peer_stalls_total").increment(1);
            tracing::warn!(part, "this node has stalled, and ends its sessions");
        }
        None if was_stalled => tracing::info!("this node is moving again"),
        _ => {}
    }
}

fn record(mesh: &Mesh, before: &Sessions, after: &Sessions) {
    for &node in mesh.links.load().keys() {
        let (old, new) = (before.trusted.get(&node), after.trusted.get(&node));
        let peer = node.0;
        gauge!("plait_peer_trusted", "peer" => peer.to_string()).set(u8::from(new.is_some()));
        if old.is_some() && old != new {
            counter!("plait_peer_sessions_ended_total", "peer" => peer.to_string()).increment(1);
            let problem = mesh.state.lock().liveness.status(node).problem;
            tracing::info!(peer, problem, "a session with a peer ended");
        }
        if new.is_some() && old != new {
            tracing::info!(peer, "a session with a peer began");
        }
    }
}
