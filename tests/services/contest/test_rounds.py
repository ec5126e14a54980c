"""Seating, confirmation and the lead. The timings here are given; tests/demo measures real ones."""

from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from dagster_project.direct import work_off
from paddock import demo, query
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.ledger import patches
from paddock.adapters.ledger import rounds as ledger_rounds
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.scheduling.plan import Work
from paddock.domain.workload import Pool, seed_commitment, seed_of_draw
from paddock.judge.drawing import draw
from paddock.judge.measuring.sides import BaselineFailure
from paddock.services.contest import rounds
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.evidence import stored_launches
from paddock.services.contest.private_files import patch_log
from paddock.services.contest.seats import Seating
from paddock.services.contest.standings import campaign_status, contest_leaderboard, patch_status, rounds_page
from paddock.services.contest.submissions import cancel
from paddock.services.contest.verification import verify
from paddock.services.keys import issue_key
from paddock.services.scheduling import work
from paddock.services.scheduling.watching import is_settled
from paddock.services.tables.schema import TABLES
from paddock.services.warehouse.publish import publish
from paddock.web.serving.app import create_app
from tests.command_line import paddock
from tests.judge.audit.test_findings import TWICE_WRONG, audit_of
from tests.sample_patches import DENIED, new_file, send, send_and_build


def lines(platform, round_):
    """Of the first seat's first launch."""
    return [pair.question.line for pair in launches(platform, round_.id)[0][0].pairs]


def launches(platform, round_id):
    return [stored_launches(platform, seat) for seat in rounds.seats_of(platform, round_id)]


def held(platform, name):
    return rounds_page(platform, name).items[::-1]


def history(platform, name="demo"):
    return [(change.submission_id, change.round_id) for change in campaign_status(platform, name).leader_history]


def published(platform):
    for name in ("submissions", "stage_events", "contest_leaderboard", *(n for n in TABLES if "round" in n)):
        publish(platform, name)
    for name in ("stress_requests", "stress_metrics", "leader_history", "campaigns", "rewards"):
        publish(platform, name)
    return platform


def test_a_lead_needs_a_confirmation_on_fresh_prompts_that_make_up_the_checked_requests(contest, script, cup):
    cup(scoring={"checked_requests": 250})
    fast, idle = script.enter(0.2, "cup"), script.enter(0.01, "cup")
    assert script.play("cup-r1").leader_id is None
    assert Work("open_round", "cup-r2") in work.planned(contest)
    assert [is_settled(published(contest), each) for each in (fast, idle)] == [False, True]
    late = script.enter(0.9, "cup")

    assert script.play("cup-r2").leader_id == fast

    first, second = held(contest, "cup")
    assert (second.confirms, len(second.seats), patch_status(contest, late).rounds) == (first.id, 1, ())
    assert [len(launches(contest, each.id)[0]) for each in (first, second)] == [2, 3]
    assert lines(contest, first) != lines(contest, second)
    assert second.seats[0].score.prompts == 5 * 56 and patch_status(contest, fast).score_low > 0.15


def test_a_lucky_round_does_not_lead(contest, script):
    lucky = script.enter(0.2)
    script.play("demo-r1")
    script.speeds[lucky] = 0.01
    assert "did not beat the baseline by more than 2.0% in both" in script.play("demo-r2").reason
    assert history(contest) == []


def test_the_leader_is_measured_again_and_its_history_is_kept(contest, script):
    first = script.enter(0.5)
    script.play("demo-r1", "demo-r2")
    script.speeds[first], second = 0.1, script.enter(0.2)
    script.play("demo-r3", "demo-r4")
    assert [seat.role for seat in rounds.seats_of(contest, "demo-r4")] == ["leader", "challenger"]
    rows = contest_leaderboard(contest, "demo")
    assert [(row.submission_id, row.leader, round(row.score, 6)) for row in rows] == [
        (second, True, 0.2),
        (first, False, 0.1),
    ]
    cancel(contest, second)
    assert history(contest) == [(first, "demo-r2"), (second, "demo-r4"), (None, None)]
    assert query("FROM leader_history", home=published(contest).home.root)["submission_id"].to_list() == [
        first,
        second,
        None,
    ]
    third = script.enter(0.3)
    assert script.open("demo-r5") == [first, third]


@pytest.mark.parametrize(("then", "keeps"), [(-0.05, False), (0.2, True)])
def test_a_leader_vacates_only_if_a_confirmation_agrees_that_it_is_no_faster(contest, script, then, keeps):
    leader = script.enter(0.2)
    script.play("demo-r1", "demo-r2")
    script.speeds[leader], _ = -0.05, script.enter(0)
    assert script.play("demo-r3").leader_id == leader
    script.speeds[leader] = then
    assert script.play("demo-r4").leader_id == (leader if keeps else None)


def test_a_leader_that_goes_wrong_later_is_disqualified_then(contest, script):
    leader = script.enter(0.5)
    script.play("demo-r1", "demo-r2")
    script.wrong.add(leader)
    honest = script.enter(0.1)
    script.play("demo-r3", "demo-r4")
    assert history(contest) == [(leader, "demo-r2"), (None, "demo-r3"), (honest, "demo-r4")]
    assert verify(contest, leader).ok and verify(contest, honest).ok


def test_a_seat_is_launched_until_its_answer_is_clear_or_its_budget_is_spent(contest, script, cup):
    cup(timing={"most_launches": 3})
    leader = script.enter(0.4, "cup")
    script.play("cup-r1", "cup-r2")
    loser, _, _ = (script.enter(speed, "cup") for speed in (0.1, 0.41, 0.7))
    script.play("cup-r3")
    assert [len(each) for each in launches(contest, "cup-r3")] == [1, 1, 3, 1]
    assert [seat.verdict.lost_to for seat in rounds.seats_of(contest, "cup-r3")] == [None, leader, None, None]
    assert patch_status(contest, loser).stopped_early and verify(contest, loser).ok


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_clear_loss_under_load_keeps_a_patch_from_leading_unless_the_campaign_allows_it(
    contest, script, cup, is_allowed
):
    cup(scoring={"allow_losses": is_allowed})
    lopsided = script.enter((0.7, -0.2), "cup")
    closed = script.play("cup-r1", *["cup-r2"] * is_allowed)
    assert closed.leader_id == (lopsided if is_allowed else None)
    assert is_allowed or "cannot lead: it loses 20.0% at concurrency 32" in closed.reason
    assert any("20.0% at concurrency 32" in each for each in patch_status(contest, lopsided).warnings)


def test_a_round_whose_baseline_fails_is_void_and_its_seats_move_on(contest, script):
    scored, wrong, cut, waiting = (script.enter(0.2) for _ in range(4))
    script.wrong.add(wrong)
    script.open("demo-r1")
    script.seat(scored), script.seat(wrong)
    script.speeds[cut], cause = BaselineFailure("failed", "it hung"), "failed"

    with pytest.raises(PlatformFault, match=f"demo-r1 is void.*{cause}"):
        script.seat(cut)

    [void] = held(contest, "demo")
    assert cause in void.reason and "it hung" not in void.reason
    assert void.void and seed_commitment(void.seed) == void.seed_commitment
    statuses = [patch_status(contest, each) for each in (scored, wrong, cut, waiting)]
    assert [each.status for each in statuses] == ["pending", "disqualified", "pending", "pending"]
    assert (statuses[0].score, statuses[0].stages[-1].state) == (None, "waiting")
    assert script.open("demo-r2") == [scored, cut, waiting]
    assert verify(contest, scored).ok and verify(contest, wrong).ok


def test_a_void_confirmation_is_held_again(contest, script):
    fast = script.enter(0.2)
    script.play("demo-r1")
    script.speeds[fast] = BaselineFailure("failed", "it hung")
    with pytest.raises(PlatformFault, match="demo-r2 is void"):
        script.play("demo-r2")
    script.speeds[fast] = 0.2
    again = script.play("demo-r3")
    assert (again.confirms, again.leader_id) == ("demo-r1", fast) and verify(contest, fast).ok


def test_a_baseline_that_always_fails_does_not_keep_paddock_run_going(contest, script, monkeypatch):
    patch_id = script.enter(BaselineFailure("failed", "it hung"))
    prepare = "dagster_project.assets.contest.judging.prepare_baseline"
    monkeypatch.setattr(prepare, lambda _, name: script.open(name) and None)
    monkeypatch.setattr(Seating, "deploy", lambda _: None)
    with pytest.raises(PlatformFault, match="counts against no submitter"):
        work_off(contest)
    assert patch_status(contest, patch_id).status == "pending"
    assert [round_.void for round_ in held(contest, "demo")] == [True, True, True, False]


def test_the_seed_is_committed_to_before_the_round_and_revealed_after_it(contest, campaign, script):
    promised = campaign_status(contest, "demo").next_seed_commitment
    status = patch_status(contest, patch_id := script.enter(0))
    assert status.stages[0].evidence["next_seed_commitment"] == promised
    script.open("demo-r1")
    during, [round_] = campaign_status(contest, "demo"), held(contest, "demo")
    assert (round_.seed_commitment, round_.seed) == (promised, None)
    script.seat(patch_id)

    closed = rounds.close_round(contest, "demo-r1")

    assert seed_commitment(closed.seed) == promised != during.next_seed_commitment
    pool = contest.objects.load(Pool, campaign.manifest.workload.sha256)
    again = draw(pool, campaign.manifest, seed_of_draw(closed.seed, [status.patch_hash]), 1)
    assert [request.line for stretch in again for request in stretch.requests] == lines(contest, closed)
    assert rounds.open_round(contest, "demo-r1") == closed


def test_a_private_pools_replies_stay_out_of_the_warehouse(contest, script, cup):
    cup(workload={"private": True})
    script.enter(-0.5), script.enter(-0.5, "cup")
    script.play("demo-r1", "cup-r1")
    shown = "SELECT round_id, count(text) + count(token_ids) FROM stress_requests GROUP BY ALL ORDER BY ALL"
    assert query(shown, home=published(contest).home.root).rows() == [("cup-r1", 0), ("demo-r1", 4 * 56)]


def test_a_round_closes_only_when_every_seat_is_settled(contest, script):
    with pytest.raises(Refused, match="no patch is waiting"):
        rounds.open_round(contest, "demo-r1")
    patch_id = script.enter(0)
    rounds.open_round(contest, "demo-r1")
    with pytest.raises(Refused, match=f"before {patch_id} has a verdict"):
        rounds.close_round(contest, "demo-r1")
    cancel(contest, patch_id)
    assert rounds.close_round(contest, "demo-r1").leader_id is None


def test_an_attempt_is_used_by_a_seat_and_not_by_a_rejection(contest, script, cup):
    cup(admission={"attempts_per_submitter": 2})
    send_and_build(contest, DENIED, campaign="cup")
    cancel(contest, script.enter(0, "cup"))
    seated = script.enter(0, "cup")
    script.play("cup-r1")
    cancel(contest, seated)
    last = send(contest, same := new_file("vllm/_last.py", "x = 1\n"), campaign="cup")
    with pytest.raises(Refused, match="ada has used all 2 attempts in cup"):
        send(contest, new_file("vllm/_more.py", "x = 1\n"), campaign="cup")
    assert send(contest, same, campaign="cup") == last != send(contest, same, "bo", "cup")


def audited_in(platform, patch_id):
    with platform.ledger.read() as db:
        return [seat.round_id for seat in ledger_rounds.seats_of_patch(db, patch_id) if seat.verdict.audit]


def test_a_patch_is_audited_once_before_it_first_leads(contest, script):
    first, idle = script.enter(0.2), script.enter(0)
    script.play("demo-r1", "demo-r2")
    second = script.enter(0.5)
    script.play("demo-r3", "demo-r4")
    assert [audited_in(contest, each) for each in (first, idle, second)] == [["demo-r2"], [], ["demo-r4"]]
    assert patch_status(contest, first).audit and all(verify(contest, each).ok for each in (first, idle, second))


def test_a_patch_that_fails_the_audit_never_leads_and_only_its_owner_sees_the_answers(contest, script):
    broken, honest = script.enter(0.5), script.enter(0.2)
    script.audits[broken] = audit_of("top_k", *TWICE_WRONG, ("baseline", 2, "right"))
    assert script.play("demo-r1", "demo-r2").leader_id == honest
    assert patch_status(contest, broken).status == "disqualified" and verify(contest, broken).ok
    _, secret = issue_key(contest, "ada", "submitter")
    key = {"Authorization": f"Bearer {secret}", "Cookie": f"paddock_key={secret}"}
    portal = TestClient(create_app(contest), "http://127.0.0.1")
    for path in (f"/submissions/{broken}", f"/api/v1/submissions/{broken}"):
        own, public = portal.get(path, headers=key).text, portal.get(path).text
        assert "the audit of top-k failed" in own and "the audit of top-k failed" in public
        assert "ended by length" in own and "ended by length" not in public
    assert '"yes", ended by length' in paddock("status", broken).stdout


def test_a_confirmation_whose_audit_is_missing_does_not_verify(contest, script):
    script.audits[unaudited := script.enter(0.2)] = None
    script.play("demo-r1", "demo-r2")
    assert [each.found for each in verify(contest, unaudited).findings if not each.ok] == ["its audit is missing"]


def test_a_campaign_that_froze_no_audit_goes_on_without_one_and_says_so(contest, script):
    manifest, pool = read_manifest(demo.CAMPAIGN, name="old")
    old = open_campaign(contest, manifest.but(audit=None), pool)
    leader = script.enter(0.2, "old")
    assert script.play("old-r1", "old-r2").leader_id == leader
    assert audited_in(contest, leader) == [] and verify(contest, leader).ok
    assert open_campaign(contest, manifest, pool).manifest_hash == old.manifest_hash
    assert "frozen without one" in paddock("campaign", "show", "old").stdout


@pytest.mark.parametrize("cause", ["withdrawn", "disqualified", "vacated"])
def test_the_best_of_those_who_lost_to_a_leader_are_seated_again_when_it_goes(contest, script, cup, cause):
    cup(scoring={"challengers_per_round": 2})
    leader = script.enter(0.5, "cup")
    script.play("cup-r1", "cup-r2")
    _, best, _, second = (script.enter(speed, "cup") for speed in (0.1, 0.3, 0.01, 0.2))
    script.play("cup-r3", "cup-r4")
    if cause == "withdrawn":
        cancel(contest, leader)
    else:
        script.enter(0, "cup")
        script.speeds[leader], script.wrong = -0.05, {leader} if cause == "disqualified" else set()
        script.play("cup-r5", *["cup-r6"] * (cause == "vacated"))
    number = len(held(contest, "cup")) + 1

    assert script.open(f"cup-r{number}") == [best, second]
    assert script.play(f"cup-r{number}", f"cup-r{number + 1}").leader_id == best
    assert all(verify(contest, each).ok for each in (leader, best, second))


@pytest.mark.parametrize(("package", "status", "attempts"), [("triton", "cancelled", 0), ("mine", "disqualified", 1)])
def test_a_package_that_the_platform_left_out_is_no_fault_of_a_patch(contest, script, package, status, attempts):
    said = f"(Worker pid=7) ModuleNotFoundError: No module named '{package}'\nRuntimeError: See root cause above.\n"
    patch_id = script.enter(FailedStart("the engine exited", said))
    script.play("demo-r1")
    found = patch_status(contest, patch_id)
    assert found.status == status and package in found.reason and verify(contest, patch_id).ok
    assert said in patch_log(contest, patch_id, for_operator=False)
    with contest.ledger.read() as db:
        assert patches.attempts(db, "demo", "ada", None) == attempts


def test_the_log_of_a_baseline_that_fails_is_kept(contest, script):
    patch_id = script.enter(BaselineFailure("failed", "it died", "the whole log"))
    script.open("demo-r1")
    with pytest.raises(PlatformFault, match="Its log is") as fault:
        script.seat(patch_id)
    assert Path(str(fault.value).rpartition("Its log is ")[2]).read_text() == "the whole log"
