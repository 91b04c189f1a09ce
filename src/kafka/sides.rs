//! Kafka clients reconnect to the addresses that they are told, so those from outside a network
//! have a listener of their own, and are told other addresses.

use std::io;
use std::net::SocketAddr;

use futures_util::future::OptionFuture;
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::Member;

/// Which listener a client came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Inside,
    Outside,
}

impl Side {
    /// A node with one listener has one address for all.
    pub fn address(self, member: &Member) -> &str {
        let outside = member.kafka_outside_address.as_deref();
        let outside = outside.filter(|_| self == Self::Outside);
        outside.unwrap_or(&member.kafka_address)
    }
}

pub struct Listeners<L> {
    pub inside: L,
    pub outside: Option<L>,
}

impl Listeners<std::net::TcpListener> {
    pub(super) fn register(self) -> io::Result<Listeners<TcpListener>> {
        let register = |listener: std::net::TcpListener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        Ok(Listeners {
            inside: register(self.inside)?,
            outside: self.outside.map(register).transpose()?,
        })
    }
}

impl Listeners<TcpListener> {
    pub(super) async fn accept(&self) -> io::Result<(TcpStream, SocketAddr, Side)> {
        let outside = OptionFuture::from(self.outside.as_ref().map(TcpListener::accept));
        let ((socket, client), side) = tokio::select! {
            accepted = self.inside.accept() => (accepted?, Side::Inside),
            Some(accepted) = outside => (accepted?, Side::Outside),
        };
        Ok((socket, client, side))
    }
}
