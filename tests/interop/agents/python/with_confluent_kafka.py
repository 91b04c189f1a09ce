"""The agent for confluent-kafka, which wraps librdkafka."""

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, Producer, admin

from agents.python import lines
from agents.python.lines import say, say_partitions, say_record

COMMON = {"bootstrap.servers": lines.BOOTSTRAP}
CLASSIC = {"heartbeat.interval.ms": lines.HEARTBEAT_INTERVAL_MS}
STRATEGIES = {
    "eager": CLASSIC,
    "cooperative": CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
    "broker": {"group.protocol": "consumer"},
}


def only(futures):
    (future,) = futures.values()
    return future.result()


class Agent(lines.Agent):
    def __init__(self):
        super().__init__()
        self.admin = admin.AdminClient(COMMON)
        self.producers = {}

    def produce(self, topic, codec, first, count):
        if codec not in self.producers:
            settings = {"enable.idempotence": True, "compression.type": codec}
            self.producers[codec] = Producer(COMMON | settings)

        def report(error, message):
            if error:
                raise KafkaException(error)
            say("acked", message.key().decode(), message.partition(), message.offset())

        for key, value, headers in lines.records(topic, first, count):
            self.producers[codec].produce(topic, value, key, headers=headers, on_delivery=report)
        self.producers[codec].flush()

    def consume(self, stop, member, group, topic, strategy):
        settings = {
            "group.id": group,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": lines.COMMIT_INTERVAL_MS,
        }
        consumer = Consumer(COMMON | settings | STRATEGIES[strategy])
        consumer.subscribe(
            [topic],
            on_assign=lambda _, partitions: say_partitions("assigned", member, partitions),
            on_revoke=lambda _, partitions: say_partitions("revoked", member, partitions),
        )
        while not stop.is_set():
            if (got := consumer.poll(0.1)) is None:
                continue
            if got.error():
                raise KafkaException(got.error())
            say_record(member, got.partition(), got.offset(), got.key(), got.value(), got.headers())
        consumer.close()

    def create_topic(self, topic, partitions, setting, value):
        only(self.admin.create_topics([admin.NewTopic(topic, partitions, config={setting: value})]))

    def count_partitions(self, topic):
        return [len(self.admin.list_topics(topic).topics[topic].partitions)]

    def add_partitions(self, topic, total):
        only(self.admin.create_partitions([admin.NewPartitions(topic, total)]))

    def get_setting(self, topic, setting):
        settings = only(self.admin.describe_configs([admin.ConfigResource("topic", topic)]))
        return [settings[setting].value]

    def set_setting(self, topic, setting, value):
        operation = admin.AlterConfigOpType.SET
        change = admin.ConfigEntry(setting, str(value), incremental_operation=operation)
        resource = admin.ConfigResource("topic", topic, incremental_configs=[change])
        only(self.admin.incremental_alter_configs([resource]))

    def delete_topic(self, topic):
        only(self.admin.delete_topics([topic]))

    def list_groups(self):
        listed = self.admin.list_consumer_groups().result()
        if listed.errors:
            raise KafkaException(listed.errors[0])
        return [group.group_id for group in listed.valid]

    def describe_group(self, group):
        described = only(self.admin.describe_consumer_groups([group]))
        return [described.state.name.lower(), len(described.members)]

    def sum_offsets(self, group, _topic):
        listed = only(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return [sum(each.offset for each in listed.topic_partitions)]

    def delete_group(self, group):
        only(self.admin.delete_consumer_groups([group]))


Agent().serve()
