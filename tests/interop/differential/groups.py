"""Conversations about consumer groups and their offsets."""

import struct

from differential.records import PARTITIONS, TIMEOUT_MS, places, with_ids
from harness.waiting import wait_for

# Nobody's session runs out in a conversation.
SESSION_MS = 300_000
MEMBER_ID_REQUIRED = 79
PROTOCOL = {"ProtocolType": "consumer", "ProtocolName": "range"}


def commit(talk, topics, group, member="", generation=-1, version=None):
    def place(index):
        return {
            "PartitionIndex": index,
            "CommittedOffset": talk.mostly(talk.random.randrange(100), -1),
            "CommittedLeaderEpoch": talk.pick(-1, 3),
            "CommittedMetadata": talk.mostly(talk.pick("", "note"), None, "x" * 4097),
        }

    request = {"GroupId": group, "MemberId": member, "GenerationIdOrMemberEpoch": generation}
    wanted = with_ids(talk, places(talk, topics, "Name", "Partitions", place))
    talk.ask("OffsetCommit", request | {"Topics": wanted}, version)


def anchor(talk, group, topic):
    """Gives a group an offset that stays. Without one, Plait may remove it at any time."""
    place = {"PartitionIndex": 0, "CommittedOffset": 1}
    wanted = with_ids(talk, [{"Name": topic, "Partitions": [place]}])
    talk.ask("OffsetCommit", {"GroupId": group, "Topics": wanted})


def fetch_offsets(talk, topics, group, member=None, epoch=-1):
    version = talk.version("OffsetFetch")
    wanted = places(talk, topics, "Name", "PartitionIndexes", int)
    everything = version >= 2 and talk.chance(0.3)
    one = {"GroupId": group, "MemberId": member, "MemberEpoch": epoch}
    request = {
        "GroupId": group,
        "Topics": None if everything else wanted,
        "Groups": [one | {"Topics": None if everything else with_ids(talk, wanted)}],
    }
    talk.ask("OffsetFetch", request, version)


def delete_offsets(talk, topics, group):
    wanted = places(talk, topics, "Name", "Partitions", lambda index: {"PartitionIndex": index})
    talk.ask("OffsetDelete", {"GroupId": group, "Topics": wanted})


def inspect(talk, group):
    groups = talk.mostly([group], [group, f"{talk.name}-unknown"])
    talk.ask("DescribeGroups", {"Groups": groups})
    talk.ask("ConsumerGroupDescribe", {"GroupIds": groups})
    filters = {
        "StatesFilter": talk.pick([], ["Stable"], ["empty", "nonsense"]),
        "TypesFilter": talk.pick([], ["classic"], ["Consumer"]),
    }
    talk.ask("ListGroups", filters)


def offsets(talk):
    """Groups that have no members."""
    topics = [talk.create_topic(suffix, PARTITIONS) for suffix in "ab"]
    groups = [f"{talk.name}-{suffix}" for suffix in "gh"]
    kept = talk.create_topic("kept", 1)
    for _ in range(70):
        group = talk.pick(*groups)
        match talk.random.randrange(8):
            case 0 | 1:
                anchor(talk, group, kept)
                commit(talk, topics, group)
            case 2:
                commit(talk, topics, group, *talk.pick(("stranger", 1), ("", 0)))
            case 3 | 4:
                fetch_offsets(talk, topics, group)
            case 5:
                delete_offsets(talk, topics, group)
            case 6:
                inspect(talk, group)
            case 7:
                talk.ask(
                    "DeleteGroups", {"GroupsNames": talk.mostly([group], [group, group], [""])}
                )
    talk.ask("DeleteTopics", {"TopicNames": topics[:1], "TimeoutMs": TIMEOUT_MS}, 5)
    for group in groups:
        fetch_offsets(talk, topics, group)
    talk.ask("DeleteGroups", {"GroupsNames": groups})


class ClassicGroup:
    """The members of one group, which rebalance in step, so that no reply depends on timing."""

    def __init__(self, talk):
        self.talk, self.group = talk, f"{talk.name}-g"
        self.topics = [talk.create_topic(suffix, PARTITIONS) for suffix in "ab"]
        # The instance id of each member, or None.
        self.members = {}
        self.generation, self.leader = 0, None
        anchor(talk, self.group, talk.create_topic("kept", 1))

    def joining(self, member, instance):
        topic = self.topics[0].encode()
        subscription = struct.pack(">hih", 0, 1, len(topic)) + topic + struct.pack(">i", -1)
        return {
            "GroupId": self.group,
            "SessionTimeoutMs": SESSION_MS,
            "RebalanceTimeoutMs": SESSION_MS,
            "MemberId": member,
            "GroupInstanceId": instance,
            "ProtocolType": "consumer",
            "Protocols": [{"Name": name, "Metadata": subscription} for name in ("range", "sticky")],
        }

    def begin_join(self, member, instance):
        version = self.talk.version("JoinGroup", least=5 if instance else 0)
        return self.talk.begin("JoinGroup", self.joining(member, instance), version)

    def identity(self, member):
        return {
            "GroupId": self.group,
            "MemberId": member,
            "GroupInstanceId": self.members.get(member),
            "GenerationId": self.generation,
        }

    def add(self):
        talk = self.talk
        instance = talk.pick(None, None, f"instance-{self.generation}")
        first = self.begin_join("", instance)
        if not instance and first.version >= 4:
            (reply,) = talk.finish(first)
            assert reply["ErrorCode"] == MEMBER_ID_REQUIRED
            first = self.begin_join(reply["MemberId"], None)
        self.rebalance([(first, instance)])

    def remove(self):
        # Any of the others could succeed a leader, so it leaves only when there is no choice.
        member = self.talk.pick(
            *(m for m in self.members if m != self.leader or len(self.members) < 3)
        )
        leaving = [{"MemberId": member, "GroupInstanceId": self.members.pop(member)}]
        leaving += self.talk.mostly([], [{"MemberId": "stranger"}])
        self.talk.ask("LeaveGroup", {"GroupId": self.group, "MemberId": member, "Members": leaving})
        if self.members:
            self.rebalance([])

    def rebalance(self, joins):
        talk = self.talk

        def has_begun(side):
            (group,) = side.ask("DescribeGroups", 5, {"Groups": [self.group]})["Groups"]
            return group["GroupState"] == "PreparingRebalance"

        if self.members:
            talk.wait_on_both("a rebalance", has_begun)
            talk.ask("Heartbeat", self.identity(talk.pick(*self.members)))
            commit(talk, self.topics, self.group, talk.pick(*self.members), self.generation)
        joins += [(self.begin_join(*member), member[1]) for member in self.members.items()]
        replies = talk.finish(*(exchange for exchange, _ in joins))
        self.members = {
            reply["MemberId"]: join[1] for reply, join in zip(replies, joins, strict=True)
        }
        self.generation, self.leader = replies[0]["GenerationId"], replies[0]["Leader"]

        commit(talk, self.topics, self.group, self.leader, self.generation)
        shares = [
            {"MemberId": member, "Assignment": b"share %d" % n}
            for n, member in enumerate(self.members)
        ]
        chosen = PROTOCOL | {"Assignments": shares}
        talk.finish(
            *[talk.begin("SyncGroup", self.identity(member) | chosen) for member in self.members]
        )

    def restart_static_member(self):
        static = [member for member, instance in self.members.items() if instance]
        if static:
            old = self.talk.pick(*static)
            fenced = self.identity(old)
            instance = self.members.pop(old)
            (reply,) = self.talk.finish(self.begin_join("", instance))
            self.members[reply["MemberId"]] = instance
            self.leader = reply["MemberId"] if self.leader == old else self.leader
            self.talk.ask("SyncGroup", self.identity(reply["MemberId"]) | PROTOCOL)
            self.talk.ask("Heartbeat", fenced)

    def misbehave(self):
        """Requests that leave the members as they are."""
        talk, member = self.talk, self.talk.pick(*self.members or ["stranger"])
        wrong = talk.pick(
            {},
            {"MemberId": "stranger"},
            {"GenerationId": 99},
            {"GroupId": ""},
            {"GroupId": "unknown"},
        )
        claim = self.identity(member) | wrong
        talk.ask("Heartbeat", claim)
        talk.ask(
            "SyncGroup",
            claim | PROTOCOL | talk.mostly({}, {"ProtocolName": "other"}, {"ProtocolType": None}),
        )
        commit(talk, self.topics, self.group, claim["MemberId"], claim["GenerationId"])
        refused = [
            {"MemberId": "stranger"},
            {"GroupId": ""},
            {"SessionTimeoutMs": 0},
            {"Protocols": []},
        ]
        if self.members:
            refused += [{"ProtocolType": "other"}, {"Protocols": [{"Name": "other"}]}]
            talk.ask("DeleteGroups", {"GroupsNames": [self.group]})
        talk.ask("JoinGroup", self.joining("", None) | talk.pick(*refused))
        stranger = {"MemberId": "stranger"}
        talk.ask("LeaveGroup", stranger | {"GroupId": claim["GroupId"], "Members": [stranger]})
        delete_offsets(talk, self.topics, self.group)


def classic_group(talk):
    group = ClassicGroup(talk)
    for _ in range(14):
        if group.members:
            talk.pick(group.add, group.add, group.remove, group.restart_static_member)()
        else:
            group.add()
        group.misbehave()
        inspect(talk, group.group)
    while group.members:
        group.remove()
    inspect(talk, group.group)
    talk.ask("DeleteGroups", {"GroupsNames": [group.group]})


def consumer_group(talk):
    """The protocol in which the broker assigns. Of its assignors, only range leaves no choice."""
    topics = [talk.create_topic(suffix, PARTITIONS) for suffix in "ab"]
    group = f"{talk.name}-g"
    epochs, owned = {}, {}
    talk.ids.member_epoch_lead = 1
    anchor(talk, group, talk.create_topic("kept", 1))

    def let_plait_assign():
        """It waits a moment for more members, and Kafka is told not to."""

        def assigned():
            reply = talk.pair.plait.ask("ConsumerGroupDescribe", 1, {"GroupIds": [group]})
            (described,) = reply["Groups"]
            return described["GroupState"] != "Assigning" and described

        return {each["MemberId"]: each for each in wait_for("an assignment", assigned)["Members"]}

    def heartbeat(member, epoch, **fields):
        request = {"GroupId": group, "MemberId": member, "MemberEpoch": epoch} | fields
        reply = talk.ask("ConsumerGroupHeartbeat", request)
        if reply["ErrorCode"] == 0 and epoch >= 0:
            epochs[member] = reply["MemberEpoch"]
            if reply["Assignment"]:
                owned[member] = reply["Assignment"]["TopicPartitions"]

    def join(member, **odd):
        usual = {
            "RebalanceTimeoutMs": SESSION_MS,
            "SubscribedTopicNames": topics,
            "ServerAssignor": "range",
            "TopicPartitions": [],
        }
        heartbeat(member, 0, **usual | odd)

    def join_a_group(member):
        join(member)
        # The step that Kafka took within the join.
        epoch = let_plait_assign()[member]["MemberEpoch"]
        beat = {"GroupId": group, "MemberId": member, "MemberEpoch": epoch, "TopicPartitions": []}
        talk.pair.plait.ask("ConsumerGroupHeartbeat", 1, beat)

    def go_on(member):
        heartbeat(member, epochs[member], TopicPartitions=owned.get(member, []))

    def leave(member):
        heartbeat(member, -1)
        del epochs[member]
        if epochs:
            # Kafka assigns at the next heartbeat.
            let_plait_assign()
            go_on(talk.pick(*epochs))

    join("member-0")
    for step in range(1, 70):
        member = talk.pick(*epochs)
        match talk.random.randrange(12):
            case 0 if len(epochs) < PARTITIONS:
                join_a_group(f"member-{step}")
            case 1 if len(epochs) > 1:
                leave(member)
            case 2:
                heartbeat(*talk.pick(("stranger", 1), (member, 99), (member, -3), ("", 1)))
            case 3:
                odd = talk.pick(
                    {"ServerAssignor": "unknown"},
                    {"RebalanceTimeoutMs": -1},
                    {"SubscribedTopicNames": None},
                    {"TopicPartitions": None},
                    {"InstanceId": ""},
                    {"GroupId": ""},
                )
                join("refused", **odd)
            case 4 | 5:
                claim = talk.mostly(
                    (member, epochs[member]), (member, 99), ("stranger", 1), ("", -1)
                )
                commit(talk, topics, group, *claim)
                fetch_offsets(talk, topics, group, claim[0] or None, claim[1])
            case 6:
                inspect(talk, group)
                delete_offsets(talk, topics, group)
            case _:
                go_on(member)
    for member in list(epochs):
        leave(member)
    inspect(talk, group)
    talk.ask("DeleteGroups", {"GroupsNames": [group]})
