from dataclasses import replace

import pytest

from paddock.domain.contest.leader import Entry, decide_confirmation, decide_round, is_clear_loser
from paddock.domain.contest.manifest import Scoring
from paddock.domain.contest.score import Turn

RULES = Scoring(margin=0.02, checked_requests=60)


def turns(value, spread=0.001, stall=0, count=30):
    """Speed-ups around `value`. One request of the candidate takes `stall` times longer."""
    speedups = [value + spread * (-1) ** at for at in range(count)]
    return [Turn(at, 0, 1, each, 1, 1 - each + stall * (at == 0)) for at, each in enumerate(speedups)]


def entries(seats):
    return [Entry(name, [turns(*each) for each in rounds], name == "leader") for name, rounds in seats.items()]


@pytest.mark.parametrize(
    ("seats", "to_confirm"),
    [
        ({}, ()),
        ({"a": (0.015,)}, ()),
        ({"a": (0.1,), "b": (0.01,), "c": (0.3,)}, ("a", "c")),
        ({"a": (0.3, 0, 20)}, ("a",)),
        ({"leader": (0.1,), "a": (0.115,)}, ()),
        ({"leader": (0.1,), "a": (0.125,)}, ("leader", "a")),
        ({"leader": (-0.01,)}, ("leader",)),
        ({"leader": (0.3, 0, 20), "a": (0.1,)}, ("leader", "a")),
    ],
)
def test_one_round_changes_no_lead_and_only_says_what_is_to_be_confirmed(seats, to_confirm):
    decision = decide_round(entries({name: [figures] for name, figures in seats.items()}), RULES)
    assert (decision.leader_id, decision.to_confirm) == ("leader" if "leader" in seats else None, to_confirm)


CONFIRMATIONS = {
    "nobody leads: no challenger was scored": ({}, None),
    "a takes the lead: a beat the baseline by +10.0% and then +8.0%": ({"a": [(0.1,), (0.08,)]}, "a"),
    "a did not beat the baseline by more than 2.0% in both": ({"a": [(0.3,), (0.01,)]}, None),
    "a is not surely faster": ({"a": [(0.05, 0.2), (0.05, 0.2)]}, None),
    "a has 40 checked requests, and a lead needs 60": ({"a": [(0.1, 0, 0, 10), (0.1,)]}, None),
    "a takes longer than the baseline in total": ({"a": [(0.3,), (0.3, 0, 30)]}, None),
    "stalled takes the lead": ({"stalled": [(0.3, 0, 30), (0.3,)]}, "stalled"),
    "leader keeps the lead: no challenger": ({"leader": [(0.2, 0, 30), (0.2,)]}, "leader"),
    "copy did not beat first": ({"first": [(0.1,)] * 2, "copy": [(0.115,)] * 2}, "first"),
    "better beat first": ({"first": [(0.1,)] * 2, "better": [(0.13,)] * 2}, "better"),
    "leader keeps the lead": ({"leader": [(0.1,), (0.2,)], "a": [(0.2,), (0.2,)]}, "leader"),
    "leader no longer beats the baseline, and vacates": ({"leader": [(-0.01,), (-0.02,)]}, None),
    "a takes the lead: leader no longer": ({"leader": [(0.3, 0, 20)] * 2, "a": [(0.1,)] * 2}, "a"),
}


@pytest.mark.parametrize("reason", CONFIRMATIONS)
def test_the_lead_changes_only_where_both_rounds_agree(reason):
    seats, leader = CONFIRMATIONS[reason]
    decision = decide_confirmation(entries(seats), RULES)
    assert (decision.leader_id, decision.to_confirm) == (leader, ()) and reason in decision.reason


def test_a_gain_that_a_launch_alone_could_give_does_not_lead():
    both = entries({"a": [(0.03,)] * 2})
    assert [decide_confirmation(both, RULES.but(launch_sd=sd)).leader_id for sd in (0.01, 0.03)] == ["a", None]


def test_the_difference_from_the_leader_is_paired_so_that_shared_noise_cancels():
    assert decide_confirmation(entries({"leader": [(0.1, 0.2)] * 2, "a": [(0.13, 0.2)] * 2}), RULES).leader_id == "a"


@pytest.mark.parametrize(
    ("own", "leader", "launch_sd", "loses"),
    [(-0.01, None, None, True), (-0.01, None, 0.01, False), (0.01, None, None, False), (0.1, 0.2, 0.01, True)],
)
def test_a_clear_loser_is_one_whose_whole_interval_is_below_its_rival(own, leader, launch_sd, loses):
    rival = Entry("leader", [turns(leader)]) if leader else None
    assert is_clear_loser(turns(own, count=6), rival, RULES.but(launch_sd=launch_sd)) is loses


@pytest.mark.parametrize(
    ("launches", "widens", "leader"),
    [
        # An unchanged engine's real launches. In the last, the baseline was slow on every prompt.
        ((0.012, 0.042, -0.033, 0.16), False, "a"),
        ((0.012, 0.042, -0.033, 0.16), True, None),
        ((0.04, 0.055, 0.06, 0.045), True, "a"),
    ],
)
def test_launches_that_disagree_more_than_calibration_saw_give_no_lead(launches, widens, leader):
    each = [[replace(turn, launch=at) for turn in turns(value, count=20)] for at, value in enumerate(launches)]
    rules = RULES.but(launch_sd=0.01, widen_to_spread=widens)
    assert decide_confirmation([Entry("a", [each[0] + each[1], each[2] + each[3]])], rules).leader_id == leader


def test_rules_that_do_not_widen_are_stored_as_if_there_were_no_such_setting():
    assert b"widen" not in RULES.canonical()
    assert Scoring.model_validate_json(RULES.but(widen_to_spread=True).canonical()).widen_to_spread
