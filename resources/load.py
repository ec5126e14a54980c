"""The load generator. While a stream runs it only takes timestamps; the bytes are parsed afterwards."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from domain.stream import Read
from domain.text import printable

MAX_REPLY_BYTES = 16_000_000
OnRead = Callable[[bytes], None]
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
    socket: str, route: str, request: Mapping[str, Any], timeout_s: float
) -> tuple[list[Read], str | None]:
    """What arrived and when, and how the transport failed, if it did."""
    return timed_streams(socket, route, [request], timeout_s)[0]


def timed_streams(
    socket: str, route: str, requests: Sequence[Mapping[str, Any]], timeout_s: float, on_read: OnRead | None = None
) -> list[tuple[list[Read], str | None]]:
    """All are sent at once. `on_read` is for a caller that relays a stream, and does not time it."""
    import asyncio

    import uvloop

    async def send_all(bodies: list[bytes]) -> list[tuple[list[Read], str | None]]:
        return await asyncio.gather(*(_stream(socket, route, body, timeout_s, on_read) for body in bodies))

    # In a thread of its own, because an event loop would swallow the exception that Dagster raises on Ctrl-C.
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(uvloop.run, send_all([json.dumps(request).encode() for request in requests])).result()
    finally:
        pool.shutdown(wait=False)


async def _stream(
    socket: str, route: str, body: bytes, timeout_s: float, on_read: OnRead | None
) -> tuple[list[Read], str | None]:
    import aiohttp

    reads: list[Read] = []
    size = 0
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(socket),
        timeout=aiohttp.ClientTimeout(total=timeout_s),
        headers={"Content-Type": "application/json"},
        auto_decompress=False,
    ) as session:
        try:
            sent = time.perf_counter()
            async with session.post(f"http://engine{route}", data=body, allow_redirects=False) as response:
                if response.status != 200:
                    detail = (await response.content.read(300)).decode(errors="replace")
                    return reads, f"HTTP {response.status}: {printable(detail)}"
                async for data in response.content.iter_any():
                    reads.append(((time.perf_counter() - sent) * 1000, data))
                    if on_read:
                        on_read(data)
                    if (size := size + len(data)) > MAX_REPLY_BYTES:
                        return [], f"the reply is longer than {MAX_REPLY_BYTES / 1e6:g} MB"
        except TimeoutError:
            return reads, f"no whole reply within {timeout_s:g} s"
        except aiohttp.ClientConnectorError as error:
            return reads, f"cannot connect: {error.os_error.strerror}"
        except (aiohttp.ClientError, OSError) as error:
            return reads, f"the connection broke ({type(error).__name__})"
    return reads, None
