//! Seeds that are names, and clients that come from outside.

use std::net::{Ipv4Addr, SocketAddr};

use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};
use socket2::{Domain, Socket, Type};

use crate::harness::{Cluster, plait, reserve_addresses, run};
use crate::kafka::wire::Wire;

#[test]
fn a_client_is_told_the_addresses_of_the_side_that_it_came_from() {
    let mut cluster = Cluster::plan(2, &[]);
    let outside = [reserve_addresses(1), reserve_addresses(1)];
    for (node, listen) in cluster.nodes.iter_mut().zip(outside) {
        node.flags = vec![
            format!("--kafka-outside-listen={listen}"),
            format!("--kafka-outside-advertise=node{}.example.com:443", node.id),
        ];
    }
    cluster.start_all();
    let inside = Vec::from_iter(cluster.nodes.iter().map(|node| node.kafka.to_string()));
    let public = [1, 2]
        .map(|id| format!("node{id}.example.com:443"))
        .to_vec();
    for (door, expected) in [(cluster.node(1).kafka, inside), (outside[0], public)] {
        cluster.nodes[0].kafka = door;
        let mut wire = Wire::to(cluster.node(1));
        let listed = wire.call(12, &MetadataRequest::default()).brokers;
        let listed = listed.iter().map(|it| format!("{}:{}", it.host, it.port));
        assert_eq!(Vec::from_iter(listed), expected);
        let described = wire.call(0, &DescribeClusterRequest::default()).brokers;
        let described = described
            .iter()
            .map(|it| format!("{}:{}", it.host, it.port));
        assert_eq!(Vec::from_iter(described), expected);
        let found = wire.call(2, &FindCoordinatorRequest::default().with_key("g".into()));
        assert!(expected.contains(&format!("{}:{}", found.host, found.port)));
    }
}

#[test]
fn an_outside_listener_is_held_to_the_same_rules_as_the_others() {
    for (flag, why) in [
        ("--kafka-outside-advertise=a.example.com:1", "set that too"),
        (
            "--kafka-outside-listen=0.0.0.0:19092",
            "kafka_outside_listen is",
        ),
        ("--kafka-outside-listen=127.0.0.1:9092", "a port of its own"),
    ] {
        let refused = run(plait().args(["serve", flag]), b"");
        assert_eq!(refused.code, Some(2), "{flag}");
        assert!(refused.stderr.contains(why), "{}", refused.stderr);
    }
}

/// A port of 127.0.0.1. While the socket lives, Linux gives the port to nobody who asks for any,
/// and still lets a node listen there.
fn hold_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    let any = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    socket.bind(&any.into()).unwrap();
    socket
}

#[test]
fn nodes_found_and_join_a_cluster_through_names() {
    let mut cluster = Cluster::plan(3, &[]);
    // The name stands for 127.0.0.1, which is where the nodes already are on other systems.
    let held = [(); 3].map(|()| hold_port());
    let ports = [0, 1, 2].map(|place: usize| match cfg!(target_os = "linux") {
        true => held[place].local_addr().unwrap().as_socket().unwrap(),
        false => cluster.nodes[place].peer,
    });
    let names = ports.map(|peer| format!("LocalHost:{}", peer.port()));
    for (place, node) in cluster.nodes.iter_mut().enumerate() {
        node.peer = ports[place];
        node.seeds.clear();
        let seeds = if place < 2 { &names[..2] } else { &names[1..2] };
        node.flags = vec![
            format!("--peer-advertise={}", names[place]),
            format!("--seeds={}", seeds.join(",")),
        ];
    }
    cluster.start_all();
    let nodes = cluster.node(3).get("/v1/health").json()["nodes"].take();
    assert_eq!(nodes.as_array().unwrap().len(), 3);
}
