"""From pair counts to a leaderboard's ratings, intervals and ranks."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np

from paddock.domain.arena.bradley_terry import Fit, fit, fit_with_length, fit_with_style
from paddock.domain.arena.pairs import PairCounts
from paddock.domain.arena.rating_anchors import Anchors, Scale, anchor
from paddock.domain.arena.rating_graph import Graph, read_graph
from paddock.domain.arena.rating_intervals import standard_errors
from paddock.domain.arena.rating_tally import Floats, Ints, Mask, Tally, tally, tally_styles
from paddock.domain.arena.style import FEATURES, StyledBattles

__all__ = ["Anchors", "Flag", "Rating", "Ratings", "rate"]

Flag = Literal["never_lost", "never_won", "one_sided"]

_POINTS = 400 / math.log(10)
_Z_95 = 1.959963984540054
# Coarser than the solver's error, so that models with the same record get the same rating and share a rank.
_DECIMALS = 6

_Intervals = list[list[float | None]]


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
    style_controlled_rating: float | None = None
    """The rating if all replies were equal in length, headers, lists and bold. What is not known counts as equal."""
    style_controlled_low: float | None = None
    style_controlled_high: float | None = None


@dataclass(frozen=True)
class Ratings:
    rows: tuple[Rating, ...]
    """By component, then rank, then name."""
    anchors: Anchors
    length_effect: float | None
    """Rating points per unit of `(len_a - len_b) / (len_a + len_b)`. A reply twice as long gains about a third."""
    style_effects: dict[str, float] | None = None
    """The same for each style feature, when all are fitted together."""


def rate(
    counts: PairCounts, anchors: Anchors, near: Sequence[Rating] = (), styled: StyledBattles | None = None
) -> Ratings:
    """Fits the ratings. `anchors` are the last result's, or `Anchors()` at first. Its rows, as `near`, save time.

    `styled` holds the same battles as `counts`, one by one.
    """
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

    def with_length(rows: Tally | None) -> tuple[list[float], _Intervals]:
        fitted = None if rows is None else fit_with_length(rows, graph, plain.parameters)
        return _controlled(fitted, tallies.has_lengths, graph, scale)

    def with_style() -> tuple[list[float], _Intervals]:
        known = np.zeros(len(names), np.bool_)
        if styled is None or not styled.has_markdown_counts.any():
            return _controlled(None, known, graph, scale)
        rows = tally_styles(styled, counts.names, names)
        known[rows.a[styled.has_markdown_counts]] = True
        return _controlled(fit_with_style(rows, graph, plain.parameters), known, graph, scale)

    with ThreadPoolExecutor(1) as meanwhile:
        intervals = meanwhile.submit(_with_interval, scale.ratings, plain, graph, scale)
        styling = meanwhile.submit(with_style)
        (of_length, controlled), (of_style, by_style) = with_length(tallies.by_length), styling.result()
        rating, low, high = intervals.result()
    length_effect = of_length[0] if of_length else None
    style_effects = dict(zip(FEATURES, of_style, strict=True)) if of_style else None
    rank, best, worst = _ranks(rating, low, high, graph)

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
            style_controlled_rating=by_style[model][0],
            style_controlled_low=by_style[model][1],
            style_controlled_high=by_style[model][2],
        )
        for model in np.lexsort((rank, graph.group)).tolist()
    )
    return Ratings(rows, scale.anchors, length_effect, style_effects)


def _controlled(fitted: Fit | None, known: Mask, graph: Graph, scale: Scale) -> tuple[list[float], _Intervals]:
    """A fit's effects in points, and a rating with its interval for each model of a group in which one is `known`."""
    intervals: _Intervals = [[None, None, None]] * len(known)
    if fitted is None:
        return [], intervals
    columns = _with_interval(_on_scale(fitted, graph, scale), fitted, graph, scale)
    for model in np.flatnonzero(np.isin(graph.group, graph.group[known])):
        intervals[model] = columns[:, model].tolist()
    return np.round(fitted.parameters[len(known) :] * _POINTS, _DECIMALS).tolist(), intervals


def _on_scale(other: Fit, graph: Graph, scale: Scale) -> Floats:
    """Another fit's ratings, shifted until each reference set has its usual mean."""
    points = other.parameters[: other.rows.size] * _POINTS
    shifts = np.array([(scale.ratings[members] - points[members]).mean() for members in scale.references])
    points += shifts[graph.group]
    return points


def _with_interval(ratings: Floats, fitted: Fit, graph: Graph, scale: Scale) -> Floats:
    reach = _Z_95 * _POINTS * standard_errors(fitted, graph, scale.references)
    return np.round([ratings, ratings - reach, ratings + reach], _DECIMALS)


def _ranks(rating: Floats, low: Floats, high: Floats, graph: Graph) -> Ints:
    """The rank, the best and the worst, as three rows."""
    ranks = np.empty((3, len(rating)), np.intp)
    for group in graph.groups():
        ranks[0, group] = len(group) + 1 - np.sort(rating[group]).searchsorted(rating[group], "right")
        ranks[1, group] = len(group) + 1 - np.sort(low[group]).searchsorted(high[group], "right")
        ranks[2, group] = len(group) - np.sort(high[group]).searchsorted(low[group], "left")
    return ranks


def _flag(wins: float, losses: float, battles: float) -> Flag:
    if wins == battles:
        return "never_lost"
    return "never_won" if losses == battles else "one_sided"
