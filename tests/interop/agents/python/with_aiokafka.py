"""The agent for aiokafka. Its clients live on one event loop, which has a thread of its own."""

import asyncio
import functools
import threading

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from agents.python import lines
from agents.python.lines import say, say_partitions, say_record

LOOP = asyncio.new_event_loop()


def on_loop(function):
    return lambda *given: asyncio.run_coroutine_threadsafe(function(*given), LOOP).result()


def check(results):
    """aiokafka hands back the results of admin requests as they came, errors included."""
    for _name, code, *_ in results:
        if code:
            raise errors.for_code(code)


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self.member = member

    def on_partitions_assigned(self, assigned):
        say_partitions("assigned", self.member, assigned)

    def on_partitions_revoked(self, revoked):
        say_partitions("revoked", self.member, revoked)


@functools.cache
def started(kind, **settings):
    async def start():
        client = kind(bootstrap_servers=lines.BOOTSTRAP.split(","), **settings)
        await client.start()
        return client

    return LOOP.create_task(start())


def admin():
    return started(AIOKafkaAdminClient)


class Agent(lines.Agent):
    @on_loop
    async def produce(self, topic, codec, first, count):
        codec = None if codec == "none" else codec
        producer = await started(AIOKafkaProducer, enable_idempotence=True, compression_type=codec)
        sent = {
            key: await producer.send(topic, value, key, headers=headers)
            for key, value, headers in lines.records(topic, first, count)
        }
        for key, future in sent.items():
            place = await future
            say("acked", key.decode(), place.partition, place.offset)

    @on_loop
    async def consume(self, stop, member, group, topic, _strategy):
        consumer = AIOKafkaConsumer(
            bootstrap_servers=lines.BOOTSTRAP.split(","),
            group_id=group,
            auto_offset_reset="earliest",
            auto_commit_interval_ms=lines.COMMIT_INTERVAL_MS,
            heartbeat_interval_ms=lines.HEARTBEAT_INTERVAL_MS,
        )
        consumer.subscribe([topic], listener=Listener(member))
        async with consumer:
            while not stop.is_set():
                for records in (await consumer.getmany(timeout_ms=100)).values():
                    for got in records:
                        place = got.partition, got.offset
                        say_record(member, *place, got.key, got.value, got.headers)

    @on_loop
    async def create_topic(self, topic, partitions, setting, value):
        shape = NewTopic(topic, partitions, 3, topic_configs={setting: str(value)})
        check((await (await admin()).create_topics([shape])).topic_errors)

    @on_loop
    async def count_partitions(self, topic):
        return [len((await (await admin()).describe_topics([topic]))[0]["partitions"])]

    @on_loop
    async def add_partitions(self, topic, total):
        await (await admin()).create_partitions({topic: NewPartitions(total)})

    @on_loop
    async def get_setting(self, topic, setting):
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {setting: None})
        (reply,) = await (await admin()).describe_configs([resource])
        return [
            entry["config_value"] for entry in reply.to_object()["resources"][0]["config_entries"]
        ]

    @on_loop
    async def set_setting(self, topic, setting, value):
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {setting: str(value)})
        await (await admin()).alter_configs([resource])

    @on_loop
    async def delete_topic(self, topic):
        check((await (await admin()).delete_topics([topic])).topic_error_codes)

    @on_loop
    async def list_groups(self):
        return [group[0] for group in await (await admin()).list_consumer_groups()]

    @on_loop
    async def describe_group(self, group):
        (reply,) = await (await admin()).describe_consumer_groups([group])
        (described,) = reply.to_object()["groups"]
        return [described["state"].lower(), len(described["members"])]

    @on_loop
    async def sum_offsets(self, group, _topic):
        offsets = await (await admin()).list_consumer_group_offsets(group)
        return [sum(each.offset for each in offsets.values())]


threading.Thread(target=LOOP.run_forever, daemon=True).start()
Agent().serve()
