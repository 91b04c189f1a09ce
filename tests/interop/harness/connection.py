"""A connection that sends exactly the requests that it is given."""

import io
import socket
import struct

from harness.schema import Layout, read_varint, schema
from harness.waiting import PATIENCE_S

CLIENT_ID = b"interop"


class Connection:
    def __init__(self, address, tls=None):
        self.socket = socket.create_connection(address, PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=address[0])
        self.source = self.socket.makefile("rb")
        self.sent = 0

    def send(self, api, version, request):
        layout = Layout(f"{api}Request", version)
        self.sent += 1
        key = schema(f"{api}Request")["apiKey"]
        header = struct.pack(">hhih", key, version, self.sent, len(CLIENT_ID)) + CLIENT_ID
        frame = header + (b"\0" if layout.flexible else b"") + layout.encode(request)
        self.socket.sendall(struct.pack(">i", len(frame)) + frame)

    def receive(self, api, version):
        """The reply to the latest request."""
        try:
            size = self.source.read(4)
        except TimeoutError:
            raise TimeoutError(
                f"{self.socket.getpeername()} did not answer {api} v{version}"
            ) from None
        if not size:
            raise ConnectionResetError(f"the connection was closed on {api} v{version}")
        frame = io.BytesIO(self.source.read(int.from_bytes(size, "big")))
        assert int.from_bytes(frame.read(4), "big") == self.sent, "it answers another request"
        layout = Layout(f"{api}Response", version)
        if layout.flexible and api != "ApiVersions":
            assert read_varint(frame) == 0
        reply = layout.decode(frame)
        assert not frame.read(), f"bytes follow the reply to {api} v{version}"
        return reply

    def ask(self, api, version, request):
        self.send(api, version, request)
        return self.receive(api, version)

    def close(self):
        self.source.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
