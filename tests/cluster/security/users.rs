//! Signing in, being revoked, and what is written down about it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeConfigsRequest, MetadataRequest,
    SaslAuthenticateRequest, SaslHandshakeRequest,
};
use plait::auth::{Credential, Mechanism, Opening, Secret};
use serde_json::{Value, json};

use super::rig::{PASSWORD, Secured, basic, begin_scram, scram};
use crate::harness::{Cluster, PATIENCE, wait_until};
use crate::kafka::wire::{self, TOPIC, Wire};

fn log_in(secured: &Secured, user: &str) -> String {
    let token = secured
        .request(&basic(user), "POST /v1/login", "")
        .expect(200)
        .json();
    format!("Bearer {}", token["token"].as_str().unwrap())
}

/// A stream of events that has begun.
fn follow(secured: &Secured, authorization: &str) -> TcpStream {
    let mut socket = TcpStream::connect(secured.node().http).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = format!(
        "GET /v1/topics/{TOPIC}/records HTTP/1.1\r\nhost: localhost\r\n\
         accept: text/event-stream\r\nauthorization: {authorization}\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    socket
}

#[track_caller]
fn assert_ends_in_refusal(mut stream: TcpStream) {
    let mut rest = String::new();
    stream.read_to_string(&mut rest).unwrap();
    assert!(
        rest.contains("event: error") && rest.contains("forbidden"),
        "{rest}"
    );
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_the_same_answer() {
    let secured = Secured::plain(&[]);
    for mechanism in Mechanism::BOTH {
        let sign_in = |user, password| scram(secured.node(), mechanism, user, password).err();
        assert_eq!(sign_in("admin", PASSWORD), None);
        assert_eq!(sign_in("admin", "a wrong one").unwrap().0, 58);
        assert_eq!(sign_in("admin", "a wrong one"), sign_in("nobody", PASSWORD));
    }
    // The right one is remembered by now.
    let wrong = secured
        .request("Basic YWRtaW46d3Jvbmc=", "GET /v1/whoami", "")
        .expect(401);
    assert_eq!(
        wrong.body,
        secured.request(&basic("nobody"), "GET /v1/whoami", "").body
    );
    assert_eq!(wrong.headers["www-authenticate"], "Bearer realm=\"plait\"");
    for odd in ["", "Basic", "Basic !", "Bearer plait_0_0", "Digest x"] {
        secured.request(odd, "GET /v1/whoami", "").expect(401);
    }
    let plain = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
    assert_eq!(
        Wire::to(secured.node()).call(1, &plain).error_code,
        33,
        "there is no TLS"
    );
}

#[test]
fn a_right_password_is_not_refused_for_good_because_the_node_learnt_it_during_the_sign_in() {
    let secured = Secured::plain(&[]);
    let meanwhile = |password, change: &dyn Fn()| {
        let (mut wire, proof) = begin_scram(secured.node(), Mechanism::Sha256, "ann", password);
        change();
        wire.send(2, &proof);
        assert!(
            wire.is_closed(),
            "a client tries again only if it gets no refusal"
        );
        assert!(scram(secured.node(), Mechanism::Sha256, "ann", password).is_ok());
    };
    meanwhile(PASSWORD, &|| secured.add_user("ann", &[]));
    meanwhile("another one", &|| {
        let change = json!({"password": "another one"});
        secured.admin("POST /v1/users/ann", change).expect(200);
    });

    // Another user's coming casts no doubt on a wrong password.
    let (mut wire, proof) = begin_scram(secured.node(), Mechanism::Sha256, "ann", "a wrong one");
    secured.add_user("bob", &[]);
    assert_eq!(wire.call(2, &proof).error_code, 58);
}

#[test]
fn the_salt_of_an_unknown_name_is_as_steady_as_a_real_one_and_no_user_can_work_it_out() {
    let mut secured = Secured::plain(&[]);
    let flags = secured.node().flags.clone();
    secured.cluster.add_node(2).flags = flags;
    secured.start_all();
    let (mechanism, opening) = (Mechanism::Sha256, "n,,n=nobody,r=nonce");
    let salt_in = |challenge: &str| challenge.split_once(",s=").unwrap().1.to_owned();
    let salt_at = |id| {
        let mut wire = Wire::to(secured.cluster.node(id));
        wire.call(
            1,
            &SaslHandshakeRequest::default().with_mechanism(mechanism.name().into()),
        );
        let asked = SaslAuthenticateRequest::default().with_auth_bytes(opening.into());
        salt_in(str::from_utf8(&wire.call(2, &asked).auth_bytes).unwrap())
    };
    let salt = salt_at(1);
    secured.cluster.node(2).kill();
    secured.start_all();
    assert_eq!(salt_at(2), salt);

    let health = secured.admin("GET /v1/health", json!(0)).json();
    let cluster_id = URL_SAFE_NO_PAD
        .decode(health["cluster_id"].as_str().unwrap())
        .unwrap();
    for known in [&cluster_id[..], b""] {
        let guess = Credential::decoy(mechanism, known, "nobody");
        let guess = Opening::parse(opening.as_bytes())
            .unwrap()
            .challenge(mechanism, &guess, "");
        assert_ne!(salt_in(&guess.message), salt);
    }
}

#[test]
fn no_token_that_is_made_while_a_password_changes_outlives_it() {
    let secured = Secured::plain(&[]);
    secured.add_user("ann", &[]);
    let address = secured.node().http;
    let log_in_until_refused = move || {
        let request = format!(
            "POST /v1/login HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\
             connection: close\r\nauthorization: {}\r\n\r\n",
            basic("ann")
        );
        let mut reply = String::new();
        while !reply.starts_with("HTTP/1.1 401") {
            let mut socket = TcpStream::connect(address).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.write_all(request.as_bytes()).unwrap();
            reply.clear();
            socket.read_to_string(&mut reply).unwrap();
        }
    };
    let thieves = Vec::from_iter((0..4).map(|_| std::thread::spawn(log_in_until_refused)));
    let tokens = || secured.admin("GET /v1/tokens", json!(0)).expect(200).json();
    wait_until("a token", || tokens()["tokens"] != json!([]));
    secured
        .admin("POST /v1/users/ann", json!({"password": "another one"}))
        .expect(200);
    for thief in thieves {
        thief.join().unwrap();
    }
    assert_eq!(tokens()["tokens"], json!([]));
}

#[test]
fn what_is_revoked_ends_the_connections_and_streams_that_used_it() {
    let secured = Secured::plain(&[]);
    secured
        .admin("POST /v1/topics", json!({"name": TOPIC}))
        .expect(201);
    for user in ["ann", "bob"] {
        secured.add_user(user, &["allow read topic"]);
    }
    let (mut ann, mut bob) = (secured.wire("ann"), secured.wire("bob"));
    let (token, by_password) = (log_in(&secured, "ann"), follow(&secured, &basic("ann")));
    let by_token = follow(&secured, &token);
    secured.request(&token, "POST /v1/login", "").expect(403);
    secured.request(&token, "POST /v1/logout", "").expect(200);
    assert_ends_in_refusal(by_token);
    secured.request(&token, "GET /v1/whoami", "").expect(401);
    assert_eq!(ann.fetch(0).error_code, 0);

    let token = log_in(&secured, "ann");
    secured.cli("admin", "user password ann", b"").success();
    assert!(ann.is_closed());
    assert_ends_in_refusal(by_password);
    for stale in [token, basic("ann")] {
        secured.request(&stale, "GET /v1/whoami", "").expect(401);
    }

    let brief = secured
        .admin("POST /v1/tokens", json!({"user": "bob", "life_ms": 1}))
        .expect(201);
    let brief = format!("Bearer {}", brief.json()["token"].as_str().unwrap());
    wait_until("the token to expire", || {
        secured.request(&brief, "GET /v1/whoami", "").status == 401
    });

    assert_eq!(bob.fetch(0).error_code, 0);
    secured
        .cli("admin", "acl remove allow bob read --topic '*'", b"")
        .success();
    assert_eq!(bob.fetch(0).error_code, 29);
    secured.cli("admin", "user delete bob --yes", b"").success();
    assert!(bob.is_closed());
    assert!(
        secured
            .cli("admin", "user delete admin --yes", b"")
            .stderr
            .contains("no admin")
    );
}

#[test]
fn a_user_who_changes_their_own_password_by_kafka_hears_that_it_worked() {
    let secured = Secured::plain(&[]);
    let mut request = AlterUserScramCredentialsRequest::default();
    request.upsertions.push(Default::default());
    let new = &mut request.upsertions[0];
    (new.name, new.mechanism, new.iterations, new.salt) = ("admin".into(), 1, 4096, "salt".into());
    new.salted_password = Mechanism::Sha256
        .salt(&Secret::new("another"), b"salt", 4096)
        .into();
    let mut admin = secured.wire("admin");
    assert_eq!(admin.call(0, &request).results[0].error_code, 0);
    assert!(admin.is_closed());
    assert!(scram(secured.node(), Mechanism::Sha256, "admin", "another").is_ok());
    for mechanism in Mechanism::BOTH {
        let is_kept = scram(secured.node(), mechanism, "admin", PASSWORD).is_ok();
        assert_eq!(
            is_kept,
            mechanism == Mechanism::Sha512,
            "as in Kafka, each is set apart"
        );
    }
}

#[test]
fn a_user_learns_nothing_of_what_is_not_theirs() {
    let secured = Secured::plain(&[]);
    let made = secured.admin(
        "POST /v1/topics",
        json!({"name": TOPIC, "config": {"retention.ms": 86400001}}),
    );
    made.expect(201);
    secured
        .admin(&format!("POST /v1/topics/{TOPIC}/records"), json!(1))
        .expect(200);
    secured
        .admin(
            "POST /v1/groups/g/seek",
            json!({"topic": TOPIC, "to": "end"}),
        )
        .expect(200);
    secured.add_user("ann", &["allow describe group"]);
    secured.add_user("bob", &["allow read topic"]);
    let get = |user, path: &str| secured.request(&basic(user), &format!("GET /v1/{path}"), "");
    for name in [TOPIC, "event"] {
        assert!(
            !get("ann", &format!("topics/{name}"))
                .expect(403)
                .text()
                .contains("Did you mean")
        );
    }
    assert!(!get("ann", "groups/g").expect(200).text().contains(TOPIC));
    assert!(
        !get("bob", &format!("topics/{TOPIC}"))
            .expect(200)
            .text()
            .contains("86400001")
    );

    let (mut ann, mut bob) = (secured.wire("ann"), secured.wire("bob"));
    let mut by_id = MetadataRequest::default().with_topics(Some(vec![Default::default()]));
    by_id.topics.as_mut().unwrap()[0].topic_id = bob.describe(TOPIC).topic_id;
    let answer = ann.call(12, &by_id).topics.remove(0);
    assert_eq!((answer.error_code, answer.name), (29, None));

    let session = bob
        .call(12, &wire::fetch(0, 1000).with_session_epoch(0))
        .session_id;
    let next = wire::fetch(0, 1000)
        .with_session_id(session)
        .with_session_epoch(1);
    assert_eq!(
        [
            ann.call(12, &next).error_code,
            bob.call(12, &next).error_code
        ],
        [70, 0]
    );
}

#[test]
fn a_change_whose_caller_and_node_are_gone_before_it_ends_is_in_the_audit_log() {
    let cluster = Cluster::start(2);
    cluster.create_topic("t", 1);
    let node = cluster.node(1);
    cluster.node(2).kill();
    for (route, body, action) in [
        ("users", r#"{"name": "ann"}"#, r#"create user \"ann\""#),
        (
            "topics/t/config",
            r#"{"config": {"retention.ms": "12345"}}"#,
            "12345",
        ),
        ("topics/t/replicas", r#"{"replicas": 1}"#, "1 replicas"),
        ("nodes/1/drain", "", "make node 1 Drained"),
    ] {
        let mut socket = TcpStream::connect(node.http).unwrap();
        let head = format!(
            "POST /v1/{route} HTTP/1.1\r\ncontent-length: {}",
            body.len()
        );
        write!(socket, "{head}\r\nhost: localhost\r\n\r\n{body}").unwrap();
        wait_until(action, || {
            let log = node.log();
            log.lines()
                .any(|line| line.contains("asked") && line.contains(action))
        });
    }
    node.kill();
    assert!(!node.log().contains("audit: done"));
}

fn bytes_under(path: &Path) -> Vec<u8> {
    match std::fs::read_dir(path) {
        Ok(entries) => Vec::from_iter(entries.map(|it| bytes_under(&it.unwrap().path()))).concat(),
        // Segments are preallocated, and little is written here.
        Err(_) => {
            let mut bytes = Vec::new();
            let _ =
                std::fs::File::open(path).map(|file| file.take(1 << 20).read_to_end(&mut bytes));
            bytes
        }
    }
}

#[test]
fn the_audit_log_says_who_did_what_and_no_secret_is_anywhere() {
    let audit = tempfile::NamedTempFile::new().unwrap();
    let secured = Secured::plain(&[
        "--log-level=plait=trace",
        "--audit-file",
        audit.path().to_str().unwrap(),
    ]);
    secured.add_user("ann", &["allow create topic"]);
    let token = log_in(&secured, "ann");
    secured
        .request(&token, "POST /v1/topics", r#"{"name": "made"}"#)
        .expect(201);
    for _ in 0..3 {
        secured
            .request(&token, "DELETE /v1/topics/line%0Abreak", "")
            .expect(403);
    }
    secured
        .admin("DELETE /v1/users/admin", json!(0))
        .expect(400);
    // The password, typed where the name goes.
    secured
        .request(&basic(PASSWORD), "GET /v1/whoami", "")
        .expect(401);

    let written = std::fs::read_to_string(audit.path()).unwrap();
    let events = written.lines().map(|line| {
        let event: Value = serde_json::from_str(line).unwrap();
        ["message", "user", "action"]
            .map(|it| event[it].as_str().unwrap().to_owned())
            .join(" / ")
    });
    let events = Vec::from_iter(events);
    for expected in [
        r#"asked / admin / create user "ann""#,
        r#"done / admin / create user "ann""#,
        r#"failed / admin / delete user "admin""#,
        r#"done / admin / add rules: allow "ann" to create literal topic "*""#,
        r#"allowed / ann / create topic "made""#,
        r#"refused / ann / delete topic "line\nbreak""#,
        "refused / (unknown) / sign in by password",
    ] {
        assert!(
            events.iter().any(|it| it == expected),
            "{expected} is not in {events:#?}"
        );
    }

    let node = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_configuration_keys(None);
    let settings =
        DescribeConfigsRequest::default().with_resources(vec![node.with_resource_name("1".into())]);
    let settings = format!("{:?}", secured.wire("admin").call(4, &settings));
    assert!(settings.contains("admin_password_file") && settings.contains("SASL_PLAINTEXT"));
    let replies = ["metrics", "v1/users", "v1/tokens"].map(|it| {
        secured
            .admin(&format!("GET /{it}"), json!(0))
            .expect(200)
            .text()
    });
    let texts = [written, secured.node().log(), settings, replies.concat()].concat();
    assert_eq!(
        secured.node().data_dir.metadata().unwrap().mode() & 0o077,
        0
    );
    let stored = bytes_under(&secured.node().data_dir);
    let has = |bytes: &[u8], text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    assert!(
        has(&stored, "login"),
        "the token's label shows that this is where it would be"
    );
    for secret in [PASSWORD, &basic("ann")[6..], &token[token.len() - 40..]] {
        assert!(
            !has(texts.as_bytes(), secret) && !has(&stored, secret),
            "{secret}"
        );
    }
}
