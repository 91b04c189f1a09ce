//! The names that a node answers to.
//!
//! A page's owner can point its name at 127.0.0.1. The page is then of the node's own origin, and
//! only `Host` gives it away.

use std::net::IpAddr;

use super::Failure;
use crate::config::Settings;

/// Nobody can register a name under these, so only the node's own network resolves them.
const PRIVATE_SUFFIXES: [&str; 4] = [".local", ".internal", ".home.arpa", ".svc"];

#[derive(Clone)]
pub struct Hosts {
    /// In lower case. A leading `*` stands for any text.
    names: Vec<String>,
    /// Whether the node's network can reach it anyway.
    is_on_network: bool,
    /// Otherwise only connections over loopback are checked: from elsewhere, a node is reached by
    /// names that it cannot know.
    checks_everyone: bool,
}

impl Hosts {
    pub fn new(settings: &Settings) -> Self {
        let advertised = [
            &settings.http_advertise,
            &settings.kafka_advertise,
            &settings.peer_advertise,
        ];
        let own = ["localhost", "*.localhost"].into_iter();
        let names = own.chain(advertised.map(|address| name_in(address)));
        let names = names.chain(settings.http_hosts.iter().map(String::as_str));
        let is_on_network = !is_loopback(settings.http_listen.ip());
        // A container's port, published on loopback. What comes through it seems to be from afar.
        let told = name_in(&settings.http_advertise);
        let is_published = told == "localhost" || told.parse().is_ok_and(is_loopback);
        Self {
            names: names.map(str::to_owned).collect(),
            is_on_network,
            checks_everyone: !is_on_network || is_published || !settings.http_hosts.is_empty(),
        }
    }

    pub fn check(&self, host: &str, peer: Option<IpAddr>) -> Result<(), Failure> {
        let name = name_in(host);
        let is_checked = self.checks_everyone || peer.is_none_or(is_loopback);
        if !is_checked || name.parse::<IpAddr>().is_ok() || self.has(&name.to_ascii_lowercase()) {
            return Ok(());
        }
        let hint = "Use its address or localhost, or add this name to http_hosts.";
        let message = format!("this node does not answer to the name {name:?}");
        Err(Failure::new(403, "foreign_host", message, hint))
    }

    fn has(&self, written: &str) -> bool {
        let name = written.strip_suffix('.').unwrap_or(written);
        let fits = |own: &String| match own.strip_prefix('*') {
            Some(suffix) => name.ends_with(suffix),
            None => name == own,
        };
        let is_private = (!written.is_empty() && !written.contains('.'))
            || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        self.names.iter().any(fits) || (self.is_on_network && is_private)
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn name_in(authority: &str) -> &str {
    match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => authority.split(':').next(),
    }
    .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEAR: &str = "::ffff:127.0.0.1";
    const FAR: &str = "192.0.2.7";

    fn node(listener: &str, advertised: &str, listed: &[&str]) -> impl Fn(&str, &str) -> bool {
        let hosts = Hosts::new(&Settings {
            http_listen: listener.parse().unwrap(),
            http_advertise: advertised.into(),
            http_hosts: listed.iter().map(|name| name.to_string()).collect(),
            ..Settings::default()
        });
        move |host, peer| hosts.check(host, peer.parse().ok()).is_ok()
    }

    #[test]
    fn a_name_rebound_to_loopback_is_refused_whatever_the_listener() {
        for listener in ["127.0.0.1:80", "0.0.0.0:80", "[::]:80"] {
            let answers = node(listener, "broker.test:80", &[]);
            for host in ["127.0.0.1:80", "[::1]:80", "LOCALHOST", "broker.test.:9"] {
                assert!(answers(host, NEAR), "{listener} {host}");
            }
            for host in [
                "evil.test",
                "localhost.evil.test:80",
                "127.0.0.1.evil.test",
                "evil.",
                "",
            ] {
                assert!(!answers(host, NEAR), "{listener} {host}");
            }
        }
    }

    #[test]
    fn a_node_on_a_network_answers_to_the_names_that_it_has_there() {
        let answers = node("0.0.0.0:80", "broker.test:80", &[]);
        assert!(answers("balancer.test", FAR));
        for host in [
            "plait:8080",
            "plait.prod.svc.cluster.local",
            "host.docker.internal",
        ] {
            assert!(answers(host, NEAR), "{host}");
            assert!(
                !node("127.0.0.1:80", "127.0.0.1:80", &[])(host, NEAR),
                "{host}"
            );
        }
    }

    #[test]
    fn a_container_that_is_published_on_loopback_checks_everyone() {
        let answers = node("0.0.0.0:80", "localhost:80", &[]);
        assert!(answers("plait:80", FAR) && !answers("evil.test", FAR));
    }

    #[test]
    fn listed_names_are_taken_from_a_proxy_and_no_others_from_anywhere() {
        let answers = node("0.0.0.0:80", "broker.test:80", &["a.test", "*.b.test"]);
        assert!(answers("a.test", NEAR) && answers("x.B.test:443", NEAR));
        assert!(!answers("xa.test", NEAR) && !answers("xb.test", FAR));
        assert!(node("127.0.0.1:80", "127.0.0.1:80", &["*"])(
            "any.test", NEAR
        ));
    }
}
