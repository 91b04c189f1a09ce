"""Stock clients and tools, by TLS and SASL."""

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from harness.agents import Agent, Client, RefusedError, go
from harness.clusters import Plait
from harness.processes import kafka_program, run
from harness.secured import PASSWORD, SecuredPlait
from harness.topics import Topic
from harness.waiting import PATIENCE_S, wait_for
from test_kafka_tools import TOOLS

SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def shared_cluster(system):
    if system is not Plait:
        pytest.skip("it is set up by Plait's own commands")
    with SecuredPlait("security", 3) as cluster:
        cluster.cli("user", "create", "ann", "--password-stdin", stdin=PASSWORD)
        yield cluster


@pytest.fixture
def topic(cluster, name):
    """One that `ann` may read and write, in a group of the same name."""
    cluster.cli("acl", "allow", "ann", "read,write", "--topic", name, "--group", name)
    return Topic(cluster, name)


def librdkafka(cluster, mechanism, password=PASSWORD):
    return {
        "bootstrap.servers": cluster.bootstrap,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(cluster.secure / "ca.pem"),
        "sasl.mechanism": mechanism,
        "sasl.username": "ann",
        "sasl.password": password,
    }


@pytest.mark.parametrize("mechanism", [*SCRAM, "PLAIN"])
def test_librdkafka_does_what_its_rules_allow(cluster, topic, mechanism):
    settings, errors = librdkafka(cluster, mechanism), []
    producer = Producer(settings | {"enable.idempotence": True})
    for name in (topic.name, "forbidden"):
        producer.produce(name, b"hello", on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(PATIENCE_S) == 0
    assert [error and error.code() for error in errors] == [
        *(None, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    ]
    consumer = Consumer(settings | {"group.id": topic.name, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic.name])
    assert consumer.poll(PATIENCE_S).value() == b"hello"
    consumer.commit(asynchronous=False)
    consumer.close()


def test_librdkafka_is_told_that_its_password_is_wrong(cluster):
    errors = []
    admin = AdminClient(librdkafka(cluster, SCRAM[0], "wrong") | {"error_cb": errors.append})

    def is_told():
        admin.poll(0.1)
        return any("name or password is wrong" in error.str() for error in errors)

    with pytest.raises(KafkaException):
        admin.list_topics(timeout=3)
    wait_for("the refusal", is_told)


@pytest.mark.parametrize("mechanism", SCRAM)
def test_franz_go_does_what_its_rules_allow(cluster, topic, mechanism, monkeypatch):
    monkeypatch.setenv("AGENT_SASL", f"{mechanism} ann {PASSWORD}")
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.secure / "ca.pem"))
    with Agent(topic.name, Client("franz-go", go("franz-go")), cluster.bootstrap) as agent:
        agent.produce(topic, 100)
        agent.ask("join", "reader", topic.name, topic.name, "broker")
        agent.wait_for("every record", lambda: len(agent.consumed["reader"]) == 100)
        with pytest.raises(RefusedError, match="AUTHORIZATION_FAILED"):
            agent.ask("produce", "forbidden", "none", 0, 1)


def test_kafkas_tools_make_a_user_whom_the_java_client_signs_in_as(cluster, name, tmp_path):
    admin, own = cluster.secure / "admin.properties", tmp_path / "bob.properties"
    own.write_text(admin.read_text().replace('"admin"', '"bob"').replace("-256", "-512"))
    tools = TOOLS | {"acls": "org.apache.kafka.tools.AclCommand"}

    def tool(line, properties=admin, stdin="", check=True):
        program, *arguments = line.split()
        common = ["--bootstrap-server", cluster.bootstrap, "--command-config", properties]
        return run(kafka_program(tools[program], *common, *arguments), stdin, check)

    Topic(cluster, name)
    bob = "configs --entity-type users --entity-name bob"
    tool(f"{bob} --alter --add-config SCRAM-SHA-512=[password={PASSWORD}]")
    tool(f"{bob} --alter --add-config producer_byte_rate=1048576")
    assert "SCRAM-SHA-512=iterations=4096" in tool(f"{bob} --describe").stdout
    assert "1.0MiB/s" in cluster.cli("quota", "list")
    roles = f"--producer --consumer --topic {name} --group {name}"
    tool(f"acls --add --allow-principal User:bob {roles}")
    assert name in cluster.cli("acl", "list", "bob")

    tool(f"console-producer --topic {name}", own, "hello\n")
    reading = f"console-consumer --topic {name} --group {name} --from-beginning --max-messages 1"
    assert "hello" in tool(reading, own).stdout.split()
    refused = tool(f"topics --delete --topic {name}", own, check=False)
    assert "TopicAuthorizationException" in refused.stdout + refused.stderr
