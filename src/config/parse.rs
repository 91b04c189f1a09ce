//! Reads the text of one setting. An error says what was expected; the caller says where.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use bytesize::{ByteSize, KIB, MIB};
use tracing::level_filters::LevelFilter;

use super::LogFormat;
use crate::ids::NodeId;

const MIN_MEMORY_BUDGET_BYTES: u64 = 128 * MIB;

type Parsed<T> = Result<T, String>;

/// How clients prove who they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    None,
    Required,
}

pub fn node_id(text: &str) -> Parsed<NodeId> {
    // Kafka's protocol carries a broker's id as an i32.
    let id = text.parse::<i32>().ok().and_then(|id| id.try_into().ok());
    id.map(NodeId)
        .ok_or_else(|| format!("expected a whole number from 0 to {}", i32::MAX))
}

pub fn folder(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() {
        return Err("expected the path of a folder".into());
    }
    // No shell has seen a path that comes from the file.
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => Ok(home.join(rest)),
        _ => Ok(text.into()),
    }
}

pub fn file(text: &str) -> Parsed<Option<PathBuf>> {
    (!text.is_empty()).then(|| folder(text)).transpose()
}

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub fn listener(text: &str) -> Parsed<SocketAddr> {
    let address = match text.strip_prefix("localhost:") {
        Some(port) => port
            .parse()
            .map(|port| (Ipv4Addr::LOCALHOST, port).into())
            .ok(),
        None => text.parse::<SocketAddr>().ok(),
    };
    address
        .filter(|address| address.port() != 0)
        .ok_or_else(|| "expected an IP address and a port, such as 127.0.0.1:9092".into())
}

pub fn optional_listener(text: &str) -> Parsed<Option<SocketAddr>> {
    (!text.is_empty()).then(|| listener(text)).transpose()
}

pub fn advertised(text: &str) -> Parsed<Option<String>> {
    (!text.is_empty()).then(|| reachable(text)).transpose()
}

pub fn seeds(text: &str) -> Parsed<Vec<String>> {
    let seeds = text.split(',').map(str::trim).filter(|s| !s.is_empty());
    let mut seeds = seeds
        .map(|seed| reachable(seed).map_err(|why| format!("at {seed:?}, {why}")))
        .collect::<Parsed<Vec<_>>>()?;
    seeds.sort();
    match seeds.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("{} is listed twice", pair[0])),
        None => Ok(seeds),
    }
}

/// An address that others can connect to, in the one spelling that nodes compare.
fn reachable(text: &str) -> Parsed<String> {
    if let Ok(address) = text.parse::<SocketAddr>() {
        if address.ip().is_unspecified() {
            return Err(format!(
                "nobody can connect to {}; give a name or address that others reach the node by",
                address.ip()
            ));
        }
        if address.port() != 0 {
            return Ok(address.to_string());
        }
    }
    match text
        .split_once(':')
        .map(|(host, port)| (host, port.parse::<u16>()))
    {
        Some((host, Ok(port @ 1..))) if is_name(host) => {
            Ok(format!("{}:{port}", host.to_ascii_lowercase()))
        }
        _ => Err("expected a host and a port, such as node1.example.com:9092".into()),
    }
}

fn is_name(host: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (1..=253).contains(&host.len())
        && host.bytes().all(allowed)
        && host.bytes().any(|byte| byte.is_ascii_alphabetic())
}

pub fn hosts(text: &str) -> Parsed<Vec<String>> {
    let names = text.split(',').map(str::trim).filter(|s| !s.is_empty());
    let each = names.map(|name| {
        if name == "*" || is_name(name.strip_prefix("*.").unwrap_or(name)) {
            return Ok(name.trim_end_matches('.').to_ascii_lowercase());
        }
        Err(format!(
            "at {name:?}, expected a name without a port, such as plait.example.com or \
             *.example.com; an IP address needs no entry"
        ))
    });
    each.collect()
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

pub fn rack(text: &str) -> Parsed<Option<String>> {
    if text.len() > 255 || text.contains(char::is_control) {
        return Err("expected a printable name of at most 255 bytes".into());
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

pub fn auth(text: &str) -> Parsed<Option<Auth>> {
    match text.to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "none" => Ok(Some(Auth::None)),
        "required" => Ok(Some(Auth::Required)),
        _ => Err("expected required or none".into()),
    }
}

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

pub fn size(text: &str) -> Parsed<u64> {
    let size = text.parse::<ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| "expected a size, such as 256MiB or 2GB".into())
}

pub fn memory_budget(text: &str) -> Parsed<usize> {
    size_between(text, MIN_MEMORY_BUDGET_BYTES, isize::MAX as u64)
}

pub fn size_limit(text: &str) -> Parsed<usize> {
    // Kafka's protocol carries lengths as i32.
    size_between(text, KIB, i32::MAX as u64)
}

fn size_between(text: &str, least_bytes: u64, most_bytes: u64) -> Parsed<usize> {
    match size(text)? {
        bytes if bytes < least_bytes => Err(format!(
            "that is {}, and the least is {}",
            ByteSize(bytes),
            ByteSize(least_bytes)
        )),
        bytes if bytes > most_bytes => Err(format!("it must be under {}", ByteSize(most_bytes))),
        bytes => Ok(bytes as usize),
    }
}

pub fn count(text: &str) -> Parsed<usize> {
    match text.parse::<i32>() {
        Ok(count @ 1..) => Ok(count as usize),
        _ => Err(format!("expected a whole number from 1 to {}", i32::MAX)),
    }
}

pub fn duration(text: &str) -> Parsed<std::time::Duration> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|it| (1..=u64::from(u32::MAX)).contains(&it.as_secs()));
    duration.ok_or_else(|| "expected a second or more, with its unit, such as 90s or 12h".into())
}

pub fn log_filter(text: &str) -> Parsed<String> {
    // `tracing` takes an unknown word for a module's name, so a mistyped level would hide all logs.
    let is_sound = |directive: &str| {
        let level = directive
            .rsplit_once('=')
            .map_or(directive, |(_, level)| level);
        !level.is_empty() && level.parse::<LevelFilter>().is_ok()
    };
    if text.split(',').all(is_sound) && tracing_subscriber::EnvFilter::try_new(text).is_ok() {
        return Ok(text.to_owned());
    }
    Err(
        "expected error, warn, info, debug or trace, or a list such as info,plait::peer=debug"
            .into(),
    )
}

pub fn log_format(text: &str) -> Parsed<LogFormat> {
    match text.to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("expected text or json".into()),
    }
}
