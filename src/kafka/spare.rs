//! A thread that runs only while a core has nothing else to do. It sends backlogs to consumers, so
//! that copying and encrypting them delays no producer.
//!
//! Its work must hold no lock for long, since it may be set aside at any point. When the cores are
//! too busy to give it time, the work is left to the caller for a while, so nothing starves.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Work that takes longer than this, waiting included, shows that there is no time to spare.
const PATIENCE: Duration = Duration::from_millis(100);
/// The thread is then left alone for this many times as long as that work took.
const REST_FACTOR: u32 = 10;
const MAX_WAITING: usize = 16;

type Errand = Box<dyn FnOnce() + Send>;

pub struct Spare {
    errands: mpsc::SyncSender<Errand>,
    rests_until: Mutex<Instant>,
    /// Work that has not begun by then is taken back.
    recalls_after: Duration,
}

impl Spare {
    /// The thread ends when this is dropped.
    pub fn start() -> Self {
        let (errands, queue) = mpsc::sync_channel::<Errand>(MAX_WAITING);
        let thread = std::thread::Builder::new().name("spare".into());
        let started = thread.spawn(move || {
            give_way_to_all();
            queue.into_iter().for_each(|errand| errand());
        });
        if let Err(error) = started {
            tracing::warn!(%error, "cannot start a thread; backlogs may delay producers");
        }
        Self {
            errands,
            rests_until: Mutex::new(Instant::now()),
            recalls_after: PATIENCE,
        }
    }

    /// Does its work however busy the machine is.
    #[cfg(test)]
    pub fn patient() -> Self {
        Self {
            recalls_after: Duration::from_secs(3600),
            ..Self::start()
        }
    }

    /// Returns `subject`, after `work` has been done on it if there was time to spare.
    pub async fn offer<T: Send + 'static>(&self, subject: T, work: fn(&mut T)) -> T {
        let began_at = Instant::now();
        if began_at < *self.rests_until.lock() {
            return subject;
        }
        let slot = Arc::new(Mutex::new(Some(subject)));
        let (shared, (end, mut ended)) = (slot.clone(), oneshot::channel::<()>());
        let errand = move || {
            if let Some(subject) = &mut *shared.lock() {
                work(subject);
            }
            drop(end);
        };
        // An errand that is turned down is dropped, and so has ended too.
        let _ = (self.errands).try_send(Box::new(errand));
        let _ = timeout(self.recalls_after, &mut ended).await;
        // The lock is only ever tried here, since its holder may have been set aside.
        let take_back = || slot.try_lock()?.take();
        let subject = match take_back() {
            Some(subject) => subject,
            None => {
                let _ = ended.await;
                take_back().expect("an errand that has ended holds no lock")
            }
        };
        let took = began_at.elapsed();
        if took > PATIENCE {
            *self.rests_until.lock() = Instant::now() + took * REST_FACTOR;
        }
        subject
    }
}

/// Where this is refused, or cannot be asked for, the thread competes like any other.
fn give_way_to_all() {
    #[cfg(target_os = "linux")]
    // SAFETY: it reads only the parameters, which outlive the call. Zero is the calling thread.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_was_held_up_leaves_the_next_to_its_caller_for_a_while() {
        let spare = Spare::patient();
        let slowly = |count: &mut u32| {
            std::thread::sleep(PATIENCE);
            *count += 1;
        };
        let began_at = Instant::now();
        assert_eq!(spare.offer(0, slowly).await, 1);
        assert!(*spare.rests_until.lock() > began_at + REST_FACTOR * PATIENCE);

        *spare.rests_until.lock() += Duration::from_secs(3600);
        assert_eq!(spare.offer(0, slowly).await, 0);
        *spare.rests_until.lock() = began_at;
        assert_eq!(spare.offer(0, slowly).await, 1);
    }

    #[tokio::test]
    async fn work_that_has_begun_is_awaited_without_blocking_the_caller() {
        let spare = Spare::start();
        let (release, held) = mpsc::channel::<()>();
        let hold = |held: &mut mpsc::Receiver<()>| held.recv().unwrap();
        // The release comes from the caller's own thread, after the recall.
        let (_, released) = tokio::join!(spare.offer(held, hold), async {
            tokio::time::sleep(PATIENCE * 2).await;
            release.send(())
        });
        released.unwrap();
    }

    #[tokio::test]
    async fn a_subject_comes_back_untouched_when_it_waits_too_long_or_too_much_is_waiting() {
        let spare = Spare::start();
        let (_release, held) = mpsc::channel::<()>();
        let (tell, is_held) = oneshot::channel();
        let hold = move || {
            tell.send(()).unwrap();
            held.recv().unwrap_err();
        };
        spare.errands.send(Box::new(hold)).unwrap();
        is_held.await.unwrap();
        assert_eq!(spare.offer(7, |count| *count += 1).await, 7);

        *spare.rests_until.lock() = Instant::now();
        while spare.errands.try_send(Box::new(|| ())).is_ok() {}
        assert_eq!(spare.offer(7, |count| *count += 1).await, 7);
    }
}
