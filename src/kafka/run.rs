//! A connection that must queue, and has several small produces to send, waits for a run of them.
//! Were they let in singly, each would cost a wake-up and a write, just when the node is busiest.

use std::time::Duration;

use tokio::time::timeout;

use crate::broker::{Admission, Lease};

/// How long a run is kept while one of its requests waits for something else.
pub const PATIENCE: Duration = Duration::from_millis(100);

/// What is left of a run's lease, if one is on. Nothing watches it for a stall, so it is kept only
/// while it covers a produce that has arrived, and is about to be taken.
#[derive(Default)]
pub struct Run(Option<Lease>);

impl Run {
    /// Whether the next frame is here and has its lease, so that taking it must not be put off.
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Gives back what is left, unless `goes_on` with so many bytes.
    pub fn keep_if(&mut self, goes_on: impl FnOnce(usize) -> bool) {
        self.0.take_if(|rest| !goes_on(rest.bytes()));
    }

    /// Leases a frame's bytes, from the run if it has them. One that `may_begin` a run, and has to
    /// queue, waits for a whole one.
    pub async fn lease(&mut self, admission: &Admission, bytes: usize, may_begin: bool) -> Lease {
        if may_begin && !self.is_on() {
            if let Some(lease) = admission.try_request(bytes) {
                return lease;
            }
            self.0 = Some(admission.request_run().await);
        }
        if let Some(lease) = self.0.as_mut().and_then(|rest| rest.split(bytes)) {
            return lease;
        }
        self.0 = None;
        admission.request(bytes).await
    }

    /// Waits for work that comes between two frames, and ends the run if that takes long.
    pub async fn wait_for<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        if self.is_on() {
            match timeout(PATIENCE, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.0 = None,
            }
        }
        work.await
    }
}
