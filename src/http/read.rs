//! Reading records from a place in a topic, or one value by its offset.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{ACCEPT, CONTENT_SECURITY_POLICY, ContentType};
use actix_web::http::{ConnectionType, Version};
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};

use super::body::Body;
use super::caller::{Caller, existing_partition};
use super::cursor::Cursor;
use super::follow::{EVENTS, LINES, follow};
use super::openapi::{Binary, RecordPage};
use super::page::{Format, Reading};
use super::query::{NoQuery, Query, parse};
use super::stored::{NotLoaded, Stored, Treatment, damaged, load};
use super::transfer::Outgoing;
use super::{Failure, Reply};
use crate::broker::{Error, Topic};
use crate::client::{BUNDLE_TYPE, Start};
use crate::ids::Offset;
use crate::record::Unpacked;

pub const DEFAULT_LIMIT: u64 = 1000;
pub const LONGEST_POLL: Duration = Duration::from_secs(60);

/// Read records, or follow them
///
/// As JSON, or as a `Manifest` and the batches that it lists, the reply is one page. As JSON lines
/// or events, it follows the log.
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/records",
    params(
        ("from" = Option<String>, Query, example = "start",
            description = "start, end, an offset, -N for the last N, or @TIME"),
        ("partition" = Option<String>, Query, description = "One, or a range such as 0-3 or 4-"),
        ("cursor" = Option<String>, Query,
            description = "Continues a read. 410 if its next record is gone"),
        ("limit" = Option<u64>, Query, minimum = 1, description = "The most records"),
        ("wait_ms" = Option<u32>, Query, description = "How long to wait for a record"),
        ("Last-Event-ID" = Option<String>, Header, nullable = false, description = "A cursor"),
    ),
    responses((status = 200, content(
        (RecordPage = "application/json"),
        (Binary = "application/vnd.plait.batches"),
        (String = "application/x-ndjson"),
        (String = "text/event-stream"),
    ))),
)]
pub async fn records(caller: Caller, request: HttpRequest, name: Path<String>) -> Reply {
    let query = Query::of(
        &request,
        &["from", "partition", "cursor", "limit", "wait_ms"],
    )?;
    let limit = query
        .parsed::<std::num::NonZeroU64>("limit")?
        .map(u64::from);
    let wait = query
        .parsed::<u32>("wait_ms")?
        .map(|ms| Duration::from_millis(ms.into()));
    let topic = caller.topic(&name)?;
    let cursor = cursor(&caller, &topic, &request, &query).await?;
    let format = format(&request);
    if let Format::Lines | Format::Events = format {
        let reading = Reading {
            cursor,
            format,
            left: limit.unwrap_or(u64::MAX),
        };
        let mut reply = follow(caller, topic, reading, wait).await?;
        if request.version() < Version::HTTP_11 {
            // Proxies often speak HTTP/1.0, which has no chunks, and ends a stream by closing.
            reply.head_mut().no_chunking(true);
            reply.head_mut().set_connection_type(ConnectionType::Close);
        }
        return Ok(reply);
    }
    let (content_type, default_limit) = match format {
        Format::Bundle => (BUNDLE_TYPE, u64::MAX),
        _ => ("application/json", DEFAULT_LIMIT),
    };
    let mut reading = Reading {
        cursor,
        format,
        left: limit.unwrap_or(default_limit),
    };
    let wait = wait.unwrap_or_default().min(LONGEST_POLL);
    let (page, lease) = reading.next_page(&caller, &topic, wait).await?;
    Ok(HttpResponse::Ok()
        .content_type(content_type)
        .body(Outgoing::new(page, lease)))
}

fn format(request: &HttpRequest) -> Format {
    let accepted = request
        .headers()
        .get(ACCEPT)
        .and_then(|types| types.to_str().ok());
    match accepted.unwrap_or_default() {
        types if types.contains(EVENTS) => Format::Events,
        types if types.contains(LINES) => Format::Lines,
        types if types.contains(BUNDLE_TYPE) => Format::Bundle,
        _ => Format::Document,
    }
}

/// A client resumes by repeating its first request with a cursor, so a cursor beats the rest.
async fn cursor(
    caller: &Caller,
    topic: &Arc<Topic>,
    request: &HttpRequest,
    query: &Query<'_>,
) -> Result<Cursor, Failure> {
    let start = query.parsed("from")?.unwrap_or(Start::Beginning);
    let partitions = query.parsed("partition")?;
    let resumed: Option<Cursor> = match request.headers().get("last-event-id") {
        Some(id) if !id.is_empty() => {
            Some(parse("Last-Event-ID", id.to_str().unwrap_or_default())?)
        }
        _ => query.parsed("cursor")?,
    };
    if let Some(mut cursor) = resumed {
        cursor.fit(topic)?;
        return Ok(cursor);
    }
    let Partitions(first, last) = partitions.unwrap_or(Partitions(0, None));
    Cursor::at(caller, topic, first, last, start).await
}

/// The first, and the last unless the range is open.
struct Partitions(i32, Option<i32>);

impl FromStr for Partitions {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let last = (!last.is_empty()).then(|| last.parse()).transpose();
        match (first.parse(), last) {
            (Ok(first), Ok(last)) => Ok(Self(first, last)),
            _ => Err("expected a number, or a range such as 0-3 or 4-"),
        }
    }
}

/// Read one value, byte for byte
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/partitions/{partition}/records/{offset}",
    responses(
        (status = 200, body = Binary, content_type = "application/octet-stream"),
        (status = 204, description = "The value is null"),
    ),
)]
pub async fn value(caller: Caller, _: NoQuery, path: Path<(String, String, String)>) -> Reply {
    let (name, partition, offset) = path.into_inner();
    let topic = caller.topic(&name)?;
    let partition =
        existing_partition(parse("the partition", &partition)?, topic.partition_count())?;
    let offset = Offset(
        parse::<u64>("the offset", &offset)?
            .try_into()
            .unwrap_or(i64::MAX),
    );
    let missing = move || {
        let message = format!("partition {partition} has no record at offset {offset}");
        let hint = "`plait topic describe` shows the partitions and their offsets.";
        Failure::new(404, "unknown_offset", message, hint)
    };
    let render = move |stored: &[Stored], _| {
        let first = stored
            .iter()
            .find_map(|from| Some((from.records().next()?, from)));
        let (record, from) = first.ok_or_else(missing)?;
        let record = Some(record?)
            .filter(|record| record.offset() == offset)
            .ok_or_else(missing)?;
        let value = match record {
            Unpacked::Whole(record) => record.value.map(|it| Body::from_iter([from.detach(it)])),
            Unpacked::Large(large) => {
                let value = large.value.clone().map(|it| Body::of_field(&large, it));
                value
                    .transpose()
                    .map_err(|error| damaged(error, partition))?
            }
        };
        let is_null = value.is_none();
        Ok((value.unwrap_or_default(), is_null))
    };
    let position = std::iter::once((partition, offset));
    let (value, lease, is_null) = match load(
        &caller,
        &topic,
        position,
        Duration::ZERO,
        Treatment::Unpack,
        render,
    )
    .await
    {
        Err(NotLoaded::Unreadable(Error::OffsetOutOfRange { start, .. }, ..))
            if offset >= start =>
        {
            return Err(missing());
        }
        loaded => loaded?,
    };
    if is_null {
        return Ok(HttpResponse::NoContent().finish());
    }
    // Whatever the value holds, a browser must not run it.
    Ok(HttpResponse::Ok()
        .content_type(ContentType::octet_stream())
        .insert_header((CONTENT_SECURITY_POLICY, "sandbox"))
        .body(Outgoing::new(value, lease)))
}
