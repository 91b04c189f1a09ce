"""Conversations about users, quotas and rules. The last two are for a pair that has rules."""

from differential.conversation import TOPIC
from differential.records import TIMEOUT_MS

ANY, MATCH, LITERAL, PREFIXED = 1, 2, 3, 4
GROUP, CLUSTER, TRANSACTIONAL_ID = 3, 4, 5
DENY, ALLOW = 2, 3
ALL, OPERATIONS = 2, range(2, 13)
DIGEST_BYTES = {1: 32, 2: 64}
EVERY_RULE = {
    **{"ResourceTypeFilter": ANY, "ResourceNameFilter": None, "PatternTypeFilter": ANY},
    **{"PrincipalFilter": None, "HostFilter": None, "Operation": ANY, "PermissionType": ANY},
}


def without_authentication(talk):
    for _ in range(3):
        talk.ask("SaslHandshake", {"Mechanism": "PLAIN"})
        talk.ask("SaslAuthenticate", {"AuthBytes": b"\0a\0b"})
        talk.ask("CreateAcls", {"Creations": [rule(talk, ["a"])]})
        talk.ask("DescribeAcls", EVERY_RULE)
        talk.ask("DeleteAcls", {"Filters": [EVERY_RULE]})


def credentials(talk):
    names = [f"{talk.name}-{suffix}" for suffix in "abc"]
    for _ in range(20):
        request = {"Deletions": [], "Upsertions": []}
        for name in talk.some(names):
            mechanism = talk.pick(*DIGEST_BYTES)
            named = {"Name": name, "Mechanism": mechanism}
            salted = {"Iterations": 4096, "Salt": b"salt"}
            salted["SaltedPassword"] = bytes(DIGEST_BYTES[mechanism])
            if talk.chance(0.3):
                request["Deletions"].append(named)
            else:
                odd = [{"Iterations": 4095}, {"Iterations": 16385}, {"Mechanism": 9}]
                request["Upsertions"].append(named | salted | talk.mostly({}, *odd))
        talk.ask("AlterUserScramCredentials", request)
        named = [{"Name": name} for name in talk.some(names)]
        talk.ask("DescribeUserScramCredentials", {"Users": talk.mostly(named, None, named * 2)})


def quotas(talk):
    # The other conversations' client has none of these.
    names = {"user": [f"{talk.name}-a", f"{talk.name}-b"], "client-id": ["x", "y", None]}
    for _ in range(20):
        kinds = talk.pick(["user"], ["user", "client-id"])
        entity = [{"EntityType": kind, "EntityName": talk.pick(*names[kind])} for kind in kinds]
        keys = talk.some(["producer_byte_rate", "consumer_byte_rate"])
        ops = [{"Key": key, "Value": 1e6, "Remove": talk.chance(0.3)} for key in keys]
        odd = [{"Value": 0.0}, {"Value": -1.0}, {"Value": 1.5}, {"Key": "colour"}]
        ops[0] |= talk.mostly({}, *({"Remove": False} | fault for fault in odd))
        request = {"Entries": [{"Entity": entity, "Ops": ops}], "ValidateOnly": talk.chance(0.2)}
        talk.ask("AlterClientQuotas", request)

        components = []
        for kind in talk.some(names, least=0):
            matches = [(0, names[kind][0]), (1, None), (2, None)]
            match_type, match = talk.pick(*matches)
            components.append({"EntityType": kind, "MatchType": match_type, "Match": match})
        unknown = [{"EntityType": "planet", "MatchType": 2, "Match": None}]
        components = talk.mostly(components, components * 2, unknown)
        talk.ask("DescribeClientQuotas", {"Components": components, "Strict": talk.chance(0.5)})


def rule(talk, names):
    kind = talk.pick(TOPIC, TOPIC, GROUP, TRANSACTIONAL_ID, CLUSTER)
    return {
        "ResourceType": kind,
        "ResourceName": "kafka-cluster" if kind == CLUSTER else talk.pick(*names),
        "ResourcePatternType": LITERAL if kind == CLUSTER else talk.pick(LITERAL, PREFIXED),
        "Principal": talk.pick("User:ann", "User:ann", "User:*", "User:bob"),
        "Host": talk.mostly("*", "127.0.0.1", "10.0.0.1"),
        "Operation": talk.pick(ALL, *OPERATIONS),
        "PermissionType": talk.mostly(ALLOW, DENY),
    }


def rules(talk):
    names = ["*", "a", "ab", "abc", "b"]

    def some_filter():
        own = rule(talk, names)
        options = {
            "ResourceTypeFilter": own["ResourceType"],
            "ResourceNameFilter": own["ResourceName"],
            "PatternTypeFilter": talk.pick(MATCH, MATCH, LITERAL, PREFIXED),
            "PrincipalFilter": own["Principal"],
            "HostFilter": own["Host"],
            "Operation": own["Operation"],
            "PermissionType": own["PermissionType"],
        }
        return EVERY_RULE | {field: options[field] for field in talk.some(options, 1, 4)}

    for _ in range(15):
        creations = [rule(talk, names) for _ in range(5)]
        odd = [{"ResourceName": ""}, {"ResourceType": CLUSTER, "ResourceName": "other"}]
        creations[0] |= talk.mostly({}, *odd)
        talk.ask("CreateAcls", {"Creations": creations})
        for _ in range(3):
            talk.ask("DescribeAcls", some_filter())
        if talk.chance(0.4):
            talk.ask("DeleteAcls", {"Filters": [some_filter()]})
    talk.ask("DeleteAcls", {"Filters": [EVERY_RULE]})


def decisions(talk):
    """What `ann` may do, as the rules change."""
    topics = [talk.create_topic(suffix, 1) for suffix in ("a", "ab")]
    names = [*topics, f"{talk.name}-missing"]

    def ask(api, request, version):
        for side in talk.pair.sides:
            side.user = "ann"
        exchange = talk.begin(api, request, version)
        for side in talk.pair.sides:
            side.user = "admin"
        talk.finish(exchange)

    for _ in range(12):
        talk.ask("CreateAcls", {"Creations": [rule(talk, [*names, "*"]) for _ in range(8)]})
        ask("DescribeCluster", {"IncludeClusterAuthorizedOperations": True, "EndpointType": 1}, 1)
        ask("DescribeAcls", EVERY_RULE, 3)
        ask("InitProducerId", {"TransactionalId": None}, 1)
        for name in names:
            described = {"Topics": [{"Name": name}], "IncludeTopicAuthorizedOperations": True}
            ask("Metadata", described | {"AllowAutoTopicCreation": False}, 12)
            latest = [{"PartitionIndex": 0, "Timestamp": -1}]
            ask(
                "ListOffsets",
                {"ReplicaId": -1, "Topics": [{"Name": name, "Partitions": latest}]},
                7,
            )
            key = {"ResourceType": TOPIC, "ResourceName": name, "ConfigurationKeys": ["segment.ms"]}
            ask("DescribeConfigs", {"Resources": [key]}, 4)
            none = [{"Name": name, "Partitions": [{"PartitionIndex": 0, "Offset": 0}]}]
            ask("DeleteRecords", {"Topics": none, "TimeoutMs": TIMEOUT_MS}, 2)
            beyond = [{"Topic": name, "Partitions": [{"Partition": 9}]}]
            ask("Fetch", {"Topics": beyond, "SessionEpoch": -1}, 12)
            ask("FindCoordinator", {"CoordinatorKeys": [name]}, 4)
            ask("Heartbeat", {"GroupId": name, "MemberId": "nobody"}, 4)
            ask("DeleteGroups", {"GroupsNames": [name]}, 2)
        if talk.chance(0.4):
            talk.ask("DeleteAcls", {"Filters": [EVERY_RULE]})
    talk.ask("DeleteAcls", {"Filters": [EVERY_RULE]})
