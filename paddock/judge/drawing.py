"""Which requests a launch is timed on. Anyone with the pool and the seed can repeat the draw."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from random import Random
from typing import NamedTuple

from paddock.domain.bench.load import gaps_due_s
from paddock.domain.frozen import sha256
from paddock.domain.traffic.request import follows_of
from paddock.domain.workload import Pool, Pooled
from paddock.judge.pool import tier_of
from paddock.judge.rules import Level, Rules

LEAST_IN_A_HALF = 24


class Drawn(NamedTuple):
    """A run of consecutive requests, which wraps round at the pool's end. Each has the seed of its lap.

    `earlier` are those of the traffic with which they share their longest prefixes. A turn of a conversation `follows`
    another by its place. `due_s` is empty for clients, who send when they are answered.
    """

    level: Level
    requests: list[Pooled]
    seeds: list[str]
    earlier: list[Pooled]
    follows: dict[int, int]
    due_s: list[float]


def draw(pool: Pool, rules: Rules, seed: str, launch: int) -> list[Drawn]:
    """The stretches of a launch, which counts from 1."""
    every = requests_of(pool)
    return [_stretch(every, rules, level, f"{seed}:{launch}:{at}") for at, level in enumerate(rules.levels)]


def requests_of(pool: Pool) -> Sequence[Pooled]:
    """A stored pool may hold bare prompts, which are greedy requests."""
    bare = enumerate(pool.prompts)
    return pool.requests or [Pooled(**prompt.model_dump(), number=at, prompt_length=0) for at, prompt in bare]


def halves(pool: Pool) -> tuple[Pool, Pool]:
    """Its earlier requests and its later ones. A small pool is not halved, and is both."""
    if (middle := len(pool.requests) // 2) < LEAST_IN_A_HALF:
        return pool, pool
    began_s, later = pool.requests[middle].time_s or 0, list[Pooled]()
    # A prefix that an earlier request brought is now brought by the first later one that has it.
    heirs = dict[int, int]()
    for number, each in enumerate(pool.requests[middle:]):
        brought = (at - middle if at >= middle else heirs.setdefault(at, number) for at in each.sharers)
        sharers = tuple(at for at in brought if at != number)
        later.append(each.but(number=number, sharers=sharers, time_s=each.time_s and each.time_s - began_s))
    return pool.but(requests=pool.requests[:middle]), pool.but(requests=tuple(later))


def _stretch(every: Sequence[Pooled], rules: Rules, level: Level, seed: str) -> Drawn:
    own = [each for each in every if level.tier is None or level.tier == tier_of(each, rules.replay)]
    count, start = rules.requests_at(level), int(sha256(seed.encode()), 16) % len(own)
    if rules.replay.arrivals == "trace":
        count = min(count, len(own))
    requests, laps = [own[(start + at) % len(own)] for at in range(count)], [at // len(own) for at in range(count)]
    by_lap = (
        each if each.conversation is None else each.but(conversation=f"{lap}:{each.conversation}")
        for each, lap in zip(requests, laps, strict=True)
    )
    return Drawn(
        level=level,
        requests=requests,
        seeds=[f"{seed}:{lap}" for lap in laps],
        earlier=_earlier(every, requests),
        follows=follows_of(by_lap),
        due_s=_due_s(requests, own, rules, level, seed),
    )


def _earlier(every: Sequence[Pooled], requests: Sequence[Pooled]) -> list[Pooled]:
    """Where a prefix's first request comes only after the wrap, one from before the stretch stands in for it."""
    inside, first = {each.number for each in requests}, requests[0].number
    heirs = {max(each.sharers): each.number for each in every[:first] if each.sharers and each.number not in inside}
    nearest = set[int]()
    for each in requests:
        brought = (heirs.get(at, at) if at in inside and at < first <= each.number else at for at in each.sharers)
        nearest.update([at for at in brought if at not in inside][-1:])
    return [every[number] for number in sorted(nearest)]


def _due_s(requests: Sequence[Pooled], own: Sequence[Pooled], rules: Rules, level: Level, seed: str) -> list[float]:
    if level.concurrency:
        return []
    if level.rate:
        return gaps_due_s(len(requests), level.rate, rules.replay.burstiness, Random(seed))
    # The trace's first request follows its last after a usual gap.
    usual = (own[-1].time_s or 0) / max(len(own) - 1, 1)
    gaps = ((b.time_s or 0) - (a.time_s or 0) if b.number > a.number else usual for a, b in pairwise(requests))
    return [due / rules.replay.speed for due in accumulate(gaps, initial=0.0)]
