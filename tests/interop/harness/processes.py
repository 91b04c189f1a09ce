"""Child processes, which never outlive the tests."""

import os
import subprocess
import threading
from pathlib import Path

from harness.waiting import PATIENCE_S

LOGS = Path(__file__).parents[3] / "target" / "interop"
# The kernel ends the child when the thread that started it ends, even if that is by SIGKILL.
TETHER = ["setpriv", "--pdeathsig", "KILL"]
# These programs are short-lived, so starting quickly matters more than running quickly.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"]


def installed(name):
    """Where `install.sh` put something."""
    return os.environ[f"INTEROP_{name}"]


def kafka_program(main_class, *arguments):
    return [*JAVA, "-Dlog4j2.level=WARN", "-cp", installed("KAFKA"), main_class, *arguments]


def run(command, stdin="", check=True, timeout_s=PATIENCE_S, env=None):
    """Runs a command to its end."""
    ran = subprocess.run(
        [*TETHER, *map(str, command)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout_s,
        env=env,
    )
    assert not check or ran.returncode == 0, f"{command} failed:\n{ran.stdout}\n{ran.stderr}"
    return ran


class Process:
    """A running program. Its stdout goes to `on_line` if there is one, and the rest to a log."""

    def __init__(self, name, command, on_line=None, env=None):
        LOGS.mkdir(parents=True, exist_ok=True)
        self.log = LOGS / f"{name}.log"
        with self.log.open("a") as log:
            self.child = subprocess.Popen(
                [*TETHER, *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if on_line else log,
                stderr=log,
                text=True,
                env=env,
            )
        self.reader = threading.Thread(target=self._read, args=[on_line], daemon=True)
        self.reader.start()

    def _read(self, on_line):
        for line in self.child.stdout or []:
            on_line(line.rstrip("\n"))

    def assert_running(self):
        assert self.child.poll() is None, f"it exited:\n{self.log.read_text()[-3000:]}"

    def finish(self):
        """Waits for the program's end and the last of its output, and returns its status."""
        status = self.child.wait(PATIENCE_S)
        self.reader.join()
        return status

    def kill(self):
        self.child.kill()
        self.finish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
