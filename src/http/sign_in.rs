//! Finds out who sent a request, from its `Authorization` header or its connection's certificate.

use std::any::Any;
use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr};

use actix_tls::accept::rustls_0_23::TlsStream;
use actix_web::HttpMessage;
use actix_web::dev::{Extensions, ServiceRequest};
use actix_web::http::header::AUTHORIZATION;
use actix_web::rt::net::TcpStream;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use socket2::SockRef;

use super::{Failure, Joined};
use crate::auth::{Denial, Principal, Secret};
use crate::broker::{Broker, Error, Stranger, Strangers};
use crate::tls::{Holder, Tls};

/// Anyone may ask for these. One that ends in `*` is a prefix.
const PUBLIC: &[&str] = &[
    "/health/live",
    "/health/ready",
    "/openapi.json",
    "/",
    "/console/*",
];

#[derive(Clone)]
pub struct Guard {
    pub tls: Tls,
    requires_auth: bool,
    strangers: Strangers,
}

/// Kept with a connection until one of its requests has signed in.
struct Unproven(Cell<Option<Stranger>>);

pub fn is_public(path: &str) -> bool {
    PUBLIC.iter().any(|public| match public.strip_suffix('*') {
        Some(prefix) => path.starts_with(prefix),
        None => path == *public,
    })
}

impl Guard {
    pub fn new(tls: Tls, requires_auth: bool) -> Self {
        Self {
            tls,
            requires_auth,
            strangers: Strangers::default(),
        }
    }

    /// Notes what is known of a new connection. `false` if there is no room for another stranger.
    pub fn meet(
        &self,
        broker: Option<&Broker>,
        connection: &dyn Any,
        data: &mut Extensions,
    ) -> bool {
        if !self.requires_auth {
            return true;
        }
        let secure = connection
            .downcast_ref::<TlsStream<TcpStream>>()
            .map(|it| it.get_ref());
        if let Some(holder) = secure.and_then(|(_, tls)| self.tls.holder(tls.peer_certificates())) {
            // A certificate outlives its user. The host plays no part in whether there is one.
            let host = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
            let is_known = holder == Holder::Node
                || broker.is_some_and(|it| it.sign_in_by_certificate(&holder, host).is_some());
            data.insert(holder);
            if is_known {
                return true;
            }
        }
        let socket = secure
            .map(|(socket, _)| socket)
            .or(connection.downcast_ref());
        let place = socket.and_then(|socket| self.strangers.enter(SockRef::from(socket)));
        place
            .map(|place| data.insert(Unproven(Cell::new(Some(place)))))
            .is_some()
    }

    /// Leaves the principal with the request.
    pub async fn identify(&self, request: &ServiceRequest) -> Result<(), Failure> {
        if !self.requires_auth || is_public(request.path()) {
            return Ok(());
        }
        let broker = request.app_data::<Joined>().and_then(|joined| joined.get());
        let who = principal(broker.ok_or_else(Failure::joining)?, request).await?;
        request.extensions_mut().insert(who);
        if let Some(Unproven(place)) = request.conn_data() {
            place.take();
        }
        Ok(())
    }

    /// A connection that has not signed in gets one reply.
    pub fn may_stay(&self, request: &ServiceRequest) -> bool {
        !self.requires_auth || request.extensions().contains::<Principal>()
    }
}

async fn principal(broker: &Broker, request: &ServiceRequest) -> Result<Principal, Error> {
    let host = request.peer_addr().map(|peer| peer.ip());
    let host = host.unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
    let Some(header) = request.headers().get(AUTHORIZATION) else {
        let holder = request.conn_data::<Holder>();
        let known = holder.and_then(|holder| broker.sign_in_by_certificate(holder, host));
        return known.ok_or_else(|| broker.turn_away_stranger(host));
    };
    let (scheme, text) =
        (header.to_str().ok().and_then(|it| it.split_once(' '))).unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer") {
        return broker
            .sign_in_by_token(&Secret::new(text.trim()), host)
            .await;
    }
    let pair = STANDARD
        .decode(text.trim())
        .ok()
        .and_then(|it| String::from_utf8(it).ok());
    match pair.as_deref().and_then(|pair| pair.split_once(':')) {
        Some((name, password)) if scheme.eq_ignore_ascii_case("basic") => {
            broker.sign_in(name, Secret::new(password), host).await
        }
        _ => Err(
            Denial::SignIn("the Authorization header is neither Basic nor Bearer".into()).into(),
        ),
    }
}
