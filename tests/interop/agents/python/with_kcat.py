"""The agent for kcat: one run of it for each batch of records, and one for each consumer."""

import re
import subprocess
import sys
import threading

from agents.python import lines
from agents.python.lines import say
from harness.processes import TETHER, run

# Without -E it gives up when it has, for a moment, no connection at all.
KCAT = ["kcat", "-b", lines.BOOTSTRAP, "-E"]
ASSIGNORS = {"eager": "range", "cooperative": "cooperative-sticky"}
REBALANCE = re.compile(r"% Group .* rebalanced.*?(: assign|: revoke|l assign|l revoke)[^:]*:(.*)")


def report_rebalances(member, log):
    for line in log:
        sys.stderr.write(line)
        if found := REBALANCE.match(line):
            change = "assigned" if found[1].endswith("assign") else "revoked"
            say(change, member, *re.findall(r"\[(\d+)\]", found[2]))


def report_records(member, output):
    for line in output:
        say("record", member, line.replace(" topic=", " ").rstrip())


class Agent(lines.Agent):
    def produce(self, topic, codec, first, count):
        records = [
            (key.decode(), value.decode()) for key, value, _ in lines.records(topic, first, count)
        ]
        flags = ["-P", "-t", topic, "-z", codec, "-K:", "-H", f"topic={topic}"]
        text = "".join(f"{key}:{value}\n" for key, value in records)
        # It succeeds only if every record was delivered, and does not say where each went.
        run([*KCAT, *flags, "-X", "enable.idempotence=true"], text)
        for key, _ in records:
            say("acked", key)

    def consume(self, stop, member, group, topic, strategy):
        settings = [
            "-Xauto.offset.reset=earliest",
            f"-Xauto.commit.interval.ms={lines.COMMIT_INTERVAL_MS}",
            f"-Xheartbeat.interval.ms={lines.HEARTBEAT_INTERVAL_MS}",
            f"-Xpartition.assignment.strategy={ASSIGNORS[strategy]}",
        ]
        command = [*TETHER, *KCAT, *settings, "-u", "-f", "%p %o %k %s %h\n", "-G", group, topic]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as kcat:
            readers = [
                threading.Thread(target=report, args=[member, stream], daemon=True)
                for report, stream in [
                    (report_records, kcat.stdout),
                    (report_rebalances, kcat.stderr),
                ]
            ]
            for reader in readers:
                reader.start()
            while not stop.wait(0.1):
                assert kcat.poll() is None, "kcat exited"
            kcat.terminate()
            for reader in readers:
                reader.join()


Agent().serve()
