"""Finds the voters whose votes fit a shill or a coin far better than they fit the crowd.

Each way of cheating gives a likelihood ratio against the crowd's fitted chances. For a voter who votes as the crowd
does, a weighted mean of those ratios is expected to be 1, so by Markov's inequality it reaches 100 at most once in 100.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from paddock.domain.arena.bradley_terry import chances, fit, fit_with_length
from paddock.domain.arena.pairs import LENGTH_BUCKETS, PairCounts
from paddock.domain.arena.rating_graph import read_graph
from paddock.domain.arena.rating_tally import Floats, Ints, Mask, tally
from paddock.domain.frozen import Frozen

FALSE_ALARMS = 0.01
LEAST_PICKS = 5

Reason = Literal["for_model", "against_model", "one_side", "random"]
_WEIGHTS: dict[Reason, float] = {"for_model": 0.55, "against_model": 0.2, "one_side": 0.1, "random": 0.15}
# The share of votes that a cheat forces, and that share's weight. A mere taste for a model fits neither.
_FORCED = {0.99: 0.8, 0.7: 0.2}
# No single vote counts as more surprising than this, since the ratings know nothing of the prompt.
_LEAST_CHANCE = 0.05
_MOST_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Picks:
    """The votes that are not ties. `a` and `b` index `names`. `voter` indexes `voided`, or is -1 for the crowd."""

    names: tuple[str, ...]
    voided: Mask
    voter: Ints
    a: Ints
    b: Ints
    a_won: Mask


class Suspicion(Frozen):
    reason: Reason
    model: str | None
    log10_odds: float
    evidence: str


@dataclass(frozen=True, eq=False)
class _Cases:
    """Ways in which voters might cheat. Each has a voter, a subject, and the picks that went its way."""

    reason: Reason
    voter: Ints
    subject: Ints
    log_odds: Floats
    picks: Floats
    found: Floats
    expected: Floats


def screen(picks: Picks) -> dict[int, Suspicion]:
    """The suspects, by voter. The crowd is fitted again without them, so that they neither hide nor taint others."""
    left_out, size = picks.voided, len(picks.voided)
    for _ in range(_MOST_ROUNDS):
        cases = _cases(picks, *_crowd(picks, ~np.append(left_out, False)[picks.voter]))
        total = np.full(size, -np.inf)
        for each in cases:
            np.logaddexp.at(total, each.voter, each.log_odds)
        marked = total >= -math.log(FALSE_ALARMS)
        if np.array_equal(left_out, left_out := picks.voided | marked):
            break
    strongest: dict[int, tuple[float, _Cases, int]] = {}
    for each in cases:
        for at in np.flatnonzero(marked[each.voter]).tolist():
            if each.log_odds[at] > strongest.get(voter := int(each.voter[at]), (-np.inf,))[0]:
                strongest[voter] = each.log_odds[at], each, at
    return {voter: _suspicion(picks, each, at, total[voter]) for voter, (_, each, at) in sorted(strongest.items())}


def _crowd(picks: Picks, counted: Mask) -> tuple[Mask, Floats]:
    """The picks on which the counted ones have an opinion, and for each of those the chance that a wins."""
    a_won, none = picks.a_won[counted].view(np.int8), np.zeros(counted.sum(), np.int8)
    # The crowd's own liking for one side is fitted as a feature, in the place of length.
    sides = np.full_like(none, LENGTH_BUCKETS)
    tallies = tally(PairCounts(picks.names, picks.a[counted], picks.b[counted], sides, a_won, 1 - a_won, none))
    if tallies.by_length is None:
        return np.zeros(len(counted), np.bool_), np.zeros(0)
    graph = read_graph(pairs := tallies.by_pair)
    plain = fit(pairs, graph)
    parameters = (fit_with_length(tallies.by_length, graph, plain.parameters) or plain).parameters
    place = {name: number for number, name in enumerate(tallies.names)}
    number = np.array([place.get(name, -1) for name in picks.names])
    a, b = number[picks.a], number[picks.b]
    known = (picks.voter >= 0) & (a >= 0) & (b >= 0) & (graph.block[a] == graph.block[b])
    a, b, variance = a[known], b[known], 4 / pairs.per_model(pairs.battles, pairs.battles)
    # The usual approximation of a logistic curve that is averaged over the error of its argument.
    margin = (parameters[a] - parameters[b] + parameters[-1]) / np.sqrt(1 + math.pi / 8 * (variance[a] + variance[b]))
    return known, np.clip(chances(margin)[0], _LEAST_CHANCE, 1 - _LEAST_CHANCE)


def _cases(picks: Picks, known: Mask, chance_a: Floats) -> list[_Cases]:
    voter, a_won, size = picks.voter[known].astype(np.int64), picks.a_won[known], len(picks.voided)
    of_pick, everyone = np.where(a_won, chance_a, 1 - chance_a), np.arange(size)

    def forced(case: Ints, count: int, won: Mask, chance: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        ratios = [
            math.log(weight) + np.bincount(case, np.log(1 - share + share * won / chance), count)
            for share, weight in _FORCED.items()
        ]
        sums = (np.bincount(case, each, count).astype(float) for each in (None, won, chance))
        return np.logaddexp.reduce(ratios), next(sums), next(sums), next(sums)

    sides = np.concatenate([picks.a[known], picks.b[known]])
    keys, case = np.unique(np.tile(voter, 2) * len(picks.names) + sides, return_inverse=True)
    whose, model = np.divmod(keys, len(picks.names))
    won, chance = np.concatenate([a_won, ~a_won]), np.concatenate([chance_a, 1 - chance_a])
    seen, cases = np.bincount(whose)[whose], []
    for reason, backed in (("for_model", (won, chance)), ("against_model", (~won, 1 - chance))):
        ratio, *counts = forced(case, len(keys), *backed)
        cases.append(_Cases(reason, whose, model, ratio + np.log(_WEIGHTS[reason] / seen), *counts))  # type: ignore[arg-type,index]
    for side, backed in enumerate(((a_won, chance_a), (~a_won, 1 - chance_a))):
        ratio, *counts = forced(voter, size, *backed)
        weight = math.log(_WEIGHTS["one_side"] / 2)
        cases.append(_Cases("one_side", everyone, np.full(size, side), ratio + weight, *counts))
    tossed = (np.log(0.5 / of_pick), None, of_pick > 0.5, np.maximum(chance_a, 1 - chance_a))
    ratio, *counts = (np.bincount(voter, each, size).astype(float) for each in tossed)
    return [*cases, _Cases("random", everyone, everyone, ratio + math.log(_WEIGHTS["random"]), *counts)]


def _suspicion(picks: Picks, cases: _Cases, at: int, log_odds: float) -> Suspicion:
    subject = int(cases.subject[at])
    model = picks.names[subject] if cases.reason in ("for_model", "against_model") else None
    what = {
        "for_model": f"{model}",
        "against_model": f"the opponent of {model}",
        "one_side": f"side {'b' if subject else 'a'}",
        "random": "the crowd's favourite",
    }[cases.reason]
    evidence = (
        f"Picked {what} in {cases.found[at]:,.0f} of {cases.picks[at]:,.0f} decided votes. "
        f"The crowd would in {cases.expected[at]:,.0f}."
    )
    return Suspicion(reason=cases.reason, model=model, log10_odds=round(log_odds / math.log(10), 2), evidence=evidence)
