"""Battles reduced to counts, which is all that a rating needs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

LENGTH_BUCKETS = 5
UNKNOWN_LENGTH = 127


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
