//! Writes records in bulk: several requests at a time, in each partition's order, and each once.
//!
//! Batches are numbered as an idempotent Kafka producer's are. A partition takes them only in
//! that order and recognises a repeat, so any request may be sent again, through any node.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{self, FuturesOrdered, StreamExt};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder};
use tokio::sync::mpsc;

use super::connection::Request;
use super::{BUNDLE_TYPE, Client, Error, MAX_BATCH_RECORDS, Manifest, Outcome, Run, Via};
use crate::ids::{PartitionIndex, ProducerId};
use crate::record::{Batch, Record, Sequence};

const LOAD_BYTES: usize = 1 << 20;
const LOADS_IN_FLIGHT: usize = 8;
/// A partition recognises a repeat of this many of a producer's latest batches.
const BATCHES_IN_FLIGHT: usize = 5;
/// A partition lets a producer that it does not know begin anywhere, so a first batch goes alone.
/// So does the first after this long, since idle producers are forgotten.
const ACQUAINTANCE: Duration = Duration::from_secs(1);

/// The records of one request, with at most one batch for each partition.
pub struct Load {
    pub batches: Vec<(PartitionIndex, Batch)>,
    /// The caller's numbers for its first and last records.
    pub numbers: (u64, u64),
}

/// Gathers records into loads, which must be written in the order made.
pub struct Packer {
    max_batch_bytes: usize,
    first: Sequence,
    sequences: HashMap<PartitionIndex, Sequence>,
    /// With no fewer bytes than they take in a batch.
    open: BTreeMap<PartitionIndex, (Vec<Record>, usize)>,
    count: usize,
    most_bytes: usize,
    numbers: (u64, u64),
}

impl Packer {
    pub fn new(max_batch_bytes: usize) -> Self {
        Self {
            max_batch_bytes,
            first: Sequence {
                producer: ProducerId::random(),
                epoch: 0,
                first: 0,
            },
            sequences: HashMap::new(),
            open: BTreeMap::new(),
            count: 0,
            most_bytes: 0,
            numbers: (0, 0),
        }
    }

    /// Whether a record can join the open load. If not, seal that first.
    pub fn has_room(&self, partition: PartitionIndex, record: &Record) -> bool {
        let more_bytes = record.most_batched_bytes();
        let fits = |(_, bytes): &(_, usize)| bytes + more_bytes <= self.max_batch_bytes;
        self.count < MAX_BATCH_RECORDS
            && self.most_bytes + more_bytes <= LOAD_BYTES
            && self.open.get(&partition).is_none_or(fits)
    }

    pub fn add(
        &mut self,
        partition: PartitionIndex,
        record: Record,
        number: u64,
    ) -> Result<(), String> {
        let (more_bytes, limit) = (record.most_batched_bytes(), self.max_batch_bytes);
        if Batch::HEADER_BYTES + more_bytes > limit {
            // The estimate is generous, so only building it can tell.
            let alone = Batch::build(std::slice::from_ref(&record), None);
            let bytes = alone.bytes().len();
            if bytes > limit {
                return Err(format!(
                    "the record takes {bytes} bytes as a batch, and the topic's limit is {limit}"
                ));
            }
        }
        let empty = || (Vec::new(), Batch::HEADER_BYTES);
        let (records, bytes) = self.open.entry(partition).or_insert_with(empty);
        records.push(record);
        *bytes += more_bytes;
        self.most_bytes += more_bytes;
        let first = if self.count == 0 {
            number
        } else {
            self.numbers.0
        };
        (self.numbers, self.count) = ((first, number), self.count + 1);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// `None` if there are no records.
    pub fn seal(&mut self) -> Option<Load> {
        let open = std::mem::take(&mut self.open).into_iter();
        let batches = Vec::from_iter(open.map(|(partition, (records, _))| {
            let next = self.sequences.entry(partition).or_insert(self.first);
            let sequence = std::mem::replace(next, next.after(records.len() as i32));
            (partition, Batch::build(&records, Some(sequence)))
        }));
        (self.count, self.most_bytes) = (0, 0);
        let numbers = self.numbers;
        (!batches.is_empty()).then_some(Load { batches, numbers })
    }
}

/// Why writing stopped, and where.
#[derive(Debug)]
pub struct Unwritten {
    pub error: Error,
    /// The records before the one with this number were all written.
    pub first: u64,
    /// Those from there to here may or may not be. None after them is.
    pub last_in_doubt: Option<u64>,
}

#[derive(Default)]
struct Window {
    in_flight: usize,
    acknowledged_at: Option<Instant>,
}

impl Window {
    fn is_open(&self) -> bool {
        let is_known = (self.acknowledged_at).is_some_and(|at| at.elapsed() < ACQUAINTANCE);
        self.in_flight < if is_known { BATCHES_IN_FLIGHT } else { 1 }
    }
}

impl Client {
    /// Writes one [`Packer`]'s loads until there are no more. Returns the number of records.
    pub async fn produce(
        &self,
        topic: &str,
        ways: &[Via],
        mut loads: mpsc::Receiver<Load>,
    ) -> Result<u64, Unwritten> {
        let mut windows = HashMap::<PartitionIndex, Window>::new();
        let mut flights = FuturesOrdered::new();
        let (mut next, mut written) = (None::<Load>, 0);
        loop {
            let may_leave = |load: &mut Load| {
                let is_open = |(to, _): &(_, _)| windows.get(to).is_none_or(Window::is_open);
                flights.len() < LOADS_IN_FLIGHT && load.batches.iter().all(is_open)
            };
            if let Some(load) = next.take_if(may_leave) {
                for (partition, _) in &load.batches {
                    windows.entry(*partition).or_default().in_flight += 1;
                }
                flights.push_back(async move { (self.send_load(topic, ways, &load).await, load) });
            }
            let (result, load) = tokio::select! {
                Some(landed) = flights.next() => landed,
                Some(load) = loads.recv(), if next.is_none() => {
                    next = Some(load);
                    continue;
                }
                else => return Ok(written),
            };
            // Only the oldest is sent again, since the others cannot be written before it.
            if let Err(error) = result
                && let Err(mut unwritten) = self.insist(topic, ways, &load, error).await
            {
                while let Some((result, later)) = flights.next().await {
                    if !result.is_err_and(|error| error.outcome() == Outcome::NotWritten) {
                        unwritten.last_in_doubt = Some(later.numbers.1);
                    }
                }
                return Err(unwritten);
            }
            for (partition, batch) in &load.batches {
                let window = windows.entry(*partition).or_default();
                window.in_flight -= 1;
                window.acknowledged_at = Some(Instant::now());
                written += batch.header().offset_count as u64;
            }
        }
    }

    async fn insist(
        &self,
        topic: &str,
        ways: &[Via],
        load: &Load,
        mut error: Error,
    ) -> Result<(), Unwritten> {
        let mut retries = self.retries();
        let mut is_in_doubt = error.outcome() != Outcome::NotWritten;
        // The first failure may have come of being ahead of a load that has since been written.
        let mut may_pass = true;
        while may_pass && retries.pause().await {
            error = match self.send_load(topic, ways, load).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            is_in_doubt |= error.outcome() != Outcome::NotWritten;
            may_pass = error.may_pass();
        }
        Err(Unwritten {
            error,
            first: load.numbers.0,
            last_in_doubt: is_in_doubt.then_some(load.numbers.1),
        })
    }

    async fn send_load(&self, topic: &str, ways: &[Via], load: &Load) -> Result<(), Error> {
        let runs = load.batches.iter().map(|(partition, batch)| Run {
            partition: *partition,
            bytes: batch.bytes().len(),
            offset: None,
        });
        let manifest = Manifest {
            runs: runs.collect(),
            ..Manifest::default()
        };
        let mut pieces = vec![manifest.to_line()];
        pieces.extend(load.batches.iter().map(|(_, batch)| batch.bytes().clone()));
        let attach = |sending: RequestBuilder| {
            let stream = stream::iter(pieces.clone()).map(Ok::<_, Infallible>);
            sending
                .header(CONTENT_TYPE, BUNDLE_TYPE)
                .header(CONTENT_LENGTH, pieces.iter().map(Bytes::len).sum::<usize>())
                .body(Body::wrap_stream(stream))
        };
        let request = Request {
            method: Method::POST,
            path: &["v1", "topics", topic, "records", "batch"],
            query: &[],
            body: Bytes::new(),
        };
        let way = (load.batches.first()).and_then(|(partition, _)| ways.get(partition.0 as usize));
        let via = way.copied().unwrap_or_default();
        self.ask_in_turn(&request, via, &attach).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    /// Produces two loads to a server that gives these replies, hanging up at a `None`. Returns
    /// the result, and the bodies that the server was sent.
    async fn produce_against(
        replies: Vec<Option<(u16, String)>>,
    ) -> (Result<u64, Unwritten>, Vec<Vec<u8>>) {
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
                body
            };
            replies.into_iter().map(answer).collect()
        });
        let (sender, loads) = mpsc::channel(2);
        let mut packer = Packer::new(1000);
        for numbers in [[1, 2], [4, 5]] {
            for number in numbers {
                let record = Record::default();
                packer.add(PartitionIndex(0), record, number).unwrap();
            }
            sender.try_send(packer.seal().unwrap()).ok().unwrap();
        }
        drop(sender);
        let client = Client::new(vec![url], Duration::from_secs(60)).unwrap();
        (
            client.produce("t", &[], loads).await,
            server.join().unwrap(),
        )
    }

    fn written() -> Option<(u16, String)> {
        Some((200, "{}".into()))
    }

    fn failure(retriable: bool, outcome: &str) -> Option<(u16, String)> {
        let problem = json!({
            "code": "any", "message": "", "hint": "", "retriable": retriable, "outcome": outcome,
        });
        Some((503, problem.to_string()))
    }

    #[tokio::test]
    async fn a_load_in_doubt_is_sent_again_as_it_was_before_the_next() {
        let replies = vec![failure(true, "unknown"), None, written(), written()];
        let (result, bodies) = produce_against(replies).await;
        assert_eq!(result.unwrap(), 4);
        assert!(bodies[0] == bodies[1] && bodies[1] == bodies[2] && bodies[2] != bodies[3]);
    }

    #[tokio::test]
    async fn a_refusal_does_not_end_the_doubt_about_an_earlier_try() {
        let refusal = failure(false, "not_written");
        for (first_try, in_doubt) in [(None, Some(5)), (refusal.clone(), None)] {
            let (result, _) = produce_against(vec![written(), first_try, refusal.clone()]).await;
            let unwritten = result.unwrap_err();
            assert_eq!((unwritten.first, unwritten.last_in_doubt), (4, in_doubt));
        }
    }
}
