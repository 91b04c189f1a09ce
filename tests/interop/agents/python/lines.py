"""The line protocol, for the agents that are written in Python."""

import os
import sys
import threading
import traceback

BOOTSTRAP = sys.argv[1]
COMMIT_INTERVAL_MS = 200
HEARTBEAT_INTERVAL_MS = 300


def say(*words):
    # One short write to a pipe is atomic, so the lines of different threads do not mix.
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def records(topic, first, count):
    """The key, value and headers of each."""
    for key in (b"%d" % number for number in range(first, first + count)):
        yield key, key * 40, [("topic", topic.encode())]


def say_record(member, partition, offset, key, value, headers):
    texts = (data.decode() for data in (key, value, dict(headers)["topic"]))
    say("record", member, partition, offset, *texts)


def say_partitions(change, member, partitions):
    say(change, member, *(each.partition for each in partitions))


class Agent:
    """A subclass has a method for each command, and `consume`, which runs until it is stopped."""

    def __init__(self):
        self.members = {}

    def join(self, member, *arguments):
        stop = threading.Event()

        def consume():
            try:
                self.consume(stop, member, *arguments)
            except Exception as error:
                traceback.print_exc()
                say("error", member, repr(error))

        thread = threading.Thread(target=consume, daemon=True)
        thread.start()
        self.members[member] = stop, thread

    def leave(self, member):
        stop, thread = self.members.pop(member)
        stop.set()
        thread.join()

    def serve(self):
        for line in sys.stdin:
            command, *words = line.split()
            arguments = [int(word) if word.isdigit() else word for word in words]
            try:
                say("done", *(getattr(self, command.replace("-", "_"))(*arguments) or []))
            except Exception as error:
                traceback.print_exc()
                say("failed", repr(error))
