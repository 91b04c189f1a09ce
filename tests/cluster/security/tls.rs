//! Clusters that were set up by `plait secure`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::rig::{PASSWORD, Secured};
use crate::harness::{PATIENCE, plait, run, wait_until};
use crate::kafka::wire;

struct Link(StreamOwned<ClientConnection, TcpStream>);

impl Link {
    /// `shown` names a certificate and its key, without their endings.
    fn to(secured: &Secured, address: SocketAddr, shown: Option<&str>) -> Self {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(secured.path("ca.pem")).unwrap())
            .unwrap();
        let config = ClientConfig::builder_with_provider(plait::tls::provider());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match shown.map(|name| secured.path(name)) {
            Some(path) => {
                let chain =
                    vec![CertificateDer::from_pem_file(path.with_extension("pem")).unwrap()];
                let key = PrivateKeyDer::from_pem_file(path.with_extension("key")).unwrap();
                config.with_client_auth_cert(chain, key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let mut tls = ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        tls.complete_io(&mut socket).unwrap();
        Self(StreamOwned::new(tls, socket))
    }

    fn certificate(&self) -> CertificateDer<'static> {
        self.0.conn.peer_certificates().unwrap()[0].clone()
    }

    /// Sends some bytes, and reads the frame that answers them.
    fn exchange(&mut self, sent: &[u8]) -> std::io::Result<Vec<u8>> {
        self.0.write_all(sent)?;
        let mut size = [0; 4];
        self.0.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame).map(|()| frame)
    }

    fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let mut frame = bytes::Bytes::from(self.exchange(&wire::frame(version, 0, request)).ok()?);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        Some(R::Response::decode(&mut frame, version).unwrap())
    }

    /// By the first version of SaslHandshake, after which messages come bare.
    fn sign_in(mut self, user: &str, password: &str) -> Option<Self> {
        self.call(
            0,
            &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()),
        )?;
        self.exchange(&wire::sized(format!("\0{user}\0{password}").as_bytes()))
            .ok()?;
        Some(self)
    }

    fn is_served(&mut self) -> bool {
        self.call(12, &MetadataRequest::default()).is_some()
    }
}

#[test]
fn a_secure_cluster_is_run_from_the_command_line_and_remembers_its_users() {
    let secured = Secured::with_tls(3, &[]);
    let admin = |words| secured.cli("admin", words, b"").success().text();
    std::fs::write(secured.path("shop.password"), admin("user create shop")).unwrap();
    admin("topic create shop.orders -p 3");
    admin("topic create payroll");
    admin("acl allow shop read,write --topic 'shop.*'");
    admin("quota set shop --produce 1GiB");
    assert!(admin("acl list shop").contains("shop.*") && admin("quota list").contains("1.0GiB/s"));

    let shop = |words: &str, input: &[u8]| {
        let mut command = secured.command(words);
        command
            .env_remove("PLAIT_CA_FILE")
            .env("XDG_CONFIG_HOME", secured.path("home"));
        run(
            command.env_remove("PLAIT_URL").env("PLAIT_PROFILE", "shop"),
            input,
        )
    };
    let url = secured.url(secured.cluster.node(2));
    shop(&format!("profile set shop --url {url} --ca-file ca.pem --user shop --password-file shop.password"), b"").success();
    let records = format!("{}\n", "x".repeat(9_999)).repeat(300);
    shop("produce shop.orders", records.as_bytes()).success();
    assert!(shop("produce payroll", b"1").stderr.contains("may not"));
    std::fs::write(
        secured.path("shop.token"),
        shop("token create", b"").success().text(),
    )
    .unwrap();

    secured.cluster.kill_all();
    secured.start_all();
    assert!(
        shop("consume shop.orders -e --token-file shop.token", b"")
            .success()
            .text()
            == records
    );
    assert!(!shop("topic list", b"").success().text().contains("payroll"));
    assert!(
        run(&mut secured.command("topic list"), b"")
            .stderr
            .contains("--user")
    );
    let mut untrusting = secured.command("topic list");
    assert!(
        run(untrusting.env_remove("PLAIT_CA_FILE"), b"")
            .stderr
            .contains("--ca-file")
    );
}

#[test]
fn certificates_are_renewed_without_a_restart_and_a_bad_one_is_not_taken() {
    let secured = Secured::with_tls(3, &[]);
    let node = secured.node();
    let shown = || {
        [node.kafka, node.http, node.peer]
            .map(|port| Link::to(&secured, port, Some("node2/node")).certificate())
    };
    let on_disk = || CertificateDer::from_pem_file(secured.path("node1/node.pem")).unwrap();
    let mut open = Link::to(&secured, node.kafka, None)
        .sign_in("admin", PASSWORD)
        .unwrap();
    let first = on_disk();

    std::fs::copy(
        secured.path("node2/node.key"),
        secured.path("node1/node.key"),
    )
    .unwrap();
    node.wait_for_log("is not a key for the first certificate");
    assert!(shown().iter().all(|it| *it == first));

    secured.make_certificates(&secured.path(""));
    assert_ne!(on_disk(), first);
    wait_until("each port to show the new one", || {
        shown().iter().all(|it| *it == on_disk())
    });
    assert!(open.is_served());
    secured.cluster.node(3).kill();
    secured.start_all();
}

#[test]
fn a_node_that_is_added_later_joins_by_tls_and_learns_the_users() {
    let mut secured = Secured::with_tls(1, &[]);
    secured.add_user("ann", &["allow describe cluster"]);
    let config = format!("--config={}", secured.path("node2/plait.toml").display());
    secured.cluster.add_node(2).flags.push(config);
    secured.make_certificates(&secured.path(""));
    secured.start_all();
    let url = secured.url(secured.cluster.node(2));
    secured
        .cli("ann", &format!("node list --url {url}"), b"")
        .success();
}

#[test]
fn a_node_that_closes_a_connection_says_goodbye() {
    let secured = Secured::with_tls(1, &["--max-idle=1s"]);
    let link = Link::to(&secured, secured.node().kafka, None);
    let mut idle = link.sign_in("admin", PASSWORD).unwrap();
    // Without close_notify, rustls reports an error.
    assert_eq!(idle.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_clients_certificate_names_a_user_and_never_a_node() {
    let mut secured = Secured::with_tls(1, &[]);
    let (kafka, peer, holder) = (
        secured.node().kafka,
        secured.node().peer,
        Some("clients/holder"),
    );
    secured.make_certificates(&secured.path("foreign"));
    assert!(
        !Link::to(&secured, kafka, holder).is_served(),
        "there is no such user yet"
    );
    assert!(
        Link::to(&secured, kafka, None)
            .sign_in("admin", "a wrong one")
            .is_none()
    );
    let words = "user whoami --cert-file clients/holder.pem --key-file clients/holder.key";
    let refusal = run(&mut secured.command(words), b"").stderr;
    assert!(
        refusal.contains("the certificate names no user"),
        "{refusal}"
    );
    secured
        .cli("admin", "user create holder --no-password", b"")
        .success();
    let mut known = Link::to(&secured, kafka, holder);
    assert!(known.call(3, &ApiVersionsRequest::default()).is_some() && known.is_served());
    assert!(!Link::to(&secured, kafka, Some("foreign/clients/holder")).is_served());
    let whoami = |secured: &Secured, name: &str| {
        run(
            &mut secured.command(&format!(
                "user whoami --cert-file {name}.pem --key-file {name}.key"
            )),
            b"",
        )
        .text()
    };
    assert_eq!(whoami(&secured, "clients/holder"), "holder\n");
    assert_eq!(whoami(&secured, "node1/node"), "NODE (admin)\n");

    let greeting = [&b"PLAT\0\x01\0\0\0\0\0"[..], &wire::sized(b"?")].concat();
    let is_greeted = |shown| Link::to(&secured, peer, shown).exchange(&greeting).is_ok();
    assert!(is_greeted(Some("node1/node")));
    assert!(!is_greeted(None) && !is_greeted(holder) && !is_greeted(Some("foreign/node1/node")));

    secured
        .cli("admin", "user delete holder --yes", b"")
        .success();
    wait_until("the connection to end", || !known.is_served());

    secured.node().kill();
    secured.cluster.nodes[0]
        .flags
        .push("--tls-require-client-cert".into());
    secured.node().start();
    wait_until("the node to be back", || {
        whoami(&secured, "node1/node").contains("NODE")
    });
    // A node's certificate needs no user, so that much works before the node has caught up.
    wait_until("the node to know its users", || {
        let words = "cluster health --cert-file node1/node.pem --key-file node1/node.key";
        run(&mut secured.command(words), b"").code == Some(0)
    });
    assert!(
        Link::to(&secured, kafka, holder)
            .sign_in("admin", PASSWORD)
            .is_some()
    );
    assert!(
        Link::to(&secured, kafka, None)
            .sign_in("admin", PASSWORD)
            .is_none()
    );
    assert_eq!(secured.cli("admin", "user whoami", b"").code, Some(1));
}

#[test]
fn a_node_does_not_start_with_files_that_would_leave_it_open_or_useless() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: &str| run(plait().current_dir(&folder).args(words.split(' ')), b"");
    run("secure node1.example.com 2001:db8::1").success();
    run("secure localhost --dir other").success();
    for (flags, expected) in [
        ("--rack sound", "cannot use /dev/null/x"),
        (
            "--tls-client-ca plait-secure/ca.pem",
            "any client could act as a node",
        ),
        ("--peer-ca other/ca.pem", "other nodes would refuse"),
        ("--tls-key plait-secure/ca.pem", "no private key"),
        ("--tls-cert missing.pem", "cannot use missing.pem"),
        (
            "--admin-password-file plait-secure/ca.pem",
            "must have one line",
        ),
    ] {
        // Its data folder cannot be made, so that a node which passed these checks would not listen.
        let ran = run(&format!(
            "serve --config plait-secure/node1/plait.toml --data-dir /dev/null/x {flags}"
        ));
        assert!(ran.stderr.contains(expected), "{}", ran.stderr);
    }
}

#[test]
fn a_drill_runs_on_a_secure_cluster() {
    let secured = Secured::with_tls(3, &["--allow-drills"]);
    std::fs::write(
        secured.path("drill.toml"),
        crate::drills::shortened("leader-crash", "500ms"),
    )
    .unwrap();
    let ran = secured
        .cli("admin", "drill run drill.toml --yes --json", b"")
        .success();
    let report: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_eq!(report["verdict"], "pass");
    assert!(report["acknowledged"].as_u64().unwrap() > 0);
}
