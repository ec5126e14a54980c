import pytest

from domain.contest.leader import Entry, decide_leader

# Each entry is a score, its interval's half-width, and its total speed-up.
CASES = {
    "no entries": ({}, None),
    "within the margin of the baseline": ({"a": (0.025,)}, None),
    "the best of those that are clear": ({"a": (0.1,), "b": (0.2,), "unsure": (0.3, 0.3)}, "b"),
    "a tie goes to the earlier": ({"b": (0.1,), "a": (0.1,)}, "b"),
    "worse total time": ({"a": (0.3, 0.01, -0.01)}, None),
    "within the margin of the leader": ({"leader": (0.1,), "a": (0.125,)}, "leader"),
    "clear of the leader": ({"leader": (0.1,), "a": (0.135,)}, "a"),
    "a leader that is now slower": ({"leader": (-0.01,)}, None),
    "a leader that now worsens total time": ({"leader": (0.3, 0.01, -0.01), "a": (0.1,)}, "a"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_challenger_leads_only_if_its_whole_interval_clears_the_margin(scored, case):
    scores, leader = CASES[case]
    entries = [Entry(name, scored(*figures), name == "leader") for name, figures in scores.items()]
    decision = decide_leader(entries, margin=0.02)
    assert decision.leader_id == leader
    assert decision.reason.startswith(f"{leader or 'nobody'} ")
