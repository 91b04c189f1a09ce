"""The command-line tools that come with Kafka."""

import json
import re
import shlex
from pathlib import Path

import pytest

from harness.processes import Process, kafka_program, run
from harness.topics import PARTITIONS, describe
from harness.waiting import wait_for

TOOLS = {
    "topics": "org.apache.kafka.tools.TopicCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
    "console-producer": "org.apache.kafka.tools.ConsoleProducer",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "verifiable-producer": "org.apache.kafka.tools.VerifiableProducer",
    "verifiable-consumer": "org.apache.kafka.tools.VerifiableConsumer",
}


def command(cluster, line):
    tool, *arguments = line.split()
    return kafka_program(TOOLS[tool], "--bootstrap-server", cluster.bootstrap, *arguments)


@pytest.fixture
def tool(cluster):
    return lambda line, stdin="": run(command(cluster, line), stdin).stdout


def test_kafka_topics(cluster, tool, name):
    tool(f"topics --create --topic {name} --partitions 2 --config cleanup.policy=compact")
    tool(f"topics --alter --topic {name} --partitions 4")
    described = tool(f"topics --describe --topic {name}")
    assert re.search(r"PartitionCount: 4\s+ReplicationFactor: 3\s.*policy=compact", described)
    assert len(re.findall(r"Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d", described)) == 4
    assert name in tool("topics --list").split()
    tool(f"topics --delete --topic {name}")
    wait_for("no topic", lambda: describe(cluster, name)["ErrorCode"] == 3)


def test_kafka_configs(tool, topic):
    configs = f"configs --entity-type topics --entity-name {topic.name}"
    tool(f"{configs} --alter --add-config retention.ms=3600000,cleanup.policy=[compact,delete]")
    tool(f"{configs} --alter --delete-config retention.ms")
    described = tool(f"{configs} --describe")
    assert "cleanup.policy=compact,delete sensitive=false" in described
    assert "retention.ms" not in described
    assert "log.retention.bytes=-1" in tool("configs --describe --all --broker 1")


def test_kafka_reassign_partitions(cluster, tool, name, tmp_path):
    tool(f"topics --create --topic {name} --replica-assignment 1")
    plan = tmp_path / "plan.json"
    wanted = {"topic": name, "partition": 0, "replicas": [3, 2]}
    plan.write_text(json.dumps({"version": 1, "partitions": [wanted]}))
    reassign = f"reassign-partitions --reassignment-json-file {plan}"
    assert "Successfully started" in tool(f"{reassign} --execute")
    wait_for("the move", lambda: describe(cluster, name)["Partitions"][0]["ReplicaNodes"] == [3, 2])
    assert "is completed" in tool(f"{reassign} --verify")


def test_the_examples_in_the_docs(cluster, tool):
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    text = "".join(page.read_text() for page in pages).replace("\\\n", " ")
    for block in re.findall(r"^```sh interop\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        for line in block.replace("127.0.0.1:9092", cluster.bootstrap).splitlines():
            script, *arguments = shlex.split(line)
            run(kafka_program(TOOLS[script.removeprefix("kafka-").removesuffix(".sh")], *arguments))
    defaults = "configs --entity-type brokers --entity-default"
    assert "log.retention.ms=604800000" in tool(f"{defaults} --describe")
    tool(f"{defaults} --alter --delete-config log.retention.ms")


def test_the_console_tools_and_kafka_consumer_groups(tool, topic):
    group = topic.name
    lines = [f"line {number}" for number in range(50)]
    tool(f"console-producer --topic {topic.name}", "\n".join(lines))
    consume = f"console-consumer --topic {topic.name} --group {group} --from-beginning"
    assert sorted(tool(f"{consume} --max-messages 50").splitlines()) == sorted(lines)
    assert topic.committed(group) == topic.ends()

    groups = f"consumer-groups --timeout 60000 --group {group}"
    assert group in tool("consumer-groups --timeout 60000 --list").split()
    tool(f"{groups} --reset-offsets --topic {topic.name} --to-earliest --execute")
    heading, *rows = map(str.split, tool(f"{groups} --describe").strip().splitlines()[-7:])
    assert sum(int(row[heading.index("LAG")]) for row in rows) == len(lines)
    assert "was successful" in tool(f"{groups} --delete")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_verifiable_producer_and_consumer_agree_across_a_kill(cluster, topic, name, protocol):
    group, victim = topic.group_led_from_a_leader()
    events = []

    def start(tool, flags):
        line = f"verifiable-{tool} --topic {topic.name} {flags}"
        return Process(f"{name}-{tool}", command(cluster, line), events.append)

    def reported(kind):
        parsed = (json.loads(event) for event in events if event.startswith("{"))
        return [event for event in parsed if event["name"] == kind]

    def records(kind):
        return {(each["partition"], each["offset"], each["value"]) for each in reported(kind)}

    with start("consumer", f"--group-id {group} --group-protocol {protocol} --verbose"):
        with start("producer", "--throughput 200 --repeating-keys 60") as producer:
            wait_for("some records", lambda: len(records("record_data")) > 100)
            cluster.kill(victim)
            enough = len(records("producer_send_success")) + 200
            wait_for("more records", lambda: len(records("producer_send_success")) > enough)
            producer.child.terminate()
            producer.finish()

        acknowledged = records("producer_send_success")
        stored = {(record.partition, record.offset, record.value) for record in topic.records()}
        assert acknowledged <= stored
        assert {partition for partition, _, _ in acknowledged} == set(PARTITIONS)
        wait_for("every record", lambda: records("record_data") >= stored)
        assert records("record_data") == stored
        wait_for("the last commit", lambda: topic.committed(group) == topic.ends())
    # The coordinator's death forced no rebalance.
    assert len([event for event in reported("partitions_assigned") if event["partitions"]]) == 1
