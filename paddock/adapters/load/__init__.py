"""The load generator. While a stream runs it only takes timestamps; the bytes are parsed afterwards."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from socket import AF_UNIX
from typing import Any, TypeVar
from urllib.parse import urlsplit

from paddock.adapters.load.connection import Server
from paddock.adapters.load.exchange import OnRead
from paddock.adapters.load.generator import Generator
from paddock.adapters.load.open_files import allow_streams
from paddock.domain.stream import Read

__all__ = ["Address", "OnRead", "closed_loop", "server_of", "timed_stream", "timed_streams"]

Address = str | Server
"""A server, a Unix socket's path, or http://HOST:PORT."""
Item = TypeVar("Item")
Result = TypeVar("Result")


def closed_loop(send: Callable[[Item], Result], items: Sequence[Item], clients: int) -> list[Result]:
    """Each client sends its next item as soon as its last is answered. The results are in the items' order."""
    pool = ThreadPoolExecutor(clients)
    try:
        return list(pool.map(send, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def timed_stream(
    address: Address, route: str, request: Mapping[str, Any], timeout_s: float
) -> tuple[list[Read], str | None]:
    """What arrived and when, and how the transport failed, if it did."""
    return timed_streams(address, route, [request], timeout_s)[0]


def timed_streams(
    address: Address,
    route: str,
    requests: Sequence[Mapping[str, Any] | None],
    timeout_s: float,
    on_read: OnRead | None = None,
) -> list[tuple[list[Read], str | None]]:
    """All are sent at once, and None as a GET. `on_read` is for a caller that relays a stream, and does not time it."""
    allow_streams(len(requests))
    try:
        server = server_of(address)
        messages = [
            server.request("GET", route) if body is None else server.request("POST", route, json.dumps(body).encode())
            for body in requests
        ]
        with Generator(server, timeout_s, on_read=on_read) as generator:
            ended = sorted(generator.run(messages, len(requests)), key=lambda exchange: exchange.number)
    except OSError as error:
        return [([], f"cannot connect: {error.strerror or error}") for _ in requests]
    return [(exchange.reads, exchange.error) for exchange in ended]


def server_of(address: Address) -> Server:
    if isinstance(address, Server):
        return address
    return Server.at_url(urlsplit(address)) if address.startswith("http://") else Server([(AF_UNIX, address)])
