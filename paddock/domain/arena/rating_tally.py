"""Pair counts in one canonical form, so that the same battles give the same bits however they were listed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.style import StyledBattles

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]
Chunks = Iterator[tuple[slice, "Tally"]]
_Result = TypeVar("_Result")

_CHUNK_ROWS = 1 << 15
_FEWEST_SHARED_ROWS = 4 * _CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class Tally:
    """Rows of battles among models numbered below `size`. The counts may hold fractions of a virtual battle."""

    size: int
    a: Ints
    b: Ints
    bucket: Ints
    wins_a: NDArray[Any]
    wins_b: NDArray[Any]
    ties: NDArray[Any]
    style: NDArray[np.floating] | None = None
    """A row for each style feature. It takes the place of `bucket`."""

    @property
    def features(self) -> Floats | None:
        """A row for each effect, or None if all would be 0."""
        if self.style is not None:
            return self.style.astype(np.float64, copy=False)
        return self.length[None] if self.bucket.any() else None

    @property
    def battles(self) -> Floats:
        battles: Floats = self.wins_a + self.wins_b + self.ties
        return battles

    @property
    def length(self) -> Floats:
        """How much longer a's reply was, from -1 to 1."""
        return np.multiply(self.bucket, 1 / LENGTH_BUCKETS, dtype=np.float64)

    def per_model(self, as_a: Floats, as_b: Floats) -> Floats:
        return np.add(np.bincount(self.a, as_a, self.size), np.bincount(self.b, as_b, self.size), dtype=np.float64)

    def net(self, amount: Floats) -> Floats:
        """For each model, the sum where it is a less the sum where it is b."""
        return np.subtract(np.bincount(self.a, amount, self.size), np.bincount(self.b, amount, self.size), dtype=float)

    def take(self, rows: Mask | Ints | slice) -> Self:
        if not isinstance(rows, slice) and rows.dtype == np.bool_ and rows.all():
            return self
        columns = {name: getattr(self, name)[rows] for name in ("a", "b", "bucket", "wins_a", "wins_b", "ties")}
        return replace(self, **columns, style=None if self.style is None else self.style[:, rows])

    def on_two_cores(self, work: Callable[[Chunks], _Result]) -> list[_Result]:
        """The work's result for the even chunks and for the odd ones, or for all of them where they are few."""
        if len(self.a) < _FEWEST_SHARED_ROWS:
            return [work(self.chunks())]
        with ThreadPoolExecutor(1) as meanwhile:
            odd = meanwhile.submit(work, self.chunks(first=1, step=2))
            return [work(self.chunks(step=2)), odd.result()]

    def chunks(self, length: int = _CHUNK_ROWS, first: int = 0, step: int = 1) -> Iterator[tuple[slice, Self]]:
        """Pieces whose temporaries stay in the processor's cache, which also bounds the memory used."""
        for start in range(first * length, len(self.a), step * length):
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
    wins_a, wins_b, ties = counts.wins_a[rows], counts.wins_b[rows], counts.ties[rows]
    size, known = len(names), counts.bucket[rows] != UNKNOWN_LENGTH
    bucket = np.where(known, counts.bucket[rows], 0).astype(np.int8, copy=False)
    if (flipped := a > b).any():
        a, b, bucket = np.minimum(a, b), np.maximum(a, b), np.where(flipped, -bucket, bucket)
        wins_a, wins_b = np.where(flipped, wins_b, wins_a), np.where(flipped, wins_a, wins_b)
    cells = _in_order(given := Tally(size, a, b, bucket, wins_a, wins_b, ties))
    is_new_pair = np.ones(len(cells.a), np.bool_)
    is_new_pair[1:] = (cells.a[1:] != cells.a[:-1]) | (cells.b[1:] != cells.b[:-1])
    pairs = _summed(cells, is_new_pair)
    outcomes = (each.astype(np.float64) for each in (pairs.wins_a, pairs.wins_b, pairs.ties))
    by_pair = Tally(size, pairs.a.astype(np.intp), pairs.b.astype(np.intp), np.zeros_like(pairs.bucket), *outcomes)
    has_lengths, measured = np.zeros(size, np.bool_), by_pair if known.all() else given.take(known)
    has_lengths[measured.a] = has_lengths[measured.b] = True
    return Tallies(names, by_pair, cells if known.any() else None, has_lengths)


def tally_styles(battles: StyledBattles, given: tuple[str, ...], names: tuple[str, ...]) -> Tally:
    """A row for each battle. Its sides index `given`, and are numbered anew as in `names`."""
    place = {name: number for number, name in enumerate(names)}
    number = np.array([place.get(name, 0) for name in given], np.int32)
    wins_a, wins_b, ties = ((battles.result == result).view(np.int8) for result in (1, -1, 0))
    a, b = number.take(battles.a), number.take(battles.b)
    return Tally(len(names), a, b, np.zeros(len(a), np.int8), wins_a, wins_b, ties, battles.style)


def _renumber(names: tuple[str, ...], a: Ints, b: Ints) -> tuple[tuple[str, ...], Ints, Ints]:
    seen = np.zeros(len(names), np.bool_)
    seen[a] = seen[b] = True
    order = sorted(np.flatnonzero(seen).tolist(), key=names.__getitem__)
    if order == list(range(len(names))):
        return names, a.astype(np.int32, copy=False), b.astype(np.int32, copy=False)
    number = np.zeros(len(names), np.int32)
    number[order] = np.arange(len(order))
    return tuple(names[index] for index in order), number[a], number[b]


def _in_order(rows: Tally) -> Tally:
    """One row for each pair and bucket, sorted. Running counts mostly come that way, and are then not copied."""
    key = rows.a.astype(np.int64)
    for factor, term in ((rows.size, rows.b), (2 * LENGTH_BUCKETS + 1, rows.bucket + LENGTH_BUCKETS)):
        key *= factor
        key += term
    if (key[1:] > key[:-1]).all():
        return rows
    order = np.argsort(key, kind="stable")
    return _summed(rows.take(order), np.diff(key[order], prepend=-1) != 0)


def _summed(rows: Tally, is_first: Mask) -> Tally:
    """A row for each run of rows. Whole numbers add exactly, so the order within a run leaves no trace."""
    if is_first.all():
        return rows
    starts = np.flatnonzero(is_first)
    outcomes = (np.add.reduceat(each, starts) for each in (rows.wins_a, rows.wins_b, rows.ties))
    return Tally(rows.size, rows.a[starts], rows.b[starts], rows.bucket[starts], *outcomes)
