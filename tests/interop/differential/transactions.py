"""Conversations about transactions, by older clients and by those of KIP-890."""

from differential.batches import batch, patched
from differential.records import PARTITIONS, TIMEOUT_MS, fetch_place, with_ids
from harness.waiting import wait_for

# No transaction runs out of time in a conversation.
TRANSACTION_MS = 900_000
CONCURRENT_TRANSACTIONS = 51
ATTRIBUTES, TRANSACTIONAL = 21, 0x10
# The versions from which a client follows KIP-890.
MODERN = {"Produce": 12, "TxnOffsetCommit": 5, "EndTxn": 5}


class Producer:
    def __init__(self, talk, suffix, topic, is_modern):
        self.talk, self.topic, self.is_modern = talk, topic, is_modern
        self.id, self.group = f"{talk.name}-{suffix}", f"{talk.name}-group"
        self.init()

    def version(self, api):
        bounds = {"least": MODERN[api]} if self.is_modern else {"below": MODERN[api]}
        return self.talk.version(api, **bounds)

    def identity(self):
        return {"TransactionalId": self.id, "ProducerId": self.pid, "ProducerEpoch": self.epoch}

    def impostor(self):
        return self.identity() | self.talk.pick(
            {"ProducerEpoch": self.epoch + 5},
            {"ProducerId": 1 << 40},
            {"TransactionalId": f"{self.id}-unknown"},
        )

    def settle(self):
        def is_settled(side):
            reply = side.ask("DescribeTransactions", 0, {"TransactionalIds": [self.id]})
            return "Prepare" not in reply["TransactionStates"][0]["TransactionState"]

        self.talk.wait_on_both("the markers", is_settled)

    def init(self, held=None):
        request = {"TransactionalId": self.id, "TransactionTimeoutMs": TRANSACTION_MS}
        request |= held or {}
        version = self.talk.version("InitProducerId", least=3 if held else 0)
        reply = self.talk.ask("InitProducerId", request, version)
        while reply["ErrorCode"] == CONCURRENT_TRANSACTIONS:
            self.settle()
            reply = self.talk.pair.kafka.ask("InitProducerId", version, request)
        if reply["ErrorCode"] == 0:
            self.pid, self.epoch = reply["ProducerId"], reply["ProducerEpoch"]
            self.sequences, self.added = [0] * PARTITIONS, set()

    def add(self, identity, partitions):
        request = identity | {"Topics": [{"Name": self.topic, "Partitions": partitions}]}
        self.talk.ask("AddPartitionsToTxn", {f"V3AndBelow{k}": v for k, v in request.items()})

    def send(self, identity, partition):
        sequence = identity["ProducerId"], identity["ProducerEpoch"], self.sequences[partition]
        records = patched(batch(self.talk, sequence, 2), ATTRIBUTES, ">h", TRANSACTIONAL)
        data = [{"Name": self.topic, "PartitionData": [{"Index": partition, "Records": records}]}]
        request = {"Acks": -1, "TimeoutMs": TIMEOUT_MS, "TopicData": with_ids(self.talk, data)}
        request["TransactionalId"] = identity["TransactionalId"]
        reply = self.talk.ask("Produce", request, self.version("Produce"))
        if reply["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0:
            self.sequences[partition] += 2
            self.added.add(partition)

    def write(self):
        partition = self.talk.random.randrange(PARTITIONS)
        if not self.is_modern:
            self.add(self.identity(), [partition])
        self.send(self.identity(), partition)

    def stage(self, identity, member=None):
        place = {
            "PartitionIndex": self.talk.mostly(self.talk.random.randrange(PARTITIONS), 9),
            "CommittedOffset": self.talk.random.randrange(100),
            "CommittedMetadata": self.talk.pick("", "note", None),
        }
        topics = with_ids(self.talk, [{"Name": self.topic, "Partitions": [place]}])
        request = identity | {"GroupId": self.group, "Topics": topics} | (member or {})
        self.talk.ask("TxnOffsetCommit", request, self.version("TxnOffsetCommit"))

    def commit_offset(self):
        if not self.is_modern:
            self.talk.ask("AddOffsetsToTxn", self.identity() | {"GroupId": self.group})
        stranger = {"MemberId": "stranger", "GenerationIdOrMemberEpoch": 3}
        self.stage(self.identity(), self.talk.mostly(None, stranger))

    def finish(self, identity, commits):
        request = identity | {"Committed": commits}
        reply = self.talk.ask("EndTxn", request, self.version("EndTxn"))
        self.settle()
        return reply

    def end(self):
        before = self.identity()
        reply = self.finish(before, self.talk.chance(0.6))
        if reply["ErrorCode"] == 0:
            self.added = set()
            if self.is_modern:
                self.epoch, self.sequences = reply["ProducerEpoch"], [0] * PARTITIONS
            if self.talk.chance(0.4):
                self.finish(before, self.talk.chance(0.5))
            if self.talk.chance(0.3):
                self.send(before, 0)

    def misbehave(self):
        talk, impostor = self.talk, self.impostor()
        unopened = [each for each in range(PARTITIONS) if each not in self.added]
        timeout = {"TransactionTimeoutMs": talk.pick(0, -1, TRANSACTION_MS + 1)}
        talk.pick(
            lambda: self.add(impostor, [0]),
            lambda: self.add(self.identity(), [0, 9]),
            lambda: talk.ask("AddOffsetsToTxn", impostor | {"GroupId": self.group}),
            lambda: self.stage(impostor),
            lambda: self.finish(impostor, talk.chance(0.5)),
            lambda: unopened and self.send(impostor, unopened[0]),
            lambda: talk.ask("InitProducerId", {"TransactionalId": self.id} | timeout),
        )()

    def restart(self):
        self.init(self.talk.pick(None, self.identity()))


def inspect(talk, topic, producers):
    isolation = {"IsolationLevel": talk.mostly(1, 0)}
    wanted = [{"Topic": topic, "Partitions": list(map(fetch_place, range(PARTITIONS)))}]
    talk.ask("Fetch", isolation | {"Topics": with_ids(talk, wanted, "Topic")})
    ends = [{"PartitionIndex": each, "Timestamp": -1} for each in range(PARTITIONS)]
    request = {"ReplicaId": -1, "Topics": [{"Name": topic, "Partitions": ends}]}
    talk.ask("ListOffsets", isolation | request, talk.version("ListOffsets", least=2))
    places = [{"Name": topic, "PartitionIndexes": list(range(PARTITIONS))}]
    group = {"GroupId": producers[0].group, "Topics": with_ids(talk, places)}
    request = group | {"Topics": places, "Groups": [group], "RequireStable": talk.chance(0.7)}
    talk.ask("OffsetFetch", request, talk.version("OffsetFetch", least=7))

    places = [{"Name": talk.mostly(topic, f"{topic}-unknown"), "PartitionIndexes": [0, 1, 9]}]
    talk.ask("DescribeProducers", {"Topics": places})
    ids = [producer.id for producer in producers]
    talk.ask("DescribeTransactions", {"TransactionalIds": talk.mostly(ids, ["unknown"], [""])})
    filters = {
        "StateFilters": talk.pick([], [], ["Ongoing"], ["CompleteAbort", "Dead", "nonsense"]),
        "ProducerIdFilters": talk.mostly([], [producers[0].pid], [1 << 40]),
        "DurationFilter": talk.mostly(-1, TRANSACTION_MS),
        "TransactionalIdPattern": talk.pick(None, "", f"{talk.name}-a", ".*-b", "-b", "("),
    }
    talk.ask("ListTransactions", filters)


def transactions(talk):
    # Markers are years later than the records, and Kafka's Fetch stops at the end of a segment.
    topic = talk.create_topic("a", PARTITIONS, {"segment.ms": str(1 << 50)})
    producers = [Producer(talk, "a", topic, False), Producer(talk, "b", topic, True)]
    talk.ask("FindCoordinator", {"Key": "a", "CoordinatorKeys": ["a", "b"], "KeyType": 1})
    # Kafka orders two transactions' offsets by when they were staged, so each has its own group.
    producers[1].group += "-b"
    for _ in range(130):
        own = talk.pick(*producers)
        steps = own.write, own.write, own.commit_offset, own.end, own.end, own.misbehave
        talk.pick(*steps, talk.mostly(own.write, own.restart))()
        if talk.chance(0.25):
            inspect(talk, topic, talk.random.sample(producers, 2))
    for own in producers:
        own.init()
    for side in talk.pair.sides:
        side.ask("DeleteGroups", 2, {"GroupsNames": [own.group for own in producers]})


def await_coordinators(side):
    """Kafka makes its topic of transactions on first use."""
    request = {"TransactionalIds": list(map(str, range(100)))}

    def are_loaded():
        side.ask("FindCoordinator", 3, {"Key": "any", "KeyType": 1})
        states = side.ask("DescribeTransactions", 0, request)["TransactionStates"]
        return {state["ErrorCode"] for state in states} == {105}

    wait_for("the transaction coordinators", are_loaded)
