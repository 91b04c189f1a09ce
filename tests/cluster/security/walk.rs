//! Sends every route and API as a stranger, as a user who has no rules, as users who have all but
//! one thing that it takes, and as a user who has only what it takes.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::Write;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::Request;
use regex_lite::Regex;
use serde_json::json;

use super::rig::{Secured, basic};
use super::rules::{ROUTES, apis};
use crate::kafka::wire::{self, TOPIC, Wire};

pub const GROUP: &str = "readers";
const TYPES: [&str; 4] = ["topic", "group", "cluster", "transactional_id"];
/// In Kafka's rules, the second would do in place of the first.
const STAND_INS: [(&str, &str); 3] = [
    ("create topic", "create cluster"),
    ("write topic", "idempotent_write cluster"),
    ("describe group", "describe cluster"),
];

pub struct Api {
    key: i16,
    rule: &'static str,
    frame: Vec<u8>,
    /// Reads the reply, and shows it.
    receive: Box<dyn Fn(&mut Wire) -> String>,
}

pub fn api<R: Request<Response: Debug>>(rule: &'static str, version: i16, request: R) -> Api {
    Api {
        key: R::KEY,
        rule,
        frame: wire::frame(version, 0, &request),
        receive: Box::new(move |wire| format!("{:?}", wire.receive::<R::Response>(version, 0))),
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    MustSignIn,
    Forbidden,
    Served,
}

struct Walk {
    secured: Secured,
    users: BTreeSet<String>,
    problems: Vec<String>,
}

impl Walk {
    fn new() -> Self {
        Self {
            secured: Secured::plain(&[]),
            users: BTreeSet::new(),
            problems: Vec::new(),
        }
    }

    /// Puts back what a request may have removed. Returns a lease that has been committed.
    fn restock(&self) -> String {
        let secured = &self.secured;
        secured.admin("POST /v1/topics", json!({"name": TOPIC}));
        secured
            .admin(&format!("POST /v1/topics/{TOPIC}/records"), json!("value"))
            .expect(200);
        let polled = secured.admin(
            &format!("POST /v1/groups/{GROUP}/poll"),
            json!({"topic": TOPIC}),
        );
        let lease = polled.expect(200).json()["lease"].clone();
        secured
            .admin(
                &format!("POST /v1/groups/{GROUP}/commit"),
                json!({"lease": lease}),
            )
            .expect(200);
        let receive = format!("POST /v1/queues/{GROUP}/receive");
        secured.admin(&receive, json!({"topic": TOPIC})).expect(200);
        lease.as_str().unwrap().to_owned()
    }

    fn user(&mut self, name: String, rules: impl Iterator<Item = String>) -> String {
        let name = name.replace(", ", "+").replace(' ', "-");
        if self.users.insert(name.clone()) {
            let rules = Vec::from_iter(rules);
            self.secured
                .add_user(&name, &Vec::from_iter(rules.iter().map(String::as_str)));
        }
        name
    }

    fn with_only(&mut self, needs: &[String]) -> String {
        self.user(
            format!("only {}", needs.join(", ")),
            needs.iter().map(|need| format!("allow {need}")),
        )
    }

    fn with_all_but(&mut self, need: &str) -> String {
        let stand_ins = STAND_INS.iter().filter(|(first, _)| *first == need);
        let denied = stand_ins.map(|(_, second)| *second).chain([need]);
        let allowed = TYPES.iter().map(|kind| format!("allow all {kind}"));
        self.user(
            format!("all but {need}"),
            allowed.chain(denied.map(|it| format!("deny {it}"))),
        )
    }

    /// `send` returns the verdict on a user's request, and the reply as text.
    fn check(
        &mut self,
        what: &str,
        rule: &str,
        send: impl Fn(&Secured, Option<&str>, &str) -> (Verdict, String),
    ) {
        let listed = rule.strip_prefix("lists ");
        let needs = match (rule, listed) {
            ("public" | "signed in", _) => Vec::new(),
            (_, Some(kind)) => vec![format!("describe {kind}")],
            _ => rule.split(", ").map(str::to_owned).collect(),
        };
        let for_stranger = if rule == "public" {
            Verdict::Served
        } else {
            Verdict::MustSignIn
        };
        let mut trials = vec![(None, for_stranger)];
        if !needs.is_empty() {
            trials.push((Some(self.with_only(&[])), Verdict::Forbidden));
        }
        trials.extend(
            needs
                .iter()
                .map(|it| (Some(self.with_all_but(it)), Verdict::Forbidden)),
        );
        trials.push((Some(self.with_only(&needs)), Verdict::Served));

        let lease = self.restock();
        for (user, expected) in trials {
            let (mut verdict, reply) = send(&self.secured, user.as_deref(), &lease);
            let name = listed.map(|kind| if kind == "topic" { TOPIC } else { GROUP });
            if verdict == Verdict::Served && name.is_some_and(|name| !reply.contains(name)) {
                verdict = Verdict::Forbidden;
            }
            if verdict != expected {
                let reply = &reply[..reply.floor_char_boundary(400)];
                (self.problems).push(format!(
                    "{what} as {user:?}: {verdict:?}, not {expected:?}: {reply}"
                ));
            }
        }
    }

    fn check_route(&mut self, route: &str, rule: &str, body: &str) {
        let fill = |text: &str| text.replace("{topic}", TOPIC).replace("{group}", GROUP);
        let filled = fill(route)
            .replace("{queue}", GROUP)
            .replace("{partition}", "0")
            .replace("{offset}", "0");
        let filled = Regex::new(r"\{\w+\}")
            .unwrap()
            .replace_all(&filled, "99")
            .into_owned();
        self.check(route, rule, |secured, user, lease| {
            let (user, body) = (user.map(basic), fill(body).replace("{lease}", lease));
            let reply = secured
                .try_request(secured.node(), user.as_deref(), &filled, &body)
                .unwrap();
            let verdict = match reply.status {
                401 => Verdict::MustSignIn,
                403 => Verdict::Forbidden,
                _ => Verdict::Served,
            };
            (verdict, reply.text())
        });
    }

    fn check_api(&mut self, api: &Api) {
        // For a topic, a group, the cluster and a transactional id.
        let refusal = Regex::new(r"error_code: (29|30|31|53)\b").unwrap();
        let name = format!("{:?}", ApiKey::try_from(api.key));
        self.check(&name, api.rule, |secured, user, _| {
            let mut wire = user.map_or_else(|| Wire::to(secured.node()), |user| secured.wire(user));
            wire.socket.write_all(&api.frame).unwrap();
            if wire.socket.peek(&mut [0]).unwrap_or(0) == 0 {
                return (Verdict::MustSignIn, "closed".into());
            }
            match (api.receive)(&mut wire) {
                reply if refusal.is_match(&reply) => (Verdict::Forbidden, reply),
                reply => (Verdict::Served, reply),
            }
        });
    }

    #[track_caller]
    fn finish<T: Ord + Debug>(self, served: BTreeSet<T>, ruled: BTreeSet<T>) {
        let odd = Vec::from_iter(served.symmetric_difference(&ruled));
        assert!(
            odd.is_empty(),
            "give each of {odd:?} a line in tests/cluster/security/rules.rs"
        );
        assert!(self.problems.is_empty(), "{}", self.problems.join("\n"));
    }
}

/// Another test holds the OpenAPI description to the routes that are served.
#[test]
fn every_http_route_keeps_its_rule() {
    let mut walk = Walk::new();
    for (route, rule, body) in ROUTES {
        walk.check_route(route, rule, body);
    }
    let described = walk.secured.node().get("/openapi.json").json();
    let served = described["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys();
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
    let ruled = ROUTES
        .iter()
        .map(|(route, ..)| route.split('?').next().unwrap().to_owned());
    walk.finish(served.collect(), ruled.collect());
}

#[test]
fn every_kafka_api_keeps_its_rule() {
    let (mut walk, apis) = (Walk::new(), apis());
    apis.iter().for_each(|api| walk.check_api(api));
    let served = Wire::to(walk.secured.node())
        .call(3, &ApiVersionsRequest::default())
        .api_keys;
    let name = |key| format!("{:?}", ApiKey::try_from(key).unwrap());
    walk.finish(
        served.iter().map(|it| name(it.api_key)).collect(),
        apis.iter().map(|it| name(it.key)).collect(),
    );
}

#[test]
fn a_rule_that_is_too_weak_or_too_strong_is_noticed() {
    let mut walk = Walk::new();
    for rule in [
        "public",
        "signed in",
        "read topic",
        "write topic, read group",
    ] {
        walk.check_route("POST /v1/topics/{topic}/records", rule, "value");
        assert!(!std::mem::take(&mut walk.problems).is_empty(), "{rule}");
        walk.check_api(&api(rule, 12, wire::produce(wire::batch("value"))));
        assert!(!std::mem::take(&mut walk.problems).is_empty(), "{rule}");
    }
}
