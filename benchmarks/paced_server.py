"""An OpenAI-compatible server that writes at a set pace, and logs when it really did.

    python -m benchmarks.paced_server [FIRST_TOKEN_MS GAP_MS]

It prints its URL, then `first` at the first request of a run. `GET /log` ends a run, and gives for each X-Request-Id
the seconds from the request's arrival, by the kernel's clock, to the sending of each token.
"""

import gc
import heapq
import json
import select
import socket
import struct
import sys
import time
from contextlib import suppress
from itertools import count

import httptools

from paddock.adapters.load.open_files import allow_streams

SO_TIMESTAMPNS, MOST_STREAMS = 35, 2048
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
WORDS = (" the", " horse", " stood", " in", " a", " green", " field", ".")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(text: str | None, finish_reason: str | None = None, usage: dict[str, int] | None = None) -> bytes:
    """With the fields that vLLM sends."""
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason, "stop_reason": None}
    choices = [] if text is None else [choice | {"prompt_token_ids": None, "token_ids": None}]
    head = {"id": "cmpl-8d2f6c1e0b7a4935", "object": "text_completion", "created": 1_800_000_000, "model": "model"}
    data = json.dumps(head | {"choices": choices, "usage": usage}, separators=(",", ":"))
    return chunk(f"data: {data}\n\n".encode())


TOKENS = [event(word) for word in WORDS]
LAST_TOKEN = event(".", "length")


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self.parser = connection, httptools.HttpRequestParser(self)
        self.on_message_begin()
        self.tokens, self.arrived, self.sent = 0, 0.0, list[float]()

    def on_message_begin(self) -> None:
        self.url, self.request_id, self.body, self.is_whole = b"", "", b"", False

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"x-request-id":
            self.request_id = value.decode()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.is_whole = True


class PacedServer:
    def __init__(self, first_s: float, gap_s: float) -> None:
        self.first_s, self.gap_s = first_s, gap_s
        self.listener, self.poll = socket.create_server(("127.0.0.1", 0), backlog=MOST_STREAMS), select.epoll()
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.listener.setblocking(False)
        self.poll.register(self.listener, select.EPOLLIN)
        self.clients: dict[int, Client] = {}
        self.due: list[tuple[float, int, Client]] = []
        self.log: dict[str, tuple[float, list[float]]] = {}
        self.order = count()

    def serve(self) -> None:
        while True:
            for descriptor, _ in self.poll.poll(max(self.due[0][0] - time.time(), 0) if self.due else None):
                self.read(client) if (client := self.clients.get(descriptor)) else self.accept()
            for _ in range(64):
                if self.due and self.due[0][0] <= time.time():
                    with suppress(OSError):
                        self.send_token(*heapq.heappop(self.due))

    def accept(self) -> None:
        with suppress(BlockingIOError):
            while connection := self.listener.accept()[0]:
                self.clients[connection.fileno()] = Client(connection)
                self.poll.register(connection, select.EPOLLIN)

    def read(self, client: Client) -> None:
        with suppress(OSError):
            data, notes, _, _ = client.socket.recvmsg(65536, 64)
            if data:
                client.parser.feed_data(data)
                if client.is_whole:
                    seconds, nanoseconds = struct.unpack("ll", notes[0][2]) if notes else (time.time(), 0)
                    self.answer(client, seconds + nanoseconds / 1e9)
                return
        del self.clients[client.socket.fileno()]
        client.socket.close()

    def answer(self, client: Client, arrived: float) -> None:
        if client.url == b"/v1/completions":
            if not self.log:
                print("first", flush=True)
            client.tokens, client.sent = json.loads(client.body)["max_tokens"], []
            self.log[client.request_id] = (arrived, client.sent)
            client.socket.sendall(HEAD)
            heapq.heappush(self.due, (arrived + self.first_s, next(self.order), client))
        elif client.url == b"/log":
            body = json.dumps({name: [at - start for at in sent] for name, (start, sent) in self.log.items()}).encode()
            client.socket.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            self.log = {}
        else:
            client.socket.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    def send_token(self, _due: float, order: int, client: Client) -> None:
        if (written := len(client.sent) + 1) < client.tokens:
            data = TOKENS[written % len(TOKENS)]
        else:
            usage = event(None, usage={"prompt_tokens": 16, "total_tokens": 16 + written, "completion_tokens": written})
            data = LAST_TOKEN + usage + chunk(b"data: [DONE]\n\n") + chunk(b"")
        client.sent.append(now := time.time())
        client.socket.sendall(data)
        # Counted from now, since an engine that is late does not catch up with a burst.
        if written < client.tokens:
            heapq.heappush(self.due, (now + self.gap_s, order, client))


if __name__ == "__main__":
    allow_streams(MOST_STREAMS)
    gc.disable()
    server = PacedServer(*(float(ms) / 1000 for ms in sys.argv[1:] or (50, 20)))
    print(f"http://127.0.0.1:{server.listener.getsockname()[1]}", flush=True)
    server.serve()
