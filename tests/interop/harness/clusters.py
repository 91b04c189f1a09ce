"""Clusters of Plait and of Kafka, on loopback."""

import contextlib
import os
import random
import socket
import tempfile
from pathlib import Path

from harness.connection import Connection
from harness.processes import Process, kafka_program, run
from harness.waiting import wait_for

HOST = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, so a port is still free when its
# node comes back.
PORTS = iter(random.sample(range(10_000, 20_000), 10_000))


def free_port():
    for port in PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise OSError("there is no free port")


class Cluster:
    """Nodes numbered from 1. They run inside a `with`, and leave nothing but their logs."""

    def __init__(self, name, size):
        self.name = name
        self.nodes = range(1, size + 1)
        self.ports = {node: free_port() for node in self.nodes}
        self.peers = {node: f"{HOST}:{free_port()}" for node in self.nodes}
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in self.ports.values())
        self.running = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory("-plait-interop")))
            stack.callback(lambda: [self.kill(node) for node in list(self.running)])
            self.heal()
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def heal(self):
        """Starts each node that is not running."""
        for node in self.nodes - self.running.keys():
            self.running[node] = self.launch(node)
        for node in self.running:
            wait_for(f"node {node} to know the others", lambda node=node: self._knows_all(node))

    def _knows_all(self, node):
        self.running[node].assert_running()
        return len(self.ask("Metadata", 12, {"Topics": []}, node)["Brokers"]) == len(self.running)

    def kill(self, node):
        self.running.pop(node).kill()

    def connect(self, node=None):
        return Connection((HOST, self.ports[node or min(self.running)]))

    def ask(self, api, version, request, node=None):
        with self.connect(node) as connection:
            return connection.ask(api, version, request)


class Plait(Cluster):
    def __init__(self, name, size, settings=None):
        super().__init__(name, size)
        self.settings = settings or {}
        self.http = {node: f"{HOST}:{free_port()}" for node in self.nodes}
        self.program = os.environ["PLAIT_BIN"]

    def flags(self, _node):
        """Any more."""
        return []

    def launch(self, node):
        settings = {
            "node-id": node,
            "data-dir": self.folder / str(node),
            "kafka-listen": f"{HOST}:{self.ports[node]}",
            "http-listen": self.http[node],
            "peer-listen": self.peers[node],
            "seeds": ",".join(self.peers.values()),
            # The tests write little, and should pass on a disk that is nearly full.
            "disk-reserve": "64MiB",
            **self.settings,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PLAIT_")}
        command = [self.program, "serve", *flags, *self.flags(node)]
        return Process(f"{self.name}-plait-{node}", command, env=env)


class Kafka(Cluster):
    def settings(self):
        """Any more."""
        return {}

    def launch(self, node):
        settings = {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self.folder / str(node),
            "listeners": f"PLAINTEXT://{HOST}:{self.ports[node]},CONTROLLER://{self.peers[node]}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{peer}" for n, peer in self.peers.items()),
            "offsets.topic.replication.factor": len(self.nodes),
            "transaction.state.log.replication.factor": len(self.nodes),
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": len(self.nodes),
            "share.coordinator.state.topic.min.isr": 1,
            "default.replication.factor": len(self.nodes),
            "auto.create.topics.enable": "false",
            # With these, replies do not depend on when a request arrives.
            "log.initial.task.delay.ms": 86_400_000,
            "group.initial.rebalance.delay.ms": 0,
            "group.consumer.assignment.interval.ms": 0,
            "group.consumer.assignor.offload.enable": "false",
            "group.share.assignment.interval.ms": 0,
            "group.share.assignor.offload.enable": "false",
            # These only save time and memory.
            "share.coordinator.state.topic.num.partitions": 1,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "controller.quorum.append.linger.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            **self.settings(),
        }
        path = self.folder / f"{node}.properties"
        if not path.exists():
            path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
            identity = ["--cluster-id", "InteropInteropInteropA", "--config", path]
            run(kafka_program("kafka.tools.StorageTool", "format", *identity))
        return Process(f"{self.name}-kafka-{node}", kafka_program("kafka.Kafka", path))
