"""Seating and the lead. The scores here are given; tests/paddock/demo measures real ones."""

import pytest

from domain.contest.measurements import Draw
from domain.contest.records import Verdict
from domain.contest.score import Score
from domain.contest.workload import Pool, draw
from domain.errors import Refused
from resources.clock import now
from resources.ledger import patches
from resources.ledger import rounds as ledger_rounds
from services.contest import rounds
from services.contest.progress import record
from services.contest.standings import contest_leaderboard
from services.contest.submissions import cancel
from tests.sample_patches import new_file, send_and_build


def enter(platform, number):
    return send_and_build(platform, new_file("vllm/_new.py", f"x = {number}\n"))


def play(platform, round_id, scores):
    rounds.open_round(platform, round_id)
    for seat in rounds.seats_of(platform, round_id):
        value = scores[seat.submission_id]
        interval = {"value": value, "low": value - 0.03, "high": value + 0.03}
        score = Score(**interval, total_speedup=value, prompts=12, covers_launch_variation=False)
        verdict = Verdict(checks=(), score=score).model_dump(mode="json")
        with platform.ledger.write() as db:
            ledger_rounds.settle_seat(db, seat, status="scored", verdict=verdict, settled_at=now())
            record(db, patches.get(db, seat.submission_id), "scored", {}, status="scored")
    return rounds.close_round(platform, round_id)


def test_the_leader_is_seated_again_and_only_the_new_rounds_scores_count(contest):
    first = enter(contest, 1)
    assert play(contest, "demo-r1", {first: 0.5}).leader_id == first
    second = enter(contest, 2)
    assert play(contest, "demo-r2", {first: 0.1, second: 0.2}).leader_id == second
    assert [seat.role for seat in rounds.seats_of(contest, "demo-r2")] == ["leader", "challenger"]
    rows = contest_leaderboard(contest, "demo")
    assert [(row.submission_id, row.leader, row.score) for row in rows] == [(second, True, 0.2), (first, False, 0.1)]


def test_a_leader_that_withdraws_leaves_the_lead_vacant(contest):
    leader = enter(contest, 1)
    play(contest, "demo-r1", {leader: 0.5})
    cancel(contest, leader)
    assert not contest_leaderboard(contest, "demo")[0].leader
    enter(contest, 2)
    assert len(rounds.seats_of(contest, rounds.open_round(contest, "demo-r2").id)) == 1


def test_a_draw_can_be_repeated_from_its_seed_and_is_made_once(contest, campaign):
    enter(contest, 1)
    round_ = rounds.open_round(contest, "demo-r1")
    drawn = contest.objects.load(Draw, round_.draw)
    assert drawn.prompts == draw(contest.objects.load(Pool, campaign.manifest.workload.sha256), 17, drawn.seed)
    assert rounds.open_round(contest, "demo-r1") == round_


def test_a_round_closes_only_when_every_seat_is_settled(contest):
    with pytest.raises(Refused, match="no patch is waiting"):
        rounds.open_round(contest, "demo-r1")
    patch_id = enter(contest, 1)
    rounds.open_round(contest, "demo-r1")
    with pytest.raises(Refused, match=f"before {patch_id} has a verdict"):
        rounds.close_round(contest, "demo-r1")
    cancel(contest, patch_id)
    assert rounds.close_round(contest, "demo-r1").leader_id is None
