"""Record batches, sound and not."""

import struct

from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c

# In the past, or Kafka would refuse it.
SOME_TIME_MS = 1_700_000_000_000
MAGIC = 16
CHECKED_FROM = 21
PRODUCER_ID = 43


def batch(talk, producer=(-1, -1, -1), count=None, codec=0, keyed=False):
    """`producer` is an id, an epoch and a first sequence number."""
    builder = DefaultRecordBatchBuilder(2, codec, False, *producer, 1 << 20)
    for delta in range(count or talk.random.randint(1, 4)):
        key = b"key" if keyed else talk.pick(None, b"", b"key", b"\xff\x00")
        value = talk.pick(None, b"", b"value" * 40, talk.random.randbytes(30))
        headers = talk.pick([], [("a", b"1"), ("a", None)], [("é", b"")])
        builder.append(delta, SOME_TIME_MS + talk.random.randrange(100), key, value, headers)
    return bytes(builder.build())


def patched(data, position, layout, value):
    """With one field changed, and a checksum to match."""
    data = bytearray(data)
    struct.pack_into(layout, data, position, value)
    struct.pack_into(">I", data, CHECKED_FROM - 4, calc_crc32c(bytes(data[CHECKED_FROM:])))
    return bytes(data)


def unsound(talk):
    """Null is not among them, since Kafka never answers it."""
    sound = batch(talk, count=2)
    return talk.pick(
        sound[:-1] + bytes([sound[-1] ^ 1]),  # The checksum is wrong.
        sound[:-5],
        sound[:10],
        b"",
        sound + sound,
        patched(sound, 8, ">i", 5),  # The length is less than a header's.
        patched(sound, MAGIC, ">b", 3),  # There is no such format.
        patched(sound, 21, ">h", 0x20),  # A control batch.
        patched(sound, 23, ">i", 7),  # The last offset does not match the count.
        patched(sound, 57, ">i", 0),  # It claims no records.
        patched(sound, 57, ">i", 3),
        batch(talk, (7, 0, -1)),  # A producer without a sequence number.
    )
