//! `plait secure`.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use super::output;
use super::replace::replace;
use crate::auth::{Denial, Secret, User};
use crate::tls::{Authority, Issued};

const PORTS: [(&str, u16); 3] = [("kafka", 9092), ("http", 8080), ("peer", 7070)];

/// Make all that a secure cluster needs: a CA, certificates, an admin's password and settings
///
/// Each node gets a folder, to be copied to its machine. Run it again to renew the certificates,
/// or with more hosts to add nodes: the CA, the password and the nodes' settings are kept.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  plait secure node1.example.com node2.example.com node3.example.com
  plait secure localhost
  plait secure 10.0.0.1 10.0.0.2 10.0.0.3 --client-cert billing")]
pub struct Secure {
    /// The name or IP address that each node is reached by, in the order of their ids
    #[arg(required = true, value_name = "HOST", value_parser = host, num_args = 1..=100)]
    hosts: Vec<String>,
    /// Where to write
    #[arg(long, value_name = "DIR", default_value = "plait-secure")]
    dir: PathBuf,
    /// Also make a certificate that signs this user in, from a CA for clients alone
    #[arg(long, value_name = "USER", value_parser = user)]
    client_cert: Vec<String>,
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    let is_name = text.bytes().all(is_allowed) && text.contains(char::is_alphabetic);
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if !address.is_unspecified() => Ok(address.to_string()),
        Err(_) if is_name && text.len() <= 253 => Ok(text.to_ascii_lowercase()),
        _ => Err("expected a name or an IP address that others can reach, with no port"),
    }
}

fn user(text: &str) -> Result<String, Denial> {
    User::check_name(text)?;
    match text.contains('/') {
        true => Err(Denial::Invalid(
            "it names a file, so it has no slash".into(),
        )),
        false => Ok(text.to_owned()),
    }
}

impl Secure {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        let dir = &self.dir;
        let (ca, ca_certificate) = authority(dir, "ca", "nodes")?;
        let password = keep(&dir.join("admin.password"), || {
            format!("{}\n", Secret::random().expose())
        })?;
        let mut clients_ca = None;
        if !self.client_cert.is_empty() || dir.join("clients-ca.pem").exists() {
            let (ca, certificate) = authority(dir, "clients-ca", "clients")?;
            for user in &self.client_cert {
                save(&dir.join("clients"), user, &ca.issue_to_user(user)?)?;
            }
            clients_ca = Some(certificate);
        }

        let mut configs = Vec::new();
        for (place, host) in self.hosts.iter().enumerate() {
            let name = format!("node{}", place + 1);
            let folder = dir.join(&name);
            let mut hosts = vec![host.clone()];
            hosts.extend(
                ["localhost", "127.0.0.1"]
                    .map(String::from)
                    .into_iter()
                    .filter(|it| it != host),
            );
            save(&folder, "node", &ca.issue_to_node(&name, hosts)?)?;
            keep(&folder.join("ca.pem"), || ca_certificate.clone())?;
            keep(&folder.join("admin.password"), || password.clone())?;
            let config = folder.join("plait.toml");
            let settings = keep(&config, || self.settings(place))?;
            if let Some(certificate) = &clients_ca {
                keep(&folder.join("clients-ca.pem"), || certificate.clone())?;
                if !settings.contains("tls_client_ca") {
                    write(
                        &config,
                        &format!("{settings}\ntls_client_ca = \"clients-ca.pem\"\n"),
                    )?;
                }
            }
            configs.push(config);
        }
        let ca_file = std::path::absolute(dir.join("ca.pem"))?;
        keep(&dir.join("admin.properties"), || {
            properties(&ca_file, password.trim())
        })?;

        let each =
            |port| Vec::from_iter((0..self.hosts.len()).map(|place| self.address(place, port)));
        let urls = Vec::from_iter(each(PORTS[1].1).iter().map(|it| format!("https://{it}")));
        if json {
            return output::json(
                &json!({"configs": configs, "urls": urls, "kafka": each(PORTS[0].1), "ca_file": ca_file}),
            );
        }
        let starts = configs.iter().zip(&self.hosts);
        let starts = starts.map(|(config, host)| {
            format!("  plait serve --config {}    # on {host}\n", quoted(config))
        });
        output::line(format_args!(
            "Copy each node's folder to its machine, and start it:\n{}\n\
             Then sign in as the admin:\n  \
             plait profile set secure --url {} --ca-file {} --user admin --password-file {}\n  \
             plait profile use secure\n\n\
             Kafka's tools take {}. Keep {} safe: whoever has it can add a node.",
            String::from_iter(starts),
            urls.join(","),
            quoted(&dir.join("ca.pem")),
            quoted(&dir.join("admin.password")),
            quoted(&dir.join("admin.properties")),
            quoted(&dir.join("ca.key")),
        ))
    }

    /// Nodes that share a host take consecutive ports.
    fn port(&self, place: usize, first: u16) -> u16 {
        first
            + self.hosts[..place]
                .iter()
                .filter(|it| **it == self.hosts[place])
                .count() as u16
    }

    fn address(&self, place: usize, first_port: u16) -> String {
        let (host, port) = (&self.hosts[place], self.port(place, first_port));
        match &**host {
            "localhost" => format!("127.0.0.1:{port}"),
            _ if host.contains(':') => format!("[{host}]:{port}"),
            _ => format!("{host}:{port}"),
        }
    }

    fn settings(&self, place: usize) -> String {
        let (id, host) = (place + 1, &self.hosts[place]);
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let any = if host.contains(':') {
            "[::]"
        } else {
            "0.0.0.0"
        };
        let listeners = PORTS.map(|(kind, first)| {
            let (address, port) = (self.address(place, first), self.port(place, first));
            match is_local {
                true => format!("{kind}_listen = \"{address}\"\n"),
                false => {
                    format!("{kind}_listen = \"{any}:{port}\"\n{kind}_advertise = \"{address}\"\n")
                }
            }
        });
        let seeds = Vec::from_iter((0..self.hosts.len()).map(|it| self.address(it, PORTS[2].1)));
        format!(
            "node_id = {id}\n\
             data_dir = \"plait-data/node{id}\"\n\
             seeds = {seeds:?}\n\n{}\n\
             # These files are beside this one. Certificates are read again when they change.\n\
             auth = \"required\"\n\
             admin_password_file = \"admin.password\"\n\
             tls_cert = \"node.pem\"\n\
             tls_key = \"node.key\"\n\
             peer_ca = \"ca.pem\"\n",
            listeners.concat()
        )
    }
}

fn properties(ca_file: &Path, password: &str) -> String {
    format!(
        "security.protocol=SASL_SSL\n\
         sasl.mechanism=SCRAM-SHA-256\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"admin\" password=\"{password}\";\n\
         ssl.truststore.type=PEM\n\
         ssl.truststore.location={}\n",
        ca_file.display()
    )
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', "'\\''")),
    }
}

/// Opens the CA in `NAME.pem` and `NAME.key`, or makes one. Also returns its certificate.
fn authority(dir: &Path, name: &str, purpose: &str) -> anyhow::Result<(Authority, String)> {
    let [certificate, key] = ["pem", "key"].map(|ending| dir.join(format!("{name}.{ending}")));
    if !certificate.exists() {
        anyhow::ensure!(
            !key.exists(),
            "{} is missing; copy it back from a node's folder",
            certificate.display()
        );
        save(dir, name, &Authority::create(purpose)?)?;
    }
    let open = || {
        let own = Issued {
            certificate: std::fs::read_to_string(&certificate)?,
            key: std::fs::read_to_string(&key)?,
        };
        anyhow::Ok((Authority::open(&own)?, own.certificate))
    };
    open().with_context(|| {
        format!(
            "cannot use the CA in {} and {}",
            certificate.display(),
            key.display()
        )
    })
}

fn save(folder: &Path, name: &str, issued: &Issued) -> anyhow::Result<()> {
    write(&folder.join(format!("{name}.key")), &issued.key)?;
    write(&folder.join(format!("{name}.pem")), &issued.certificate)
}

/// Returns a file's text, and writes it first if there is no such file.
fn keep(path: &Path, make: impl FnOnce() -> String) -> anyhow::Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = make();
            write(path, &text).map(|()| text)
        }
        found => found.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Only its owner can read it, and a running node never sees half of it.
fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(path))?;
        replace(path, text, Some(0o600))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
