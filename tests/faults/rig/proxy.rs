//! Puts distance between nodes: a proxy before each peer port, which delays bytes both ways.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::background::Background;
use crate::harness::{Cluster, reserve_addresses};

const CHUNKS_IN_FLIGHT: usize = 1024;

/// The nodes must not have started. The proxies run until the result is dropped.
pub fn delay_peers(cluster: &mut Cluster, one_way: Duration) -> Vec<Background> {
    let fronts = Vec::from_iter(cluster.nodes.iter().map(|_| reserve_addresses(1)));
    let proxies = cluster.nodes.iter_mut().zip(&fronts).map(|(node, front)| {
        node.seeds = fronts.clone();
        node.flags.push(format!("--peer-advertise={front}"));
        Background::spawn(serve(*front, node.peer, one_way))
    });
    proxies.collect()
}

async fn serve(front: SocketAddr, back: SocketAddr, delay: Duration) {
    let listener = TcpListener::bind(front).await.unwrap();
    loop {
        let (near, _) = listener.accept().await.unwrap();
        let Ok(far) = TcpStream::connect(back).await else {
            continue;
        };
        let [near, far] = [near, far].map(|stream| {
            stream.set_nodelay(true).unwrap();
            stream.into_split()
        });
        tokio::spawn(carry(near.0, far.1, delay));
        tokio::spawn(carry(far.0, near.1, delay));
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    tokio::spawn(async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let chunk = (Instant::now() + delay, buffer[..length].to_vec());
            if sender.send(chunk).await.is_err() {
                return;
            }
        }
    });
    while let Some((due, bytes)) = in_flight.recv().await {
        sleep_until(due).await;
        if to.write_all(&bytes).await.is_err() {
            return;
        }
    }
}
