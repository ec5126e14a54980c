"""The load generator. While a stream runs it only takes timestamps; the bytes are parsed afterwards."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit

from paddock.adapters.load.exchange import MAX_REPLY_BYTES, Exchange, OnRead
from paddock.adapters.load.generator import Follows, Generator
from paddock.adapters.load.open_files import allow_streams
from paddock.adapters.load.server import Server
from paddock.domain.stream import Read

__all__ = ["MAX_REPLY_BYTES", "Address", "OnRead", "closed_loop", "timed_stream", "timed_streams", "timed_traffic"]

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
    address: Address, route: str, requests: Sequence[Mapping[str, Any]], timeout_s: float, on_read: OnRead | None = None
) -> list[tuple[list[Read], str | None]]:
    """All are sent at once. `on_read` is for a caller that relays a stream, and does not time it."""
    try:
        routed = [(route, request) for request in requests]
        ended = timed_traffic(address, routed, timeout_s, len(requests), on_read=on_read)
    except OSError as error:
        return [([], f"cannot connect: {error.strerror or error}") for _ in requests]
    return [(exchange.reads, exchange.error) for exchange in ended]


def timed_traffic(
    address: Address,
    requests: Sequence[tuple[str, Mapping[str, Any]]],
    timeout_s: float,
    clients: int,
    due_s: Sequence[float] | None = None,
    follows: Follows = None,
    on_read: OnRead | None = None,
) -> list[Exchange]:
    """Sends each route its body, as `Generator.run` does. The exchanges are in the requests' order."""
    allow_streams(clients)
    if isinstance(server := address, str):
        server = Server.at_url(urlsplit(server)) if server.startswith("http://") else Server.at_path(server)
    messages = [server.request("POST", route, json.dumps(body).encode()) for route, body in requests]
    with Generator(server, timeout_s, on_read=on_read) as generator:
        return sorted(generator.run(messages, clients, due_s, follows), key=lambda exchange: exchange.number)
