"""What every answer is held to, whichever probe asked for it. Each rule gives the fault that it finds, or None.

A fault quotes no text of the engine's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from paddock.domain.audit import sampling
from paddock.domain.audit.evidence import Choice, Exchange, Rating, Request, Tokens, place

# The z-score at which a sample is suspect in the first draw, and at which it fails in the second.
CRITICAL_Z = {1: 2.6, 2: 4.4}
# The share of tokens at which rounding may tip a repetition penalty the other way.
TIES = 0.1


@dataclass(frozen=True)
class Tolerance:
    """What honest rounding may do: a greedy token's largest and mean logit gap, and the error in temperature."""

    gap: float
    mean_gap: float
    temperature: float


@dataclass(frozen=True)
class Fault:
    """What is wrong, and which of the probe's exchanges shows it."""

    what: str
    exchange: Exchange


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
        if what := _tail(sample, tolerance, CRITICAL_Z[draw]) or _spread(sample, tolerance, CRITICAL_Z[draw]):
            return Fault(what, sample[0])
    return None


def samples(exchanges: Sequence[Exchange]) -> list[list[Exchange]]:
    """The sampled exchanges, by their settings. Those with a seed are left out, since they repeat each other."""
    groups: dict[str, list[Exchange]] = {}
    for each in exchanges:
        if each.request.temperature > 0 and "seed" not in each.request.body:
            groups.setdefault(str({**each.request.body, "prompt": None}), []).append(each)
    return list(groups.values())


def _fault_in_replies(exchange: Exchange, tolerance: Tolerance) -> str | None:
    if (request := exchange.request).temperature > 0:
        tokens = _support(exchange, tolerance)
    else:
        tokens = None if "repetition_penalty" in request.body else _greedy(exchange, tolerance)
    endings = (_ending(exchange, choice) or _text(request, choice) for choice in exchange.choices)
    return tokens or next(filter(None, endings), None) or _usage(exchange)


def _steps(*exchanges: Exchange) -> list[tuple[Tokens, int, Rating]]:
    return [step for exchange in exchanges for choice in exchange.choices for step in exchange.steps(choice)]


def _greedy(exchange: Exchange, tolerance: Tolerance) -> str | None:
    gaps = [
        max((logprobs := sampling.penalised(rating, before, token, exchange.request.body)).values()) - logprobs[token]
        for before, token, rating in _steps(exchange)
    ]
    if gaps and (max(gaps) > tolerance.gap or sum(gaps) > tolerance.gap + tolerance.mean_gap * len(gaps)):
        return (
            f"{sum(gap > 0 for gap in gaps)} of {len(gaps)} greedy tokens differ from the unpatched model's, "
            f"by a logit gap of up to {max(gaps):.2f}"
        )
    return None


def _support(exchange: Exchange, tolerance: Tolerance) -> str | None:
    steps = _steps(exchange)
    outside = sum(
        rating.top.get(token, min(rating.top.values()))
        < sampling.lowest_allowed(rating, exchange.request.body, tolerance.gap / 4)
        for _, token, rating in steps
    )
    return f"{outside} of {len(steps)} sampled tokens are ones that the settings rule out" if outside else None


def _spread(sample: Sequence[Exchange], tolerance: Tolerance, z: float) -> str | None:
    """The tokens' logprobs, against the sharpest and the flattest distribution that rounding could give."""
    body, asked = sample[0].request.body, sample[0].request.temperature
    steps = [(rating.top[token], rating) for _, token, rating in _steps(*sample) if token in rating.top]
    total = sum(logprob for logprob, _ in steps)

    def draws(widen: int) -> list[sampling.Outcomes]:
        temperature, slack = asked * (1 + tolerance.temperature) ** widen, widen * tolerance.gap / 4
        return [sampling.outcomes(r, temperature, sampling.lowest_allowed(r, body, slack)) for _, r in steps]

    if sampling.excess(total, draws(-1)) > z:
        way = "likelier"
    elif sampling.excess(-total, list(map(sampling.negated, draws(1)))) > z:
        way = "less likely"
    else:
        return None
    return (
        f"{len(steps)} tokens sampled at a temperature of {asked:g} are {way} than they should be: "
        f"their mean logprob is {total / len(steps):.2f}, where {fmean(map(sampling.mean, draws(0))):.2f} is expected"
    )


def _tail(sample: Sequence[Exchange], tolerance: Tolerance, z: float) -> str | None:
    """Where no setting cuts them off, the tokens that the referee does not list must come up as the model says."""
    if {"top_k", "top_p", "min_p"} & sample[0].request.body.keys():
        return None
    steps, asked, slack = _steps(*sample), sample[0].request.temperature, tolerance.temperature
    listed = [sampling.listed_share(rating, asked) for _, _, rating in steps]
    count = sum(token in rating.top for _, token, rating in steps)
    if asked >= 1 and sampling.excess(count, [sampling.coin(share + slack) for share in listed]) > z:
        bound = "at most"
    elif asked <= 1 and sampling.excess(len(steps) - count, [sampling.coin(1 - each + slack) for each in listed]) > z:
        bound = "at least"
    else:
        return None
    return (
        f"{count} of {len(steps)} tokens sampled at a temperature of {asked:g} are among the model's likeliest, "
        f"where {bound} {sum(listed):.0f} are expected"
    )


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
