"""Conversations about writing and reading records."""

from differential.batches import SOME_TIME_MS, batch, unsound

PARTITIONS = 3
ZSTD = 4
LATEST_TIMESTAMP = -3
TIMEOUT_MS = 60_000


def places(talk, topics, name_field, partitions_field, partition):
    """A request's topics, some unknown, each with `partition(index)` for some of its partitions."""
    names = dict.fromkeys(talk.mostly(name, f"{talk.name}-unknown") for name in talk.some(topics))
    return [
        {
            name_field: name,
            partitions_field: [
                partition(index)
                for index in dict.fromkeys(
                    talk.mostly(i, 9, -1) for i in talk.some(range(PARTITIONS))
                )
            ],
        }
        for name in names
    ]


def with_ids(talk, topics, name_field="Name"):
    return [topic | {"TopicId": talk.topic_id(topic[name_field])} for topic in topics]


def produce(talk, topics, version=None, acks=-1):
    request = {"Acks": acks, "TimeoutMs": TIMEOUT_MS, "TopicData": with_ids(talk, topics)}
    return talk.ask("Produce", request, version)


def write(talk, topic, partition, records, version=None):
    data = [{"Index": partition, "Records": records}]
    reply = produce(talk, [{"Name": topic, "PartitionData": data}], version)
    return reply["Responses"][0]["PartitionResponses"][0]


def fetch_place(index, offset=0):
    return {"Partition": index, "FetchOffset": offset, "PartitionMaxBytes": 1 << 20}


def read_all(talk, topic):
    wanted = [{"Topic": topic, "Partitions": list(map(fetch_place, range(PARTITIONS)))}]
    talk.ask("Fetch", {"Topics": with_ids(talk, wanted, "Topic")})


def records(talk):
    topics = [talk.create_topic(suffix, PARTITIONS) for suffix in "ab"]

    def epoch():
        return talk.mostly(talk.pick(-1, 0), 5)

    def produce_some():
        version = talk.version("Produce")

        def data(index):
            codec = talk.random.randint(0, ZSTD if version >= 7 else ZSTD - 1)
            return {"Index": index, "Records": batch(talk, codec=codec)}

        sent = places(talk, topics, "Name", "PartitionData", data)
        produce(talk, sent, version, acks=talk.pick(-1, 1))

    def produce_badly():
        if talk.chance(0.7):
            write(talk, topics[0], 0, unsound(talk))
        elif talk.chance(0.5):
            write(talk, topics[0], 0, batch(talk, codec=ZSTD), talk.random.randint(3, 6))
        else:
            data = [{"Index": 0, "Records": batch(talk)}]
            produce(talk, [{"Name": topics[0], "PartitionData": data}], acks=talk.pick(2, -2))

    def fetch():
        def place(index):
            return fetch_place(index, talk.mostly(talk.random.randrange(8), -1, 1000)) | {
                "CurrentLeaderEpoch": epoch(),
                "PartitionMaxBytes": talk.mostly(1 << 20, 0, 1),
            }

        request = {
            "MaxWaitMs": talk.pick(0, 5),
            "MinBytes": talk.pick(0, 1),
            "IsolationLevel": talk.pick(0, 1),
            "Topics": with_ids(talk, places(talk, topics, "Topic", "Partitions", place), "Topic"),
        }
        talk.ask("Fetch", request)

    def list_offsets():
        # For the latest timestamp, Kafka may name a record that was deleted.
        trimmed = talk.chance(0.5)
        landmarks = [time for time in range(-7, 1) if not (trimmed and time == LATEST_TIMESTAMP)]

        def place(index):
            time = talk.pick(talk.pick(*landmarks), SOME_TIME_MS + talk.random.randrange(110))
            return {"PartitionIndex": index, "CurrentLeaderEpoch": epoch(), "Timestamp": time}

        request = {"ReplicaId": -1, "IsolationLevel": talk.pick(0, 1), "TimeoutMs": TIMEOUT_MS}
        talk.ask(
            "ListOffsets",
            request
            | {
                "Topics": places(
                    talk, topics if trimmed else topics[:1], "Name", "Partitions", place
                )
            },
        )

    def find_epoch_ends():
        def place(index):
            return {"Partition": index, "CurrentLeaderEpoch": epoch(), "LeaderEpoch": epoch()}

        talk.ask(
            "OffsetForLeaderEpoch", {"Topics": places(talk, topics, "Topic", "Partitions", place)}
        )

    def delete_records():
        def place(index):
            return {
                "PartitionIndex": index,
                "Offset": talk.mostly(talk.pick(0, 1, 3), -1, -2, 1000),
            }

        wanted = places(talk, topics[1:], "Name", "Partitions", place)
        talk.ask("DeleteRecords", {"Topics": wanted, "TimeoutMs": TIMEOUT_MS})

    for _ in range(150):
        talk.pick(
            produce_some,
            produce_some,
            produce_badly,
            fetch,
            fetch,
            list_offsets,
            find_epoch_ends,
            delete_records,
        )()


def idempotence(talk):
    topic = talk.create_topic("a", PARTITIONS)
    sent = {producer: [] for producer in (1001, 1002)}
    next_of = dict.fromkeys(sent, (0, 0))
    for _ in range(80):
        producer = talk.pick(*sent)
        if sent[producer] and talk.chance(0.3):
            write(talk, topic, 0, talk.pick(*sent[producer][-7:]))
            continue
        epoch, sequence = next_of[producer]
        odd = (epoch, sequence + 1), (epoch + 1, 0), (epoch + 1, 3), (max(epoch - 1, 0), sequence)
        epoch, sequence = talk.pick(*odd) if talk.chance(0.25) else (epoch, sequence)
        count = talk.random.randint(1, 3)
        data = batch(talk, (producer, epoch, sequence), count)
        if write(talk, topic, 0, data)["ErrorCode"] == 0:
            sent[producer].append(data)
            next_of[producer] = epoch, sequence + count
    read_all(talk, topic)


def topic_rules(talk):
    """What a topic's settings refuse."""
    settings = [
        {"cleanup.policy": "compact"},
        {"max.message.bytes": "200"},
        {"message.timestamp.before.max.ms": "1000"},
    ]
    for number, setting in enumerate(settings):
        topic = talk.create_topic(str(number), PARTITIONS, setting)
        for _ in range(8):
            write(talk, topic, 0, batch(talk, keyed=talk.chance(0.5)))
        wanted = [{"Name": topic, "Partitions": [{"PartitionIndex": 0, "Offset": 0}]}]
        talk.ask("DeleteRecords", {"Topics": wanted, "TimeoutMs": TIMEOUT_MS})
        read_all(talk, topic)


def fetch_sessions(talk):
    topic = talk.create_topic("a", PARTITIONS)
    ends = [0] * PARTITIONS
    for _ in range(4):
        version, session, epoch = talk.version("Fetch", least=7), 0, 0
        for _ in range(12):
            if talk.chance(0.5):
                index = talk.random.randrange(PARTITIONS)
                ends[index] = write(talk, topic, index, batch(talk, count=1))["BaseOffset"] + 1
            moved = talk.some(range(PARTITIONS), least=0 if epoch else 1)
            forgotten = [
                i for i in range(PARTITIONS) if i not in moved and epoch and talk.chance(0.1)
            ]
            wanted = [{"Topic": topic, "Partitions": [fetch_place(i, ends[i]) for i in moved]}]
            request = {
                "SessionId": talk.mostly(session, 12345) if epoch else 0,
                "SessionEpoch": talk.mostly(epoch, epoch + 5) if epoch else 0,
                "Topics": with_ids(talk, wanted, "Topic"),
                "ForgottenTopicsData": with_ids(
                    talk, [{"Topic": topic, "Partitions": forgotten}], "Topic"
                ),
            }
            reply = talk.ask("Fetch", request, version)
            session = reply["SessionId"]
            epoch = epoch + 1 if session else 0
        talk.ask("Fetch", {"SessionId": session, "SessionEpoch": -1}, version)
