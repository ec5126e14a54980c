from datetime import UTC, datetime, timedelta
from math import log

import pytest

from paddock.domain.contest.records import LeadChange
from paddock.domain.contest.rewards import rewards

EARNERS = {"a1": "ada", "a2": "ada", "b1": "bo"}


def hour(number):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=number)


def earned(changes, until, half_life=None):
    history = [
        LeadChange(campaign="c", submission_id=who, at=hour(at), round_id=None, reason="") for at, who in changes
    ]
    return rewards(history, EARNERS, hour(until), half_life)


def test_shares_follow_the_time_in_the_lead_and_neither_a_vacancy_nor_a_copy_earns():
    found = earned([(0, "a1"), (1, "b1"), (4, None), (9, "copy"), (20, "a2"), (99, "b1")], until=25)
    assert {who: (each.hours_led, each.rate) for who, each in found.items()} == {"ada": (6, 1), "bo": (3, 0)}
    assert [found[who].share for who in ("ada", "bo")] == pytest.approx([2 / 3, 1 / 3])


def test_the_rate_halves_in_each_half_life_and_only_a_new_patch_starts_anew():
    again, anew = (earned([(0, "a1"), (10, "b1"), (20, last)], 30, half_life=10) for last in ("a1", "a2"))
    first_half_life = 5 / log(2)
    assert again["bo"].hours_earned == pytest.approx(first_half_life)
    assert (again["ada"].hours_earned, again["ada"].rate) == pytest.approx((1.25 * first_half_life, 0.125))
    assert (anew["ada"].share, anew["ada"].rate) == pytest.approx((2 / 3, 0.5))


def test_nothing_is_shared_before_any_time_has_passed():
    assert earned([], 5) == {} and earned([(5, "a1")], 5)["ada"].share == 0
