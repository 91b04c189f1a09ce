"""The clients under test, each behind a small program that obeys the lines of the README."""

import os
import queue
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.processes import JAVA, Process, installed
from harness.topics import CODECS, Record
from harness.waiting import PATIENCE_S, wait_for

SOURCES = Path(__file__).parents[1] / "agents"
STRATEGIES = ("eager", "cooperative", "broker")


@dataclass(frozen=True)
class Client:
    name: str
    command: list
    strategies: tuple = ("eager",)
    codecs: tuple = CODECS
    idempotent: bool = True
    # The commands that the client has no call for.
    lacks: tuple = ()


def java(class_path):
    return [*JAVA, "-cp", class_path.format(installed("JAVA"), installed("KAFKA")), "Agent"]


def go(library):
    return [f"{installed('GO')}/agent", library]


def python(module):
    return [sys.executable, "-m", f"agents.python.{module}"]


CLIENTS = [
    Client("java-4", java("{0}/4:{1}"), STRATEGIES),
    Client("java-2", java("{0}/2:{0}/2/*")),
    Client("kcat", python("with_kcat"), ("eager", "cooperative"), lacks=("create-topic",)),
    Client("confluent-kafka", python("with_confluent_kafka"), STRATEGIES),
    Client("franz-go", go("franz-go"), STRATEGIES),
    Client("sarama", go("sarama")),
    Client("kafka-python", python("with_kafka_python")),
    Client("aiokafka", python("with_aiokafka"), lacks=("delete-group",)),
    Client("kafkajs", ["node", SOURCES / "node/agent.js"], codecs=CODECS[:2], idempotent=False),
]


class RefusedError(Exception):
    """The client reported an error."""


class Agent(Process):
    """A running client, and all that it has reported."""

    def __init__(self, name, client, bootstrap):
        self.replies = queue.SimpleQueue()
        self.produced = 0
        # The partition and offset of each acknowledged key, if the client tells them.
        self.acknowledged = {}
        self.owned = defaultdict(frozenset)
        self.consumed = defaultdict(list)
        self.errors = []
        env = os.environ | {"NODE_PATH": f"{installed('NODE')}/node_modules"}
        env["PYTHONPATH"] = str(SOURCES.parent)
        super().__init__(f"{name}-agent", [*client.command, bootstrap], self._hear, env)

    def _hear(self, line):
        match line.split():
            case ["done" | "failed", *_] as reply:
                self.replies.put(reply)
            case ["acked", key, *place]:
                self.acknowledged[key] = tuple(map(int, place))
            case ["assigned", member, *partitions]:
                self.owned[member] |= set(map(int, partitions))
            case ["revoked", member, *partitions]:
                self.owned[member] -= set(map(int, partitions))
            case ["record", member, partition, offset, key, value, header]:
                record = Record(int(partition), int(offset), key, value, header)
                self.consumed[member].append(record)
            case _:
                self.errors.append(line)

    def ask(self, *words):
        print(*words, file=self.child.stdin, flush=True)
        try:
            outcome, *answer = self.replies.get(timeout=PATIENCE_S)
        except queue.Empty:
            self.assert_running()
            raise TimeoutError(f"no answer to {words}; see {self.log}") from None
        if outcome == "failed":
            raise RefusedError(" ".join(answer))
        return answer

    def produce(self, topic, count, codec="none"):
        """Writes the next `count` keys."""
        self.ask("produce", topic.name, codec, self.produced, count)
        self.produced += count

    def wait_for(self, what, look):
        """As `wait_for`, but gives up at once if a consumer has failed."""

        def check():
            self.assert_running()
            assert not self.errors, self.errors
            return look()

        return wait_for(what, check)
