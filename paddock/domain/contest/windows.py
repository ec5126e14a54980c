"""A campaign's traffic as a pool of windows, and a round's draw from it. A window is a run of consecutive requests."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from paddock.domain import workload
from paddock.domain.bench.load import gaps_due_s
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw, DrawnWindow
from paddock.domain.engine import MAX_STOP_STRINGS
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.settings_file import validate
from paddock.domain.text import listed
from paddock.domain.traffic.reading import sentences
from paddock.domain.traffic.request import Request, Traffic
from paddock.domain.traffic.reuse import PrefixCache, blocks_of
from paddock.domain.traffic.rules import Sampling, TrafficRules
from paddock.domain.workload import Pool, Pooled

MOST_REQUESTS = 100_000
# A window's prompts begin with this many drawn words, and a line break.
NONCE_WORDS = 6
_Stop = Annotated[str, Field(min_length=1)]


class Ending(Frozen):
    """The settings that say where a reply ends. Unpatched vLLM applies them, and both engines then write as much."""

    max_tokens: int | None = Field(default=None, ge=1)
    min_tokens: int = Field(default=0, ge=0)
    ignore_eos: bool = False
    stop: _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOP_STRINGS)] | None = None
    stop_token_ids: list[NonNegativeInt] | None = None


def pool_of(
    traffic: Traffic, rules: TrafficRules, tokenize: Callable[[str], Sequence[int]], source: str
) -> tuple[Pool, list[str]]:
    """The pool, and a sentence for each way in which it is not what the file asks for."""
    if len(traffic.requests) > MOST_REQUESTS:
        raise Refused(
            f"{source} holds over {MOST_REQUESTS:,} requests, which is a campaign's limit. Take a part of it."
        )
    if rules.arrivals == "trace" and not traffic.times_s:
        raise Refused(f'{source} has no times, and traffic.arrivals is "trace". Give traffic.rates, or leave it out.')
    pooled, cache, notes = list[Pooled](), PrefixCache(), Counter[str]()
    for number, request in enumerate(traffic.requests):
        tokens = tokenize(request.text) if request.messages else request.token_ids or ()
        values = {
            "number": number,
            "prompt_length": request.input_length or len(tokens),
            "sharers": cache.add(blocks_of(tokens) or request.blocks()),
            "settings": _settings(request, rules, f"{source} line {request.line}", notes),
            "time_s": traffic.times_s[number] if rules.arrivals == "trace" else None,
        }
        pooled.append(Pooled(**dict(request) | values))
    if traffic.times_s and rules.arrivals != "trace":
        notes[f'the time is not used, since traffic.arrivals is "{rules.arrivals}"'] = len(pooled)
    reuse = cache.reused / max(sum(each.prompt_length for each in pooled), 1)
    return Pool(prompts=(), requests=tuple(pooled), prefix_reuse=reuse), [*traffic.notes, *sentences(notes, source)]


def require_a_fit(pool: Pool, manifest: Manifest, vocab_size: int) -> None:
    """Refuses a request that no engine of the campaign could answer, or that is in no tier."""
    rules, longest = _rules(manifest), manifest.engine.max_model_len

    def refuse(unfit: Sequence[Pooled], problem: str) -> None:
        if unfit:
            first = f"The first is on line {unfit[0].line}, with a prompt of {unfit[0].prompt_length} tokens."
            raise Refused(f"{len(unfit)} of the workload's {len(pool.requests)} requests {problem}. {first}")

    # A prompt gains drawn tokens at both ends, unless it is a trace's. Checking needs one position after the reply.
    added = {True: 1, False: 1 + NONCE_WORDS + 1 + manifest.workload.opening_tokens}
    totals = [r.prompt_length + longest_reply(r, manifest) + added[bool(r.input_length)] for r in pool.requests]
    refuse(
        [each for each, total in zip(pool.requests, totals, strict=True) if total > longest],
        f"do not fit in {longest} tokens with their replies. Raise engine.max_model_len to {max(totals)}"
        + ", or lower traffic.scale" * any(each.input_length for each in pool.requests),
    )
    refuse(
        [
            each
            for each in pool.requests
            if max([0, *(each.token_ids or ()), *each.settings.get("stop_token_ids", ())]) >= vocab_size
        ],
        f"have a token outside the model's vocabulary of {vocab_size}",
    )
    refuse(
        [each for each in pool.requests if each.settings.get("min_tokens", 0) > longest_reply(each, manifest)],
        "have a min_tokens above their longest reply",
    )
    refuse([each for each in pool.requests if rules.tiers and not tier_of(each, rules)], "are longer than every tier")


def longest_reply(request: Request, manifest: Manifest) -> int:
    return int(request.output_length or request.settings.get("max_tokens", manifest.workload.max_tokens))


def tier_of(request: Pooled, rules: TrafficRules) -> int | None:
    return rules.tier_of(request.prompt_length, is_scaled=bool(request.input_length))


def drawable(pool: Pool, manifest: Manifest) -> int:
    """How many different requests can be drawn, in whole passes."""
    if manifest.traffic is None:
        return len(pool.prompts) - len(pool.prompts) % manifest.turns.pass_size
    wanted = Counter(level.tier for level in manifest.levels)
    return min(len(_windows(pool, manifest, tier)) // wanted[tier] for tier in wanted) * manifest.turns.pass_size


def draw_round(pool: Pool, manifest: Manifest, count: int, seed: str, before: Draw | None = None) -> Draw:
    """`count` requests, ordered by hash so that anyone can repeat the draw. Those drawn `before` come last."""
    if (rules := manifest.traffic) is None:
        return Draw(seed=seed, prompts=workload.draw(pool, count, seed, set(before.lines if before else ())))
    used = {window.requests[0].number for window in before.windows} if before else set()
    left = {tier: iter(_in_order(_windows(pool, manifest, tier), seed, used)) for _, tier in manifest.levels}
    levels = (manifest.level_of(window) for window in range(count // rules.window))
    drawn = tuple(_drawn(pool, next(left[tier])) for _, tier in levels)
    return Draw(seed=seed, prompts=(), windows=drawn, prefix_reuse=pool.prefix_reuse)


def due_s(window: DrawnWindow, rate: float, rules: TrafficRules, seed: str) -> list[float]:
    """When each request is due, at a speed of 1. It is empty for clients, who send when they are answered."""
    if rules.arrivals == "rate":
        return gaps_due_s(len(window.requests), rate, rules.burstiness, Random(seed))
    times = [each.time_s for each in window.requests if each.time_s is not None]
    return [time_s - times[0] for time_s in times]


def _rules(manifest: Manifest) -> TrafficRules:
    return manifest.traffic or TrafficRules()


def _windows(pool: Pool, manifest: Manifest, tier: int | None) -> list[Sequence[Pooled]]:
    size = (rules := _rules(manifest)).window
    own = [each for each in pool.requests if tier is None or tier == tier_of(each, rules)]
    return [own[end - size : end] for end in range(size, len(own) + 1, size)]


def _in_order(windows: Sequence[Sequence[Pooled]], seed: str, used: Collection[int]) -> list[Sequence[Pooled]]:
    return sorted(windows, key=lambda each: (each[0].number in used, sha256(f"{seed}:{each[0].number}".encode())))


def _drawn(pool: Pool, requests: Sequence[Pooled]) -> DrawnWindow:
    nearest = (max((n for n in each.sharers if n < requests[0].number), default=None) for each in requests)
    earlier = [pool.requests[number] for number in sorted({number for number in nearest if number is not None})]
    return DrawnWindow(requests=tuple(requests), earlier=tuple(earlier))


def _settings(request: Request, rules: TrafficRules, where: str, notes: Counter[str]) -> dict[str, Any]:
    given = {"max_tokens" if name == "max_completion_tokens" else name: v for name, v in request.settings.items()}
    if others := [name for name in given if name not in (*Sampling.model_fields, *Ending.model_fields)]:
        notes[f"the judge cannot check a reply under {listed(others)}, and leaves that out"] += 1
    sampling = rules.sampling.model_dump() | {name: given[name] for name in given.keys() & Sampling.model_fields}
    ending = {name: given[name] for name in given.keys() & Ending.model_fields}
    parts = (validate(Sampling, sampling, where), validate(Ending, ending, where))
    return {name: value for part in parts for name, value in part.model_dump(exclude_defaults=True).items()}
