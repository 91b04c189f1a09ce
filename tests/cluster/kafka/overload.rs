//! Clients that take what they can, and the others beside them.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use kafka_protocol::messages::ApiVersionsRequest;

use super::wire::*;
use crate::harness::{Cluster, Node, wait_until};

const MIB: usize = 1 << 20;

/// A client that sends all but the last byte of a produce, as fast as the node takes it.
struct Staller {
    wire: Wire,
    left_bytes: usize,
}

impl Staller {
    fn new(node: &Node, frame_bytes: usize) -> Self {
        let mut wire = Wire::to(node);
        let start = [(frame_bytes as u32).to_be_bytes(), [0, 0, 0, 9]].concat();
        wire.socket.write_all(&start).unwrap();
        wire.socket.set_nonblocking(true).unwrap();
        // So that the kernel does not hold gigabytes for the test.
        socket2::SockRef::from(&wire.socket)
            .set_send_buffer_size(256 << 10)
            .unwrap();
        Self {
            wire,
            left_bytes: frame_bytes - 5,
        }
    }

    fn push(&mut self, filler: &[u8]) {
        while self.left_bytes > 0 {
            match self
                .wire
                .socket
                .write(&filler[..self.left_bytes.min(filler.len())])
            {
                Ok(written_bytes) => self.left_bytes -= written_bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.left_bytes = 0,
            }
        }
    }
}

#[test]
fn stalled_writers_deaf_readers_and_a_frozen_follower_stop_nobody_and_fit_in_memory() {
    let cluster = Cluster::start(3);
    cluster.create_topic(TOPIC, 1);
    let leader = cluster.preferred_leader(TOPIC, 0);
    let mut wire = Wire::to_leader(leader);
    let (ordinary, large) = (batch(vec![1; MIB]), batch(vec![2; 6 * MIB]));
    for _ in 0..50 {
        wire.append(ordinary.clone());
    }
    cluster.other_than(leader.id).freeze();

    let sizes = [32 * MIB, 32 * MIB, 32 * MIB, MIB];
    let mut stallers = Vec::from_iter((0..200).map(|n| Staller::new(leader, sizes[n % 4])));
    let _deaf = Vec::from_iter((0..200).map(|n| {
        let mut wire = Wire::to(leader);
        for _ in 0..20 {
            wire.send(BY_NAME, &fetch(n % 40, 50 << 20));
        }
        wire
    }));

    std::thread::scope(|scope| {
        let others = scope.spawn(|| {
            // More than the node could hold for the follower, beside what the others have taken.
            for round in 0..300 {
                let batch = if round % 20 == 0 { &large } else { &ordinary };
                let offset = wire.append(batch.clone());
                let read = batches(&wire.fetch(offset));
                assert!(read[0].bytes()[21..] == batch[21..]);
            }
            assert_eq!(values(&Wire::to(leader).fetch(0))[0].len(), MIB);
        });
        let filler = vec![0; MIB];
        while !others.is_finished() {
            stallers
                .iter_mut()
                .for_each(|staller| staller.push(&filler));
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    assert!(leader.metric("plait_stalled_clients_closed_total") > 0.0);
    let peak_bytes = leader.peak_resident_bytes() as usize;
    assert!(
        peak_bytes < 512 * MIB,
        "the node took {} MiB",
        peak_bytes / MIB
    );
}

#[test]
fn running_out_of_descriptors_refuses_clients_and_spares_storage_and_peers() {
    let mut cluster = Cluster::plan(3, &[]);
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.open_files = Some(256));
    cluster.start_all();
    cluster.create_topic(TOPIC, 1);
    let leader = cluster.preferred_leader(TOPIC, 0);
    let mut wire = Wire::to_leader(leader);

    let served = |wire: &mut Wire| {
        let request = frame(0, 1, &ApiVersionsRequest::default());
        wire.socket.write_all(&request).is_ok() && !wire.is_closed()
    };
    let mut crowd = Vec::from_iter((0..300).map(|_| Wire::to(leader)));
    crowd.retain_mut(served);
    assert!(
        (100..=128).contains(&crowd.len()),
        "{} were served",
        crowd.len()
    );

    // Every write now needs a follower that has had to connect again, and some need new files.
    let followers = Vec::from_iter(cluster.nodes.iter().filter(|node| node.id != leader.id));
    followers[0].restart();
    wait_until("the follower to rejoin", || {
        followers[0].get("/v1/health").json()["healthy"] == true
    });
    followers[1].kill();
    let large = batch(vec![0; 7 * MIB]);
    for offset in 0..12 {
        assert_eq!(wire.append(large.clone()), offset);
    }

    drop(crowd);
    wait_until("a new client to be served", || {
        served(&mut Wire::to(leader))
    });
    assert!(leader.metric("plait_kafka_connections_refused_total") >= 172.0);
}

#[test]
fn idle_connections_hold_almost_no_memory() {
    let cluster = Cluster::start(1);
    cluster.create_topic(TOPIC, 1);
    let node = cluster.node(1);
    let used = |_| {
        let mut wire = Wire::to(node);
        assert_ne!(wire.produce(vec![0; 100_000].into()).error_code, 0);
        wire
    };
    let _first = Vec::from_iter((0..50).map(used));
    let before_bytes = node.resident_bytes();
    let idle = Vec::from_iter((0..400).map(used));
    let each_bytes = node.resident_bytes().saturating_sub(before_bytes) / idle.len() as u64;
    assert!(each_bytes < 32 << 10, "{each_bytes} bytes each");
}
