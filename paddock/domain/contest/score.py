"""A seat's speed-up, and how sure it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from math import comb, hypot, sqrt
from statistics import NormalDist, fmean, median, stdev

from paddock.domain.contest.measurements import Launch, Pair
from paddock.domain.frozen import Frozen

# With fewer, their spread says next to nothing: Student's factor for two is 12.7.
LAUNCHES_FOR_A_SPREAD = 3
ALPHA = Fraction(1, 20)


@dataclass(frozen=True)
class Turn:
    """Requests that were sent together. They meet the same noise, so they count as one observation.

    A window has a `level`, which counts with its `weight`. A gain that `is_count` moves in whole requests.
    """

    position: int
    launch: Hashable
    concurrency: int
    speedup: float
    baseline_ms: float
    candidate_ms: float
    level: Hashable = None
    weight: float = 1
    is_count: bool = False


class Score(Frozen):
    value: float
    low: float
    high: float
    total_speedup: float
    prompts: int
    covers_launch_variation: bool


def speedup(baseline_ms: float, candidate_ms: float) -> float:
    return (baseline_ms - candidate_ms) / baseline_ms


def sent_together(pairs: Sequence[Pair]) -> Iterator[tuple[int, Sequence[Pair]]]:
    """Each turn's pairs, and the place of its first."""
    at = 0
    while at < len(pairs):
        yield at, pairs[at : at + pairs[at].concurrency]
        at += pairs[at].concurrency


def turns_of(launches: Sequence[Launch]) -> list[Turn]:
    return [
        Turn(
            position=launch.start + at,
            launch=launch.start,
            concurrency=len(pairs),
            speedup=median(speedup(pair.baseline_ms, pair.candidate.e2e_ms) for pair in pairs),
            baseline_ms=max(pair.baseline_ms for pair in pairs),
            candidate_ms=max(pair.candidate.e2e_ms for pair in pairs),
        )
        for launch in launches
        for at, pairs in sent_together(launch.pairs)
    ]


def less(turns: Sequence[Turn], rival: Sequence[Turn]) -> list[Turn]:
    """The paired difference from a rival of the same round, on the prompts that both were asked."""
    theirs = {turn.position: turn.speedup for turn in rival}
    return [replace(turn, speedup=turn.speedup - theirs[turn.position]) for turn in turns if turn.position in theirs]


def pooled(rounds: Sequence[Sequence[Turn]]) -> list[Turn]:
    return [replace(turn, launch=(number, turn.launch)) for number, turns in enumerate(rounds) for turn in turns]


def centre(turns: Sequence[Turn]) -> float:
    """The median at each level, and the weighted mean of those. A count's median would mostly be zero."""
    levels = by_level(turns)
    middles = [(fmean if level[0].is_count else median)([turn.speedup for turn in level]) for level in levels]
    return fmean(middles, [level[0].weight for level in levels])


def by_level(turns: Sequence[Turn]) -> list[list[Turn]]:
    return grouped(turns, lambda turn: turn.level or turn.concurrency)


def total_speedup(turns: Sequence[Turn]) -> float:
    return speedup(sum(turn.baseline_ms for turn in turns), sum(turn.candidate_ms for turn in turns))


def score(turns: Sequence[Turn], launch_sd: float | None = None, alpha: Fraction = ALPHA) -> Score:
    """The interval covers launches by their calibrated `launch_sd`, or else by the spread of enough of them.

    It misses the truth with a chance of `alpha`.
    """
    levels, launches = by_level(turns), [centre(launch) for launch in grouped(turns, lambda turn: turn.launch)]
    reaches = [[level[0].weight * reach for reach in _reaches(level, alpha)] for level in levels]
    below, above = (hypot(*side) / sum(level[0].weight for level in levels) for side in zip(*reaches, strict=True))
    if launch_sd is not None:
        z = round(NormalDist().inv_cdf(1 - float(alpha) / 2), 2)
        below, above = (hypot(side, z * launch_sd / sqrt(len(launches))) for side in (below, above))
    elif len(launches) >= LAUNCHES_FOR_A_SPREAD:
        below, above = (max(side, _reach_of_mean(launches, alpha)) for side in (below, above))
    value = centre(turns)
    return Score(
        value=value,
        low=value - below,
        high=value + above,
        total_speedup=total_speedup(turns),
        prompts=sum(turn.concurrency for turn in turns),
        covers_launch_variation=launch_sd is not None or len(launches) >= LAUNCHES_FOR_A_SPREAD,
    )


def estimate(turns: Sequence[Turn], launch_sd: float | None, alpha: Fraction = ALPHA) -> Score:
    """Launches count by `launch_sd`, or by their own spread where that is wider."""
    return max(score(turns, launch_sd, alpha), score(turns, None, alpha), key=lambda each: each.high - each.low)


def drift(pairs: Sequence[Pair]) -> float:
    """How much slower the baseline was after the candidate than before it."""
    return median(-speedup(pair.baseline.e2e_ms, (pair.baseline_after or pair.baseline).e2e_ms) for pair in pairs)


def median_interval(values: Sequence[float], alpha: Fraction = ALPHA) -> tuple[float, float]:
    """The sign test's interval: it misses the true median at most `alpha` of the time, whatever the distribution."""
    if not (rank := _rank(len(values), alpha)):
        raise ValueError(f"A 95% interval for a median needs 6 values, not {len(values)}")
    ordered = sorted(values)
    return ordered[rank - 1], ordered[-rank]


def grouped(turns: Sequence[Turn], key: Callable[[Turn], Hashable]) -> list[list[Turn]]:
    groups = defaultdict(list)
    for turn in turns:
        groups[key(turn)].append(turn)
    return list(groups.values())


def _reaches(level: Sequence[Turn], alpha: Fraction) -> list[float]:
    """How far a level's interval reaches below and above its centre."""
    values = [turn.speedup for turn in level]
    if level[0].is_count:
        return [_reach_of_mean(values, alpha)] * 2
    return [abs(end - median(values)) for end in median_interval(values, alpha)]


def _reach_of_mean(values: Sequence[float], alpha: Fraction) -> float:
    from scipy.special import stdtrit  # It would slow the start of every command.

    return float(stdtrit(len(values) - 1, 1 - float(alpha) / 2)) * stdev(values) / sqrt(len(values))


@cache
def _rank(count: int, alpha: Fraction) -> int:
    inside, outcomes = 0, 0
    while (outcomes := outcomes + comb(count, inside)) * 2 <= alpha * 2**count:
        inside += 1
    return inside
