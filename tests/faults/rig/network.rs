//! A network namespace for each node, and the test's own as the router between them.
//!
//! Cuts drop packets between nodes without a word. Clients always reach every node.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use super::root::{Root, shell, unshare};
use crate::harness::{Cluster, Node};

/// The first bytes on a data connection: `PLAT`, the version and the lane.
const DATA_PREAMBLE: &str = "0x504c4154000103";

pub struct Network {
    /// The mark that new data connections get.
    generation: u32,
}

impl Network {
    /// Moves the nodes, which must not have started, to addresses of their own.
    pub fn join(_: &Root, cluster: &mut Cluster) -> Self {
        shell(
            "echo 1 > /proc/sys/net/ipv4/ip_forward
            nft add table ip faults
            nft add chain ip faults marks '{ type filter hook forward priority 0; }'
            nft add chain ip faults cuts '{ type filter hook forward priority 1; }'",
        );
        cluster.nodes.iter_mut().for_each(house);
        let seeds = Vec::from_iter(cluster.nodes.iter().map(|node| node.peer));
        for node in &mut cluster.nodes {
            node.seeds = seeds.clone();
        }
        let mut network = Self { generation: 0 };
        network.begin_generation();
        network
    }

    pub fn cut_one_way(&self, from: &Node, to: &Node) {
        drop_packets(from, to, "");
    }

    pub fn cut(&self, one: &Node, other: &Node) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    /// Silences the connection that now carries entries from one node to the other. Their other
    /// connections, and any new one, still work.
    pub fn drop_data_connection(&mut self, from: &Node, to: &Node) {
        let existing = format!("ct mark 1-{}", self.generation);
        self.begin_generation();
        drop_packets(from, to, &format!("ct direction original {existing}"));
        drop_packets(to, from, &format!("ct direction reply {existing}"));
    }

    pub fn heal(&self) {
        shell("nft flush chain ip faults cuts");
    }

    fn begin_generation(&mut self) {
        self.generation += 1;
        let mark = self.generation;
        shell(&format!(
            "nft 'flush chain ip faults marks; add rule ip faults marks \
             meta l4proto tcp @ih,0,56 {DATA_PREAMBLE} ct mark set {mark}'"
        ));
    }
}

fn drop_packets(from: &Node, to: &Node, condition: &str) {
    let (from, to) = (from.peer.ip(), to.peer.ip());
    shell(&format!(
        "nft add rule ip faults cuts ip saddr {from} ip daddr {to} {condition} drop"
    ));
}

fn house(node: &mut Node) {
    let id = node.id;
    let [gateway, address] = [1, 2].map(|host| Ipv4Addr::new(10, 0, id as u8, host));
    let own_namespace = || File::open("/proc/thread-self/ns/net").unwrap();
    let router = own_namespace();
    let router_path = format!("/proc/{}/fd/{}", std::process::id(), router.as_raw_fd());
    let build = move || {
        unshare(libc::CLONE_NEWNET).unwrap();
        shell(&format!(
            "ip link add uplink type veth peer name node{id} netns {router_path}
            ip address add {address}/24 dev uplink
            ip link set lo up
            ip link set uplink up
            ip route add default via {gateway}"
        ));
        own_namespace()
    };
    let namespace = Arc::new(std::thread::spawn(build).join().unwrap());
    shell(&format!(
        "ip address add {gateway}/24 dev node{id}; ip link set node{id} up"
    ));

    [node.kafka, node.http, node.peer] =
        [9092, 8080, 7070].map(|port| SocketAddr::from((address, port)));
    node.flags.extend(["--auth".into(), "none".into()]);
    node.preparations.push(Box::new(move |command| {
        let namespace = namespace.clone();
        // SAFETY: between fork and exec this makes one system call, on a descriptor that it owns.
        unsafe {
            command.pre_exec(move || match libc::setns(namespace.as_raw_fd(), 0) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            });
        }
    }));
}
