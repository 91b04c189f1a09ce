//! Runs long work away from the threads that serve connections.
//!
//! Jobs take turns. That bounds the memory which they use while they run, and which no lease can
//! cover because it is not known beforehand.

use tokio::sync::Semaphore;

use super::Failure;

/// Less than this is done sooner than another thread could be woken.
const BRIEF_BYTES: usize = 64 << 10;

static PLAIN_TURNS: Semaphore = Semaphore::const_new(2);
static DECOMPRESSING_TURNS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Copy)]
pub enum Work {
    /// In proportion to this many bytes.
    Plain(usize),
    /// A few bytes may unfold into the largest batch allowed.
    Decompressing,
}

pub async fn run<T: Send + 'static>(
    work: Work,
    job: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let turns = match work {
        Work::Plain(..=BRIEF_BYTES) => return job(),
        Work::Plain(_) => &PLAIN_TURNS,
        Work::Decompressing => &DECOMPRESSING_TURNS,
    };
    let turn = turns.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        job()
    });
    done.await.map_err(|error| {
        Failure::new(
            500,
            "internal",
            error.to_string(),
            "This is a bug. See the node's log.",
        )
    })?
}
