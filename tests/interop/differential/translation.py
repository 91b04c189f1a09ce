"""Each system picks its own ids and words. This puts both in the same terms, which are Kafka's."""

from uuid import UUID

from differential.batches import PRODUCER_ID, patched
from differential.comparison import by_identity
from harness.topics import batches

CLOSED = "the connection was closed"
# Each system counts these from a number of its own.
LEADER_EPOCHS = {"LeaderEpoch", "CurrentLeaderEpoch", "LastFetchedEpoch", "Epoch"}
MEMBER_EPOCHS = {"MemberEpoch", "GroupEpoch", "AssignmentEpoch", "GenerationIdOrMemberEpoch"}
PROSE = {"ErrorMessage", "BatchIndexErrorMessage", "Documentation"}
# Of these, only whether there is one is compared.
OWN_TEXTS = {"ClusterId", "LogDir"}
OWN_NUMBERS = {"ProducerId", "TotalBytes", "UsableBytes", "PartitionSize"}
OWN_NUMBERS |= {"TransactionStartTimeMs", "LastTimestamp"}
PRODUCER_IDS = {"ProducerId", "V3AndBelowProducerId", "ProducerIdFilters"}


def rewrite(value, change, field=None):
    """A copy in which `change(field, leaf)` stands for each leaf."""
    if isinstance(value, dict):
        return {name: rewrite(each, change, name) for name, each in value.items()}
    if isinstance(value, list):
        return [rewrite(each, change, field) for each in value]
    return change(field, value)


def plain(api, reply, port, first_epoch):
    """A reply without what is peculiar to its node."""
    if reply == CLOSED:
        return reply

    def change(field, value):
        if field in PROSE:
            return None
        if field in OWN_TEXTS:
            return value and "some"
        if field in OWN_NUMBERS and value >= 0:
            return "some"
        if field == "Port" and value == port:
            return "its own"
        if field in LEADER_EPOCHS and value >= 0:
            return value - first_epoch
        if field == "Records" and value is not None:
            # The checksum covers all of a batch but these two numbers.
            return [
                (
                    batch.base_offset,
                    batch.leader_epoch - first_epoch,
                    batch.validate_crc(),
                    gist(batch) if batch.is_transactional else batch.crc,
                )
                for batch in batches(value)
            ]
        return value

    return in_order(api, rewrite(reply, change))


def gist(batch):
    """Without its producer's id, or what is a marker's own: its time, value and headers."""
    if batch.is_control_batch:
        return batch.producer_epoch, [(record.version, record.type) for record in batch]
    records = [(it.timestamp, it.key, it.value, it.headers) for it in batch]
    return batch.producer_epoch, batch.base_sequence, records


def in_order(api, reply):
    if api == "DescribeProducers":
        for partition in (each for topic in reply["Topics"] for each in topic["Partitions"]):
            partition["ActiveProducers"].sort(key=lambda producer: str(producer))
    if api == "DescribeTransactions":
        for topic in (each for state in reply["TransactionStates"] for each in state["Topics"]):
            topic["Partitions"].sort()
    if api == "Fetch":
        # It may name a topic afresh for each run of its partitions.
        topics = {}
        for run in reply["Responses"]:
            topic = topics.setdefault(run.get("Topic") or run["TopicId"], run | {"Partitions": []})
            topic["Partitions"] += run["Partitions"]
        reply["Responses"] = list(topics.values())
    if api == "DescribeClientQuotas" and reply["Entries"]:
        reply["Entries"].sort(key=lambda entry: sorted(map(str, entry["Entity"])))
    if api == "DescribeAcls":
        for resource in reply["Resources"]:
            resource["Acls"].sort(key=str)
    if api == "DeleteAcls":
        for result in reply["FilterResults"]:
            result["MatchingAcls"].sort(key=str)
    if api in ("ShareFetch", "ShareAcknowledge"):
        # Where no leader is named, the epoch is no epoch.
        for answer in (each for topic in reply["Responses"] for each in topic["Partitions"]):
            if answer["CurrentLeader"]["LeaderId"] == 0:
                answer["CurrentLeader"] = None
    if api == "ShareFetch":
        # Neighbours may be in one run or in several.
        for answer in (each for topic in reply["Responses"] for each in topic["Partitions"]):
            answer["AcquiredRecords"] = [
                (offset, run["DeliveryCount"])
                for run in answer["AcquiredRecords"]
                for offset in range(run["FirstOffset"], run["LastOffset"] + 1)
            ]
    if api == "ConsumerGroupDescribe":
        for member in (member for group in reply["Groups"] for member in group["Members"]):
            member["SubscribedTopicNames"].sort()
    return reply


class Ids:
    """Pairs the ids of topics, members and fetch sessions as they are handed out."""

    def __init__(self, first_leader_epoch):
        """Plait's. Kafka's is 0."""
        self.first_leader_epoch = first_leader_epoch
        # How far Kafka's are ahead.
        self.member_epoch_lead = 0
        self.of_plait, self.of_kafka = {}, {}
        # Plait's producer ids, by Kafka's.
        self.producers = {}

    def learn(self, api, kafka, plait):
        if api == "CreateTopics":
            created = by_identity(plait["Topics"])
            for name, topic in by_identity(kafka["Topics"]).items():
                self.pair(topic.get("TopicId"), created.get(name, {}).get("TopicId"))
        if api == "InitProducerId" and kafka["ErrorCode"] == 0:
            self.producers[kafka["ProducerId"]] = plait["ProducerId"]
        for field in ("MemberId", "SessionId"):
            self.pair(kafka.get(field), plait.get(field))

    def pair(self, kafka, plait):
        unset = (None, "", 0, UUID(int=0))
        if kafka not in (*unset, *self.of_plait) and plait not in (*unset, *self.of_kafka):
            self.of_plait[kafka], self.of_kafka[plait] = plait, kafka

    def for_plait(self, request):
        def change(field, value):
            if field in LEADER_EPOCHS and value >= 0:
                return value + self.first_leader_epoch
            if field in MEMBER_EPOCHS and value > self.member_epoch_lead:
                return value - self.member_epoch_lead
            if field in PRODUCER_IDS:
                return self.producers.get(value, value)
            if field == "Records" and request.get("TransactionalId"):
                own = int.from_bytes(value[PRODUCER_ID : PRODUCER_ID + 8], "big")
                return patched(value, PRODUCER_ID, ">q", self.producers.get(own, own))
            return self._swap(self.of_plait, field, value)

        return rewrite(request, change)

    def from_plait(self, reply):
        def change(field, value):
            if field in MEMBER_EPOCHS and value > 0:
                return value + self.member_epoch_lead
            return self._swap(self.of_kafka, field, value)

        return rewrite(reply, change)

    @staticmethod
    def _swap(pairs, field, value):
        is_id = field in ("TopicId", "MemberId", "Leader", "SessionId")
        return pairs.get(value, value) if is_id else value
