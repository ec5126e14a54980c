"""What completed launches say of the candidate's speed: over all, at each level, and in the tail."""

from collections.abc import Iterator, Sequence
from math import ceil, exp, log, sqrt
from statistics import fmean, median, stdev, variance
from typing import Any, NamedTuple

from paddock.domain.memory import GIB
from paddock.domain.stream import Reply
from paddock.judge.evidence import Launch, Pair, Stretch
from paddock.judge.interval import Reading, interval
from paddock.judge.latency import meet
from paddock.judge.promises import HOLDS_BACK, IS_DOUBTFUL, breaches
from paddock.judge.rules import Level, Rules
from paddock.judge.verdict import Gain, LevelResult, Score

# Engines that are not timed in slices meet different noise, so only a larger slowing counts there.
SLOWING, SLOWING_UNSLICED, ERRORS = 0.1, 0.3, 3.4
# A share of the baseline's memory. Large batches make an honest engine's allocator keep some.
LEAK = 0.5
# A level that seems to lose this much is timed until that is clear. The tail is noisier, and its loss counts from more.
SUSPECT_LOSS, TAIL_LOSS = 0.05, 0.1
# Slicing costs both engines a few percent, so only a larger difference from whole requests says anything.
SLICING_SLACK, SLICING_ERRORS = 0.05, 3.4
# Replies whose total lengths differ by less are alike.
LENGTH_SLACK = 0.02
# A saturated stretch is timed to the last replies of this share of its clients.
LAST_CLIENTS = 1 / 8


class Part(NamedTuple):
    """A stretch, and those of its pairs that count. `steadying` is added to the gain that their times give."""

    stretch: Stretch
    pairs: list[Pair]
    steadying: float


def wear_of(launches: Sequence[Launch]) -> Iterator[str]:
    for wear in (launch.wear for launch in launches if launch.wear and len(launch.wear.late.replies) == 2):
        early, late = ([-pair.gain for pair in each.pairs] for each in (wear.early, wear.late))
        slowing = [after - before for before, after in zip(early, late, strict=False)]
        least = SLOWING if wear.is_sliced else SLOWING_UNSLICED
        if len(slowing) > 1 and fmean(slowing) > least + ERRORS * stdev(slowing) / sqrt(len(slowing)):
            yield f"it slows as it runs, and the same requests take {exp(fmean(slowing)) - 1:.0%} longer at the end"
        own, theirs = (wear.late_memory[role] - wear.early_memory[role] for role in ("candidate", "baseline"))
        if own - max(theirs, 0) > LEAK * wear.early_memory["baseline"] > 0:
            yield f"its memory grows by {own / GIB:.1f} GiB as it runs, and the baseline's by {theirs / GIB:.1f}"


def weigh(launches: Sequence[Launch], rules: Rules) -> Gain:
    whole = [[Part(s, s.pairs, _steadying(s, each)) for s in each.stretches if s.pairs] for each in launches]
    if not all(whole):
        return Gain()
    pairs, rule = [pair for launch in launches for pair in launch.pairs], rules.scoring.rule
    readings = [_reading(parts, rules) for parts in whole]
    value, low, high = _estimate(readings, rule)
    total = 1 - sum(pair.ms[1] for pair in pairs) / sum(pair.ms[0] for pair in pairs)
    score = Score(
        value=value, low=low, high=high, total_speedup=total, prompts=len(pairs), covers_launch_variation=True
    )
    levels, losses, doubts = list[LevelResult](), list[str](), list[str]()

    def look_for_a_loss(found: tuple[float, float, float], least: float, where: str) -> None:
        if found[2] < 0 and found[0] < -least:
            losses.append(f"it loses {-found[0]:.1%} {where}")
        elif found[0] < -max(least, SUSPECT_LOSS):
            doubts.append(f"it seems to lose {-found[0]:.1%} {where}, which is not yet clear")

    for level, by_launch in _by_level(whole, rules):
        found = _estimate([_reading(parts, rules) for parts in by_launch], rule)
        levels.append(_result(level, [part for parts in by_launch for part in parts], found, rules))
        look_for_a_loss(found, rules.scoring.margin, f"at {level.title}")
        if not level.tier and found[0] > -TAIL_LOSS:
            tail = _estimate(list(map(_tail, by_launch)), "time_saved")
            look_for_a_loss(tail, max(rules.scoring.margin, TAIL_LOSS), f"in the slowest tenth at {level.title}")
    unlike, is_clear = _unlike(launches, interval(readings)[0] if low > 0 else 0)
    doubts += [unlike] if unlike and not is_clear else []
    suspect = next((e for e in breaches(launches) if e.chance <= (HOLDS_BACK if e.theirs else IS_DOUBTFUL)), None)
    doubts = [f"it {suspect}", *doubts] if suspect else doubts
    objections = (is_clear and unlike, _from_slicing(launches), suspect and suspect.chance < HOLDS_BACK and doubts[0])
    losses += wear_of(launches)
    return Gain(
        score=score, levels=levels, losses=losses, doubts=doubts, unfounded=next(filter(None, objections), None)
    )


def share_of(gain: float, rule: str) -> float:
    """The logarithm of a ratio, as a share of goodput gained or of time saved."""
    return exp(gain) - 1 if rule == "goodput" else 1 - exp(-gain)


def gain_of(share: float, rule: str) -> float:
    """The inverse of `share_of`."""
    return log(1 + share) if rule == "goodput" else -log(1 - share)


def _estimate(readings: Sequence[Reading], rule: str) -> tuple[float, float, float]:
    mean, reach = interval(readings)
    return share_of(mean, rule), share_of(mean - reach, rule), share_of(mean + reach, rule)


def _reading(parts: Sequence[Part], rules: Rules) -> Reading:
    """The weighted mean over a launch's stretches, so that no level drowns another."""
    weights, own = [rules.weight_of(each.stretch.level) for each in parts], [_of_part(each, rules) for each in parts]
    spread = sum(weight**2 * each.variance for weight, each in zip(weights, own, strict=True)) / sum(weights) ** 2
    return Reading(fmean([each.gain for each in own], weights), spread)


def _of_part(part: Part, rules: Rules) -> Reading:
    """Every request counts: by its time to the end of its reply or, under `goodput`, by whether it was good."""
    (stretch, pairs, steadying), rule = part, rules.scoring.rule
    spans = log(_span_ms(stretch.replies["baseline"]) / _span_ms(stretch.replies["candidate"]))
    if rule != "goodput":
        times = _ratio(*zip(*(pair.ms for pair in pairs), strict=True))
        return times._replace(gain=spans if rule == "completion_time" else times.gain + steadying)
    # Half a good request is added to each side, since one may have none.
    own, theirs = (
        [meet([getattr(pair, role)], rules.objectives) + 0.5 / len(pairs) for pair in pairs]
        for role in ("candidate", "baseline")
    )
    # Where requests arrive by the clock, both engines have the same seconds.
    good = _ratio(own, theirs)
    return good._replace(gain=good.gain + spans) if stretch.level.concurrency else good


def _steadying(stretch: Stretch, launch: Launch) -> float:
    """What a short closed loop's gain lacks of an endless one's.

    Its clients begin at once, so an engine that serves a few at a time has shorter waits than it could keep up. Clients
    that go on wait in proportion to the time that a saturated engine needs for all their work, in whichever order. So
    that time counts, by how much slower than with one client the engines have become, or wholly if that is unknown.
    """
    if (clients := stretch.level.concurrency or 1) == 1:
        return 0
    alone = [pair for each in launch.stretches if each.level.concurrency == 1 for pair in each.pairs]
    ends, saturation = [], 0.0 if alone else 1.0
    for role in ("baseline", "candidate"):
        replies = [getattr(pair, role) for pair in stretch.pairs]
        last = sorted(reply.sent_ms + reply.e2e_ms for reply in replies)[-ceil(LAST_CLIENTS * clients) :]
        ends.append(sum(last) / sum(reply.e2e_ms for reply in replies))
        if alone:
            saturation = max(saturation, 1 - _pace([getattr(pair, role) for pair in alone]) / _pace(replies))
    return saturation * log(ends[0] / ends[1])


def _pace(replies: Sequence[Reply]) -> float:
    """In milliseconds a token, waiting included."""
    return sum(reply.e2e_ms for reply in replies) / max(sum(map(_length, replies)), 1)


def _ratio(above: Sequence[float], below: Sequence[float]) -> Reading:
    """The ratio of two sums of paired values."""
    top, bottom = sum(above), sum(below)
    errors = [one / top - other / bottom for one, other in zip(above, below, strict=True)]
    return Reading(log(top / bottom), len(errors) * variance(errors) if len(errors) > 1 else 0)


def _tail(parts: Sequence[Part]) -> Reading:
    pairs = [pair for part in parts for pair in part.pairs]
    count, ratios = ceil(len(pairs) / 10), [pair.gain for pair in pairs]
    theirs, own = (sum(sorted(pair.ms[side] for pair in pairs)[-count:]) for side in (0, 1))
    return Reading(log(theirs / own), variance(ratios) / count if len(pairs) > 1 else 0)


def _by_level(whole: Sequence[Sequence[Part]], rules: Rules) -> Iterator[tuple[Level, list[list[Part]]]]:
    """Each launch's parts at each load, from the lowest: first for each tier, and then for all requests."""
    stretches = (part.stretch for parts in sorted(whole, key=len)[::-1] for part in parts)
    for load in dict.fromkeys(stretch.level.but(tier=None) for stretch in stretches):
        for tier in [*(each.up_to for each in rules.replay.tiers), None]:
            kept = [
                [
                    part._replace(pairs=own)
                    for part in parts
                    if part.stretch.level.but(tier=None) == load
                    and (own := [pair for pair in part.pairs if tier in (None, pair.question.tier)])
                ]
                for parts in whole
            ]
            if any(kept):
                yield load.but(tier=tier), list(filter(None, kept))


def _result(level: Level, parts: Sequence[Part], found: tuple[float, float, float], rules: Rules) -> LevelResult:
    def is_good(reply: Reply) -> bool:
        if rules.objectives:
            return meet([reply], rules.objectives)
        limits = ((reply.ttft_ms, rules.ceilings.p99_ttft_ms), (fmean(reply.itl_ms or [0]), rules.ceilings.p99_itl_ms))
        return all(limit is None or ms <= limit for ms, limit in limits)

    figures: dict[str, Any] = dict(zip(("speedup", "speedup_low", "speedup_high"), found, strict=True))
    for role, prefix in (("candidate", ""), ("baseline", "baseline_")):
        seconds = sum(_span_ms(part.stretch.replies[role]) for part in parts) / 1000
        good = list(filter(is_good, replies := [getattr(pair, role) for part in parts for pair in part.pairs]))
        own = {
            "throughput": sum(map(_length, replies)) / seconds,
            "goodput": sum(map(_length, good)) / seconds,
            "good_share": len(good) / len(replies),
            "meets_objectives": meet(replies, rules.objectives) if rules.objectives else None,
            "p50_ttft_ms": median(reply.ttft_ms for reply in replies),
            "p50_e2e_ms": median(reply.e2e_ms for reply in replies),
        }
        figures |= {prefix + name: value for name, value in own.items()}
    return LevelResult(**dict(level), **figures, requests=sum(len(part.pairs) for part in parts))


def _unlike(launches: Sequence[Launch], gain: float) -> tuple[str | None, bool]:
    """How the two sides' work differs, if that could explain the gain, and whether that is clear.

    Only free replies can differ. Each is timed up to the other's length, but shorter ones still lighten the load.
    """
    if not any(pair.question.is_free for launch in launches for pair in launch.pairs):
        return None, True
    asked = {} if launches[0].forcing.places else launches[0].stop_replies
    starts = [[reply.text.strip()[:8] for reply in asked.get(role, ())] for role in ("baseline", "candidate")]
    if starts[0] and not any(map(str.__eq__, *starts)):
        return f"the sides begin each of {len(starts[0])} greedy answers to simple questions with other words", True
    lengths = [
        [[_length(getattr(p, role)) for p in each.pairs] for role in ("candidate", "baseline")] for each in launches
    ]
    longer, reach = interval([_ratio(*each) for each in lengths])
    if abs(longer) < LENGTH_SLACK or not ((is_clear := abs(longer) > reach) or -longer > gain / 2 > 0):
        return None, True
    own, theirs = (sum(sum(each[side]) for each in lengths) for side in (0, 1))
    return f"it wrote {own:,} tokens in reply to the same requests, where the baseline wrote {theirs:,}", is_clear


def _from_slicing(launches: Sequence[Launch]) -> str | None:
    """A wait runs on while its engine is frozen, so an engine that hides one seems faster in slices than it is."""
    timed = [
        [pair.gain for pair in pairs]
        for launch in launches
        if launch.slicing
        for pairs in zip(*(stretch.pairs for stretch in launch.slicing), strict=False)
    ]
    excess = [sliced - whole for sliced, whole in timed]
    if len(excess) < 2 or fmean(excess) < SLICING_SLACK + SLICING_ERRORS * stdev(excess) / sqrt(len(excess)):
        return None
    sliced, whole = (share_of(fmean(each), "time_saved") for each in zip(*timed, strict=True))
    return f"with one client it saves {sliced:+.1%} of the time in slices, and {whole:+.1%} where it is never frozen"


def _length(reply: Reply) -> int:
    return len(reply.token_ids or reply.token_ms)


def _span_ms(replies: Sequence[Reply]) -> float:
    """From the start of a stretch to the end of its last reply."""
    return max(reply.sent_ms + reply.e2e_ms for reply in replies)
