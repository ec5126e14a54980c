"""Battles reduced to counts, which is all that a rating needs. New ones are added without reading the old."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

LENGTH_BUCKETS = 5
UNKNOWN_LENGTH = 127
MODEL_BITS, BUCKET_BITS = 24, 4
NO_LENGTH = 2 * LENGTH_BUCKETS + 1
Ints = NDArray[np.int64]
# Three counts below this still add up within 32 bits.
_MOST_NARROW = 2**29


def length_bucket(len_a: int, len_b: int) -> int:
    """`LENGTH_BUCKETS * (len_a - len_b) / (len_a + len_b)`, rounded half away from zero; 0 if both are 0."""
    total = len_a + len_b
    if total == 0:
        return 0
    size = (2 * LENGTH_BUCKETS * abs(len_a - len_b) + total) // (2 * total)
    return size if len_a > len_b else -size


@dataclass(frozen=True, eq=False)
class PairCounts:
    """Each row counts battles of `names[a]` against `names[b]`. A pair may have many rows, either way round.

    `bucket` is the `length_bucket` of a's reply against b's, or `UNKNOWN_LENGTH`, which has no sign.
    """

    names: tuple[str, ...]
    a: NDArray[np.integer]
    b: NDArray[np.integer]
    bucket: NDArray[np.integer]
    wins_a: NDArray[np.integer]
    wins_b: NDArray[np.integer]
    ties: NDArray[np.integer]

    def __post_init__(self) -> None:
        counts = (self.wins_a, self.wins_b, self.ties)
        if len(set(self.names)) != len(self.names):
            raise ValueError("Pair counts list a name twice.")
        if any(column.shape != (len(self.a),) for column in (self.a, self.b, self.bucket, *counts)):
            raise ValueError("The columns of pair counts differ in length.")
        if any(((side < 0) | (side >= len(self.names))).any() for side in (self.a, self.b)):
            raise ValueError("A side in pair counts is not an index into the names.")
        if (self.a == self.b).any():
            raise ValueError("Pair counts set a model against itself.")
        if any((column < 0).any() for column in counts):
            raise ValueError("A pair count is negative.")
        if (((self.bucket < -LENGTH_BUCKETS) | (self.bucket > LENGTH_BUCKETS)) & (self.bucket != UNKNOWN_LENGTH)).any():
            raise ValueError(f"A bucket is outside -{LENGTH_BUCKETS}..{LENGTH_BUCKETS}, and is not UNKNOWN_LENGTH.")


@dataclass(frozen=True, eq=False)
class Counts:
    """Outcomes by pair and length bucket. A key packs a < b, which index `names`, and a bucket counted from 0.

    `keys` is sorted. `outcomes` has three rows: a's wins, b's wins and ties.
    """

    names: tuple[str, ...] = ()
    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    outcomes: NDArray[np.signedinteger] = field(default_factory=lambda: np.zeros((3, 0), np.int64))

    def plus(self, names: tuple[str, ...], keys: Ints, outcomes: Ints) -> "Counts":
        """These counts with more added. `names` extends the present names. `keys` are distinct, in any order."""
        order = np.argsort(keys)
        keys, outcomes = keys[order], outcomes[:, order]
        # Half the bytes take half the time to copy and to store.
        kind = np.int32 if self.outcomes.max(initial=0) + outcomes.max(initial=0) < _MOST_NARROW else np.int64
        if not len(self.keys):
            return Counts(names, keys, outcomes.astype(kind))
        at = np.searchsorted(self.keys, keys)
        new = self.keys[np.minimum(at, len(self.keys) - 1)] != keys
        merged = np.insert(self.keys, at[new], keys[new])
        summed = np.empty((3, len(merged)), kind)
        for row, old in zip(summed, self.outcomes, strict=True):
            row[:] = np.insert(old, at[new], 0)
        summed[:, np.searchsorted(merged, keys)] += outcomes
        return Counts(names, merged, summed)

    def pairs(self) -> PairCounts:
        a, b = np.empty((2, len(self.keys)), np.int32)
        np.right_shift(self.keys, MODEL_BITS + BUCKET_BITS, out=a, casting="unsafe")
        np.right_shift(self.keys, BUCKET_BITS, out=b, casting="unsafe")
        b &= 2**MODEL_BITS - 1
        shifted = self.keys.astype(np.int8) & (2**BUCKET_BITS - 1)
        bucket = np.where(shifted == NO_LENGTH, np.int8(UNKNOWN_LENGTH), shifted - np.int8(LENGTH_BUCKETS))
        return PairCounts(self.names, a, b, bucket, *self.outcomes)
