//! Child processes, which never outlive their test.

use std::process::{Child, Command, ExitStatus};

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};

use super::wait_for;

/// The `plait` command, untouched by the settings of whoever runs the tests.
pub fn plait() -> Command {
    untouched(env!("CARGO_BIN_EXE_plait"))
}

/// The same for any program that may run `plait`.
pub fn untouched(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("XDG_CONFIG_HOME", "/dev/null");
    command.env_remove("CLICOLOR_FORCE");
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("PLAIT_") && name != "PLAIT_LOG_LEVEL" {
            command.env_remove(name);
        }
    }
    // The tests write little, and should pass on a disk that is nearly full.
    command.env("PLAIT_DISK_RESERVE", "64MiB");
    command
}

/// A child process that is killed and reaped when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("the process takes signals");
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to exit", || {
            self.0.try_wait().unwrap().ok_or("it runs")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Bytes,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

/// Runs a command to its end, with `input` as its stdin.
#[track_caller]
pub fn run(command: &mut Command, input: &[u8]) -> Ran {
    let [stdin, stdout, stderr] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&stdin, input).unwrap();
    command.stdin(stdin.reopen().unwrap());
    command
        .stdout(stdout.reopen().unwrap())
        .stderr(stderr.reopen().unwrap());
    let status = Process(command.spawn().expect("the command starts")).wait();
    Ran {
        code: status.code(),
        stdout: std::fs::read(stdout).unwrap().into(),
        stderr: String::from_utf8_lossy(&std::fs::read(stderr).unwrap()).into_owned(),
    }
}
