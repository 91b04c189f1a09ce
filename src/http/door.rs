//! Admits a connection, shakes hands with it, and hands it to HTTP.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Service;
use futures_util::future::{Either, OptionFuture};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::line::{LONG_HEADS, Line, Ration};
use super::transfer::until_stalled;
use super::{Failure, Guard, Joined};
use crate::broker::{Stranger, Strangers};
use crate::tls::{Holder, Port};

/// The connections that a node takes before it has a broker to count them. Probes need few.
const EARLY_CONNECTIONS: usize = 128;
/// Those that may wait, unread, for a place among the strangers.
const MOST_WAITING: usize = 1024;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(3);

pub struct Door {
    joined: Joined,
    guard: Guard,
    early: Semaphore,
    waiting: Semaphore,
    /// Held by the first of those that wait.
    turn: Mutex<()>,
    strangers: Strangers,
    long_heads: Arc<Semaphore>,
}

impl Door {
    pub fn new(joined: Joined, guard: Guard) -> Self {
        Self {
            joined,
            guard,
            early: Semaphore::new(EARLY_CONNECTIONS),
            waiting: Semaphore::new(MOST_WAITING),
            turn: Mutex::new(()),
            strangers: Strangers::default(),
            long_heads: Arc::new(Semaphore::new(LONG_HEADS)),
        }
    }

    /// Returns when the connection has ended.
    pub async fn serve(&self, socket: TcpStream, http: &impl Service<(Line, Option<SocketAddr>)>) {
        let slot = match self.joined.get() {
            Some(broker) => broker.admission().connect().map(Either::Left),
            None => self.early.try_acquire().ok().map(Either::Right),
        };
        if let Some(Either::Left(slot)) = &slot {
            slot.fit(SockRef::from(&socket));
        }
        let is_guarded = self.guard.requires_auth || self.has_tls();
        let stranger = match slot.is_some() && is_guarded {
            true => self.queue().await,
            false => None,
        };
        if slot.is_none() || stranger.is_some() != is_guarded {
            return self.turn_away(socket).await;
        }
        let evicted = OptionFuture::from(stranger.as_ref().map(Stranger::evicted));
        let served = async {
            // Boxed, so that a connection does not carry room for it ever after.
            if let Ok((line, client)) = Box::pin(self.meet(socket, stranger)).await {
                until_stalled(pin!(http.call((line, Some(client))))).await;
            }
        };
        tokio::select! {
            () = served => {}
            Some(()) = evicted => {}
        }
    }

    fn has_tls(&self) -> bool {
        self.guard.tls.server(Port::Http).is_some()
    }

    async fn queue(&self) -> Option<Stranger> {
        let _place = self.waiting.try_acquire().ok()?;
        let _turn = self.turn.lock().await;
        self.strangers.room().await;
        self.strangers.enter()
    }

    async fn meet(
        &self,
        socket: TcpStream,
        stranger: Option<Stranger>,
    ) -> io::Result<(Line, SocketAddr)> {
        socket.set_nodelay(true)?;
        let (client, tls) = (socket.peer_addr()?, &self.guard.tls);
        let stream = timeout(HANDSHAKE_LIMIT, tls.accept(Port::Http, socket)).await??;
        let holder = tls.holder(stream.certificates());
        // A certificate outlives its user.
        let is_known = |holder: &Holder| match self.joined.get() {
            Some(broker) => broker.sign_in_by_certificate(holder, client.ip()).is_some(),
            None => *holder == Holder::Node,
        };
        let is_unproven = self.guard.requires_auth && !holder.as_ref().is_some_and(is_known);
        let stranger = stranger.filter(|_| is_unproven);
        let ration = stranger.map(|place| Ration::new(place, self.long_heads.clone()));
        Ok((Line::new(stream, holder, ration), client))
    }

    /// Waiting for its request, or shaking hands, would hold what the limits are there to save.
    async fn turn_away(&self, mut socket: TcpStream) {
        if self.has_tls() {
            return;
        }
        let why = "this node has all the connections that it may";
        let failure = Failure::not_here("too_many_connections", why).of_write(false);
        let body = serde_json::json!(failure.problem).to_string();
        let reply = format!(
            "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let _ = SockRef::from(&socket).send(reply.as_bytes());
        if SockRef::from(&socket).shutdown(Shutdown::Both).is_ok() {
            // Closing with a request unread would reset the connection, and might lose the reply.
            let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        }
    }
}
