import math

import numpy as np

from benchmarks.cut_error import CUT, first_cuts, looks_until, score_at
from paddock.domain.arena.cut import below_cut, upper_bound


def test_the_reason_gives_the_figures():
    reason = below_cut(700, 800, 60, cut=975, min_battles=30)
    assert reason == "After 60 battles its rating is 700.0 and at most 864.7, below the cut of 975."


def test_a_model_stays_until_it_has_enough_battles_and_the_wider_bound_is_below():
    assert below_cut(700, 800, 59, cut=975, min_battles=60) is None
    assert below_cut(870, 970, 60, cut=975, min_battles=30) is None
    assert upper_bound(700, 800, 0) == math.inf


def test_a_normal_mean_looked_at_after_every_battle_is_rarely_above_its_bound():
    battles = np.arange(1, 2001)
    reach = np.array([upper_bound(0, 1.96 / math.sqrt(n), n) for n in battles])
    means = np.random.default_rng(0).standard_normal((2000, len(battles))).cumsum(axis=1) / battles
    assert 0.005 < (means + reach < 0).any(axis=1).mean() < 0.025


def test_a_model_at_the_cut_is_rarely_cut_where_the_ordinary_interval_often_would():
    bound, ordinary = first_cuts(score_at(CUT), 0.0, looks_until(2000, growth=0.1), lives=500, seed=0)
    assert np.isfinite(bound).mean() < 0.025
    assert np.isfinite(ordinary).mean() > 0.1


def test_a_model_that_wins_one_battle_in_twenty_or_none_is_cut_within_sixty():
    for score in (0.05, 0.0):
        bound, _ = first_cuts(score, 0.0, [30, 40, 50, 60], lives=50, seed=0)
        assert np.isfinite(bound).mean() >= 0.9
