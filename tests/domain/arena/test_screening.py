from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_votes import CHEATS, crowd
from paddock.domain.arena.screening import screen


def test_nearly_all_shills_are_marked_and_hardly_any_honest_voter():
    found = [screen(crowd(seed, 10, 180, {"for_model": 20})) for seed in range(10)]
    assert sum(voter >= 180 for each in found for voter in each) >= 0.95 * 200
    assert sum(voter < 180 for each in found for voter in each) <= 0.01 * 1800


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_mark_gives_its_reason(cheat):
    found = screen(crowd(1, 8, 30, {cheat: 1}, votes=600, ally=3))
    assert {voter: each.reason for voter, each in found.items()} == {30: cheat}
    assert found[30].model == ("m000003" if cheat.endswith("model") else None) and found[30].log10_odds > 2


def test_a_bloc_of_shills_neither_hides_nor_makes_the_honest_look_hostile():
    assert set(screen(crowd(2, 6, 30, {"for_model": 15}, votes=1000, ally=0))) == set(range(30, 45))


def test_nobody_is_marked_where_the_file_lists_the_winner_first():
    picks = crowd(3, 8, 30, {})
    a, b = np.where(picks.a_won, [picks.a, picks.b], [picks.b, picks.a])
    assert screen(replace(picks, a=a, b=b, a_won=np.ones(len(a), bool))) == {}


def test_nobody_is_marked_where_there_is_no_crowd_to_differ_from():
    picks = crowd(4, 4, 0, {"for_model": 1})
    assert screen(picks) == screen(replace(picks, voided=np.ones(1, bool))) == {}
