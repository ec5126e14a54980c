"""Latency ceilings. One stall disqualifies nobody."""

from collections.abc import Callable, Sequence

import numpy as np

from paddock.domain.checks import Check
from paddock.domain.contest.manifest import Ceilings
from paddock.domain.contest.measurements import Pair
from paddock.domain.stream import Reply

SIGNIFICANCE = 0.05
LATENCIES: dict[str, tuple[str, Callable[[Reply], list[float]]]] = {
    "p99_ttft_ms": ("time to first token", lambda reply: [reply.ttft_ms]),
    "p99_itl_ms": ("inter-token latency", lambda reply: reply.itl_ms),
}


def percentile(replies: Sequence[Reply], ceiling: str, percent: float) -> float | None:
    samples = [sample for reply in replies for sample in LATENCIES[ceiling][1](reply)]
    return float(np.percentile(samples, percent)) if samples else None


def breaches(pairs: Sequence[Pair], ceilings: Ceilings) -> list[str]:
    """The ceilings that the candidate significantly exceeds in one launch, while the baseline does not."""
    baseline, candidate = [pair.baseline for pair in pairs], [pair.candidate for pair in pairs]
    return [
        name
        for name, limit in ceilings.model_dump().items()
        if _significant(candidate, name, limit) and not _significant(baseline, name, limit)
    ]


def check_ceilings(launches: Sequence[Sequence[Pair]], ceilings: Ceilings) -> Check:
    """Fails only where a breach repeats on a fresh launch, and shows in half of all launches or more."""
    found = [breaches(pairs, ceilings) for pairs in launches]
    evidence = {
        name: {
            "ceiling": limit,
            "candidate": [percentile([pair.candidate for pair in pairs], name, 99) for pairs in launches],
            "baseline": [percentile([pair.baseline for pair in pairs], name, 99) for pairs in launches],
        }
        for name, limit in ceilings.model_dump().items()
    }
    for name, seen in evidence.items():
        over = [p99 for p99, names in zip(seen["candidate"], found, strict=True) if name in names]
        if len(over) >= max(2, len(found) / 2):
            first, again = over[:2]
            reason = (
                f"p99 {LATENCIES[name][0]} is {first:.0f} ms, and {again:.0f} ms on a fresh launch, "
                f"above {seen['ceiling']:g} ms"
            )
            return Check(name="ceilings", passed=False, reason=reason, evidence=evidence)
    untested = [
        f"the baseline's p99 {LATENCIES[name][0]} is {max(filter(None, seen['baseline'])):.0f} ms, so the ceiling of "
        f"{seen['ceiling']:g} ms was not tested"
        for name, seen in evidence.items()
        if any(_significant([pair.baseline for pair in pairs], name, seen["ceiling"]) for pairs in launches)
    ]
    caveat = {"tested": False, "warning": "; ".join(untested)} if untested else {}
    return Check(name="ceilings", passed=True, evidence={**evidence, **caveat})


def _significant(replies: Sequence[Reply], ceiling: str, limit: float) -> bool:
    """More than 1% of samples lie above the limit, by a binomial test, and not all of them in one request."""
    samples = [LATENCIES[ceiling][1](reply) for reply in replies]
    above = [sum(sample > limit for sample in request) for request in samples]
    if sum(count > 0 for count in above) < 2:
        return False
    from scipy.special import bdtrc  # It would slow the start of every command.

    return bool(bdtrc(sum(above) - 1, sum(map(len, samples)), 0.01) < SIGNIFICANCE)
