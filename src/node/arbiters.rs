//! The threads that run replicas and connections, each watched for stalls.

use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::fault::Vitals;

const PULSE: Duration = Duration::from_millis(100);

/// Leaves a quarter of the cores to the journal, RocksDB and the kernel.
pub(super) async fn start(vitals: &Vitals) -> anyhow::Result<(Vec<ArbiterHandle>, Vec<Handle>)> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (mut arbiters, mut runtimes) = (Vec::new(), Vec::new());
    for number in 0..(cores * 3 / 4).max(1) {
        let organ = vitals.watch(format!("arbiter {number}"));
        let (tell, runtime) = oneshot::channel();
        let arbiter = Arbiter::new().handle();
        arbiter.spawn(async move {
            let _ = tell.send(Handle::current());
            loop {
                organ.pulse();
                tokio::time::sleep(PULSE).await;
            }
        });
        arbiters.push(arbiter);
        runtimes.push(runtime.await?);
    }
    Ok((arbiters, runtimes))
}
