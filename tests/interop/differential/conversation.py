"""One seeded sequence of requests, sent to both systems."""

import contextlib
import itertools
import random
from dataclasses import dataclass
from uuid import UUID

from differential.comparison import Difference, compare
from differential.translation import CLOSED, Ids, plain
from harness.schema import schema, within
from harness.topics import coordinator, describe
from harness.waiting import wait_for

TOPIC = 2
CHANGES_METADATA = {
    *("CreateAcls", "DeleteAcls", "AlterUserScramCredentials", "AlterClientQuotas"),
    *(
        "CreateTopics",
        "DeleteTopics",
        "CreatePartitions",
        "AlterConfigs",
        "IncrementalAlterConfigs",
    ),
}


class Pair:
    """A Kafka node and a Plait node."""

    def __init__(self, kafka, plait):
        self.kafka, self.plait = self.sides = kafka, plait
        self.marks = itertools.count(1)
        self.versions = {
            api["ApiKey"]: range(api["MinVersion"], api["MaxVersion"] + 1)
            for api in plait.ask("ApiVersions", 0, {})["ApiKeys"]
        }
        shape = {"Name": "mark", "NumPartitions": 1, "ReplicationFactor": 1}
        for side in self.sides:
            side.ask("CreateTopics", 7, {"Topics": [shape]})
        self.first_epoch = describe(plait, "mark")["Partitions"][0]["LeaderEpoch"]
        unnamed = {"TransactionalId": None}
        wait_for("producer ids", lambda: kafka.ask("InitProducerId", 0, unnamed)["ErrorCode"] == 0)
        for side, group in itertools.product(self.sides, map(str, range(100))):
            coordinator(side, group)
            wait_for("a coordinator", lambda s=side, g=group: self._is_loaded(s, g))

    @staticmethod
    def _is_loaded(side, group):
        return side.ask("OffsetFetch", 7, {"GroupId": group, "Topics": None})["ErrorCode"] == 0

    def let_kafka_catch_up(self):
        """Kafka's broker acts on a change after the reply. Plait must not need this.

        It shows each change first and then applies it, one after another. So once a second mark
        shows, all that came before the first has been applied.
        """
        mark = {"ResourceType": TOPIC, "ResourceName": "mark"}
        with self.kafka.connect() as kafka:

            def shown():
                request = {"Resources": [mark | {"ConfigurationKeys": ["segment.ms"]}]}
                (result,) = kafka.ask("DescribeConfigs", 4, request)["Results"]
                return [setting["Value"] for setting in result["Configs"]]

            for value in (f"{next(self.marks)}000000" for _ in range(2)):
                change = mark | {"Configs": [{"Name": "segment.ms", "Value": value}]}
                kafka.ask("AlterConfigs", 2, {"Resources": [change]})
                wait_for("Kafka to catch up", lambda value=value: shown() == [value])


@dataclass
class Exchange:
    api: str
    version: int
    request: dict
    connections: list
    replies: list | None = None

    def differences(self):
        found = compare(self.api, *self.replies)
        return [Difference(*each, self.version, self.request) for each in found]


class Conversation:
    """Requests are written, and replies returned, with Kafka's ids."""

    def __init__(self, pair, name):
        self.pair, self.name = pair, name
        self.random = random.Random(name)
        self.ids = Ids(pair.first_epoch)
        self.ids.pair(*(describe(side, "mark")["TopicId"] for side in pair.sides))
        self.topic_ids = {}
        self.exchanges = []
        self.decks = {}

    def pick(self, *options):
        return self.random.choice(options)

    def mostly(self, usual, *odd):
        """`usual`, but for one time in six."""
        return self.pick(*odd) if self.chance(1 / 6) else usual

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, options, least=1, most=3):
        """Different ones."""
        return self.random.sample(
            list(options), self.random.randint(least, min(most, len(options)))
        )

    def version(self, api, least=0, below=1000):
        """Deals each version once before any comes again."""
        deck = self.decks.setdefault((api, least, below), [])
        if not deck:
            deck += [version for version in served(self.pair, api) if least <= version < below]
            self.random.shuffle(deck)
        return deck.pop()

    def topic_id(self, name):
        return self.topic_ids.get(name) or UUID(int=random.Random(name).getrandbits(128))

    def create_topic(self, suffix, partitions, settings=None):
        name = f"{self.name}-{suffix}"
        configs = [{"Name": key, "Value": value} for key, value in (settings or {}).items()]
        shape = {"Name": name, "NumPartitions": partitions, "ReplicationFactor": 1}
        (created,) = self.ask("CreateTopics", {"Topics": [shape | {"Configs": configs}]}, 7)[
            "Topics"
        ]
        assert created["ErrorCode"] == 0
        return name

    def ask(self, api, request, version=None):
        return self.finish(self.begin(api, request, version))[0]

    def begin(self, api, request, version=None, connections=None):
        """Sends a request whose reply may wait for another request."""
        version = self.version(api) if version is None else version
        connections = connections or [side.connect() for side in self.pair.sides]
        for connection, sent in zip(
            connections, (request, self.ids.for_plait(request)), strict=True
        ):
            connection.send(api, version, sent)
        return Exchange(api, version, request, connections)

    def finish(self, *exchanges):
        for exchange in exchanges:
            exchange.replies = [self._receive(exchange, each) for each in exchange.connections]
            if CLOSED not in exchange.replies:
                self.ids.learn(exchange.api, *exchange.replies)
            if exchange.api in CHANGES_METADATA:
                self.pair.let_kafka_catch_up()
        answers = [exchange.replies[0] for exchange in exchanges]
        for exchange in exchanges:
            kafka, plait = exchange.replies
            self._note_topics(exchange, kafka)
            plait = self.ids.from_plait(plait)
            exchange.replies = [
                plain(exchange.api, kafka, self.pair.kafka.ports[1], 0),
                plain(exchange.api, plait, self.pair.plait.ports[1], self.pair.first_epoch),
            ]
            self.exchanges.append(exchange)
        return answers

    @staticmethod
    def _receive(exchange, connection):
        with connection, contextlib.suppress(ConnectionError):
            return connection.receive(exchange.api, exchange.version)
        return CLOSED

    def _note_topics(self, exchange, reply):
        if (
            exchange.api != "CreateTopics"
            or reply == CLOSED
            or exchange.request.get("validateOnly")
        ):
            return
        for name in (topic["Name"] for topic in reply["Topics"] if topic["ErrorCode"] == 0):
            # Older versions do not give the id.
            ids = [describe(side, name)["TopicId"] for side in self.pair.sides]
            self.ids.pair(*ids)
            self.topic_ids[name] = ids[0]

    def wait_on_both(self, what, look):
        for side in self.pair.sides:
            wait_for(what, lambda side=side: look(side))

    def clean_up(self):
        """Leaves nothing for a later conversation's listings to show."""
        for side in self.pair.sides:
            topics = side.ask("Metadata", 12, {"Topics": None})["Topics"]
            own = [topic["Name"] for topic in topics if topic["Name"].startswith(self.name)]
            side.ask("DeleteTopics", 5, {"TopicNames": own, "TimeoutMs": 60_000})
        self.pair.let_kafka_catch_up()


def served(pair, api):
    """The versions that Plait advertises, but for those of Produce that nobody serves."""
    request = schema(f"{api}Request")
    return [v for v in pair.versions[request["apiKey"]] if within(v, request["validVersions"])]
