//! Finds out who sent a request, from its `Authorization` header or its connection's certificate.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use actix_web::HttpMessage;
use actix_web::dev::ServiceRequest;
use actix_web::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::line::Visitor;
use super::{Failure, Joined};
use crate::auth::{Denial, Principal, Secret};
use crate::broker::{Broker, Error};
use crate::tls::Tls;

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
    pub requires_auth: bool,
}

pub fn is_public(path: &str) -> bool {
    PUBLIC.iter().any(|public| match public.strip_suffix('*') {
        Some(prefix) => path.starts_with(prefix),
        None => path == *public,
    })
}

impl Guard {
    /// Leaves the principal with the request.
    pub async fn identify(&self, request: &ServiceRequest) -> Result<(), Failure> {
        if !self.requires_auth || is_public(request.path()) {
            return Ok(());
        }
        let broker = request.app_data::<Joined>().and_then(|joined| joined.get());
        let who = principal(broker.ok_or_else(Failure::joining)?, request).await?;
        request.extensions_mut().insert(who);
        Ok(())
    }

    /// Whether the connection may stay after this request. One that has not signed in gets one reply.
    pub fn settle(&self, request: &ServiceRequest) -> bool {
        let may_stay = !self.requires_auth || request.extensions().contains::<Principal>();
        match may_stay {
            true => visitor(request).trust(),
            false => visitor(request).dismiss(),
        }
        may_stay
    }
}

fn visitor(request: &ServiceRequest) -> &Visitor {
    let visitor = request.conn_data::<Rc<Visitor>>();
    visitor.expect("each connection has one")
}

async fn principal(broker: &Broker, request: &ServiceRequest) -> Result<Principal, Error> {
    let host = request.peer_addr().map(|peer| peer.ip());
    let host = host.unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
    let Some(header) = request.headers().get(AUTHORIZATION) else {
        return match &visitor(request).holder {
            Some(holder) => broker.sign_in_by_certificate_alone(holder, host).await,
            None => Err(broker.turn_away_stranger(host)),
        };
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
