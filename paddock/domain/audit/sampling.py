"""A request's settings, applied to the referee's logprobs in vLLM's order, and the test of a sample against them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import exp, inf, log, sqrt
from typing import Any

import numpy as np

from paddock.domain.audit.evidence import Rating, Tokens

Outcomes = Sequence[tuple[float, float]]
"""Each value that one draw can have, with its logprob plus any constant."""

# Rounding moves the sum that top-p is compared with by less than this.
TOP_P_SLACK = 0.05
_TILTS = np.concatenate([[0], np.geomspace(0.005, 50, 200)])


def penalised(rating: Rating, before: Tokens, token: int, body: Mapping[str, Any]) -> dict[int, float]:
    """The logprobs after logit bias, presence and frequency. An unlisted `token` gets the highest that it can have."""
    bias, seen = {int(key): value for key, value in body.get("logit_bias", {}).items()}, Counter(before)
    floor = min(rating.top.values())
    # A token that is biased this much wins, however unlikely it is.
    forced = {key: floor - 50 for key, value in bias.items() if value >= 100}
    return {
        key: logprob
        + bias.get(key, 0)
        - body.get("presence_penalty", 0) * (key in seen)
        - body.get("frequency_penalty", 0) * seen[key]
        for key, logprob in {**forced, token: floor, **rating.top}.items()
    }


def lowest_allowed(rating: Rating, body: Mapping[str, Any], slack: float) -> float:
    """The least logprob that top-k, top-p and min-p let through, when rounding widens the support by `slack`.

    A negative `slack` narrows it. Top-p needs the whole distribution, so it holds only at a temperature of 1.
    """
    ranked, floors = sorted(rating.top.values(), reverse=True), [-inf]
    if top_k := body.get("top_k"):
        floors.append(ranked[top_k - 1] - max(slack, 0))
    if min_p := body.get("min_p"):
        floors.append(ranked[0] + body.get("temperature", 1) * log(min_p) - slack)
    if top_p := body.get("top_p"):
        last = int(np.searchsorted(np.cumsum(np.exp(ranked)), top_p + np.sign(slack) * TOP_P_SLACK))
        floors.append(ranked[last] - max(slack, 0) if last < len(ranked) else -inf)
    return min(max(floors), ranked[0])


def outcomes(rating: Rating, temperature: float, lowest: float) -> Outcomes:
    """The logprobs that a sampled token can have, given that it is among the listed ones."""
    return [(logprob, logprob / temperature) for logprob in rating.top.values() if logprob >= lowest]


def listed_share(rating: Rating, temperature: float) -> float:
    """The chance of a listed token: at least this below a temperature of 1, and at most this above it."""
    chances = np.exp(list(rating.top.values()))
    listed = (chances ** (1 / temperature)).sum()
    # No unlisted token is likelier than the last listed one.
    return float(listed / (listed + max(1 - chances.sum(), 0) * chances.min() ** (1 / temperature - 1)))


def coin(chance: float) -> Outcomes:
    chance = min(max(chance, 1e-9), 1 - 1e-9)
    return [(1, log(chance)), (0, log(1 - chance))]


def negated(draw: Outcomes) -> Outcomes:
    return [(-value, weight) for value, weight in draw]


def mean(draw: Outcomes) -> float:
    values, weights = np.array(draw).T
    return float(np.average(values, weights=np.exp(weights - weights.max())))


def excess(total: float, draws: Sequence[Outcomes]) -> float:
    """How far `total` lies above the expected sum of these draws, as a z-score from the likelihood ratio.

    Unlike a plain z-score, it stays honest where a rare token has an extreme logprob: see `chance_of`.
    """
    ratios = _TILTS * total
    for draw, count in Counter(map(tuple, draws)).items():
        values, weights = np.array(draw).T
        tilted = np.logaddexp.reduce(weights + np.outer(_TILTS, values), axis=1)
        ratios -= count * (tilted - tilted[0])
    return sqrt(2 * ratios.max())


def chance_of(z: float) -> float:
    """Chernoff's bound on how often true draws give an `excess` of `z` or more."""
    return exp(-(z**2) / 2)
