"""Where the scale sits. Battles fix only differences, so each group has a reference set that keeps its mean.

- A new group centres its core on 1000. Its reference set is the core, less any model with under a tenth of the
  core's mean number of battles. A group with no core is centred as a whole, and has no set yet.
- Newcomers do not join. A member that leaves the core, as when its votes are voided, leaves the set, and the others
  keep the mean they had at the last fit.
- When groups merge, the set with the most battles holds the scale, and the others are forgotten.
- A set is drawn again only if fewer than two members remain, or if a new one would halve the error of its mean, as
  when the first fit had a handful of battles. The new members join at their current ratings, so nobody moves.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paddock.domain.arena.rating_graph import Graph
from paddock.domain.arena.rating_tally import Floats, Ints
from paddock.domain.frozen import Frozen

CENTRE = 1000.0
_LEAST_SHARE = 0.1
_REDRAW_GAIN = 2.0


class Anchors(Frozen):
    reference_sets: tuple[dict[str, float], ...] = ()
    """Each member's rating at the last fit."""


@dataclass(frozen=True, eq=False)
class Scale:
    ratings: Floats
    references: tuple[Ints, ...]
    """For each group, the models whose mean its ratings are relative to."""
    anchors: Anchors


def anchor(names: Sequence[str], points: Floats, graph: Graph, anchors: Anchors) -> Scale:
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
            ratings[group] += CENTRE - points[core if len(core) else group].mean()
        if len(core):
            members = _keep_or_redraw(held, core, battles)
            references.append(members)
        else:
            members = holders
            references.append(holders if len(holders) > 1 else group)
        if len(members):
            stored.append({names[model]: _steady(ratings[model], last.get(names[model])) for model in members})
    return Scale(ratings, tuple(references), Anchors(reference_sets=tuple(stored)))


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
