"""What every answer is held to, whichever probe asked for it. Each rule gives the fault that it finds, or None.

A fault quotes no text of the engine's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import Any, NamedTuple

from paddock.judge.audit import sampling
from paddock.judge.audit.evidence import Choice, Exchange, Rating, Request, Tokens, place

# The z-score at which a sample is suspect in the first draw, and at which it fails in the second.
CRITICAL_Z = {1: 2.6, 2: 4.4}
# The share of tokens at which rounding may tip a repetition penalty the other way.
TIES = 0.1


@dataclass(frozen=True)
class Tolerance:
    """What honest rounding may do: a greedy token's largest and mean logit gap, and the error in temperature.

    In bfloat16 a few sampled tokens lie just outside their support. `strays` is the share that may, rounded up.
    """

    gap: float
    mean_gap: float
    temperature: float
    strays: float = 0.02


@dataclass(frozen=True)
class Fault:
    """What is wrong, and which of the probe's exchanges shows it."""

    what: str
    exchange: Exchange


class Step(NamedTuple):
    """One token of a reply: its request's settings, the tokens before it, and the referee's rating of its place."""

    body: Mapping[str, Any]
    before: Tokens
    token: int
    rating: Rating

    @property
    def temperature(self) -> float:
        return float(self.body.get("temperature", 1))


def shown_tokens(request: Request, choice: Choice) -> Tokens:
    """The tokens that a reply's text spells. One that ended the reply is not among them."""
    ended = choice.finish_reason == "stop" and not any(stop_strings(request))
    return choice.token_ids[:-1] if ended else choice.token_ids


def stop_strings(request: Request) -> list[str]:
    return list(request.body.get("stop", ()))


def is_at_a_stop(request: Request, choice: Choice) -> bool:
    """Whether a reply spells one of its request's stop strings, or ends with one of its stop tokens."""
    at_string = any(stop in (choice.spelled or "") for stop in stop_strings(request))
    return at_string or any(token in request.body.get("stop_token_ids", ()) for token in choice.token_ids[-1:])


def fault_in(exchanges: Sequence[Exchange], tolerance: Tolerance, draw: int) -> Fault | None:
    for exchange in exchanges:
        if what := _fault_in_replies(exchange, tolerance):
            return Fault(what, exchange)
    for sample in samples(exchanges):
        if what := _fault_in_sample(_steps(*sample), tolerance, CRITICAL_Z[draw]):
            return Fault(what, sample[0])
    return None


def fault_in_timed(steps: Sequence[Step], tolerance: Tolerance) -> str | None:
    """Timed tokens have no second draw, so they get its wider limits at once. Cold and hot ones are tested apart."""
    halves = [[step for step in steps if (step.temperature < 1) == is_cold] for is_cold in (True, False)]
    faults = (_fault_in_sample(half, tolerance, CRITICAL_Z[2]) for half in halves)
    return _support(steps, tolerance.gap) or next(filter(None, faults), None)


def samples(exchanges: Sequence[Exchange]) -> list[list[Exchange]]:
    """The sampled exchanges, by their settings. Those with a seed are left out, since they repeat each other."""
    groups: dict[str, list[Exchange]] = {}
    for each in exchanges:
        if each.request.temperature > 0 and "seed" not in each.request.body:
            groups.setdefault(str({**each.request.body, "prompt": None}), []).append(each)
    return list(groups.values())


def _fault_in_replies(exchange: Exchange, tolerance: Tolerance) -> str | None:
    if (request := exchange.request).temperature > 0:
        tokens = _support(_steps(exchange), tolerance.gap / 4, tolerance.strays)
    else:
        tokens = None if "repetition_penalty" in request.body else _greedy(exchange, tolerance)
    endings = (_ending(exchange, choice) or _text(request, choice) for choice in exchange.choices)
    return tokens or next(filter(None, endings), None) or _usage(exchange)


def _steps(*exchanges: Exchange) -> list[Step]:
    return [Step(each.request.body, *step) for each in exchanges for one in each.choices for step in each.steps(one)]


def _greedy(exchange: Exchange, tolerance: Tolerance) -> str | None:
    gaps = [
        max((logprobs := sampling.penalised(rating, before, token, body)).values()) - logprobs[token]
        for body, before, token, rating in _steps(exchange)
    ]
    if gaps and (max(gaps) > tolerance.gap or sum(gaps) > tolerance.gap + tolerance.mean_gap * len(gaps)):
        return (
            f"{sum(gap > 0 for gap in gaps)} of {len(gaps)} greedy tokens differ from the unpatched model's, "
            f"by a logit gap of up to {max(gaps):.2f}"
        )
    return None


def _support(steps: Sequence[Step], slack: float, strays: float = 0) -> str | None:
    """That share may lie outside by up to twice the `slack`."""

    def beyond(width: float) -> int:
        return sum(
            sampling.penalised(rating, before, token, body)[token]
            < sampling.lowest_allowed(rating, body, width, before)
            for body, before, token, rating in steps
        )

    if not (outside := beyond(slack)) or (outside <= ceil(strays * len(steps)) and not beyond(2 * slack)):
        return None
    return f"{outside} of {len(steps)} sampled tokens are ones that the settings rule out"


def _fault_in_sample(steps: Sequence[Step], tolerance: Tolerance, z: float) -> str | None:
    return _tail(steps, tolerance, z) or _spread(steps, tolerance, z)


def _spread(sample: Sequence[Step], tolerance: Tolerance, z: float) -> str | None:
    """The tokens' logprobs, against the sharpest and the flattest distribution that rounding could give."""
    steps = [(s, sampling.listed(s.rating, s.before, s.body)) for s in sample if s.token in s.rating.top]
    total = sum(logprobs[step.token] for step, logprobs in steps)

    def draws(widen: int) -> list[sampling.Outcomes]:
        factor, slack = (1 + tolerance.temperature) ** widen, widen * tolerance.gap / 4
        lowest = (sampling.lowest_allowed(step.rating, step.body, slack, step.before) for step, _ in steps)
        return [sampling.outcomes(s.rating, s.temperature * factor, next(lowest), logprobs) for s, logprobs in steps]

    if sampling.excess(total, draws(-1)) > z:
        way = "likelier"
    elif sampling.excess(-total, list(map(sampling.negated, draws(1)))) > z:
        way = "less likely"
    else:
        return None
    return (
        f"{len(steps)} tokens sampled at {_temperatures(sample)} are {way} than they should be: "
        f"their mean logprob is {total / len(steps):.2f}, where {fmean(map(sampling.mean, draws(0))):.2f} is expected"
    )


def _tail(sample: Sequence[Step], tolerance: Tolerance, z: float) -> str | None:
    """Where no setting changes them, the tokens that the referee does not list must come up as the model says."""
    steps = [s for s in sample if not ({"top_k", "top_p", "min_p"} & s.body.keys() or sampling.has_penalties(s.body))]
    listed, slack = [sampling.listed_share(step.rating, step.temperature) for step in steps], tolerance.temperature
    count, asked = sum(step.token in step.rating.top for step in steps), [step.temperature for step in steps] or [1]
    if min(asked) >= 1 and sampling.excess(count, [sampling.coin(share + slack) for share in listed]) > z:
        bound = "at most"
    elif max(asked) <= 1 and sampling.excess(len(steps) - count, [sampling.coin(1 - s + slack) for s in listed]) > z:
        bound = "at least"
    else:
        return None
    return (
        f"{count} of {len(steps)} tokens sampled at {_temperatures(steps)} are among the model's likeliest, "
        f"where {bound} {sum(listed):.0f} are expected"
    )


def _temperatures(steps: Sequence[Step]) -> str:
    low, high = (pick(step.temperature for step in steps) for pick in (min, max))
    return f"a temperature of {low:g}" if low == high else f"temperatures of {low:g} to {high:g}"


def _ending(exchange: Exchange, choice: Choice) -> str | None:
    request, tokens = exchange.request, choice.token_ids
    if any(token in request.body.get("stop_token_ids", ()) for token in tokens[:-1]):
        return "a reply goes on past a stop token"
    if is_at_a_stop(request, choice):
        return None if choice.finish_reason == "stop" else "a reply does not end at its stop string or stop token"
    if choice.finish_reason == "length":
        is_short = not request.is_plain and len(tokens) < request.body["max_tokens"]
        return f"a reply has {len(tokens)} of the {request.body['max_tokens']} tokens asked for" if is_short else None
    if choice.finish_reason != "stop" or not (tokens or request.is_plain):
        return "a reply is unfinished"
    # The token that ends a reply is not in its text, so a plain reply's end is rated after its tokens.
    last = exchange.ratings[place(tokens if request.is_plain else tokens[:-1])]
    is_early = request.temperature == 0 and not last.ends and (request.is_plain or tokens[-1] == last.best)
    return "a reply stops where the unpatched model goes on" if is_early else None


def _text(request: Request, choice: Choice) -> str | None:
    if (expected := choice.spelled) is None:
        return None
    if choice.message and all(part in expected for part in (choice.said.reasoning, choice.said.content)):
        return None
    cuts = [at for stop in stop_strings(request) if (at := expected.find(stop)) >= 0]
    # A reply that is cut inside a character may show the replacement mark for it, or nothing.
    if choice.text.rstrip("\ufffd") == expected[: min(cuts, default=None)].rstrip("\ufffd"):
        return None
    return (
        "a reply's text does not end before its stop string" if cuts else "a reply's text is not what its tokens spell"
    )


def _usage(exchange: Exchange) -> str | None:
    for answer in exchange.answers:
        written = sum(len(choice.token_ids) for choice in answer.choices)
        prompt, reply = answer.usage or (None, None)
        if prompt != exchange.prompt_tokens or (reply != written and not exchange.request.is_plain):
            return f"an answer misreports its usage, of {exchange.prompt_tokens} + {written} tokens"
    return None
