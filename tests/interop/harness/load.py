"""A steady load from librdkafka, which keeps its own account of what it did."""

import threading
import time

from confluent_kafka import Consumer, KafkaError, Message, Producer

from harness.waiting import PATIENCE_S

RECORDS_A_SECOND = 200
VALUE_BYTES = 500


class Load:
    """Writes to a topic while `writing` is set, and reads it all in a group."""

    def __init__(self, bootstrap: str, topic: str, group: str) -> None:
        self.topic = topic
        self.sent = 0
        # When each record was acknowledged, and read.
        self.acked: list[float] = []
        self.read: list[float] = []
        self.failures: list[KafkaError] = []
        self.sending = threading.Lock()
        self.writing, self.ending = threading.Event(), threading.Event()
        common = {"bootstrap.servers": bootstrap, "log_level": 0}
        self.producer = Producer(common | {"enable.idempotence": True})
        reading = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 200}
        self.consumer = Consumer(common | reading | {"group.id": group})
        self.consumer.subscribe([topic])
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self.failures.append(error)
        else:
            self.acked.append(time.time())

    def _run(self) -> None:
        while not self.ending.wait(10 / RECORDS_A_SECOND):
            with self.sending:
                for _ in range(10 if self.writing.is_set() else 0):
                    self.sent += 1
                    value, key = b"x" * VALUE_BYTES, str(self.sent)
                    self.producer.produce(self.topic, value, key, on_delivery=self._delivered)
            self.producer.poll(0)
            records = self.consumer.consume(1000, 0)
            self.read += [time.time() for record in records if not record.error()]

    def pause(self) -> None:
        with self.sending:
            self.writing.clear()

    def is_settled(self) -> bool:
        assert not self.failures
        return self.sent == len(self.acked) <= len(self.read)

    def __enter__(self) -> "Load":
        self.writing.set()
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ending.set()
        self.thread.join(PATIENCE_S)
        self.producer.purge()
        self.consumer.close()
