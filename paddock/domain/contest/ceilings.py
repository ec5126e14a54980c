"""Ceilings on latency and memory, absolute or as a multiple of the baseline's. One stall disqualifies nobody."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paddock.domain.checks import Check
from paddock.domain.contest.latency import Latency, latency
from paddock.domain.contest.manifest import PEAK_MEMORY, Ceilings
from paddock.domain.contest.measurements import Pair, Side
from paddock.domain.stream import Reply

SIGNIFICANCE = 0.05
Peaks = Mapping[Side, int]
"""Each engine's peak memory in one launch, in bytes."""


class _Reading(NamedTuple):
    """One launch against one ceiling. `over` are the sides that break it."""

    candidate: float | None
    baseline: float | None
    over: set[Side]


def percentile(replies: Sequence[Reply], ceiling: str, percent: float) -> float | None:
    return latency(ceiling)._replace(percent=percent).of(replies)


def breaches(pairs: Sequence[Pair], ceilings: Ceilings, peaks: Peaks | None = None) -> list[str]:
    """The ceilings that the candidate significantly exceeds in one launch, while the baseline does not."""
    stated = ceilings.model_dump()
    return [name for name in stated if _read(name, stated[name], pairs, peaks or {}).over == {"candidate"}]


def check_ceilings(launches: Sequence[Sequence[Pair]], ceilings: Ceilings, peaks: Sequence[Peaks] = ()) -> Check:
    """Fails only where a breach repeats on a fresh launch, and shows in half of all launches or more."""
    evidence, reasons, untested = dict[str, object](), [], []
    for name, stated in ceilings.model_dump().items():
        readings = [_read(name, stated, pairs, peaks[at] if peaks else {}) for at, pairs in enumerate(launches)]
        sides = {side: [getattr(each, side) for each in readings] for side in ("candidate", "baseline")}
        evidence[name] = {"ceiling": stated, **sides}
        title, unit, digits = ("peak memory", "GiB", 2) if name in PEAK_MEMORY else (latency(name).title, "ms", 0)
        if len(over := [each for each in readings if each.over == {"candidate"}]) >= max(2, len(readings) / 2):
            limit = f"{stated:g} {unit}"
            if name.endswith("ratio"):
                limit = f"{stated:g} times the baseline's {over[0].baseline:.{digits}f} {unit}"
            first, again = (f"{each.candidate:.{digits}f} {unit}" for each in over[:2])
            reasons.append(f"{title} is {first}, and {again} on a fresh launch, above {limit}")
        elif any("baseline" in each.over for each in readings):
            worst = f"{max(filter(None, sides['baseline'])):.{digits}f} {unit}"
            untested.append(f"the baseline's {title} is {worst}, so the ceiling of {stated:g} {unit} was not tested")
        elif name in PEAK_MEMORY and not all(sides["candidate"]):
            untested.append("memory is not measured where these engines run, so its ceiling was not tested")
    if reasons:
        return Check(name="ceilings", passed=False, reason=reasons[0], evidence=evidence)
    caveat = {"tested": False, "warning": "; ".join(untested)} if untested else {}
    return Check(name="ceilings", passed=True, evidence={**evidence, **caveat})


def _read(name: str, stated: float, pairs: Sequence[Pair], peaks: Peaks) -> _Reading:
    sides: tuple[Side, Side] = ("candidate", "baseline")
    if name in PEAK_MEMORY:
        gib = {side: peaks.get(side, 0) / 2**30 for side in sides}
        limit = stated * gib["baseline"] if name.endswith("ratio") else stated
        return _Reading(gib["candidate"] or None, gib["baseline"] or None, {s for s in sides if gib[s] > limit})
    measured = latency(name)
    own, theirs = (measured.of([getattr(pair, side) for pair in pairs]) for side in sides)
    limit = stated * (theirs or 0) if measured.is_ratio else stated
    return _Reading(own, theirs, {side for side in sides if _significant(pairs, side, measured, limit)})


def _significant(pairs: Sequence[Pair], side: Side, measured: Latency, limit: float) -> bool:
    """Too many samples lie above the limit, by a binomial test, and not all of them in one request or window."""
    above, count = defaultdict[int, int](int), 0
    for at, pair in enumerate(pairs):
        samples = measured.samples(getattr(pair, side))
        above[at if pair.window is None else pair.window] += sum(sample > limit for sample in samples)
        count += len(samples)
    if sum(map(bool, above.values())) < 2:
        return False
    from scipy.special import bdtrc  # It would slow the start of every command.

    return bool(bdtrc(sum(above.values()) - 1, count, (100 - measured.percent) / 100) < SIGNIFICANCE)
