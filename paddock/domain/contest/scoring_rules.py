"""What each scoring rule makes of a window."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median

from paddock.domain.contest.latency import meet
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Launch, Pair
from paddock.domain.contest.score import Turn, grouped, sent_together, speedup, turns_of
from paddock.domain.stream import Reply


def scored_turns(
    launches: Sequence[Launch], manifest: Manifest, keep: Callable[[Pair], bool] = lambda _: True
) -> list[Turn]:
    """One observation for each turn or window, by the campaign's rule. Of a window, only the pairs to `keep` count."""
    if (rules := manifest.traffic) is None:
        return turns_of(launches)
    weights, rule = {tier.up_to: tier.weight for tier in rules.tiers}, manifest.scoring.rule
    is_closed, turns, baseline_goodput = rules.arrivals == "clients", [], {}
    for launch in launches:
        for at, whole in sent_together(launch.pairs):
            if not (pairs := list(filter(keep, whole))):
                continue
            baselines = [[pair.baseline for pair in pairs], [pair.baseline_after or pair.baseline for pair in pairs]]
            own, level = [pair.candidate for pair in pairs], manifest.level_of(pairs[0].window or 0)
            times = fmean(_total_ms(replies, is_closed) for replies in baselines), _total_ms(own, is_closed)
            if rule == "goodput":
                theirs = fmean(_goodput(replies, manifest.objectives, is_closed) for replies in baselines)
                gain = _goodput(own, manifest.objectives, is_closed) - theirs
                # Where no request of the baseline's is good, the gain is counted against one in each window.
                baseline_goodput[launch.start + at] = (theirs, 1000 / times[0] if is_closed else 1)
            elif rule == "completion_time":
                gain = speedup(*times)
            else:
                gain = median(speedup(pair.baseline_ms, pair.candidate.e2e_ms) for pair in pairs)
            turn = Turn(launch.start + at, launch.start, len(pairs), gain, *times)
            turns.append(replace(turn, level=level, weight=weights.get(level.tier or 0, 1), is_count=rule == "goodput"))
    return _relative(turns, baseline_goodput) if rule == "goodput" else turns


def span_ms(replies: Sequence[Reply]) -> float:
    """From the start of a turn or window to the end of its last reply."""
    return max(reply.sent_ms + reply.e2e_ms for reply in replies)


def _total_ms(replies: Sequence[Reply], is_closed: bool) -> float:
    """Where requests arrive by the clock, a window's length says little of the engine, so their times are added."""
    return span_ms(replies) if is_closed else sum(reply.e2e_ms for reply in replies)


def _goodput(replies: Sequence[Reply], objectives: Mapping[str, float], is_closed: bool) -> float:
    """Good requests a second. Where they arrive by the clock, both engines have the same seconds, so it is a count."""
    return sum(meet([reply], objectives) for reply in replies) / (span_ms(replies) / 1000 if is_closed else 1)


def _relative(turns: Sequence[Turn], baseline_goodput: Mapping[int, tuple[float, float]]) -> list[Turn]:
    """Each window's gain, over the baseline's mean at its level. A single window may have no good request."""
    means = {}
    for level in grouped(turns, lambda turn: turn.level):
        mean, least = (fmean(each) for each in zip(*(baseline_goodput[turn.position] for turn in level), strict=True))
        means[level[0].level] = mean or least
    return [replace(turn, speedup=turn.speedup / means[turn.level]) for turn in turns]
