"""Tells schemathesis how to send records, and keeps its waits and topics small."""

import schemathesis

schemathesis.serializer.alias("application/x-ndjson", "application/octet-stream")
schemathesis.serializer.alias("application/vnd.plait.batches", "application/octet-stream")

# Numbers from the first to the second are valid, and would only take long.
COSTLY = {"wait_ms": (20, 2**32), "partitions": (8, 2**31), "total": (8, 2**31)}


@schemathesis.hook
def before_call(_context, case, _kwargs):
    for fields in (case.query, case.body):
        for name, (low, high) in COSTLY.items():
            text = str(fields.get(name)) if isinstance(fields, dict) else ""
            if text.isdecimal() and low < int(text) < high:
                fields[name] = type(fields[name])(low)
    # The other operations need what their examples name.
    deletes_topic = case.method == "DELETE" and case.path == "/v1/topics/{topic}"
    if deletes_topic and case.path_parameters.get("topic") == "events":
        case.path_parameters["topic"] = "spare"
