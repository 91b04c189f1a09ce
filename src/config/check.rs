//! The rules that span several settings.

use std::net::SocketAddr;

use bytesize::ByteSize;

use super::declared::Values;
use super::security::check_exposure;
use super::{Error, Security, Settings, Written};

pub fn settings(values: Values, written: Vec<Written>) -> Result<Settings, Error> {
    check_listeners(&values)?;
    check_limits(&values)?;
    let security = Security::of(&values)?;
    let kafka_advertise = advertise("kafka", values.kafka_advertise, values.kafka_listen)?;
    let http_advertise = advertise("http", values.http_advertise, values.http_listen)?;
    let peer_advertise = advertise("peer", values.peer_advertise, values.peer_listen)?;
    let kafka_outside_advertise = match (
        values.kafka_outside_listen,
        values.kafka_outside_advertise,
    ) {
        (Some(listen), given) => Some(advertise("kafka_outside", given, listen)?),
        (None, None) => None,
        (None, Some(_)) => {
            let why = "kafka_outside_advertise is told only to clients of kafka_outside_listen; set that too";
            return Err(Error(why.into()));
        }
    };
    let mut seeds = values.seeds;
    if seeds.is_empty() {
        seeds.push(peer_advertise.clone());
    }
    Ok(Settings {
        node_id: values.node_id,
        data_dir: values.data_dir,
        kafka_listen: values.kafka_listen,
        http_listen: values.http_listen,
        peer_listen: values.peer_listen,
        kafka_advertise,
        http_advertise,
        peer_advertise,
        kafka_outside_listen: values.kafka_outside_listen,
        kafka_outside_advertise,
        http_hosts: values.http_hosts,
        seeds,
        rack: values.rack,
        security,
        allow_drills: values.allow_drills,
        auto_create_topics: values.auto_create_topics,
        memory_budget_bytes: values.memory_budget,
        disk_reserve_bytes: values.disk_reserve,
        max_batch_bytes: values.max_batch_bytes,
        max_decompressed_bytes: values.max_decompressed_bytes,
        max_produce_request_bytes: values.max_produce_request_bytes,
        max_request_bytes: values.max_request_bytes,
        max_replicas: values.max_replicas,
        max_connections: values.max_connections,
        max_idle: values.max_idle,
        producer_expiry: values.producer_expiry,
        group_expiry: values.group_expiry,
        metrics_limit: values.metrics_limit,
        rebalance: values.rebalance,
        rebalance_rate_bytes: values.rebalance_rate as u64,
        rebuild_after: values.rebuild_after,
        written,
    })
}

fn check_listeners(values: &Values) -> Result<(), Error> {
    let mut listeners = vec![
        ("kafka_listen", values.kafka_listen),
        ("http_listen", values.http_listen),
        ("peer_listen", values.peer_listen),
    ];
    listeners.extend(
        values
            .kafka_outside_listen
            .map(|at| ("kafka_outside_listen", at)),
    );
    for (place, &(name, address)) in listeners.iter().enumerate() {
        check_exposure(values, name, address)?;
        if let Some((other, _)) = listeners[..place].iter().find(|(_, at)| *at == address) {
            return Err(Error(format!(
                "{other} and {name} are both {address}; give each a port of its own"
            )));
        }
    }
    Ok(())
}

fn check_limits(values: &Values) -> Result<(), Error> {
    let batch = ("max_batch_bytes", values.max_batch_bytes);
    let produce = (
        "max_produce_request_bytes",
        values.max_produce_request_bytes,
    );
    let request = ("max_request_bytes", values.max_request_bytes);
    let decompressed = ("max_decompressed_bytes", values.max_decompressed_bytes);
    let share = ("a quarter of memory_budget", values.memory_budget / 4);
    let must_fit = [
        (batch, produce),
        (batch, decompressed),
        (produce, share),
        (request, share),
    ];
    for ((inner, inner_bytes), (outer, outer_bytes)) in must_fit {
        if inner_bytes > outer_bytes {
            return Err(Error(format!(
                "{inner} ({}) cannot be more than {outer} ({})",
                ByteSize(inner_bytes as u64),
                ByteSize(outer_bytes as u64)
            )));
        }
    }
    Ok(())
}

fn advertise(port: &str, given: Option<String>, listen: SocketAddr) -> Result<String, Error> {
    match given {
        Some(address) => Ok(address),
        None if listen.ip().is_unspecified() => Err(Error(format!(
            "{port}_listen is {listen}, which nobody can be told to connect to. Set \
             {port}_advertise to the name or address that others reach this node by, such as \
             node1.example.com:{}",
            listen.port()
        ))),
        None => Ok(listen.to_string()),
    }
}
