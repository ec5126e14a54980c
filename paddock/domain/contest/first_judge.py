"""Version 1 of the judge, as far as its stored evidence needs it: to be read, and to be verified by its own rules.

It timed *turns*: a few greedy prompts sent at once, or a *window* of consecutive requests. A *pass* was one turn at
each level of load. A round's prompts were drawn once, and shared among its launches.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from math import ceil, comb, hypot, sqrt
from statistics import fmean, median, stdev
from typing import Literal, TypeVar

from pydantic import Field

from paddock.domain.checks import Check
from paddock.domain.contest.manifest import Manifest, Scoring
from paddock.domain.engine import Placement
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.stream import Reply
from paddock.domain.workload import Pool, Pooled, Prompt
from paddock.judge import evidence
from paddock.judge.audit.evidence import Audit
from paddock.judge.ceilings import is_significant
from paddock.judge.checks import check_answers
from paddock.judge.deciding import check_runs
from paddock.judge.evidence import Forced, Question, Role, Stretch
from paddock.judge.latency import latency, meet
from paddock.judge.pool import tier_of
from paddock.judge.rules import PEAK_MEMORY, Level
from paddock.judge.verdict import Score, Verdict

VERSION = 1
Item = TypeVar("Item")


class DrawnWindow(Frozen):
    requests: tuple[Pooled, ...]
    earlier: tuple[Pooled, ...]


class Draw(Frozen):
    seed: str
    prompts: tuple[Prompt, ...]
    windows: tuple[DrawnWindow, ...] = ()
    prefix_reuse: float | None = None

    @property
    def lines(self) -> list[int]:
        return [each.line for each in self.prompts] or [each.line for own in self.windows for each in own.requests]


class Reference(evidence.Reference):
    questions: tuple[Question, ...]
    warm_up_tokens: tuple[int, ...]
    windows: tuple[dict[str, object], ...] = ()
    mode: Literal["turns", "bracketed"] = "turns"  # type: ignore[assignment]


class Pair(Frozen):
    """The replies to one prompt. Its turn holds `concurrency` prompts in all."""

    first: Role
    baseline: Reply
    candidate: Reply
    baseline_after: Reply | None = None
    concurrency: int = 1
    window: int | None = None
    tier: int | None = None


class Launch(Frozen):
    """`pairs` follow the reference's questions from `start`. `audit` is the reply with logprobs."""

    attempt: int
    start: int = 0
    start_seconds: float | None = None
    placement: Placement = Placement()
    pairs: tuple[Pair, ...] = ()
    stop_replies: tuple[Reply, ...] = ()
    audit: Reply | None = None
    probes: Audit | None = None
    model_runner: str | None = None
    peak_memory: dict[Role, int] = Field(default_factory=dict)
    lost_to: str | None = None
    failure: str | None = None
    log: str
    log_tail: str

    def turns(self) -> Iterator[tuple[int, Sequence[Pair]]]:
        """Each turn's pairs, after the place of its first in the round."""
        at = 0
        while at < len(self.pairs):
            yield self.start + at, self.pairs[at : at + self.pairs[at].concurrency]
            at += self.pairs[at].concurrency


class Forcing(Frozen):
    """It follows the pairs, and the replies with logprobs, of all a seat's completed launches."""

    baseline: tuple[Forced, ...] = ()
    candidate: tuple[Forced, ...] = ()
    audits: tuple[Forced, ...] = ()


def upgraded(launch: Launch, questions: Sequence[Question], manifest: Manifest) -> evidence.Launch:
    """The launch in today's form, with a stretch for each turn, and no ratings."""
    stretches, sizes = [], _turn_sizes(manifest)
    for number, (at, pairs) in enumerate(launch.turns(), start=launch.start // sum(sizes) * len(sizes) + 1):
        replies = {
            side: [getattr(pair, side) for pair in pairs] for side in ("baseline", "candidate", "baseline_after")
        }
        stretches.append(
            Stretch(
                number=number,
                level=_level(pairs[0], manifest),
                questions=questions[at : at + len(pairs)],
                first=pairs[0].first,
                replies={side: own for side, own in replies.items() if all(own)},
            )
        )
    same = {name: value for name, value in launch if name in evidence.Launch.model_fields}
    same |= {"stretches": stretches, "stop_replies": {"candidate": launch.stop_replies}, "with_logprobs": launch.audit}
    return evidence.Launch(**same)


def draw(pool: Pool, manifest: Manifest, seed: str, before: Draw | None = None, checked: int = 0) -> Draw:
    """Ordered by hash. A confirmation draws last what was drawn `before`, and makes up the `checked` requests."""
    size, count, replay = sum(_turn_sizes(manifest)), manifest.workload.prompts_per_round or 0, manifest.replay
    if before:
        count = max(count, ceil((manifest.scoring.checked_requests - checked) / size) * size)
    if not (window := replay.window):
        used = set(before.lines if before else ())
        ordered = sorted(pool.prompts, key=lambda p: (p.line in used, sha256(f"{seed}:{p.line}".encode())))
        return Draw(seed=seed, prompts=ordered[: min(count, len(ordered) // size * size)])
    used = {each.requests[0].number for each in before.windows} if before else set()
    tiers = [level.tier for level in manifest.levels]
    left = {}
    for tier in tiers:
        own = [each for each in pool.requests if tier is None or tier == tier_of(each, replay)]
        runs = [own[end - window : end] for end in range(window, len(own) + 1, window)]
        left[tier] = sorted(runs, key=lambda run: (run[0].number in used, sha256(f"{seed}:{run[0].number}".encode())))
    windows = []
    for tier in tiers * min(count // size, *(len(left[tier]) // tiers.count(tier) for tier in tiers)):
        run = left[tier].pop(0)
        nearest = {max((n for n in each.sharers if n < run[0].number), default=-1) for each in run} - {-1}
        windows.append(DrawnWindow(requests=run, earlier=[pool.requests[number] for number in sorted(nearest)]))
    return Draw(seed=seed, prompts=(), windows=windows, prefix_reuse=pool.prefix_reuse)


@dataclass(frozen=True)
class Turn:
    """One observation. A gain that `is_count` moves in whole requests."""

    position: int
    launch: Hashable
    level: Level
    weight: float
    is_count: bool
    requests: int
    gain: float
    baseline_ms: float
    candidate_ms: float


Rounds = Sequence[Sequence[Turn]]
"""A seat's turns in a round, and then those in its confirmation."""


def decide(launches: Sequence[Launch], reference: Reference, forcing: Forcing, manifest: Manifest) -> Verdict:
    """Only its outcome and its figures are as they were stored, and not its wording."""
    every = [upgraded(each, reference.questions, manifest) for each in launches]
    if not (runs := check_runs(every)).passed:
        return Verdict(checks=(runs,))
    whole, rated, audits = evidence.completed(every), [], iter(forcing.audits)
    for launch, start in zip(whole, accumulate((len(each.pairs) for each in whole), initial=0), strict=False):
        own = slice(start, start + len(launch.pairs))
        found = evidence.Forcing(
            places=range(len(forcing.candidate[own])),
            baseline=forcing.baseline[own],
            candidate=forcing.candidate[own],
            with_logprobs=next(audits, None),
        )
        rated.append(launch.but(forcing=found))
    if (checks := check_answers(rated, reference, manifest, replace(manifest.tolerance, strays=0)))[0].reason:
        return Verdict(checks=(runs, *checks))
    if not all(evidence.is_truly_rated(each) and len(each.checked) == len(each.pairs) for each in rated):
        raise ValueError("other tokens were checked than were timed")
    breached = [_breaches(each, manifest) for each in launches if not each.failure]
    if not any(each.lost_to for each in launches) and (
        sum(len(each.pairs) for each in _counted(launches)) != len(reference.questions)
        or (len(breached) == 1 and breached[0])
    ):
        raise ValueError("a launch is missing")
    repeats = max((sum(name in each for each in breached) for name in set().union(*breached)), default=0)
    is_within = repeats < max(2, len(breached) / 2)
    ceilings = Check(name="ceilings", passed=is_within, reason=None if is_within else "it broke a ceiling")
    replies = [pair.candidate for launch in _counted(launches) for pair in launch.pairs]
    return Verdict(
        checks=(runs, *checks, ceilings),
        score=_score(turns_of(launches, manifest), manifest.scoring.launch_sd),
        p99_ttft_ms=latency("p99_ttft_ms").of(replies),
        p99_itl_ms=latency("p99_itl_ms").of(replies),
    )


def turns_of(launches: Sequence[Launch], manifest: Manifest) -> list[Turn]:
    rule, is_closed, turns, goodputs = manifest.scoring.rule, manifest.replay.arrivals == "clients", [], []

    def total_ms(replies: Sequence[Reply]) -> float:
        return max(r.sent_ms + r.e2e_ms for r in replies) if is_closed else sum(r.e2e_ms for r in replies)

    def goodput(replies: Sequence[Reply]) -> float:
        return sum(meet([r], manifest.objectives) for r in replies) / (total_ms(replies) / 1000 if is_closed else 1)

    for launch in _counted(launches):
        for at, pairs in launch.turns():
            own, level = [pair.candidate for pair in pairs], _level(pairs[0], manifest)
            baselines = [[pair.baseline for pair in pairs], [pair.baseline_after or pair.baseline for pair in pairs]]
            each_ms = [(before.e2e_ms + after.e2e_ms) / 2 for before, after in zip(*baselines, strict=True)]
            theirs_ms = fmean(map(total_ms, baselines)) if manifest.traffic else max(each_ms)
            gain = median(1 - reply.e2e_ms / ms for reply, ms in zip(own, each_ms, strict=True))
            if rule == "goodput":
                gain = goodput(own) - (theirs := fmean(map(goodput, baselines)))
                goodputs.append((level, theirs, 1000 / theirs_ms if is_closed else 1))
            elif rule == "completion_time":
                gain = 1 - total_ms(own) / theirs_ms
            about = (at, launch.start, level, manifest.weight_of(level), rule == "goodput", len(pairs))
            turns.append(Turn(*about, gain, theirs_ms, total_ms(own)))
    # Where no request of the baseline's is good, the gain is counted against one in each window.
    means = {
        own[0][0]: fmean(e[1] for e in own) or fmean(e[2] for e in own) for own in _grouped(goodputs, lambda e: e[0])
    }
    return [replace(turn, gain=turn.gain / means.get(turn.level, 1)) for turn in turns]


def is_clear_loser(launches: Sequence[Launch], rival: Sequence[Turn] | None, manifest: Manifest) -> bool:
    """Whether it was stopped at a preset look, with the whole interval of its paired difference below zero."""
    *earlier, last = _counted(launches)
    size, stopped_at = sum(_turn_sizes(manifest)), last.start + len(last.pairs)
    passes = (manifest.workload.prompts_per_round or 0) // size
    looks = {max(6, ceil(passes * share)) * size for share in manifest.timing.looks or ()}
    # At the look, the baseline had not yet been timed a second time.
    seen = turns_of([*earlier, last.but(pairs=[pair.but(baseline_after=None) for pair in last.pairs])], manifest)
    return stopped_at in looks and _difference([seen], [rival] if rival else None, manifest.scoring).high < 0


def decide_lead(
    seats: dict[str, Rounds], leader_id: str | None, is_confirmation: bool, rules: Scoring
) -> tuple[str | None, tuple[str, ...]]:
    """Who leads after a round with these scored seats, and who is seated in its confirmation."""
    holder = leader_id if leader_id and any(_centre(t) > 0 and _total(t) >= 0 for t in seats[leader_id]) else None
    clear = []
    for name, own in seats.items():
        rival = seats[holder] if holder else None
        is_faster = all(_centre(turns) > 0 for turns in own)
        if name != leader_id and is_faster and all(_centre(each) > rules.margin for each in _less(own, rival)):
            clear.append(name)
            every = [turn for turns in own for turn in turns]
            if is_confirmation and max(_total(own[-1]), _total(every)) >= 0 and _difference(own, rival, rules).low > 0:
                holder = name if sum(turn.requests for turn in every) >= rules.checked_requests else holder
    if is_confirmation:
        return holder, ()
    return leader_id, (*filter(None, [leader_id]), *clear) if clear or holder != leader_id else ()


def _score(turns: Sequence[Turn], launch_sd: float | None) -> Score:
    """The sign test's interval, widened by a calibrated `launch_sd`, or else by the spread of three launches."""
    levels, launches = _by_level(turns), [_centre(own) for own in _grouped(turns, lambda turn: turn.launch)]
    reaches = [[level[0].weight * reach for reach in _reaches(level)] for level in levels]
    below, above = (hypot(*side) / sum(level[0].weight for level in levels) for side in zip(*reaches, strict=True))
    if launch_sd is not None:
        below, above = (hypot(side, 1.96 * launch_sd / sqrt(len(launches))) for side in (below, above))
    elif len(launches) >= 3:
        below, above = (max(side, _reach_of_mean(launches)) for side in (below, above))
    return Score(
        value=(value := _centre(turns)),
        low=value - below,
        high=value + above,
        total_speedup=_total(turns),
        prompts=sum(turn.requests for turn in turns),
        covers_launch_variation=launch_sd is not None or len(launches) >= 3,
    )


def _difference(own: Rounds, rival: Rounds | None, rules: Scoring) -> Score:
    launch_sd = rules.launch_sd * sqrt(2) if rival and rules.launch_sd else rules.launch_sd
    turns = [replace(turn, launch=(at, turn.launch)) for at, each in enumerate(_less(own, rival)) for turn in each]
    scores = [_score(turns, launch_sd), *[_score(turns, None)] * rules.widen_to_spread]
    return max(scores, key=lambda each: each.high - each.low)


def _less(own: Rounds, rival: Rounds | None) -> Rounds:
    """The paired differences from a rival, on the prompts that both were asked."""
    if rival is None:
        return own
    gains = ({turn.position: turn.gain for turn in turns} for turns in rival)
    return [
        [replace(turn, gain=turn.gain - theirs[turn.position]) for turn in turns if turn.position in theirs]
        for turns, theirs in zip(own, gains, strict=True)
    ]


def _centre(turns: Sequence[Turn]) -> float:
    levels = _by_level(turns)
    middles = [(fmean if level[0].is_count else median)([turn.gain for turn in level]) for level in levels]
    return fmean(middles, [level[0].weight for level in levels])


def _total(turns: Sequence[Turn]) -> float:
    return 1 - sum(turn.candidate_ms for turn in turns) / sum(turn.baseline_ms for turn in turns)


def _reaches(level: Sequence[Turn]) -> list[float]:
    values = sorted(turn.gain for turn in level)
    if level[0].is_count:
        return [_reach_of_mean(values)] * 2
    tails = accumulate(comb(len(values), inside) for inside in range(len(values) + 1))
    rank = next(inside for inside, tail in enumerate(tails) if 2 * tail > Fraction(2 ** len(values), 20))
    return [abs(end - median(values)) for end in (values[rank - 1], values[-rank])]


def _reach_of_mean(values: Sequence[float]) -> float:
    from scipy.special import stdtrit  # It would slow the start of every command.

    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / sqrt(len(values))


def _breaches(launch: Launch, manifest: Manifest) -> set[str]:
    """The ceilings that only the candidate breaks. A window's samples count as one request's."""

    def is_over(role: Role, name: str, stated: float) -> bool:
        if name in PEAK_MEMORY:
            peak = launch.peak_memory.get
            return peak(role, 0) > stated * (peak("baseline", 0) if name.endswith("ratio") else 2**30)
        measured, pairs = latency(name), enumerate(launch.pairs)
        limit = stated * (measured.of([pair.baseline for pair in launch.pairs]) or 0) if measured.is_ratio else stated
        groups = _grouped(list(pairs), lambda each: each[0] if each[1].window is None else each[1].window)
        samples = [[ms for _, pair in own for ms in measured.samples(getattr(pair, role))] for own in groups]
        return is_significant(samples, limit, measured.percent)

    stated = manifest.ceilings.model_dump(exclude_unset=True).items()
    return {name for name, most in stated if is_over("candidate", name, most) and not is_over("baseline", name, most)}


def _counted(launches: Sequence[Launch]) -> list[Launch]:
    """The first completed launch on each share of the prompts. A repeat only tested a ceiling again."""
    return [own[0] for own in _grouped([each for each in launches if not each.failure], lambda each: each.start)]


def _turn_sizes(manifest: Manifest) -> Sequence[int]:
    return [manifest.replay.window] * len(manifest.levels) if manifest.replay.window else manifest.timing.concurrency


def _level(pair: Pair, manifest: Manifest) -> Level:
    levels = manifest.levels
    return Level(concurrency=pair.concurrency) if pair.window is None else levels[pair.window % len(levels)]


def _by_level(turns: Sequence[Turn]) -> list[list[Turn]]:
    return _grouped(turns, lambda turn: turn.level)


def _grouped(items: Sequence[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
