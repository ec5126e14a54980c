"""Running pair counts, to which new battles are added without reading the old ones."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from paddock.domain.arena.pairs import LENGTH_BUCKETS, UNKNOWN_LENGTH, PairCounts

MODEL_BITS, BUCKET_BITS = 24, 4
NO_LENGTH = 2 * LENGTH_BUCKETS + 1
Ints = NDArray[np.int64]
# Three counts below this still add up within 32 bits.
_MOST_NARROW = 2**29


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
