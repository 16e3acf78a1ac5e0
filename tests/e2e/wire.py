"""Both ends of HTTP on raw sockets, for tests that decide every byte and when it is sent."""
import http.client
import select
import socket
from dataclasses import dataclass

from harness import PATIENCE


@dataclass
class Message:
    line: str
    headers: http.client.HTTPMessage
    body: bytes = b""

    @property
    def status(self):
        return int(self.line.split()[1])

    @property
    def target(self):
        return self.line.split()[1]


class Wire:
    def __init__(self, connected):
        self.socket = connected
        connected.settimeout(PATIENCE)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = connected.makefile("rb")

    def send(self, data):
        self.socket.sendall(data.encode("latin-1") if isinstance(data, str) else data)
        return self

    def get(self, target="/", *headers):
        return self.send(get(target, *headers))

    def answer(self, body="", *headers):
        return self.send("\r\n".join(["HTTP/1.1 200 OK", f"Content-Length: {len(body)}", *headers, "", body]))

    def head(self):
        line = self.file.readline().decode("latin-1")
        assert line.endswith("\r\n"), f"no message, but {line!r}"
        return Message(line.strip(), http.client.parse_headers(self.file))

    def chunk(self):
        data = self.file.read(int(self.file.readline(), 16))
        if data:
            assert self.file.read(2) == b"\r\n"
        else:
            self.trailers = http.client.parse_headers(self.file).items()
        return data

    def message(self):
        message = self.head()
        if message.headers["Transfer-Encoding"]:
            message.body = b"".join(iter(self.chunk, b""))
        else:
            message.body = self.file.read(int(message.headers["Content-Length"] or 0))
        return message

    def rest(self):
        """Everything until the other end closes."""
        return self.file.read()

    def close(self):
        self.file.close()
        self.socket.close()


def get(target="/", *headers):
    return "\r\n".join([f"GET {target} HTTP/1.1", "Host: shop.example", *headers, "", ""])


class Upstream:
    """A listening socket, whose connections the test accepts and answers by hand."""

    def __init__(self, port=0, backlog=128):
        self.socket = socket.create_server(("127.0.0.1", port), backlog=backlog)
        self.socket.settimeout(PATIENCE)
        self.port = self.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.wires = []

    def accept(self):
        self.wires.append(Wire(self.socket.accept()[0]))
        return self.wires[-1]

    def has_caller(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def close(self):
        self.socket.close()
        for wire in self.wires:
            wire.close()
