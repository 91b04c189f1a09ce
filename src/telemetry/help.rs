//! The help of metrics that are recorded in passing, with no set-up of their own to describe them.

/// These exist from the start, so that Prometheus sees their first increase.
const PLAIN_COUNTERS: &[(&str, &str)] = &[
    (
        "plait_groups_expired_total",
        "Groups deleted after group_expiry.",
    ),
    (
        "plait_moved_bytes_total",
        "Bytes of records sent to replicas that are being moved.",
    ),
    (
        "plait_moves_finished_total",
        "Moves of replicas that ended while this node led the controller.",
    ),
    ("plait_elections_total", "Elections won on this node."),
    (
        "plait_replication_pauses_total",
        "Times that a leader waited for a full link.",
    ),
    (
        "plait_write_retries_total",
        "Times that an HTTP write was sent to its leader again.",
    ),
    (
        "plait_stalled_clients_closed_total",
        "Slow clients closed to free memory.",
    ),
    (
        "plait_kafka_connections_refused_total",
        "Kafka connections past the limit.",
    ),
    (
        "plait_kafka_fetch_sessions_refused_total",
        "Fetches whose session found no room.",
    ),
    (
        "plait_peer_refusals_total",
        "Peers' connections refused at the handshake.",
    ),
    (
        "plait_peer_calls_refused_total",
        "Calls between nodes refused, and replies dropped, for want of room.",
    ),
    (
        "plait_peer_stalls_total",
        "Stalls of this node's disk or arbiters.",
    ),
    (
        "plait_auth_refusals_total",
        "Operations that no rule allowed.",
    ),
    (
        "plait_auth_evictions_total",
        "Strangers closed for newer ones.",
    ),
    ("plait_cleaner_passes_total", "Passes of key compaction."),
    ("plait_cleaner_read_bytes_total", "Read by key compaction."),
    (
        "plait_storage_set_aside_total",
        "Times that the node gave up its files, to refill.",
    ),
];

const LABELLED_COUNTERS: &[(&str, &str)] = &[
    ("plait_auth_failures_total", "Failed sign-ins."),
    (
        "plait_quota_throttled_requests_total",
        "Requests that left their caller over a quota.",
    ),
    (
        "plait_tls_reloads_total",
        "Changes of the certificates' files.",
    ),
    ("plait_kafka_requests_total", "Kafka requests served."),
    (
        "plait_kafka_errors_total",
        "Error codes sent, one for each partition or topic.",
    ),
    (
        "plait_kafka_connections_closed_total",
        "Kafka connections that ended in an error.",
    ),
    (
        "plait_peer_sessions_ended_total",
        "Sessions with a peer that ended or were renewed.",
    ),
    ("plait_peer_sent_bytes_total", "Bytes sent to a peer."),
    (
        "plait_peer_received_bytes_total",
        "Bytes received from a peer.",
    ),
    (
        "plait_peer_disconnects_total",
        "Connections to a peer that closed.",
    ),
];

const GAUGES: &[(&str, &str)] = &[
    (
        "plait_tls_certificate_expiry_timestamp_seconds",
        "When a certificate expires.",
    ),
    ("plait_kafka_connections", "Open Kafka connections."),
    (
        "plait_peer_trusted",
        "1 while there is a session with a peer.",
    ),
];

const HISTOGRAMS: &[(&str, &str)] = &[
    (
        "plait_kafka_request_duration_seconds",
        "From reading a request to having its reply.",
    ),
    (
        "plait_http_request_seconds",
        "From a request's headers to its reply's.",
    ),
    (
        "plait_commit_seconds",
        "From proposing an entry to its commit.",
    ),
    (
        "plait_failover_seconds",
        "From losing a leader to serving in its place.",
    ),
];

pub fn describe() {
    for &(name, help) in PLAIN_COUNTERS.iter().chain(LABELLED_COUNTERS) {
        metrics::describe_counter!(name, help);
    }
    for &(name, _) in PLAIN_COUNTERS {
        metrics::counter!(name).increment(0);
    }
    for &(name, help) in GAUGES {
        metrics::describe_gauge!(name, help);
    }
    for &(name, help) in HISTOGRAMS {
        metrics::describe_histogram!(name, help);
    }
}
