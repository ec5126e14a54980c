"""Pair counts in one canonical form, so that the same battles give the same bits however they were listed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.style import StyledBattles

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]

_CHUNK_ROWS = 1 << 15
_LARGEST_LOOKUP = 1 << 24


@dataclass(frozen=True, eq=False)
class Tally:
    """Rows of battles among models numbered below `size`. The counts may hold fractions of a virtual battle."""

    size: int
    a: Ints
    b: Ints
    bucket: Ints
    wins_a: Floats
    wins_b: Floats
    ties: Floats
    style: NDArray[np.floating] | None = None
    """A row for each style feature. It takes the place of `bucket`."""

    @property
    def effects(self) -> int:
        """How many parameters follow the strengths."""
        return 1 if self.style is None else len(self.style)

    @property
    def features(self) -> Floats | None:
        """A row for each effect, or None if all would be 0."""
        if self.style is not None:
            return self.style.astype(np.float64, copy=False)
        return self.length[None] if self.bucket.any() else None

    @property
    def battles(self) -> Floats:
        return self.wins_a + self.wins_b + self.ties

    @property
    def length(self) -> Floats:
        """How much longer a's reply was, from -1 to 1."""
        return np.multiply(self.bucket, 1 / LENGTH_BUCKETS, dtype=np.float64)

    def per_model(self, as_a: Floats, as_b: Floats) -> Floats:
        return np.add(np.bincount(self.a, as_a, self.size), np.bincount(self.b, as_b, self.size), dtype=np.float64)

    def net(self, amount: Floats) -> Floats:
        """For each model, the sum where it is a less the sum where it is b."""
        return np.subtract(np.bincount(self.a, amount, self.size), np.bincount(self.b, amount, self.size), dtype=float)

    def take(self, rows: Mask | slice) -> Self:
        if not isinstance(rows, slice) and rows.all():
            return self
        columns = {name: getattr(self, name)[rows] for name in ("a", "b", "bucket", "wins_a", "wins_b", "ties")}
        return replace(self, **columns, style=None if self.style is None else self.style[:, rows])

    def chunks(self, length: int = _CHUNK_ROWS) -> Iterator[tuple[slice, Self]]:
        """Pieces whose temporaries stay in the processor's cache, which also bounds the memory used."""
        for start in range(0, len(self.a), length):
            part = self.take(rows := slice(start, start + length))
            # Stored narrow, and widened once here, since NumPy would do it for each use.
            a, b = part.a.astype(np.intp, copy=False), part.b.astype(np.intp, copy=False)
            yield rows, replace(part, a=a, b=b, style=None if part.style is None else part.features)


@dataclass(frozen=True, eq=False)
class Tallies:
    """The models that have battles, sorted by name, and their rows, sorted by pair with `a < b`."""

    names: tuple[str, ...]
    by_pair: Tally
    by_length: Tally | None
    """A row for each pair and bucket, with unknown lengths in bucket 0. None if no length is known."""
    has_lengths: Mask


def tally(counts: PairCounts) -> Tallies:
    fought = (counts.wins_a > 0) | (counts.wins_b > 0) | (counts.ties > 0)
    rows = slice(None) if fought.all() else fought
    names, a, b = _renumber(counts.names, counts.a[rows], counts.b[rows])
    size, flipped = len(names), a > b
    wins_a, wins_b = counts.wins_a[rows], counts.wins_b[rows]

    def sums(cell: Ints, cells: int) -> Iterator[Floats]:
        # Whole numbers add exactly in float64, so the order of the rows leaves no trace.
        yield np.bincount(cell, np.where(flipped, wins_b, wins_a), cells).astype(np.float64, copy=False)
        yield np.bincount(cell, np.where(flipped, wins_a, wins_b), cells).astype(np.float64, copy=False)
        yield np.bincount(cell, counts.ties[rows], cells).astype(np.float64, copy=False)

    pairs, pair = _distinct(np.minimum(a, b).astype(np.intp) * size + np.maximum(a, b), size * size)
    first = pairs // max(size, 1)
    second = pairs - first * size
    by_pair = Tally(size, first, second, np.zeros(len(pairs), np.int8), *sums(pair, len(pairs)))

    known = counts.bucket[rows] != UNKNOWN_LENGTH
    has_lengths = np.zeros(size, np.bool_)
    has_lengths[a[known]] = has_lengths[b[known]] = True
    if not known.any():
        return Tallies(names, by_pair, None, has_lengths)

    width = 2 * LENGTH_BUCKETS + 1
    bucket = np.where(known, counts.bucket[rows], 0).astype(np.int8)
    bucket = np.where(flipped, -bucket, bucket)
    cells, cell = _distinct(pair.astype(np.intp) * width + (bucket + LENGTH_BUCKETS), len(pairs) * width)
    by_length = Tally(
        size,
        first.astype(np.int32)[cells // width],
        second.astype(np.int32)[cells // width],
        (cells % width - LENGTH_BUCKETS).astype(np.int8),
        *sums(cell, len(cells)),
    )
    return Tallies(names, by_pair, by_length, has_lengths)


def tally_styles(battles: StyledBattles, given: tuple[str, ...], names: tuple[str, ...]) -> Tally:
    """A row for each battle. Its sides index `given`, and are numbered anew as in `names`."""
    place = {name: number for number, name in enumerate(names)}
    number = np.array([place.get(name, 0) for name in given], np.int32)
    wins_a, wins_b, ties = ((battles.result == result).view(np.int8) for result in (1, -1, 0))
    a, b = number.take(battles.a), number.take(battles.b)
    return Tally(len(names), a, b, np.zeros(len(a), np.int8), wins_a, wins_b, ties, battles.style)


def _renumber(names: tuple[str, ...], a: Ints, b: Ints) -> tuple[tuple[str, ...], Ints, Ints]:
    a, b = a.astype(np.intp, copy=False), b.astype(np.intp, copy=False)
    seen = np.zeros(len(names), np.bool_)
    seen[a] = seen[b] = True
    order = sorted(np.flatnonzero(seen).tolist(), key=names.__getitem__)
    number = np.zeros(len(names), np.int32)
    number[order] = np.arange(len(order))
    return tuple(names[index] for index in order), number[a], number[b]


def _distinct(keys: Ints, limit: int) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for keys below `limit`, and without the sort where that is small."""
    if limit > _LARGEST_LOOKUP:
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(limit, np.bool_)
    seen[keys] = True
    values = np.flatnonzero(seen)
    position = np.empty(limit, np.int32)
    position[values] = np.arange(len(values), dtype=np.int32)
    return values, position[keys]
