"""torch's profiler, as an engine offers it."""

import gzip
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from paddock.adapters.engines import keeper
from paddock.adapters.engines.engine import LEAST_TIMEOUT_S, Engine, EngineFailure
from paddock.adapters.engines.local_engine import LocalEngine
from paddock.adapters.engines.server import PROFILER_KEY
from paddock.adapters.load import server_of, timed_stream

MAX_TRACE_BYTES = 1_000_000_000


@contextmanager
def recording(engine: Engine) -> Iterator[None]:
    """The frozen engine must have been started with its server's `profiler`."""

    def ask(route: str) -> None:
        with engine.thawed(), engine.address() as address:
            keyed = replace(server_of(address), headers={"Authorization": f"Bearer {PROFILER_KEY}"})
            error = timed_stream(keyed, route, engine.server.profile_request, 10 * LEAST_TIMEOUT_S)[1]
        if error:
            raise EngineFailure(f"its {route} failed: {error}")

    ask("/start_profile")
    yield
    ask("/stop_profile")


def read_trace(engine: LocalEngine) -> tuple[bytes, list[dict[str, Any]]]:
    """The first worker's trace as it was written, and its events. A link that the engine left is not followed."""
    files = sorted(file for file in (engine.folder / keeper.RUN).glob("*.trace.json.gz") if file.is_file())
    try:
        with open(files[0], "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW)) as file:
            events = json.loads(gzip.GzipFile(fileobj=file).read(MAX_TRACE_BYTES))["traceEvents"]
            file.seek(0)
            return file.read(), events
    except (LookupError, OSError, EOFError, ValueError, TypeError) as error:
        raise EngineFailure(f"it left no trace that can be read ({error!r:.200})") from None
