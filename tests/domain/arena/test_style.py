from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_votes import STYLE_EFFECTS, as_counts, styled
from paddock.domain.arena.ratings import Anchors, rate


def rated(battles, size=20):
    ratings = rate(as_counts(size, battles.a, battles.b, battles.result), Anchors(), (), battles)
    rows = sorted(ratings.rows, key=lambda row: row.name)
    fields = ("celo_rating", "style_controlled_rating", "style_controlled_low", "style_controlled_high")
    return ratings, *(np.array([getattr(row, field) for row in rows], float) for field in fields)


def test_style_control_removes_what_voters_like_of_length_and_markdown():
    truth, _, battles = styled(0, count=200_000)
    ratings, plain, controlled, *_ = rated(battles)
    assert np.abs(plain - truth).max() > 80 and np.abs(controlled - truth).max() < 10
    assert list(ratings.style_effects.values()) == pytest.approx(STYLE_EFFECTS, abs=8)


def test_style_controlled_intervals_hold_the_true_rating_95_times_in_100():
    held = []
    for truth, _, battles in map(styled, range(100)):
        *_, low, high = rated(battles)
        held.append((low <= truth) & (truth <= high))
    assert 0.93 <= np.mean(held) <= 0.97


def test_markdown_that_nobody_or_only_one_winner_wrote_moves_nobody():
    battles = styled(1)[2]
    battles.style[1:] = 0
    without = rated(battles)
    battles.style[3, np.argmax(battles.result == 1)] = 1
    once = rated(battles)
    assert without[0].style_effects["bold"] == 0 < once[0].style_effects["bold"] < 500
    assert once[2] == pytest.approx(without[2], abs=2)


def test_a_habit_that_cannot_be_told_from_strength_gives_a_wide_interval():
    battles = styled(2)[2]
    battles.style[1] = 1.0 * (battles.a == 0) - (battles.b == 0)
    *_, low, high = rated(battles)
    assert (high - low)[0] > 10 * np.median(high - low)


def test_only_groups_with_counts_of_markdown_have_the_rating_and_an_unbeaten_model_has_a_finite_one():
    battles = styled(3)[2]
    battles.a[:3], battles.b[:3], battles.result[:3] = (20, 20, 22), (21, 21, 0), (1, -1, 1)
    battles.has_markdown_counts[:2] = False
    controlled = rated(battles, 23)[2]
    assert np.flatnonzero(np.isnan(controlled)).tolist() == [20, 21] and 1000 < controlled[22] < 2000
    assert rated(replace(battles, has_markdown_counts=np.zeros(4000, bool)), 23)[0].style_effects is None
