"""Running pair counts, to which new battles are added without reading the old ones."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts

MODEL_BITS, BUCKET_BITS = 24, 4
NO_LENGTH = 2 * LENGTH_BUCKETS + 1
Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Counts:
    """Outcomes by pair and length bucket. A key packs a < b, which index `names`, and a bucket counted from 0.

    `keys` is sorted. `outcomes` has three rows: a's wins, b's wins and ties.
    """

    names: tuple[str, ...] = ()
    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    outcomes: Ints = field(default_factory=lambda: np.zeros((3, 0), np.int64))

    def plus(self, names: tuple[str, ...], keys: Ints, outcomes: Ints) -> "Counts":
        """These counts with more added. `names` extends the present names. `keys` are distinct, in any order."""
        order = np.argsort(keys)
        keys, outcomes = keys[order], outcomes[:, order]
        if not len(self.keys):
            return Counts(names, keys, outcomes)
        at = np.searchsorted(self.keys, keys)
        known = self.keys[np.minimum(at, len(self.keys) - 1)] == keys
        summed = self.outcomes.copy()
        summed[:, at[known]] += outcomes[:, known]
        if not (new := ~known).any():
            return Counts(names, self.keys, summed)
        return Counts(names, np.insert(self.keys, at[new], keys[new]), np.insert(summed, at[new], outcomes[:, new], 1))

    def pairs(self) -> PairCounts:
        shifted = (self.keys & (2**BUCKET_BITS - 1)).astype(np.int8)
        a, b = self.keys >> (MODEL_BITS + BUCKET_BITS), (self.keys >> BUCKET_BITS) & (2**MODEL_BITS - 1)
        bucket = np.where(shifted == NO_LENGTH, np.int8(UNKNOWN_LENGTH), shifted - np.int8(LENGTH_BUCKETS))
        return PairCounts(self.names, a, b, bucket, *self.outcomes)
