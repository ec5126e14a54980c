import random
from dataclasses import astuple

import numpy as np
import pytest

from benchmarks.simulated_votes import SHAPES, as_counts, styled
from paddock.domain.arena import rating_information, rating_tally
from paddock.domain.arena.pairing import choose_pair
from paddock.domain.arena.ratings import Anchors, rate


@pytest.fixture
def both_ways(monkeypatch):
    """Rates battles exactly, and then as if there were too many competitors for that."""

    def rate_twice(counts, battles=None):
        exact = rate(counts, Anchors(), (), battles)
        monkeypatch.setattr(rating_information, "MOST_DENSE_MODELS", 0)
        monkeypatch.setattr(rating_information, "_MOST_CLUSTERS", 40)
        return (sorted(each.rows, key=astuple) for each in (exact, rate(counts, Anchors(), (), battles)))

    return rate_twice


def column(rows, field):
    return np.array([getattr(row, field) for row in rows])


@pytest.mark.parametrize("shape", SHAPES)
def test_the_sparse_fit_gives_the_exact_ratings_and_nearly_the_exact_intervals(both_ways, shape):
    battles = styled(0, 300, 12_000, shape)[2]
    exact, sparse = both_ways(as_counts(300, battles.a, battles.b, battles.result), battles)
    for rating, high in (("celo_rating", "rating_high"), ("style_controlled_rating", "style_controlled_high")):
        assert column(sparse, rating) == pytest.approx(column(exact, rating), abs=1e-3)
        ours, true = (column(rows, high) - column(rows, rating) for rows in (sparse, exact))
        errors = np.abs(ours / true - 1)
        assert np.median(errors) < 0.02 and errors.max() < 0.1


def test_two_busy_halves_that_tied_once_are_not_precisely_placed(both_ways):
    battles = styled(0, 100, 20_000)[2]
    a, b = (np.concatenate([side, side + 100, [end]]) for side, end in ((battles.a, 0), (battles.b, 100)))
    exact, sparse = both_ways(as_counts(200, a, b, np.concatenate([battles.result, battles.result, [0]])))
    assert column(sparse, "rating_high") - 1000 == pytest.approx(column(exact, "rating_high") - 1000, abs=5)
    assert (column(sparse, "rating_high") - column(sparse, "rating_low")).min() > 500


@pytest.mark.parametrize("shape", ["pairs", "ladder", "star"])
def test_three_thousand_competitors_with_one_battle_each_are_rated(shape):
    b = np.arange(1, 3000, 2 if shape == "pairs" else 1)
    a = np.zeros_like(b) if shape == "star" else b - 1
    rows = {row.name: row for row in rate(as_counts(3000, a, b, np.ones_like(b)), Anchors()).rows}
    assert rows["m000000"].celo_rating - rows["m000001"].celo_rating == pytest.approx(190.85, abs=0.01)
    assert all(row.rating_low < row.celo_rating < row.rating_high for row in rows.values())


def test_a_pair_is_chosen_among_the_few_that_remain_of_fifty_thousand():
    met = {(f"old{at}", "a"): 3 for at in range(50_000)} | {("a", "b"): 100}
    assert "new" in choose_pair(["a", "b", "new"], met, {}, random.Random(0))


@pytest.mark.parametrize("most_dense", [0, 2000])
def test_two_cores_give_the_ratings_and_intervals_of_one(monkeypatch, most_dense):
    monkeypatch.setattr(rating_information, "MOST_DENSE_MODELS", most_dense)
    battles = styled(0, 300, 140_000, next(iter(SHAPES)))[2]
    counts = as_counts(300, battles.a, battles.b, battles.result)
    two = rate(counts, Anchors(), (), battles)
    monkeypatch.setattr(rating_tally, "_FEWEST_SHARED_ROWS", 10**9)
    one = rate(counts, Anchors(), (), battles)
    for field in ("style_controlled_rating", "style_controlled_low", "style_controlled_high"):
        assert column(two.rows, field) == pytest.approx(column(one.rows, field), abs=1e-4)
    assert two.style_effects == pytest.approx(one.style_effects, abs=1e-4)
