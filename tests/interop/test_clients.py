"""What every client must be able to do."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.agents import CLIENTS, Agent, RefusedError
from harness.processes import run
from harness.topics import PARTITIONS, describe
from harness.waiting import wait_for

BATCH = 120


def each_client(lacking=None):
    able = [client for client in CLIENTS if lacking not in client.lacks]
    return pytest.mark.parametrize("client", able, ids=lambda client: client.name)


@pytest.fixture
def agent(name, client, cluster):
    with Agent(name, client, cluster.bootstrap) as agent:
        yield agent
    assert not agent.errors


def assert_stored_as_acknowledged(agent, topic, once=True):
    stored = topic.records()
    keys = [str(number) for number in range(agent.produced)]
    assert agent.acknowledged.keys() == {record.key for record in stored} == set(keys)
    for record in stored:
        assert (record.value, record.header) == (record.key * 40, topic.name)
    key_at = {(record.partition, record.offset): record.key for record in stored}
    for key, place in agent.acknowledged.items():
        assert not place or key_at[place] == key
    if once:
        assert len(stored) == len(keys)
        assert stored == sorted(stored, key=lambda record: (record.partition, int(record.key)))
    return stored


def wait_for_commit(agent, topic, group):
    ends = topic.ends()
    agent.wait_for(f"{group} to commit {ends}", lambda: topic.committed(group) == ends)


def wait_for_shares(agent, *members):
    def shared():
        shares = [agent.owned[member] for member in members]
        even = {len(share) for share in shares} == {len(PARTITIONS) // len(members)}
        return even and sorted(itertools.chain(*shares)) == list(PARTITIONS)

    agent.wait_for(f"{members} to share the partitions", shared)


@each_client()
def test_records_come_back_as_sent_in_every_codec(client, agent, topic):
    for codec in client.codecs:
        agent.produce(topic, BATCH, codec)
    stored = assert_stored_as_acknowledged(agent, topic)
    # A client that doubts the broker stops compressing, and says nothing.
    assert topic.codecs() == set(client.codecs)

    agent.ask("join", "reader", topic.name, topic.name, "eager")
    agent.wait_for("every record", lambda: len(agent.consumed["reader"]) >= len(stored))
    assert sorted(agent.consumed["reader"], key=lambda record: record.partition) == stored


@pytest.mark.parametrize(
    ("client", "strategy"),
    [(client, strategy) for client in CLIENTS for strategy in client.strategies],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_group_reads_each_record_once_as_members_come_and_go(agent, topic, strategy):
    group = topic.name

    def share_a_batch(*members):
        wait_for_shares(agent, *members)
        before = {member: len(agent.consumed[member]) for member in members}
        agent.produce(topic, BATCH)
        agent.wait_for(
            "the batch", lambda: sum(map(len, agent.consumed.values())) >= agent.produced
        )
        for member in members:
            read = agent.consumed[member][before[member] :]
            assert {record.partition for record in read} == agent.owned[member]
        wait_for_commit(agent, topic, group)

    agent.ask("join", "first", group, topic.name, strategy)
    share_a_batch("first")
    agent.ask("join", "second", group, topic.name, strategy)
    share_a_batch("first", "second")
    agent.ask("leave", "first")
    share_a_batch("second")
    agent.ask("leave", "second")
    assert sorted(agent.consumed["first"] + agent.consumed["second"]) == topic.records()


@each_client(lacking="create-topic")
def test_a_topic_is_created_changed_and_deleted(cluster, agent, name):
    def everywhere(what, holds):
        wait_for(what, lambda: all(holds(describe(cluster, name, node)) for node in cluster.nodes))

    agent.ask("create-topic", name, 2, "retention.ms", 86400000)
    everywhere("two partitions", lambda topic: len(topic["Partitions"]) == 2)
    assert agent.ask("count-partitions", name) == ["2"]
    assert agent.ask("get-setting", name, "retention.ms") == ["86400000"]
    with pytest.raises(RefusedError, match=r"(?i)exist"):
        agent.ask("create-topic", name, 2, "retention.ms", 86400000)

    agent.ask("set-setting", name, "retention.ms", 3600000)
    wait_for("the setting", lambda: agent.ask("get-setting", name, "retention.ms") == ["3600000"])
    agent.ask("add-partitions", name, 5)
    everywhere("five partitions", lambda topic: len(topic["Partitions"]) == 5)
    agent.ask("delete-topic", name)
    everywhere("no topic", lambda topic: topic["ErrorCode"] == 3)


@each_client(lacking="create-topic")
def test_a_group_is_listed_described_and_deleted(client, agent, topic):
    group = topic.name
    agent.produce(topic, BATCH)
    agent.ask("join", "reader", group, topic.name, "eager")
    wait_for_commit(agent, topic, group)
    assert group in agent.ask("list-groups")
    assert agent.ask("describe-group", group) == ["stable", "1"]
    assert agent.ask("sum-offsets", group, topic.name) == [str(BATCH)]

    agent.ask("leave", "reader")
    wait_for("an empty group", lambda: agent.ask("describe-group", group) == ["empty", "0"])
    if "delete-group" not in client.lacks:
        agent.ask("delete-group", group)
        assert group not in agent.ask("list-groups")
        assert topic.committed(group) == {}


def test_kcat_lists_metadata_and_finds_offsets(cluster, topic):
    kcat = ["kcat", "-b", cluster.bootstrap, "-m", "30"]
    listed = json.loads(run([*kcat, "-L", "-J", "-t", topic.name]).stdout)
    assert {broker["name"] for broker in listed["brokers"]} == set(cluster.bootstrap.split(","))
    partitions = listed["topics"][0]["partitions"]
    assert [len(partition["replicas"]) for partition in partitions] == [3] * len(PARTITIONS)

    run([*kcat, "-P", "-t", topic.name, "-p", "1"], stdin="a\nb\nc\n")
    for time, offset in [(-2, 0), (-1, 3), (1, 0)]:
        found = run([*kcat, "-Q", "-t", f"{topic.name}:1:{time}"]).stdout
        assert found == f"{topic.name} [1] offset {offset}\n"


# This stays last. A node takes its coordinators back ten seconds after it has come back, and
# several clients' admin calls fail if a coordinator moves under them.
@each_client()
def test_nothing_is_lost_when_the_leader_and_coordinator_is_killed(client, cluster, agent, topic):
    group, victim = topic.group_led_from_a_leader()
    agent.ask("join", "reader", group, topic.name, "eager")
    stop = threading.Event()

    def write():
        while not stop.is_set():
            agent.produce(topic, BATCH)

    def wait_for_keys(count):
        agent.wait_for(f"{count} keys", lambda: writer.done() or agent.produced >= count)

    with ThreadPoolExecutor() as pool:
        wait_for_shares(agent, "reader")
        writer = pool.submit(write)
        try:
            wait_for_keys(3 * BATCH)
            cluster.kill(victim)
            wait_for_keys(agent.produced + 3 * BATCH)
        finally:
            stop.set()
        writer.result()

    stored = set(assert_stored_as_acknowledged(agent, topic, once=client.idempotent))
    agent.wait_for("every record", lambda: set(agent.consumed["reader"]) >= stored)
    assert set(agent.consumed["reader"]) == stored
    wait_for_commit(agent, topic, group)
