"""A seat's speed-up, and how sure it is."""

from collections.abc import Sequence
from math import comb
from statistics import median

from domain.contest.measurements import Pair
from domain.frozen import Frozen


class Score(Frozen):
    value: float
    low: float
    high: float
    total_speedup: float
    prompts: int
    covers_launch_variation: bool


def speedup(baseline_ms: float, candidate_ms: float) -> float:
    return (baseline_ms - candidate_ms) / baseline_ms


def score(pairs: Sequence[Pair]) -> Score:
    """From one launch of each engine, so the interval covers the variation between prompts only."""
    speedups = [speedup(pair.baseline.e2e_ms, pair.candidate.e2e_ms) for pair in pairs]
    low, high = median_interval(speedups)
    return Score(
        value=median(speedups),
        low=low,
        high=high,
        total_speedup=speedup(sum(p.baseline.e2e_ms for p in pairs), sum(p.candidate.e2e_ms for p in pairs)),
        prompts=len(pairs),
        covers_launch_variation=False,
    )


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval: it holds the true median at least 95% of the time, whatever the distribution."""
    count = len(values)
    inside, outcomes = 0, 0
    while (outcomes := outcomes + comb(count, inside)) * 40 <= 2**count:
        inside += 1
    if not inside:
        raise ValueError(f"A 95% interval for a median needs 6 values, not {count}")
    ordered = sorted(values)
    return ordered[inside - 1], ordered[-inside]
