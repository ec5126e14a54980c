"""Gives an engine, which has no network of its own, a port on the loopback."""

import asyncio
import socket

from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.startup.bridge import Streams, bridge


def relay(listener: socket.socket, engine: Engine) -> None:
    """Passes each connection on, until the engine ends or this process is interrupted."""

    async def connect() -> Streams:
        with engine.address() as path:
            return await asyncio.open_unix_connection(str(path))

    asyncio.run(bridge(listener, connect, engine.raise_if_ended))
