"""The differences that are meant. Each subject is a row of docs/kafka-compatibility.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from differential.batches import MAGIC
from differential.comparison import ABSENT


@dataclass(frozen=True)
class Deliberate:
    subject: str
    path: str
    holds: Callable = lambda difference: True

    def excuses(self, difference):
        """The path is matched without its identities, which are in square brackets."""
        path = re.sub(r"\[.*?\]", "", difference.path)
        return re.fullmatch(self.path, path) and self.holds(difference)


def only_in_kafka(difference):
    return difference.plait == ABSENT


def names(*texts):
    return lambda difference: any(text in difference.path for text in texts)


def codes(kafka, plait):
    return lambda difference: (difference.kafka, difference.plait) == (kafka, plait)


def is_built_in(difference):
    plait = difference.around_plait
    return plait.get("ConfigSource", plait.get("Source")) == BUILT_IN


def default_of(*settings):
    return lambda difference: is_built_in(difference) and names(*settings)(difference)


def is_a_built_in_synonym(difference):
    synonym = difference.plait if difference.kafka == ABSENT else {}
    return synonym.get("Source") == BUILT_IN or "[min.insync.replicas]" in difference.path


def is_empty_without_records(difference):
    return not (difference.kafka or difference.plait or difference.around_kafka["Records"])


def begins_after_the_reply(difference):
    stable = difference.around_kafka["LastStableOffset"]
    return only_in_kafka(difference) and difference.kafka["FirstOffset"] >= stable


def is_a_repeat(difference):
    request = difference.request
    return (
        only_in_kafka(difference) and difference.path.endswith("']") and len(request["Topics"]) > 1
    )


def joins(difference):
    return difference.request["MemberEpoch"] == 0 and difference.request["MemberId"] != "member-0"


def repeats_what_is_owned(difference):
    def slots(topics):
        return {(topic["TopicId"], index) for topic in topics for index in topic["Partitions"]}

    owned = slots(difference.request.get("TopicPartitions") or [])
    return difference.kafka is None and slots(difference.plait["TopicPartitions"]) == owned


def has_an_unknown_format(difference):
    records = difference.request["TopicData"][0]["PartitionData"][0]["Records"]
    return codes(2, 87)(difference) and records[MAGIC] > 2


def commits_too_late(difference):
    return codes(48, 90)(difference) and difference.version >= 5 and difference.request["Committed"]


def is_cut_down(difference):
    """Plait's batches are sound, and differ only when records come again."""
    if not difference.path.endswith("].Records"):
        return False
    acquired = difference.around_kafka["AcquiredRecords"]
    kafkas = {first for first, *_ in difference.kafka}
    sound = all(first in kafkas and is_valid for first, _, _, is_valid in difference.plait)
    return sound and any(deliveries > 1 for _, deliveries in acquired)


def names_an_unfetched_offset(difference):
    if not codes(42, 121)(difference):
        return False
    (batch, *_) = difference.request["Topics"][0]["Partitions"][0]["AcknowledgementBatches"]
    return batch["FirstOffset"] == 9000


BUILT_IN = 5
SETTING = r"(CreateTopics.Topics|DescribeConfigs.Results).Configs"
VALUE = SETTING + r"(.Synonyms)?.Value"
PRODUCED = "Produce.Responses.PartitionResponses"
LISTED = "Metadata.Topics|ElectLeaders.ReplicaElectionResults|ListConfigResources.ConfigResources"

DELIBERATE = [
    Deliberate("Other APIs", "ApiVersions.ApiKeys", only_in_kafka),
    Deliberate("Other APIs", "ApiVersions.ApiKeys.MaxVersion", names("ApiKeys[24]")),
    Deliberate("Feature levels", "ApiVersions.(Supported|Finalized)Features(Epoch|.MinVersion)?"),
    Deliberate("A client's name and version", "ApiVersions.ErrorCode", codes(42, 0)),
    Deliberate("Retention", VALUE, default_of("[retention.ms]")),
    Deliberate("Timestamps", VALUE, default_of("[message.timestamp.after.max.ms]")),
    Deliberate("Other defaults", VALUE, default_of("[flush.", "[max.message.bytes]")),
    Deliberate("A default's source", SETTING + ".ConfigSource", default_of("[min.insync.")),
    Deliberate("A default's source", SETTING + ".Synonyms(.Source)?", is_a_built_in_synonym),
    Deliberate("A refused batch", PRODUCED + ".RecordErrors", only_in_kafka),
    Deliberate(
        "A refused batch", PRODUCED + ".LogStartOffset", lambda d: d.around_plait["ErrorCode"]
    ),
    Deliberate("A malformed batch", PRODUCED + ".ErrorCode", has_an_unknown_format),
    Deliberate("Aborted transactions", "Fetch.*AbortedTransactions", is_empty_without_records),
    Deliberate("Aborted transactions", "Fetch.*AbortedTransactions", begins_after_the_reply),
    Deliberate("A repeated batch", PRODUCED + ".LogAppendTimeMs", lambda d: d.plait == -1),
    Deliberate("A name given twice in one request", "DescribeTopicPartitions.Topics", is_a_repeat),
    Deliberate("Offsets", LISTED, names("__consumer_offsets", "__share_group_state")),
    Deliberate("Transactions", LISTED, names("__transaction_state")),
    Deliberate("Transactions", "DescribeTransactions.*.Topics", names("__consumer_offsets")),
    Deliberate("Taking over a transactional id", "InitProducerId.ErrorCode", codes(51, 0)),
    Deliberate("A commit after an abort", "EndTxn.ErrorCode", commits_too_late),
    Deliberate("An empty group name", "DeleteGroups.Results.ErrorCode", codes(69, 24)),
    Deliberate("KIP-848 heartbeats", "ConsumerGroupHeartbeat.HeartbeatIntervalMs"),
    Deliberate("KIP-848 heartbeats", "ConsumerGroupHeartbeat.Assignment", repeats_what_is_owned),
    Deliberate("Assignment", "ShareGroupHeartbeat.(MemberEpoch|Assignment.*)", joins),
    Deliberate(
        "A partition that is not consumed", ".*ShareGroupOffsets.*LeaderEpoch", codes(0, -1)
    ),
    Deliberate("Acquired records", "ShareFetch.*Records", is_cut_down),
    Deliberate("Acknowledgements", "ShareAcknowledge.*ErrorCode", names_an_unfetched_offset),
    Deliberate("Joining under KIP-848", "ConsumerGroupHeartbeat.(MemberEpoch|Assignment.*)", joins),
]
