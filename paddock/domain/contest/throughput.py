"""What a seat delivered at each level of load, and in each tier of length. These figures decide nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any

from paddock.domain.contest.latency import meet
from paddock.domain.contest.manifest import FEWEST_PASSES, Ceilings, Manifest
from paddock.domain.contest.measurements import Launch, Pair
from paddock.domain.contest.score import Turn, by_level, centre, score, sent_together, turns_of
from paddock.domain.contest.scoring_rules import scored_turns, span_ms
from paddock.domain.frozen import Frozen
from paddock.domain.stream import Reply

Turns = Sequence[Sequence[Pair]]


class Level(Frozen):
    """The load is a `concurrency`, a `rate` in requests a second, or else the trace's own. No `tier` means all.

    Throughput and goodput are in tokens a second. A good reply keeps within the campaign's objectives or, if it has
    none, its first token and mean gap keep within the ceilings.
    """

    concurrency: int | None
    speedup: float
    throughput: float
    goodput: float
    baseline_throughput: float
    baseline_goodput: float
    rate: float | None = None
    tier: int | None = None
    requests: int | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    good_share: float | None = None
    baseline_good_share: float | None = None
    meets_objectives: bool | None = None
    baseline_meets_objectives: bool | None = None
    p50_ttft_ms: float | None = None
    baseline_p50_ttft_ms: float | None = None
    p50_e2e_ms: float | None = None
    baseline_p50_e2e_ms: float | None = None

    @property
    def title(self) -> str:
        load = f"{self.rate:.3g} requests a second" if self.rate else "the trace's times"
        load = f"concurrency {self.concurrency}" if self.concurrency else load
        return f"{load}, prompts up to {self.tier} tokens" if self.tier else load


def levels(launches: Sequence[Launch], ceilings: Ceilings, manifest: Manifest | None = None) -> tuple[Level, ...]:
    """From the lowest load to the highest. At each, the tiers come first, and then all requests together."""
    every = [pairs for launch in launches for _, pairs in sent_together(launch.pairs)]
    objectives, found = manifest.objectives if manifest else {}, []

    def is_good(reply: Reply) -> bool:
        if objectives:
            return meet([reply], objectives)
        return reply.ttft_ms <= ceilings.p99_ttft_ms and fmean(reply.itl_ms or [0]) <= ceilings.p99_itl_ms

    for load, keep, turns in _parts(launches, every, manifest):
        own, theirs = (_figures(every, keep, side, is_good, objectives) for side in ("candidate", "baseline"))
        interval = score(turns) if all(len(level) >= FEWEST_PASSES for level in by_level(turns)) else None
        figures = {"speedup": centre(turns), "requests": sum(turn.concurrency for turn in turns)}
        figures |= {"speedup_low": interval.low, "speedup_high": interval.high} if interval else {}
        found.append(Level(**load, **figures, **own, **{f"baseline_{name}": theirs[name] for name in theirs}))
    return tuple(found)


def warnings(found: Sequence[Level], gain: float, rule: str) -> Iterator[str]:
    """What a score alone would hide."""
    for level in found:
        if gain > 0 and (level.speedup_high or 0) < 0:
            yield f"its gain hides a loss of {-level.speedup:.1%} at {level.title}"
        if rule == "goodput" and not level.tier and not 0.1 < (share := level.baseline_good_share or 0) < 0.95:
            yield f"goodput says little at {level.title}, where {share:.0%} of the baseline's requests are good"


def _parts(
    launches: Sequence[Launch], every: Turns, manifest: Manifest | None
) -> Iterator[tuple[dict[str, Any], Callable[[Pair], bool], Sequence[Turn]]]:
    """What names each level, which pairs it holds, and their turns."""
    if manifest is None or (rules := manifest.traffic) is None:
        for turns in sorted(by_level(turns_of(launches)), key=lambda turns: turns[0].concurrency):
            size = turns[0].concurrency
            yield {"concurrency": size}, lambda pair, size=size: pair.concurrency == size, turns  # type: ignore[misc]
        return
    for load in dict.fromkeys(level.load for level in manifest.levels):
        for tier in [*(tier.up_to for tier in rules.tiers), None]:

            def keep(pair: Pair, load: float = load, tier: int | None = tier) -> bool:
                return manifest.level_of(pair.window or 0).load == load and tier in (None, pair.tier)

            if turns := scored_turns(launches, manifest, keep):
                yield {**manifest.describe_load(load), "tier": tier}, keep, turns


def _figures(
    every: Turns,
    keep: Callable[[Pair], bool],
    side: str,
    is_good: Callable[[Reply], bool],
    objectives: Mapping[str, float],
) -> dict[str, Any]:
    seconds = sum(span_ms([getattr(pair, side) for pair in pairs]) for pairs in every if any(map(keep, pairs))) / 1000
    good = list(filter(is_good, replies := [getattr(pair, side) for pairs in every for pair in pairs if keep(pair)]))
    return {
        "throughput": sum(len(reply.token_ids or reply.token_ms) for reply in replies) / seconds,
        "goodput": sum(len(reply.token_ids or reply.token_ms) for reply in good) / seconds,
        "good_share": len(good) / len(replies),
        "meets_objectives": meet(replies, objectives) if objectives else None,
        "p50_ttft_ms": median(reply.ttft_ms for reply in replies),
        "p50_e2e_ms": median(reply.e2e_ms for reply in replies),
    }
