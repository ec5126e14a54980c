"""From pair counts to a leaderboard's ratings, intervals and ranks."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np

from paddock.domain.arena.bradley_terry import Fit, fit, fit_with_length, fit_with_style
from paddock.domain.arena.figures import POINTS, Z_95
from paddock.domain.arena.pairs import PairCounts
from paddock.domain.arena.rating_graph import Graph, read_graph
from paddock.domain.arena.rating_intervals import standard_errors
from paddock.domain.arena.rating_tally import Floats, Ints, Mask, tally, tally_styles
from paddock.domain.arena.style import FEATURES, StyledBattles
from paddock.domain.frozen import Frozen

Flag = Literal["never_lost", "never_won", "one_sided"]

_CENTRE = 1000.0
_LEAST_SHARE = 0.1
_REDRAW_GAIN = 2.0
# Coarser than the solver's error, so that models with the same record get the same rating and share a rank.
_DECIMALS = 6

_Intervals = list[list[float | None]]


class Anchors(Frozen):
    reference_sets: tuple[dict[str, float], ...] = ()
    """Each member's rating at the last fit."""


@dataclass(frozen=True, eq=False)
class _Scale:
    ratings: Floats
    references: tuple[Ints, ...]
    """For each group, the models whose mean its ratings are relative to."""
    anchors: Anchors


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
    last = {row.name: row.celo_rating / POINTS for row in near}
    # Blocks are placed against each other from where they start, so only a single one may start anywhere.
    warm = not graph.block.any() and last.keys() >= set(names)
    plain = fit(pairs, graph, np.array([*(last[name] for name in names), 0.0]) if warm else None)
    scale = _anchor(names, plain.parameters[:-1] * POINTS, graph, anchors)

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
        with_length = fit_with_length(tallies.by_length, graph, plain.parameters) if tallies.by_length else None
        of_length, controlled = _controlled(with_length, tallies.has_lengths, graph, scale)
        of_style, by_style = styling.result()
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


def _controlled(fitted: Fit | None, known: Mask, graph: Graph, scale: _Scale) -> tuple[list[float], _Intervals]:
    """A fit's effects in points, and a rating with its interval for each model of a group in which one is `known`."""
    intervals: _Intervals = [[None, None, None]] * len(known)
    if fitted is None:
        return [], intervals
    points, effects = np.split(fitted.parameters * POINTS, [len(known)])
    # Each reference set gets its usual mean.
    shifts = np.array([(scale.ratings[members] - points[members]).mean() for members in scale.references])
    columns = _with_interval(points + shifts[graph.group], fitted, graph, scale)
    for model in np.flatnonzero(np.isin(graph.group, graph.group[known])):
        intervals[model] = columns[:, model].tolist()
    return np.round(effects, _DECIMALS).tolist(), intervals


def _with_interval(ratings: Floats, fitted: Fit, graph: Graph, scale: _Scale) -> Floats:
    reach = Z_95 * POINTS * standard_errors(fitted, graph, scale.references)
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


def _anchor(names: Sequence[str], points: Floats, graph: Graph, anchors: Anchors) -> _Scale:
    """Places the scale. Battles fix only differences, so each group has a reference set that keeps its mean.

    - A new group centres its core on 1000. Its reference set is the core, less any model with under a tenth of the
      core's mean number of battles. A group with no core is centred as a whole, and has no set yet.
    - Newcomers do not join. A member that leaves the core, as when its votes are voided, leaves the set, and the others
      keep the mean they had at the last fit.
    - When groups merge, the set with the most battles holds the scale, and the others are forgotten.
    - A set is drawn again only if fewer than two members remain, or if a new one would halve the error of its mean, as
      when the first fit had a handful of battles. The new members join at their current ratings, so nobody moves.
    """
    last = {name: rating for members in anchors.reference_sets for name, rating in members.items()}
    set_of = {name: number for number, members in enumerate(anchors.reference_sets) for name in members}
    ratings, battles, in_core = points.copy(), graph.core_battles, graph.core
    references, stored = [], []
    for group in graph.groups():
        core = group[in_core[group]]
        held = _busiest_set(core, names, set_of, battles)
        # With no member left in the core, the old members still place the scale better than a new start would.
        holders = held if len(held) else _busiest_set(group, names, set_of, battles)
        if len(holders):
            ratings[group] += np.mean([last[names[model]] for model in holders]) - points[holders].mean()
        else:
            ratings[group] += _CENTRE - points[core if len(core) else group].mean()
        if len(core):
            members = _keep_or_redraw(held, core, battles)
            references.append(members)
        else:
            members = holders
            references.append(holders if len(holders) > 1 else group)
        if len(members):
            stored.append({names[model]: _steady(ratings[model], last.get(names[model])) for model in members})
    return _Scale(ratings, tuple(references), Anchors(reference_sets=tuple(stored)))


def _busiest_set(models: Ints, names: Sequence[str], set_of: dict[str, int], battles: Floats) -> Ints:
    sets: defaultdict[int, list[int]] = defaultdict(list)
    for model in models.tolist():
        if names[model] in set_of:
            sets[set_of[names[model]]].append(model)
    busiest = max(sets.values(), key=lambda members: (battles[members].sum(), len(members)), default=[])
    return np.array(busiest, np.intp)


def _keep_or_redraw(held: Ints, core: Ints, battles: Floats) -> Ints:
    def error(members: Ints) -> float:
        return float(np.sqrt((1 / battles[members]).sum())) / len(members)

    fresh = core[battles[core] >= _LEAST_SHARE * battles[core].mean()]
    return fresh if len(held) < 2 or _REDRAW_GAIN * error(fresh) <= error(held) else held


def _steady(rating: float, last: float | None) -> float:
    """The last rating if the new one differs only by rounding, so that the same battles give the same anchors."""
    return last if last is not None and abs(rating - last) < 1e-9 else float(rating)
