"""Passes each connection to one socket on to another.

As a script, it gives an engine that listens only on a port a Unix socket, from within its sandbox.
"""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def bridge(listener: socket.socket, connect: Callable[[], Awaitable[Streams]], check: Callable[[], None]) -> None:
    """Runs until `check` raises."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**16):
                target.write(data)
                await target.drain()
        target.close()

    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            answers, requests = await connect()
            await asyncio.gather(copy(reader, requests), copy(answers, writer))
        writer.close()

    server = await asyncio.start_server(pass_on, sock=listener, backlog=4096)
    while server.is_serving():
        check()
        await asyncio.sleep(1)


def main(path: str, port: str, *command: str) -> None:
    """The engine takes this process's place, and the bridge is its child. The socket appears once the port answers."""
    if os.fork():
        os.execvp(command[0], command)
    while True:
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(port))):
            break
        time.sleep(0.2)
    (listener := socket.socket(socket.AF_UNIX)).bind(path)
    asyncio.run(bridge(listener, lambda: asyncio.open_connection("127.0.0.1", int(port)), lambda: None))


if __name__ == "__main__":
    main(*sys.argv[1:])
