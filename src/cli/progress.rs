//! Progress bars on stderr: only on a terminal, and only once the work has proved to be long.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::sync::{LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rustix::fs::{FileType, fstat, tell};

const DELAY: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

static SHOWN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes any bar off the screen while `print` runs.
pub fn around<T>(print: impl FnOnce() -> T) -> T {
    SHOWN.suspend(print)
}

/// A bar, which is wiped when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread draws until the sender is dropped.
    drawing: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn waiting(what: &str) -> Self {
        Self::start("{spinner} {msg} ({elapsed})", what, None, |_| {})
    }

    /// For work that takes a known time.
    pub fn timed(what: &str, time: Duration) -> Self {
        let total = Some(time.as_millis() as u64);
        Self::start("{msg} [{bar:30}] {elapsed}", what, total, |bar| {
            bar.set_position(bar.elapsed().as_millis() as u64);
        })
    }

    pub fn records(what: &str, total: Option<u64>) -> Self {
        let template = match total {
            Some(_) => "{msg} [{bar:30}] {human_pos} of {human_len} records, {eta} left",
            None => "{spinner} {msg}: {human_pos} records ({elapsed})",
        };
        Self::start(template, what, total, |_| {})
    }

    /// For work whose size may change. See [`Progress::set`].
    pub fn counted(what: &str, unit: &str) -> Self {
        let template = match unit {
            "bytes" => "{msg} [{bar:30}] {bytes} of {total_bytes} ({elapsed})".into(),
            _ => {
                format!("{{msg}} [{{bar:30}}] {{human_pos}} of {{human_len}} {unit} ({{elapsed}})")
            }
        };
        Self::start(&template, what, Some(0), |_| {})
    }

    pub fn set(&self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
    }

    /// How much of stdin has been read, if that is a file. A pipe has no known end.
    pub fn input(what: &str) -> Self {
        const TEMPLATE: &str =
            "{msg} [{bar:30}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
        match file_bytes(stdin()) {
            None => Self::hidden(),
            total => Self::start(TEMPLATE, what, total, |bar| {
                bar.set_position(tell(stdin()).unwrap_or_default());
            }),
        }
    }

    /// For records to stdout, if that is a file. The far end of a pipe may be using the terminal.
    pub fn output(what: &str, total: Option<u64>) -> Self {
        match file_bytes(stdout()) {
            Some(_) => Self::records(what, total),
            None => Self::hidden(),
        }
    }

    pub fn add(&self, records: u64) {
        if self.drawing.is_some() {
            self.bar.inc(records);
        }
    }

    fn hidden() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            drawing: None,
        }
    }

    fn start(template: &str, what: &str, total: Option<u64>, update: fn(&ProgressBar)) -> Self {
        let mut progress = Self::hidden();
        if !stderr().is_terminal() {
            return progress;
        }
        let style = ProgressStyle::with_template(template).expect("the template is sound");
        let bar = progress.bar.clone();
        bar.set_style(style.progress_chars("=> "));
        bar.set_message(what.to_owned());
        total.inspect(|total| bar.set_length(*total));
        let (keep_drawing, ended) = mpsc::channel();
        let goes_on = move |wait| ended.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout);
        let thread = std::thread::spawn(move || {
            if goes_on(DELAY) {
                let bar = SHOWN.add(bar);
                while goes_on(REDRAW_INTERVAL) {
                    update(&bar);
                    bar.tick();
                }
                bar.finish_and_clear();
                SHOWN.remove(&bar);
            }
        });
        progress.drawing = Some((keep_drawing, thread));
        progress
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((keep_drawing, thread)) = self.drawing.take() {
            drop(keep_drawing);
            let _ = thread.join();
        }
    }
}

/// The size of a stream that is a regular file.
fn file_bytes(stream: impl AsFd) -> Option<u64> {
    let status = fstat(stream).ok()?;
    (FileType::from_raw_mode(status.st_mode) == FileType::RegularFile)
        .then_some(status.st_size as u64)
}
