//! The transport, over loopback.

mod budget;
mod rig;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use self::rig::*;
use super::heartbeat::Identity;
use super::port::MAX_STRANGERS;
use super::wire::{self, Answer, Hello, Track};
use super::{CallError, Disowned, Lane, Outgoing, SendError, greet};
use crate::ids::{ClusterId, NodeId, Serial};

#[tokio::test]
async fn messages_of_every_size_arrive_whole_and_in_order() {
    let (one, two) = pair().await;
    let mut rng = SmallRng::seed_from_u64(0);
    let mut noise = vec![0; 3 << 20];
    rng.fill_bytes(&mut noise);
    let noise = Bytes::from(noise);
    let mut piece = |most_bits: u32| {
        let bound = 1 << rng.random_range(0..=most_bits);
        let (start, length) = (rng.random_range(0..1_000), rng.random_range(0..bound));
        noise.slice(start..start + length)
    };
    for (lane, most_bits) in [(Lane::Control, 12), (Lane::Data, 21)] {
        let mut sent = Vec::new();
        for _ in 0..300 {
            let pieces = [piece(13), piece(most_bits), piece(8)];
            sent.push(Bytes::from(pieces.concat()));
            let (head, payloads) = (pieces[0].to_vec(), pieces[1..].to_vec());
            one.peers.room(TWO).await;
            let message = Outgoing { head, payloads };
            one.peers.send(TWO, lane, message).unwrap();
        }
        until(|| two.host.received.lock().len() == sent.len()).await;
        assert!(std::mem::take(&mut *two.host.received.lock()) == sent);
    }
}

#[tokio::test]
async fn a_slow_disk_fills_the_data_lane_but_holds_up_nothing_else() {
    let (one, two) = pair().await;
    let before = sessions(&one, &two).await;
    two.host.clogged.send_replace(true);
    let block = Bytes::from(vec![7; QUEUE_BYTES / 4]);
    let send = || one.peers.send(TWO, Lane::Data, by_reference(block.clone()));
    let mut accepted = 0;
    // Fills the kernel's buffers too, and stays full for longer than a lane may be silent.
    while tokio::time::timeout(Duration::from_secs(2), one.peers.room(TWO))
        .await
        .is_ok()
    {
        accepted += std::iter::from_fn(|| send().ok()).count();
    }
    accepted += std::iter::from_fn(|| send().ok()).count();
    assert_eq!(send(), Err(SendError::Full));
    one.peers
        .send(TWO, Lane::Control, by_reference("vote"))
        .unwrap();
    until(|| two.host.received.lock().contains(&"vote".into())).await;

    two.host.clogged.send_replace(false);
    until(|| two.host.received.lock().len() == accepted + 1).await;
    assert_eq!(sessions(&one, &two).await, before);
}

#[tokio::test]
async fn slow_peers_together_queue_no_more_than_two_would_and_leave_a_healthy_one_its_part() {
    const BLOCKS: usize = 64;
    let one = Node::start(ONE);
    let ids = Vec::from_iter((2..=9).map(NodeId));
    let others = Vec::from_iter(ids.iter().map(|&id| Node::start(id)));
    let block = Bytes::from(vec![7; QUEUE_BYTES / BLOCKS]);
    // The lanes are written on this thread, so nothing leaves a queue until the test awaits.
    let fill = |&to: &NodeId| {
        let send = || one.peers.send(to, Lane::Data, by_reference(block.clone()));
        std::iter::from_fn(|| send().ok()).count()
    };
    for (&id, other) in ids.iter().zip(&others) {
        one.dial(id, &other.address);
    }
    until(|| ids.iter().all(|&id| one.session(id).is_some())).await;

    let (healthy, slow) = ids.split_first().unwrap();
    assert_eq!(Vec::from_iter(slow.iter().map(fill)), [BLOCKS / 4; 7]);
    assert_eq!(fill(healthy), BLOCKS / 4);

    // In a cluster of three, each has a whole queue again, and whoever waited for room is told.
    let mut room = std::pin::pin!(one.peers.room(TWO));
    assert!(room.as_mut().now_or_never().is_none());
    for &id in &ids[2..] {
        one.peers.forget(id, Serial(1));
    }
    assert!(room.now_or_never().is_some());
    assert_eq!(fill(healthy), BLOCKS - BLOCKS / 4);
    until(|| others[0].host.received.lock().len() == BLOCKS).await;
}

#[tokio::test]
async fn a_control_lane_that_overflows_ends_the_session() {
    let (one, two) = pair().await;
    let before = sessions(&one, &two).await;
    let block = Bytes::from(vec![7; 1 << 20]);
    let send = |_| {
        one.peers
            .send(TWO, Lane::Control, by_reference(block.clone()))
    };
    assert_eq!((0..100).try_for_each(send), Err(SendError::NotConnected));
    renewal(&one, &two, before).await;
}

#[tokio::test]
async fn a_message_that_the_host_refuses_renews_the_session_at_both_ends() {
    let (one, two) = pair().await;
    let before = sessions(&one, &two).await;
    one.peers
        .send(TWO, Lane::Data, by_reference("poison"))
        .unwrap();
    renewal(&one, &two, before).await;
}

#[tokio::test]
async fn a_lane_that_is_silently_dropped_is_noticed_and_redialled() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = listener.local_addr().unwrap().to_string();
    let one = Node::start(ONE);
    let two = Node::start_with(TWO, |it| it.advertise = relayed.clone());
    let (drops, watched) = watch::channel(0);
    tokio::spawn(relay(listener, two.address.clone(), watched));
    one.dial(TWO, &relayed);
    for track in Track::ALL {
        let before = sessions(&one, &two).await;
        drops.send_replace(track as u8);
        renewal(&one, &two, before).await;
    }
}

#[tokio::test]
async fn calls_overtake_one_that_hangs_which_fails_with_the_session() {
    let (one, two) = pair().await;
    let peers = one.peers.clone();
    let hung = tokio::spawn(async move { peers.call(TWO, by_reference("hang")).await });
    until(|| two.host.calls.load(SeqCst) == 1).await;

    // More bytes than the lane queues, so some must wait their turn.
    let requests = (0..24).map(|fill| Bytes::from(vec![fill; 1 << 20]));
    let calls = requests.map(async |request| {
        let reply = one.peers.call(TWO, by_reference(request.clone())).await;
        assert!(reply == Ok(request));
    });
    futures_util::future::join_all(calls).await;
    let call = |request| one.peers.call(TWO, by_reference(request));
    assert_eq!(call("panic").await, Err(CallError::Lost));

    drop(two);
    assert_eq!(hung.await.unwrap(), Err(CallError::Lost));
    assert_eq!(call("anyone?").await, Err(CallError::NotSent));
}

#[tokio::test]
async fn a_node_that_holds_too_many_requests_refuses_more() {
    let (one, two) = pair().await;
    let mut request = vec![0; 16 << 20];
    request[..4].copy_from_slice(b"hang");
    let request = Bytes::from(request);
    for _ in 0..4 {
        let (peers, request) = (one.peers.clone(), by_reference(request.clone()));
        tokio::spawn(async move { peers.call(TWO, request).await });
    }
    until(|| two.host.calls.load(SeqCst) == 4).await;
    let refused = one.peers.call(TWO, by_reference("one more")).await;
    assert_eq!(refused, Err(CallError::NotSent));
    assert!(one.peers.status(TWO).trusted);
}

#[tokio::test]
async fn a_stall_ends_the_session_at_both_ends_and_shows_in_health() {
    let (one, two) = pair().await;
    let before = sessions(&one, &two).await;
    let journal = two.vitals.watch("journal");
    journal.pulse();
    one.complains_of(TWO, "journal").await;
    two.complains_of(TWO, "journal").await;
    until(|| one.session(TWO).or(two.session(ONE)).is_none()).await;

    journal.rest();
    renewal(&one, &two, before).await;
}

#[tokio::test]
async fn a_node_that_restarts_at_another_address_is_found_there() {
    let (one, two) = pair().await;
    let (before, old_address) = (one.session(TWO), two.address.clone());
    drop(two);
    one.complains_of(TWO, "not connected").await;

    let two = Node::start(TWO);
    two.dial(ONE, &one.address.replace("127.0.0.1", "localhost"));
    sessions(&one, &two).await;
    assert_ne!(one.session(TWO), before);

    one.dial(TWO, &old_address);
    let before = sessions(&one, &two).await;
    one.peers
        .send(TWO, Lane::Data, by_reference("poison"))
        .unwrap();
    renewal(&one, &two, before).await;
}

#[tokio::test]
async fn a_node_restored_from_an_old_copy_is_told_so() {
    let (one, two) = pair().await;
    two.host.frame.store(90, SeqCst);
    until(|| one.peers.witnesses()[&TWO].frame == 90).await;
    drop(two);

    let two = Node::start_with(TWO, |it| it.recovered_frame = 89);
    two.dial(ONE, &one.address);
    until(|| *two.host.disowned.lock() == [Disowned::WentBackwards { seen_by: ONE }]).await;
    assert_eq!(two.session(ONE), None);
}

#[tokio::test]
async fn a_later_data_directory_supersedes_a_running_one() {
    let (one, old) = pair().await;
    let new = Node::start_with(TWO, |it| it.serial = Serial(2));
    new.dial(ONE, &one.address);
    until(|| *old.host.disowned.lock() == [Disowned::Superseded { told_by: ONE }]).await;
    sessions(&one, &new).await;
}

#[tokio::test]
async fn strangers_are_refused_with_the_reason_and_disturb_no_session() {
    let (one, two) = pair().await;
    let before = sessions(&one, &two).await;

    let foreign = Node::start_with(TWO, |it| it.cluster = ClusterId([2; 16]));
    foreign.dial(ONE, &one.address);
    foreign.complains_of(ONE, "is of cluster").await;

    let misled = Node::start(NodeId(3));
    misled.dial(TWO, &one.address);
    misled
        .complains_of(TWO, "dialled node 2, and reached node 1")
        .await;

    let copy = Node::start(TWO);
    copy.dial(ONE, &one.address);
    copy.complains_of(ONE, "already running as node 2").await;

    let mut newer = TcpStream::connect(&one.address).await.unwrap();
    newer
        .write_all(b"PLAT\0\x02\x01\0\0\0\x02\0\0\0\0")
        .await
        .unwrap();
    let answer = wire::read_answer(&mut newer).await.unwrap();
    assert!(matches!(answer, Answer::Speaks(1, 1)));

    assert_eq!(sessions(&one, &two).await, before);
}

#[tokio::test]
async fn a_later_release_steps_down_to_a_shared_version_or_says_that_there_is_none() {
    let one = Node::start(ONE);
    let (plain, address) = (&crate::tls::Tls::default(), &one.address);
    let dial = |version: u16| async move {
        let opening = wire::open(plain, address, version, wire::GREETING_LANE, TWO, b"hello");
        let answer = wire::read_answer(&mut opening.await?).await?;
        std::io::Result::Ok((version, answer))
    };
    let agreed = wire::agree(1..=3, dial).await.unwrap();
    assert!(matches!(agreed, (1, Answer::Greeting(_))), "{agreed:?}");
    for (ours, words) in [(2..=3, "this node 2 to 3"), (0..=0, "this node 0 to 0")] {
        let refusal = wire::agree(ours, dial).await.unwrap_err().to_string();
        assert!(
            refusal.contains("1 to 1") && refusal.contains(words),
            "{refusal}"
        );
    }
}

async fn is_closed(stream: &mut TcpStream) -> bool {
    let mut rest = Vec::new();
    let reading = stream.read_to_end(&mut rest);
    let outcome = tokio::time::timeout(Duration::from_secs(30), reading).await;
    outcome.is_ok()
}

#[tokio::test]
async fn greetings_are_answered_through_nonsense_and_a_crowd_of_idlers() {
    let (_port, address) = open_port();
    let nonsense: [&[u8]; 3] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"PLAT\0\x01\0\0\0\0\0\xff\xff\xff\xf0",
        b"PLAT\0\x01\x02\0\0\0\x02\0\0\0\x01\xff",
    ];
    for bytes in nonsense {
        let mut stream = TcpStream::connect(&address).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        assert!(wire::read_answer(&mut stream).await.is_err());
    }
    let mut idlers = Vec::new();
    for _ in 0..MAX_STRANGERS + 10 {
        idlers.push(TcpStream::connect(&address).await.unwrap());
    }
    assert_eq!(
        greet(&Default::default(), &address, "hello".into())
            .await
            .unwrap(),
        "hello"
    );
    assert!(is_closed(&mut idlers[0]).await);
}

#[tokio::test]
async fn a_member_that_announces_an_absurd_message_is_cut_off() {
    let one = Node::start(ONE);
    let (_port, advertise) = open_port();
    let sender = Identity {
        node: TWO,
        serial: Serial(1),
        run: 1,
        recovered_frame: 0,
    };
    let hello = wire::encode(&Hello {
        cluster: ClusterId([1; 16]),
        receiver: ONE,
        sender,
        advertise,
    });
    let plain = Default::default();
    let opening = wire::open(&plain, &one.address, 1, Track::Data as u8, TWO, &hello);
    let mut stream = opening.await.unwrap();
    let answer = wire::read_answer(&mut stream).await.unwrap();
    assert!(matches!(answer, Answer::Welcome(_)));

    stream
        .write_u32(wire::MAX_MESSAGE_BYTES as u32 + 1)
        .await
        .unwrap();
    let mut written = 0;
    while stream.write_all(&[0; 4096]).await.is_ok() {
        written += 4096;
    }
    assert!(written < wire::MAX_MESSAGE_BYTES / 2);
}

#[tokio::test]
async fn a_connection_opens_with_these_bytes() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = Node::start(NodeId(0x0102_0304));
    node.dial(TWO, &listener.local_addr().unwrap().to_string());
    let mut lanes = std::collections::BTreeSet::new();
    while lanes.len() < 4 {
        let mut opening = [0; 11];
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.read_exact(&mut opening).await.unwrap();
        lanes.insert(std::mem::take(&mut opening[6]));
        assert_eq!(&opening, b"PLAT\0\x01\0\x01\x02\x03\x04");
    }
    assert!(lanes.into_iter().eq(1..=4));
}
