import time

from dagster_project.direct import work_off
from paddock.domain.scheduling import plan
from paddock.domain.scheduling.plan import Work
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.exclusive_use import alone, uninterrupted
from paddock.services.scheduling import early_gates, work
from tests.command_line import eventually
from tests.faults.audit import stages
from tests.sample_patches import DENIED, FASTER, send


def test_patches_are_gated_between_a_seats_turns_and_never_within_one(contest, monkeypatch):
    monkeypatch.setattr(early_gates, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(plan, "_rounds", lambda _: ())
    denied, valid = send(contest, DENIED), send(contest, FASTER)

    def stays_at(patch_id, stage):
        time.sleep(1)
        return stages(contest, patch_id)[-1] == stage

    with early_gates.gating_early(contest):
        assert stays_at(denied, "committed"), "with no long run, it is for the job intake"
        with alone(contest, in_turns=True), uninterrupted(contest), work.holding(contest, Work("seat", "other")):
            assert stays_at(denied, "committed")
        with alone(contest), work.holding(contest, Work("assess", "model")):
            assert stays_at(valid, "committed")
        with alone(contest, in_turns=True), work.holding(contest, Work("seat", "other")):
            eventually(lambda: "surface_ok" in stages(contest, valid), 120)

    assert patch_status(contest, denied).status == "rejected" and verify(contest, denied).ok
    assert [each.partition for each in work_off(contest) if each.job == "intake"] in ([valid, denied], [denied, valid])
    assert "round_queued" in stages(contest, valid) and not work.planned(contest)
