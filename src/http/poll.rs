//! Consuming in a group: a poll reads from its offsets and leases what it returns, and a commit
//! ends the lease.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{ContentType, USER_AGENT};
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use super::body::Body;
use super::caller::Caller;
use super::document::Document;
use super::openapi::LeasedPage;
use super::page::fill;
use super::query::parse;
use super::read::{DEFAULT_LIMIT, LONGEST_POLL};
use super::stored::{NotLoaded, Stored, Treatment, load};
use super::transfer::Outgoing;
use super::{Failure, Reply, stuck};
use crate::broker::{Error, Polled, Polling, Round, Start};
use crate::client::{CommitLease, CommittedOffsets, PartitionOffset, Poll, Stuck};
use crate::groups::leases::{Finish, Poller, Stretch};
use crate::groups::{Client, Slot};
use crate::ids::Offset;

const DEFAULT_LEASE_MS: u32 = 30_000;
/// A lease on more would not fit in a commit's body.
const MOST_LEASED_PARTITIONS: usize = 512;
const CLIENT_ID_CHARS: usize = 100;
const LEASE_VERSION: u8 = 1;

/// Read from a group's offsets, and lease what is read
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/poll",
    request_body = Poll,
    responses((status = 200, body = LeasedPage)),
)]
pub async fn poll(
    caller: Caller,
    request: HttpRequest,
    group: Path<String>,
    Document(asked): Document<Poll>,
) -> Reply {
    let start = asked
        .from
        .as_deref()
        .map_or(Ok(Start::Beginning), |from| parse("from", from))?;
    let polling = Arc::new(Polling {
        topic: caller.topic(&asked.topic)?,
        group: group.into_inner(),
        stays: asked.member.is_some(),
        poller: Poller {
            member: (asked.member)
                .unwrap_or_else(|| format!("http-{:016x}", rand::random::<u64>())),
            client: client(&request),
            lease: Duration::from_millis(asked.lease_ms.unwrap_or(DEFAULT_LEASE_MS).into()),
        },
        start,
        wait: Duration::from_millis(asked.wait_ms.unwrap_or(0).into()).min(LONGEST_POLL),
    });
    let limit = asked.limit.map_or(DEFAULT_LIMIT, u64::from);
    let read = async |round: Round<'_>| {
        let (own, is_whole) = (polling.clone(), round.is_whole);
        let stuck = stuck::report(round.outside, &polling);
        let render = move |stored: &[Stored], room_bytes| {
            render(&own, limit, is_whole, stuck, stored, room_bytes)
        };
        let (topic, positions) = (&polling.topic, round.positions.iter().copied());
        let loading = load(
            &caller,
            topic,
            positions,
            round.wait,
            Treatment::Unpack,
            render,
        );
        match loading.await {
            Ok((page, memory, stretches)) => Ok(Some(((page, memory), stretches))),
            Err(NotLoaded::Unreadable(Error::OffsetOutOfRange { .. }, ..)) => Ok(None),
            Err(why) => Err(Failure::from(why)),
        }
    };
    match (caller.broker.poll_group(&caller.who, &polling, read)).await? {
        Polled::Page((page, memory)) => Ok(HttpResponse::Ok()
            .content_type(ContentType::json())
            .body(Outgoing::new(page, memory))),
        Polled::Outrun => caller.ok(&json!({"records": [], "lease": null, "caught_up": false})),
        Polled::Stuck(outside) => {
            Err(stuck::failure(&outside, &polling).expect("some partition is stuck"))
        }
    }
}

fn client(request: &HttpRequest) -> Client {
    let agent = request
        .headers()
        .get(USER_AGENT)
        .and_then(|agent| agent.to_str().ok());
    Client {
        id: agent
            .unwrap_or("http")
            .chars()
            .take(CLIENT_ID_CHARS)
            .collect(),
        host: request
            .peer_addr()
            .map(|peer| peer.ip().to_string())
            .unwrap_or_default(),
    }
}

/// The reply, and what must be leased before it is sent.
fn render(
    polling: &Polling,
    limit: u64,
    is_whole: bool,
    stuck: Option<Stuck>,
    stored: &[Stored],
    room_bytes: usize,
) -> Result<(Body, Vec<Stretch>), Failure> {
    let has_batches = |source: &Stored| source.spanned_end() > source.offset;
    let mut with_batches = (0..stored.len()).filter(|&place| has_batches(&stored[place]));
    let beyond = with_batches.nth(MOST_LEASED_PARTITIONS);
    let taken = &stored[..beyond.unwrap_or(stored.len())];

    let mut nexts = BTreeMap::new();
    let separator = |is_first| if is_first { "" } else { "," };
    let note = |_: &mut Vec<u8>, partition, offset: Offset| {
        nexts.insert(partition, Offset(offset.0 + 1));
    };
    let opening = r#"{"records":["#;
    let (mut page, whole) = fill(opening, taken, limit, room_bytes, separator, note)?;
    // Batches may span offsets that hold no record.
    let whole = whole.iter().filter(|source| has_batches(source));
    nexts.extend(whole.map(|source| (source.partition, source.spanned_end())));

    let next = |source: &Stored| nexts.get(&source.partition).copied();
    let is_at_end = |source: &Stored| next(source).unwrap_or(source.offset) >= source.end;
    let caught_up = is_whole && stored.iter().all(is_at_end);
    let mut stretches = Vec::from_iter(taken.iter().filter_map(|source| {
        let (topic, partition) = (polling.topic.id, source.partition);
        Some(Stretch {
            slot: Slot { topic, partition },
            committed: Some(source.offset),
            next: Some(next(source)?),
        })
    }));
    stretches.sort_by_key(|stretch| stretch.slot);
    let finish = Finish {
        member: polling.poller.member.clone(),
        stays: polling.stays,
        stretches,
    };
    let lease = json!((!finish.stretches.is_empty()).then(|| to_token(&polling.group, &finish)));
    let stuck = stuck.map_or(String::new(), |stuck| {
        format!(r#","stuck":{}"#, json!(stuck))
    });
    let _ = writeln!(
        page.text,
        r#"],"lease":{lease},"caught_up":{caught_up}{stuck}}}"#
    );
    Ok((page.finish(), finish.stretches))
}

/// Commit what a poll returned
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/commit",
    request_body = CommitLease,
    responses((status = 200, body = CommittedOffsets)),
)]
pub async fn commit(
    caller: Caller,
    group: Path<String>,
    Document(asked): Document<CommitLease>,
) -> Reply {
    let finish = from_token(&group, &asked.lease).ok_or_else(|| {
        Failure::invalid("that is not a lease of this group")
            .hint("Pass it exactly as a poll returned it.")
    })?;
    let pair = |own: PartitionOffset| (own.partition, own.offset);
    let only = asked.offsets.map(|all| all.into_iter().map(pair).collect());
    let offsets = (caller.broker).finish_lease(&caller.who, &group, finish, only);
    let unpair = |(partition, offset)| PartitionOffset { partition, offset };
    let offsets = offsets.await?.into_iter().map(unpair).collect();
    caller.ok(&CommittedOffsets { offsets })
}

/// A lease says all that its commit needs, so any node can take it.
fn to_token(group: &str, finish: &Finish) -> String {
    let bytes = minicbor::to_vec((LEASE_VERSION, group, finish));
    URL_SAFE_NO_PAD.encode(bytes.expect("a vector takes any write"))
}

fn from_token(group: &str, token: &str) -> Option<Finish> {
    let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
    let (version, of, finish): (u8, &str, Finish) = minicbor::decode(&bytes).ok()?;
    (version == LEASE_VERSION && of == group).then_some(finish)
}
