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
            if let Some(left) = self.ask(courier, ASK_LIMIT.min(until - asked_at)).await {
                until = asked_at + left;
            }
        }
    }

    /// Asks again just before a fault that cannot be taken back. Getting ready for it takes time,
    /// in which the drill may have met a real fault.
    pub(super) async fn confirm(&mut self, courier: &Courier) -> Result<(), String> {
        let left = self.ask(courier, ASK_LIMIT).await;
        let left = left.filter(|left| !left.is_zero());
        self.granted = left.ok_or("the conductor did not confirm its order")?;
        Ok(())
    }

    /// How much longer the fault may last, if the conductor answers.
    async fn ask(&self, courier: &Courier, limit: Duration) -> Option<Duration> {
        let (cluster, address) = (ClusterId(self.cluster), &self.conductor_address);
        let question = Request::HowLong(self.drill, self.step);
        match send(courier, cluster, address, question, limit).await {
            Ok(Reply::Left(left)) => Some(left.min(LEASE)),
            _ => None,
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;
    use crate::replica::to_cbor;

    #[tokio::test]
    async fn an_order_is_confirmed_only_while_its_conductor_wants_the_fault() {
        for (reply, expected) in [
            (Reply::Left(LEASE / 2), Some(LEASE / 2)),
            (Reply::Left(LEASE * 9), Some(LEASE)),
            (Reply::Left(Duration::ZERO), None),
            (Reply::No("it is stopping".into()), None),
        ] {
            let courier: Courier = Arc::new(move |_, _| {
                let answer: Vec<u8> = to_cbor(&reply).into();
                std::future::ready(Ok(answer)).boxed()
            });
            let mut tether = Tether {
                cluster: [0; 16],
                conductor_address: String::new(),
                drill: 1,
                step: 0,
                granted: LEASE / 3,
            };
            let confirmed = tether.confirm(&courier).await;
            assert_eq!(confirmed.ok().map(|()| tether.granted), expected);
        }
    }
}
