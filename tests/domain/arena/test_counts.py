import numpy as np
import pytest

from paddock.domain.arena.pairs import BUCKET_BITS, MODEL_BITS, NO_LENGTH, UNKNOWN_LENGTH, Counts
from paddock.domain.arena.rating_tally import tally

NAMES = tuple(f"m{number:03}" for number in range(300))


def plus(counts, *rows):
    keys = [(a << MODEL_BITS | b) << BUCKET_BITS | bucket for a, b, bucket, _ in rows]
    return counts.plus(NAMES, np.array(keys), np.array([[wins] * 3 for *_, wins in rows]).T)


def test_new_counts_go_before_between_and_after_the_old_and_known_ones_are_added():
    counts = plus(Counts(), (298, 299, 0, 1), (1, 2, 5, 2))
    pairs = plus(counts, (298, 299, NO_LENGTH, 3), (1, 2, 5, 4), (0, 299, 10, 5), (1, 3, 5, 7)).pairs()
    assert list(zip(pairs.a, pairs.b, pairs.bucket, pairs.ties, strict=True)) == [
        *((0, 299, 5, 5), (1, 2, 0, 6), (1, 3, 0, 7), (298, 299, -5, 1), (298, 299, UNKNOWN_LENGTH, 3))
    ]


@pytest.mark.parametrize("wins", [2**28 - 1, 2**29, 2**31])
def test_counts_never_wrap_around(wins):
    rows = [(0, 1, bucket, wins) for bucket in range(NO_LENGTH + 1)]
    tallies = tally(plus(plus(Counts(), *rows), *rows).pairs())
    assert tallies.by_pair.battles.tolist() == [6 * wins * len(rows)] == [tallies.by_length.battles.sum()]
