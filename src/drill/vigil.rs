//! Waiting out a fault. A node that has crashed or is frozen cannot do that itself, so a fresh
//! process image does: the node's own command line, with a variable that says what to wait for.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, getppid, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::council::LEASE;
use super::messages::{Courier, Reply, Request, Tether, send};
use crate::ids::{ClusterId, Moment};

const VARIABLE: &str = "PLAIT_DRILL_VIGIL";
const ASK_EVERY: Duration = Duration::from_millis(100);
const ASK_LIMIT: Duration = Duration::from_secs(1);

impl Tether {
    /// Returns when the fault must end. `extend` is told each deadline, the first one at once.
    pub(super) async fn follow(&self, courier: &Courier, mut extend: impl FnMut(Moment)) {
        let mut until = Moment::now() + self.granted.min(LEASE);
        loop {
            extend(until);
            sleep(ASK_EVERY.min(until - Moment::now())).await;
            // Counted from the asking, so that a slow answer cannot stretch the lease.
            let asked_at = Moment::now();
            if asked_at >= until {
                return;
            }
            let (cluster, address) = (ClusterId(self.cluster), &self.conductor_address);
            let question = Request::HowLong(self.drill, self.step);
            let limit = ASK_LIMIT.min(until - asked_at);
            if let Ok(Reply::Left(left)) = send(courier, cluster, address, question, limit).await {
                until = asked_at + left.min(LEASE);
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Vigil {
    pub(super) tether: Tether,
    /// The frozen parent of a watchdog. Without one, this process is the crashed node.
    pub(super) frozen: Option<i32>,
}

impl Vigil {
    /// This process's command line again, to keep this vigil.
    pub(super) fn command(&self) -> Command {
        // The file is gone if the program was upgraded in place, and the image is still there.
        let program = std::env::current_exe().ok().filter(|path| path.exists());
        let mut command = Command::new(program.unwrap_or(PathBuf::from("/proc/self/exe")));
        let mut arguments = std::env::args_os();
        command.arg0(arguments.next().unwrap_or_default());
        let text = serde_json::to_string(self).expect("it serialises");
        command.args(arguments).env(VARIABLE, text);
        command
    }

    /// The vigil that this process was started for, if it was.
    ///
    /// # Safety
    /// The process must have no other thread yet, since this changes its environment.
    pub unsafe fn take() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        // SAFETY: the caller has promised that nothing else reads the environment.
        unsafe { std::env::remove_var(VARIABLE) };
        serde_json::from_str(&text).ok()
    }

    /// Blocks until the fault is over. Says whether this process is to go on and be the node.
    pub fn keep(self, courier: &Courier) -> std::io::Result<bool> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        if self.frozen.is_some() {
            // The node stops itself only once it has read this.
            let mut stdout = std::io::stdout();
            stdout.write_all(b"\n").and_then(|()| stdout.flush())?;
        }
        runtime.block_on(self.tether.follow(courier, drop));
        runtime.shutdown_background();
        let Some(frozen) = self.frozen else {
            return Ok(true);
        };
        // The node may be late to stop itself, so this goes on until the node ends it, or dies.
        while let Some(parent) = getppid().filter(|&it| Some(it) == Pid::from_raw(frozen)) {
            kill_process(parent, Signal::CONT)?;
            std::thread::sleep(ASK_EVERY / 2);
        }
        Ok(false)
    }
}
