"""Java's share consumer and Kafka's share tools, on Plait's queues."""

import pytest
from confluent_kafka import Producer

from harness.clusters import Plait
from harness.processes import JAVA, Process, installed, kafka_program, run
from harness.prometheus import web
from harness.waiting import wait_for

KINDS = ("ok",) * 6 + ("once", "slow", "never", "bad")
ATTEMPTS = 4


@pytest.fixture(autouse=True)
def only_plait(system):
    if system is not Plait:
        pytest.skip("these use Plait's dead letters and its HTTP API")


def call(cluster, method, path, **options):
    reply = web.request(method, f"http://{cluster.http[min(cluster.running)]}{path}", **options)
    return reply.ok and reply.json()


def produce(cluster, topic, keys, codec):
    producer = Producer(
        {
            "bootstrap.servers": cluster.bootstrap,
            "enable.idempotence": True,
            "compression.type": codec,
        }
    )
    for key in keys:
        producer.produce(topic.name, key=str(key), value=KINDS[key % len(KINDS)])
    assert producer.flush(60) == 0


def test_kafkas_share_tools(cluster, topic, name):
    def tool(main_class, line):
        program = f"org.apache.kafka.tools.{main_class}"
        return run(
            kafka_program(program, "--bootstrap-server", cluster.bootstrap, *line.split())
        ).stdout

    def groups(line):
        return tool("consumer.group.ShareGroupCommand", f"--timeout 60000 {line}")

    produce(cluster, topic, range(20), "gzip")
    configs = f"--entity-type groups --entity-name {name}"
    tool("ConfigCommand", f"{configs} --alter --add-config share.auto.offset.reset=earliest")
    assert "share.auto.offset.reset=earliest" in tool("ConfigCommand", f"{configs} --describe")
    consume = f"--topic {topic.name} --group {name} --max-messages 20"
    assert sorted(tool("consumer.ConsoleShareConsumer", consume).split()) == sorted(KINDS * 2)
    assert call(cluster, "GET", f"/v1/queues/{name}")["acknowledged"] == 20

    assert name in groups("--list").split()
    groups(f"--group {name} --reset-offsets --topic {topic.name} --to-earliest --execute")
    heading, *rows = map(str.split, groups(f"--group {name} --describe").strip().splitlines()[-7:])
    assert sum(int(row[heading.index("LAG")]) for row in rows) == 20
    assert "was successful" in groups(f"--group {name} --delete")
    assert not call(cluster, "GET", f"/v1/queues/{name}")


# Last, since a node that comes back takes its partitions and coordinators ten seconds later.
def test_java_share_consumers_finish_every_job_across_a_kill(cluster, topic, name):
    queue, lines = f"/v1/queues/{name}", []
    settings = {
        "share.auto.offset.reset": "earliest",
        "share.delivery.count.limit": ATTEMPTS,
        "share.record.lock.duration.ms": 8000,
        "share.retry.backoff.ms": 50,
    }
    assert call(cluster, "POST", f"{queue}/config", json={"config": settings})
    classes = f"{installed('JAVA')}/4:{installed('KAFKA')}"
    command = [*JAVA, "-cp", classes, "ShareWorker", cluster.bootstrap, name, topic.name]

    def shows(**wanted):
        assert not [line for line in lines if line[0] == "error"]
        described = call(cluster, "GET", queue)
        return described and wanted.items() <= described.items() and described

    with Process(name, command, lambda line: lines.append(line.split())) as workers:
        wait_for("three members", lambda: len(shows()["members"]) == 3)
        produce(cluster, topic, range(500), "none")
        described = wait_for("the first jobs", lambda: shows(depth=0, acknowledged=400))
        deliveries = {line[3]: int(line[4]) for line in lines if line[0] == "got"}
        counts = {(KINDS[int(key) % len(KINDS)], count) for key, count in deliveries.items()}
        assert counts == {("ok", 1), ("once", 2), ("slow", 1), ("never", ATTEMPTS), ("bad", 1)}

        produce(cluster, topic, range(500, 3000), "zstd")
        cluster.kill(described["coordinator"])
        produce(cluster, topic, range(3000, 3500), "lz4")
        wait_for("every job", lambda: shows(depth=0, acknowledged=2800, dead_letters=700))
        workers.child.stdin.close()
        assert workers.finish() == 0
    # A worker that has not missed the dead coordinator yet says its goodbye there, and times out.
    wait_for("the members to go", lambda: shows(members=[]))

    confirmed = set()
    for kind, *words in lines:
        if kind == "acked":
            confirmed.add(words[0])
        else:
            assert words[2] not in confirmed, "a job came again once it was acknowledged"
    assert {int(line[3]) for line in lines if line[0] == "got"} == set(range(3500))
    letters = call(cluster, "GET", f"/v1/topics/{name}.dlq/records?limit=9999")["records"]
    doomed = [key for key in range(3500) if KINDS[key % len(KINDS)] in ("never", "bad")]
    assert sorted(int(letter["key"]) for letter in letters) == doomed
