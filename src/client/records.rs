//! Reads records in bulk.

use std::time::Duration;

use bytes::Bytes;
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder};

use super::connection::Request;
use super::{BUNDLE_TYPE, Bundle, Client, Error, JsonRecord, Run, Start, Via};
use crate::ids::{PartitionIndex, Timestamp};
use crate::record::{Batch, Record};

impl Client {
    /// Reads from partition `first` to `last`, or else to the topic's last, also as it grows. That
    /// may be at most `MAX_READ_PARTITIONS`.
    pub fn reader<'a>(
        &'a self,
        topic: &'a str,
        first: i32,
        last: Option<i32>,
        start: Start,
        via: Via,
    ) -> Reader<'a> {
        let partitions = last.map_or(format!("{first}-"), |last| format!("{first}-{last}"));
        Reader {
            client: self,
            topic,
            via,
            position: vec![("partition", partitions), ("from", start.to_string())],
        }
    }
}

/// A place in a topic, which moves on as pages are read. Any node can serve the next one.
pub struct Reader<'a> {
    client: &'a Client,
    topic: &'a str,
    via: Via,
    position: Vec<(&'static str, String)>,
}

pub struct Page {
    pub records: Vec<(PartitionIndex, Record)>,
    /// Whether each partition has been read to its end.
    pub caught_up: bool,
}

/// A page as it is stored, and perhaps still compressed.
pub struct Batches {
    runs: Vec<(Run, Bytes)>,
    /// Whether each partition has been read to its end.
    pub caught_up: bool,
}

impl Batches {
    /// Decompresses them one at a time.
    pub fn into_records(self) -> impl Iterator<Item = Result<(PartitionIndex, Record), Error>> {
        self.runs.into_iter().flat_map(|(run, batches)| {
            let records = Batch::split(batches).flat_map(|batch| {
                let (records, error) = (batch.as_ref().ok().map(Batch::records), batch.err());
                records.into_iter().flatten().chain(error.map(Err))
            });
            records.filter_map(move |record| match record {
                Ok(record) => {
                    (Some(record.offset) >= run.offset).then_some(Ok((run.partition, record)))
                }
                Err(error) => Some(Err(Error::garbled(error))),
            })
        })
    }
}

impl Reader<'_> {
    /// Ends with the batch that reaches `limit` records, if not before. Waits up to `wait` for one.
    pub async fn next_page(&mut self, limit: u64, wait: Duration) -> Result<Batches, Error> {
        // Until there is a cursor, a retry would look for the start again, and skip what came.
        let has_cursor = self.position.iter().any(|(name, _)| *name == "cursor");
        let wait = if has_cursor { wait } else { Duration::ZERO };
        let mut query = self.position.clone();
        query.push(("limit", limit.to_string()));
        query.push(("wait_ms", wait.as_millis().to_string()));
        let request = Request {
            method: Method::GET,
            path: &["v1", "topics", self.topic, "records"],
            query: &query,
            body: Bytes::new(),
        };
        let accept = |sending: RequestBuilder| sending.header(ACCEPT, BUNDLE_TYPE);
        let reply = self.client.send_with(&request, self.via, &accept).await?;
        let mut bundle = Bundle::parse(reply).map_err(Error::garbled)?;
        let cursor = bundle.manifest.cursor.take();
        self.position = vec![(
            "cursor",
            cursor.ok_or_else(|| Error::garbled("it has no cursor"))?,
        )];
        Ok(Batches {
            caught_up: bundle.manifest.caught_up == Some(true),
            runs: bundle.into_runs().collect(),
        })
    }
}

pub(super) fn decode_records(
    records: Vec<JsonRecord<'_>>,
    reply: &Bytes,
) -> Result<Vec<(PartitionIndex, Record)>, Error> {
    let each = records.into_iter().map(|record| {
        let partition = record.partition.unwrap_or_default();
        let record = record.decode(reply, Timestamp::NONE);
        Ok((partition, record.map_err(Error::garbled)?))
    });
    each.collect()
}
