"""A topic as the cluster itself has it, whatever the client under test says."""

import itertools
from typing import NamedTuple

from kafka.record import MemoryRecords

from harness.waiting import wait_for

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
PARTITIONS = range(6)


class Record(NamedTuple):
    partition: int
    offset: int
    key: str
    value: str
    header: str


def batches(data):
    """The whole batches in the records of a Fetch reply."""
    return list(iter(MemoryRecords(data).next_batch, None))


def describe(cluster, name, node=None):
    request = {"Topics": [{"Name": name}], "AllowAutoTopicCreation": False}
    return cluster.ask("Metadata", 12, request, node)["Topics"][0]


def coordinator(cluster, group):
    def find():
        reply = cluster.ask("FindCoordinator", 3, {"Key": group})
        return reply["NodeId"] in cluster.running and reply["NodeId"]

    return wait_for(f"the coordinator of {group}", find)


def offsets(cluster, group, topics=None):
    """A group's offset in each partition. A coordinator that has moved away is no answer."""

    def fetch():
        request = {"GroupId": group, "Topics": topics}
        reply = cluster.ask("OffsetFetch", 7, request, coordinator(cluster, group))
        return reply["ErrorCode"] == 0 and reply

    found = wait_for(f"the offsets of {group}", fetch)["Topics"]
    each = (place for topic in found for place in topic["Partitions"])
    return {place["PartitionIndex"]: place["CommittedOffset"] for place in each}


class Topic:
    """A new topic, with a replica on every node."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        shape = {"Name": name, "NumPartitions": len(PARTITIONS), "ReplicationFactor": -1}
        (created,) = cluster.ask("CreateTopics", 7, {"Topics": [shape]})["Topics"]
        assert created["ErrorCode"] == 0, created
        for node in cluster.running:
            wait_for(f"leaders of {name}", lambda node=node: self.leaders(node))

    def leaders(self, node=None):
        """The leader of each partition, or nothing unless each has one that runs."""
        partitions = describe(self.cluster, self.name, node)["Partitions"]
        leaders = {each["PartitionIndex"]: each["LeaderId"] for each in partitions}
        return leaders if set(leaders.values()) <= self.cluster.running.keys() else {}

    def _fetch(self, partition, offset):
        if not (leaders := self.leaders()):
            return None
        place = {"Partition": partition, "FetchOffset": offset, "PartitionMaxBytes": 1 << 20}
        request = {"Topics": [{"Topic": self.name, "Partitions": [place]}]}
        reply = self.cluster.ask("Fetch", 12, request, leaders[partition])
        (fetched,) = reply["Responses"][0]["Partitions"]
        return fetched["ErrorCode"] == 0 and fetched

    def batches(self, partition):
        offset = 0
        while True:
            fetched = wait_for("a fetch", lambda offset=offset: self._fetch(partition, offset))
            for batch in batches(fetched["Records"]):
                offset = batch.next_offset
                yield batch
            if offset >= fetched["HighWatermark"]:
                return

    def codecs(self):
        stored = itertools.chain.from_iterable(map(self.batches, PARTITIONS))
        return {CODECS[batch.compression_type] for batch in stored}

    def records(self):
        """Every record, by partition and offset."""
        return [
            Record(
                partition,
                record.offset,
                (record.key or b"").decode(),
                record.value.decode(),
                dict(record.headers).get("topic", b"").decode(),
            )
            for partition in PARTITIONS
            for batch in self.batches(partition)
            for record in batch
        ]

    def ends(self):
        """The next offset of each partition that has records."""
        return {record.partition: record.offset + 1 for record in self.records()}

    def committed(self, group):
        """A group's offsets, in the partitions where it has read something."""
        wanted = [{"Name": self.name, "PartitionIndexes": list(PARTITIONS)}]
        found = offsets(self.cluster, group, wanted)
        return {partition: offset for partition, offset in found.items() if offset > 0}

    def group_led_from_a_leader(self):
        """A group whose coordinator leads a partition too, and that node."""
        leaders = wait_for("leaders", self.leaders).values()
        for group in (f"{self.name}-{number}" for number in range(100)):
            if (node := coordinator(self.cluster, group)) in leaders:
                return group, node
        raise AssertionError("no coordinator leads a partition")
