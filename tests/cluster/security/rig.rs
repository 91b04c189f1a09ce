//! A cluster that requires authentication, and ways to sign in to it.

use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use plait::auth::{Mechanism, Secret};
use plait::client::Credentials;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cluster, Node, PATIENCE, Ran, Reply, plait, run, wait_for};
use crate::kafka::wire::Wire;

/// Every user's.
pub const PASSWORD: &str = "correct horse battery";

pub struct Secured {
    pub cluster: Cluster,
    /// What `plait secure` made, if the cluster has TLS.
    folder: Option<TempDir>,
}

pub fn basic(user: &str) -> String {
    Credentials::basic(user, &Secret::new(PASSWORD))
        .expose()
        .into()
}

impl Secured {
    /// One node without TLS for clients, which loopback allows.
    pub fn plain(flags: &[&str]) -> Self {
        let mut cluster = Cluster::plan(1, flags);
        cluster.require_sign_in();
        let give_password = |command: &mut Command| {
            command.env("PLAIT_ADMIN_PASSWORD", PASSWORD);
        };
        cluster.nodes[0].preparations.push(Box::new(give_password));
        Self {
            cluster,
            folder: None,
        }
        .started()
    }

    /// Set up as a node's refusal says to. The user `holder` has a certificate, and does not exist.
    pub fn with_tls(size: u32, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut secured = Self {
            cluster: Cluster::plan(size, flags),
            folder: Some(folder),
        };
        std::fs::write(secured.path("admin.password"), format!("{PASSWORD}\n")).unwrap();
        secured.make_certificates(&secured.path(""));
        for place in 0..size as usize {
            let config = secured.path(&format!("node{}/plait.toml", place + 1));
            secured.cluster.nodes[place]
                .flags
                .push(format!("--config={}", config.display()));
        }
        secured.started()
    }

    pub fn make_certificates(&self, folder: &std::path::Path) {
        let hosts = self
            .cluster
            .nodes
            .iter()
            .map(|node| node.http.ip().to_string());
        let mut command = plait();
        command
            .args(["secure", "--client-cert", "holder", "--dir"])
            .arg(folder);
        run(command.args(hosts), b"").success();
    }

    fn started(self) -> Self {
        self.start_all();
        self
    }

    pub fn start_all(&self) {
        let stopped = self.cluster.nodes.iter().filter(|node| !node.is_running());
        stopped.for_each(Node::start);
        for node in &self.cluster.nodes {
            wait_for("the admin to find the cluster healthy", || {
                assert!(node.is_running());
                match self.try_request(node, Some(&basic("admin")), "GET /v1/health", "") {
                    Ok(reply) if reply.json()["healthy"] == true => Ok(()),
                    other => Err(other),
                }
            });
        }
    }

    pub fn node(&self) -> &Node {
        &self.cluster.nodes[0]
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.as_ref().unwrap().path().join(name)
    }

    pub fn url(&self, node: &Node) -> String {
        let scheme = if self.folder.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", node.http)
    }

    /// `route` is a method and a path.
    pub fn try_request(
        &self,
        node: &Node,
        authorization: Option<&str>,
        route: &str,
        body: &str,
    ) -> reqwest::Result<Reply> {
        let (method, path) = route.split_once(' ').unwrap();
        let mut client = plait::client::http_builder()
            .no_proxy()
            .tls_built_in_root_certs(false);
        if self.folder.is_some() {
            let ca = std::fs::read(self.path("ca.pem")).unwrap();
            client = client.add_root_certificate(reqwest::Certificate::from_pem(&ca)?);
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let client = client.timeout(PATIENCE).build()?;
            let mut request = client.request(method.parse().unwrap(), self.url(node) + path);
            if let Some(authorization) = authorization {
                request = request.header("authorization", authorization);
            }
            let response = request.body(body.to_owned()).send().await?;
            Ok(Reply {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                body: response.bytes().await?,
            })
        })
    }

    #[track_caller]
    pub fn request(&self, authorization: &str, route: &str, body: &str) -> Reply {
        self.try_request(self.node(), Some(authorization), route, body)
            .unwrap()
    }

    #[track_caller]
    pub fn admin(&self, route: &str, body: Value) -> Reply {
        self.request(&basic("admin"), route, &body.to_string())
    }

    /// Each rule is a permission, an operation and a type, and holds for every resource of it.
    #[track_caller]
    pub fn add_user(&self, name: &str, rules: &[&str]) {
        self.admin(
            "POST /v1/users",
            json!({"name": name, "password": PASSWORD}),
        )
        .expect(201);
        let rules = rules.iter().map(|rule| {
            let [permission, operation, kind] = Vec::from_iter(rule.split(' '))[..] else {
                panic!("{rule:?} is not three words");
            };
            let resource = if kind == "cluster" { "kafka-cluster" } else { "*" };
            json!({"user": name, "permission": permission, "operation": operation, "resource_type": kind, "name": resource})
        });
        self.admin("POST /v1/acls", json!({"rules": Vec::from_iter(rules)}))
            .expect(200);
    }

    /// `plait`, with the cluster's addresses and CA, and nobody signed in.
    pub fn command(&self, words: &str) -> Command {
        let urls = Vec::from_iter(self.cluster.nodes.iter().map(|node| self.url(node)));
        let mut command = plait();
        command
            .env("PLAIT_URL", urls.join(","))
            .args(shlex::split(words).unwrap());
        if self.folder.is_some() {
            command
                .env("PLAIT_CA_FILE", self.path("ca.pem"))
                .current_dir(self.path(""));
        }
        command
    }

    #[track_caller]
    pub fn cli(&self, user: &str, words: &str, input: &[u8]) -> Ran {
        run(
            self.command(words)
                .env("PLAIT_USER", user)
                .env("PLAIT_PASSWORD", PASSWORD),
            input,
        )
    }

    #[track_caller]
    pub fn wire(&self, user: &str) -> Wire {
        scram(self.node(), Mechanism::Sha256, user, PASSWORD).unwrap()
    }
}

/// Signs in, or returns the error's code and message.
pub fn scram(
    node: &Node,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> Result<Wire, (i16, String)> {
    let (mut wire, proof) = begin_scram(node, mechanism, user, password);
    let reply = wire.call(2, &proof);
    match reply.error_code {
        0 => Ok(wire),
        code => Err((code, reply.error_message.unwrap().to_string())),
    }
}

/// Goes as far as the challenge, and returns the request that would answer it.
pub fn begin_scram(
    node: &Node,
    mechanism: Mechanism,
    user: &str,
    password: &str,
) -> (Wire, SaslAuthenticateRequest) {
    let mut wire = Wire::to(node);
    let handshake = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
    assert_eq!(wire.call(1, &handshake).error_code, 0);
    let saying = |text: String| SaslAuthenticateRequest::default().with_auth_bytes(text.into());
    let opening = format!("n={user},r=nonce");
    let reply = wire.call(2, &saying(format!("n,,{opening}")));
    assert_eq!(reply.error_code, 0);
    let challenge = str::from_utf8(&reply.auth_bytes).unwrap();
    let fields = Vec::from_iter(challenge.split(',').map(|field| &field[2..]));
    let salt = STANDARD.decode(fields[1]).unwrap();
    let salted = mechanism.salt(&Secret::new(password), &salt, fields[2].parse().unwrap());
    let (key, said) = (
        mechanism.sign(&salted, b"Client Key"),
        format!("c=biws,r={}", fields[0]),
    );
    let transcript = format!("{opening},{challenge},{said}");
    let signature = mechanism.sign(&mechanism.hash(&key), transcript.as_bytes());
    let proof = Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b));
    (wire, saying(format!("{said},p={}", STANDARD.encode(proof))))
}
