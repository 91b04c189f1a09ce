"""Conversations about the cluster, its topics and their settings."""

from differential.conversation import TOPIC
from differential.records import TIMEOUT_MS
from harness.schema import NO_ID

BROKER = 4
DEFAULT_SHAPE = {"NumPartitions": -1, "ReplicationFactor": -1}
# Each with values that are good and values that are not.
SETTINGS = {
    "cleanup.policy": ["compact", "delete", "compact,delete", "shred"],
    "retention.ms": ["86400000", "-1", "-2", "soon", ""],
    "retention.bytes": ["1000000", "-1", "1.5"],
    "max.message.bytes": ["100000", "-1", "9999999999"],
    "message.timestamp.type": ["CreateTime", "LogAppendTime", "createtime"],
    "min.cleanable.dirty.ratio": ["0.25", "2"],
    "min.insync.replicas": ["1", "0"],
    "delete.retention.ms": ["1000", "-1", None],
    "no.such.setting": ["1"],
}


def settings_for(talk, least=1, sound=False):
    """At most one is unsound."""
    known = [name for name in SETTINGS if name != "no.such.setting"]
    chosen = {name: SETTINGS[name][0] for name in talk.some(known, least, most=2)}
    if not sound and talk.chance(0.5):
        name = talk.pick(*SETTINGS)
        chosen[name] = talk.pick(*SETTINGS[name])
    return [{"Name": name, "Value": value} for name, value in chosen.items()]


def placed(*partitions):
    return {"Assignments": [{"PartitionIndex": i, "BrokerIds": ids} for i, ids in partitions]}


def cluster(talk):
    for _ in range(14):
        software = talk.mostly("interop", "", "no spaces")
        talk.ask("ApiVersions", {"ClientSoftwareName": software, "ClientSoftwareVersion": "1.0"})
        described = {
            "EndpointType": talk.mostly(1, 2, 3),
            "IncludeClusterAuthorizedOperations": talk.chance(0.3),
        }
        talk.ask("DescribeCluster", described)
        keys = talk.some(["a", "b", "é", ""])
        wanted = {"Key": keys[0], "CoordinatorKeys": keys, "KeyType": talk.mostly(0, 9)}
        talk.ask("FindCoordinator", wanted)
        known = talk.mostly((-1, -1), (5, 0), (5, -1), (-1, 0))
        request = {"TransactionalId": talk.mostly(None, ""), "TransactionTimeoutMs": 1000}
        talk.ask("InitProducerId", request | {"ProducerId": known[0], "ProducerEpoch": known[1]})


def topics(talk):
    names = [f"{talk.name}-{suffix}" for suffix in "abcd"]

    def some_names(least=1):
        chosen = talk.some(names, least)
        return talk.mostly(chosen, chosen * 2, [*chosen, talk.pick("", "..", "a b", "x" * 250)])

    def indexes():
        return talk.some([0, 1, 2, 9])

    def create():
        sound = [
            {"NumPartitions": 3, "ReplicationFactor": talk.pick(-1, 1)},
            {"Configs": settings_for(talk, sound=True)},
            placed((0, [1]), (1, [1])),
            {},
        ]
        shapes = [DEFAULT_SHAPE | {"Name": name} | talk.pick(*sound) for name in some_names()]
        talk.ask("CreateTopics", {"Topics": shapes, "validateOnly": talk.chance(0.2)})

    def create_badly():
        fault = talk.pick(
            {"NumPartitions": talk.pick(0, -2)},
            {"ReplicationFactor": talk.pick(0, 2, -2)},
            {"Configs": settings_for(talk)},
            placed((0, talk.pick([2], [1, 1], []))),
            placed(talk.pick((0, [1]), (2, [1])), (0, [1])),
            placed((0, [1])) | {"NumPartitions": 1},
        )
        name = f"{talk.name}-{len(talk.exchanges)}"
        talk.ask("CreateTopics", {"Topics": [DEFAULT_SHAPE | {"Name": name} | fault]})

    def delete():
        def target(name):
            by_name, by_id = {"Name": name}, {"TopicId": talk.topic_id(name)}
            return talk.mostly(talk.pick(by_name, by_id), by_name | by_id)

        doomed = talk.mostly(talk.some(names, most=1), some_names())
        targets = {name: target(name) for name in doomed}
        request = {"TopicNames": doomed, "Topics": [targets[name] for name in doomed]}
        talk.ask("DeleteTopics", request | {"TimeoutMs": TIMEOUT_MS})

    def grow():
        def growth(name):
            nodes = [{"BrokerIds": talk.mostly([1], [2], [])}] * talk.pick(1, 2)
            count = talk.random.randint(0, 5)
            return {"Name": name, "Count": count, "Assignments": talk.mostly(None, nodes)}

        request = {"Topics": list(map(growth, some_names())), "ValidateOnly": talk.chance(0.2)}
        talk.ask("CreatePartitions", request | {"TimeoutMs": TIMEOUT_MS})

    def metadata():
        version = talk.version("Metadata")
        wanted = [{"Name": name, "TopicId": NO_ID} for name in some_names(least=0)]
        if version >= 12 and talk.chance(0.5):
            wanted = [{"Name": None, "TopicId": talk.topic_id(name)} for name in talk.some(names)]
        request = {
            "Topics": talk.mostly(wanted, None if version else []),
            "AllowAutoTopicCreation": talk.chance(0.5),
            "IncludeTopicAuthorizedOperations": talk.chance(0.2),
        }
        talk.ask("Metadata", request, version)

    def describe_partitions():
        # Kafka fails inside on an empty name.
        wanted = list(filter(None, some_names()))
        cursor = {
            "TopicName": talk.mostly(wanted[0], names[0]),
            "PartitionIndex": talk.mostly(1, -1, 9),
        }
        request = {
            "Topics": [{"Name": name} for name in wanted],
            "ResponsePartitionLimit": talk.pick(2000, 1, 3),
            "Cursor": talk.pick(None, cursor),
        }
        talk.ask("DescribeTopicPartitions", request)

    def visit_partitions():
        wanted = [{"Topic": name, "Partitions": indexes()} for name in talk.some(names)]
        talk.ask("DescribeLogDirs", {"Topics": wanted})
        talk.ask(
            "ElectLeaders",
            {"ElectionType": talk.pick(0, 1), "TopicPartitions": talk.mostly(wanted, None)},
        )
        wanted = [{"Name": name, "PartitionIndexes": indexes()} for name in talk.some(names)]
        talk.ask("ListPartitionReassignments", {"Topics": talk.mostly(wanted, None)})

    def reassign():
        def move(index):
            return {"PartitionIndex": index, "Replicas": talk.pick([1], None, [], [2], [1, 1])}

        wanted = [{"Name": it, "Partitions": list(map(move, indexes()))} for it in talk.some(names)]
        request = {"Topics": wanted, "AllowReplicationFactorChange": True}
        talk.ask("AlterPartitionReassignments", request | {"TimeoutMs": TIMEOUT_MS})

    for _ in range(100):
        talk.pick(
            create,
            create,
            create_badly,
            delete,
            grow,
            metadata,
            metadata,
            describe_partitions,
            visit_partitions,
            reassign,
        )()


def settings(talk):
    names = [talk.create_topic(suffix, 1) for suffix in "ab"]

    def resources():
        """None comes twice, since Kafka never answers that."""
        chosen = [(TOPIC, name) for name in talk.some(names)]
        odd = talk.pick((TOPIC, f"{talk.name}-unknown"), (TOPIC, "a b"), (BROKER, "x"))
        chosen = talk.mostly(chosen, [*chosen, odd])
        return [{"ResourceType": kind, "ResourceName": name} for kind, name in chosen]

    def describe():
        wanted = [
            each | {"ConfigurationKeys": talk.mostly(talk.some(SETTINGS, most=8), None)}
            for each in resources()
        ]
        talk.ask("DescribeConfigs", {"Resources": wanted, "IncludeSynonyms": talk.chance(0.3)})

    def alter(api, changes):
        def of(resource):
            return (
                changes() if resource["ResourceName"] in names else settings_for(talk, sound=True)
            )

        wanted = [each | {"Configs": of(each)} for each in resources()]
        talk.ask(api, {"Resources": wanted, "ValidateOnly": talk.chance(0.2)})
        describe()

    def replace():
        alter("AlterConfigs", lambda: settings_for(talk, least=0))

    def amend():
        def changes():
            chosen = [
                each | {"ConfigOperation": talk.pick(0, 0, 0, 1, 2, 3)}
                for each in settings_for(talk)
            ]
            return talk.mostly(chosen, chosen * 2)

        alter("IncrementalAlterConfigs", changes)

    def list_resources():
        talk.ask("ListConfigResources", {"ResourceTypes": talk.mostly([TOPIC], [BROKER], [99])})

    for _ in range(50):
        talk.pick(replace, amend, amend, list_resources)()
