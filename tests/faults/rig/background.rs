//! Asynchronous work beside a blocking test.

use std::thread::JoinHandle;

use tokio::sync::oneshot;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(work)
}

/// Work on a thread of its own. Dropping this cancels it, and passes on its panic.
pub struct Background(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Background {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let (keep_running, cancelled) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            block_on(async {
                tokio::select! {
                    () = work => {}
                    _ = cancelled => {}
                }
            });
        });
        Self(Some((keep_running, thread)))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let (keep_running, thread) = self.0.take().unwrap();
        drop(keep_running);
        if let Err(panic) = thread.join()
            && !std::thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}
