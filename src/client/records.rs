//! Writes and reads records in bulk.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;

use super::connection::Request;
use super::{Client, Error, JsonRecord, MAX_BATCH_RECORDS, Outcome, Start};
use crate::ids::{PartitionIndex, Timestamp};
use crate::record::Record;

/// A batch that was not all acknowledged.
#[derive(Debug)]
pub struct Unwritten {
    pub error: Error,
    /// One for each line of the batch.
    pub outcomes: Vec<Outcome>,
}

impl Client {
    /// Writes JSON lines, each ending in a newline. Sends again only those known not to be written.
    ///
    /// That keeps their order, since a node writes nothing to a partition after a failure there.
    pub async fn produce(&self, topic: &str, lines: Bytes) -> Result<(), Unwritten> {
        let mut outcomes = vec![Outcome::NotWritten; memchr::memchr_iter(b'\n', &lines).count()];
        let mut request = Request {
            method: Method::POST,
            path: &["v1", "topics", topic, "records", "batch"],
            query: &[],
            body: lines.clone(),
        };
        let mut retries = self.retries();
        loop {
            let Err(error) = self.ask_in_turn(&request, None).await else {
                return Ok(());
            };
            let (reported, is_passing) = match &error {
                Error::Refused(problem) => (&problem.records[..], problem.retriable),
                _ => (&[][..], true),
            };
            let sent = outcomes
                .iter_mut()
                .filter(|outcome| **outcome == Outcome::NotWritten);
            for (place, outcome) in sent.enumerate() {
                *outcome = reported
                    .get(place)
                    .map_or(error.outcome(), |record| record.outcome);
            }
            if !is_passing || outcomes.contains(&Outcome::Unknown) || !retries.pause().await {
                return Err(Unwritten { error, outcomes });
            }
            let lines = lines.split_inclusive(|byte| *byte == b'\n').zip(&outcomes);
            let left = lines.filter(|(_, outcome)| **outcome == Outcome::NotWritten);
            request.body = Vec::from_iter(left.map(|(line, _)| line)).concat().into();
        }
    }

    /// At most `MAX_READ_PARTITIONS` partitions.
    pub fn reader<'a>(
        &'a self,
        topic: &'a str,
        partitions: RangeInclusive<i32>,
        start: Start,
    ) -> Reader<'a> {
        let partitions = format!("{}-{}", partitions.start(), partitions.end());
        Reader {
            client: self,
            topic,
            position: vec![("partition", partitions), ("from", start.to_string())],
        }
    }
}

/// A place in a topic, which moves on as pages are read. Any node can serve the next one.
pub struct Reader<'a> {
    client: &'a Client,
    topic: &'a str,
    position: Vec<(&'static str, String)>,
}

pub struct Page {
    pub records: Vec<(PartitionIndex, Record)>,
    /// Whether each partition has been read to its end.
    pub caught_up: bool,
}

#[derive(Deserialize)]
struct JsonPage<'a> {
    #[serde(borrow)]
    records: Vec<JsonRecord<'a>>,
    cursor: String,
    caught_up: bool,
}

impl Reader<'_> {
    /// At most `limit` records. Waits up to `wait` for the first.
    pub async fn next_page(&mut self, limit: u64, wait: Duration) -> Result<Page, Error> {
        // Until there is a cursor, a retry would look for the start again, and skip what came.
        let has_cursor = self.position.iter().any(|(name, _)| *name == "cursor");
        let wait = if has_cursor { wait } else { Duration::ZERO };
        let mut query = self.position.clone();
        query.push(("limit", limit.min(MAX_BATCH_RECORDS as u64).to_string()));
        query.push(("wait_ms", wait.as_millis().to_string()));
        let request = Request {
            method: Method::GET,
            path: &["v1", "topics", self.topic, "records"],
            query: &query,
            body: Bytes::new(),
        };
        let reply = self.client.send(&request).await?;
        let text = str::from_utf8(&reply).map_err(Error::garbled)?;
        let page: JsonPage = serde_json::from_str(text).map_err(Error::garbled)?;
        let records = decode_records(page.records, &reply)?;
        self.position = vec![("cursor", page.cursor)];
        Ok(Page {
            records,
            caught_up: page.caught_up,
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    /// Produces three lines to a server that gives these replies, hanging up at a `None`.
    /// Returns the result, and the bodies that the server was sent.
    async fn produce_against(
        replies: Vec<Option<(u16, String)>>,
    ) -> (Result<(), Unwritten>, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = listener.local_addr().unwrap().to_string().parse().unwrap();
        let server = std::thread::spawn(move || {
            let answer = |reply: Option<(u16, String)>| {
                let mut socket = BufReader::new(listener.accept().unwrap().0);
                let head = socket.by_ref().lines().map(Result::unwrap);
                let lengths = head.take_while(|line| !line.is_empty()).filter_map(|line| {
                    line.strip_prefix("content-length: ")?.parse::<usize>().ok()
                });
                let mut body = vec![0; lengths.sum()];
                socket.read_exact(&mut body).unwrap();
                if let Some((status, json)) = reply {
                    let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{json}");
                    socket.get_mut().write_all(reply.as_bytes()).unwrap();
                }
                String::from_utf8(body).unwrap()
            };
            replies.into_iter().map(answer).collect()
        });
        let client = Client::new(vec![url], Duration::from_secs(60)).unwrap();
        let result = client.produce("t", "a\nb\nc\n".into()).await;
        (result, server.join().unwrap())
    }

    fn failure(outcome: &str, records: &[&str]) -> Option<(u16, String)> {
        let records = records
            .iter()
            .map(|outcome| json!({"outcome": outcome, "partition": 0}));
        let problem = json!({
            "code": "unavailable", "message": "", "hint": "", "retriable": true,
            "outcome": outcome, "records": Vec::from_iter(records),
        });
        Some((503, problem.to_string()))
    }

    #[tokio::test]
    async fn only_the_records_that_were_not_written_are_sent_again() {
        let (result, bodies) = produce_against(vec![
            failure("not_written", &[]),
            failure("unknown", &["not_written", "written", "not_written"]),
            failure("unknown", &["written", "not_written"]),
            Some((200, "{}".into())),
        ])
        .await;
        assert!(result.is_ok());
        assert_eq!(bodies, ["a\nb\nc\n", "a\nb\nc\n", "a\nc\n", "c\n"]);
    }

    #[tokio::test]
    async fn a_record_that_may_be_written_is_never_sent_again() {
        use Outcome::*;
        let reply = failure("unknown", &["written", "unknown", "not_written"]);
        let (result, _) = produce_against(vec![reply]).await;
        assert_eq!(result.unwrap_err().outcomes, [Written, Unknown, NotWritten]);
        let (result, _) = produce_against(vec![failure("not_written", &[]), None]).await;
        assert_eq!(result.unwrap_err().outcomes, [Unknown; 3]);
    }
}
