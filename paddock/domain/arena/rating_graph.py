"""What the battles can determine, read from who scored against whom. A tie scores for both sides."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from paddock.domain.arena.pairs import LENGTH_BUCKETS
from paddock.domain.arena.rating_tally import Floats, Ints, Mask, Tally


@dataclass(frozen=True, eq=False)
class Graph:
    """How the battles connect the models. Each array has an entry for each model."""

    group: Ints
    """Models linked by battles. Numbered from 0: by most models, then most battles, then first name."""
    block: Ints
    """Models that can all reach each other by wins and ties. The likelihood has a maximum only within a block."""
    core_battles: Floats
    """Battles within the group's core, which is its block with the most battles inside. 0 outside the core."""

    @property
    def core(self) -> Mask:
        return self.core_battles > 0

    def groups(self) -> list[Ints]:
        """The models of each group, in order."""
        return np.split(np.argsort(self.group, kind="stable"), np.bincount(self.group).cumsum()[:-1])

    def crosses(self, rows: Tally) -> Mask:
        """The rows between two blocks. Of any two blocks, the same one won every battle."""
        if not self.block.any():
            return np.zeros(len(rows.a), np.bool_)
        return np.not_equal(self.block[rows.a], self.block[rows.b])


def read_graph(pairs: Tally) -> Graph:
    scorer, conceder, _ = _scores(pairs)
    edges = csr_array((np.ones(len(scorer)), (scorer, conceder)), shape=(pairs.size, pairs.size))
    blocks, block = connected_components(edges, connection="strong")
    group = block if blocks == 1 else connected_components(edges, connection="weak")[1]

    battles = pairs.battles
    group = _number_by(group, np.ones(pairs.size), pairs.per_model(battles, battles))
    if blocks > 1:
        battles *= block[pairs.a] == block[pairs.b]
    inside = pairs.per_model(battles, battles)
    block = _number_by(block, inside, np.ones(pairs.size))
    core = np.full(group.max() + 1, blocks)
    np.minimum.at(core, group, block)
    return Graph(group, block, np.where(block == core[group], inside, 0.0))


def length_explains_all(rows: Tally, sign: int) -> bool:
    """Whether some ratings, with a length effect of this sign, leave no battle an upset.

    If that holds for one sign, the likelihood rises for ever with the effect. If it holds for both, length cannot be
    told from strength. It fails exactly when some cycle of wins goes, in total, against the sign.
    """
    if _two_models_contradict(rows, sign):
        return False
    scorer, conceder, bucket = _scores(rows)
    return not _has_negative_cycle(rows.size, scorer, conceder, sign * bucket.astype(np.intp))


def _scores(rows: Tally) -> tuple[Ints, Ints, Ints]:
    forward, backward = rows.wins_a + rows.ties > 0, rows.wins_b + rows.ties > 0
    # With the backward edges first, each scorer's opponents come sorted, which spares SciPy a sort.
    return (
        np.concatenate([rows.b[backward], rows.a[forward]], dtype=np.int32),
        np.concatenate([rows.a[backward], rows.b[forward]], dtype=np.int32),
        np.concatenate([-rows.bucket[backward], rows.bucket[forward]]),
    )


def _number_by(label: Ints, most: Floats, then_most: Floats) -> Ints:
    first_member = np.unique(label, return_index=True)[1]
    order = np.lexsort((first_member, -np.bincount(label, then_most), -np.bincount(label, most)))
    return np.argsort(order)[label]


def _two_models_contradict(rows: Tally, sign: int) -> bool:
    """Whether one pair's battles alone hold an upset. Real votes nearly always have one in the first chunk."""
    for _, part in rows.chunks():
        starts = np.flatnonzero((np.diff(part.a, prepend=-1) != 0) | (np.diff(part.b, prepend=-1) != 0))
        never = 2 * LENGTH_BUCKETS
        forward = np.minimum.reduceat(np.where(part.wins_a + part.ties > 0, sign * part.bucket, never), starts)
        backward = np.minimum.reduceat(np.where(part.wins_b + part.ties > 0, -sign * part.bucket, never), starts)
        if (forward + backward < 0).any():
            return True
    return False


def _has_negative_cycle(size: int, source: Ints, target: Ints, cost: Ints) -> bool:
    """Bellman-Ford. SciPy's makes every pass; this one stops when nothing improves or the parents form a cycle."""
    distance = np.zeros(size, np.intp)
    root = size
    parent = np.full(size + 1, root)
    for _ in range(size):
        offer = distance[source] + cost
        better = offer < distance[target]
        if not better.any():
            return False
        np.minimum.at(distance, target[better], offer[better])
        taken = better & (offer == distance[target])
        parent[target[taken]] = source[taken]
        ancestor = parent
        for _ in range(size.bit_length()):
            ancestor = ancestor[ancestor]
        if (ancestor != root).any():
            return True
    return True
