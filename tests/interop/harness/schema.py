"""Turns dicts into Kafka's messages and back, in any version, by the schemas in Kafka's own jar.

No client library will do: none sends every version of Kafka 4.4, or an invalid request.
"""

import functools
import json
import re
import struct
import zipfile
from pathlib import Path
from uuid import UUID

from harness.processes import installed

NUMBERS = {"bool": "?", "int8": "b", "int16": "h", "uint16": "H", "int32": "i", "int64": "q"}
NUMBERS["float64"] = "d"
NO_ID = UUID(int=0)


@functools.cache
def schema(name):
    (jar,) = Path(installed("KAFKA")).parent.glob("kafka-clients-*.jar")
    with zipfile.ZipFile(jar) as archive:
        text = archive.read(f"common/message/{name}.json").decode()
    return json.loads(re.sub(r"^\s*//.*", "", text, flags=re.MULTILINE))


def within(version, versions):
    """`versions` is "none", "3", "3-7" or "3+"."""
    if versions == "none":
        return False
    bounds = versions.replace("+", "-32767").split("-")
    return int(bounds[0]) <= version <= int(bounds[-1])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(source):
    (byte,) = source.read(1)
    return byte if byte < 128 else byte & 127 | read_varint(source) << 7


def read_number(kind, source):
    layout = struct.Struct(">" + NUMBERS[kind])
    return layout.unpack(source.read(layout.size))[0]


class Layout:
    """One version of one message. Fields that it lacks are left out, and others have defaults."""

    def __init__(self, name, version):
        self.message = schema(name)
        self.version = version
        self.flexible = within(version, self.message["flexibleVersions"])

    def encode(self, value):
        return self._write(self.message, self.message["name"], value)

    def decode(self, source):
        return self._read(self.message, self.message["name"], source)

    def _fields(self, parent, kind):
        shared = {shape["name"]: shape for shape in self.message.get("commonStructs", [])}
        return (parent if "fields" in parent else shared[kind])["fields"]

    def _present(self, fields):
        return [field for field in fields if within(self.version, field["versions"])]

    def _nullable(self, field):
        return within(self.version, field.get("nullableVersions", "none"))

    def _default(self, field):
        kind, given = field["type"], str(field.get("default", ""))
        if given == "null":
            return None
        if kind == "bool":
            return given.lower() == "true"
        if kind in NUMBERS:
            return int(given or "0", 0)
        if kind.startswith("[]"):
            return []
        plain = {"string": given, "uuid": NO_ID, "bytes": b"", "records": b""}
        if kind in plain:
            return plain[kind]
        inner = self._present(self._fields(field, kind))
        return {each["name"]: self._default(each) for each in inner}

    def _write_length(self, kind, value):
        length = -1 if value is None else len(value)
        if self.flexible:
            return varint(length + 1)
        return struct.pack(">h" if kind == "string" else ">i", length)

    def _read_length(self, field, kind, source):
        if self.flexible:
            length = read_varint(source) - 1
        else:
            length = read_number("int16" if kind == "string" else "int32", source)
        assert length >= 0 or self._nullable(field), f"{field['name']} may not be null"
        return length

    def _write(self, field, kind, value):
        if kind in NUMBERS:
            return struct.pack(">" + NUMBERS[kind], value)
        if kind == "uuid":
            return value.bytes
        if kind in ("string", "bytes", "records"):
            data = value.encode() if isinstance(value, str) else value
            return self._write_length(kind, data) + (data or b"")
        if kind.startswith("[]"):
            items = (self._write(field, kind[2:], item) for item in value or [])
            return self._write_length(kind, value) + b"".join(items)
        if value is None:
            return b"\xff"
        fields = self._fields(field, kind)
        unknown = value.keys() - {each["name"] for each in fields}
        assert not unknown, f"{kind} has no {unknown}"
        written = [b"\x01"] if field.get("type") == kind and self._nullable(field) else []
        for each in self._present(fields):
            if "tag" not in each:
                given = value.get(each["name"], self._default(each))
                written.append(self._write(each, each["type"], given))
        return b"".join(written) + (varint(0) if self.flexible else b"")

    def _read(self, field, kind, source):
        if kind in NUMBERS:
            return read_number(kind, source)
        if kind == "uuid":
            return UUID(bytes=source.read(16))
        if kind in ("string", "bytes", "records") or kind.startswith("[]"):
            length = self._read_length(field, kind, source)
            if length < 0:
                return None
            if kind.startswith("[]"):
                return [self._read(field, kind[2:], source) for _ in range(length)]
            return source.read(length).decode() if kind == "string" else source.read(length)
        if field.get("type") == kind and self._nullable(field) and read_number("int8", source) < 0:
            return None
        value, tagged = {}, {}
        for each in self._present(self._fields(field, kind)):
            if "tag" in each:
                tagged[int(each["tag"])] = each
                value[each["name"]] = self._default(each)
            else:
                value[each["name"]] = self._read(each, each["type"], source)
        for _ in range(read_varint(source) if self.flexible else 0):
            each, _size = tagged[read_varint(source)], read_varint(source)
            value[each["name"]] = self._read(each, each["type"], source)
        return value
