"""How often the arena wrongly deactivates a model that sits exactly at the cut, and how soon it finds a bad one.

    OPENBLAS_NUM_THREADS=1 python -m benchmarks.cut_error

One model battles three equal others, which also battle each other. The scale is centred on all four.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from paddock.domain.arena.cut import below_cut
from paddock.domain.arena.pairs import UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.ratings import Anchors, Rating, rate

CUT = 975.0
CENTRE = 1000.0
MIN_BATTLES = 30
_PAIRS = np.array(list(combinations(range(4), 2)))
# Separate arenas are separate groups in one call of `rate`, which is several times cheaper than a call for each.
_ARENAS_AT_ONCE = 25
_RATED_FROM_ERRORS = 1.5


def score_at(rating: float) -> float:
    """The share of points that puts a model at this rating: it is three quarters of its gap from the centre."""
    return 1 / (1 + 10 ** ((CENTRE - rating) * 4 / 3 / 400))


def looks_until(battles: int, growth: float = 0.02) -> list[int]:
    """After every battle at first, then whenever the battles have grown by this share."""
    looks = [MIN_BATTLES]
    while looks[-1] < battles:
        looks.append(min(battles, looks[-1] + max(1, int(looks[-1] * growth))))
    return looks


def first_cuts(
    score: float, ties: float, looks: Sequence[int], lives: int, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each life, its battles when the arena's bound first cuts it, and the ordinary interval. Infinite if never."""
    rng = np.random.default_rng(seed)
    outcomes = np.array([[share - ties / 2, 1 - share - ties / 2, ties] for share in (score, 0.5)]).repeat(3, axis=0)
    counts = np.zeros((lives, len(_PAIRS), 3), np.int64)
    bound, ordinary = np.full((2, lives), math.inf)
    for played, battles in pairwise([0, *looks]):
        each_pair = rng.multinomial(battles - played, [1 / 3] * 3, (lives, 2)).reshape(lives, -1)
        counts += rng.multinomial(each_pair, outcomes)
        at_risk = np.flatnonzero(np.isinf(bound) & _trails(counts[:, :3].sum(axis=1), ties, battles))
        for life, row in zip(at_risk, _rated(counts[at_risk]), strict=True):
            if below_cut(row.celo_rating, row.rating_high, row.num_battles, cut=CUT, min_battles=MIN_BATTLES):
                bound[life] = battles
            if row.rating_high < CUT:
                ordinary[life] = min(ordinary[life], battles)
    return bound, ordinary


def _trails(own: NDArray[np.int64], ties: float, battles: int) -> NDArray[np.bool_]:
    """Rating is the slow part, and neither rule comes near cutting a model whose points are not well behind."""
    at_cut = score_at(CUT)
    error = math.sqrt((at_cut * (1 - at_cut) - ties / 4) / battles)
    return np.less((own[:, 0] + own[:, 2] / 2) / battles, at_cut - _RATED_FROM_ERRORS * error)


def _rated(counts: NDArray[np.int64]) -> Iterator[Rating]:
    """The watched model of each arena."""
    for start in range(0, len(counts), _ARENAS_AT_ONCE):
        arenas = counts[start : start + _ARENAS_AT_ONCE]
        groups = [[f"{arena}/{model}" for model in range(4)] for arena in range(len(arenas))]
        names = tuple(name for group in groups for name in group)
        a, b = (4 * np.arange(len(arenas))[:, None, None] + _PAIRS).reshape(-1, 2).T
        pairs = PairCounts(names, a, b, np.full(len(a), UNKNOWN_LENGTH), *arenas.reshape(-1, 3).T)
        # The same anchors at every look, so that "at the cut" keeps its meaning.
        anchors = Anchors(reference_sets=tuple(dict.fromkeys(group, CENTRE) for group in groups))
        rows = {row.name: row for row in rate(pairs, anchors).rows}
        yield from (rows[group[0]] for group in groups)


def _share(cuts: NDArray[np.float64]) -> str:
    test = binomtest(int(np.isfinite(cuts).sum()), len(cuts))
    low, high = test.proportion_ci()
    return f"{test.statistic:.1%} ({low:.1%} to {high:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lives", type=int, default=4000)
    parser.add_argument("--battles", type=int, default=100_000, help="the length of a life")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    looks = looks_until(options.battles)
    print(f"At the cut: {options.lives} lives, {len(looks)} looks from {MIN_BATTLES} to {options.battles:,} battles")
    for number, ties in enumerate((0.0, 0.4)):
        bound, ordinary = first_cuts(score_at(CUT), ties, looks, options.lives, options.seed + number)
        print(f"  {ties:.0%} ties: cut by the bound {_share(bound)}, by the ordinary interval {_share(ordinary)}")
    print("Below the cut: 200 lives, battles until the bound cuts")
    for score, battles in ((0.0, 100), (0.05, 200), (0.2, 600)):
        bound, _ = first_cuts(score, 0.0, looks_until(battles), 200, options.seed)
        median, most = np.quantile(bound, [0.5, 0.9], method="higher")
        print(f"  wins {score:.0%}: median {median:.0f}, p90 {most:.0f}, {np.mean(bound <= 60):.0%} within 60")


if __name__ == "__main__":
    main()
