"""Kafka Streams, Kafka Connect and MirrorMaker 2."""

import contextlib
import itertools
import json
import re
import threading
import urllib.error
import urllib.request
from collections import defaultdict
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness.clusters import HOST, Kafka, free_port
from harness.processes import JAVA, Process, installed
from harness.topics import PARTITIONS, Topic, coordinator, describe, offsets
from harness.waiting import PATIENCE_S, wait_for

GUIDE = Path(__file__).parents[2] / "docs/migrating.md"


def application(name, main_class, *arguments):
    jars = installed("APPLICATIONS")
    path = f"{jars}:{jars}/*"
    return Process(name, [*JAVA, "-Dlog4j2.level=INFO", "-cp", path, main_class, *arguments])


def producer(cluster, **more):
    settings = {"enable.idempotence": True, "partitioner": "murmur2_random", "log_level": 0}
    return Producer({"bootstrap.servers": cluster.bootstrap} | settings | more)


class Reader(contextlib.AbstractContextManager):
    """Follows a topic's committed records with librdkafka."""

    def __init__(self, cluster, topic):
        settings = {"group.id": "unused", "enable.auto.commit": False, "log_level": 0}
        self.consumer = Consumer({"bootstrap.servers": cluster.bootstrap} | settings)
        self.consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in PARTITIONS])
        self.messages = []

    def count(self):
        self.messages += [each for each in self.consumer.consume(1000, 0.05) if not each.error()]
        return len(self.messages)

    def wait_for(self, count, process):
        wait_for(f"{count} records", lambda: process.assert_running() or self.count() >= count)

    def __exit__(self, *_):
        self.consumer.close()


def test_a_streams_application_is_exact_while_it_and_the_nodes_are_killed(cluster, name, tmp_path):
    for suffix in ("customers", "orders", "totals"):
        Topic(cluster, f"{name}-{suffix}")
    writer, regions = producer(cluster), {f"customer-{n}": f"region-{n % 5}" for n in range(30)}
    for customer, region in regions.items():
        writer.produce(f"{name}-customers", region, customer, timestamp=1)
    assert writer.flush(PATIENCE_S) == 0

    amounts, is_over = defaultdict(list), threading.Event()

    def order():
        for amount, customer in enumerate(itertools.cycle(regions), 1):
            if is_over.wait(0.005):
                return
            writer.produce(f"{name}-orders", str(amount), customer)
            amounts[regions[customer]].append(amount)

    with contextlib.ExitStack() as stack:

        def start():
            return stack.enter_context(
                application(name, "Totals", cluster.bootstrap, name, tmp_path)
            )

        def catch_up():
            reader.wait_for(sum(map(len, list(amounts.values()))) + 100, streams)

        streams, reader = start(), stack.enter_context(Reader(cluster, f"{name}-totals"))
        orders = threading.Thread(target=order)
        orders.start()
        stack.callback(is_over.set)
        for node in cluster.nodes:
            catch_up()
            cluster.kill(node)
            if node != max(cluster.nodes):
                streams.kill()
                streams = start()
            catch_up()
            cluster.heal()
        is_over.set()
        orders.join()
        assert writer.flush(PATIENCE_S) == 0
        reader.wait_for(sum(map(len, amounts.values())), streams)

    totals = defaultdict(list)
    for message in reader.messages:
        totals[message.key().decode()].append(tuple(map(int, message.value().split())))
    for region, expected in amounts.items():
        counts, sums = zip(*totals[region], strict=True)
        assert list(counts) == list(range(1, len(expected) + 1))
        assert sorted(b - a for a, b in itertools.pairwise((0, *sums))) == expected


def test_a_connect_worker_copies_a_file_exactly_once_across_its_own_death(cluster, topic, tmp_path):
    url, name = f"http://{HOST}:{free_port()}", topic.name
    converter = "org.apache.kafka.connect.storage.StringConverter"
    settings = {
        "bootstrap.servers": cluster.bootstrap,
        "group.id": name,
        "listeners": url,
        "key.converter": converter,
        "value.converter": converter,
        "exactly.once.source.support": "enabled",
        # These only save time.
        "plugin.discovery": "service_load",
        "offset.flush.interval.ms": 200,
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 1000,
        "scheduled.rebalance.max.delay.ms": 0,
    } | {f"{kind}.storage.topic": f"{name}-{kind}" for kind in ("config", "offset", "status")}
    properties, source, sink = (tmp_path / each for each in ("worker.properties", "in", "out"))
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    lines = [f"line {number}" for number in range(200)]

    def start():
        return application(name, "org.apache.kafka.connect.cli.ConnectDistributed", properties)

    def append(some):
        with source.open("a") as file:
            file.writelines(f"{line}\n" for line in some)

    def create(worker, kind, config):
        worker.assert_running()
        body = json.dumps({"connector.class": f"FileStream{kind}"} | config).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/connectors/{kind}/config", body, headers)
        request.method = "PUT"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(urllib.error.URLError), direct.open(request):
            return True

    with Reader(cluster, name) as reader:
        append(lines[:100])
        with start() as worker:
            config = {"file": str(source), "topic": name, "exactly.once.support": "required"}
            wait_for("a source connector", lambda: create(worker, "Source", config))
            reader.wait_for(100, worker)
        append(lines[100:])
        with start() as worker:
            reader.wait_for(len(lines), worker)
            config = {"file": str(sink), "topics": name}
            config["consumer.override.isolation.level"] = "read_committed"
            wait_for("a sink connector", lambda: create(worker, "Sink", config))
            wait_for("the copy", lambda: sink.exists() and set(lines) <= set(read_lines(sink)))
        reader.count()
    assert sorted(message.value().decode() for message in reader.messages) == sorted(lines)
    assert sorted(read_lines(sink)) == sorted(lines)


def read_lines(path):
    return path.read_text().splitlines()


def test_mirror_maker_moves_topics_and_groups_from_kafka_as_the_guide_says(cluster, name, tmp_path):
    with Kafka(name, 1) as kafka:
        Topic(kafka, name)
        resource = {"ResourceType": 2, "ResourceName": name}
        setting = {"Name": "retention.ms", "Value": "86400000"}
        kafka.ask("AlterConfigs", 2, {"Resources": [resource | {"Configs": [setting]}]})
        writer = producer(kafka, **{"transactional.id": name})
        writer.init_transactions(PATIENCE_S)
        for end in (writer.abort_transaction, writer.commit_transaction):
            writer.begin_transaction()
            for number in range(120):
                value, headers = f"{end.__name__} {number}", [("number", str(number))]
                writer.produce(name, value, str(number), number % len(PARTITIONS), headers=headers)
            writer.flush(PATIENCE_S)
            end(PATIENCE_S)

        # The group has read each partition but for its last record.
        with Reader(kafka, name) as original:
            wait_for("the records", lambda: original.count() == 120)
        unread = {message.partition(): message for message in original.messages}
        places = [
            {"PartitionIndex": partition, "CommittedOffset": message.offset()}
            for partition, message in unread.items()
        ]
        commit = {"GroupId": name, "Topics": [{"Name": name, "Partitions": places}]}
        coordinator(kafka, name)
        wait_for("a commit", lambda: kafka.ask("OffsetCommit", 8, commit) and offsets(kafka, name))

        (settings,) = re.findall(r"(?s)```text\n(clusters = .*?)```", GUIDE.read_text())
        for example, address in [
            ("kafka-1:9092", kafka.bootstrap),
            ("plait-1:9092", cluster.bootstrap),
            ("127.0.0.1:8083", f"{HOST}:{free_port()}"),
        ]:
            settings = settings.replace(example, address)
        properties = tmp_path / "mirror.properties"
        properties.write_text(settings + "plugin.discovery = service_load\n")
        with (
            application(name, "org.apache.kafka.connect.mirror.MirrorMaker", properties) as mirror,
            contextlib.ExitStack() as stack,
        ):
            wait_for(name, lambda: mirror.assert_running() or describe(cluster, name)["Partitions"])
            copy = stack.enter_context(Reader(cluster, name))
            copy.wait_for(120, mirror)
            assert contents(copy) == contents(original)
            wait_for("the group's offsets", lambda: len(offsets(cluster, name)) == len(PARTITIONS))

    # MirrorMaker's offsets may lag, but never pass a record that is unread.
    places = {message.key(): message.offset() for message in copy.messages}
    for partition, offset in offsets(cluster, name).items():
        assert 0 < offset <= places[unread[partition].key()]
    request = {"Resources": [resource | {"ConfigurationKeys": ["retention.ms"]}]}
    (described,) = cluster.ask("DescribeConfigs", 4, request)["Results"]
    assert described["Configs"][0]["Value"] == setting["Value"]


def contents(reader):
    in_order = sorted(reader.messages, key=lambda message: (message.partition(), message.offset()))
    return [(it.partition(), it.key(), it.value(), it.headers(), it.timestamp()) for it in in_order]
