"""The agent for kafka-python."""

import functools

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource

from agents.python import lines
from agents.python.lines import say, say_partitions, say_record

SERVERS = lines.BOOTSTRAP.split(",")


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self.member = member

    def on_partitions_assigned(self, assigned):
        say_partitions("assigned", self.member, assigned)

    def on_partitions_revoked(self, revoked):
        say_partitions("revoked", self.member, revoked)


@functools.cache
def producer(codec):
    compression = None if codec == "none" else codec
    return KafkaProducer(
        bootstrap_servers=SERVERS, enable_idempotence=True, compression_type=compression
    )


@functools.cache
def admin():
    return KafkaAdminClient(bootstrap_servers=SERVERS)


class Agent(lines.Agent):
    def produce(self, topic, codec, first, count):
        sent = {
            key: producer(codec).send(topic, value, key, headers)
            for key, value, headers in lines.records(topic, first, count)
        }
        for key, future in sent.items():
            place = future.get()
            say("acked", key.decode(), place.partition, place.offset)

    def consume(self, stop, member, group, topic, _strategy):
        consumer = KafkaConsumer(
            bootstrap_servers=SERVERS,
            group_id=group,
            auto_offset_reset="earliest",
            auto_commit_interval_ms=lines.COMMIT_INTERVAL_MS,
            heartbeat_interval_ms=lines.HEARTBEAT_INTERVAL_MS,
        )
        consumer.subscribe([topic], listener=Listener(member))
        while not stop.is_set():
            for records in consumer.poll(500).values():
                for got in records:
                    say_record(member, got.partition, got.offset, got.key, got.value, got.headers)
        consumer.close()

    def create_topic(self, topic, partitions, setting, value):
        shape = {"num_partitions": partitions, "configs": {setting: str(value)}}
        admin().create_topics({topic: shape})

    def count_partitions(self, topic):
        return [len(admin().describe_topics([topic])[0]["partitions"])]

    def add_partitions(self, topic, total):
        admin().create_partitions({topic: total})

    def get_setting(self, topic, setting):
        described = admin().describe_configs([ConfigResource("topic", topic)])
        return [described["topic"][topic][setting]["value"]]

    def set_setting(self, topic, setting, value):
        admin().alter_configs([ConfigResource("topic", topic, {setting: str(value)})])

    def delete_topic(self, topic):
        admin().delete_topics([topic])

    def list_groups(self):
        return [group["group_id"] for group in admin().list_groups()]

    def describe_group(self, group):
        described = admin().describe_groups([group])[group]
        return [described["group_state"].lower(), len(described["members"])]

    def sum_offsets(self, group, _topic):
        return [sum(each.offset for each in admin().list_group_offsets(group)[group].values())]

    def delete_group(self, group):
        admin().delete_groups([group])


Agent().serve()
