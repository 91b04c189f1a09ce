"""Plait's replies are Kafka's, but for the differences that its manual lists."""

import dataclasses
import functools
from pathlib import Path

import pytest

from differential import admin, groups, records, security, shares, transactions
from differential.batches import batch
from differential.conversation import Conversation, Pair, served
from differential.deliberate import DELIBERATE
from differential.translation import rewrite
from harness.clusters import Kafka, Plait
from harness.schema import schema
from harness.secured import PASSWORD, SecuredKafka, SecuredPlait

SCRIPTS = [
    *(security.without_authentication, security.credentials, security.quotas),
    *(admin.cluster, admin.topics, admin.settings),
    *(records.records, records.idempotence, records.topic_rules, records.fetch_sessions),
    *(groups.offsets, groups.classic_group, groups.consumer_group),
    transactions.transactions,
    *(shares.share_group, shares.share_records),
]
MANUAL = Path(__file__).parents[2] / "docs/kafka-compatibility.md"


def seeds(config):
    bounds = config.getoption("seeds").split("-")
    return range(int(bounds[0]), int(bounds[-1]) + 1)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", seeds(metafunc.config))


@pytest.fixture(scope="module")
def pair():
    with Kafka("differential", 1) as kafka, Plait("differential", 1) as plait:
        for side in kafka, plait:
            transactions.await_coordinators(side)
        yield Pair(kafka, plait)


@pytest.fixture(scope="module")
def secured_pair():
    with SecuredKafka("rules", 1) as kafka, SecuredPlait("rules", 1) as plait:
        plait.cli("user", "create", "ann", "--password-stdin", stdin=PASSWORD)
        yield Pair(kafka, plait)


@functools.cache
def play(pair, script, seed):
    talk = Conversation(pair, f"{script.__name__.replace('_', '-')}-{seed}")
    try:
        script(talk)
    finally:
        talk.clean_up()
    return talk.exchanges


@pytest.fixture
def every_exchange(pair, pytestconfig):
    played = (play(pair, script, seed) for script in SCRIPTS for seed in seeds(pytestconfig))
    return [exchange for exchanges in played for exchange in exchanges]


def unexcused(exchanges):
    return [
        difference
        for exchange in exchanges
        for difference in exchange.differences()
        if not any(rule.excuses(difference) for rule in DELIBERATE)
    ]


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_replies_agree(pair, script, seed):
    if found := unexcused(play(pair, script, seed)):
        first = "\n".join(map(str, found[:10]))
        pytest.fail(f"{len(found)} differences, beginning with:\n{first}", pytrace=False)


@pytest.mark.parametrize("script", [security.rules, security.decisions])
def test_the_replies_agree_under_rules(secured_pair, script, seed):
    test_the_replies_agree(secured_pair, script, seed)


def test_every_advertised_version_is_compared(pair, every_exchange):
    apis = {exchange.api for exchange in every_exchange}
    assert {schema(f"{api}Request")["apiKey"] for api in apis} == pair.versions.keys()
    wanted = {(api, version) for api in apis for version in served(pair, api)}
    assert not wanted - {(exchange.api, exchange.version) for exchange in every_exchange}


@pytest.mark.parametrize("rule", DELIBERATE, ids=lambda rule: rule.subject)
def test_a_deliberate_difference_is_in_the_manual_and_still_occurs(rule, every_exchange):
    assert f"\n| {rule.subject} |" in MANUAL.read_text()
    assert any(rule.excuses(each) for exchange in every_exchange for each in exchange.differences())


def test_a_record_that_only_plait_has_is_noticed(pair):
    talk = Conversation(pair, "smuggling")
    topic = talk.create_topic("a", records.PARTITIONS)
    data = [{"Name": topic, "PartitionData": [{"Index": 0, "Records": batch(talk)}]}]
    pair.plait.ask("Produce", 9, {"Acks": -1, "TimeoutMs": 60_000, "TopicData": data})
    records.read_all(talk, topic)
    talk.clean_up()
    fields = {difference.path.split(".")[-1] for difference in unexcused(talk.exchanges)}
    assert fields == {"HighWatermark", "LastStableOffset", "Records"}


def test_a_wrong_error_code_is_noticed_in_any_reply(every_exchange):
    def spoil(field, value):
        return value + 1000 if field == "ErrorCode" else value

    for exchange in every_exchange:
        kafka, _ = exchange.replies
        if (spoiled := rewrite(kafka, spoil)) != kafka:
            assert unexcused([dataclasses.replace(exchange, replies=[kafka, spoiled])]), exchange
