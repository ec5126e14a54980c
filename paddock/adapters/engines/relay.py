"""Gives an engine, which has no network of its own, a port on the loopback."""

import asyncio
import socket
from contextlib import suppress

from paddock.adapters.engines.engine import Engine


def relay(listener: socket.socket, engine: Engine) -> None:
    """Passes each connection on, until the engine ends or this process is interrupted."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**16):
                target.write(data)
                await target.drain()
        target.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), engine.address() as path:
            answers, requests = await asyncio.open_unix_connection(str(path))
            await asyncio.gather(copy(reader, requests), copy(answers, writer))
        writer.close()

    async def serve() -> None:
        server = await asyncio.start_server(connect, sock=listener)
        while server.is_serving():
            engine.raise_if_ended()
            await asyncio.sleep(1)

    asyncio.run(serve())
