"""An engine's first requests, in which it compiles kernels. They are sent before any is timed."""

import time
from collections.abc import Sequence

from paddock.adapters.engines.engine import Engine

# A pass has settled once it takes as long as the one before, within this share.
TOLERANCE, MOST_PASSES = 0.1, 8
SAMPLED = {"temperature": 1, "top_k": 20, "top_p": 0.9}
_TOKENS = 8


def warm_up(engine: Engine, levels: Sequence[int]) -> list[float]:
    """Repeats a pass through these levels of concurrency until it settles. Returns each pass's seconds."""
    route, greedy = engine.server.greedy_request("Once upon a time", _TOKENS)
    # Whether an engine may refuse this is for the audit to say. If it dies of it, the next request tells.
    engine.send(route, greedy | SAMPLED)
    seconds: list[float] = []
    while len(seconds) < MOST_PASSES and not has_settled(seconds):
        started = time.perf_counter()
        for level in levels:
            engine.complete_all([("Once upon a time " * (16 - number % 16), _TOKENS) for number in range(level)])
        seconds.append(time.perf_counter() - started)
    return seconds


def has_settled(seconds: Sequence[float]) -> bool:
    return len(seconds) > 1 and abs(seconds[-1] - seconds[-2]) <= TOLERANCE * seconds[-1]
