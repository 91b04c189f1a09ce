//! What becomes of a run that is cut short. Nothing here waits: the connection is polled by hand
//! until it has no more to do, and no timer gets the chance to fire.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;

use bytes::BufMut;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use tokio::sync::Notify;
use tokio::task::unconstrained;

use super::*;
use crate::kafka::inbox::PRODUCE_OVERHEAD_BYTES;

const PRODUCES: i32 = 9;
const FRAME_BYTES: usize = 200;
const PRODUCE_BYTES: usize = FRAME_BYTES + PRODUCE_OVERHEAD_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum Incident {
    None,
    /// The second produce has a version that is not served.
    BadFrame,
    /// It cannot be decoded.
    BadBody,
    /// The first fails, with acks=0, while the second is queued.
    FailedReply,
    /// The second spends the quota, so the third is held.
    OverQuota,
}

/// A node whose disk never finishes a write, so that every produce keeps its lease.
struct Stuck {
    incident: Incident,
    settings: Settings,
    admission: Admission,
    first_fails: Arc<Notify>,
    /// When the first produce was queued.
    first_held_bytes: Cell<usize>,
}

impl Stuck {
    fn held_bytes(&self) -> usize {
        self.admission.pressures()[0].1.held_bytes
    }
}

impl Node for Rc<Stuck> {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn admission(&self) -> &Admission {
        &self.admission
    }

    fn spare(&self) -> &Spare {
        unreachable!("nothing is fetched")
    }

    fn closing(&self) -> impl Future<Output = ()> {
        pending()
    }

    fn revoked(&self) -> impl Future<Output = ()> {
        pending()
    }

    async fn queue(&self, frame: Frame) -> Result<(Work, Duration), Closed> {
        let mut pause = Duration::ZERO;
        match (frame.correlation_id, self.incident) {
            (1, _) => self.first_held_bytes.set(self.held_bytes()),
            (2, Incident::BadBody) => return Err(Closed::BadRequest("it is cut short".into())),
            (2, Incident::FailedReply) => self.first_fails.notify_one(),
            (2, Incident::OverQuota) => pause = Duration::from_secs(1),
            (3, Incident::OverQuota) => pending().await,
            _ => {}
        }
        let first_fails = self.first_fails.clone();
        let work = async move {
            match frame.correlation_id {
                1 => first_fails.notified().await,
                _ => pending().await,
            }
            drop(frame);
            Err(Closed::UnacknowledgedWrite("the disk is full".into()))
        };
        Ok((work.boxed(), pause))
    }

    fn call(&self, _: Frame) -> Call {
        unreachable!("only produces are sent")
    }
}

/// The memory that a connection holds after the incident, while it waits for its queued writes.
fn held_bytes_after(incident: Incident) -> usize {
    let mut sent = Vec::new();
    for id in 1..=PRODUCES {
        let is_bad = id == 2 && incident == Incident::BadFrame;
        sent.put_i32(FRAME_BYTES as i32);
        sent.put_i16(ApiKey::Produce as i16);
        sent.put_i16(if is_bad { 2 } else { 9 });
        sent.put_i32(id);
        sent.put_bytes(0, FRAME_BYTES - 8);
    }
    let node = Rc::new(Stuck {
        incident,
        settings: Settings::default(),
        admission: Admission::new(128 << 20, 1),
        first_fails: Arc::default(),
        first_held_bytes: Cell::new(0),
    });
    let served = converse(&sent[..], tokio::io::sink(), Bytes::new(), node.clone());
    let mut served = pin!(unconstrained(served));

    let full = Vec::from_iter(std::iter::from_fn(|| node.admission.try_request(1000)));
    assert!(served.as_mut().now_or_never().is_none());
    drop(full);
    for _ in 0..PRODUCES {
        assert!(served.as_mut().now_or_never().is_none(), "it has closed");
    }
    let had_run = node.first_held_bytes.get() > PRODUCES as usize * PRODUCE_BYTES;
    assert!(had_run, "it was not let in as a run");
    node.held_bytes()
}

#[tokio::test]
async fn a_run_that_nothing_cuts_short_is_read_to_its_end() {
    let all_bytes = PRODUCES as usize * PRODUCE_BYTES;
    assert_eq!(held_bytes_after(Incident::None), all_bytes);
}

#[tokio::test]
async fn a_run_is_given_back_when_a_request_cannot_be_read() {
    assert_eq!(held_bytes_after(Incident::BadFrame), PRODUCE_BYTES);
    assert_eq!(held_bytes_after(Incident::BadBody), PRODUCE_BYTES);
}

#[tokio::test]
async fn a_run_is_given_back_when_a_reply_fails() {
    assert_eq!(held_bytes_after(Incident::FailedReply), PRODUCE_BYTES);
}

#[tokio::test]
async fn a_run_is_given_back_when_its_client_goes_over_its_quota() {
    assert_eq!(held_bytes_after(Incident::OverQuota), 3 * PRODUCE_BYTES);
}
