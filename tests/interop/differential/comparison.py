"""Finds where two replies differ."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

ABSENT = "(absent)"
# Clients find an element of an array by these, so the order of such an array means nothing.
IDENTITIES = (
    *("Name", "Topic", "TopicName", "ResourceType", "ResourceName", "GroupId", "MemberId", "Key"),
    *("ApiKey", "Index", "Partition", "PartitionId", "PartitionIndex"),
    *("PatternType", "Principal", "Operation", "PermissionType", "User", "Mechanism", "EntityType"),
    *("TransactionalId", "FirstOffset"),
)


@dataclass
class Difference:
    """`path` is like `Produce.Responses[events].PartitionResponses[0].ErrorCode`."""

    path: str
    kafka: Any
    plait: Any
    # The structures that the two values are in.
    around_kafka: dict
    around_plait: dict
    version: int
    request: dict

    def __str__(self):
        sides = f"Kafka has {self.kafka!r:.300}, and Plait {self.plait!r:.300}"
        return f"{self.path}: {sides}\n    after version {self.version} of {self.request!r:.1200}"


def by_identity(items):
    """An identity that comes again is marked with a prime."""
    seen, found = Counter(), {}
    for item in items:
        names = [str(item[field]) for field in IDENTITIES if field in item]
        identity = ",".join(names) or str(item.get("TopicId", ""))
        found[identity + "'" * seen[identity]] = item
        seen[identity] += 1
    return found


def is_table(value):
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def compare(path, kafka, plait, around=({}, {})):
    """Yields the path, both values, and the structures around them."""
    if isinstance(kafka, dict) and isinstance(plait, dict):
        # The other fields of a structure follow from its error, so they would only add noise.
        errors_agree = kafka.get("ErrorCode") == plait.get("ErrorCode")
        for field in kafka if errors_agree else ["ErrorCode"]:
            yield from compare(f"{path}.{field}", kafka[field], plait[field], (kafka, plait))
    elif is_table(kafka) and is_table(plait):
        kafka, plait = by_identity(kafka), by_identity(plait)
        for identity in kafka | plait:
            sides = kafka.get(identity, ABSENT), plait.get(identity, ABSENT)
            yield from compare(f"{path}[{identity}]", *sides, around)
    elif kafka != plait:
        yield path, kafka, plait, *around
