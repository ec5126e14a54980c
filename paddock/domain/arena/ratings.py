"""From pair counts to a leaderboard's ratings, intervals and ranks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from paddock.domain.arena.bradley_terry import Fit, fit, fit_with_length
from paddock.domain.arena.pairs import PairCounts
from paddock.domain.arena.rating_anchors import Anchors, Scale, anchor
from paddock.domain.arena.rating_graph import Graph, read_graph
from paddock.domain.arena.rating_intervals import standard_errors
from paddock.domain.arena.rating_tally import Floats, Ints, tally

__all__ = ["Anchors", "Flag", "Rating", "Ratings", "rate"]

Flag = Literal["never_lost", "never_won", "one_sided"]

_POINTS = 400 / math.log(10)
_Z_95 = 1.959963984540054
# Coarser than the solver's error, so that models with the same record get the same rating and share a rank.
_DECIMALS = 6


@dataclass(frozen=True)
class Rating:
    name: str
    celo_rating: float
    rating_low: float
    rating_high: float
    rank: int
    rank_best: int
    """1 plus the models of its group whose whole interval is above its own."""
    rank_worst: int
    """The size of its group, less the models whose whole interval is below its own."""
    num_battles: int
    num_wins: int
    num_losses: int
    num_ties: int
    win_ratio: float
    component: int
    """Its group, from 1 for the largest. Ratings and ranks compare only within a group."""
    flag: Flag | None
    """Set where the battles alone give no finite rating: the model won them all, lost them all, or is `one_sided`,
    in a set that never conceded to the group's core or never scored against it. A tie does both."""
    length_controlled_rating: float | None
    """The rating if all replies were equally long. A battle without lengths counts as one of equal lengths."""
    length_controlled_low: float | None
    length_controlled_high: float | None


@dataclass(frozen=True)
class Ratings:
    rows: tuple[Rating, ...]
    """By component, then rank, then name."""
    anchors: Anchors
    length_effect: float | None
    """Rating points per unit of `(len_a - len_b) / (len_a + len_b)`. A reply twice as long gains about a third."""


def rate(counts: PairCounts, anchors: Anchors, near: Sequence[Rating] = ()) -> Ratings:
    """Fits the ratings. `anchors` are the last result's, or `Anchors()` at first. Its rows, as `near`, save time."""
    tallies = tally(counts)
    names, pairs = tallies.names, tallies.by_pair
    if not names:
        return Ratings((), Anchors(), None)

    graph = read_graph(pairs)
    last = {row.name: row.celo_rating / _POINTS for row in near}
    # Blocks are placed against each other from where they start, so only a single one may start anywhere.
    warm = not graph.block.any() and last.keys() >= set(names)
    plain = fit(pairs, graph, np.array([*(last[name] for name in names), 0.0]) if warm else None)
    scale = anchor(names, plain.parameters[:-1] * _POINTS, graph, anchors)
    rating, low, high = _with_interval(scale.ratings, plain, graph, scale)
    rank, best, worst = _ranks(rating, low, high, graph.group)

    length_effect = None
    controlled: list[list[float | None]] = [[None, None, None]] * len(names)
    if tallies.by_length and (lengthwise := fit_with_length(tallies.by_length, graph, plain.parameters)):
        length_effect = round(float(lengthwise.parameters[-1]) * _POINTS, _DECIMALS)
        columns = _with_interval(_on_scale(lengthwise, graph, scale), lengthwise, graph, scale)
        for model in np.flatnonzero(np.isin(graph.group, graph.group[tallies.has_lengths])):
            controlled[model] = columns[:, model].tolist()

    wins = pairs.per_model(pairs.wins_a, pairs.wins_b)
    losses = pairs.per_model(pairs.wins_b, pairs.wins_a)
    ties = pairs.per_model(pairs.ties, pairs.ties)
    battles, core = wins + losses + ties, graph.core
    rows = tuple(
        Rating(
            name=names[model],
            celo_rating=float(rating[model]),
            rating_low=float(low[model]),
            rating_high=float(high[model]),
            rank=int(rank[model]),
            rank_best=int(best[model]),
            rank_worst=int(worst[model]),
            num_battles=int(battles[model]),
            num_wins=int(wins[model]),
            num_losses=int(losses[model]),
            num_ties=int(ties[model]),
            win_ratio=float(wins[model] / battles[model]),
            component=int(graph.group[model]) + 1,
            flag=None if core[model] else _flag(wins[model], losses[model], battles[model]),
            length_controlled_rating=controlled[model][0],
            length_controlled_low=controlled[model][1],
            length_controlled_high=controlled[model][2],
        )
        for model in np.lexsort((rank, graph.group)).tolist()
    )
    return Ratings(rows, scale.anchors, length_effect)


def _on_scale(other: Fit, graph: Graph, scale: Scale) -> Floats:
    """Another fit's ratings, shifted until each reference set has its usual mean."""
    points = other.parameters[:-1] * _POINTS
    shifts = np.array([(scale.ratings[members] - points[members]).mean() for members in scale.references])
    points += shifts[graph.group]
    return points


def _with_interval(ratings: Floats, fitted: Fit, graph: Graph, scale: Scale) -> Floats:
    reach = _Z_95 * _POINTS * standard_errors(fitted, graph, scale.references)
    return np.round([ratings, ratings - reach, ratings + reach], _DECIMALS)


def _ranks(rating: Floats, low: Floats, high: Floats, group: Ints) -> tuple[Ints, Ints, Ints]:
    rivals = group[:, None] == group
    clearly_behind = rivals & (high[:, None] < low)
    return (
        1 + (rivals & (rating[:, None] < rating)).sum(axis=1),
        1 + clearly_behind.sum(axis=1),
        rivals.sum(axis=1) - clearly_behind.sum(axis=0),
    )


def _flag(wins: float, losses: float, battles: float) -> Flag:
    if wins == battles:
        return "never_lost"
    return "never_won" if losses == battles else "one_sided"
