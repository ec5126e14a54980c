"""The figures in a model's record."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from paddock.domain.arena.settings import Eligibility
from paddock.domain.frozen import Frozen

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
TARGET_SECONDS = 3.7
Z_95 = 1.959963984540054
POINTS = 400 / math.log(10)
"""Rating points for each unit of natural log-odds."""


class StressFigures(Frozen):
    percentiles: dict[str, float]
    mean: float


class Latency(Frozen):
    batch_size: int
    """Concurrent clients."""
    throughput: float
    """Requests a second."""
    latency_mean: float
    latency_p50: float
    latency_p90: float


def stress_figures(seconds: Sequence[float]) -> StressFigures:
    """The percentiles and mean of a stress check's times. Failed requests count at their elapsed time."""
    return StressFigures(percentiles={str(at): _percentile(seconds, at) for at in PERCENTILES}, mean=fmean(seconds))


def latency_of(batch_size: int, seconds: Sequence[float], elapsed: float) -> Latency:
    return Latency(
        batch_size=batch_size,
        throughput=len(seconds) / elapsed,
        latency_mean=fmean(seconds),
        latency_p50=_percentile(seconds, 50),
        latency_p90=_percentile(seconds, 90),
    )


def throughput_3p7s(latencies: Sequence[Latency]) -> float | None:
    """Requests a second where mean latency first reaches 3.7 s, by Little's law. None outside the measured range."""
    points = sorted((row.batch_size, row.latency_mean) for row in latencies)
    for (clients, mean), (more_clients, next_mean) in pairwise(points + points[-1:]):
        if mean == TARGET_SECONDS:
            return clients / TARGET_SECONDS
        if min(mean, next_mean) < TARGET_SECONDS < max(mean, next_mean):
            share = (TARGET_SECONDS - mean) / (next_mean - mean)
            return (clients + share * (more_clients - clients)) / TARGET_SECONDS
    return None


def standard_error(passed_share: float, n: int) -> float:
    return math.sqrt(passed_share * (1 - passed_share) / n)


def ineligible_reason(max_output_tokens: int, num_battles: int, rules: Eligibility) -> str | None:
    """The first rule of eligibility that a model breaks, if any."""
    if max_output_tokens != rules.max_output_tokens:
        return f"max_output_tokens!={rules.max_output_tokens}"
    return f"num_battles<{rules.min_battles}" if num_battles < rules.min_battles else None


def in_words(reason: str | None) -> str:
    """An `ineligible_reason` as a sentence."""
    if reason and reason.startswith("num_battles<"):
        return f"needs {int(reason.partition('<')[2]):,} battles"
    if reason and reason.startswith("max_output_tokens!="):
        return f"needs a limit of {reason.partition('!=')[2]} tokens a reply"
    return f"none, as it is {reason}" if reason else ""


def _percentile(values: Sequence[float], percent: int) -> float:
    ordered = sorted(values)
    index, hundredths = divmod((len(ordered) - 1) * percent, 100)
    return ordered[index] + (ordered[min(index + 1, len(ordered) - 1)] - ordered[index]) * hundredths / 100
