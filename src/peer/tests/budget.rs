//! What several peers may hold together.

use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::rig::*;
use crate::ids::NodeId;
use crate::peer::wire::Track;
use crate::peer::{CallError, Lane, Options, SendError};

/// Node 1, in session with four others.
async fn star(adjust: impl FnOnce(&mut Options)) -> (Node, [Node; 4]) {
    let one = Node::start_with(ONE, adjust);
    let others = [2, 3, 4, 5].map(|id| Node::start(NodeId(id)));
    for (id, other) in (2..).map(NodeId).zip(&others) {
        one.dial(id, &other.address);
        until(|| one.session(id).and(other.session(ONE)).is_some()).await;
    }
    (one, others)
}

#[tokio::test]
async fn when_the_control_lanes_together_are_full_the_longest_queue_goes() {
    const BLOCK_BYTES: usize = 64 << 10;
    let (one, others) = star(|it| it.control_bytes = 16 * BLOCK_BYTES).await;
    let (block, tally) = (
        Bytes::from(vec![7; BLOCK_BYTES]),
        &one.peers.mesh.budget.control,
    );
    let (worst, slow, healthy) = (TWO, NodeId(3), NodeId(4));
    let before = one.session(worst);
    // The lanes are written on this thread, so nothing leaves a queue until the test awaits.
    let send = |to, count| {
        let send = |_| {
            one.peers
                .send(to, Lane::Control, by_reference(block.clone()))
        };
        (0..count).try_for_each(send)
    };
    assert_eq!([send(worst, 10), send(slow, 6)], [Ok(()); 2]);
    // Far more than an equal part, and it is not the one that pays.
    assert_eq!(send(healthy, 9), Ok(()));
    assert_eq!(tally.bytes() / BLOCK_BYTES, 15);
    assert_eq!(send(worst, 1), Err(SendError::NotConnected));

    let received = || others.each_ref().map(|it| it.host.received.lock().len());
    until(|| received() == [0, 6, 9, 0]).await;
    until(|| one.session(worst).is_some_and(|now| Some(now) != before)).await;
    until(|| tally.bytes() == 0).await;
}

#[tokio::test]
async fn peers_whose_calls_fill_the_node_leave_another_its_reserve() {
    // One peer may hold 2 MiB, and each has 256 KiB in reserve.
    let (one, others) = star(|it| it.call_bytes = 5 << 20).await;
    let mut hang = vec![0; 1 << 20];
    hang[..4].copy_from_slice(b"hang");
    let hang = Bytes::from(hang);
    let call = |from: usize, request: Bytes| {
        let peers = others[from].peers.clone();
        tokio::spawn(async move { peers.call(ONE, by_reference(request)).await })
    };
    assert!(call(3, "large".into()).await.unwrap().is_ok());
    let tally = &one.peers.mesh.budget.calls;
    until(|| tally.bytes() == 0).await;
    for from in [0, 0, 1, 1, 2] {
        let before = one.host.calls.load(SeqCst);
        call(from, hang.clone());
        until(|| one.host.calls.load(SeqCst) > before).await;
    }

    let outcome = async |from, request: Bytes| call(from, request).await.unwrap();
    assert_eq!(outcome(2, hang.clone()).await, Err(CallError::NotSent));
    assert_eq!(outcome(3, hang.clone()).await, Err(CallError::NotSent));
    assert_eq!(outcome(3, "large".into()).await, Err(CallError::Lost));
    assert_eq!(outcome(3, "small".into()).await, Ok("small".into()));
    let own = |request: Bytes| one.peers.call(NodeId(5), by_reference(request));
    assert_eq!(own(hang.clone()).await, Err(CallError::NotSent));
    assert_eq!(own("small".into()).await, Ok("small".into()));
    until(|| tally.bytes() == 5 << 20).await;
}

#[tokio::test]
async fn what_waited_for_a_peer_that_is_lost_is_given_back() {
    let (one, two) = pair().await;
    let (link, budget) = (one.peers.mesh.link(TWO).unwrap(), &one.peers.mesh.budget);
    // Neither is written before the lane closes, since this does not await.
    link.outbox(Track::Control)
        .push(by_reference("vote"))
        .unwrap();
    link.outbox(Track::Calls)
        .push(by_reference("call"))
        .unwrap();
    assert!(budget.control.bytes() > 0 && budget.calls.bytes() > 0);
    one.peers.stop();
    drop(two);
    until(|| budget.control.bytes() + budget.calls.bytes() == 0).await;
}
