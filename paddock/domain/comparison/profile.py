"""Where an engine's time goes, from the events of a torch profiler's trace."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from paddock.domain.frozen import Frozen
from paddock.domain.text import printable

SHOWN = 12


class Operator(Frozen):
    """Its own time on each side, without that of the operators which it calls."""

    name: str
    a_ms: float
    b_ms: float


class Profile(Frozen):
    """The `operators` are those that cost most, or changed most. `a_ms` and `b_ms` are of all operators together."""

    operators: tuple[Operator, ...]
    a_ms: float
    b_ms: float
    a_trace: str
    b_trace: str


def own_times(events: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """Milliseconds by name: of a GPU's kernels if there are any, and else of torch's operators on the CPU."""
    timed = [event for event in events if event.get("ph") == "X" and event.get("cat") in ("kernel", "cpu_op")]
    threads, times = defaultdict(list), Counter[str]()
    for event in [each for each in timed if each["cat"] == "kernel"] or timed:
        threads[event["pid"], event["tid"]].append(event)
    for thread in threads.values():
        callers: list[tuple[float, str]] = []
        for event in sorted(thread, key=lambda each: (each["ts"], -each["dur"])):
            while callers and callers[-1][0] < event["ts"] + event["dur"] / 2:
                callers.pop()
            times[name := printable(event["name"])[:120]] += event["dur"] / 1000
            if callers:
                times[callers[-1][1]] -= event["dur"] / 1000
            callers.append((event["ts"] + event["dur"], name))
    return times


def compare_times(a: Counter[str], b: Counter[str], a_trace: str, b_trace: str) -> Profile:
    by_cost = sorted(a.keys() | b.keys(), key=lambda name: (-max(a[name], b[name]), name))
    by_change = sorted(by_cost, key=lambda name: -abs(a[name] - b[name]))
    shown = {*by_cost[: SHOWN * 2 // 3], *by_change[: SHOWN // 3]}
    operators = tuple(Operator(name=name, a_ms=a[name], b_ms=b[name]) for name in by_cost if name in shown)
    return Profile(operators=operators, a_ms=a.total(), b_ms=b.total(), a_trace=a_trace, b_trace=b_trace)
