"""Conversations about share groups."""

import contextlib

from differential.batches import batch
from differential.records import TIMEOUT_MS
from harness.waiting import wait_for

GROUP = 32
PARTITIONS = range(2)
ACCEPT, RELEASE, REJECT, RENEW = 1, 2, 3, 4
OPENING, CLOSING = 0, -1
SET, DELETE = 0, 1


class Kept:
    """A connection that outlasts an exchange, since Kafka ends a share session with it."""

    def __init__(self, connection):
        self.send, self.receive = connection.send, connection.receive

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def configure(talk, group, name, value, operation=SET):
    change = {"Name": name, "ConfigOperation": operation, "Value": value}
    resource = {"ResourceType": GROUP, "ResourceName": group, "Configs": [change]}
    talk.ask("IncrementalAlterConfigs", {"Resources": [resource]})


def describe(talk, group):
    talk.ask("ShareGroupDescribe", {"GroupIds": [group, f"{group}-unknown"]})
    talk.ask("ListGroups", {"TypesFilter": ["share"]}, 5)


def join(talk, group, topic):
    """Returns the member's epoch, once both systems have given it its partitions."""
    member = {"GroupId": group, "MemberId": "member"}
    talk.ask("ShareGroupHeartbeat", member | {"MemberEpoch": 0, "SubscribedTopicNames": [topic]})

    def assigned(side):
        (described,) = side.ask("ShareGroupDescribe", 1, {"GroupIds": [group]})["Groups"]
        (own,) = described["Members"]
        side.ask("ShareGroupHeartbeat", 1, member | {"MemberEpoch": own["MemberEpoch"]})
        return own["Assignment"]["TopicPartitions"] and own["MemberEpoch"]

    kafka, plait = (wait_for("partitions", lambda s=s: assigned(s)) for s in talk.pair.sides)
    talk.ids.member_epoch_lead = kafka - plait
    return kafka


def leave(talk, group):
    talk.ask("ShareGroupHeartbeat", {"GroupId": group, "MemberId": "member", "MemberEpoch": -1})


def share_group(talk):
    """Members, settings and offsets."""
    topic, other = (talk.create_topic(suffix, len(PARTITIONS)) for suffix in "ab")
    group, unknown = f"{talk.name}-g", f"{talk.name}-unknown"
    limit = "share.delivery.count.limit"
    for name, value in [(limit, "x"), ("share.auto.offset.reset", "soon"), ("nonsense", "1")]:
        configure(talk, group, name, value)
    for operation in (SET, DELETE):
        configure(talk, group, limit, "3", operation)
        asked = {"ResourceType": GROUP, "ResourceName": group, "ConfigurationKeys": [limit]}
        talk.ask("DescribeConfigs", {"Resources": [asked]})
        describe(talk, group)

    def alter():
        names = [topic, *talk.some([other, unknown], 0)]
        starts = [{"PartitionIndex": index, "StartOffset": 0} for index in PARTITIONS]
        topics = [{"TopicName": name, "Partitions": starts} for name in names]
        talk.ask("AlterShareGroupOffsets", {"GroupId": group, "Topics": topics})

    def forget(of, *names):
        topics = [{"TopicName": name} for name in names]
        talk.ask("DeleteShareGroupOffsets", {"GroupId": of, "Topics": topics})

    def offsets():
        named = [{"TopicName": name, "Partitions": [0, 1]} for name in (topic, unknown)]
        for topics in (None, named, None):
            talk.ask(
                "DescribeShareGroupOffsets", {"Groups": [{"GroupId": group, "Topics": topics}]}
            )

    epoch = join(talk, group, topic)
    beat = {"GroupId": group, "MemberId": "member", "MemberEpoch": epoch}
    for odd in [
        {},
        {"SubscribedTopicNames": [topic]},
        {"RackId": "rack"},
        {"MemberEpoch": epoch + 9},
        {"MemberEpoch": -3},
        {"MemberId": "stranger"},
        {"MemberId": "stranger", "MemberEpoch": -1},
        {"MemberId": ""},
        {"MemberId": "new", "MemberEpoch": 0},
        {"GroupId": ""},
        {"GroupId": unknown},
    ]:
        talk.ask("ShareGroupHeartbeat", beat | odd)
    describe(talk, group)
    alter()
    forget(group, topic)
    talk.ask("DeleteGroups", {"GroupsNames": [group]})

    leave(talk, group)
    talk.ask("ListGroups", {"TypesFilter": ["share"]}, 5)
    for index in PARTITIONS:
        produce(talk, topic, index)
    alter()
    offsets()
    forget(unknown, topic)
    forget(group, topic, unknown)
    forget(group, topic)
    for _ in range(2):
        talk.ask("DeleteGroups", {"GroupsNames": [group]})


def produce(talk, topic, index):
    data = [{"Name": topic, "PartitionData": [{"Index": index, "Records": batch(talk)}]}]
    talk.ask("Produce", {"Acks": -1, "TimeoutMs": TIMEOUT_MS, "TopicData": data}, 9)


class Worker:
    """One share session, and the records that it holds."""

    def __init__(self, talk, group, topic, name, stack):
        self.talk, self.topic_id, self.epoch = talk, talk.topic_id(topic), OPENING
        self.identity = {"GroupId": group, "MemberId": name}
        self.connections = [Kept(stack.enter_context(side.connect())) for side in talk.pair.sides]
        # The count of deliveries, by partition and offset.
        self.held = {}

    def ask(self, api, batches, version=None, **fields):
        """`batches` has the acknowledgements of each partition that is to be named."""
        named = [{"PartitionIndex": i, "AcknowledgementBatches": b} for i, b in batches.items()]
        topics = [{"TopicId": self.topic_id, "Partitions": named}] if named else []
        request = self.identity | {"ShareSessionEpoch": self.epoch, "Topics": topics} | fields
        (reply,) = self.talk.finish(self.talk.begin(api, request, version, self.connections))
        self.epoch += reply["ErrorCode"] == 0
        for answer in (each for topic in reply["Responses"] for each in topic["Partitions"]):
            for run in answer.get("AcquiredRecords", []):
                for offset in range(run["FirstOffset"], run["LastOffset"] + 1):
                    self.held[answer["PartitionIndex"], offset] = run["DeliveryCount"]

    def fetch(self, batches, wait_ms=200, **fields):
        limits = {"MaxWaitMs": wait_ms, "MinBytes": 1, "MaxRecords": 500, "BatchSize": 500}
        self.ask("ShareFetch", batches, **limits | fields)

    def verdicts(self, choices=(ACCEPT, RELEASE, REJECT)):
        """On some of what it holds. Kafka slows down for a record that is released twice."""
        batches = {}
        for index, offset in sorted(self.talk.some(self.held, 0, 6)):
            kind = self.talk.pick(*choices)
            if kind != RENEW and self.held.pop((index, offset)) > 1:
                kind = ACCEPT
            own = batches.setdefault(index, [])
            if own and own[-1]["LastOffset"] == offset - 1:
                own[-1]["LastOffset"] = offset
                own[-1]["AcknowledgeTypes"].append(kind)
            else:
                own.append(acknowledgement(offset, offset, kind))
        return batches


def acknowledgement(first, last, *kinds):
    return {"FirstOffset": first, "LastOffset": last, "AcknowledgeTypes": list(kinds)}


def misbehave(talk, worker, other):
    for api in ("ShareFetch", "ShareAcknowledge"):
        for odd in [{"ShareSessionEpoch": 99}, {"MemberId": "stranger"}, {"GroupId": None}]:
            worker.ask(api, {}, **odd)
        worker.ask(api, {0: [acknowledgement(0, 0, ACCEPT)]}, ShareSessionEpoch=OPENING)
    worker.ask("ShareFetch", {}, 2, IsRenewAck=True, MaxRecords=1)
    index, offset = talk.pick(*other.held)
    for batches in [
        {index: [acknowledgement(offset, offset, ACCEPT)]},
        {index: [acknowledgement(9000, 9000, ACCEPT)]},
        {index: [acknowledgement(5, 4, ACCEPT)]},
        {index: [acknowledgement(4, 6, ACCEPT, ACCEPT)]},
        {index: [acknowledgement(4, 4, 9)]},
        {index: [acknowledgement(4, 4, RENEW)]},
        {index: [acknowledgement(4, 6, ACCEPT), acknowledgement(2, 3, ACCEPT)]},
        {9: [acknowledgement(0, 0, ACCEPT)]},
    ]:
        worker.ask("ShareAcknowledge", batches)


def share_records(talk):
    """Two workers fetch, acknowledge, release, reject and renew."""
    topic, group = talk.create_topic("a", len(PARTITIONS)), f"{talk.name}-g"
    configure(talk, group, "share.auto.offset.reset", "earliest")
    at_once = {"Name": "share.retry.backoff.ms", "Value": "0"}
    resource = {"ResourceType": GROUP, "ResourceName": group, "Configs": [at_once]}
    talk.pair.plait.ask("IncrementalAlterConfigs", 1, {"Resources": [resource]})
    join(talk, group, topic)
    with contextlib.ExitStack() as stack:
        first, second = workers = [Worker(talk, group, topic, name, stack) for name in "ab"]
        # Kafka prepares each partition when it is first fetched, and answers for those that it has.
        for index in PARTITIONS:
            produce(talk, topic, index)
            first.fetch({index: []}, TIMEOUT_MS)
        second.fetch({index: [] for index in PARTITIONS})
        misbehave(talk, second, first)
        for _ in range(30):
            worker = talk.pick(*workers)
            match talk.random.randrange(5):
                case 0:
                    produce(talk, topic, talk.pick(*PARTITIONS))
                case 1:
                    worker.fetch({})
                case 2:
                    # Whether the same request would fetch a record that it releases is a race.
                    worker.fetch(worker.verdicts((ACCEPT, REJECT)))
                case 3 if verdicts := worker.verdicts():
                    worker.ask("ShareAcknowledge", verdicts)
                case 4 if renewals := worker.verdicts((RENEW,)):
                    api, more = talk.pick(("ShareFetch", {"MaxBytes": 0}), ("ShareAcknowledge", {}))
                    worker.ask(api, renewals, 2, IsRenewAck=True, **more)
        produce(talk, topic, 0)
        first.fetch({})
        for index, offset in list(first.held):
            if index != 0 or first.held[index, offset] > 1:
                first.ask("ShareAcknowledge", {index: [acknowledgement(offset, offset, ACCEPT)]})
        first.ask("ShareAcknowledge", {}, ShareSessionEpoch=CLOSING)
        first.fetch({})
        # Kafka may sit out the wait after a session closes, so it is shorter than a lease.
        second.fetch({}, 3000)
        second.ask("ShareFetch", second.verdicts((ACCEPT,)), ShareSessionEpoch=CLOSING)
    leave(talk, group)
    talk.ask("DeleteGroups", {"GroupsNames": [group]})
    configure(talk, group, "share.auto.offset.reset", None, DELETE)
