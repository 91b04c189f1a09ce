//! Every setting, once. Its flag, its variable, its key in the file, its help and its row in the
//! manual all come from here. The first line of its comment is the help, and the manual has all.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::sources::Sources;
use super::{Error, LogFormat, parse};
use crate::ids::NodeId;

pub struct Declaration {
    pub name: &'static str,
    /// What stands for the value in `--help`.
    pub placeholder: &'static str,
    /// Empty for a setting that may be left unset.
    pub default: &'static str,
    pub help: &'static str,
    #[cfg(test)]
    pub details: &'static str,
}

impl Declaration {
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("PLAIT_{}", self.name.to_uppercase())
    }

    /// Whether the flag alone means `true`.
    pub fn is_switch(&self) -> bool {
        self.placeholder == "BOOL"
    }

    /// Whether the file may give an array.
    pub fn is_list(&self) -> bool {
        self.placeholder.ends_with(",...")
    }
}

macro_rules! declare {
    ($(
        #[doc = $help:literal]
        $(#[doc = $details:literal])*
        $name:ident($placeholder:literal, $parse:expr): $type:ty = $default:literal;
    )*) => {
        pub const DECLARATIONS: &[Declaration] = &[$(Declaration {
            name: stringify!($name),
            placeholder: $placeholder,
            default: $default,
            help: $help.trim_ascii(),
            #[cfg(test)]
            details: concat!($($details),*),
        }),*];

        /// The settings, each sound by itself, but not yet checked against the others.
        pub struct Values {
            $(pub $name: $type),*
        }

        impl Values {
            pub fn read(sources: &Sources) -> Result<Self, Error> {
                Ok(Self {
                    $($name: sources.value(stringify!($name), $default, $parse)?),*
                })
            }
        }
    };
}

declare! {
    /// This node's number, unique in its cluster
    /// From 0 to 2147483647. It is Kafka's broker id
    node_id("ID", parse::node_id): NodeId = "1";
    /// The folder that holds this node's data
    /// It belongs to one node of one cluster, and one process at a time
    data_dir("DIR", parse::folder): PathBuf = "plait-data";
    /// Where to listen for Kafka clients
    kafka_listen("IP:PORT", parse::listener): SocketAddr = "127.0.0.1:9092";
    /// Where to listen for HTTP clients
    http_listen("IP:PORT", parse::listener): SocketAddr = "127.0.0.1:8080";
    /// Where to listen for other nodes
    peer_listen("IP:PORT", parse::listener): SocketAddr = "127.0.0.1:7070";
    /// The address that Kafka clients are told, if it is not kafka_listen
    kafka_advertise("HOST:PORT", parse::advertised): Option<String> = "";
    /// The address that HTTP clients are told, if it is not http_listen
    http_advertise("HOST:PORT", parse::advertised): Option<String> = "";
    /// The address that other nodes are told, if it is not peer_listen
    peer_advertise("HOST:PORT", parse::advertised): Option<String> = "";
    /// More names that HTTP clients use, such as a proxy's or *.example.com. Others are then refused
    /// `*` alone allows [any name](http.md#browsers)
    http_hosts("NAME,...", parse::hosts): Vec<String> = "";
    /// A second place to listen for Kafka clients, which are told other addresses
    /// See [Operations](operations.md#addresses)
    kafka_outside_listen("IP:PORT", parse::optional_listener): Option<SocketAddr> = "";
    /// The address that those clients are told, if it is not kafka_outside_listen
    kafka_outside_advertise("HOST:PORT", parse::advertised): Option<String> = "";
    /// The peer addresses of the founding nodes. Without any, this node is a cluster of one
    /// Give them with commas, or as a TOML array
    seeds("HOST:PORT,...", parse::seeds): Vec<String> = "";
    /// The rack or zone that this node is in
    rack("NAME", parse::rack): Option<String> = "";
    /// "required" has every client sign in. "none" lets anyone do anything, even beyond loopback
    /// See [Security](security.md)
    auth("MODE", parse::auth): Option<parse::Auth> = "";
    /// The admin to make, if the cluster has none
    admin_user("NAME", parse::text): String = "admin";
    /// That admin's password. PLAIT_ADMIN_PASSWORD may give it instead
    admin_password_file("FILE", parse::file): Option<PathBuf> = "";
    /// The certificate chain, in PEM, that turns on TLS for Kafka and HTTP
    tls_cert("FILE", parse::file): Option<PathBuf> = "";
    /// Its private key
    tls_key("FILE", parse::file): Option<PathBuf> = "";
    /// The CAs of clients' certificates, whose common names are users' names
    tls_client_ca("FILE", parse::file): Option<PathBuf> = "";
    /// Refuse a client that has no such certificate
    tls_require_client_cert("BOOL", parse::switch): bool = "false";
    /// The CAs of nodes' certificates, which turns on mutual TLS between nodes
    peer_ca("FILE", parse::file): Option<PathBuf> = "";
    /// The certificate chain for other nodes, if it is not tls_cert
    peer_cert("FILE", parse::file): Option<PathBuf> = "";
    /// Its private key
    peer_key("FILE", parse::file): Option<PathBuf> = "";
    /// Write the audit log here, as JSON, and not to stderr
    audit_file("FILE", parse::file): Option<PathBuf> = "";
    /// Let clients inject faults into this node
    /// It then takes part in [drills](drills.md), and accepts `POST /v1/faults`
    allow_drills("BOOL", parse::switch): bool = "false";
    /// Create a topic when a client first uses it
    /// It gets every default. `plait dev` sets this
    auto_create_topics("BOOL", parse::switch): bool = "false";
    /// Memory for caches, RocksDB, and requests and replies in flight
    /// At least `128MiB`
    memory_budget("SIZE", parse::memory_budget): usize = "384MiB";
    /// Writes are refused once the disk has less than this free
    disk_reserve("SIZE", parse::size): u64 = "1GiB";
    /// The largest record batch, as sent
    /// At most the next two
    max_batch_bytes("SIZE", parse::size_limit): usize = "8MiB";
    /// The largest record batch, once decompressed
    max_decompressed_bytes("SIZE", parse::size_limit): usize = "128MiB";
    /// The largest produce request
    /// At most a quarter of `memory_budget`
    max_produce_request_bytes("SIZE", parse::size_limit): usize = "32MiB";
    /// The largest request of any other kind
    /// At most a quarter of `memory_budget`
    max_request_bytes("SIZE", parse::size_limit): usize = "8MiB";
    /// The most partition replicas on this node
    max_replicas("COUNT", parse::count): usize = "100000";
    /// The most client connections to this node
    /// Kafka's and HTTP's together, and fewer if file descriptors are short
    max_connections("COUNT", parse::count): usize = "20000";
    /// A Kafka connection is closed after this long without a whole request or reply
    max_idle("DURATION", parse::duration): std::time::Duration = "10m";
    /// How long a partition remembers an idempotent producer that has stopped writing
    /// See [Retention](retention.md#idempotent-producers)
    producer_expiry("DURATION", parse::duration): std::time::Duration = "24h";
    /// How long a group may be idle before it is deleted, if retention has emptied its partitions
    /// See [Offsets](consumer-groups.md#offsets)
    group_expiry("DURATION", parse::duration): std::time::Duration = "7d";
    /// The most topics, partitions, groups or offsets, each, that get series in the metrics
    /// See [Monitoring](monitoring.md#limits)
    metrics_limit("COUNT", parse::count): usize = "50000";
    /// Even out replicas and leaders over the nodes
    /// See [Rebalancing](operations.md#rebalancing)
    rebalance("BOOL", parse::switch): bool = "true";
    /// How much this node sends each second to replicas that are being moved
    rebalance_rate("SIZE", parse::size_limit): usize = "64MiB";
    /// A node that is down for this long, and not drained, has its replicas rebuilt on the others
    /// See [Operations](operations.md#a-node-that-stays-down)
    rebuild_after("DURATION", parse::duration): std::time::Duration = "30m";
    /// error, warn, info, debug or trace, with any exceptions: info,plait::storage=debug
    log_level("FILTER", parse::log_filter): String = "info";
    /// text or json
    /// Logs go to stderr
    log_format("FORMAT", parse::log_format): LogFormat = "text";
}
