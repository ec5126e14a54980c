from datetime import UTC, datetime, timedelta

import pytest

from paddock.domain.contest.stages import DAMAGED
from paddock.domain.scheduling.plan import ActiveModel, Backlog, Fault, OpenRound, PendingPatch, Work, is_due, plan


def at(seconds):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def planned(*patches, **backlog):
    """Each patch is "id stage", and is of the campaign that its id starts with."""
    split = [patch.split() for patch in patches]
    pending = [PendingPatch(name, name[0], stage, at(n), at(n)) for n, (name, stage) in enumerate(split)]
    return [str(work) for work in plan(Backlog(patches=pending, **backlog))]


def test_a_campaigns_patches_are_gated_in_order_of_commitment():
    work = planned("a1 building", "a2 verified", "a3 committed", "b1 committed")
    assert work == ["intake a1", "intake a2", "intake b1"]


@pytest.mark.parametrize(("error", "work"), [(DAMAGED, ["intake a1", "intake a2"]), ("No disk.", ["intake a1"])])
def test_only_a_damaged_patch_is_overtaken(error, work):
    faults = {Work("intake", "a1"): Fault(1, at(0), error)}
    assert planned("a1 picked_up", "a2 committed", "a3 committed", faults=faults) == work


def test_the_longest_waiting_work_is_first():
    work = planned("b1 committed", "a1 round_queued", "c1 committed", "a2 round_queued", rounds_held={"a": 2})
    assert work == ["intake b1", "open_round a-r3", "intake c1"]


@pytest.mark.parametrize(
    ("has_reference", "seats", "work"),
    [
        (False, ("a1",), ["open_round a-r1"]),
        (True, ("a1", "a2"), ["seat a1", "seat a2"]),
        (False, (), ["close_round a-r1"]),
    ],
)
def test_one_round_runs_to_its_end_before_another_opens(has_reference, seats, work):
    rounds = {"a": OpenRound("a-r1", has_reference, seats, at(0))}
    assert planned("a3 round_queued", "b1 round_queued", open_rounds=rounds) == work


def test_a_round_that_cannot_open_blocks_no_other_campaign():
    rounds, faults = {"a": OpenRound("a-r1", False, ("a1",), at(0))}, {Work("open_round", "a-r1"): Fault(1, at(0), "")}
    work = planned("a2 round_queued", "b1 round_queued", open_rounds=rounds, faults=faults)
    assert work == ["open_round a-r1", "open_round b-r1"]


@pytest.mark.parametrize(("last_job", "position"), [("seat", 0), ("intake", 1)])
def test_a_verdict_is_published_at_once_and_a_burst_of_patches_afterwards(last_job, position):
    assert planned("a1 committed", unpublished=True, last_job=last_job).index("publish") == position


@pytest.mark.parametrize(("failures", "wait"), [(1, 5), (3, 20), (5000, 600)])
def test_failed_work_waits_twice_as_long_each_time_up_to_a_limit(failures, wait):
    fault = Fault(failures, at(0), "")
    assert is_due(fault, at(wait)) and not is_due(fault, at(wait - 1))


def test_neither_track_starves_the_other_and_ratings_take_turns_with_both():
    early, late = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)
    waiting = {
        "patches": [PendingPatch("c-p1", "c", "committed", early + timedelta(hours=1), early)],
        "models": [ActiveModel("old", early, needs_assessing=True), ActiveModel("new", late, needs_engine=True)],
        "unrated": True,
    }
    others = [Work("assess", "old"), Work("intake", "c-p1"), Work("deploy", "new")]
    assert plan(Backlog(**waiting, last_job="seat")) == [Work("rate"), *others]
    assert plan(Backlog(**waiting, last_job="rate")) == [*others, Work("rate")]


def test_a_long_assessment_does_not_hold_up_the_warehouse():
    waiting = {"models": [ActiveModel("m", at(0), needs_assessing=True)], "unpublished": True}
    assert plan(Backlog(**waiting, last_job="rate"))[0] == Work("publish")
