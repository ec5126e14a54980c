import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from paddock.domain.arena.pairing import choose_pair
from paddock.domain.arena.pairs import UNKNOWN_LENGTH, PairCounts
from paddock.domain.arena.ratings import Anchors, rate
from paddock.domain.errors import Refused


def choices(models, met, ratings=None, times=20):
    return {choose_pair(models, met, ratings or {}, random.Random(seed)) for seed in range(times)}


def test_a_newcomer_comes_first():
    assert all("d" in pair for pair in choices("abcd", {("a", "b"): 1, ("b", "c"): 1}))


def test_groups_that_never_met_come_first():
    assert all(min(pair) in "abc" and max(pair) in "xy" for pair in choices("abcxy", {"ab": 1, "bc": 1, "xy": 900}))


def test_models_that_left_still_link_the_others_and_are_never_chosen():
    assert choices("abc", {"az": 500, "bz": 500, "ac": 5, "bc": 9}) == {("a", "c"), ("c", "a")}


def test_an_even_match_is_preferred_and_the_unrated_count_as_average():
    met = dict.fromkeys(combinations("abc", 2), 10)
    assert choices("abcd", met, {"a": 1000, "b": 1300, "c": 1600}) == {("b", "d"), ("d", "b")}


def test_ties_and_sides_are_drawn_at_random():
    assert len(choices("abc", {}, times=60)) == 6


def test_a_lopsided_model_is_not_starved():
    met, rng = Counter(), random.Random(0)
    for _ in range(200):
        met[tuple(sorted(choose_pair("abcd", met, {"a": 1000, "b": 1000, "c": 1000, "d": -1e9}, rng)))] += 1
    assert sum(number for pair, number in met.items() if "d" in pair) >= 50


def test_one_model_cannot_battle():
    with pytest.raises(Refused, match="needs two deployed models"):
        choose_pair(["a", "a"], {}, {}, random.Random(0))


def squared_error(choose, seed):
    """Two newcomers join ten models that know each other well, and the arena has 60 battles to spend."""
    rng, names = random.Random(seed), tuple("abcdefghijkl")
    truth = {name: rng.gauss(0, 80) for name in names}
    wins, met = np.zeros((12, 12), int), Counter()

    def battle(one, other):
        winner, loser = (
            (one, other) if rng.random() < 1 / (1 + 10 ** ((truth[other] - truth[one]) / 400)) else (other, one)
        )
        wins[names.index(winner), names.index(loser)] += 1
        met[min(one, other), max(one, other)] += 1

    def ratings():
        a, b = np.nonzero(np.triu(wins + wins.T))
        counts = PairCounts(names, a, b, np.full(len(a), UNKNOWN_LENGTH), wins[a, b], wins[b, a], np.zeros_like(a))
        return {row.name: row.celo_rating for row in rate(counts, Anchors()).rows}

    for pair in list(combinations(names[:10], 2)) * 20:
        battle(*pair)
    for _ in range(3):
        known = ratings()
        for _ in range(20):
            battle(*choose(names, met, known, rng))
    return np.var([rating - truth[name] for name, rating in ratings().items()])


def test_it_rates_with_less_error_than_random_pairing():
    def at_random(models, met, ratings, rng):
        return rng.sample(models, 2)

    chosen, drawn = (np.mean([squared_error(rule, seed) for seed in range(25)]) for rule in (choose_pair, at_random))
    assert chosen < 0.7 * drawn
